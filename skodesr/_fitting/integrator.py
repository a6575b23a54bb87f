"""Adaptive integration of one trajectory, with a budget of steps instead of a clock."""

import numpy as np
from scipy.integrate import Radau

from skodesr._compiled import Array, kernel
from skodesr._expressions.program import Program, at_point, to_program
from skodesr._expressions.tree import System

FINISHED, DIVERGED, OUT_OF_STEPS = range(3)
_EXPLICIT_STEPS = 500_000
_IMPLICIT_STEPS = 3_000

# Dormand and Prince's pair of orders 5 and 4. The last stage of a step is the first of the next.
_STAGES = np.array(
    [
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [44 / 45, -56 / 15, 32 / 9, 0, 0, 0],
        [19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729, 0, 0],
        [9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656, 0],
        [35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84],
    ]
)
_ERROR = np.array([71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40])
_NODES = _STAGES.sum(axis=1)

Inputs = tuple[Array, Array]  # sorted times, and values (times, inputs) that are linear between them


def integrate(
    system: System,
    start: Array,
    t: Array,
    scale: Array,
    rtol: float = 1e-9,
    effort: float = 1.0,
    inputs: Inputs | None = None,
) -> tuple[Array, int]:
    """States `(times, states)` from `start` at `t[0]`, NaN where not reached, and how it ended.

    `t` runs in one direction and may repeat. `scale` is the typical size of each variable, and `effort`
    scales the budget of steps.
    """
    program, start, t = to_program(system), np.array(start, np.float64), np.array(t, np.float64)
    u, rows = np.zeros((len(t), 0)), np.arange(len(t))
    if inputs is not None and inputs[1].size:  # every corner of an input ends a step
        times, direction = inputs[0], 1.0 if t[-1] >= t[0] else -1.0
        corners = times[(times > t.min()) & (times < t.max())]
        grid, places = np.unique(direction * np.append(t, corners), return_inverse=True)
        t, rows = direction * grid, places[: len(t)]
        u = np.column_stack([np.interp(t, times, column) for column in inputs[1].T])
    t, scale = t - t[0], scale[: len(start)]
    atol = 1e-3 * rtol * np.where(start != 0, np.minimum(np.abs(start), scale), scale) + 1e-300
    states, status = dormand_prince(
        program, start, t, u, rtol, atol, int(effort * _EXPLICIT_STEPS) + 2 * len(t), np.inf
    )
    if status == OUT_OF_STEPS:
        status = _finish_stiff(program, t, u, states, atol, int(effort * _IMPLICIT_STEPS))
    return states[rows], status


def _finish_stiff(program: Program, t: Array, u: Array, states: Array, atol: Array, max_steps: int) -> int:
    """Fill the rest of `states` by an implicit method, for systems whose stiffness used up the steps."""
    registers, elapsed, columns = np.empty(len(program.code)), np.abs(t), np.array(u.T, order="C")

    def field(now: float, x: Array) -> Array:
        rates = np.empty(len(x))
        at_point(program, np.append(x, [np.interp(abs(now), elapsed, c) for c in columns]), registers, rates)
        return rates

    done = int(np.isfinite(states[:, 0]).sum())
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
    n = len(start)
    states = np.full((len(t), n), np.nan)
    registers, rates = np.empty(len(program.code)), np.empty((7, n))
    x, trial, rate = start.copy(), np.empty(n + u.shape[1]), np.empty(n)
    for i in range(len(trial)):
        trial[i] = x[i] if i < n else u[0, i - n]
    at_point(program, trial, registers, rate)
    for i in range(n):
        rates[0, i] = rate[i]
    now, size, steps = t[0], 1e-3 * abs(t[-1] - t[0]), 0
    for row in range(len(t)):
        while now != t[row]:
            steps += 1
            if steps > max_steps:
                return states, OUT_OF_STEPS
            lands = size >= abs(t[row] - now)
            h = t[row] - now if lands else np.copysign(size, t[row] - now)
            for stage in range(6):
                for i in range(n):
                    change = 0.0
                    for k in range(stage + 1):
                        change += _STAGES[stage, k] * rates[k, i]
                    trial[i] = x[i] + h * change
                for k in range(u.shape[1]):
                    share = (now + _NODES[stage] * h - t[row - 1]) / (t[row] - t[row - 1])
                    trial[n + k] = u[row - 1, k] + share * (u[row, k] - u[row - 1, k])
                at_point(program, trial, registers, rate)
                for i in range(n):
                    rates[stage + 1, i] = rate[i]
            error = 0.0
            for i in range(n):
                change = 0.0
                for k in range(7):
                    change += _ERROR[k] * rates[k, i]
                error += (h * change / (atol[i] + rtol * max(abs(x[i]), abs(trial[i])))) ** 2 / n
            if error <= 1:
                now = t[row] if lands else now + h
                for i in range(n):
                    x[i], rates[0, i] = trial[i], rates[6, i]
                    if not abs(x[i]) < bound:
                        return states, DIVERGED
                if not lands:
                    size *= min(5.0, 0.9 * error**-0.1)
            else:
                size = abs(h) * (max(0.2, 0.9 * error**-0.1) if np.isfinite(error) else 0.2)
            if size <= 1e-15 * abs(now - t[0]) + 1e-300:
                return states, DIVERGED
        for i in range(n):
            states[row, i] = x[i]
    return states, FINISHED
