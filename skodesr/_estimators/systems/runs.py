"""A fitted model run by run: those that it was fitted to, and new ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.layout import Layout
from skodesr._data.schedule import Schedule
from skodesr._data.trajectories import Trajectory, run_name
from skodesr._estimators.answers import Answer
from skodesr._estimators.systems.starts import HeldStarts
from skodesr._fitting.noise import RESOLUTION, Noise
from skodesr._fitting.outliers import judged_by_model
from skodesr._fitting.prediction import Individual, individual, trajectory, typical_start
from skodesr._fitting.resting import Openings, before_doses
from skodesr._fitting.scores import left_out
from skodesr._model.population import Population

_NUDGE = 1e-5  # of an unknown's size


class _Course(NamedTuple):
    """A run's own unknowns, and the trajectory that any such values give."""

    at: Callable[[Array, Array], Array]  # from those and sorted times
    values: Array
    sizes: Array
    precisions: Array  # of their prior, which lies around 0
    effects: Array


class Followed(NamedTuple):
    """A run, and the model's trajectory through it."""

    label: Any
    t: Array  # sorted
    x: Array  # the measured states
    inputs: Schedule
    at: Callable[[Array], Array]  # all states, at sorted times
    held_out: Callable[[], Array]  # the measured states at `t`, each as the run's other values predict it
    effects: Array
    shown: Array  # `x`, with the limits of censored values
    sides: Array  # and their sides


def follow(
    answer: Answer, layout: Layout, trajectories: Sequence[Trajectory], noise: Noise
) -> list[Followed]:
    sizes = answer.sizes
    has_given_start = layout.of_kind("dose") or {*layout.states} <= {*layout.starts, *layout.observe}
    for k, one in enumerate(trajectories):
        if (
            not has_given_start
            and np.isnan(one.x[:, [layout.columns.index(name) for name in layout.states]]).all()
        ):
            raise ValueError(
                f"Run {run_name(trajectories, k)} holds no value, so its start cannot be estimated."
            )
    data = layout.dataset(trajectories, answer.population is not None or not layout.autonomous, ends=True)
    runs = []
    for k in range(len(data)):
        run, inputs = data.with_runs([k]), data.schedule(k)
        t = run.t + run.origins[0]
        if run.doses:
            dosed, later = run.u[:, run.doses].any(axis=1), np.searchsorted(t, t, "right") - 1
            t = np.where(np.cumsum(dosed)[later] > np.cumsum(dosed), np.nextafter(t, -np.inf), t)
        own = _for_run(answer, layout, run)
        course, kept = _course(own, run, sizes, noise), run
        if (judged := np.array([name == "auto" for name in answer.findings.likelihoods])).any():
            path = course.at(course.values, t)[:, : run.n_measured]
            deviations = np.sqrt(noise.variance(path) + (RESOLUTION * sizes[: run.n_measured]) ** 2)
            if (outliers := judged_by_model(run, path, deviations, judged, 1.0)).any():
                course = _course(own, kept := run.with_outliers(outliers), sizes, noise)
        at, held_out = partial(course.at, course.values), partial(_held_out, course, kept, t, noise, sizes)
        limits, sides = np.transpose([run.censored(i) for i in range(run.n_measured)], (1, 2, 0))
        label, shown = run_name(trajectories, data.numbers[k]), np.fmin(run.measured, limits)
        runs.append(Followed(label, t, run.measured, inputs, at, held_out, course.effects, shown, sides))
    return runs


def _for_run(answer: Answer, layout: Layout, run: Dataset) -> Answer:
    """With the starts of that run. One that was at rest in the fit is free if this run shows otherwise."""
    population = answer.population
    if population is None or not (run.doses or run.relative):
        return answer
    model = answer.model
    n, m = len(model.equations), run.n_measured
    rested = np.isin(np.arange(n), list(model.starts))
    limits = np.zeros(m)
    if answer.starts is not None:
        rested |= ~answer.starts.fitted
        if answer.starts.detection_limits.size:
            limits = answer.starts.detection_limits
    rested[list(layout.known_starts)] = False

    openings = Openings(model, answer.system, run)
    has_baseline = openings.own_baselines()[0]
    if not openings.is_dosed[0]:
        # A lone first value is a start to predict from, and without any doses nothing is at rest.
        has_later_values = run.is_measured[run.t > 0].any(axis=0)
        has_baseline |= run.is_measured.any(axis=0) & ~(has_later_values & bool(run.doses))
    is_shown = np.where(openings.drugs, openings.shown_drugs(limits)[0], np.pad(has_baseline, (0, n - m)))

    scatter = np.where(rested & is_shown, answer.sizes[:n], population.scatter)
    scatter[:m][(rested & ~is_shown)[:m]] = 0.0
    held = HeldStarts.of(answer, run)
    scatter[held.either[0]] = 0.0
    centres = np.where(held.empty[0], 0.0, population.centres)
    return answer._replace(population=population._replace(centres=centres, scatter=scatter))


def _population(answer: Answer) -> Population:
    """That of a plain model is flat."""
    return answer.population or Population.alike(answer.model, answer.solution)


def individual_of(answer: Answer, run: Dataset, noise: Noise, stiff: bool = True) -> Individual:
    """One run's start and effects, as `predict` finds them."""
    unknowns = answer.solution.unknowns
    return individual(answer.parametrised, unknowns, _population(answer), run, answer.sizes, noise, stiff)


def _course(answer: Answer, run: Dataset, sizes: Array, noise: Noise) -> _Course:
    """The unknowns are how far the starts lie from the typical ones, and the effects."""
    population = _population(answer)
    own = individual_of(answer, run.without_zeros(~before_doses(run)), noise)
    if len(own.anchors) > 1:
        # A chaotic run in pieces has too many values for any one to matter.
        dynamics = answer.own_dynamics(own.effects)
        nothing = np.zeros(0)
        return _Course(
            lambda _, t: trajectory(dynamics, own, run, sizes, t), nothing, nothing, nothing, own.effects
        )

    n = len(population.centres)
    free = np.flatnonzero(population.scatter > 0)

    def typical(effects: Array) -> Array:
        constants = answer.own_values(effects[None])[0]
        return typical_start(answer.model, population, constants, np.full(n, np.nan), run.u[0])

    def at(values: Array, t: Array) -> Array:
        offsets, effects = np.split(values, [len(free)])
        start = typical(effects) + offsets @ np.eye(n)[free]
        return trajectory(answer.own_dynamics(effects), own._replace(anchors=start[None]), run, sizes, t)

    offsets = (own.anchors[0] - typical(own.effects))[free]
    spreads = np.append(np.maximum(population.scatter[free], np.abs(offsets) / 3), population.spreads)
    own_sizes = np.append(sizes[free], np.ones(len(own.effects)))
    return _Course(at, np.append(offsets, own.effects), own_sizes, spreads**-2.0, own.effects)


def _held_out(course: _Course, run: Dataset, t: Array, noise: Noise, sizes: Array) -> Array:
    m, seen = run.n_measured, np.isfinite(run.measured)
    path = course.at(course.values, t)[:, :m]
    if len(course.values) and np.isfinite(path[seen]).all():
        nudged = [course.at(course.values + step, t)[:, :m] for step in np.diag(_NUDGE * course.sizes)]
        slopes = np.nan_to_num(
            (np.array(nudged) - path)[:, seen].T / (_NUDGE * course.sizes), posinf=0, neginf=0
        )
        variances = noise.variance(path) + (RESOLUTION * sizes[:m]) ** 2
        errors = left_out(
            (run.measured - path)[seen], slopes, 1 / variances[seen], course.values, course.precisions
        )
        path[seen] = run.measured[seen] - errors
    return path


def runs_table(answer: Answer, layout: Layout, labels: Sequence[Any]) -> pd.DataFrame:
    """A run that took no part in the fit has blanks."""
    n, width = len(layout.integrated), max(answer.runs.shape[1], len(layout.integrated))
    rows = np.full((len(labels), width), np.nan)
    rows[: len(answer.runs), : answer.runs.shape[1]] = answer.runs
    table = pd.DataFrame(rows[:, :n], columns=layout.integrated)[layout.true_states]
    if answer.effects.size:
        for name, column in answer.own_table(answer.names(layout.variables)).items():
            table[name] = pd.Series(column)
    table.insert(0, "run" + "_" * ("run" in table), pd.Series(list(labels), dtype=object).infer_objects())
    return table
