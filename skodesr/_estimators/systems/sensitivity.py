"""Whether a system's constants are known well enough to forecast a run. Under chaos, even precise ones may not be."""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer, Doubt
from skodesr._estimators.systems.next_run import NextRun
from skodesr._estimators.thresholds import Verdicts
from skodesr._fitting.integrator import integrate

# Runs begin at so many states along the fitted path, and each is repeated with so many draws of the constants.
_STARTS = 4
_DRAWS = 4


def with_doubt_on_forecasts(answer: Answer, path: Dataset) -> Answer:
    """Return the answer with a doubt, if the errors of its constants often spoil a run as long as the fitted ones.

    `path` holds the fitted states in the search's units.
    """
    if answer.findings.doubt or not answer.n_unknowns or path.u.size or not np.isfinite(answer.errors).all():
        return answer
    states = path.x * answer.sizes[: path.n_states]
    tolerance = Verdicts.SPOILED * path.measured.var(axis=0) * answer.sizes[: path.n_measured] ** 2
    rows = np.linspace(0, len(states), _STARTS + 1, endpoint=False)[1:].astype(int)
    drawn = np.reshape(answer.drawn_unknowns()[: _STARTS * _DRAWS], (_STARTS, _DRAWS, -1))

    are_spoiled = []
    for start, draws in zip(states[rows], drawn, strict=True):
        expected = _run_from(answer, start, path.n_measured)
        for unknowns in draws:
            errors = _run_from(answer.with_unknowns(unknowns), start, path.n_measured) - expected
            # A drawn run that ends early is spoiled, but only the times that the expected one reaches count.
            squares = np.nan_to_num(errors**2, nan=np.inf)[np.isfinite(expected).all(axis=1)]
            are_spoiled.append((squares.mean(axis=0) > tolerance).any())
    if np.mean(are_spoiled) > Verdicts.MOST_SPOILED:
        return answer.found(doubt=Doubt.SPOILED_FORECASTS.value)
    return answer


def _run_from(answer: Answer, start: Array, n_measured: int) -> Array:
    states, _ = integrate(answer.dynamics, start, NextRun.of(answer).t, answer.sizes, rtol=1e-6, effort=0.01)
    return states[:, :n_measured]
