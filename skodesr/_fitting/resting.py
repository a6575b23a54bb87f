"""Where a state starts that nobody measured or stated, in a study with doses: at rest.

A drug's state is one that only doses fill, so it rests at 0, unless a value before the first dose is clearly not 0.
A state with a turnover of its own rests where its rate vanishes once the drug's states are empty, as
R' = kin - kout·R does at kin/kout. Any other start is fitted.

A run's *opening* is its part up to the first dose, and the whole of a run without one. A run in a steady state has
no opening, since its doses have gone on for ever.
"""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.limits import ABOVE
from skodesr._expressions.operators import INCREASE, POW
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import (
    ONE,
    ZERO,
    Expr,
    System,
    add,
    build,
    constant,
    factors_of,
    mul,
    number,
    power,
    substitute,
    terms_of,
    variable,
    variables_of,
    walk,
)
from skodesr._fitting.integrator import unused_states
from skodesr._model.dynamics import Dynamics, with_increases
from skodesr._model.model import Model

_CLEAR = 3.0  # standard deviations by which a value differs from 0
_NOISE_BELOW_ZERO = 0.1  # of a column's largest value: a column that goes further below 0 has a sign
# An opening is a course of its own if it has values at so many times, over such a share of its run.
_COURSE_TIMES, _COURSE_SHARE = 3, 0.2
# A run without doses moves if it changes by so many typical steps, and by such a share of the column's range.
_MOVE_STEPS, _MOVE_SHARE = 5.0, 0.25


def _by_run(mask: Array, data: Dataset) -> Array:
    """Whether each run has a marked row."""
    return np.asarray(np.logical_or.reduceat(mask, data.bounds[:-1]))


def first_dose_times(data: Dataset) -> Array:
    """Of each run. It is infinite for a run without a dose."""
    is_dosed = data.u[:, data.doses].any(axis=1)
    return np.asarray(np.minimum.reduceat(np.where(is_dosed, data.t, np.inf), data.bounds[:-1]))


def steady_runs(data: Dataset) -> Array:
    """A mask of those that begin in a steady state."""
    if data.dosing is None:
        return np.zeros(len(data), bool)
    return np.asarray(_by_run(data.dosing[:, 1] > 0, data).any(axis=1))


def before_doses(data: Dataset) -> Array:
    """A mask of the rows that no dose precedes."""
    given = np.cumsum(data.u[:, data.doses].any(axis=1))
    is_before = given == given[data.bounds[:-1]][data.run_of_point]
    return np.asarray(is_before & ~steady_runs(data)[data.run_of_point])


def is_signed(data: Dataset) -> Array:
    """Whether each measured state goes further below 0 than noise would take it."""
    return np.asarray(np.fmin.reduce(data.measured) < -_NOISE_BELOW_ZERO * np.fmax.reduce(data.measured))


def _detection_limits(data: Dataset, cells: Array, deviations: Array | float = 0.0) -> Array:
    """For each measured state, the size up to which one of its `cells` is 0 with noise.

    That noise has at least those `deviations`, and shows in any negative values. If the cells below the limit are
    together clearly above 0, it is 0.
    """
    values = np.where(cells, data.measured, np.nan)
    is_noise = (values < 0) & ~is_signed(data)
    squares = (values**2).sum(axis=0, where=is_noise) / np.maximum(is_noise.sum(axis=0), 1)
    limits = _CLEAR * np.maximum(np.sqrt(squares), deviations)
    is_faint = np.abs(values) <= limits
    add_up = np.abs(values.sum(axis=0, where=is_faint)) > limits * np.sqrt(is_faint.sum(axis=0))
    return np.where(add_up, 0.0, limits)


def _detected(data: Dataset, cells: Array, limits: Array) -> Array:
    """Those of the `cells` that are clearly not 0."""
    is_above = np.transpose([data.censored(i)[1] == ABOVE for i in range(data.n_measured)])
    return np.asarray(cells & ((np.abs(data.measured) > limits) | is_above))


def unseen_starts(data: Dataset) -> Array:
    """Which measured states nothing shows to differ from 0 before the first dose, in a study with doses."""
    if not data.u[:, data.doses].any():
        return np.zeros(data.n_measured, bool)
    cells = before_doses(data)[:, None]
    return np.asarray(~_detected(data, cells, _detection_limits(data, cells)).any(axis=0))


def _anything(width: int) -> Array:
    """Values of the variables at which no term vanishes by chance."""
    return 1.1 + np.arange(width) / 7


def drug_states(rates: System, width: int, doses: Collection[int], filled: Collection[int] = ()) -> list[int]:
    """Those that stay at 0 without doses, and leave it with them. The states in `filled` do not start at 0.

    `rates` hold numbers only, over `width` variables, among which are those `doses`.
    """
    anything = _anything(width)

    def moving(empty: Collection[int]) -> set[int]:
        point = np.where(np.isin(np.arange(width), list(empty)), 0.0, anything)
        return set(np.flatnonzero(evaluate(rates, point[:, None])[:, 0] != 0).tolist())

    states = set(range(len(rates))) - set(filled)
    while True:
        still = states - moving({*states, *doses})
        fed: set[int] = set()
        while new := (moving(still - fed) & still) - fed:
            fed |= new
        if still == states == fed:
            return sorted(states)
        # A state that only waits for another is no drug's, but the others are judged with it left out.
        states = still if still != states else fed


class Openings:
    """What the openings of runs say about the starts of a `model`, whose `equations` hold numbers only."""

    def __init__(self, model: Model, equations: System, data: Dataset) -> None:
        dynamics = Dynamics(equations, model.outputs)
        rates = dynamics.rates
        n, m = len(rates), data.n_measured
        width = n + data.u.shape[1]
        doses = {n + k for k in data.doses}
        self.data = data
        self.first_doses = first_dose_times(data)
        self.is_dosed = np.isfinite(self.first_doses)

        filled = [*model.start_formulas, *model.outputs, *(i for i, start in model.starts.items() if start)]
        drugs = drug_states(rates, width, doses, filled) if doses else []
        self.drugs = np.isin(np.arange(n), drugs)

        # Which states each measured column shows, and whether it has a level only while there is a drug.
        self._shows = np.eye(m, n, dtype=bool)
        self._is_drug_column = self.drugs[:m].copy()
        without_drugs = np.where(np.isin(np.arange(width), drugs), 0.0, _anything(width))
        for i, value in dynamics.output_formulas.items():
            is_increase = any(node.op == INCREASE for node in walk(value))
            self._shows[i] = np.isin(np.arange(n), list(variables_of(value))) & (not is_increase)
            now_and_before = np.append(without_drugs, 2 * without_drugs)[:, None]
            level = evaluate([with_increases(value, width)], now_and_before)[0, 0]
            self._is_drug_column[i] = level == 0 or not np.isfinite(level)

        # A value at the time of the first dose belongs to the opening, unless doses go into this very state.
        takes_doses = np.array([bool(variables_of(rate) & doses) for rate in rates])
        until_dose = data.t <= self.first_doses[data.run_of_point]
        cells = until_dose[:, None] & ~(self._shows @ takes_doses)
        # A steady state leaves only the running totals as they were.
        is_total = self._shows @ unused_states(rates) & ~np.isin(np.arange(m), model.outputs)
        cells &= ~steady_runs(data)[data.run_of_point, None] | is_total
        self.cells = (cells | before_doses(data)[:, None]) & data.is_measured

    def detection_limits(self, deviations: Array | float = 0.0) -> Array:
        return _detection_limits(self.data, self.cells, deviations)

    def shown_drugs(self, limits: Array) -> Array:
        """`(runs, states)`: the drug's states that an opening shows not to be empty."""
        detected = _detected(self.data, self.cells, limits) & self._is_drug_column
        return np.asarray(_by_run(detected, self.data) @ self._shows & self.drugs)

    def has_course(self, limits: Array, of_drugs: bool) -> Array:
        """Whether each opening is so long and full that it may show any start, even that of a hidden state.

        For the starts `of_drugs`, only the columns of those count, if there are any.
        """
        data = self.data
        detected = _detected(data, self.cells, limits)
        if of_drugs and self._is_drug_column.any():
            detected &= self._is_drug_column
        rows = np.asarray(detected.any(axis=1))
        counts = np.array([len(np.unique(data.t[part][rows[part]])) for part in data.parts])
        return np.asarray((counts >= _COURSE_TIMES) & (self.first_doses > _COURSE_SHARE * data.durations))

    def empty_drugs(self, limits: Array) -> Array:
        """`(runs, states)`: the drug's states that start at 0."""
        is_empty = self.drugs & ~self.shown_drugs(limits)
        return np.asarray(is_empty & ~self.has_course(limits, of_drugs=True)[:, None])

    def own_baselines(self) -> Array:
        """`(runs, measured states)`: those that were measured before a dose, or that move in a run without one."""
        data = self.data
        is_own = _by_run(self.cells, data)
        ranges = np.fmax.reduce(data.measured) - np.fmin.reduce(data.measured)
        for run, i in np.argwhere(is_own & ~self.is_dosed[:, None]).tolist():
            values = data.measured[data.parts[run], i]
            is_own[run, i] = _moves(values[np.isfinite(values)], ranges[i])
        return is_own

    def exact_zeros(self) -> Array:
        """`(runs, measured states)`: those that start at a zero, which relative noise cannot have changed."""
        data = self.data
        at_start = self.cells & (data.t == 0)[:, None]
        is_zero = _by_run(at_start & data.exact_zeros, data)
        return np.asarray(is_zero & ~_by_run(at_start & (data.measured > 0), data))


def _moves(values: Array, whole_range: float) -> bool:
    if len(values) < 3:
        return False
    step = np.median(np.abs(np.diff(values)))
    return bool(abs(values[-1] - values[0]) > max(_MOVE_STEPS * step, _MOVE_SHARE * whole_range))


def at_rest(model: Model, data: Dataset) -> Model:
    """A model without holes, with its resting starts as known ones. It has the user's units."""
    n, m = len(model.equations), data.n_measured
    doses = model.dose_variables
    if model.holes or not data.u[:, data.doses].any():
        return model
    width = n + data.u.shape[1]
    equations = model.written_out((), [constant(1.1 + 0.1 * k) for k in range(len(model.constants))])
    openings = Openings(model, equations, data)
    limits = openings.detection_limits()
    drugs = np.flatnonzero(openings.drugs).tolist()

    drugs_run_ahead, others_run_ahead = (
        openings.has_course(limits, of_drugs)[openings.is_dosed].all() for of_drugs in (True, False)
    )
    has_baseline = np.append(openings.own_baselines().any(axis=0), np.zeros(n - m, bool))
    is_fitted = np.where(
        openings.drugs,
        openings.shown_drugs(limits).any(axis=0) | drugs_run_ahead,
        has_baseline | others_run_ahead,
    )

    values: dict[int, Expr] = dict.fromkeys([*drugs, *doses], ZERO)
    changing = np.diff(data.u, axis=0)[np.diff(data.run_of_point) == 0].any(axis=0)
    steady_inputs = {n + k for k in range(width - n) if not changing[k]}
    for _ in range(n):
        for i in (i for i in range(n) if i not in values and i not in model.starts):
            if (level := _turnover(model.equations[i], i, values, width, steady_inputs)) is not None:
                values[i] = level
    resting = {
        i: value for i, value in values.items() if i < n and not is_fitted[i] and i not in model.starts
    }
    return replace(
        model,
        starts={**model.starts, **dict.fromkeys(resting, 0.0)},
        start_formulas={
            **model.start_formulas,
            **{i: value for i, value in resting.items() if value.form != "0"},
        },
    )


def _turnover(rate: Expr, state: int, values: dict[int, Expr], width: int, steady: set[int]) -> Expr | None:
    """Where `source + slope·state` vanishes, if the rate is that once the other states have their resting `values`.

    A source that an input switches on may have begun with the run, so it shows no rest.
    """
    at_rest = expand(_without_zeros(substitute(rate, [values.get(k, variable(k)) for k in range(width)])))
    if not variables_of(at_rest) <= {state, *steady}:
        return None
    sources, slopes = [], []
    for term in terms_of(at_rest):
        own = [factor for factor in factors_of(term) if state in variables_of(factor)]
        if not own:
            sources.append(term)
        elif len(own) == 1 and own[0].form == variable(state).form:
            slopes.append(substitute(term, [ONE if k == state else variable(k) for k in range(width)]))
        else:
            return None
    if not slopes or all(variables_of(source) for source in sources):
        return None
    return mul(number(-1), add(*sources), power(add(*slopes), -1))


def _without_zeros(expr: Expr) -> Expr:
    """With 0 for a power of 0, whose exponent is a constant such as Hill's."""
    if not expr.args:
        return expr
    args = [_without_zeros(arg) for arg in expr.args]
    if expr.op == POW and args[0].form == "0":
        return ZERO
    return build(expr.op, args)
