"""Compare systems by what they predict."""

from collections.abc import Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer
from skodesr._estimators.duplicates import nearby
from skodesr._estimators.posterior import agreement, likely, tolerance_of
from skodesr._expressions.program import evaluate
from skodesr._fitting.integrator import integrate

_HORIZON = 3.0  # A run is continued to so many times its length.
_N_TIMES = 121
_MOST_RUNS = 4  # A signature continues at most so many runs.


def signature(answer: Answer, data: Dataset, points: Array) -> Array:
    """Return what tells a system from another: its rates near the `points` of the variables that are not hidden.

    A hidden state means something else in each rival, so a system with one is known by how it continues some runs.
    """
    if not answer.model.label.hidden:
        return evaluate(answer.dynamics.rates, nearby(points))
    n_runs = min(len(data), _MOST_RUNS)
    return np.vstack([_continued(answer, data, run) for run in range(n_runs)]).T


def agreement_notes(answers: Sequence[Answer], data: Dataset) -> list[str]:
    """Return a note that says for how long the likely answers agree on the longest run, if there are several."""
    rivals = [answers[row] for row in likely(answers)]
    run = int(data.durations.argmax())
    if len(rivals) < 2 or not np.isfinite(rivals[0].runs[data.numbers[run]]).all():
        return []

    t = _continued_times(data, run)
    paths = np.array([_continued(answer, data, run) for answer in rivals])
    end = data.origins[run] + data.durations[run]
    middle = (t[0] + end) / 2
    ranges = np.nanmax(data.measured, axis=0) - np.nanmin(data.measured, axis=0)
    stretch = agreement(t, paths, tolerance_of(rivals[0], paths[0], ranges), middle)
    if stretch is None:
        return ["The likely candidates differ by more than the noise even in the middle of the longest run."]

    _, last_time = stretch
    until = f"time {last_time:.3g}"
    if last_time == t[-1]:
        until = f"at least {until}"
    return [
        f"On the longest run, which ends at time {end:.3g}, the likely candidates agree within the noise until "
        f"{until}. Under other conditions they may differ sooner."
    ]


def _continued_times(data: Dataset, run: int) -> Array:
    return np.asarray(data.origins[run] + np.linspace(0, _HORIZON * data.durations[run], _N_TIMES))


def _continued(answer: Answer, data: Dataset, run: int) -> Array:
    """Return the measured states `(times, states)` along a run and beyond, from its own start and constants."""
    row = answer.runs[data.numbers[run]]
    if not np.isfinite(row).all():
        return np.full((_N_TIMES, data.n_measured), np.nan)
    start, effects = np.split(row, [len(answer.model.equations)])
    t = _continued_times(data, run)
    states, _ = integrate(
        answer.own_dynamics(effects),
        start,
        t,
        answer.sizes,
        rtol=1e-6,
        effort=0.01,
        inputs=data.schedule(run),
    )
    return np.asarray(states[:, : data.n_measured])
