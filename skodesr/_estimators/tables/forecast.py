"""A fitted formula on rows: its values, its bands, and how well it fits. `groups` are numbers, or -1 for a new one."""

from collections.abc import Iterator, Sequence

import numpy as np
from sklearn.metrics import r2_score

from skodesr._compiled import Array, numerics
from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Answer
from skodesr._estimators.verdicts import with_distances
from skodesr._expressions.program import evaluate
from skodesr._fitting.curves import Rows
from skodesr._fitting.table_noise import relative_floor
from skodesr._fitting.uncertainty import interval, measurement_errors
from skodesr._model.likelihood import Likelihood

_BLOCK = 5_000  # rows, each of which is held once for every draw


def _by_group(answer: Answer, groups: Array) -> Iterator[tuple[int, Array | slice]]:
    if answer.population is None:
        return iter([(-1, slice(None))])
    order = np.argsort(groups, kind="stable")
    numbers, firsts = np.unique(groups[order], return_index=True)
    return zip(numbers.tolist(), np.split(order, firsts[1:]), strict=True)


def values_of(answer: Answer, inputs: Array, groups: Array) -> Array:
    """`(rows, targets)`, and not finite where the formula is undefined."""
    values = np.empty((len(inputs), len(answer.model.equations)))
    for group, part in _by_group(answer, groups):
        values[part] = evaluate(answer.of_group(group).system, inputs[part].T).T
    return values


def bands_of(answer: Answer, inputs: Array, groups: Array, level: float, noise: bool) -> Array:
    """`(2, rows, targets)`"""
    if noise and not answer.findings.noise:
        raise ValueError("This model was stored without its noise. Fit it again for bands with noise=True.")
    bands = np.empty((2, len(inputs), len(answer.model.equations)))
    with numerics():
        for group, part in _by_group(answer, groups):
            systems, rows = answer.of_group(group, noise).draws(), np.arange(len(inputs))[part]
            for block in np.array_split(rows, -(-len(rows) // _BLOCK)):
                drawn = np.array([evaluate(system, inputs[block].T).T for system in systems])
                if noise:
                    errors = measurement_errors(answer.findings.spare)
                    drawn = drawn[np.arange(len(errors)) % len(drawn)]
                    level_part, counted, relative = np.transpose(answer.findings.noise)
                    variances = level_part + counted * np.abs(drawn) + relative * drawn**2
                    drawn += errors[:, None, None] * np.sqrt(variances)
                bands[:, block] = interval(drawn, level)
        return np.where(np.isnan(values_of(answer, inputs, groups)), np.nan, bands)


def _noise_of(likelihood: Likelihood, y: Array, mean: Array, used: float) -> tuple[float, ...]:
    """The coefficients of 1, |m| and m² in the variance. The fit has `used` that share of the residuals."""
    floor = relative_floor(y, mean, np.ones(len(y))) if likelihood.kind == "auto" else np.inf
    shape = {"relative": (likelihood.unit**2, 0.0, 1.0), "poisson": (1e-3, 1.0, 0.0)}.get(
        likelihood.kind, (1.0, 0.0, 0.0) if floor == np.inf else (floor**2, 0.0, 1.0)
    )
    level = np.mean((y - mean) ** 2 / np.polyval(shape[::-1], np.abs(mean))) / (1 - used)
    return tuple(float(level * part) for part in shape)


def judged(answers: Sequence[Answer], rows: Rows, groups: Array, kept: Array) -> list[Answer]:
    """With their scores and noise on the `kept` values `(targets, rows)`, and their distances.

    The search sees only some rows of a long table. An answer that has no value on one of the others is dropped.
    """
    scored = []
    for answer in answers:
        values = values_of(answer, rows.x.T, groups)
        if (undefined := (kept & ~np.isfinite(values.T)).any(axis=0)).any():
            continue
        explained, noise = [], []
        used = max(1 - answer.findings.spare / kept.sum(), 0.0) if len(kept) == 1 else 0.0
        for likelihood, y, mean, own in zip(answer.model.likelihoods, rows.y, values.T, kept, strict=True):
            y, mean = y[own], mean[own]
            explained.append(float(r2_score(y, mean, sample_weight=rows.weights[own])) if len(y) > 1 else 1.0)
            spread = slice(None, None, len(y) // 3000 + 1)
            noise.append(_noise_of(likelihood, y[spread], mean[spread], min(used, 0.5)))
        scored.append(
            answer._replace(score=float(np.mean(explained))).found(
                explained=tuple(explained), noise=tuple(noise)
            )
        )
    if not scored:
        raise ValueError(f"The formula is undefined in rows {some_of(np.flatnonzero(undefined).tolist())}.")
    largest = int(np.bincount(groups + 1).argmax()) - 1
    apart = with_distances([answer.of_group(largest) for answer in scored], rows.head(3000).x)
    return [a.found(distance=other.findings.distance) for a, other in zip(scored, apart, strict=True)]
