"""Fitting one model along whole runs, from its first values to a finished answer.

The descents integrate the model less closely than the last step does, and may round off the jump of a sign.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._estimators.answers import Answer, Starts
from skodesr._estimators.final.care import Care
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.noise import grows, measurements_of, without_unclear_growth
from skodesr._estimators.final.optima import Start, other_optima
from skodesr._estimators.final.refining import with_stated_noise
from skodesr._estimators.final.statement import stated
from skodesr._estimators.final.writing import answer_at
from skodesr._estimators.systems.direct.first_values import FirstValues, first_sizes
from skodesr._estimators.systems.next_run import NextRun
from skodesr._estimators.systems.preparing import Prepared
from skodesr._estimators.systems.reported_starts import with_reported_starts
from skodesr._estimators.systems.study import RunStudy
from skodesr._estimators.verdicts import with_loose_constants
from skodesr._expressions.tree import parameters_of
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import STATE_RESOLUTION, noise_around
from skodesr._fitting.ramps import with_ramps
from skodesr._inference.courses import CourseResponse, Stepping
from skodesr._inference.descent import Surface
from skodesr._inference.measurements import Measurements
from skodesr._inference.multistart import Landscape, Settings, best_optima
from skodesr._inference.objective import Objective, Point
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population
from skodesr._search.budget import Budget
from skodesr._search.clock import Clock

# Hidden states may be far smaller than they seem at first, so a descent follows them far down.
MECHANISTIC = Stepping(rtol=1e-6, depth=1e-3, is_stiff=True)
_LEAST_SIZE = 1e-9  # No state counts as smaller than this share of the largest.
_LINEAR_SHARE = 0.1  # An unknown that may change its sign moves linearly below this share of its first size.
# Optima within so many nats of the best go on to the last step, but no more than the next number.
_CLOSE = 4.0
_MOST_OTHERS = 3
_LAST_WORK = 2e7  # The last step of an answer ends after so many steps of the integrator, times the effort.
_ROUNDING = 1e-7  # The solver's errors move the misfit by about so many nats for each value.
_STEPS_BACK = (1e-5, 1e-4, 1e-3, 1e-2, 0.1)  # Constants without a solution are moved by these shares.
_RAMP = 1e-3  # In a descent, the sign of a state turns within this share of the state's size.
_MOST_PROBES = 300
_TIMES_OF_PATH = 50  # A path has so many evenly spaced times in each run, beside those that were measured.


class Trial(NamedTuple):
    """A model after its descents."""

    answer: Answer  # It is a draft, with the best constants and starts.
    misfit: float
    residuals: Array  # They are in standard deviations.
    others: Sequence[Array] = ()  # These are the constants of other optima that are nearly as good.
    is_settled: bool = True  # Whether independent starts have agreed on the best.


class DirectFitter:
    """It fits any model of the `runs` to the `data`, which are those runs or a part of them."""

    def __init__(self, runs: Prepared, data: Dataset, budget: Budget, rng: np.random.Generator) -> None:
        self.runs = runs
        self.data = data
        self.budget = budget
        self.rng = rng
        self._measurements: Measurements | None = None
        # The descents leave this many seconds of `max_time` to the last step.
        self._reserve = budget.share_of_time_left(0.1)

    def is_late(self) -> bool:
        is_late = not self.budget.allows(self._reserve)
        self.budget.was_hurried |= is_late
        return is_late

    def adopt_noise(self, trial: Trial) -> bool:
        """Return whether the noise around a fit clearly grows with the value. If so, it weighs all later fits."""
        answer = _with_noise(trial.answer, self.data, self.path(trial.answer))
        fit = self._fit(answer, relative_error=1.0)
        findings = without_unclear_growth(fit.study, answer.findings, fit.first_means)
        if not any(grows(findings, k) for k in range(self.data.n_measured)):
            return False
        self._measurements = measurements_of(fit.study, findings, fit.first_means, answer.model.sigmas)
        return True

    def draft(self, model: Model, solution: Solution, source: str, sizes: Array | None = None) -> Answer:
        """Return a draft in which each start that the model does not state is free in each run."""
        n_states = len(model.equations)
        if sizes is None:
            sizes = first_sizes(model, self.data)
        population = Population.alike(model, solution)
        is_free = population.scatter > 0
        n_rows = max(len(self.runs.labels), len(self.data))
        starts = np.tile(np.where(is_free, sizes[:n_states], population.centres), (n_rows, 1))
        starts[:, list(model.velocities)] *= ~is_free[list(model.velocities)]
        for run, (_, x) in zip(self.data.numbers, self.data, strict=True):
            for state in np.flatnonzero(is_free[: self.data.n_measured]):
                seen = x[np.isfinite(x[:, state]), state]
                starts[run, state] = seen[0] if len(seen) else starts[run, state]

        population = population._replace(
            centres=starts.mean(axis=0), scatter=is_free * sizes[:n_states], is_flat=False
        )
        answer = Answer.draft(model, solution, 0.0, source)._replace(
            population=population,
            runs=starts,
            starts=Starts(np.where(is_free, np.inf, 0.0), is_free, np.full(n_states, -np.inf)),
            sizes=sizes,
        )
        answer = answer.found(
            single_shooting=True,
            may_widen=not any(likelihood.stated for likelihood in model.likelihoods),
            likelihoods=tuple(likelihood.name for likelihood in model.likelihoods),
        )
        return with_stated_noise(answer)

    def _fit(self, answer: Answer, relative_error: float) -> FinalFit:
        names = self.runs.layout.states
        study = RunStudy(self.data, answer.runs[self.data.numbers], names, relative_error)
        most_work = _LAST_WORK * max(self.budget.effort, 1.0)
        fit: FinalFit = FinalFit(
            answer, study, lambda: not self.budget.allows(-Clock.GRACE) or fit.response.work > most_work
        )
        return fit

    def _landscape(self, fit: FinalFit, natural: Array, stepping: Stepping) -> Landscape:
        """Return the objective for descents. `natural` holds a typical value of each of the answer's unknowns."""
        answer = fit.answer
        response = fit.response
        assert isinstance(response, CourseResponse)
        least = _LINEAR_SHARE * np.where(natural == 0, 1.0, np.abs(natural))
        least = np.append(least, answer.sizes[: len(answer.model.equations)])
        is_logged = np.append(answer.limits[:, 0] > 0, np.zeros(len(answer.model.equations), bool))
        response.for_descents(least * ~is_logged, stepping)

        if self._measurements is None:
            self._measurements = measurements_of(
                fit.study, answer.findings, fit.study.values.y, answer.model.sigmas
            )
        unknowns = fit.parameters.unknowns
        _, jacobians = unknowns.arguments(fit.parameters.first)
        by_unknown = (np.abs(jacobians) * least[:, None]).max(axis=(0, 1), initial=0.0)
        local, shared = np.split(by_unknown, [len(unknowns.priors)])
        sizes = np.append(shared, np.tile(local, len(self.data)))
        gains = np.zeros(len(sizes), bool)
        gains[: unknowns.n_shared] = unknowns.by_shared[:, _gains_of(answer.model)].any(axis=(0, 1))
        return Landscape(
            Objective(response, self._measurements, unknowns, noise=fit.noise), sizes, gains, self.is_late
        )

    def descended(
        self, answer: Answer, tolerance: float, iterations: int, best: float = np.inf
    ) -> Trial | None:
        """Return the optimum that a draft's values lead to, or None if the model has no solution there."""
        self.budget.count()
        fit = self._fit(answer, relative_error=1.0)
        landscape = self._landscape(fit, answer.solution.unknowns, MECHANISTIC)
        first = fit.parameters.first
        point = landscape.descend(first, tolerance, iterations, best)
        for constants in self._nearby(answer) if point.misfit == np.inf else ():
            point = landscape.descend(fit.parameters.nearest(first, constants), tolerance, iterations, best)
            if point.misfit < np.inf or self.is_late():
                break
        return _trial(fit, point)

    def _nearby(self, answer: Answer) -> Iterator[Array]:
        """Yield constants on both sides of an answer's, and ever further off.

        A model that nearly blows up may have a solution at one tolerance and none at another.
        """
        constants = answer.solution.unknowns
        for share in _STEPS_BACK:
            change = share * constants * self.rng.standard_normal(len(constants))
            yield from (constants + change, constants - change)

    def polished(self, answer: Answer, tolerance: float, iterations: int, stepping: Stepping) -> Trial | None:
        """Return the same for a draft near its optimum, where straight steps do better than logarithmic ones."""
        self.budget.count()
        ramped = replace(answer.model, equations=with_ramps(answer.model.equations, answer.sizes, _RAMP))
        fit = self._fit(answer._replace(model=ramped), relative_error=1.0)
        objective = self._landscape(fit, answer.solution.unknowns, stepping).objective
        point = objective.at(fit.parameters.first)
        if point.misfit < np.inf:
            point, _ = Surface(objective, point, self.is_late).descend(point, tolerance, iterations)
        trial = _trial(fit, point)
        return trial and trial._replace(answer=trial.answer._replace(model=answer.model))

    def searched(self, answer: Answer, settings: Settings) -> Trial | None:
        """Return the best optimum from the draft's guesses and from many other first values."""
        first_values = FirstValues(answer, self.data)
        fit = self._fit(answer.with_unknowns(first_values.first), relative_error=1.0)
        landscape = self._landscape(fit, first_values.first, MECHANISTIC)
        first = fit.parameters.first

        def draws() -> Iterator[Array]:
            while True:
                self.budget.count()
                yield fit.parameters.nearest(first, first_values.draw(self.rng))

        stages = best_optima(landscape, first, draws(), self.rng, settings)
        points, is_settled = next(stages)
        with self.budget.stoppable():
            for optima in stages:
                points, is_settled = optima
        trial = _trial(fit, landscape.objective.at(points[0].z)) if points else None
        if trial is None:
            return None
        close = [one for one in points[1 : 1 + _MOST_OTHERS] if one.misfit < trial.misfit + _CLOSE]
        others = [fit.parameters.report.values(one.z)[: answer.n_unknowns] for one in close]
        return trial._replace(others=others, is_settled=is_settled)

    def path(self, answer: Answer, is_dense: bool = False) -> Dataset:
        """Return the states and inputs of a fitted model, at the rows of the data and perhaps between them."""
        dynamics = answer.dynamics
        pairs = []
        for run, part in enumerate(self.data.parts):
            t = self.data.t[part] + self.data.origins[run]
            if is_dense:
                t = np.union1d(t, np.linspace(t[0], t[-1], _TIMES_OF_PATH))
            schedule = self.data.schedule(run)
            start = answer.runs[self.data.numbers[run], : len(answer.model.equations)]
            states, _ = integrate(
                dynamics, start, t, answer.sizes, 1e-6, 0.2, schedule, depth=MECHANISTIC.depth
            )
            pairs.append((t, np.hstack([states, schedule.at(t)])))
        if is_dense:
            return Dataset.join(pairs, self.data.u.shape[1])
        return self.data.with_states(np.vstack([x for _, x in pairs])[:, : len(answer.model.equations)])

    def finished(self, trial: Trial, care: Care) -> Answer | None:
        """Return the answer with all that it states, or None if it has no solution at the last step's tolerance."""
        path = self.path(trial.answer)
        answer = _with_noise(_with_sizes(trial.answer, path), self.data, path)
        measured_sizes = answer.sizes[: self.data.n_measured]
        fit = self._fit(answer, float(np.min(answer.findings.residuals / measured_sizes)))
        if not fit.begin(is_draft=True, starts=self._nearby(answer)):
            return None
        fit.polish(max(care.tolerance, _ROUNDING * len(trial.residuals)), care.iterations)
        others = other_optima(fit, care, [Start(one, False) for one in trial.others]) if care.work else []
        answer = stated(fit, care, others)

        path = self.path(answer)
        user_units = Scale(1.0, np.ones(len(answer.sizes)))
        finite_path = replace(path, x=np.nan_to_num(path.x), dosing=None)
        next_run = NextRun.like_longest(finite_path, user_units, self.data.never_negative)
        answer = with_reported_starts(answer._replace(next_run=next_run._asdict()), self.runs, self.data)
        return with_loose_constants(answer, finite_path.variables[:, :: len(path.t) // _MOST_PROBES + 1])


def _gains_of(model: Model) -> list[int]:
    """Return the named constants that stand in an observed column, and on which no state depends."""
    resting = [part for rest in model.rests.values() for part in rest.parts]
    acting = [
        *model.of_states(model.equations),
        *model.start_formulas.values(),
        *model.lags.values(),
        *resting,
    ]
    observing = {k for i in model.outputs for k in parameters_of(model.equations[i])}
    return sorted(observing.difference(*map(parameters_of, acting)))


def _trial(fit: FinalFit, point: Point) -> Trial | None:
    if point.misfit == np.inf:
        return None
    arguments, _ = fit.parameters.unknowns.arguments(point.z)
    answer = fit.study.with_means(answer_at(fit.parameters, point.z), point.means, arguments)
    return Trial(answer, point.misfit, point.residuals)


def _with_sizes(answer: Answer, path: Dataset) -> Answer:
    """Return the answer with the root mean square of each unmeasured state along its path as that state's size."""
    sizes = answer.sizes.copy()
    unmeasured = slice(path.n_measured, path.n_states)
    own = np.sqrt(np.mean(np.nan_to_num(path.x[:, unmeasured]) ** 2, axis=0))
    if own.any():
        sizes[unmeasured] = np.maximum(own, _LEAST_SIZE * own.max())
    population = answer.population
    assert population is not None
    scatter = (population.scatter > 0) * sizes[: path.n_states]
    return answer._replace(sizes=sizes, population=population._replace(scatter=scatter))


def _with_noise(answer: Answer, data: Dataset, path: Dataset) -> Answer:
    """Return the answer with the noise of each column around its path, which may grow with the value."""
    sizes = answer.sizes[: data.n_measured]
    scale = Scale(1.0, np.append(sizes, np.ones(data.u.shape[1])))
    measured, fitted = (one.with_states(one.measured).rescaled(scale) for one in (data, path))
    additive, relative = noise_around(measured, fitted, answer.model.likelihoods)
    additive = (additive + STATE_RESOLUTION**2) * sizes**2
    return answer.found(
        noise=tuple((a, 0.0, r) for a, r in zip(additive.tolist(), relative.tolist(), strict=True))
    )
