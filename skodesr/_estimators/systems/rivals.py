"""Systems compared by what they predict."""

from collections.abc import Iterator, Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer
from skodesr._estimators.posterior import agreement, likely, nearby
from skodesr._expressions.program import evaluate
from skodesr._fitting.integrator import integrate
from skodesr._search.settings import Verdicts

_HORIZON = 3.0  # lengths of a run
_MOST_RUNS, _TIMES = 4, 121


def _times(data: Dataset, run: int) -> Array:
    return np.asarray(data.origins[run] + np.linspace(0, _HORIZON * data.durations[run], _TIMES))


def _continued(answer: Answer, data: Dataset, run: int) -> Array:
    """The measured states `(times, states)`, with the run's own start and constants."""
    row, n = answer.runs[data.numbers[run]], len(answer.model.equations)
    if not np.isfinite(row).all():
        return np.full((_TIMES, data.n_measured), np.nan)
    path = integrate(
        answer.own_dynamics(row[n:]), row[:n], _times(data, run), answer.sizes, 1e-6, 0.01, data.schedule(run)
    )
    return np.asarray(path[0][:, : data.n_measured])


def signature(answer: Answer, data: Dataset, points: Array) -> Array:
    """What tells it from another function: its rates near the `points` of the variables that are not hidden.

    A hidden state means something else in each rival, so such a system is known by how it continues some runs.
    """
    if not answer.model.label.hidden:
        return evaluate(answer.dynamics.rates, nearby(points))
    return np.vstack([_continued(answer, data, run) for run in range(min(len(data), _MOST_RUNS))]).T


def agreement_notes(answers: Sequence[Answer], data: Dataset) -> Iterator[str]:
    """For how long the likely answers agree on the longest run."""
    rivals, run = [answers[k] for k in likely(answers)], int(data.durations.argmax())
    if len(rivals) < 2 or not np.isfinite(rivals[0].runs[data.numbers[run]]).all():
        return
    paths, t = np.array([_continued(answer, data, run) for answer in rivals]), _times(data, run)
    deviations, share = Verdicts.AGREEMENT
    noise = [
        np.polyval(own[::-1], np.abs(x)) for own, x in zip(rivals[0].findings.noise, paths[0].T, strict=True)
    ]
    ranges = np.nanmax(data.measured, axis=0) - np.nanmin(data.measured, axis=0)
    end = data.origins[run] + data.durations[run]
    stretch = agreement(
        t, paths, deviations * np.sqrt(np.transpose(noise)) + share * ranges, (t[0] + end) / 2
    )
    if stretch is None:
        yield "The likely candidates differ by more than the noise even amid the longest run."
    else:
        yield (
            f"On the longest run, which ends at time {end:.3g}, the likely candidates agree within the noise until "
            f"{'at least ' if stretch[1] == t[-1] else ''}{stretch[1]:.3g}. From another start they may part sooner."
        )
