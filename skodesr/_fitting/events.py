"""Sweeps of the systems that the compiled ones cannot take alone.

Lags, infusions and switches. Steps end at each time at which such an input changes. Where an unknown moves those
    times, one more sweep gives its sensitivities by a difference.
Steady states. A run starts at the x that a dosing interval brings back, Φ(x) = x, found by Newton's method. Its
    sensitivities by the unknowns c are (I - ∂Φ/∂x)⁻¹ ∂Φ/∂c.
Outputs. They are computed from the states afterwards, with sensitivities by the chain rule.
"""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT, PARAMETER, SIGN, VARIABLE
from skodesr._expressions.program import Program, run_with_slopes, to_program
from skodesr._expressions.tree import (
    Expr,
    System,
    constant,
    parameter,
    replaced,
    variable,
    variables_of,
    walk,
)
from skodesr._fitting.grid_dosing import GridDosing
from skodesr._fitting.nodes import Corners, LaidSteps, Nodes, at_nodes
from skodesr._fitting.steady_state import settled_by_newton, unused_states
from skodesr._fitting.steppers import sweep
from skodesr._model.dynamics import Dynamics, with_increases

_NUDGE = 1e-7  # of a run's length
_NEVER = 1e100  # A lag that is longer acts no later.


class _Function:
    """An expression with numbered constants, as a function of `width` variables and of all the constants.

    Only the variables for which `is_moving` holds get a derivative.
    """

    def __init__(self, expr: Expr, width: int, is_moving: Callable[[int], bool] = lambda _: True) -> None:
        slots: list[int] = []

        def opened(node: Expr) -> Expr | None:
            if node.op == PARAMETER:
                slots.append(width + int(node.value))
                return constant()
            if node.op == VARIABLE and is_moving(int(node.value)):
                slots.append(int(node.value))
                return Expr(ADD, (node, constant(0.0)))
            return None

        self.program = to_program([replaced(expr, opened)])
        self.width = width
        self.slots = np.array(slots, np.int64)

    def __call__(self, points: Array, constants: Array) -> tuple[Array, Array]:
        """Its values, and its derivatives `(variables + constants, points)`."""
        unknowns = np.append(np.zeros(self.width), constants)[None]
        values, derivatives = run_with_slopes(self.program, np.array(points, order="C"), self.slots, unknowns)
        return values[0, 0], derivatives[0, :, 0]


class Swept(NamedTuple):
    states: Array
    sensitivities: Array
    inputs: Array  # at the nodes, as they act
    # For each output: its derivatives `(2, nodes, states, segments)` by the states there and at the previous row.
    partials: dict[int, Array]


def _is_switch(node: Expr, n_states: int) -> bool:
    """Whether it is a sign that inputs or time turn at a threshold."""
    if node.op != SIGN or "add(" not in node.form:
        return False
    return all(k >= n_states for k in variables_of(node))


def has_events(dynamics: Dynamics, n_states: int) -> bool:
    """Say whether the system has outputs, lags or switches."""
    if dynamics.outputs or dynamics.lags:
        return True
    # The look at the text spares most rates the walk.
    with_signs = (rate for rate in dynamics.equations if "sign(" in rate.form)
    return any(_is_switch(node, n_states) for rate in with_signs for node in walk(rate))


def _numbered(dynamics: Dynamics) -> Dynamics:
    """With parameter k in the place of its k-th constant."""
    numbers = count()

    def numbered(expr: Expr) -> Expr:
        return replaced(expr, lambda node: parameter(next(numbers)) if node.op == CONSTANT else None)

    equations = tuple(map(numbered, dynamics.equations))
    start_formulas = {i: numbered(formula) for i, formula in dynamics.start_formulas.items()}
    lags = {k: numbered(lag) for k, lag in dynamics.lags.items()}
    return Dynamics(equations, dynamics.outputs, lags, start_formulas)


class EventSweeper:
    """The first `n_states` of the `dynamics` are the model's, and the others are effects."""

    def __init__(self, dynamics: Dynamics, n_states: int, dosing: GridDosing, newton: float | None) -> None:
        self.dosing = dosing
        self.data = data = dosing.data
        self.grid = grid = dosing.grid
        self.newton = newton
        self.n = n = len(dynamics.equations)
        width = n + data.u.shape[1]
        numbered = _numbered(dynamics)

        self.lags = {k: _Function(lag, n) for k, lag in numbered.lags.items()}
        self.outputs = {
            i: _Function(with_increases(formula, width), 2 * width, lambda k: k % width < n)
            for i, formula in numbered.output_formulas.items()
        }
        self.previous = {
            i: grid.previous(slice(None) if data.collected is None else data.collected[:, i])
            for i in self.outputs
        }
        self.switches: list[_Function] = []
        self.rates, self.slots = self._with_switches_as_inputs(numbered.rates, n_states, width)
        self.program = to_program(self.rates)
        self.unused = unused_states(dynamics.rates)
        self.steady_runs = dosing.steady_runs
        self.courses = {k: dosing.corners(k, k in self.lags) for k in {*self.lags, *dosing.infused}}

    def _with_switches_as_inputs(self, rates: System, n_states: int, width: int) -> tuple[System, Array]:
        """The rates with a further input for each switch, and the number of each constant that is left in them."""
        slots: list[int] = []

        def as_input(node: Expr) -> Expr | None:
            if not _is_switch(node, n_states):
                return None
            argument = replaced(node.args[0], as_input)
            place = width + len(self.switches)
            self.switches.append(_Function(argument, place, lambda k: k < self.n))
            return variable(place)

        def as_constant(node: Expr) -> Expr | None:
            if node.op != PARAMETER:
                return None
            slots.append(int(node.value))
            return constant()

        opened = tuple(replaced(replaced(rate, as_input), as_constant) for rate in rates)
        return opened, np.array(slots, np.int64)

    def swept(self, constants: Array, starts: Array) -> Swept:
        """From the true `starts` of the segments. There is a column of sensitivities for each of the `constants`."""
        n = self.n
        self.program.values[self.program.free] = constants[self.slots]
        run_starts = starts[:, self.grid.firsts[:-1]]
        states, by_rates, inputs = self._sweep(self.program, starts, constants, run_starts)
        sensitivities = np.zeros((len(states), n, n + len(constants), starts.shape[1]))
        sensitivities[:, :, np.append(np.arange(n), n + self.slots)] = by_rates

        without_sensitivities = self.program._replace(free=self.program.free[:0])
        for column, nudge in self._nudges(constants, run_starts).items():
            moved = np.append(np.zeros(n), constants)
            moved[column] += nudge
            later = self._sweep(without_sensitivities, starts, moved[n:], run_starts + moved[:n, None])[0]
            sensitivities[:, :, column] += (later - states) / nudge
        partials = {i: self._write_output(i, constants, states, sensitivities, inputs) for i in self.outputs}
        return Swept(states, sensitivities, inputs, partials)

    def _nudges(self, constants: Array, run_starts: Array) -> dict[int, float]:
        """For each effect and constant that moves a time. A lag shrinks, so that no dose passes a measurement."""
        nudges = {}
        for lag in self.lags.values():
            values, derivatives = lag(run_starts, constants)
            sign = -1 if values.min() > 2 * _NUDGE else 1
            for k in np.flatnonzero(derivatives.any(axis=1)).tolist():
                nudges[k] = _NUDGE / max(derivatives[k], key=abs) * sign
        nodes = self.dosing.nodes
        for switch in self.switches:
            values, derivatives = switch(np.vstack([run_starts[:, nodes.run], nodes.inputs.T]), constants)
            derivatives = np.delete(derivatives, range(self.n, switch.width), axis=0)
            derivatives = np.nan_to_num(derivatives, posinf=0, neginf=0)
            for k in np.flatnonzero(derivatives.any(axis=1)).tolist():
                nudges[k] = _NUDGE * (np.ptp(values) or 1.0) / np.abs(derivatives[k]).max()
            nodes = nodes._replace(inputs=np.column_stack([nodes.inputs, np.sign(values)]))
        return nudges

    def _with_events(
        self, nodes: Nodes, courses: dict[int, Corners], timing: Array, run_starts: Array
    ) -> LaidSteps:
        """The steps and the inputs with a node at each event, and where the given `nodes` are among those."""
        for k, corners in courses.items():
            lags = np.zeros(run_starts.shape[1])
            if k in self.lags:
                lags = np.fmax(self.lags[k](run_starts, timing)[0], 0.0).clip(max=_NEVER)
            # The grid already holds the boluses of an input that acts at once.
            is_whole_course = k in self.lags or courses is not self.courses
            nodes = nodes.with_course(k, corners, lags, is_whole_course)
        for switch in self.switches:
            nodes = nodes.with_sign(switch(np.vstack([run_starts[:, nodes.run], nodes.inputs.T]), timing)[0])
        return nodes.laid()

    def _sweep(self, program: Program, starts: Array, timing: Array, run_starts: Array) -> list[Array]:
        """The states, their sensitivities and the inputs at the nodes of the grid.

        The times of events follow from the constants `timing`, and from the effects among the `run_starts`.
        """
        sizes, inputs, places = self.grid.sizes, self.grid.inputs, None
        if self.lags or self.switches:
            sizes, inputs, places = self._with_events(self.dosing.nodes, self.courses, timing, run_starts)
        elif self.courses:
            sizes, inputs, places = self.dosing.with_infusions

        lanes = self.grid.firsts[self.steady_runs]
        if len(lanes):
            starts = starts.copy()
            steady, by_steady = self._steady(
                program, starts[:, lanes].T, timing, run_starts[:, self.steady_runs]
            )
            starts[:, lanes] = steady.T
        parts = [*sweep(program, sizes, starts, inputs, self.newton), inputs]
        if places is not None:
            parts = [at_nodes(part, places) for part in parts]
        if len(lanes):
            sensitivities = parts[1]
            through_start = np.einsum("tijl,ljq->tiql", sensitivities[:, :, : self.n][..., lanes], by_steady)
            sensitivities[:, :, : self.n, lanes] = 0.0
            sensitivities[..., lanes] += through_start
        return parts

    def _steady(
        self, program: Program, first: Array, timing: Array, run_starts: Array
    ) -> tuple[Array, Array]:
        """The steady states `(runs, states)`, and their sensitivities. What no interval changes stays at `first`."""
        if self.lags or self.switches:
            sizes, inputs, _ = self._with_events(*self.dosing.period, timing, run_starts)
        else:
            sizes, inputs, _ = self.dosing.period_with_doses
        by_first = np.tile(np.eye(self.n, self.n + len(program.free)), (len(first), 1, 1))
        by_period = by_first

        def after_period(x: Array) -> tuple[Array, Array]:
            nonlocal by_period
            states, sensitivities = sweep(program, sizes, np.ascontiguousarray(x.T), inputs, self.newton)
            by_period = sensitivities[-1].transpose(2, 0, 1)
            return states[-1].T, by_period[..., : self.n]

        steady, solve = settled_by_newton(after_period, first, self.unused, np.ones(self.n))
        by_constants = by_period.copy()
        by_constants[..., : self.n] = 0.0
        return steady, solve(by_constants, by_first)

    def _write_output(
        self, i: int, constants: Array, states: Array, sensitivities: Array, inputs: Array
    ) -> Array:
        """Put an output into its place among the `states` and the `sensitivities`, and return its partials."""
        nodes, n, lanes = states.shape
        now = np.concatenate([states, inputs[:, : self.data.u.shape[1]]], axis=1).transpose(1, 0, 2)
        before = now[:, self.previous[i], np.arange(lanes)]
        width = len(now)
        values, partials = self.outputs[i](np.concatenate([now, before]).reshape(2 * width, -1), constants)

        # An output needs a value only where it was measured.
        is_needed = self.grid.measured[:, i].ravel()
        values = np.where(np.isfinite(values) | is_needed, values, 0.0).reshape(nodes, lanes)
        partials = np.nan_to_num(partials, posinf=0, neginf=0).reshape(-1, nodes, lanes)
        by_states = np.array([partials[:n], partials[width : width + n]]).transpose(0, 2, 1, 3)
        changes = self.output_changes(i, by_states, sensitivities)
        changes[:, n:] += partials[2 * width :].transpose(1, 0, 2)

        # The first node of a later segment holds that segment's start, which the gap before it is measured from.
        firsts = self.grid.firsts[:-1]
        states[1:, i] = values[1:]
        states[0, i, firsts] = values[0, firsts]
        sensitivities[1:, i] = changes[1:]
        sensitivities[0, i][:, firsts] = changes[0][:, firsts]
        return np.asarray(by_states)

    def output_changes(self, i: int, partials: Array, changes: Array) -> Array:
        """Of the output `i`, for those `changes` `(nodes, states, columns, segments)` of the states."""
        total = np.einsum("tjl,tjql->tql", partials[0], changes)
        if partials[1].any():
            earlier = changes[self.previous[i], :, :, np.arange(changes.shape[-1])]
            total += np.einsum("tjl,tljq->tql", partials[1], earlier)
        return np.asarray(total)
