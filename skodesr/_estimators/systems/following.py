"""Follow measured runs with a fitted model, as `predict`, `score` and `plot` do.

The typical constants stay as they are. Each run gets its own start and effects, which are fitted to its values.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import approx_fprime, least_squares

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.layout import Layout
from skodesr._data.schedule import Schedule
from skodesr._data.trajectories import Trajectory, run_name
from skodesr._estimators.answers import Answer
from skodesr._estimators.systems.starts import HeldStarts
from skodesr._estimators.systems.study import values_and_sides
from skodesr._fitting.noise import STATE_RESOLUTION, Noise
from skodesr._fitting.openings import Openings, before_doses
from skodesr._fitting.outliers import judged_by_model
from skodesr._fitting.prediction import Individual, first_values, individual, trajectory, typical_start
from skodesr._fitting.scores import left_out
from skodesr._model.population import Population

_NUDGE = 1e-5  # A finite difference changes an unknown by this share of its size.
# A course is polished on so many of a run's first points, in at most so many steps.
_FITTED_POINTS = 2000
_MOST_EVALUATIONS = 40
_LOST = 1e10  # This is the residual of a value that the solution does not reach.
_FURTHEST_OFFSET = 3  # The prior of a start is widened until it lies within so many standard deviations.


class FittedSystem(NamedTuple):
    """An answer, with what it takes to apply it to the user's runs."""

    answer: Answer
    layout: Layout  # It has the hidden states of this answer.
    noise: Noise  # The values of a run are weighed by it.


class FollowedRun(NamedTuple):
    """A run, and the model's trajectory through it."""

    label: Any
    t: Array  # The times are sorted.
    x: Array  # The measured states.
    inputs: Schedule
    at: Callable[[Array], Array]  # It returns all states at any sorted times.
    held_out: Callable[[], Array]  # It returns `x`, with each value as the run's other values predict it.
    shown: Array  # This is `x` with its limit in the place of each censored value.
    sides: Array  # The side of each censored value, and 0 for any other.
    conditions: str = ""  # What sets the run apart from the others in a plot, such as "T = 313 K".


class _Course(NamedTuple):
    """A run's own unknowns: how far its free starts lie from the typical ones, and then its effects."""

    path: Callable[[Array, Array], Array]  # It returns the states for any such unknowns, at sorted times.
    values: Array
    sizes: Array
    precisions: Array  # They are those of the unknowns' prior, which lies around 0.


def follow(system: FittedSystem, trajectories: Sequence[Trajectory]) -> list[FollowedRun]:
    """Return each run with the system's trajectory through it."""
    layout = system.layout
    _refuse_blank_runs(layout, trajectories)
    first_time_counts = system.answer.population is not None or not layout.autonomous
    data = layout.dataset(trajectories, first_times=first_time_counts, ends=True)
    followed = []
    for k in range(len(data)):
        label = run_name(trajectories, data.numbers[k])
        followed.append(_followed(system, data.with_runs([k]), data.schedule(k), label))
    return followed


def individual_of(answer: Answer, run: Dataset, noise: Noise, stiff: bool = True) -> Individual:
    """Return one run's start and effects, as `predict` finds them."""
    unknowns = answer.solution.unknowns
    return individual(answer.parametrised, unknowns, _population(answer), run, answer.sizes, noise, stiff)


def floored_variance(noise: Noise, means: Array, sizes: Array) -> Array:
    """Return the noise's variance around the `means` of the measured states, plus that of the solver's errors."""
    n_measured = means.shape[1]
    return np.asarray(noise.variance(means) + (STATE_RESOLUTION * sizes[:n_measured]) ** 2)


def _refuse_blank_runs(layout: Layout, trajectories: Sequence[Trajectory]) -> None:
    """Raise an error for a run without any value, unless its start needs no estimate."""
    all_starts_are_known = set(layout.states) <= {*layout.starts, *layout.observe}
    if layout.of_kind("dose") or all_starts_are_known:
        return
    columns = [layout.columns.index(name) for name in layout.states]
    for k, run in enumerate(trajectories):
        if np.isnan(run.x[:, columns]).all():
            label = run_name(trajectories, k)
            raise ValueError(f"Run {label} holds no value, so its start cannot be estimated.")


def _followed(system: FittedSystem, run: Dataset, inputs: Schedule, label: Any) -> FollowedRun:
    t = _moments(run)
    answer = _with_starts_of_run(system.answer, system.layout, run)
    course = _fitted_course(answer, run, system.noise)
    kept = run
    outliers = _outliers(system, run, course, t)
    if outliers.any():
        kept = run.with_outliers(outliers)
        course = _fitted_course(answer, kept, system.noise)

    shown, sides = values_and_sides(run)
    return FollowedRun(
        label=label,
        t=t,
        x=run.measured,
        inputs=inputs,
        at=partial(course.path, course.values),
        held_out=partial(_held_out, system, kept, course, t),
        shown=shown,
        sides=sides,
    )


def _moments(run: Dataset) -> Array:
    """Return the time of each row on the user's clock, but a shade earlier if a dose follows at the same time."""
    t = run.t + run.origins[0]
    if not run.doses:
        return np.asarray(t)
    doses_so_far = np.cumsum(run.u[:, run.doses].any(axis=1))
    last_row_at_time = np.searchsorted(t, t, "right") - 1
    precedes_dose = doses_so_far[last_row_at_time] > doses_so_far
    return np.where(precedes_dose, np.nextafter(t, -np.inf), t)


def _outliers(system: FittedSystem, run: Dataset, course: _Course, t: Array) -> Array:
    """Return a mask of the run's outliers. They are sought only in states whose noise was left to the data."""
    is_judged = np.array([name == "auto" for name in system.answer.findings.likelihoods])
    if not is_judged.any():
        return np.zeros(run.measured.shape, bool)
    means = course.path(course.values, t)[:, : run.n_measured]
    deviations = np.sqrt(floored_variance(system.noise, means, system.answer.sizes))
    return judged_by_model(run, means, deviations, is_judged, 1.0)


def _with_starts_of_run(answer: Answer, layout: Layout, run: Dataset) -> Answer:
    """Return the answer with a population whose starts suit this run.

    A state that was at rest in the fit gets a free start if this run shows that it is not.
    """
    population = answer.population
    if population is None or not (run.doses or run.relative):
        return answer
    n_states = len(answer.model.equations)
    was_resting = np.zeros(n_states, bool)
    was_resting[list(answer.model.starts)] = True
    if answer.starts is not None:
        was_resting |= ~answer.starts.fitted
    was_resting[list(layout.known_starts)] = False

    is_shown = _shows_own_start(answer, run)
    is_measured = np.arange(n_states) < run.n_measured
    scatter = np.where(was_resting & is_shown, answer.sizes[:n_states], population.scatter)
    scatter[was_resting & ~is_shown & is_measured] = 0.0
    held = HeldStarts.of(answer, run)
    scatter[held.either[0]] = 0.0
    centres = np.where(held.empty[0], 0.0, population.centres)
    return answer._replace(population=population._replace(centres=centres, scatter=scatter))


def _shows_own_start(answer: Answer, run: Dataset) -> Array:
    """Return a mask of the states for which the run shows a start: a baseline, or a drug before its first dose."""
    openings = Openings(answer.model, answer.system, run)
    (has_baseline,) = openings.own_baselines()
    if not openings.is_dosed[0]:
        # In a study without doses nothing is at rest. In any other, a lone first value is a start to predict from.
        shows_start = run.is_measured.any(axis=0)
        if run.doses:
            has_later_values = run.is_measured[run.t > 0].any(axis=0)
            shows_start &= ~has_later_values
        has_baseline |= shows_start

    detection_limits = np.zeros(run.n_measured)
    if answer.starts is not None and answer.starts.detection_limits.size:
        detection_limits = answer.starts.detection_limits
    (shows_drug,) = openings.shown_drugs(detection_limits)
    n_unmeasured = len(answer.model.equations) - run.n_measured
    return np.where(openings.drugs, shows_drug, np.pad(has_baseline, (0, n_unmeasured)))


def _population(answer: Answer) -> Population:
    """Return the answer's population. A plain model gets a flat one."""
    return answer.population or Population.alike(answer.model, answer.solution)


def _fitted_course(answer: Answer, run: Dataset, noise: Noise) -> _Course:
    if answer.findings.single_shooting or answer.model.rests:
        return _polished(_whole_course(answer, run, _first_individual(answer, run)), answer, run, noise)
    own = individual_of(answer, run.without_zeros(~before_doses(run)), noise)
    if len(own.anchors) > 1:
        return _course_in_pieces(answer, run, own)
    return _whole_course(answer, run, own)


def _first_individual(answer: Answer, run: Dataset) -> Individual:
    """Return the typical start and no effects, but with any value that the run has for a free start at that time."""
    population = _population(answer)
    known = first_values(run, population)
    start = typical_start(answer.model, population, answer.solution.unknowns, known, run.u[0])
    return Individual(start[None], run.origins, np.zeros(len(population.spreads)))


def _polished(course: _Course, answer: Answer, run: Dataset, noise: Noise) -> _Course:
    """Return the course with the unknowns that are likeliest for the run, by least squares along it in one piece."""
    rows = np.flatnonzero(np.isfinite(run.measured).any(axis=1))[:_FITTED_POINTS]
    if not len(course.values) or not len(rows):
        return course
    t = _moments(run)[rows]
    measured = run.measured[rows]
    is_seen = np.isfinite(measured)
    deviations = np.sqrt(floored_variance(noise, measured, answer.sizes))[is_seen]

    def residuals(scaled: Array) -> Array:
        values = scaled * course.sizes
        errors = (course.path(values, t)[:, : run.n_measured] - measured)[is_seen] / deviations
        return np.append(
            np.nan_to_num(errors, nan=_LOST, posinf=_LOST, neginf=_LOST), np.sqrt(course.precisions) * values
        )

    def jacobian(scaled: Array) -> Array:
        return np.atleast_2d(approx_fprime(scaled, residuals, _NUDGE))

    best = least_squares(residuals, course.values / course.sizes, jacobian, max_nfev=_MOST_EVALUATIONS)
    return course._replace(values=best.x * course.sizes)


def _course_in_pieces(answer: Answer, run: Dataset, own: Individual) -> _Course:
    """Return the course of a chaotic run. It lists no unknowns, since the run has too many values for one to matter."""
    dynamics = answer.own_dynamics(own.effects)

    def path(_: Array, t: Array) -> Array:
        return trajectory(dynamics, own, run, answer.sizes, t)

    nothing = np.zeros(0)
    return _Course(path, values=nothing, sizes=nothing, precisions=nothing)


def _whole_course(answer: Answer, run: Dataset, own: Individual) -> _Course:
    population = _population(answer)
    n_states = len(population.centres)
    free = np.flatnonzero(population.scatter > 0)

    def typical(effects: Array) -> Array:
        (constants,) = answer.own_values(effects[None])
        return typical_start(answer.model, population, constants, np.full(n_states, np.nan), run.u[0])

    def path(values: Array, t: Array) -> Array:
        offsets, effects = np.split(values, [len(free)])
        start = typical(effects) + offsets @ np.eye(n_states)[free]
        if answer.model.rests:
            start = answer.with_unknowns(answer.own_values(effects[None])[0]).with_rests(start, run.u[0])
        moved = own._replace(anchors=start[None])
        return trajectory(answer.own_dynamics(effects), moved, run, answer.sizes, t)

    offsets = (own.anchors[0] - typical(own.effects))[free]
    start_spreads = np.maximum(population.scatter[free], np.abs(offsets) / _FURTHEST_OFFSET)
    spreads = np.append(start_spreads, population.spreads)
    return _Course(
        path,
        values=np.append(offsets, own.effects),
        sizes=np.append(answer.sizes[free], np.ones(len(own.effects))),
        precisions=spreads**-2.0,
    )


def _held_out(system: FittedSystem, run: Dataset, course: _Course, t: Array) -> Array:
    """Return the leave-one-out prediction of each measured value, from the course linearised in its unknowns."""
    n_measured = run.n_measured
    is_seen = np.isfinite(run.measured)
    means = course.path(course.values, t)[:, :n_measured]
    if not len(course.values) or not np.isfinite(means[is_seen]).all():
        return means

    nudges = _NUDGE * course.sizes
    nudged = [course.path(course.values + step, t)[:, :n_measured] for step in np.diag(nudges)]
    changes = np.array(nudged) - means
    jacobian = np.nan_to_num(changes[:, is_seen].T / nudges, posinf=0, neginf=0)
    weights = 1 / floored_variance(system.noise, means, system.answer.sizes)[is_seen]
    residuals = (run.measured - means)[is_seen]
    errors = left_out(residuals, jacobian, weights, course.values, course.precisions)
    means[is_seen] = run.measured[is_seen] - errors
    return means
