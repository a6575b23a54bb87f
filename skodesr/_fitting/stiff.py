"""The rest of a run that is too stiff for explicit steps, by SciPy's LSODA."""

import threading
import warnings
from itertools import pairwise

import numpy as np
from scipy.integrate import ODEintWarning, odeint

from skodesr._compiled import Array
from skodesr._expressions.program import Program
from skodesr._fitting.dormand_prince import DIVERGED, FINISHED, OUT_OF_STEPS, lane_rates
from skodesr._fitting.timeline import Timeline

_ONE_AT_A_TIME = threading.Lock()  # Older versions of LSODA keep their state in global variables.


class _Stopped(Exception):
    """It ends LSODA from within a call of the rates, which has no other way to do so."""

    def __init__(self, status: int) -> None:
        self.status = status


class StiffSolver:
    """LSODA for the lanes of one system, as dormand_prince.py has them, with a budget of calls of the rates.

    LSODA sees all lanes as one vector. They stand one after another in it, so its Jacobian is banded.
    """

    def __init__(self, program: Program, registers: Array, rtol: float, atol: Array, most_calls: int) -> None:
        self.program = program
        self.registers = registers
        self.rtol = rtol
        self.atol = atol
        self.most_calls = most_calls
        self.calls = 0
        self.n_states = len(program.outputs)
        self.n_lanes = registers.shape[1]
        self._flat_rates = np.empty(self.n_states * self.n_lanes)

    def finish(self, timeline: Timeline, states: Array) -> int:
        """Fill the rows of `states` `(rows, states, lanes)` that are still NaN, and return how the solution ended."""
        last_done = int(np.isfinite(states[:, 0, 0]).sum()) - 1

        # The solver must not stride over a jump of an input, so it starts anew after each.
        jumps = np.flatnonzero(timeline.lengths == 0)
        borders = [last_done, *jumps[jumps > last_done].tolist(), len(states)]
        for first, end in pairwise(borders):
            if first > last_done:
                states[first] = states[first - 1]
            if end - first == 1:
                continue
            t = np.append(0.0, np.cumsum(timeline.lengths[first + 1 : end]))
            try:
                reached = self._solve(states[first], t, timeline.inputs[first:end])
            except _Stopped as stopped:
                return stopped.status
            reached_end = first + 1 + len(reached)
            states[first + 1 : reached_end] = reached
            if reached_end < end:
                return DIVERGED
        return FINISHED

    def _solve(self, start: Array, t: Array, inputs: Array) -> Array:
        """Return the states `(times, states, lanes)` at those of `t[1:]` that LSODA reaches from `start` at time 0."""
        n_inputs = inputs.shape[1]
        point = np.empty((self.n_states + n_inputs, self.n_lanes))
        critical_times = t[1:] if n_inputs else t[-1:]
        bandwidth = None
        if self.n_lanes > 1:  # SciPy 1.17 crawls if the band is wider than the matrix.
            bandwidth = self.n_states - 1

        with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore", category=ODEintWarning):
            path, report = odeint(
                self._rates,
                start.T.ravel(),
                t,
                args=(point, np.abs(t), np.ascontiguousarray(inputs.T)),
                full_output=True,
                ml=bandwidth,
                mu=bandwidth,
                rtol=self.rtol,
                atol=np.tile(self.atol, self.n_lanes),
                tcrit=critical_times,
                mxstep=self.most_calls,
            )
        is_reached = np.abs(report["tcur"]) >= (1 - 1e-9) * np.abs(t[1:])
        count = int(np.logical_and.accumulate(is_reached).sum())
        return np.asarray(path[1 : 1 + count].reshape(count, self.n_lanes, self.n_states).swapaxes(1, 2))

    def _rates(self, x: Array, now: float, point: Array, elapsed: Array, inputs: Array) -> Array:
        """Return the rates of all lanes. The `inputs` belong to the times `elapsed`. `point` is working space."""
        self.calls += 1
        if self.calls > self.most_calls:
            raise _Stopped(OUT_OF_STEPS)
        point[: self.n_states] = x.reshape(-1, self.n_states).T
        for k, values in enumerate(inputs, self.n_states):
            point[k] = np.interp(abs(now), elapsed, values)
        lane_rates(self.program, point, self.registers, self._flat_rates)
        if not np.isfinite(self._flat_rates.sum()):
            raise _Stopped(DIVERGED)
        return self._flat_rates.reshape(self.n_states, -1).T.ravel()
