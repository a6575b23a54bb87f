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
from skodesr._fitting.individuals import individual
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import Noise
from skodesr._fitting.prediction import Predictor


class Followed(NamedTuple):
    """A run, and the model's trajectory through it."""

    label: Any
    t: Array  # sorted
    x: Array  # the measured states
    inputs: Schedule
    at: Callable[[Array], Array]  # all states, at sorted times


def follow(
    answer: Answer, layout: Layout, trajectories: Sequence[Trajectory], sizes: Array, noise: Noise
) -> list[Followed]:
    anchored = layout.of_kind("dose") or {*layout.states} <= {*layout.starts}
    for k, one in enumerate(trajectories):
        if not anchored and np.isnan(one.x[:, [layout.columns.index(name) for name in layout.states]]).all():
            raise ValueError(
                f"Run {run_name(trajectories, k)} holds no value, so its start cannot be estimated."
            )
    data, runs = (
        layout.dataset(trajectories, answer.population is not None or not layout.autonomous, ends=True),
        [],
    )
    for k in range(len(data)):
        run, inputs = data.with_runs([k]), data.schedule(k)
        t = inputs.times
        if answer.population is None:
            at: Callable[[Array], Array] = partial(
                Predictor(run, sizes, layout.known_starts).trajectory, answer.system
            )
        else:
            at = _own_course(answer, run, sizes, noise)
            dosed = run.u[:, run.doses].any(axis=1)
            later = np.searchsorted(t, t, "right") - 1
            t = np.where(np.cumsum(dosed)[later] > np.cumsum(dosed), np.nextafter(t, -np.inf), t)
        runs.append(Followed(run_name(trajectories, data.numbers[k]), t, run.measured, inputs, at))
    return runs


def _own_course(answer: Answer, run: Dataset, sizes: Array, noise: Noise) -> Callable[[Array], Array]:
    assert answer.population is not None
    start, effects = individual(
        answer.parametrised, answer.solution.unknowns, answer.population, run, sizes, noise
    )
    system, inputs = answer.own_system(effects), run.schedule(0)

    def at(t: Array) -> Array:
        """The times before the first are those of rows above a dose."""
        path = integrate(
            system, start, np.maximum(np.append(run.origins, t), run.origins), sizes, 1e-9, 0.2, inputs
        )[0]
        return np.where((t < run.origins)[:, None], start, path[1:])

    return at


def runs_table(answer: Answer, layout: Layout, labels: Sequence[Any]) -> pd.DataFrame:
    """A run that took no part in the fit has blanks."""
    n, width = len(layout.integrated), max(answer.runs.shape[1], len(layout.integrated))
    rows = np.full((len(labels), width), np.nan)
    rows[: len(answer.runs), : answer.runs.shape[1]] = answer.runs
    table = pd.DataFrame(rows[:, :n], columns=layout.integrated)
    if answer.population is not None:
        values, names = answer.own_values(rows[:, n:]), answer.names(layout.variables)
        for k in np.flatnonzero(answer.population.loadings.any(axis=1)):
            table[names[k]] = values[:, k]
    table.insert(0, "run" + "_" * ("run" in table), pd.Series(list(labels), dtype=object).infer_objects())
    return table
