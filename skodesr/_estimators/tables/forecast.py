"""A fitted formula on rows: its values and its bands. A row's group is a number, or -1 for a new one."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, numerics
from skodesr._estimators.answers import Answer
from skodesr._estimators.bands import Values, band, drawn_values, is_bent, measured
from skodesr._expressions.program import evaluate, run, to_program
from skodesr._expressions.tree import has_inner_constants, variables_of
from skodesr._model.shapes import COARSE, FINE, Shape, turns_back

# A linearised band takes its finite differences over this fraction of the way to each draw.
_STEP = 1e-6
# A band is made for at most this many rows at a time, since each is held once for every draw.
_BLOCK = 5_000
# A line along a column has this many places.
_PLACES = 601
# They are spaced evenly in the logarithm if the column is positive and spans more than this factor.
_WIDE_RANGE = 100


def _by_group(answer: Answer, groups: Array) -> Iterator[tuple[int, Array | slice]]:
    """Yield each group with its rows. A model whose groups do not differ takes all rows as one."""
    if answer.population is None:
        yield -1, slice(None)
        return
    order = np.argsort(groups, kind="stable")
    numbers, firsts = np.unique(groups[order], return_index=True)
    yield from zip(numbers.tolist(), np.split(order, firsts[1:]), strict=True)


def values_of(answer: Answer, inputs: Array, groups: Array) -> Array:
    """Return the formula's values as `(rows, targets)`. They are not finite where it is undefined."""
    values = np.empty((len(inputs), len(answer.model.equations)))
    for group, rows in _by_group(answer, groups):
        system = answer.of_group(group).system
        values[rows] = evaluate(system, inputs[rows].T).T
    return values


def _function_of_unknowns(answer: Answer, x: Array) -> Values:
    """Return the formula's values at the points `x` `(variables, rows)`, as a function of its unknowns."""
    system, slots = answer.model.assembled(answer.solution)
    program = to_program(system)
    points = np.array(x, np.float64, order="C")

    def values(unknowns: Array) -> Array:
        program.values[program.free] = unknowns[slots]
        return np.asarray(run(program, points).T)

    return values


def bends_on(answer: Answer, x: Array) -> bool:
    """Return whether the answer's bands must be linearised, as its own rows `x` `(variables, rows)` show."""
    has_inner = any(has_inner_constants(filling) for filling in answer.solution.fillings)
    may_be_nonlinear = bool(answer.model.constants) or has_inner
    if not may_be_nonlinear:
        return False
    return is_bent(answer, _function_of_unknowns(answer, x), _STEP)


class Forecaster(NamedTuple):
    """What makes the bands around an answer."""

    answer: Answer
    mixture: Sequence[tuple[Answer, int]]  # The forms to draw from, each with its number of draws.
    # For bands that cover a new measurement: its standard deviation as (rows, targets), with NaN where the fit's
    # own noise holds. It is None for bands around the curve alone.
    sigma: Array | None = None
    # Only draws that are monotonic as it demands count, and the band keeps to its limits.
    shape: Shape | None = None

    def bands(self, inputs: Array, groups: Array, level: float) -> Array:
        """Return the lower and the upper edge at each row, as `(2, rows, targets)`."""
        answer = self.answer
        if self.sigma is not None and not answer.findings.noise:
            raise ValueError(
                "This model was stored without its noise. Fit it again for bands with noise=True."
            )
        edges = np.empty((2, len(inputs), len(answer.model.equations)))
        with numerics():
            centre = values_of(answer, inputs, groups)
            for group, block in _blocks(answer, groups):
                drawn = [self._draws(form, count, inputs, group, block) for form, count in self.mixture]
                edges[:, block] = band(centre[block], np.concatenate(drawn), level, answer.findings)
            if self.shape is not None and (self.sigma is None or self.shape.binds_noise):
                low, high = self.shape.limits.T
                edges = edges.clip(np.fmin(low, centre), np.fmax(high, centre))
            return np.where(np.isnan(centre), np.nan, edges)

    def _draws(self, form: Answer, count: int, inputs: Array, group: int, block: Array) -> Array:
        """Return draws of one form at a block of one group's rows. For an undefined one, the answer stands in."""
        own = form.of_group(group)
        if self.sigma is not None and group < 0:
            own = own.with_scatter()
        values = _function_of_unknowns(own, inputs[block].T)
        step = _STEP if form.findings.bent else None
        drawn = drawn_values(own, values, step, count)
        if self.shape is not None and self.shape.signs.any():
            kept = _monotonic_draws(own, self.shape, step, count)
            if len(kept):
                drawn = drawn[np.resize(kept, count)]
            elif all(self.shape.breach(equation, k) is None for k, equation in enumerate(own.system)):
                drawn[:] = values(own.solution.unknowns)
        if self.sigma is not None:
            by_formula = own.deviations(values(own.solution.unknowns), inputs[block])
            drawn = measured(drawn, form.findings, np.fmax(self.sigma[block], by_formula))
        if form is self.answer:
            return drawn

        is_undefined = np.isnan(drawn)
        if not is_undefined.any():
            return drawn
        return np.where(is_undefined, self._draws(self.answer, count, inputs, group, block), drawn)


def _monotonic_draws(answer: Answer, shape: Shape, step: float | None, count: int) -> Array:
    """Return the numbers of those among an answer's `count` draws that are monotonic in the shape's columns."""
    used = sorted({k for equation in answer.system for k in variables_of(equation)})
    is_kept = np.ones(count, bool)
    for column in used:
        if shape.signs[column]:
            lines = shape.lines(column, used, COARSE._replace(places=FINE.places))
            on_lines = _function_of_unknowns(answer, lines.reshape(len(lines), -1))
            values = drawn_values(answer, on_lines, step, count)
            by_target = np.moveaxis(values, -1, 0).reshape(-1, count, *lines.shape[1:])
            is_kept &= ~turns_back(by_target, shape.signs[column]).any(axis=0)
    return np.flatnonzero(is_kept)


def _blocks(answer: Answer, groups: Array) -> Iterator[tuple[int, Array]]:
    """Yield blocks of rows that are small enough for a band, each with the one group that it belongs to."""
    all_rows = np.arange(len(groups))
    for group, part in _by_group(answer, groups):
        rows = all_rows[part]
        for block in np.array_split(rows, math.ceil(len(rows) / _BLOCK)):
            yield group, block


def along(x: Array, column: int) -> tuple[Array, Array]:
    """Return values of a column that reach well beyond the rows `x`, and a row for each of those values.

    In those rows, the other columns are at their medians.
    """
    low = x[:, column].min()
    high = x[:, column].max()
    if low > 0 and high > _WIDE_RANGE * low:
        places = np.geomspace(low / 10, 3 * high, _PLACES)
    else:
        # The line begins one range below the data, and ends two above them. A positive column stays positive.
        first = 2 * low - high
        if low >= 0:
            first = max(first, 0)
        places = np.linspace(first, 3 * high - 2 * low, _PLACES)
    return places, rows_along(x, column, places)


def rows_along(x: Array, column: int, places: Array) -> Array:
    """Return a row for each of those values of a column, with the other columns at their medians in `x`."""
    rows = np.tile(np.median(x, axis=0), (len(places), 1))
    rows[:, column] = places
    return rows
