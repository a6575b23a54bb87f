"""The covariance of fitted constants, and draws from it."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import norm, qmc

from skodesr._compiled import Array
from skodesr._expressions.tree import Expr, System, constants_of, with_constants

_DRAWS = 256


def invert(information: Array) -> Array:
    """The inverse, where a direction that the data leave open has a huge but finite variance."""
    information = np.nan_to_num(information, posinf=0, neginf=0)
    sizes = np.sqrt(np.maximum(information.diagonal(), 1e-100))
    strengths, directions = np.linalg.eigh(information / sizes / sizes[:, None])
    return np.asarray((directions / np.maximum(strengths, 1e-14)) @ directions.T / sizes / sizes[:, None])


def converted(
    system: System, covariance: Array, convert: Callable[[int, Expr], Expr]
) -> tuple[System, Array]:
    """Each equation through `convert`, which gets its index too, and the new constants' covariance."""
    results, blocks = [], []
    for i, equation in enumerate(system):
        results.append(result := convert(i, equation))
        old, new = np.array(constants_of(equation)), np.array(constants_of(result))
        slopes = np.zeros((len(new), len(old)))
        for k, nudge in enumerate(1e-7 * np.abs(old) + 1e-100):
            nudged = convert(i, with_constants(equation, iter(old + nudge * (np.arange(len(old)) == k))))
            slopes[:, k] = (constants_of(nudged) - new) / nudge if nudged.form == result.form else np.nan
        blocks.append(slopes)
    jacobian = block_diag(*blocks)
    return tuple(results), jacobian @ covariance @ jacobian.T


def draws(system: System, covariance: Array) -> Iterator[System]:
    """The system with constants from their normal distribution. The draws are the same on every call."""
    mean = np.array([value for equation in system for value in constants_of(equation)])
    if not len(mean):
        yield system
        return
    covariance = np.nan_to_num(covariance)
    sizes = np.sqrt(np.maximum(covariance.diagonal(), 1e-300))
    strengths, directions = np.linalg.eigh(covariance / sizes / sizes[:, None])
    normal = norm.ppf(qmc.Sobol(len(mean), seed=0).random(_DRAWS))
    for row in mean + (normal * np.sqrt(np.maximum(strengths, 0))) @ directions.T * sizes:
        values = iter(row.tolist())
        yield tuple(with_constants(equation, values) for equation in system)


def interval(samples: Array, level: float) -> tuple[Array, Array]:
    """The central share `level` along the first axis. A sample that is NaN may lie on either side."""
    lower, upper = (
        np.quantile(
            np.where(np.isnan(samples), side * np.inf, samples), (1 + side * level) / 2, 0, method="nearest"
        )
        for side in (-1, 1)
    )
    return lower, upper
