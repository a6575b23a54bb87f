"""A fitted formula on rows: its values and its bands. `groups` are numbers, or -1 for a new one."""

from collections.abc import Iterator, Sequence

import numpy as np

from skodesr._compiled import Array, numerics
from skodesr._estimators.answers import Answer
from skodesr._estimators.bands import Values, band, drawn_values, is_bent, measured
from skodesr._expressions.program import evaluate, run, to_program
from skodesr._expressions.tree import has_inner_constants

_STEP = 1e-6  # of a draw's distance, for slopes
_PLACES = 601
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


def _function(answer: Answer, x: Array) -> Values:
    system, slots = answer.model.assembled(answer.solution)
    program, points = to_program(system), np.array(x, np.float64, order="C")

    def values(unknowns: Array) -> Array:
        program.values[program.free] = unknowns[slots]
        return np.asarray(run(program, points).T)

    return values


def bends_on(answer: Answer, x: Array) -> bool:
    """Whether its bands must be linearised, as its own rows `x` show."""
    nonlinear = answer.model.constants or any(map(has_inner_constants, answer.solution.fillings))
    return bool(nonlinear) and is_bent(answer, _function(answer, x), _STEP)


def bands_of(
    answer: Answer,
    mixture: Sequence[tuple[Answer, int]],
    inputs: Array,
    groups: Array,
    level: float,
    noise: bool,
    sigma: Array | None = None,
) -> Array:
    """`(2, rows, targets)` around an `answer`. `sigma` is `(rows, targets)`, and NaN where it is not given.

    Where a form of the `mixture` is undefined, the answer takes its draws.
    """
    if noise and not answer.findings.noise:
        raise ValueError("This model was stored without its noise. Fit it again for bands with noise=True.")

    def draws(form: Answer, count: int, group: int, block: Array) -> Array:
        own = form.of_group(group, noise)
        values = _function(own, inputs[block].T)
        drawn = drawn_values(own, values, _STEP if form.findings.bent else None, count)
        drawn = measured(drawn, form.findings, None if sigma is None else sigma[block]) if noise else drawn
        if form is not answer and (undefined := np.isnan(values(own.solution.unknowns))).any():
            return np.where(undefined, draws(answer, count, group, block), drawn)
        return drawn

    bands = np.empty((2, len(inputs), len(answer.model.equations)))
    with numerics():
        centre = values_of(answer, inputs, groups)
        for group, part in _by_group(answer, groups):
            rows = np.arange(len(inputs))[part]
            for block in np.array_split(rows, -(-len(rows) // _BLOCK)):
                drawn = np.concatenate([draws(form, count, group, block) for form, count in mixture])
                bands[:, block] = band(centre[block], drawn, level, answer.findings)
        return np.where(np.isnan(centre), np.nan, bands)


def along(x: Array, column: int) -> tuple[Array, Array]:
    """Values of a column that reach well beyond the rows `x`; and rows of those, with the others at their medians."""
    low, high = x[:, column].min(), x[:, column].max()
    if high > 100 * low > 0:
        places = np.geomspace(low / 10, 3 * high, _PLACES)
    else:
        places = np.linspace(
            max(2 * low - high, 0) if low >= 0 else 2 * low - high, 3 * high - 2 * low, _PLACES
        )
    return places, np.where(np.arange(x.shape[1]) == column, places[:, None], np.median(x, axis=0))
