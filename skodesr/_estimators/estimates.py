"""Numbers that are derived from the constants, with their intervals.

A standard error is the delta method's: √(∇gᵀ C ∇g). An interval is that of the profile likelihood. It comes from the
traces that the fit has kept, or else, given the data again, from a walk along the profile of g itself.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.labels import label_finder
from skodesr._estimators.answers import Answer
from skodesr._expressions.operators import COS, PARAMETER, POW, TAN
from skodesr._expressions.program import run_with_slopes, to_program
from skodesr._expressions.tree import Expr, constant, parameters_of, replaced, walk
from skodesr._fitting.uncertainty import root_of
from skodesr._inference import regions
from skodesr._inference.regions import Region
from skodesr._inference.traces import Optimum
from skodesr._model.model import Constant
from skodesr._model.text import Names

COLUMNS = ["value", "std_error", "lower", "upper"]
USUAL_LEVEL = 0.95
_OWN = re.compile(r"(`[^`]*`|\w+)(?:\s*\[\s*('[^']*'|\"[^\"]*\"|`[^`]*`|[^\]]*?)\s*\])?")


def quantile(level: float, freedom: float) -> float:
    """Student's, for a two-sided interval. With infinite `freedom` it is the normal one."""
    return float(stdtrit(min(freedom, 1e9), (1 + level) / 2))


def divisors_in(expr: Expr) -> list[Expr]:
    """Their signs tell the two sides of each pole apart."""
    return [
        Expr(COS, node.args) if node.op == TAN else node.args[0]
        for node in walk(expr)
        if node.op == TAN or (node.op == POW and node.args[1].is_scalar and node.args[1].value < 0)
    ]


class Formula:
    """A `Quantity`: an expression at one `point` of its variables. Its parameter k is the constant `places[k]`."""

    def __init__(self, expr: Expr, places: Sequence[int]) -> None:
        slots = []

        def opened(node: Expr) -> Expr | None:
            if node.op != PARAMETER:
                return None
            slots.append(places[int(node.value)])
            return constant()

        self.program = to_program([replaced(one, opened) for one in (expr, *divisors_in(expr))])
        self.slots = np.array(slots, np.int64)
        self.used = sorted({places[k] for k in parameters_of(expr)})
        self.point = np.zeros((1, 1))

    def _run(self, rows: Array) -> tuple[Array, Array]:
        return run_with_slopes(self.program, self.point, self.slots, np.array(rows, np.float64, order="C"))

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        values, slopes = self._run(rows)
        return values[:, 0, 0], slopes[:, :, 0, 0]

    def branches(self, rows: Array) -> Array:
        return np.asarray(np.sign(self._run(rows)[0][:, 1:, 0]))


class View(NamedTuple):
    """A region that holds the typical constants, and the own ones of some groups or runs."""

    region: Region
    places: list[int]  # in the region, of the typical unknowns and then of each owner's
    is_reported: bool  # whether it is the answer's own region, which the profile can follow

    @classmethod
    def of(cls, answer: Answer, owners: Sequence[int] = ()) -> "View":
        count, region = len(answer.errors), answer.region
        places = list(range(count))
        if not owners or answer.population is None:
            return cls(region, places * (1 + len(owners)), True)
        varying = np.flatnonzero(answer.population.loadings.any(axis=1)).tolist()
        if not answer.optima or set(varying) - set(answer.own_constants):
            return cls(_with_random_effects(answer, owners), list(range(count * (1 + len(owners)))), False)
        width = len(answer.own_constants)
        first = len(region.limits) - width * len(answer.owners)
        for owner in owners:
            own = np.arange(count)
            own[list(answer.own_constants)] = first + width * answer.owners.index(owner) + np.arange(width)
            places += own.tolist()
        return cls(region, places, True)


def _with_random_effects(answer: Answer, owners: Sequence[int]) -> Region:
    """Two owners' constants hang together only through the typical ones."""
    assert answer.population is not None
    count, copies, typical = len(answer.errors), 1 + len(owners), answer.covariance
    values = np.concatenate([answer.solution.unknowns, *answer.own_values(answer.effects[owners])])
    sizes = np.sqrt(np.abs(typical.diagonal())) + 1e-150
    inverse = np.linalg.pinv(typical / sizes / sizes[:, None], 1e-13, hermitian=True)
    own_links = answer.own_links[owners] if answer.own_links.size else [0 * typical] * len(owners)
    links = np.vstack([typical, *own_links]) / sizes
    covariance = links @ inverse @ links.T
    for place, own in enumerate([typical, *answer.own_covariances[owners]]):
        block = slice(place * count, (place + 1) * count)
        covariance[block, block] = own
    is_log_normal = answer.population.loadings[:, ~answer.population.additive].any(axis=1)
    return Region(
        [Optimum(0.0, values, root_of(covariance))],
        np.tile(answer.region.unresolved[:count], (copies, 1)),
        np.tile(answer.limits, (copies, 1)),
        np.tile(is_log_normal, copies) & (values != 0),
    )


def freedom_of(answer: Answer, gradient: Array, error: float) -> float:
    """The degrees of freedom of a function with that `gradient` by the typical unknowns (Satterthwaite 1946).

    The part of its variance that comes from the spread between groups or runs has only one less than their count.
    """
    findings = answer.findings
    within = np.inf if findings.known_noise else max(findings.spare, 1.0)
    if answer.population is None or len(answer.owners) < 2 or not 0 < error < np.inf:
        return within
    random = np.ones(len(gradient), bool)
    random[list(answer.own_constants)] = False
    if not (gradient * random * answer.population.loadings.any(axis=1)).any():
        return within
    share = min(((gradient * random * answer.spreads) ** 2).sum() / len(answer.owners) / error**2, 1.0)
    return float(1 / (share**2 / (len(answer.owners) - 1) + (1 - share) ** 2 / within + 1e-300))


def threshold_of(answer: Answer, region: Region, quantity: regions.Quantity, level: float) -> float:
    (gradient,) = quantity(region.optima[0].values[None])[1]
    return quantile(level, freedom_of(answer, gradient[: len(answer.errors)], region.error(quantity)))


def estimated(answer: Answer, region: Region, quantity: regions.Quantity, level: float) -> list[float]:
    """The `COLUMNS`, without the data."""
    (value,), (gradient,) = quantity(region.optima[0].values[None])
    if not np.isfinite([value, *gradient]).all():
        return [float(value), np.nan, np.nan, np.nan]
    ends = region.interval(quantity, threshold_of(answer, region, quantity, level))
    return [float(value), region.error(quantity), *ends]


def intervals(answer: Answer, chosen: Sequence[int], first_optimum: bool = False) -> Array:
    """Of the `chosen` unknowns at the usual level, `(chosen, 2)`."""
    region = answer.region
    if first_optimum:
        region = region._replace(optima=region.optima[:1])
    threshold = quantile(USUAL_LEVEL, freedom_of(answer, np.zeros(len(answer.errors)), 0.0))
    with np.errstate(all="ignore"):
        ends = answer.solution.unknowns[:, None] + np.outer(answer.errors, [-threshold, threshold])
        ends = np.clip(ends, *np.hsplit(answer.limits, 2))
        # The others have the interval of a linear model.
        crooked = {trace.constant for trace in region.optima[0].traces}
        for k in chosen:
            varies = answer.population is not None and answer.population.loadings[k].any()
            if k in crooked or varies or len(region.optima) > 1:
                ends[k] = estimated(answer, region, regions.Constant(k), USUAL_LEVEL)[2:]
    return np.asarray(ends[list(chosen)])


class Question(NamedTuple):
    """A user's text, over the typical unknowns and then those of each of its `owners`."""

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
        varying = np.zeros(len(names), bool)
        if answer.population is not None:
            varying |= answer.population.loadings.any(axis=1)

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


def estimates(answer: Answer, questions: Sequence[Question], level: float) -> list[list[float]]:
    views = [View.of(answer, question.owners) for question in questions]
    pairs = zip(questions, views, strict=True)
    return [
        estimated(answer, view.region, Formula(question.expr, view.places), level) for question, view in pairs
    ]


def crosses_pole(answer: Answer, question: Question, level: float) -> bool:
    """Whether the data allow a divisor either sign. Fieller's set then has a second piece, beyond that pole."""
    divisors = [question._replace(expr=divisor) for divisor in divisors_in(question.expr)]
    return any(lower < 0 < upper for *_, lower, upper in estimates(answer, divisors, level))
