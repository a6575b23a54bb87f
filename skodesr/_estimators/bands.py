"""Bands around a prediction, from draws of the form, of its constants and of the noise.

Constants are drawn from the normal approximation to their posterior. Where that is bent like a banana, most such
draws leave the data, and the model is linearised instead (the delta method).
"""

from collections.abc import Callable

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer, Findings
from skodesr._fitting.uncertainty import interval
from skodesr._model.likelihood import LIKELIHOODS

Values = Callable[[Array], Array]  # from the unknowns, the prediction `(rows, columns)`

DRAWS = 1024  # of a band. Four share each draw of the constants.
_PROBES = 8
_BENT = 1.3  # times the scatter that the linearised model has


def drawn_values(answer: Answer, values: Values, step: float | None, count: int) -> Array:
    """`(count, rows, columns)`. With a `step` they are linearised."""
    unknowns, rows = answer.solution.unknowns, answer.drawn_unknowns(bounded=step is None)[: -(-count // 4)]
    if step is None:
        drawn = [values(row) for row in rows]
    else:
        centre = values(unknowns)
        drawn = [centre + (values(unknowns + step * (row - unknowns)) - centre) / step for row in rows]
    return np.array(drawn)[np.arange(count) % len(drawn)]


def is_bent(answer: Answer, values: Values, step: float) -> bool:
    """`values` must be like those that it was fitted to, and precise to well below a `step`."""
    if not len(unknowns := answer.solution.unknowns):
        return False
    centre = values(unknowns)
    drawn, linearised = (
        np.nan_to_num(gaps[:, np.isfinite(centre)] ** 2, nan=np.inf, posinf=np.inf).mean()
        for gaps in (drawn_values(answer, values, own, 4 * _PROBES) - centre for own in (None, step))
    )
    return bool(drawn > _BENT**2 * linearised + 1e-12 * np.nanmean(centre**2))


def measured(drawn: Array, findings: Findings, sigma: Array | None = None) -> Array:
    """With noise on the measured columns, which come first. `sigma` is `(rows, columns)`, and NaN if not given."""
    shares = (np.random.default_rng(0).permutation(len(drawn))[:, None] + 0.5) / len(drawn)
    freedom = np.inf if findings.known_noise else findings.spare
    for k, terms in enumerate(findings.noise):
        kind = LIKELIHOODS[findings.likelihoods[k] if findings.likelihoods else "additive"]
        mean = drawn[..., k]
        variance = np.polyval(terms[::-1], np.abs(mean))
        if sigma is not None:
            variance = np.where(
                np.isnan(sigma[:, k]), variance, (sigma[:, k] * (mean if kind.positive else 1.0)) ** 2
            )
        drawn[..., k] = np.where(np.isfinite(mean), kind.quantile(shares, mean, variance, freedom), mean)
    return drawn


def band(centre: Array, drawn: Array, level: float, findings: Findings) -> tuple[Array, Array]:
    """It holds its `centre`, and no value that the model's likelihood rules out."""
    lower, upper = interval(drawn, level)
    for k, name in enumerate(findings.likelihoods):
        lower[:, k] = np.maximum(lower[:, k], 0.0 if LIKELIHOODS[name].positive else -np.inf)
        upper[:, k] = np.minimum(upper[:, k], LIKELIHOODS[name].highest)
    return np.fmin(lower, centre), np.fmax(upper, centre)
