"""Weighted sums of states that stay constant within every run, to the last digit or to within the noise.

Such a total is a direction in which the changes of the states have no spread. So it is the last right singular vector
of the matrix of those changes, if its singular value is as small as rounding or the noise would leave it.
"""

from collections.abc import Sequence

import numpy as np
import sympy

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.symbolic import to_text
from skodesr._fitting.noise import STATE_RESOLUTION

_NEARLY_WHOLE = 0.05  # A weight is printed as a whole number if it misses one by less than this share.
_EXTRA_CHANGES = 3  # An exact total must hold over so many more changes than there are states.
_WEIGHT_LIMIT = 10  # The weights of an exact total are whole numbers from 0 to below this.
# A residual above this share of a state's standard deviation may be the model's fault, so it does not count as noise.
_MOST_NOISE = 0.1
_CLEARLY_MOVING = 3  # A state counts only if it moves by so many standard deviations of its noise.
_POINTS_PER_STATE = 5  # A noisy total needs so many degrees of freedom for each moving state.
_MOST_SCATTER = 1.15  # A noisy total may vary by so many standard deviations of the noise.
# A state is part of a noisy total if it moves that by so many standard deviations of the noise.
_LEAST_PART = 0.5


def total_text(weights: Array, names: Sequence[str]) -> str:
    """Return the weighted sum of the `names` as text, with nearly whole weights rounded."""
    terms = []
    for weight, name in zip(weights.tolist(), names, strict=True):
        tolerance = _NEARLY_WHOLE * abs(weight)
        if abs(weight - round(weight)) < tolerance < 0.5:
            weight = round(weight)
        if weight:
            terms.append(to_text(weight * sympy.Symbol(name), 3))

    text, *later_terms = terms
    for term in later_terms:
        if term.startswith("-"):
            text += f" - {term.removeprefix('-')}"
        else:
            text += f" + {term}"
    return text


def exact_totals(data: Dataset) -> Array:
    """Return the weights `(totals, states)` of the one sum of states, if any, that is constant to the last digit.

    Its residuals cancel, so a form that breaks it would seem to explain the same scatter twice.
    """
    no_total = np.zeros((0, data.n_measured))
    complete_rows = np.flatnonzero(np.isfinite(data.measured).all(axis=1))
    is_same_run = np.diff(data.run_of_point[complete_rows]) == 0
    changes = np.diff(data.measured[complete_rows], axis=0)[is_same_run]
    sizes = np.linalg.norm(changes, axis=0)
    if len(changes) < data.n_measured + _EXTRA_CHANGES or not sizes.all():
        return no_total

    _, singular_values, directions = np.linalg.svd(changes / sizes, full_matrices=False)
    if np.count_nonzero(singular_values < 1e-9) != 1:
        return no_total
    stillest = directions[-1]
    weights = np.where(np.abs(stillest) > 1e-6, stillest / sizes, 0.0)
    nonzero = weights[weights != 0]
    weights /= nonzero[np.abs(nonzero).argmin()]

    are_whole = np.abs(weights - weights.round()).max() < 1e-6
    if are_whole and weights.min() >= 0 and weights.max() < _WEIGHT_LIMIT:
        return np.asarray(weights.round()[None])
    return no_total


def noisy_totals(data: Dataset, path: Dataset, sizes: Array, names: Sequence[str]) -> list[str]:
    """Return, as text, the weighted sums of clearly moving states that vary by no more than their noise in each run.

    The `data` and a model's `path` through them are rescaled. In the user's units, the states have those `sizes`.
    """
    noise = np.sqrt(np.nanmean((data.measured - path.measured) ** 2, axis=0)) + STATE_RESOLUTION
    noise = np.minimum(noise, _MOST_NOISE * np.nanstd(data.measured, axis=0) + STATE_RESOLUTION)
    filled = np.where(np.isnan(data.measured), path.measured, data.measured) / noise
    changes = np.vstack([filled[part] - filled[part].mean(axis=0) for part in data.parts])
    moving = np.flatnonzero(changes.std(axis=0) > _CLEARLY_MOVING).tolist()
    degrees_of_freedom = len(changes) - len(data)
    if degrees_of_freedom <= _POINTS_PER_STATE * len(moving):
        return []

    totals = []
    independent: list[int] = []
    for state in moving:
        # Either this state is a sum of the independent ones before it, or it joins them.
        chosen = [*independent, state]
        _, singular_values, directions = np.linalg.svd(changes[:, chosen], full_matrices=False)
        if singular_values[-1] > _MOST_SCATTER * np.sqrt(degrees_of_freedom):
            independent.append(state)
            continue
        stillest = directions[-1]
        is_part = np.abs(stillest) * changes[:, chosen].std(axis=0) > _LEAST_PART
        weights = np.where(is_part, stillest / noise[chosen] / sizes[chosen], 0.0)
        if np.count_nonzero(weights) > 1:
            totals.append(total_text(_normalised(weights), [names[i] for i in chosen]))
    return totals


def _normalised(weights: Array) -> Array:
    """Return a multiple of the weights in which the smallest has the size 1, and the first is positive."""
    nonzero = weights[weights != 0]
    unit = np.abs(nonzero).min() * np.sign(nonzero[0])
    return np.asarray(weights / unit)
