"""The means of a system along whole runs, as a `Response`. Each run is integrated in one piece, under error control.

Derivatives are differences between lanes that take the same steps; see dormand_prince.py.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.schedule import Schedule
from skodesr._expressions.program import run
from skodesr._expressions.sharing import over_variables, shared_program
from skodesr._expressions.tree import ZERO, number, parameters_of, substitute, variable
from skodesr._fitting.integrator import Solver, previous_times
from skodesr._fitting.ramps import STEEP, has_ramps, with_ramps
from skodesr._fitting.rests import RestingStarts
from skodesr._fitting.steady_state import unused_states
from skodesr._fitting.timeline import Timeline
from skodesr._model.dynamics import Dynamics, with_increases
from skodesr._model.model import Model

# Of an argument's size. One that moves a dose or a switch also moves the steps, so its difference needs more room.
_NUDGE, _TIMING_NUDGE = 1e-7, 1e-5
_SWITCH_TOLERANCE = 1e-9  # since the solver's errors at a switch do not cancel in a difference
_FORWARD_RESOLUTION, _CENTRAL_RESOLUTION = 1e-5, 1e-7  # of differences to one side, and to both
_BLOCK = 2000  # So many observed values are computed at once, which bounds the memory.
_FAINT = 1e-5  # of what a nudge would do to a mean in proportion: a smaller change drowns in rounding
_STRONG = 10.0  # An enlarged nudge that does more than this is too large.
_MOST_ENLARGEMENTS = 5
# Where a state may be held at a switch, these multiples of a nudge check it.
_CONFIRMING = (30.0, 900.0, 27e3)
# In a descent, a solution has this effort. With a switch, it has this share of the tolerance.
_DESCENT_EFFORT = 0.02
_SWITCH_CAUTION = 0.03
_SLIDING_EFFORT = 0.5  # A state that is held at a switch takes many short steps.
_FEW_CONSTANTS = 8
_STEPS_PER_RUN = 100  # that take as long as the work in Python around it
# Wild constants must not cost far more than sound ones. So a solution may take so many times the effort that any has
# needed, within these limits.
_LEEWAY, _EFFORTS = 4.0, (0.2, 2.0)


class Stepping(NamedTuple):
    """How a descent integrates."""

    rtol: float
    depth: float  # This is the factor on the absolute tolerance.
    is_stiff: bool


class _Run:
    def __init__(self, data: Dataset, number: int) -> None:
        self.number = number
        part = data.parts[number]
        self.schedule = data.schedule(number)
        self.first_inputs = data.u[part][0]
        self.times, places = np.unique(data.t[part] + data.origins[number], return_inverse=True)
        # A row that stands above a dose or a step at the same time was measured before it.
        passed = np.cumsum(data.jumps[part])
        is_early = passed < passed[np.searchsorted(places, places, "right") - 1]
        rows, self.columns = np.nonzero(data.is_measured[part])
        self.places = places[rows]
        self.is_early = is_early[rows]
        self.previous = previous_times(self.times)[self.places]
        for column, ends in data.collection_times(number).items():
            own = self.columns == column
            self.previous[own] = previous_times(self.times, ends)[self.places[own]]
        self.timeline = Timeline.of(self.schedule, self.times)


def _acting_arguments(model: Model, schedule: Schedule) -> Array:
    """Return the arguments on which a run's states depend. Its constant inputs may switch off some of a large model."""
    n_states = len(model.equations)
    formulas = [*model.of_states(model.equations), *model.start_formulas.values(), *model.lags.values()]
    if len(model.constants) > _FEW_CONSTANTS and not model.rests:
        variables = [variable(k) for k in range(n_states + schedule.values.shape[1])]
        for k, values in enumerate(schedule.values.T):
            if not np.ptp(values) and k not in model.doses:
                variables[n_states + k] = number(values[0])
        formulas = [substitute(formula, variables) for formula in formulas]
    formulas += [part for rest in model.rests.values() for part in rest.parts]
    constants = sorted({k for formula in formulas for k in parameters_of(formula)})
    return np.append(constants, len(model.constants) + np.arange(n_states)).astype(int)


class CourseResponse:
    """The values are those that `data` measures, row by row, in the user's units.

    The arguments are the named constants of the `model`, which has no holes, and then for each state what is added to
    its formula. `sizes` holds the typical size of each state, and `depth` the factor on the absolute tolerance.
    """

    def __init__(self, model: Model, data: Dataset, sizes: Array, rtol: float, depth: float) -> None:
        self.n_constants = len(model.constants)
        self.n_states = n = len(model.equations)
        width = n + data.u.shape[1]
        named = Dynamics(model.equations, model.outputs)
        rates = with_ramps(named.rates, sizes)
        program, self.slots = shared_program(rates)
        self.solver = Solver(program, sizes, rtol)
        self.solver.depth = depth
        self.solver.may_stick = has_ramps(rates, named.rates)
        self.unused = unused_states(named.rates)
        self.rests = RestingStarts(model, sizes, rtol, data.u.shape[1]) if model.rests else None
        if self.rests is not None:
            self.rests.solver.depth = depth
        self.start_formulas = (
            over_variables([model.start_formulas.get(i, ZERO) for i in range(n)], width)
            if model.start_formulas
            else None
        )
        self.lagged = list(model.lags)
        self.lags = over_variables(list(model.lags.values()), 0)
        observed = named.output_formulas
        self.observed = np.full(data.n_measured, -1)
        self.observed[list(observed)] = np.arange(len(observed))
        self.observations = over_variables([with_increases(g, width) for g in observed.values()], 2 * width)
        self.runs = [_Run(data, number) for number in range(len(data))]
        self.acting = [_acting_arguments(model, one.schedule) for one in self.runs]
        self.sizes = sizes

        self.shares = np.full(self.n_constants + n, _NUDGE)
        self.shares[[k for lag in model.lags.values() for k in parameters_of(lag)]] = _TIMING_NUDGE
        if self.solver.switches.has_free_times:
            self.shares[:] = _TIMING_NUDGE
            self.solver.rtol = min(rtol, _SWITCH_TOLERANCE)
        # For each run and argument: what counts as its size at the least, and the size at which that was checked.
        self.least_sizes = np.zeros((len(data), len(self.shares)))
        self.checked = np.full(self.least_sizes.shape, np.inf)
        self._runs_done = 0
        self._is_central = False  # whether differences are taken to both sides
        # If this is set, it holds each argument's least size, and no nudge is ever enlarged.
        self.natural_sizes: Array | None = None

    @property
    def resolution(self) -> float:
        return _CENTRAL_RESOLUTION if self._is_central else _FORWARD_RESOLUTION

    @property
    def work(self) -> float:
        settling = 0 if self.rests is None else self.rests.solver.steps
        return self.solver.steps + settling + _STEPS_PER_RUN * self._runs_done

    @property
    def defeats(self) -> int:
        return self.solver.defeats

    def means(self, arguments: Array) -> Array:
        pairs = zip(self.runs, arguments, strict=True)
        means = np.concatenate([self._lanes(one, own[:, None])[:, 0] for one, own in pairs])
        if self.natural_sizes is None:
            self.solver.effort = min(max(_LEEWAY * self.solver.strain, _EFFORTS[0]), _EFFORTS[1])
        return means

    def for_descents(self, natural_sizes: Array, stepping: Stepping) -> None:
        """Suit the response to constants that may be far from right, and whose arguments have those least sizes."""
        self.natural_sizes = natural_sizes
        self.solver.is_stiff = stepping.is_stiff and not self.solver.switches.may_slide
        rtol = stepping.rtol
        if self.solver.switches.has_free_times:
            # The solver's errors at a switch do not cancel, so a nudge must stand far above them.
            rtol *= _SWITCH_CAUTION
            self.shares[:] = np.sqrt(rtol)
        for solver in [self.solver] if self.rests is None else [self.solver, self.rests.solver]:
            solver.rtol = rtol
            solver.depth *= stepping.depth
            solver.effort = _SLIDING_EFFORT if solver.switches.may_slide else _DESCENT_EFFORT

    def sharpen(self) -> bool:
        was_central, self._is_central = self._is_central, True
        return not was_central

    def linearised(self, arguments: Array, moving: Array) -> tuple[Array, Array]:
        parts = [self._linearised(number, own, moving) for number, own in enumerate(arguments)]
        means, slopes = (np.concatenate(part) for part in zip(*parts, strict=True))
        if self.solver.holds_state:
            slopes[:, self._acts_within_ramp(arguments, moving, slopes)] = 0.0
        return means, slopes

    def _acts_within_ramp(self, arguments: Array, moving: Array, slopes: Array) -> Array:
        """Mark the constants that only move a held state within its ramp. They have no effect on the true jump."""
        values = np.abs(arguments[:, moving]).max(axis=0)
        state_sizes = np.concatenate([self.sizes[one.columns] for one in self.runs])
        effects = np.abs(slopes / state_sizes[:, None]).max(axis=0) * values
        return np.asarray((effects < STEEP) & (values > 0) & (moving < self.n_constants))

    def starts(self, number: int, lanes: Array) -> Array:
        """`(states, lanes)`, for arguments `(arguments, lanes)`."""
        constants, offsets = lanes[: self.n_constants], lanes[self.n_constants :]
        first_inputs = self.runs[number].first_inputs
        starts = offsets
        if self.start_formulas is not None:
            inputs = np.repeat(first_inputs[:, None], lanes.shape[1], axis=1)
            starts = offsets + run(
                self.start_formulas, np.ascontiguousarray(np.vstack([offsets, inputs, constants]))
            )
        return starts if self.rests is None else self.rests(constants, starts, first_inputs)

    def _linearised(self, number: int, arguments: Array, moving: Array) -> tuple[Array, Array]:
        """An argument near 0 has no size of its own, so its nudge is enlarged until the means show it."""
        if self.natural_sizes is not None:
            sizes = np.maximum(np.abs(arguments), self.natural_sizes)[moving]
            means, changes, nudges = self._differences(number, arguments, moving, sizes)
            return means, changes / nudges
        sizes = np.maximum(np.abs(arguments[moving]), self.least_sizes[number, moving])
        sizes[sizes == 0] = 1e-20
        means, changes, nudges = self._differences(number, arguments, moving, sizes)

        def strength(changes: Array, which: Array) -> Array:
            scales = np.abs(means) + 1e-3 * self.sizes[self.runs[number].columns]
            return np.asarray(
                (np.abs(changes) / scales[:, None]).max(axis=0, initial=0.0) / self.shares[which]
            )

        # A nudge that was enlarged at other constants may be far too large at these, or even leave no solution.
        is_enlarged = self.least_sizes[number, moving] > np.abs(arguments[moving])
        if is_enlarged.any():
            outgrown = moving[is_enlarged & ~(strength(changes, moving) < _STRONG)]
            if len(outgrown):
                self.least_sizes[number, outgrown] = 0.0
                self.checked[number, outgrown] = np.inf
                return self._linearised(number, arguments, moving)

        slopes = changes / nudges
        if self.solver.switches.may_slide:
            slopes = self._without_chatter(number, arguments, moving, sizes, slopes)
        doubtful = np.flatnonzero(sizes < 0.01 * self.checked[number, moving])
        if not len(doubtful) or not np.isfinite(changes).all():
            return means, slopes
        self.checked[number, moving[doubtful]] = sizes[doubtful]

        strengths = strength(changes[:, doubtful], moving[doubtful])
        for _ in range(_MOST_ENLARGEMENTS):
            doubtful, strengths = doubtful[strengths < _FAINT], strengths[strengths < _FAINT]
            if not len(doubtful):
                break
            sizes[doubtful] *= 1e-2 / np.maximum(strengths, 1e-8)
            _, changes, nudges = self._differences(number, arguments, moving[doubtful], sizes[doubtful])
            strengths = strength(changes, moving[doubtful])
            shown = (strengths >= _FAINT) & (strengths < _STRONG)
            slopes[:, doubtful[shown]] = changes[:, shown] / nudges[shown]
            self.least_sizes[number, moving[doubtful[shown]]] = sizes[doubtful[shown]]
        return means, slopes

    def _without_chatter(
        self, number: int, arguments: Array, moving: Array, sizes: Array, slopes: Array
    ) -> Array:
        """Return the slopes that a larger nudge confirms, and 0 for those that no nudge does.

        A state that is held at a switch chatters around it, and any nudge changes that chatter.
        """
        slopes = slopes.copy()
        doubtful = np.arange(len(moving))
        for factor in _CONFIRMING:
            _, changes, nudges = self._differences(
                number, arguments, moving[doubtful], factor * sizes[doubtful]
            )
            before, after = slopes[:, doubtful], changes / nudges
            differs = np.linalg.norm(after - before, axis=0) > 0.5 * np.linalg.norm(before, axis=0)
            doubtful = doubtful[differs]
            if not len(doubtful):
                return slopes
            slopes[:, doubtful] = after[:, differs]
        slopes[:, doubtful] = 0.0
        return slopes

    def _differences(
        self, number: int, arguments: Array, moving: Array, sizes: Array
    ) -> tuple[Array, Array, Array]:
        lanes = np.repeat(arguments[:, None], 1 + len(moving), axis=1)
        own = moving, 1 + np.arange(len(moving))
        lanes[own] += self.shares[moving] * sizes
        nudges = lanes[own] - arguments[moving]
        if self._is_central:
            lanes = np.hstack([lanes, 2 * lanes[:, :1] - lanes[:, 1:]])
        values = self._lanes(self.runs[number], lanes)
        changes = values[:, 1 : 1 + len(moving)] - values[:, :1]
        if self._is_central:
            changes = (changes + values[:, :1] - values[:, 1 + len(moving) :]) / 2
        return values[:, 0], changes, nudges

    def _lanes(self, one: _Run, lanes: Array) -> Array:
        """The values `(values, lanes)`. Lanes whose lags differ cannot share their steps."""
        if not self.lagged:
            return self._values(one, one.schedule, one.timeline, lanes)
        lags = np.maximum(run(self.lags, np.ascontiguousarray(lanes[: self.n_constants])), 0.0)
        values = np.full((len(one.places), lanes.shape[1]), np.nan)
        for own in {tuple(column) for column in lags.T.tolist() if np.isfinite(column).all()}:
            schedule = one.schedule.delayed(dict(zip(self.lagged, own, strict=True)))
            alike = (np.array(own) == lags.T).all(axis=1)
            values[:, alike] = self._values(one, schedule, Timeline.of(schedule, one.times), lanes[:, alike])
        return values

    def _states(self, one: _Run, schedule: Schedule, timeline: Timeline, lanes: Array) -> Array:
        """The states `(rows, states, lanes)`. A lane that differs in no acting argument gets those of the first."""
        acting = lanes[self.acting[one.number]]
        is_own = (acting != acting[:, :1]).any(axis=0)
        is_own[0] = True
        own = lanes[:, is_own]
        constants = own[self.slots]
        starts = self.starts(one.number, own)
        if schedule.period is not None:
            starts = self.solver.steady_state(constants, starts, schedule.period, self.unused)
        states, _ = self.solver.solve(constants, starts, timeline)
        return states if is_own.all() else states[..., (np.cumsum(is_own) - 1) * is_own]

    def _values(self, one: _Run, schedule: Schedule, timeline: Timeline, lanes: Array) -> Array:
        self._runs_done += 1
        constants = lanes[: self.n_constants]
        states = self._states(one, schedule, timeline, lanes)
        rows = np.where(one.is_early, timeline.before[one.places], timeline.after[one.places])
        values = states[rows, one.columns]
        count = lanes.shape[1]

        def variables(at: Array) -> Array:
            inputs = np.repeat(timeline.inputs[at].T, count, axis=1)
            return np.vstack([states[at].transpose(1, 0, 2).reshape(self.n_states, -1), inputs])

        observed = np.flatnonzero(self.observed[one.columns] >= 0)
        for first in range(0, len(observed), _BLOCK):
            block = observed[first : first + _BLOCK]
            now, then = rows[block], timeline.after[one.previous[block]]
            points = np.vstack([variables(now), variables(then), np.tile(constants, len(now))])
            columns = run(self.observations, np.ascontiguousarray(points)).reshape(-1, len(now), count)
            values[block] = columns[self.observed[one.columns[block]], np.arange(len(now))]
        return np.asarray(values)
