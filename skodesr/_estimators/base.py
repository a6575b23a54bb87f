"""What the two estimators share: they hold ranked answers, of which one is the model, and report on that."""

from __future__ import annotations

import numbers
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
import sympy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skodesr._compiled import numerics
from skodesr._data.arguments import check_number
from skodesr._data.layout import TIME
from skodesr._data.units import Unit
from skodesr._estimators.answer_tables import (
    constants_table,
    covariance_table,
    symbolic_forms,
    symbolic_functions,
)
from skodesr._estimators.answers import Answer
from skodesr._estimators.bands import DRAWS
from skodesr._estimators.candidates import candidates_table, split_by_size
from skodesr._estimators.checks import allowed_operators, check_level, check_search_parameters, generator_for
from skodesr._estimators.design import Design
from skodesr._estimators.estimates import Estimate
from skodesr._estimators.export import exported
from skodesr._estimators.export.subjects import Subject
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.profiling import OTHER_DATA, has_moved, profiled, refit
from skodesr._estimators.posterior import Posterior, chance_of_none, likely, mixture
from skodesr._estimators.printing import NamedAnswer
from skodesr._estimators.questions import Question, check_only_constants
from skodesr._estimators.schema import restore, state_of
from skodesr._estimators.shared_text import with_estimator_text
from skodesr._estimators.summary import MOST_RIVALS, Summary
from skodesr._estimators.verdicts import judge
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import System
from skodesr._model.catalogue.selection import Selection, Standard
from skodesr._model.text import naming
from skodesr._model.units.constants import units_of_constants
from skodesr._model.units.stated import StatedUnits
from skodesr._search.budget import Budget
from skodesr._search.clock import Clock
from skodesr._search.progress import showing_progress
from skodesr._search.settings import Settings

if TYPE_CHECKING:
    import os

    from matplotlib.figure import Figure

# By custom, a model whose AIC is higher by more than this has essentially no support.
_CLEAR_AIC_GAP = 10.0


class EquationEstimator(BaseEstimator):
    """An estimator whose fitted model is one of several candidate systems of equations.

    A subclass's `fit` begins with `_start`, ranks what it found with `_ranked`, and ends with `_publish`.
    """

    # The parameters that every subclass takes.
    proposals: str
    weights: str | os.PathLike[str]
    operators: Iterable[str] | None
    parsimony: float
    effort: float
    max_time: float | None
    max_size: int | None
    standard: Standard
    n_jobs: int | None
    device: str
    verbose: int | None
    random_state: Any

    # What a subclass says of itself.
    _is_system: ClassVar[bool]
    _known_operators: tuple[str, ...]  # Those that `operators=None` allows.
    _stored: ClassVar[dict[str, str]]  # Its own fields of the stored form, and the attributes that hold them.
    _settings = Settings()  # A subclass may set others, to measure what each is worth.

    # What a fit leaves behind.
    _answers: list[Answer]
    _selected: int  # The row of the answer that is the model.
    _chosen: bool  # Whether the user selected it, so that its form is taken as right.
    _variables: list[str]
    _outputs: list[str]  # The state or target of each equation.
    _labels: Sequence[Any] = ()  # The labels of the groups or runs.
    _notes: list[str]
    _reading: Mapping[str, Any] = {}  # How a command read the file of the fit.
    _unit_texts: Mapping[str, str] = {}  # The units of the fit, by name.
    _fingerprint: str = ""  # A hash of the data of the fit.
    _verdict: str  # The verdict as a sentence.
    equations_: list[sympy.Expr]
    functions_: dict[str, sympy.Lambda]
    stop_reason_: str
    verdict_: str

    # What a subclass provides.

    def _names(self, hidden: Sequence[str] | None) -> tuple[list[str], list[str]]:
        """Return the variables and the outputs of an answer with those hidden states."""
        return self._variables, self._outputs

    def _left_sides(self) -> list[tuple[str, str]]:
        """Return what each equation equals, as text and as LaTeX."""
        raise NotImplementedError

    def _describe_data(self) -> list[str]:
        """Return the summary's lines on the data."""
        raise NotImplementedError

    def _start_lines(self) -> list[str]:
        """Return the summary's lines on the starts of states."""
        return []

    def _design(self) -> Design:
        """Return what the experimenter can change, on which the verdict's advice rests."""
        raise NotImplementedError

    def _advice(self) -> list[str]:
        """Return the summary's last lines, on what to measure next."""
        return []

    def _subject(self) -> Subject:
        """Return the model as the exports take it."""
        raise NotImplementedError

    def _refitted(
        self, X: Any, y: Any, sample_weight: Any, stop: Callable[[], bool]
    ) -> tuple[FinalFit | None, str]:
        """Return a fit of the model that has begun on those data, and their fingerprint.

        The fit is None if the model cannot follow them.
        """
        raise NotImplementedError

    # The steps of a fit.

    def _start(self) -> tuple[frozenset[str], Budget, np.random.Generator]:
        """Check the common parameters, and return the allowed operators, the budget and a generator."""
        check_search_parameters(self)
        rng = generator_for(self.random_state)
        operators = allowed_operators(self.operators, self._known_operators)
        budget = Budget(self.effort, self.max_time, self.n_jobs, self._settings)
        return operators, budget, rng

    def _progress(self, budget: Budget) -> AbstractContextManager[None]:
        return showing_progress(self.verbose, lambda: budget.n_counted)

    def _knowledge_settings(self) -> dict[str, Any]:
        """Return the parameters from which the user's knowledge is read. The papers' methods know no catalogue."""
        settings = dict(self.get_params())
        is_paper_method = self.proposals == "network" or not getattr(self, "fit_constants", True)
        if is_paper_method:
            Selection.read(self.standard, self._is_system)
            settings["standard"] = None
        return settings

    def _has_usual_network(self, bundled: str) -> bool:
        """Return whether the network is the `bundled` one on the CPU, and is only one source of forms among others.

        Such a network is loaded only if the search asks it. Any other is checked before the fit.
        """
        return self.proposals == "both" and self.weights == bundled and self.device == "cpu"

    def _skips_network(self, budget: Budget, bundled: str) -> str | None:
        """Return a note if importing torch would use up `max_time`, and the user asked for nothing that needs it."""
        if not self._has_usual_network(bundled) or "torch" in sys.modules:
            return None
        if budget.allows(Clock.IMPORTING_TORCH):
            return None
        return "The network was not used, because loading it would have taken too much of max_time."

    def _ranked(self, posterior: Posterior, leading: int = 0) -> list[Answer]:
        """Return the answers with their probabilities, the best first.

        An answer that exceeds `max_size` is dropped, unless the user gave it: then it comes last, with no
        probability. The `leading` equations do not count in a size.
        """
        answers = posterior.answers
        too_large: list[Answer] = []
        if self.max_size is not None:
            answers, too_large = split_by_size(answers, self.max_size, leading)
        ranked = posterior._replace(answers=answers).with_probabilities()
        for answer in too_large:
            if answer.source == "given":
                ranked.append(answer._replace(probability=0.0))
        return ranked

    def _publish(self, answers: Sequence[Answer], selected: int = 0, chosen: bool = False) -> None:
        """Make those answers the candidates, and the `selected` one the model."""
        self._answers = list(answers)
        self._chosen = chosen
        self._forget("candidates_")
        self._show(selected)

    def _show(self, row: int) -> None:
        """Set the fitted attributes from the answer in that row."""
        self._selected = row
        self._variables, self._outputs = self._names(self._answer.model.label.hidden)
        self.equations_ = [to_sympy(equation, self._variables) for equation in self._system]
        self.functions_ = symbolic_functions(self._answer)
        self._forget("forms_", "constants_", "covariance_")
        cut_short_by = self.stop_reason_ if self._was_cut_short else None
        verdict = judge(self._answers, row, self._outputs, self._design(), cut_short_by)
        self.verdict_ = verdict.word
        self._verdict = verdict.sentence

    def _forget(self, *attributes: str) -> None:
        """Delete those attributes or cached properties, where they are set."""
        for attribute in attributes:
            self.__dict__.pop(attribute, None)

    @property
    def _was_cut_short(self) -> bool:
        if self.stop_reason_ == "effort":
            # A table's search often spends its effort on rivals of a formula that it has long found.
            return self._is_system
        return self.stop_reason_ != "converged"

    # The candidates and the model.

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_answers")

    @cached_property
    def candidates_(self) -> pd.DataFrame:
        """The best model and its rivals, ranked by their cost."""
        # They are put into SymPy only when first asked for, which a cross-validation never does.
        check_is_fitted(self)
        return candidates_table([self._named(answer) for answer in self._answers])

    @cached_property
    def forms_(self) -> list[sympy.Expr]:
        """The fitted equations with a symbol in place of each constant."""
        check_is_fitted(self)
        forms = symbolic_forms(self._answer, self._variables)
        return self._answer.model.of_states(forms[-len(self._outputs) :])

    @cached_property
    def constants_(self) -> pd.DataFrame:
        """The fitted constants with their standard errors, one in each row."""
        check_is_fitted(self)
        table = constants_table(self._answer, self._variables, self._outputs)
        return table.assign(
            unit=pd.Series([unit.text if unit else "" for unit in self._constant_units()], dtype=str)
        )

    @property
    def _stated_units(self) -> StatedUnits:
        return StatedUnits(self._unit_texts, () if self._is_system else self._outputs)

    def _constant_units(self) -> list[Unit | None]:
        answer = self._answer
        if not self._unit_texts:
            return [None] * answer.n_unknowns
        values = answer.solution.unknowns.tolist()
        return units_of_constants(answer.parametrised, values, self._variables, self._stated_units)

    @cached_property
    def covariance_(self) -> pd.DataFrame:
        """The covariance matrix of the fitted constants."""
        check_is_fitted(self)
        return covariance_table(self._answer, self._variables)

    def select(self, i: int) -> Self:
        """Make another candidate the fitted model.

        All fitted attributes and methods then describe that candidate, and :meth:`bands` takes its form as right.

        Parameters
        ----------
        i : int
            The row of ``candidates_``, counting from 0.

        Returns
        -------
        self : object
            The estimator itself, which is changed in place.

        Raises
        ------
        IndexError
            If ``candidates_`` has no such row.
        """
        check_is_fitted(self)
        if not isinstance(i, numbers.Integral) or not 0 <= i < len(self._answers):
            raise IndexError(f"candidates_ has the rows 0 to {len(self._answers) - 1}, and no row {i!r}.")
        self._chosen = True
        self._show(int(i))
        return self

    @property
    def _answer(self) -> Answer:
        """The answer that is the model."""
        return self._answers[self._selected]

    def _named(self, answer: Answer) -> NamedAnswer:
        variables, outputs = self._names(answer.model.label.hidden)
        return NamedAnswer(answer, variables, outputs)

    @property
    def _system(self) -> System:
        """The equations that `equations_` shows."""
        equations = self._answer.system[-len(self._outputs) :]
        return tuple(self._answer.model.of_states(equations))

    @property
    def _mixture(self) -> list[tuple[Answer, int]]:
        """The answers that bands draw from, each with its number of draws."""
        if self._chosen:
            return [(self._answer, DRAWS)]
        return mixture(self._answers, DRAWS)

    @property
    def _rivals(self) -> list[int]:
        """The likely rows other than the model's."""
        return [row for row in likely(self._answers) if row != self._selected]

    def _row_name(self, row: int) -> str:
        """Return what a legend calls the candidate in that row."""
        answer = self._answers[row]
        name = answer.model.label.title or f"row {row}"
        if np.isnan(answer.probability):
            return name
        details = f"{answer.probability:.2f}".replace("0.00", "<0.01")
        # Where all candidates are improbable, a rival may fit far worse than its probability suggests.
        gap = answer.aic - self._answer.aic
        has_likelihoods = not answer.findings.in_segments and not self._answer.findings.in_segments
        if has_likelihoods and _CLEAR_AIC_GAP < gap < np.inf:
            details += f", AIC +{gap:.0f}"
        return f"{name} ({details})"

    # Uncertainty.

    @with_estimator_text
    def estimate(
        self, *texts: str, level: float = 0.95, X: Any = None, y: Any = None, sample_weight: Any = None
    ) -> pd.DataFrame:
        """Estimate the constants, or quantities that follow from them, with confidence intervals.

        The intervals are profile likelihood intervals, like those of R's ``confint``, and take the form of the model
        as right. They may include zero, and they stay within the bounds of the constants. If the data set no limit
        on one side, the interval ends at the bound or at infinity. If a second optimum fits about as well, the
        interval covers it too.

        Without the data, each interval is read from the profiles that the fit has stored. That is nearly exact for a
        single constant, and an approximation for a function of several. If you pass the data of the fit again, each
        interval is computed anew, within the estimator's ``max_time``.

        Parameters
        ----------
        *texts : str
            Expressions in the names of ``constants_``, such as ``"log(2)/k"``. A label in square brackets selects the
            value of one group or run, as in ``"EC50[A]/EC50[B]"``. By default, every constant is estimated.
        {level}
        X : array-like, DataFrame or list of runs, default=None
            The ``X`` that was passed to :meth:`fit`.
        y : array-like, default=None
            For a table, the ``y`` that was passed to :meth:`fit`.
        sample_weight : array-like of shape (n_samples,), default=None
            For a table, any ``sample_weight`` that was passed to :meth:`fit`.

        Returns
        -------
        estimates : pandas.DataFrame
            One row for each expression, indexed by its text, with the columns ``value``, ``std_error``, ``lower``
            and ``upper``.

        Raises
        ------
        ValueError
            If the data are not those of the fit, or if the model was saved by an older release without something
            that the estimate needs.

        Warns
        -----
        UserWarning
            If a divisor in an expression could have either sign. The interval then covers only the side of the pole
            on which the estimate lies.

        Notes
        -----
        The intervals use Student's t distribution if the noise is estimated from the residuals, or through the
        constants of a formula for ``sigma``. They use the normal distribution for a known ``sigma``, and for counts
        and proportions, as R's ``glm`` does. If counts or proportions are clearly overdispersed, they use Student's
        t with Pearson's dispersion, as the quasi families of ``glm`` do.

        The interval of a random effect, which is the value of one among five or more groups or runs, comes from its
        standard error.
        """
        self._check_level(level)
        if X is None and (y is not None or sample_weight is not None):
            raise ValueError(
                "estimate got y or sample_weight without X. Pass the same data as to fit, or none."
            )
        asked = list(texts) or list(self.constants_["name"])
        budget = Budget(max_time=self.max_time)
        questions = self._questions(asked)

        with numerics():
            estimates = [question.estimate(self._answer, level) for question in questions]
            if X is not None:
                fit, fingerprint = self._refitted(X, y, sample_weight, lambda: budget.cut_short)
                self._converge_on_own_data(fit, fingerprint)
                if fit is not None:
                    estimates = profiled(fit, questions, estimates, level)
            for text, question, estimate in zip(texts, questions, estimates, strict=False):
                is_half_open = np.isinf(estimate.lower) != np.isinf(estimate.upper)
                if is_half_open and question.crosses_pole(self._answer, level):
                    warnings.warn(
                        f"A divisor in {text!r} could be 0, or have the opposite sign. The interval is valid only if "
                        "you know the sign of that divisor. Otherwise, values beyond the pole fit the data too.",
                        stacklevel=2,
                    )
        index = pd.Index(asked, name="name")
        return pd.DataFrame(estimates, index, list(Estimate._fields), dtype=float)

    def _questions(self, texts: Sequence[str]) -> list[Question]:
        names = list(self.constants_["name"])
        owner_word = "run" if self._is_system else "group"
        named = self._named(self._answer)
        n_states = len(self._answer.model.equations) if self._is_system else 0
        variables = dict.fromkeys(named.variables[:n_states], "a state")
        variables |= dict.fromkeys(named.variables[n_states:], "an input")
        with naming("estimate"):
            for text in texts:
                if isinstance(text, str):
                    check_only_constants(text, names, variables, self._answer.model.label.definitions)
            return [Question.read(text, self._answer, names, self._labels, owner_word) for text in texts]

    def _converge_on_own_data(self, fit: FinalFit | None, fingerprint: str) -> None:
        """Bring a fit from `_refitted` to its maximum, and refuse its data unless they are the model's own.

        Data with another fingerprint, such as rounded ones, pass if they give the same constants.
        """
        if fit is not None:
            refit(fit)
        if fingerprint == self._fingerprint:
            return
        if fit is None or has_moved(fit):
            raise ValueError(OTHER_DATA)

    def _check_level(self, level: float) -> None:
        check_is_fitted(self)
        check_level(level)

    def _check_band(self, level: float) -> None:
        """Check the level of a band, and warn if some constants are undetermined."""
        self._check_level(level)
        if np.isinf(self._answer.errors).any():
            warnings.warn(
                "The data cannot determine some constants, so these bounds are valid only under conditions like "
                "those that were measured. summary() names the constants.",
                stacklevel=3,
            )

    # Pictures and texts.

    def _plot_front(self, kind: str, kinds: Sequence[str]) -> Figure | None:
        """Check that `kind` is among the `kinds`. Return the figure if it is the front, which needs no data."""
        from skodesr._estimators.plotting import plot_front

        check_is_fitted(self)
        if kind not in kinds:
            raise ValueError(f"kind must be one of {list(kinds)}, not {kind!r}.")
        if kind != "front":
            return None
        return plot_front(self.candidates_, self._selected)

    def summary(self) -> str:
        """Describe the fitted model, and how far it can be trusted.

        The summary begins with the verdict, its reason and what to try next. It then gives the equations, the
        constants with their 95% confidence intervals, and R². For a table, it also gives the error on the data and
        on held-out rows. It ends with the name and the probability of the model, how its close rivals differ from it
        and over what range they agree, and notes on anything else that you should know.

        Returns
        -------
        text : str
            The summary, for printing. Constants are rounded to the digits that their intervals warrant.
        """
        return self._summary().text()

    def _summary(self) -> Summary:
        check_is_fitted(self)
        return Summary(
            verdict=self._verdict,
            model=self._named(self._answer)._replace(names_constants=not self._is_system),
            row=self._selected,
            n_candidates=len(self._answers),
            chance_of_none=chance_of_none(self._answers),
            rivals={row: self._named(self._answers[row]) for row in self._rivals[:MOST_RIVALS]},
            left_sides=[text for text, _ in self._left_sides()],
            constants=self.constants_,
            constant_units=self._constant_units(),
            unit_texts=self._unit_texts,
            notes=self._notes,
            stop_reason=self.stop_reason_,
            start_lines=self._start_lines(),
            data_lines=self._describe_data(),
            advice_lines=self._advice(),
        )

    def latex(self, digits: int | None = None) -> str:
        """Write the fitted equations in LaTeX.

        The constants of a given or standard model appear as symbols, and their values follow the equations. A
        notebook shows this LaTeX when it displays a fitted estimator.

        Each value is followed by its standard error. If that would misrepresent the 95% confidence interval of
        :meth:`estimate`, the value is followed by the interval instead.

        Parameters
        ----------
        digits : int, default=None
            The number of significant digits of each constant. By default, a value is rounded to the second digit of
            its uncertainty, and a number within an equation has four digits.

        Returns
        -------
        text : str
            An ``aligned`` environment.
        """
        check_is_fitted(self)
        if digits is not None:
            check_number("digits", digits, 1, whole=True)
        left_sides = [latex for _, latex in self._left_sides()]
        return self._named(self._answer).latex(left_sides, digits)

    def export(self, format: str = "python") -> str:
        """Write the fitted model as source code that runs without skodesr.

        Read more in the :doc:`user guide </docs/guide/export>`.

        Parameters
        ----------
        format : {"python", "c", "julia", "matlab", "r", "excel", "sbml"}, default="python"
            The language. The code defines a function ``rhs`` for a system, and ``predict`` for a table:

            ============  ==================================  =================================
            Format        System                              Table
            ============  ==================================  =================================
            ``"python"``  ``rhs(t, x, u=())``, for SciPy      ``predict(X)``
            ``"c"``       ``rhs(t, x, u, out)``               ``predict(x, out)``, for one row
            ``"julia"``   ``rhs(x, u, t)``                    ``predict(x)``, for one row
            ``"matlab"``  ``rhs(t, x, u)``                    ``predict(X)``
            ``"r"``       ``rhs(t, x, u)``, for deSolve       ``predict(X)``
            ``"excel"``   not available                       a formula for row 2
            ``"sbml"``    SBML Level 3 Version 2              not available
            ============  ==================================  =================================

            ``x`` holds the states, followed by any velocities and hidden states, and ``u`` holds the inputs. SBML
            needs ``pip install 'skodesr[sbml]'``.

        Returns
        -------
        text : str
            The code. Constants that differ between runs have their typical values. The code of a system also defines
            ``jump`` if it has doses, ``start`` if it has known or hidden initial conditions, and ``observe`` if it has
            observed columns.

        Raises
        ------
        ValueError
            If the format cannot express some part of the model, such as a dose or ``erf`` in SBML, or ``increase``
            in any format. The message names that part.
        """
        check_is_fitted(self)
        subject = self._subject()
        if self._unit_texts:
            units = {name: self._stated_units.of(name) for name in [*self._variables, TIME]}
            units |= zip(self.constants_["name"], self._constant_units(), strict=True)
            subject = subject._replace(units=units)
        return exported(subject, format)

    def _repr_latex_(self) -> str | None:
        if not self.__sklearn_is_fitted__():
            return None
        return f"$${self.latex()}$$"

    @property
    def _repr_html_(self) -> Any:
        """Notebooks prefer HTML, so scikit-learn's diagram must step back once there are equations."""
        if self.__sklearn_is_fitted__():
            raise AttributeError("A fitted estimator shows its equations as LaTeX.")
        return super()._repr_html_

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        latex = self._repr_latex_()
        if latex is None:
            return dict(super()._repr_mimebundle_(**options))
        return {"text/plain": repr(self), "text/latex": latex}

    # Pickling.

    def __getstate__(self) -> dict[str, Any]:
        """Return plain values, so that a pickle names no private class but the estimator's, and no SymPy object."""
        return state_of(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore(self, state)
