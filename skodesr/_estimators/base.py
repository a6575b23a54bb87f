"""What the estimators share: their common parameters, the table of candidates, and how they print."""

from __future__ import annotations

import numbers
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import sympy
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from skodesr._compiled import numerics
from skodesr._data.arguments import check_number
from skodesr._estimators.answers import Answer
from skodesr._estimators.bands import DRAWS
from skodesr._estimators.estimates import COLUMNS, Question, crosses_pole, estimates
from skodesr._estimators.export import exported
from skodesr._estimators.export.subjects import Subject
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.profiling import OTHER_DATA, profiled
from skodesr._estimators.posterior import Posterior, likely, mixture, with_probabilities
from skodesr._estimators.schema import restore, state_of
from skodesr._estimators.summary import constants_text, doubts_on_constants, origin, rivals_text
from skodesr._estimators.verdicts import judge
from skodesr._expressions.operators import ON_REQUEST
from skodesr._expressions.symbolic import latex_name, quoted, to_latex, to_sympy, to_text
from skodesr._expressions.tree import Expr, System, variables_of
from skodesr._model.catalogue.choice import checked_names
from skodesr._model.text import naming
from skodesr._search.budget import Budget
from skodesr._search.settings import Clock, Settings

if TYPE_CHECKING:
    import os

    from matplotlib.figure import Figure

_ALWAYS_ALLOWED = {"+", "-", "*", "add", "sub", "mul"}
_ALIASES = {"/": "div", "inv": "div", "^": "pow", "**": "pow", "arcsin": "asin", "arctan": "atan"}


def _size(equation: sympy.Expr) -> int:
    return sum(1 for _ in sympy.preorder_traversal(equation))


def _nodes(equation: Expr) -> int:
    return _size(to_sympy(equation, [f"x{k}" for k in range(max(variables_of(equation), default=0) + 1)]))


class EquationEstimator(BaseEstimator):
    """An estimator whose fitted model is one of several candidate systems of equations."""

    proposals: str
    weights: str | os.PathLike[str]
    operators: Iterable[str] | None
    parsimony: float
    effort: float
    max_time: float | None
    max_size: int | None
    standard: Iterable[str] | str | None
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
    _labels: Sequence[Any] = ()  # of the groups or runs
    _selected: int
    _chosen: bool  # whether the user selected it, so that its form is taken as right
    _notes: list[str]
    _fingerprint: str = ""  # of the data of the fit
    equations_: list[sympy.Expr]
    functions_: dict[str, sympy.Lambda]
    stop_reason_: str
    verdict_: str
    _verdict: str  # as a sentence
    _is_system: ClassVar[bool]

    def _names(self, hidden: Sequence[str] | None) -> tuple[list[str], list[str]]:
        """The variables and the outputs of an answer with those hidden states."""
        return self._variables, self._outputs

    def _left_sides(self) -> list[tuple[str, str]]:
        """What each equation equals, as text and as LaTeX."""
        raise NotImplementedError

    def _describe_data(self) -> list[str]:
        raise NotImplementedError

    def _subject(self) -> Subject:
        raise NotImplementedError

    def _start_lines(self) -> list[str]:
        return []

    def _lag_lines(self, answer: Answer) -> list[str]:
        variables, named = (
            self._names(answer.model.label.hidden)[0],
            [one.name for one in answer.model.constants],
        )
        inputs = variables[len(answer.model.equations) :]
        return [
            f"{quoted(inputs[k])} acts late, by {to_text(to_sympy(lag, (), named))}"
            for k, lag in answer.model.lags.items()
        ]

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

    def _knowledge_settings(self) -> dict[str, Any]:
        """The papers' methods know no catalogue."""
        if self.proposals == "network" or not getattr(self, "fit_constants", True):
            checked_names(self.standard, self._is_system)
            return {**self.get_params(), "standard": None}
        return dict(self.get_params())

    def _has_usual_network(self, bundled: str) -> bool:
        """Such a one is loaded only if the search asks it. Any other is checked before the fit."""
        return self.proposals == "both" and self.weights == bundled and self.device == "cpu"

    def _skips_network(self, budget: Budget, bundled: str) -> str | None:
        """A note, if importing torch would use up `max_time` and the user asked for nothing that needs it."""
        if (
            self._has_usual_network(bundled)
            and "torch" not in sys.modules
            and not budget.allows(Clock.IMPORTING_TORCH)
        ):
            return "max_time left no time to load the network, so forms were left to the search."
        return None

    def _ranked(self, posterior: Posterior, leading: int = 0) -> list[Answer]:
        """With probabilities. Guesses that exceed `max_size` come last, and other such answers go.

        The `leading` equations do not count.
        """
        answers, large = posterior.answers, list[Answer]()
        if self.max_size is not None:
            sizes = [sum(map(_nodes, answer.system[leading:])) for answer in answers]
            if min(sizes) > self.max_size:
                raise ValueError(
                    f"max_size is {self.max_size}, but the smallest model has {min(sizes)} nodes."
                )
            pairs = list(zip(answers, sizes, strict=True))
            answers = [a for a, size in pairs if size <= self.max_size]
            large = [
                a._replace(probability=0.0)
                for a, size in pairs
                if size > self.max_size and a.source == "given"
            ]
        temperature = self._settings.standard.temperatures[self._is_system]
        return with_probabilities(answers, posterior.unlisted, temperature) + large

    def _publish(self, answers: Sequence[Answer], selected: int = 0, chosen: bool = False) -> None:
        self._answers, self._chosen = list(answers), chosen
        self.__dict__.pop("candidates_", None)
        self._show(selected)

    @cached_property
    def candidates_(self) -> pd.DataFrame:
        """The ranked models. They are put into SymPy when first asked for, which a cross-validation never does."""
        check_is_fitted(self)
        rows = []

        @cache  # candidates share most of their equations
        def shown(equation: Expr, variables: tuple[str, ...]) -> tuple[sympy.Expr, int]:
            return (symbolic := to_sympy(equation, variables)), _size(symbolic)

        for answer in self._answers:
            variables, outputs = self._names((label := answer.model.label).hidden)
            own = answer.of_states(answer.system[-len(outputs) :])
            equations, sizes = zip(*(shown(e, (*variables,)) for e in own), strict=True)
            rows.append(
                (
                    list(equations),
                    sum(sizes),
                    answer.score,
                    answer.cost,
                    answer.source,
                    label.name,
                    answer.probability,
                    answer.log_likelihood,
                    answer.aic,
                )
            )
        columns = [
            "equations",
            "size",
            "score",
            "cost",
            "source",
            "name",
            "probability",
            "log_likelihood",
            "aic",
        ]
        return pd.DataFrame(rows, columns=columns)

    @cached_property
    def forms_(self) -> list[sympy.Expr]:
        """`equations_` with a symbol for each constant."""
        check_is_fitted(self)
        return self._answer.of_states(self._answer.forms(self._variables)[-len(self._outputs) :])

    @cached_property
    def constants_(self) -> pd.DataFrame:
        """A row for each fitted constant."""
        check_is_fitted(self)
        return self._answer.constants(self._variables, self._outputs)

    @cached_property
    def covariance_(self) -> pd.DataFrame:
        """Of the constants, by name."""
        check_is_fitted(self)
        return self._answer.covariances(self._variables)

    @property
    def _answer(self) -> Answer:
        return self._answers[self._selected]

    @property
    def _system(self) -> System:
        """The equations that `equations_` shows."""
        return tuple(self._answer.of_states(self._answer.system[-len(self._outputs) :]))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_answers")

    def select(self, i: int) -> Self:
        """Make row `i` of `candidates_` the model, and return the estimator. Bands then take its form as right."""
        check_is_fitted(self)
        if not isinstance(i, numbers.Integral) or not 0 <= i < len(self._answers):
            raise IndexError(f"candidates_ has the rows 0 to {len(self._answers) - 1}, and no row {i!r}.")
        self._chosen = True
        self._show(int(i))
        return self

    @property
    def _mixture(self) -> list[tuple[Answer, int]]:
        """The answers that bands draw from, and how often."""
        return [(self._answer, DRAWS)] if self._chosen else mixture(self._answers, DRAWS)

    @property
    def _rivals(self) -> list[int]:
        """The other likely rows."""
        return [k for k in likely(self._answers) if k != self._selected]

    def _row_name(self, row: int) -> str:
        """For a legend."""
        answer = self._answers[row]
        return f"{answer.model.label.name or f'row {row}'} ({answer.probability:.2f})"

    def _show(self, row: int) -> None:
        self._selected = row
        self._variables, self._outputs = self._names(self._answer.model.label.hidden)
        self.equations_ = [to_sympy(equation, self._variables) for equation in self._system]
        self.functions_ = self._answer.functions()
        for name in ("forms_", "constants_", "covariance_"):
            self.__dict__.pop(name, None)
        # A table's search often spends its effort on rivals of a formula that it has long found.
        stopped = self.stop_reason_ not in (("converged",) if self._is_system else ("converged", "effort"))
        verdict = judge(self._answers, self._selected, self._outputs, stopped, self._is_system)
        self.verdict_, self._verdict = verdict.word, verdict.sentence

    def estimate(
        self, *texts: str, level: float = 0.95, X: Any = None, y: Any = None, sample_weight: Any = None
    ) -> pd.DataFrame:
        """The `value`, `std_error`, `lower` and `upper` of each text over the constants, such as "log(2)/k"; or with
        none, of each constant. `EC50[A]` is the own constant of the group or run A. The form is taken as right.

        Intervals are those of the profile likelihood, and one that the data leave open ends at a bound or at infinity.
        They are read from the shape that the fit has kept. Given its data again, as `fit` took them, each is
        computed anew, within `max_time`.
        """
        self._check_level(level)
        if X is None and (y is not None or sample_weight is not None):
            raise ValueError("A profile needs X too, as fit took it.")
        answer, names = self._answer, list(self.constants_["name"])
        budget, owner = Budget(max_time=self.max_time), "run" if self._is_system else "group"
        with naming("estimate"):
            questions = [Question.read(text, answer, names, self._labels, owner) for text in texts or names]
        with numerics():
            rows = estimates(answer, questions, level)
            if X is not None:
                fit, fingerprint = self._refitted(X, y, sample_weight, lambda: budget.cut_short)
                if fit is None and fingerprint != self._fingerprint:
                    raise ValueError(OTHER_DATA)
                if fit is not None:
                    rows = profiled(fit, questions, rows, level, is_own=fingerprint == self._fingerprint)
            for text, question, (*_, lower, upper) in zip(texts, questions, rows, strict=False):
                if np.isinf(lower) != np.isinf(upper) and crosses_pole(answer, question, level):
                    warnings.warn(
                        f"The data allow a divisor in {text!r} to be 0, or of the other sign. Its interval holds only "
                        "if that sign is known. Otherwise, values beyond the pole fit too.",
                        stacklevel=2,
                    )
        return pd.DataFrame(rows, pd.Index(list(texts or names), name="name"), COLUMNS, dtype=float)

    def _refitted(
        self, X: Any, y: Any, sample_weight: Any, stop: Callable[[], bool]
    ) -> tuple[FinalFit | None, str]:
        """The model on those data, unless it cannot follow them; and their fingerprint."""
        raise NotImplementedError

    def _check_level(self, level: float) -> None:
        check_is_fitted(self)
        if not isinstance(level, numbers.Real) or not 0 < float(level) < 1:
            raise ValueError(f"level must lie between 0 and 1, as 0.95 does, not {level!r}.")

    def _check_band(self, level: float) -> None:
        self._check_level(level)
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

    def _texts(self, answer: Answer) -> list[str]:
        """Each equation as it was written down, or else with its numbers."""
        variables, outputs = self._names(answer.model.label.hidden)
        texts = answer.model.label.texts or (None,) * len(outputs)
        named = [one.name for one in answer.model.constants]
        pairs = zip(texts[-len(outputs) :], answer.written[-len(outputs) :], strict=True)
        return [text or to_text(to_sympy(equation, variables, named)) for text, equation in pairs]

    def _written(self) -> list[sympy.Expr]:
        """`equations_`, but with the named constants of a given or standard model as symbols."""
        named = [one.name for one in self._answer.model.constants]
        return [to_sympy(e, self._variables, named) for e in self._answer.written[-len(self._outputs) :]]

    def summary(self) -> str:
        """The verdict, the model with its constants and rivals, how well it fits, and any reason to doubt it."""
        check_is_fitted(self)
        answer, answers = self._answer, self._answers
        sides = zip(self._left_sides(), self._texts(answer), strict=True)
        lines = [
            self._verdict,
            "",
            *(f"{left} = {text}" for (left, _), text in sides),
            *self._start_lines(),
            *self._lag_lines(answer),
        ]
        for name, function in self.functions_.items():
            lines.append(
                f"{quoted(name)}({', '.join(map(to_text, function.variables))}) = {to_text(function.expr)}"
            )
        if len(self.constants_):
            lines += ["", constants_text(answer, self.constants_)]
        lines += ["", *self._describe_data()]
        lines.append(f"R² on these data: {answer.score:.4f}")
        if len(explained := answer.findings.explained) > 1:
            lines[-1] += (
                f" ({', '.join(f'{quoted(n)} {r:.4f}' for n, r in zip(self._outputs, explained, strict=False))})"
            )
        if answer.score < 1 - 1e-9 and np.isfinite(answer.aic):
            lines.append(f"Log likelihood: {answer.log_likelihood:.2f}; AIC: {answer.aic:.2f}")
        notes = [*self._notes, *answer.findings.remarks]
        if answer.chi_square:
            chi_square, spare = answer.chi_square
            lines.append(f"Chi-square: {chi_square:.4g} on {spare} degrees of freedom")
        lines.append(f"Candidate {self._selected} of {len(answers)} (counting from 0), {origin(answer)}")
        if len(answers) > 1:
            lines.append(f"Probability: {answer.probability:.2f}")
            lines += rivals_text(
                answers,
                self._rivals,
                ["; ".join([*self._texts(answers[k]), *self._lag_lines(answers[k])]) for k in self._rivals],
            )
        notes += doubts_on_constants(answer, self.constants_)
        if self.stop_reason_ != "converged":
            notes.append(f"The search ended early ({self.stop_reason_}), so a better model may exist.")
        return "\n".join([*lines, *(f"Note: {note}" for note in notes), *self._advice()])

    def latex(self, digits: int = 4) -> str:
        """The equations as a LaTeX `aligned` environment, with constants to `digits` significant digits.

        Those of a given or standard model stand as symbols, and their values follow.
        """
        check_is_fitted(self)
        check_number("digits", digits, 1, whole=True)
        sides = zip(self._left_sides(), self._written(), strict=True)
        rows = [f"{left} &= {to_latex(equation, digits)}" for (_, left), equation in sides]
        answer = self._answer
        for k, lag in answer.lags.items():
            late = latex_name(self._variables[len(answer.model.equations) + k])
            rows.append(rf"{late} &\to {late}(t - {to_latex(sympy.Float(lag), digits)})")
        named = zip(answer.model.constants, answer.solution.constants, answer.errors, strict=False)
        for one, value, error in named if answer.is_written else ():
            spread = rf" \pm {to_latex(sympy.Float(error), min(digits, 2))}" if 0 < error < np.inf else ""
            rows.append(f"{latex_name(one.name)} &= {to_latex(sympy.Float(value), digits)}{spread}")
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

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
