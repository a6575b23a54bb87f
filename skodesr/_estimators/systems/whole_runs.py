"""The last step for a model that can follow whole runs: maximise its exact likelihood, with no process noise."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.optima import exchanges, further_starts
from skodesr._estimators.final.runaways import retreat
from skodesr._estimators.final.statement import Care, other_optima, stated, try_afresh
from skodesr._estimators.systems.drafts import Draft
from skodesr._estimators.systems.segments import segmented_means
from skodesr._estimators.systems.study import RunStudy
from skodesr._estimators.thresholds import Final
from skodesr._expressions.tree import parameters_of
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.multistart import fastest_process, guesses_for
from skodesr._fitting.noise import STATE_RESOLUTION
from skodesr._fitting.shooting import SHORT_STRETCHES
from skodesr._search.budget import Budget
from skodesr._search.clock import Clock

_FIRST_ITERATIONS = 12  # A model must come to follow whole runs within so many iterations.
# This is added to each ratio of errors, so that one exact state cannot outweigh the others.
_LEAST_RATIO = 1e-3
_DECADES = np.geomspace(1e-16, 1e4, 21)  # The start of a hidden state is tried with each of these factors.


def along_whole_runs(draft: Draft, data: Dataset, care: Care, budget: Budget) -> Answer | None:
    """Return the finished answer, or None if it cannot follow whole runs about as closely as its segments do."""
    if draft.problem.process_noise > SHORT_STRETCHES:
        return None
    return _WholeRuns(draft, data, care, budget).finished()


class _WholeRuns:
    """A draft's fit to whole runs, beside the errors that the search's fit in segments has left."""

    def __init__(self, draft: Draft, data: Dataset, care: Care, budget: Budget) -> None:
        self.draft = draft
        self.care = care
        self.effort = budget.effort
        self.sizes = draft.answer.sizes
        self.has_population = draft.answer.population is not None

        segments, means = segmented_means(draft)
        self.errors_in_segments = _relative_errors(segments, means, self.sizes)
        relative_error = float(self.errors_in_segments.min())
        if not care.work:
            relative_error *= Final.BRIEF_LEEWAY
        self.study = RunStudy(data, _first_values(draft, data), draft.layout.states, relative_error)
        self.fit = FinalFit(draft.answer, self.study, lambda: not budget.allows(-Clock.GRACE))

    def finished(self) -> Answer | None:
        has_begun = self._begin_with_population() if self.has_population else self._begin_plain()
        if not has_begun:
            return None
        fit = self.fit
        care = self.care
        fit.polish(care.tolerance, care.iterations)
        if not care.work:
            return stated(fit, care)

        try_afresh(fit, care, self._fresh_constants(), self._is_suspect)
        answer = self.draft.answer
        starts = chain(further_starts(answer, self.draft.candidate.fit.alternatives), exchanges(answer))
        others = other_optima(fit, care, starts)
        if self._guesses is not None:
            retreat(fit, care, self._guesses.first)
        return stated(fit, care, others)

    def _begin_with_population(self) -> bool:
        """Begin the fit, and return whether the model has a solution.

        Only a plain run can be predicted in pieces, so this model is taken however far it departs from the runs.
        """
        fit = self.fit
        if not fit.begin(is_draft=True, starts=self._fresh_constants()):
            return False
        if self._falls_short():
            _move_hidden_starts_by_decades(fit)
        return True

    def _begin_plain(self) -> bool:
        """Begin the fit, and return whether the model comes to follow whole runs."""
        fit = self.fit
        care = self.care
        if not care.work and not self._departure(fit.first_means) < Final.HOPELESS:
            return False
        if not fit.begin(is_draft=True):
            return False
        if self._falls_short():
            fit.polish(care.tolerance, min(care.iterations, _FIRST_ITERATIONS), rounds=1)
        if self._falls_short() and care.work:
            other_optima(fit, care, further_starts(self.draft.answer, ()))
        if self._falls_short():
            return False
        return not (fit.covariance.unresolved.size and _amplifies(fit, self.sizes))

    def _departure(self, means: Array) -> float:
        """Return the errors of whole runs over those of the segments, as a geometric mean over the states."""
        ratios = _relative_errors(self.study, means, self.sizes) / (
            self.errors_in_segments + STATE_RESOLUTION
        )
        return float(np.exp(np.log(ratios + _LEAST_RATIO).mean()))

    def _falls_short(self) -> bool:
        """Return whether the present fit follows the runs clearly less closely than the segments do."""
        return self._departure(self.fit.point.means) > Final.FOLLOWED

    def _is_suspect(self) -> bool:
        """Return whether the present optimum is likely to be a poor one."""
        if self.fit.has_runaway:
            return True
        return self.has_population and self._departure(self.fit.point.means) > Final.HOPELESS

    @cached_property
    def _guesses(self) -> Guesses | None:
        """What is known of the constants before any fit, if the model is the user's own and has no holes."""
        answer = self.draft.answer
        if answer.source != "given" or answer.model.holes or not answer.model.constants:
            return None
        return guesses_for(self.draft.problem, self.draft.candidate.fit.model)

    def _fresh_constants(self) -> Iterator[Array]:
        """Yield first values for the user's own model: its guesses or natural sizes, and then draws around those."""
        guesses = self._guesses
        if guesses is None:
            return
        fastest = fastest_process(self.draft.problem.data, self.draft.candidate.fit)
        yield guesses.first
        n_draws = round(Final.FRESH_STARTS * self.effort)
        yield from guesses.draw(np.random.default_rng(0), n_draws, fastest)


def _first_values(draft: Draft, data: Dataset) -> Array:
    """Return the start and the effects of each run of `data`, as the search has fitted them.

    A run that the search has not seen begins at its first measurements, and else at the mean of the other runs.
    """
    answer = draft.answer
    n_states = len(answer.model.equations)
    fitted_rows = draft.problem.first_rows(draft.candidate.fit)
    fitted_rows[:, :n_states] *= answer.sizes[:n_states]
    by_key = dict(zip(_run_keys(draft.problem.data), fitted_rows, strict=True))

    rows = np.empty((len(data), fitted_rows.shape[1]))
    for run, key in enumerate(_run_keys(data)):
        if key in by_key:
            rows[run] = by_key[key]
            continue
        rows[run] = fitted_rows.mean(axis=0)
        first_measurements = data.measured[data.bounds[run]]
        seen = np.flatnonzero(~np.isnan(first_measurements))
        rows[run, seen] = first_measurements[seen]
    return rows


def _run_keys(data: Dataset) -> list[tuple[int, float]]:
    """Return the number and the first time of each run, which together tell the pieces of a cut run apart."""
    return list(zip(data.numbers.tolist(), data.origins.tolist(), strict=True))


def _relative_errors(study: RunStudy, means: Array, sizes: Array) -> Array:
    """Return each state's root mean square residual as a share of its size. A censored value counts as met."""
    values = study.values
    residuals = (values.y - means) / sizes[values.columns]
    squares = np.where(values.sides == 0, residuals, 0.0) ** 2
    return np.sqrt(np.bincount(values.columns, squares) / np.bincount(values.columns))


def _move_hidden_starts_by_decades(fit: FinalFit) -> None:
    """Move each unknown that sets the start of a hidden state, or stands in a start formula, to its best decade.

    In segments, the process noise stands in for a start that is smaller than itself, so such a start is not yet known.
    """
    formulas = fit.answer.model.start_formulas.values()
    in_formulas = [k for formula in formulas for k in parameters_of(formula)]
    # A run's arguments are the constants, the starts of the measured states, and then those of the others.
    first_unmeasured = len(fit.answer.errors) + len(fit.study.names)
    arguments = [*in_formulas, *range(first_unmeasured, fit.parameters.width)]
    sets_a_start = fit.parameters.unknowns.by_shared[:, arguments].any(axis=(0, 1))

    for k in np.flatnonzero(sets_a_start).tolist():
        trials = np.tile(fit.point.z, (len(_DECADES), 1))
        trials[:, k] = np.clip(_DECADES * abs(fit.point.z[k]), fit.surface.low[k], fit.surface.high[k])
        best = fit.objective.at(min(trials, key=fit.objective.misfit))
        if best.misfit < fit.point.misfit:
            fit.restart_at(best)


def _amplifies(fit: FinalFit, sizes: Array) -> bool:
    """Return whether some mean is so sensitive to a constant that it has too few digits left, as under chaos."""
    point = fit.point
    n_local = len(fit.parameters.unknowns.priors)
    shared_values = point.z[: fit.surface.n_shared]
    # The Jacobian's rows are weighted, so dividing by the roots of the weights gives the changes of the means.
    changes = point.slopes[:, n_local:] * shared_values / point.roots[:, None]
    relative_changes = changes / sizes[fit.study.values.columns, None]
    return bool(np.abs(relative_changes).max(initial=0.0) > Final.AMPLIFIED)
