"""What the estimators share: their common parameters, the table of candidates, and how they print."""

from __future__ import annotations

import numbers
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import sympy
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skodesr._data.arguments import check_number
from skodesr._estimators.answers import Answer
from skodesr._estimators.export import exported
from skodesr._estimators.export.subjects import Subject
from skodesr._estimators.schema import restore, state_of
from skodesr._estimators.verdicts import judge
from skodesr._expressions.operators import ON_REQUEST
from skodesr._expressions.symbolic import quoted, to_latex, to_sympy, to_text
from skodesr._expressions.tree import Expr, System
from skodesr._search.budget import Budget
from skodesr._search.settings import Clock, Settings

if TYPE_CHECKING:
    import os

    from matplotlib.figure import Figure

_ALWAYS_ALLOWED = {"+", "-", "*", "add", "sub", "mul"}
_ALIASES = {"/": "div", "inv": "div", "^": "pow", "**": "pow", "arcsin": "asin", "arctan": "atan"}


def _size(equation: sympy.Expr) -> int:
    return sum(1 for _ in sympy.preorder_traversal(equation))


class EquationEstimator(BaseEstimator):
    """An estimator whose fitted model is one of several candidate systems of equations."""

    proposals: str
    weights: str | os.PathLike[str]
    operators: Iterable[str] | None
    parsimony: float
    effort: float
    max_time: float | None
    max_size: int | None
    n_jobs: int | None
    device: str
    verbose: int
    random_state: Any

    _known_operators: tuple[str, ...]
    _stored: ClassVar[dict[str, str]]  # its own fields of the stored form, and the attributes that hold them
    _settings = Settings()  # a subclass may pass others, to measure what each is worth
    _reading: Mapping[str, Any] = {}  # how a command read the file of the fit
    _answers: list[Answer]
    _variables: list[str]
    _outputs: list[str]  # the state or target of each equation
    _selected: int
    _notes: list[str]
    equations_: list[sympy.Expr]
    forms_: list[sympy.Expr]
    functions_: dict[str, sympy.Lambda]
    constants_: pd.DataFrame
    stop_reason_: str
    verdict_: str
    _verdict: str  # as a sentence
    _is_system: ClassVar[bool]

    def _left_sides(self) -> list[tuple[str, str]]:
        """What each equation equals, as text and as LaTeX."""
        raise NotImplementedError

    def _describe_data(self) -> list[str]:
        raise NotImplementedError

    def _subject(self) -> Subject:
        raise NotImplementedError

    def _advice(self) -> list[str]:
        return []

    def _start(self) -> tuple[frozenset[str], Budget, np.random.Generator]:
        """Check the common parameters, and return the allowed operators, the budget and a generator."""
        if not isinstance(self.proposals, str) or self.proposals not in ("both", "network", "search"):
            raise ValueError(f"proposals must be 'both', 'network' or 'search', not {self.proposals!r}.")
        check_number("parsimony", self.parsimony, 0, above=True)
        check_number("effort", self.effort, 0, above=True)
        if self.max_time is not None:
            check_number("max_time", self.max_time, 0, above=True)
        if self.max_size is not None:
            check_number("max_size", self.max_size, 1, whole=True)
        if self.n_jobs is not None and (not isinstance(self.n_jobs, numbers.Integral) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a whole number other than 0, not {self.n_jobs!r}.")
        rng = np.random.default_rng(self._seed())
        return (
            self._allowed_operators(),
            Budget(self.effort, self.max_time, bool(self.verbose), self.n_jobs, self._settings),
            rng,
        )

    def _seed(self) -> int | None:
        if self.random_state is None:  # fresh entropy, so that NumPy's global generator is left alone
            return None
        if isinstance(self.random_state, np.random.Generator):
            return int(self.random_state.integers(2**31))
        return int(check_random_state(self.random_state).randint(2**31))

    def _allowed_operators(self) -> frozenset[str]:
        if self.operators is None:
            return frozenset(self._known_operators)
        if isinstance(self.operators, str) or not isinstance(self.operators, Iterable):
            raise ValueError(
                f"operators must be a list of names, such as ['sin', 'div'], not {self.operators!r}."
            )
        names = {_ALIASES.get(name, name) for name in map(str, self.operators)} - _ALWAYS_ALLOWED
        if unknown := sorted(names - {*self._known_operators, *ON_REQUEST}):
            raise ValueError(
                f"Unknown operators {unknown}. Choose among {[*self._known_operators, *ON_REQUEST]}; "
                "sums, products and whole powers are always allowed."
            )
        return frozenset(names)

    def _skips_network(self, budget: Budget, bundled: str) -> str | None:
        """A note, if importing torch would use up `max_time` and the user asked for nothing that needs it."""
        default = self.proposals == "both" and self.weights == bundled and self.device == "cpu"
        if default and "torch" not in sys.modules and not budget.allows(Clock.IMPORTING_TORCH):
            return "max_time left no time to load the network, so forms were left to the search."
        return None

    def _within_size(self, answers: list[Answer], variables: Sequence[str], count: int) -> list[Answer]:
        """Those whose last `count` equations obey `max_size`, and then any guesses that do not."""
        if self.max_size is None:
            return answers
        sizes = [sum(_size(to_sympy(e, variables)) for e in answer.system[-count:]) for answer in answers]
        if min(sizes) > self.max_size:
            raise ValueError(f"max_size is {self.max_size}, but the smallest model has {min(sizes)} nodes.")
        small, large = (
            [a for a, s in zip(answers, sizes, strict=True) if (s > self.max_size) == k] for k in (0, 1)
        )
        return small + [answer for answer in large if answer.source == "given"]

    def _publish(
        self, answers: Sequence[Answer], variables: Sequence[str], outputs: Sequence[str], selected: int = 0
    ) -> None:
        self._answers, self._variables, self._outputs = list(answers), list(variables), list(outputs)
        rows = []

        @cache  # candidates share most of their equations
        def shown(equation: Expr) -> tuple[sympy.Expr, int]:
            return (symbolic := to_sympy(equation, variables)), _size(symbolic)

        for answer in answers:
            equations, sizes = zip(*map(shown, answer.system[-len(outputs) :]), strict=True)
            rows.append((list(equations), sum(sizes), answer.score, answer.cost, answer.source))
        self.candidates_ = pd.DataFrame(rows, columns=["equations", "size", "score", "cost", "source"])
        self.select(selected)

    @property
    def _answer(self) -> Answer:
        return self._answers[self._selected]

    @property
    def _system(self) -> System:
        """The equations that `equations_` shows."""
        return self._answer.system[-len(self._outputs) :]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_answers")

    def select(self, i: int) -> Self:
        """Make row `i` of `candidates_` the model, and return the estimator."""
        check_is_fitted(self)
        if not isinstance(i, numbers.Integral) or not 0 <= i < len(self._answers):
            raise IndexError(f"candidates_ has the rows 0 to {len(self._answers) - 1}, and no row {i!r}.")
        self._selected = int(i)
        self.equations_ = [to_sympy(equation, self._variables) for equation in self._system]
        self.forms_ = self._answer.forms(self._variables)[-len(self._outputs) :]
        self.functions_ = self._answer.functions()
        self.constants_ = self._answer.constants(self._variables, self._outputs)
        # A table's search often spends its effort on rivals of a formula that it has long found.
        stopped = self.stop_reason_ not in (("converged",) if self._is_system else ("converged", "effort"))
        self.verdict_, self._verdict = judge(
            self._answers, self._selected, self._outputs, stopped, self._is_system
        )
        return self

    def _check_band(self, level: float) -> None:
        check_is_fitted(self)
        if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
        if np.isinf(self._answer.errors).any():
            text = (
                "The data cannot determine some constants, so the band holds only in conditions like theirs."
            )
            warnings.warn(text, stacklevel=3)

    def _plot_front(self, kind: str, kinds: Sequence[str]) -> Figure | None:
        """Check `kind`, and draw it if it is the one that needs no data."""
        from skodesr._estimators.plotting import plot_front

        check_is_fitted(self)
        if kind not in kinds:
            raise ValueError(f"kind must be one of {list(kinds)}, not {kind!r}.")
        return plot_front(self.candidates_, self._selected) if kind == "front" else None

    def summary(self) -> str:
        """The verdict, the equations, how well they fit, and any reason to doubt them, as text."""
        check_is_fitted(self)
        sides = zip(self._left_sides(), self.equations_, strict=True)
        answer, rank = self._answer, self._selected
        lines = [self._verdict, "", *(f"{left} = {to_text(equation)}" for (left, _), equation in sides)]
        for name, function in self.functions_.items():
            lines.append(
                f"{quoted(name)}({', '.join(map(to_text, function.variables))}) = {to_text(function.expr)}"
            )
        if len(table := self.constants_):
            shown = table[["equation", "term"]].assign(
                value=table["value"].map("{:.5g}".format), std_error=table["std_error"].map("{:.2g}".format)
            )
            if table["spread"].any():
                shown["spread"] = table["spread"].map("{:.2g}".format)
            if answer.model.constants or table["spread"].any():
                shown.insert(0, "name", table["name"])
            lines += ["", shown.to_string(index=False)]
        lines += ["", *self._describe_data()]
        lines.append(f"R² on these data: {answer.score:.4f}")
        if len(explained := answer.findings.explained) > 1:
            lines[-1] += (
                f" ({', '.join(f'{quoted(n)} {r:.4f}' for n, r in zip(self._outputs, explained, strict=False))})"
            )
        source = "as given" if answer.source == "given" else f"proposed by the {answer.source}"
        notes = [*self._notes, *answer.findings.remarks]
        if answer.chi_square:
            chi_square, spare = answer.chi_square
            lines.append(f"Chi-square: {chi_square:.4g} on {spare} degrees of freedom")
            if answer.findings.too_large:
                notes.append("The residuals are larger than sigma allows, so the model or sigma is wrong.")
        lines.append(f"Candidate {rank} of {len(self._answers)} (counting from 0), {source}")
        notes += self._doubts_on_constants()
        if self.stop_reason_ != "converged":
            notes.append(f"The search ended early ({self.stop_reason_}), so a better model may exist.")
        return "\n".join([*lines, *(f"Note: {note}" for note in notes), *self._advice()])

    def _doubts_on_constants(self) -> Iterator[str]:
        table, named = self.constants_, self._answer.model.constants
        texts = [
            *(quoted(one.name) for one in named),
            *(f"a constant in {t}" for t in table["term"][len(named) :]),
        ]
        labels = np.array(texts, object)
        errors = table["std_error"].to_numpy()
        values = table["value"].to_numpy()
        if (unknown := np.isinf(errors)).any():
            yield f"The data cannot determine {', '.join(labels[unknown])}. Fix one, or measure under other conditions."
        if (loose := ~unknown & ~(2 * errors <= np.abs(values))).any():
            yield f"The data hardly determine {', '.join(labels[loose])}."
        for one, value, error in zip(named, values, errors, strict=False):
            near = min(0.01 * error, 1e-3 * (one.high - one.low), 1e-3 * (abs(value) + 1e-3 * error))
            if error < np.inf and min(value - one.low, one.high - value) <= near:
                yield f"{quoted(one.name)} is at its bound, so its standard error is only a guide."

    def latex(self, digits: int = 4) -> str:
        """The equations as a LaTeX `aligned` environment, with constants to `digits` significant digits."""
        check_is_fitted(self)
        check_number("digits", digits, 1, whole=True)
        sides = zip(self._left_sides(), self.equations_, strict=True)
        rows = " \\\\\n".join(f"{left} &= {to_latex(equation, digits)}" for (_, left), equation in sides)
        return f"\\begin{{aligned}}\n{rows}\n\\end{{aligned}}"

    def export(self, format: str = "python") -> str:
        """The model as text that runs without skodesr.

        The formats are "python", "c", "julia", "matlab" and "r"; for tables "excel"; and for systems "sbml".
        """
        check_is_fitted(self)
        return exported(self._subject(), format)

    def _repr_latex_(self) -> str | None:
        return f"$${self.latex()}$$" if self.__sklearn_is_fitted__() else None

    @property
    def _repr_html_(self) -> Any:
        """Notebooks prefer HTML, so scikit-learn's diagram must step back once there are equations."""
        if self.__sklearn_is_fitted__():
            raise AttributeError("A fitted estimator shows its equations as LaTeX.")
        return super()._repr_html_

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if (latex := self._repr_latex_()) is None:
            return dict(super()._repr_mimebundle_(**options))
        return {"text/plain": repr(self), "text/latex": latex}

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, so that a pickle names no private class but the estimator's, and no SymPy object."""
        return state_of(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore(self, state)
