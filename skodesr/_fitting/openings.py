"""What the data of a study with doses show about the starts of its runs.

A run's *opening* is its part up to the first dose, and the whole of a run without one. A run in a steady state has
no opening, since its doses have gone on for ever. A *drug's state* is one that only doses fill.
"""

from collections.abc import Collection

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.limits import ABOVE
from skodesr._expressions.operators import INCREASE
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, System, variables_of, walk
from skodesr._fitting.steady_state import unused_states
from skodesr._model.dynamics import Dynamics, with_increases
from skodesr._model.model import Model

_CLEAR = 3.0  # A value is clearly not 0 if it differs from 0 by so many standard deviations.
# A column has a sign if it goes below 0 by more than this share of its largest value.
_NOISE_BELOW_ZERO = 0.1

_COURSE_TIMES = 3  # An opening is a course of its own if it has values at so many times,
_COURSE_SHARE = 0.2  # and lasts over this share of its run.

_MOVE_STEPS = 5.0  # A run without doses moves if it changes by so many of its typical steps,
_MOVE_SHARE = 0.25  # and by this share of the column's range.


def _dose_rows(data: Dataset) -> Array:
    """Return a mask of the rows at which a dose is given."""
    return np.asarray(data.u[:, data.doses].any(axis=1))


def has_doses(data: Dataset) -> bool:
    return bool(_dose_rows(data).any())


def _any_in_run(mask: Array, data: Dataset) -> Array:
    """Return whether each run has a row that the `mask` marks, column by column."""
    return np.asarray(np.logical_or.reduceat(mask, data.bounds[:-1]))


def first_dose_times(data: Dataset) -> Array:
    """Return the time of each run's first dose, which is infinite for a run without one."""
    dose_times = np.where(_dose_rows(data), data.t, np.inf)
    return np.asarray(np.minimum.reduceat(dose_times, data.bounds[:-1]))


def steady_runs(data: Dataset) -> Array:
    """Return a mask of the runs that begin in a steady state."""
    if data.dosing is None:
        return np.zeros(len(data), bool)
    intervals = data.dosing[:, 1]
    return np.asarray(_any_in_run(intervals > 0, data).any(axis=1))


def before_doses(data: Dataset) -> Array:
    """Return a mask of the rows that no dose precedes."""
    run = data.run_of_point
    doses_so_far = np.cumsum(_dose_rows(data))
    doses_at_start = doses_so_far[data.bounds[:-1]]
    return np.asarray((doses_so_far == doses_at_start[run]) & ~steady_runs(data)[run])


def is_signed(data: Dataset) -> Array:
    """Return whether each measured state goes further below 0 than noise would take it."""
    lowest = np.fmin.reduce(data.measured)
    highest = np.fmax.reduce(data.measured)
    return np.asarray(lowest < -_NOISE_BELOW_ZERO * highest)


def _detection_limits(data: Dataset, cells: Array, deviations: Array | float = 0.0) -> Array:
    """Return for each measured state the size up to which a value among its `cells` is 0 with noise.

    That noise has at least those `deviations`, and shows in any negative values. If the values below the limit are
    together clearly not 0, the limit is 0.
    """
    values = np.where(cells, data.measured, np.nan)
    is_noise = (values < 0) & ~is_signed(data)
    variances = (values**2).sum(axis=0, where=is_noise) / np.maximum(is_noise.sum(axis=0), 1)
    limits = _CLEAR * np.maximum(np.sqrt(variances), deviations)

    is_faint = np.abs(values) <= limits
    sums = values.sum(axis=0, where=is_faint)
    limits_of_sums = limits * np.sqrt(is_faint.sum(axis=0))
    return np.where(np.abs(sums) > limits_of_sums, 0.0, limits)


def _detected(data: Dataset, cells: Array, limits: Array) -> Array:
    """Return a mask of those of the `cells` that are clearly not 0, as one is that is censored from above."""
    is_detected = np.abs(data.measured) > limits
    for i in range(data.n_measured):
        _, sides = data.censored(i)
        is_detected[:, i] |= sides == ABOVE
    return np.asarray(cells & is_detected)


def unseen_starts(data: Dataset) -> Array:
    """Return a mask of the measured states that nothing shows to differ from 0 before the first dose.

    In a study without doses it marks none.
    """
    if not has_doses(data):
        return np.zeros(data.n_measured, bool)
    cells = before_doses(data)[:, None]
    detected = _detected(data, cells, _detection_limits(data, cells))
    return np.asarray(~detected.any(axis=0))


def _mask(size: int, marked: Collection[int]) -> Array:
    return np.isin(np.arange(size), list(marked))


def _generic_point(width: int, empty: Collection[int]) -> Array:
    """Return values of `width` variables that are 0 for the `empty` ones, and at which no term vanishes by chance."""
    return np.where(_mask(width, empty), 0.0, 1.1 + np.arange(width) / 7)


def _moving_states(rates: System, width: int, empty: Collection[int]) -> set[int]:
    """Return the states whose rates are not 0 while the variables in `empty` are."""
    values = evaluate(rates, _generic_point(width, empty)[:, None])[:, 0]
    return set(np.flatnonzero(values != 0).tolist())


def _fed_states(rates: System, width: int, states: set[int]) -> set[int]:
    """Return those of the `states` that leave 0, one after another, when all of them start there."""
    empty = set(states)
    while True:
        filling = _moving_states(rates, width, empty) & empty
        if not filling:
            return states - empty
        empty -= filling


def drug_states(rates: System, width: int, doses: Collection[int], filled: Collection[int] = ()) -> list[int]:
    """Return the states that stay at 0 without doses, and leave it with them. Those in `filled` do not start at 0.

    `rates` hold numbers only, over `width` variables, among which are those `doses`.
    """
    states = set(range(len(rates))) - set(filled)
    while True:
        kept = states - _moving_states(rates, width, {*states, *doses})
        if kept == states:
            # A state that no dose reaches is no drug's, and the others are judged anew with it left out.
            kept = _fed_states(rates, width, states)
        if kept == states:
            return sorted(states)
        states = kept


def _shown_states(dynamics: Dynamics, n_measured: int) -> Array:
    """Return `(measured columns, states)`: whether a column shows the level of a state. An increase shows none."""
    n_states = len(dynamics.equations)
    shows = np.eye(n_measured, n_states, dtype=bool)
    for i, formula in dynamics.output_formulas.items():
        if any(node.op == INCREASE for node in walk(formula)):
            shows[i] = False
        else:
            shows[i] = _mask(n_states, variables_of(formula))
    return shows


def _needs_drugs(output: Expr, width: int, drugs: Collection[int]) -> bool:
    """Return whether an `output` over `width` variables is 0 or undefined while the states in `drugs` are empty."""
    now = _generic_point(width, drugs)
    now_and_before = np.append(now, 2 * now)[:, None]
    level = evaluate([with_increases(output, width)], now_and_before)[0, 0]
    return bool(level == 0 or not np.isfinite(level))


def _moves(values: Array, whole_range: float) -> bool:
    """Return whether the `values` of one run end clearly apart from where they begin."""
    if len(values) < 3:
        return False
    typical_step = np.median(np.abs(np.diff(values)))
    least_change = max(_MOVE_STEPS * typical_step, _MOVE_SHARE * whole_range)
    return bool(abs(values[-1] - values[0]) > least_change)


class Openings:
    """What the openings of runs say about the starts of a `model`, whose `equations` hold numbers only.

    The `limits` that several methods take are those of `detection_limits`.
    """

    def __init__(self, model: Model, equations: System, data: Dataset) -> None:
        dynamics = Dynamics(equations, model.outputs)
        n_states = len(equations)
        width = n_states + data.u.shape[1]
        doses = {n_states + k for k in data.doses}
        self.data = data
        self.first_doses = first_dose_times(data)
        self.is_dosed = np.isfinite(self.first_doses)

        drugs: list[int] = []
        if doses:
            not_at_zero = [i for i, start in model.starts.items() if start]
            filled = [*model.start_formulas, *model.outputs, *not_at_zero]
            drugs = drug_states(dynamics.rates, width, doses, filled)
        self.drugs = _mask(n_states, drugs)

        # A drug's column has a level only while there is a drug.
        self._is_drug_column = self.drugs[: data.n_measured].copy()
        for i, formula in dynamics.output_formulas.items():
            self._is_drug_column[i] = _needs_drugs(formula, width, drugs)
        self._shows = _shown_states(dynamics, data.n_measured)
        self.cells = self._opening_cells(dynamics, doses)

    def _opening_cells(self, dynamics: Dynamics, doses: set[int]) -> Array:
        """Return a mask like `data.measured` of the values that no dose can have changed."""
        data = self.data
        run = data.run_of_point
        rates = dynamics.rates

        # A value at the time of the first dose belongs to the opening, unless doses go into this very state.
        takes_doses = np.array([bool(variables_of(rate) & doses) for rate in rates])
        is_dosed_column = self._shows @ takes_doses
        is_until_dose = data.t <= self.first_doses[run]
        cells = is_until_dose[:, None] & ~is_dosed_column

        # A steady state leaves only the running totals as they were.
        is_output = _mask(data.n_measured, dynamics.outputs)
        is_total = (self._shows @ unused_states(rates)) & ~is_output
        is_steady = steady_runs(data)[run]
        cells &= ~is_steady[:, None] | is_total

        cells |= before_doses(data)[:, None]
        return np.asarray(cells & data.is_measured)

    def detection_limits(self, deviations: Array | float = 0.0) -> Array:
        """Return for each column the size up to which a value is 0 with noise of at least those `deviations`."""
        return _detection_limits(self.data, self.cells, deviations)

    def shown_drugs(self, limits: Array) -> Array:
        """Return a mask `(runs, states)` of the drug's states that an opening shows not to be empty."""
        detected = _detected(self.data, self.cells, limits) & self._is_drug_column
        is_shown = _any_in_run(detected, self.data) @ self._shows
        return np.asarray(is_shown & self.drugs)

    def has_course(self, limits: Array) -> Array:
        """Return whether each opening is so long and full that it may show any start, even that of a hidden state."""
        return self._is_course(_detected(self.data, self.cells, limits))

    def has_drug_course(self, limits: Array) -> Array:
        """Return what `has_course` does for the starts of drugs. Only their columns count, if there are any."""
        detected = _detected(self.data, self.cells, limits)
        if self._is_drug_column.any():
            detected &= self._is_drug_column
        return self._is_course(detected)

    def _is_course(self, detected: Array) -> Array:
        data = self.data
        has_value = np.asarray(detected.any(axis=1))
        n_times = np.array([len(np.unique(data.t[part][has_value[part]])) for part in data.parts])
        is_long = self.first_doses > _COURSE_SHARE * data.durations
        return np.asarray((n_times >= _COURSE_TIMES) & is_long)

    def empty_drugs(self, limits: Array) -> Array:
        """Return a mask `(runs, states)` of the drug's states that start at 0."""
        is_empty = self.drugs & ~self.shown_drugs(limits)
        return np.asarray(is_empty & ~self.has_drug_course(limits)[:, None])

    def own_baselines(self) -> Array:
        """Return a mask `(runs, measured states)` of those that were measured before a dose, or move without one."""
        data = self.data
        is_own = _any_in_run(self.cells, data)
        ranges = np.fmax.reduce(data.measured) - np.fmin.reduce(data.measured)
        for run, i in np.argwhere(is_own & ~self.is_dosed[:, None]).tolist():
            values = data.measured[data.parts[run], i]
            is_own[run, i] = _moves(values[np.isfinite(values)], ranges[i])
        return is_own

    def exact_zeros(self) -> Array:
        """Return a mask `(runs, measured states)` of those that start at a zero, which relative noise leaves exact."""
        data = self.data
        is_at_start = self.cells & (data.t == 0)[:, None]
        has_zero = _any_in_run(is_at_start & data.exact_zeros, data)
        has_positive = _any_in_run(is_at_start & (data.measured > 0), data)
        return np.asarray(has_zero & ~has_positive)
