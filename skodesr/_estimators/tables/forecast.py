"""A fitted formula on rows: its values and its bands. `groups` are numbers, or -1 for a new one."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from skodesr._compiled import Array, numerics
from skodesr._estimators.answers import Answer
from skodesr._estimators.bands import band, drawn_values, is_bent, measured
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import has_inner_constants

_STEP = 1e-6  # of a draw's distance, for slopes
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


def _values(answer: Answer, x: Array, unknowns: Array) -> Array:
    return evaluate(answer.with_unknowns(unknowns).system, x).T


def bends_on(answer: Answer, x: Array) -> bool:
    """Whether its bands must be linearised, as its own rows `x` show."""
    nonlinear = answer.model.constants or any(map(has_inner_constants, answer.solution.fillings))
    return bool(nonlinear) and is_bent(answer, partial(_values, answer, x), _STEP)


def bands_of(
    answer: Answer, inputs: Array, groups: Array, level: float, noise: bool, sigma: Array | None = None
) -> Array:
    """`(2, rows, targets)`. `sigma` is `(rows, targets)`, and NaN where it is not given."""
    if noise and not answer.findings.noise:
        raise ValueError("This model was stored without its noise. Fit it again for bands with noise=True.")
    bands, findings = np.empty((2, len(inputs), len(answer.model.equations))), answer.findings
    with numerics():
        centre = values_of(answer, inputs, groups)
        for group, part in _by_group(answer, groups):
            own, rows = answer.of_group(group, noise), np.arange(len(inputs))[part]
            for block in np.array_split(rows, -(-len(rows) // _BLOCK)):
                drawn = drawn_values(
                    own, partial(_values, own, inputs[block].T), _STEP if findings.bent else None
                )
                drawn = measured(drawn, findings, None if sigma is None else sigma[block]) if noise else drawn
                bands[:, block] = band(centre[block], drawn, level, findings)
        return np.where(np.isnan(centre), np.nan, bands)
