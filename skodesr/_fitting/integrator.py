"""Adaptive integration of one trajectory, with a budget of steps instead of a clock."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy.integrate import RK45, Radau

from skodesr._compiled import Array, kernel
from skodesr._data.schedule import IMPULSE, Schedule
from skodesr._expressions.marks import lags_in, observed_in, with_increases, without_lags
from skodesr._expressions.operators import OBSERVED, SIGN
from skodesr._expressions.program import Program, at_point, evaluate, to_program
from skodesr._expressions.tree import System, variables_of

FINISHED, DIVERGED, OUT_OF_STEPS = range(3)
_EXPLICIT_STEPS = 500_000
_IMPLICIT_STEPS = 3_000
_MOST_NEWTON_STEPS, _LEAK = 20, 1e-8  # for a steady state
_SLIDING = 2e-5  # of the whole time

# Dormand and Prince's pair of orders 5 and 4. The last stage of a step is the first of the next.
_STAGES, _NODES = np.vstack([np.pad(RK45.A[1:], ((0, 0), (0, 1))), RK45.B]), np.append(RK45.C[1:], 1.0)
_ERROR, _DENSE = RK45.E.copy(), RK45.P.copy()


def integrate(
    system: System,
    start: Array,
    t: Array,
    scale: Array,
    rtol: float = 1e-9,
    effort: float = 1.0,
    inputs: Schedule | None = None,
) -> tuple[Array, int]:
    """States `(times, states)` from `start` at `t[0]`, NaN where not reached, and how it ended.

    `t` runs in one direction and may repeat. `scale` is the typical size of each variable, and `effort`
    scales the budget of steps. The state at the time of a dose is the one after it, but `start` is before it.
    A steady state replaces the `start`. An observed column's increase is that since the previous one of the times.
    """
    lags, observed = lags_in(system), observed_in(system)
    if not (lags or observed or (inputs and inputs.period)):
        return _through_doses(system, start, t, scale, rtol, effort, inputs)
    n, t = len(system), np.asarray(t, np.float64)
    if inputs is not None and lags:
        values = evaluate(list(lags.values()), np.reshape(start, (n, 1)))[:, 0].clip(0)
        inputs = inputs.delayed({k - n: value for k, value in zip(lags, values.tolist(), strict=True)})
    if inputs is not None and inputs.period is not None:
        start, t = (
            _steady_state(system, start, scale, effort, inputs.period),
            np.append(inputs.steady_time, t),
        )
    states, status = _through_doses(system, start, t, scale, rtol, effort, inputs)
    if observed:
        way = 1 if t[-1] >= t[0] else -1
        earlier = np.searchsorted(way * t, way * t - 1e-12 * np.abs(t).max()) - 1
        now = np.hstack([states, np.zeros((len(t), 0)) if inputs is None else inputs.at(t)]).T
        points = np.vstack([now, now[:, np.where(earlier < 0, np.arange(len(t)), earlier)]])
        states[:, list(observed)] = evaluate(
            [with_increases(g, len(now)) for g in observed.values()], points
        ).T
    return states[bool(inputs and inputs.period) :], status


def unused_states(system: System) -> Array:
    """A mask of those on which no rate depends, such as a running total."""
    used = {k for rate in without_lags(system) if rate.op != OBSERVED for k in variables_of(rate)}
    return np.array([i not in used for i in range(len(system))])


def settled_by_newton(
    period: Callable[[Array], tuple[Array, Array]], first: Array, unused: Array, sizes: Array
) -> tuple[Array, Callable[[Array, Array], Array]]:
    """The states `(runs, states)` that a `period` brings back. It gives their ends Φ, and the slopes M of those.

    The equation is Φ(x) - x = ε (x - first), so that a conserved total keeps its first value, as `unused` states do.
    Also returns the function from slopes of Φ and of `first` by anything else to those of x.
    """
    x, used, identity = first.copy(), ~unused[:, None], np.eye(len(unused))
    for _ in range(_MOST_NEWTON_STEPS):
        ends, slopes = period(x)
        if not np.isfinite(slopes.sum() + ends.sum()):
            return np.nan * x, lambda _, by_first: np.nan * by_first
        matrix = _LEAK * identity + used * (identity - slopes)
        step = np.linalg.solve(matrix, used * (ends - x)[..., None] - _LEAK * (x - first)[..., None])[..., 0]
        # A stride beyond all that the states have been is cut short, as for a drug that saturates.
        x = (
            x
            + step
            / np.maximum(np.abs(step) / (30 * (np.abs(ends) + np.abs(x) + sizes)), 1.0).max(axis=1)[:, None]
        )
        if (np.abs(step) < 1e-7 * (np.abs(x) + 1e-3 * sizes)).all():
            return x, lambda by_period, by_first: np.linalg.solve(matrix, used * by_period + _LEAK * by_first)  # noqa: B023
    return np.nan * x, lambda _, by_first: np.nan * by_first


def _steady_state(system: System, start: Array, scale: Array, effort: float, period: Schedule) -> Array:
    """Just before a dose."""
    t, sizes = period.times[[0, -1]], scale[: len(system)]

    def ends(x: Array) -> tuple[Array, Array]:
        nudges = 1e-5 * (np.abs(x[0]) + sizes)
        paths = [
            _through_doses(system, row, t, scale, 1e-11, effort, period)[0][-1]
            for row in (x[0], *(x + np.diag(nudges)))
        ]
        return paths[0][None], ((np.array(paths[1:]) - paths[0]).T / nudges)[None]

    return np.asarray(settled_by_newton(ends, np.array([start], float), unused_states(system), sizes)[0][0])


def _through_doses(
    system: System, start: Array, t: Array, scale: Array, rtol: float, effort: float, inputs: Schedule | None
) -> tuple[Array, int]:
    program, start, t = to_program(system), np.array(start, np.float64), np.array(t, np.float64)
    if inputs is None or not len(inputs.doses):
        return _between_doses(program, start, t, scale, rtol, effort, inputs)
    way, times = (1 if t[-1] >= t[0] else -1), inputs.doses[:, 0]
    due = (t[0] <= times) & (times <= t[-1]) if way > 0 else (t[-1] < times) & (times < t[0])
    states, now, done = np.full((len(t), len(start)), np.nan), t[0], 0
    width = way * IMPULSE * (np.ptp(t) or 1.0)
    for time, *amounts in [*inputs.doses[due][::way], [t[-1]]]:
        end = int((t < time).sum() if way > 0 else (t >= time).sum()) if amounts else len(t)
        piece = np.concatenate([[now], t[done:end], [time]])
        path, status = _between_doses(program, start, piece, scale, rtol, effort, inputs)
        states[done:end], start, now, done = path[1:-1], path[-1].copy(), time, end
        if status != FINISHED:
            break
        if amounts:
            pulse = inputs.at(np.full(3, time)) + np.outer([0, 1, 0], amounts) / abs(width)
            atol = 1e-3 * rtol * scale[: len(start)]
            start = dormand_prince(program, start, width * np.arange(3), pulse, rtol, atol, 1000, np.inf)[0][
                -1
            ]
    return states, status


def _between_doses(
    program: Program,
    start: Array,
    t: Array,
    scale: Array,
    rtol: float,
    effort: float,
    inputs: Schedule | None,
) -> tuple[Array, int]:
    u, rows = np.empty((len(t), 0)), None
    if inputs is not None and inputs.values.size:  # every corner of an input ends a step
        (t, u, *_), rows = inputs.along(t)
    t -= t[0]
    sizes = [min(abs(x) or size, size) for x, size in zip(start.tolist(), scale.tolist(), strict=False)]
    atol = np.array([1e-3 * rtol * size + 1e-300 for size in sizes])
    states, status = dormand_prince(
        program, start, t, u, rtol, atol, int(effort * _EXPLICIT_STEPS) + 2 * len(t), np.inf
    )
    if status == OUT_OF_STEPS:
        # A solver must not stride over a step of an input, so each piece between two has its own.
        done, stepping = int(np.isfinite(states[:, 0]).sum()) - 1, (np.diff(t) == 0) & (u.size > 0)
        ends: list[int] = np.flatnonzero(stepping).tolist()
        for first, last in pairwise([done, *(end + 1 for end in ends if end >= done), len(t)]):
            if first > done:
                states[first] = states[first - 1]
            piece = slice(first, last)
            status = _finish_stiff(
                program, t[piece], u[piece], states[piece], atol, int(effort * _IMPLICIT_STEPS)
            )
            if status != FINISHED:
                break
    return states if rows is None else states[rows], status


def _finish_stiff(program: Program, t: Array, u: Array, states: Array, atol: Array, max_steps: int) -> int:
    """Fill the rest of `states` by an implicit method, for systems whose stiffness used up the steps."""
    registers, elapsed, columns = program.values.copy(), np.abs(t), np.array(u.T, order="C")

    def field(now: float, x: Array) -> Array:
        at_point(program.code, np.append(x, [np.interp(abs(now), elapsed, c) for c in columns]), registers)
        return np.asarray(registers[program.outputs])

    if (done := int(np.isfinite(states[:, 0]).sum())) == len(t):
        return FINISHED
    with np.errstate(all="ignore"):
        solver = Radau(field, t[done - 1], states[done - 1], t[-1], rtol=1e-6, atol=1e3 * atol)
        for _ in range(max_steps):
            try:
                solver.step()
            except ValueError:  # SciPy refuses to factorise a Jacobian that is not finite
                return DIVERGED
            if solver.status == "failed":
                return DIVERGED
            reached = int(np.searchsorted(elapsed, abs(solver.t), side="right"))
            states[done:reached] = solver.dense_output()(t[done:reached]).T
            done = reached
            if done == len(t):
                return FINISHED
    return OUT_OF_STEPS


@kernel
def dormand_prince(
    program: Program, start: Array, t: Array, u: Array, rtol: float, atol: Array, max_steps: int, bound: float
) -> tuple[Array, int]:
    """Like `integrate`, explicit steps only, with inputs `u` at the times `t`.

    A state beyond `bound` counts as divergence.
    """
    n, code, outputs, row = len(start), program.code, program.outputs, 0
    states, registers, rates = np.full((len(t), n), np.nan), program.values.copy(), np.zeros((7, n))
    x, trial = start.copy(), np.empty(n + u.shape[1])
    now, size = t[0], 1e-2 * abs(t[-1] - t[0])
    # Where a sign holds a state at a jump, as friction does, no step meets the tolerance. Short ones slide along it.
    shortest = _SLIDING * abs(t[-1] - t[0]) if (code[:, 0] == SIGN).any() else 0.0
    for _ in range(max_steps):
        while row < len(t) and t[row] == now:
            for i in range(n):
                states[row, i] = x[i]
            if row == 0 or (u.shape[1] and t[row - 1] == now):  # the start, or the far side of a step
                for i in range(len(trial)):
                    trial[i] = x[i] if i < n else u[row, i - n]
                at_point(code, trial, registers)
                for i in range(n):
                    rates[0, i] = registers[outputs[i]]
            row += 1
        if row == len(t):
            return states, FINISHED
        goal = t[row] if u.shape[1] else t[-1]  # inputs have a corner at each time
        lands = size >= abs(goal - now)
        h = goal - now if lands else np.copysign(size, goal - now)
        for stage in range(6):
            for i in range(n):
                change = 0.0
                for k in range(stage + 1):
                    change += _STAGES[stage, k] * rates[k, i]
                trial[i] = x[i] + h * change
            for k in range(u.shape[1]):
                share = (now + _NODES[stage] * h - t[row - 1]) / (t[row] - t[row - 1])
                trial[n + k] = u[row - 1, k] + share * (u[row, k] - u[row - 1, k])
            at_point(code, trial, registers)
            for i in range(n):
                rates[stage + 1, i] = registers[outputs[i]]
        error = 0.0
        for i in range(n):
            change = 0.0
            for k in range(7):
                change += _ERROR[k] * rates[k, i]
            error += (h * change / (atol[i] + rtol * max(abs(x[i]), abs(trial[i])))) ** 2 / n
        if error <= 1 or (size <= shortest and error < np.inf):
            after = goal if lands else now + h
            while (after - t[row]) * h > 0:  # times within the step are interpolated
                s = (t[row] - now) / h
                for i in range(n):
                    change = 0.0
                    for k in range(7):
                        change += rates[k, i] * (
                            _DENSE[k, 0] + s * (_DENSE[k, 1] + s * (_DENSE[k, 2] + s * _DENSE[k, 3]))
                        )
                    states[row, i] = x[i] + h * s * change
                row += 1
            now = after
            for i in range(n):
                x[i], rates[0, i] = trial[i], rates[6, i]
                if not abs(x[i]) < bound:
                    return states, DIVERGED
            if not lands:
                size *= min(5.0, 0.9 * error**-0.1)
        else:
            size = abs(h) * (max(0.2, 0.9 * error**-0.1) if np.isfinite(error) else 0.2)
        size = max(size, shortest) if np.isfinite(error) else size
        if size <= 1e-15 * abs(now - t[0]) + 1e-300:
            return states, DIVERGED
    return states, OUT_OF_STEPS
