"""Numbers that are derived from the constants, with their intervals.

A standard error is the delta method's: √(∇gᵀ C ∇g). For the interval, constants that must be positive count on the
log scale, and g is followed along C ∇g, the line on which it changes fastest, to Student's quantile on each side. So
an interval keeps to the bounds, and that of log(2)/k is that of k turned round.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import t as student

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.labels import label_finder
from skodesr._estimators.answers import Answer
from skodesr._expressions.program import run_with_slopes, to_program
from skodesr._expressions.tree import Expr, parameter, parameters_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.problem import Problem
from skodesr._fitting.profiles import Profile
from skodesr._fitting.uncertainty import Uncertainty
from skodesr._model.model import Constant, Model, Solution
from skodesr._model.text import Names, naming

COLUMNS = ["value", "std_error", "lower", "upper"]
_OWN = re.compile(r"(`[^`]*`|\w+)(?:\s*\[\s*('[^']*'|\"[^\"]*\"|`[^`]*`|[^\]]*?)\s*\])?")
_ZOOMS, _PLACES = 8, 33
_WIDEST_LOGARITHM = 5.0  # a constant that is known less well has no scale to speak of


class Quantity:
    """A function of some values, which its parameters number."""

    def __init__(self, expr: Expr, count: int) -> None:
        model = Model((expr,), (), (Constant(""),) * count)
        system, self.slots = model.assembled(Solution((), (1.0,) * count))
        self.program = to_program(system)

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        """Its value and its gradient for each row."""
        rows = np.array(rows, np.float64, order="C", ndmin=2)
        values, slopes = run_with_slopes(self.program, np.zeros((1, 1)), self.slots, rows)
        return values[:, 0, 0], slopes[:, :, 0, 0]


class Joint(NamedTuple):
    """The typical constants, and then those of some groups or runs."""

    values: Array
    uncertainty: Uncertainty
    limits: Array  # (values, 2)
    freedom: float

    @classmethod
    def of(cls, answer: Answer, owners: Sequence[int] = ()) -> "Joint":
        """Two owners' constants hang together only through the typical ones."""
        typical, count = answer.solution.unknowns, 1 + len(owners)
        limits = np.full((len(typical), 2), (-np.inf, np.inf))
        for k, named in enumerate(answer.model.constants):
            limits[k] = named.low, named.high
        covariance, values = answer.covariance, [typical]
        if owners:
            values += list(answer.own_values(answer.effects[owners]))
            sizes = np.sqrt(np.abs(covariance.diagonal())) + 1e-150
            inverse = np.linalg.pinv(covariance / sizes / sizes[:, None], 1e-13, hermitian=True)
            own_links = answer.own_links[owners] if answer.own_links.size else [0 * covariance] * len(owners)
            links = np.vstack([covariance, *own_links]) / sizes
            covariance = links @ inverse @ links.T
            for place, own in enumerate([answer.covariance, *answer.own_covariances[owners]]):
                block = slice(place * len(typical), (place + 1) * len(typical))
                covariance[block, block] = own
        # A file without the unresolved directions says only which constants they move.
        unresolved = answer.unresolved if answer.unresolved.size else np.diag(1e200 * np.isinf(answer.errors))
        return cls(
            np.concatenate(values),
            Uncertainty(covariance, np.tile(unresolved, (count, count))),
            np.tile(limits, (count, 1)),
            1e6 if answer.findings.known_noise else min(answer.findings.spare, 1e6),
        )

    def estimate(self, expr: Expr, level: float) -> list[float]:
        """The `COLUMNS`."""
        quantity, (low, high) = Quantity(expr, len(self.values)), self.limits.T
        (value,), (gradient,) = quantity(self.values)
        if not np.isfinite([value, *gradient]).all():
            return [float(value), np.nan, np.nan, np.nan]
        (error,) = self.uncertainty.mapped(gradient[None]).errors
        if error == np.inf:
            return [float(value), np.inf, *self._possible(quantity, parameters_of(expr), value)]
        quantile = student.ppf((1 + level) / 2, self.freedom)
        reach = quantile * self.uncertainty.covariance @ gradient / (error or 1.0)
        logged = (low >= 0) & (np.abs(reach) < _WIDEST_LOGARITHM * self.values)

        def along(shares: Array) -> Array:
            steps = np.outer(shares, reach)
            rows = np.where(logged, self.values * np.exp(steps / self.values), self.values + steps)
            return quantity(np.clip(rows, low, high))[0]

        ends = [side * _highest(lambda s, side=side: side * along(side * s), error) for side in (-1, 1)]
        return [float(value), float(error), *ends]

    def _possible(self, quantity: Quantity, used: set[int], value: float) -> list[float]:
        """Where the data say nothing, only a constant's own bounds hold."""
        alone = len(used) == 1 and value == self.values[k := min(used)]
        return self.limits[k].tolist() if alone else [-np.inf, np.inf]


def _highest(function: Callable[..., Array], error: float) -> float:
    """From 0 to 1. It is infinite if a closer look keeps raising it, as at a pole."""
    first, last, highest, gain = 0.0, 1.0, -np.inf, 0.0
    for _ in range(_ZOOMS):
        values = function(places := np.linspace(first, last, _PLACES))
        best = int(np.nanargmax(values))
        if values[best] == np.inf:
            return np.inf
        first, last = places[max(best - 1, 0)], places[min(best + 1, _PLACES - 1)]
        gain, highest = values[best] - highest, max(values[best], highest)
    return float(highest) if gain <= 1e-3 * error + 1e-12 * abs(highest) else np.inf


def intervals(answer: Answer) -> Array:
    """At 95%, `(unknowns, 2)`."""
    joint = Joint.of(answer)
    with np.errstate(all="ignore"):
        return np.reshape([joint.estimate(parameter(k), 0.95)[2:] for k in range(len(joint.values))], (-1, 2))


class Question(NamedTuple):
    """A user's text, over the values of a `Joint`."""

    expr: Expr
    owners: list[int]

    @classmethod
    def read(
        cls, text: Any, answer: Answer, names: Sequence[str], labels: Sequence[Any], what: str
    ) -> "Question":
        """`what` is "group" or "run"."""
        if not isinstance(text, str):
            raise TypeError(f"expected text such as 'log(2)/k', not {text!r}.")
        find, owners, alike = label_finder(labels), list[int](), dict[str, int]()
        varying = answer.spreads > 0

        def own(match: re.Match[str]) -> str:
            name, label = match[1].strip("`"), match[2]
            if label is None or name not in names:
                return match[0]
            label = label[1:-1] if len(label) > 1 and label[0] == label[-1] in "'\"`" else label
            if (owner := find(label)) < 0:
                known = f"only {some_of(list(map(repr, labels)))}" if labels else "none"
                raise ValueError(f"the fit has no {what} {label!r}, but {known}.")
            if not varying[names.index(name)]:
                if alike.setdefault(name, owner) != owner:
                    raise ValueError(
                        f"the model gives all {what}s one {name}, so it cannot compare them in that. "
                        f"Fit again with per_{what}=[{name!r}]."
                    )
                return f"`{name}`"
            owners.extend([] if owner in owners else [owner])
            return f"`{name}[{labels[owner]}]`"

        marked = text if text in names else _OWN.sub(own, text)
        if owners and (not answer.own_covariances.size or (len(owners) > 1 and not answer.own_links.size)):
            raise ValueError(
                f"this model was stored without the covariance of its {what}s' own constants. Fit it again."
            )
        if blank := [labels[k] for k in owners if np.isnan(answer.own_covariances[k]).all()]:
            raise ValueError(f"the {what} {blank[0]!r} took no part in the fit.")
        listed = [*names, *(f"{name}[{labels[k]}]" for k in owners for name in names)]
        return cls(Names((), tuple(map(Constant, listed))).read(marked), owners)


def estimates(
    answer: Answer,
    texts: Sequence[str],
    names: Sequence[str],
    labels: Sequence[Any],
    what: str,
    level: float,
    refit: Callable[[], tuple[Problem, Fit, Array]] | None,
) -> pd.DataFrame:
    """With a `refit` to the data, intervals come from the profile likelihood. An own constant has a prior instead."""
    questions = []
    for text in texts:
        with naming("estimate"):
            questions.append(Question.read(text, answer, names, labels, what))
    rows = [Joint.of(answer, owners).estimate(expr, level) for expr, owners in questions]
    if refit is not None:
        joint, (problem, fit, directions) = Joint.of(answer), refit()
        other = ValueError(
            "These are not the data of the fit, since they give other constants. Pass the same ones."
        )
        if fit.misfit == np.inf:
            raise other
        profile = Profile(problem, fit, directions, level, joint.freedom, answer.findings.known_noise)
        moved = np.abs(profile.best.unknowns[: len(joint.values)] - joint.values) - 1e-4 * np.abs(
            joint.values
        )
        if (moved > answer.errors).any():
            raise other
        for row, (expr, owners) in zip(rows, questions, strict=True):
            if not owners and np.isfinite(row[0]) and parameters_of(expr):
                lower, upper = profile.interval(Quantity(expr, len(fit.unknowns)))
                row[2:] = min(lower, row[0]), max(upper, row[0])
    return pd.DataFrame(rows, pd.Index(list(texts), name="name"), COLUMNS, dtype=float)
