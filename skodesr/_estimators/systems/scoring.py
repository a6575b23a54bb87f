"""How much of the measured states an answer explains."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._fitting.scores import run_score

# Both numbers are shares of the square of a state's largest value.
_STILL = 1e-20  # A state with no more variance than this does not move.
_MET = 1e-12  # Such a state is explained if its mean squared residual is at most this.


class PredictedRun(NamedTuple):
    measured: Array  # (points, measured states)
    predicted: Array  # It has the same shape.


def scored(answer: Answer, runs: Sequence[PredictedRun]) -> Answer:
    """Return the answer with its score, and with the R² and the root mean square residual of each measured state."""
    measured = np.vstack([run.measured for run in runs])
    predicted = np.vstack([run.predicted for run in runs])
    squares = (measured - predicted) ** 2
    is_followed = np.isfinite(squares)
    mean_squares = _column_means(squares, is_followed)
    mean_squares[~is_followed.any(axis=0)] = np.inf

    explained = np.maximum(_r_squared(measured, mean_squares), -1.0)
    has_diverged = (np.isfinite(measured) & ~is_followed).any(axis=0)
    explained[has_diverged] = -1.0

    residuals = np.sqrt(mean_squares)
    answer = answer.found(explained=tuple(explained.tolist()), residuals=tuple(residuals.tolist()))
    scores = [run_score(run.measured, run.predicted) for run in runs]
    return answer._replace(score=float(np.mean(scores)))


def _r_squared(measured: Array, mean_squares: Array) -> Array:
    """Return the R² of each state. For one that does not move, it is 1 if the model meets it, and else 0."""
    is_seen = np.isfinite(measured)
    variance = _column_means((measured - _column_means(measured, is_seen)) ** 2, is_seen)
    largest_square = np.nan_to_num(measured**2).max(axis=0)
    is_still = variance <= _STILL * largest_square
    when_still = np.where(mean_squares <= _MET * largest_square, 1.0, 0.0)
    return np.where(is_still, when_still, 1 - mean_squares / variance)


def _column_means(values: Array, is_counted: Array) -> Array:
    """Return the mean of the counted values in each column, or 0 where there are none."""
    counts = np.maximum(is_counted.sum(axis=0), 1)
    return np.asarray(values.sum(axis=0, where=is_counted) / counts)
