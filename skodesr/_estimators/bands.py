"""Bands around a prediction, from draws of the form, of its constants and of the noise.

Constants are drawn from the normal approximation to their posterior. Where that is bent like a banana, most such
draws leave the data, and the model is linearised instead (the delta method).
"""

import math
from collections.abc import Callable

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer, Findings
from skodesr._fitting.uncertainty import interval
from skodesr._model.likelihood import LIKELIHOODS

# A function from the unknowns to the prediction `(rows, columns)`.
Values = Callable[[Array], Array]

# A band is made of this many draws.
DRAWS = 1024
# This many of them share one draw of the constants, and differ only in their noise.
_SHARING = 4
# This many draws of the constants test whether the posterior is bent.
_PROBES = 8
# It is bent if the predictions scatter this many times as much as those of the linearised model.
_BENT = 1.3


def drawn_values(answer: Answer, values: Values, step: float | None, count: int) -> Array:
    """Return the predictions for `count` draws of the answer's constants, as `(count, rows, columns)`.

    With a `step`, the model is linearised by a finite difference over that fraction of the way to each draw.
    """
    n_distinct = math.ceil(count / _SHARING)
    if step is None:
        rows = answer.drawn_unknowns(bounded=True)[:n_distinct]
        predictions = [values(row) for row in rows]
    else:
        rows = answer.drawn_unknowns(bounded=False)[:n_distinct]
        predictions = _linearised(values, answer.solution.unknowns, rows, step)
    repeated = np.arange(count) % len(predictions)
    return np.array(predictions)[repeated]


def _linearised(values: Values, unknowns: Array, rows: Array, step: float) -> list[Array]:
    """Return the prediction for each row of constants, by the model's tangent at the `unknowns`."""
    centre = values(unknowns)
    predictions = []
    for row in rows:
        nudged = values(unknowns + step * (row - unknowns))
        predictions.append(centre + (nudged - centre) / step)
    return predictions


def is_bent(answer: Answer, values: Values, step: float) -> bool:
    """Return whether draws of the constants scatter the prediction far more than the linearised model does.

    `values` must predict rows like those that the answer was fitted to, and be precise to well below a `step`.
    """
    unknowns = answer.solution.unknowns
    if not len(unknowns):
        return False
    centre = values(unknowns)
    count = _SHARING * _PROBES
    scatter = _mean_square(drawn_values(answer, values, None, count), centre)
    linear_scatter = _mean_square(drawn_values(answer, values, step, count), centre)
    rounding = 1e-12 * np.nanmean(centre**2)
    return bool(scatter > _BENT**2 * linear_scatter + rounding)


def _mean_square(drawn: Array, centre: Array) -> float:
    """Return the mean squared distance of the draws from a finite centre. An undefined draw is infinitely far."""
    gaps = (drawn - centre)[:, np.isfinite(centre)]
    squares = np.nan_to_num(gaps**2, nan=np.inf, posinf=np.inf)
    return float(squares.mean())


def measured(drawn: Array, findings: Findings, sigma: Array | None = None) -> Array:
    """Add noise to the measured columns of the draws, which come first, and return the same array.

    The noise is stratified: each draw gets one of evenly spaced quantiles. `sigma` is `(rows, columns)`, and NaN
    where it is not given.
    """
    ranks = np.random.default_rng(0).permutation(len(drawn))
    levels = (ranks[:, None] + 0.5) / len(drawn)
    for k in range(len(findings.noise)):
        name = findings.likelihoods[k] if findings.likelihoods else "additive"
        likelihood = LIKELIHOODS[name]
        mean = drawn[..., k]
        variance = findings.variance(k, mean)
        if sigma is not None:
            deviation = sigma[:, k]
            if likelihood.positive:
                # Under relative noise, sigma is a fraction of the value.
                deviation = deviation * mean
            variance = np.where(np.isnan(sigma[:, k]), variance, deviation**2)
        noisy = likelihood.quantile(levels, mean, variance, findings.freedom)
        drawn[..., k] = np.where(np.isfinite(mean), noisy, mean)
    return drawn


def band(centre: Array, drawn: Array, level: float, findings: Findings) -> tuple[Array, Array]:
    """Return the lower and the upper edge of a band. It holds its `centre`, and no value that the noise rules out."""
    lower, upper = interval(drawn, level)
    for k, name in enumerate(findings.likelihoods):
        likelihood = LIKELIHOODS[name]
        if likelihood.positive:
            lower[:, k] = np.maximum(lower[:, k], 0.0)
        upper[:, k] = np.minimum(upper[:, k], likelihood.highest)
    return np.fmin(lower, centre), np.fmax(upper, centre)
