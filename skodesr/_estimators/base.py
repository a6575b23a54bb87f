"""What the estimators share: their common parameters, the table of candidates, and how they print."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
import sympy
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skodesr._compiled import Array
from skodesr._data.arguments import check_number
from skodesr._expressions.storage import from_plain, to_plain
from skodesr._expressions.symbolic import BLANK, to_latex, to_sympy, to_text
from skodesr._expressions.tree import Expr, System, constants_of, split, terms_of, variable, with_leaves
from skodesr._fitting.uncertainty import draws
from skodesr._search.budget import Budget

if TYPE_CHECKING:
    import os

    from matplotlib.figure import Figure

STATE_VERSION = 1
_RIVALRY = 3.0  # nats: a candidate that costs less than this more is at least one twentieth as likely
_ALWAYS_ALLOWED = {"+", "-", "*", "add", "sub", "mul"}
_ALIASES = {"/": "div", "inv": "div", "^": "pow", "**": "pow", "arcsin": "asin"}


class Answer(NamedTuple):
    """One row of `candidates_`, in the user's units."""

    system: System
    score: float
    cost: float
    source: str
    covariance: Array  # of the constants, from left to right


class EquationEstimator(BaseEstimator):
    """An estimator whose fitted model is one of several candidate systems of equations."""

    proposals: str
    weights: str | os.PathLike[str]
    operators: Iterable[str] | None
    parsimony: float
    effort: float
    max_time: float | None
    n_jobs: int | None
    device: str
    verbose: int
    random_state: Any

    _known_operators: tuple[str, ...]
    _answers: list[Answer]
    _variables: list[str]
    _outputs: list[str]  # the state or target of each equation
    _selected: int
    _notes: list[str]
    equations_: list[sympy.Expr]
    constants_: pd.DataFrame
    stop_reason_: str

    def _left_sides(self) -> list[tuple[str, str]]:
        """What each equation equals, as text and as LaTeX."""
        raise NotImplementedError

    def _describe_data(self) -> list[str]:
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
        if self.n_jobs is not None and (not isinstance(self.n_jobs, numbers.Integral) or self.n_jobs == 0):
            raise ValueError(f"n_jobs must be None or a whole number other than 0, not {self.n_jobs!r}.")
        rng = np.random.default_rng(self._seed())
        return (
            self._allowed_operators(),
            Budget(self.effort, self.max_time, bool(self.verbose), self.n_jobs),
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
        if unknown := sorted(names - set(self._known_operators)):
            raise ValueError(
                f"Unknown operators {unknown}. Choose among {list(self._known_operators)}; "
                "sums, products and whole powers are always allowed."
            )
        return frozenset(names)

    def _publish(self, answers: Sequence[Answer], variables: Sequence[str], outputs: Sequence[str]) -> None:
        self._answers, self._variables, self._outputs = list(answers), list(variables), list(outputs)
        rows = []
        for system, score, cost, source, _ in answers:
            equations = [to_sympy(equation, variables) for equation in system]
            size = sum(1 for equation in equations for _ in sympy.preorder_traversal(equation))
            rows.append((equations, size, score, cost, source))
        self.candidates_ = pd.DataFrame(rows, columns=["equations", "size", "score", "cost", "source"])
        self.select(0)

    @property
    def _system(self) -> System:
        return self._answers[self._selected].system

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_answers")

    def select(self, i: int) -> Self:
        """Make row `i` of `candidates_` the model, and return the estimator."""
        check_is_fitted(self)
        if not isinstance(i, numbers.Integral) or not 0 <= i < len(self._answers):
            raise IndexError(f"candidates_ has the rows 0 to {len(self._answers) - 1}, and no row {i!r}.")
        self._selected = int(i)
        self.equations_ = [to_sympy(equation, self._variables) for equation in self._system]
        self.constants_ = self._constants()
        return self

    def _constants(self) -> pd.DataFrame:
        rows = []
        for name, equation in zip(self._outputs, self._system, strict=True):
            for coefficient, body in map(split, terms_of(equation)):
                rows += [(name, self._term_text(body), value) for value in constants_of(coefficient)]
                rows += [
                    (name, self._term_text(body, k), value) for k, value in enumerate(constants_of(body))
                ]
        table = pd.DataFrame(rows, columns=["equation", "term", "value"]).astype({"value": float})
        return table.assign(std_error=np.sqrt(np.abs(self._answers[self._selected].covariance.diagonal())))

    def _term_text(self, body: Expr, blank: int | None = None) -> str:
        """With a question mark in the place of the constant numbered `blank`."""
        leaves = [variable(len(self._variables)) if k == blank else None for k in range(body.n_constants)]
        return to_text(to_sympy(with_leaves(body, iter(leaves)), [*self._variables, BLANK]))

    def _draws(self, level: float) -> Iterator[System]:
        """Systems whose spread gives a band of this `level`."""
        check_is_fitted(self)
        if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")
        return draws(self._system, self._answers[self._selected].covariance)

    def _plot_front(self, kind: str, kinds: Sequence[str]) -> Figure | None:
        """Check `kind`, and draw it if it is the one that needs no data."""
        from skodesr._estimators.plotting import plot_front

        check_is_fitted(self)
        if kind not in kinds:
            raise ValueError(f"kind must be one of {list(kinds)}, not {kind!r}.")
        return plot_front(self.candidates_, self._selected) if kind == "front" else None

    def summary(self) -> str:
        """The equations, how well they fit, and any reason to doubt them, as text."""
        check_is_fitted(self)
        sides = zip(self._left_sides(), self.equations_, strict=True)
        answer, rank = self._answers[self._selected], self._selected
        lines = [f"{left} = {to_text(equation)}" for (left, _), equation in sides]
        if len(table := self.constants_):
            cells = [[*row[:2], f"{row[2]:.5g}", f"{row[3]:.2g}"] for row in table.itertuples(index=False)]
            lines += ["", pd.DataFrame(cells, columns=table.columns).to_string(index=False)]
        lines += ["", *self._describe_data()]
        lines.append(f"R² on these data: {answer.score:.4f}")
        lines.append(
            f"Candidate {rank} of {len(self._answers)} (counting from 0), proposed by the {answer.source}"
        )
        notes = list(self._notes)
        if answer.score < 0.9:
            notes.append(f"The model explains only {max(answer.score, 0):.0%} of the variation in the data.")
        if (loose := table["term"][~(2 * table["std_error"] <= table["value"].abs())]).size:
            notes.append(f"The data hardly determine a constant in {', '.join(loose)}.")
        rivals = [
            str(k)
            for k, other in enumerate(self._answers)
            if k != rank and other.cost < answer.cost + _RIVALRY
        ]
        if rivals:
            notes.append(
                f"Other forms describe the data about as well or better: see rows {', '.join(rivals)} of candidates_."
            )
        if self.stop_reason_ != "converged":
            notes.append(f"The search ended early ({self.stop_reason_}), so a better model may exist.")
        return "\n".join([*lines, *(f"Note: {note}" for note in notes), *self._advice()])

    def latex(self, digits: int = 4) -> str:
        """The equations as a LaTeX `aligned` environment, with constants to `digits` significant digits."""
        check_is_fitted(self)
        check_number("digits", digits, 1, whole=True)
        sides = zip(self._left_sides(), self.equations_, strict=True)
        rows = " \\\\\n".join(f"{left} &= {to_latex(equation, digits)}" for (_, left), equation in sides)
        return f"\\begin{{aligned}}\n{rows}\n\\end{{aligned}}"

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
        """Equations are stored as plain lists, so that a pickle names no private class and no SymPy object."""
        state = dict(super().__getstate__())
        if "_answers" in state:
            del state["equations_"], state["candidates_"], state["constants_"]
            state["_answers"] = [([to_plain(e) for e in system], *rest) for system, *rest in self._answers]
        return state | {"_state_version": STATE_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop("_state_version")) > STATE_VERSION:
            raise ValueError(
                f"This model has format {version}, and this release reads up to {STATE_VERSION}. Upgrade skodesr."
            )
        super().__setstate__(vars(type(self)()) | state)  # a parameter added since then gets its default
        if "_answers" in state:
            answers = [Answer(tuple(map(from_plain, system)), *rest) for system, *rest in state["_answers"]]
            self._publish(answers, self._variables, self._outputs)
            self.select(state["_selected"])
