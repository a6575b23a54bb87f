"""The times at which a program's signs turn, where those depend on inputs and time alone.

A solver must end a step at each, or it could stride over a short pulse. So a timeline gets a row just before such a
time and one just after it. Each stands twice, which makes a solver start anew.
"""

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import CONSTANT, NUMBER, SIGN, VARIABLE
from skodesr._expressions.program import Program, run
from skodesr._fitting.timeline import Timeline

_MARGIN = 1e-10  # The rows lie this share of their interval before and after a switch.


class Switches:
    """The signs of a program whose first variables are its states."""

    def __init__(self, program: Program) -> None:
        self._n_states = len(program.outputs)
        code = program.code
        arguments = np.unique(code[code[:, 0] == SIGN, 1])
        of_states = _depending(code, arguments, (code[:, 0] == VARIABLE) & (code[:, 1] < self._n_states))
        of_constants = _depending(code, arguments, code[:, 0] == CONSTANT)
        self.has_free_times = bool((of_states | of_constants).any())  # Whether a constant can move a switch.
        self.may_slide = bool(of_states.any())  # Whether a state can be held at a switch.
        self._is_fixed = not of_constants[~of_states].any()
        self._program = program._replace(outputs=arguments[~of_states])
        self._last: dict[int, tuple[Timeline, Timeline, Array]] = {}

    def refined(self, timeline: Timeline, registers: Array) -> tuple[Timeline, Array | slice]:
        """Return the timeline with the switches of all lanes, and where its own rows then lie."""
        if not len(self._program.outputs) or not timeline.inputs.size:
            return timeline, slice(None)
        if not self._is_fixed:
            return self._refined(timeline, registers)
        if id(timeline) not in self._last:
            self._last[id(timeline)] = (timeline, *self._refined(timeline, registers[:, :1]))
        _, finer, rows = self._last[id(timeline)]
        return finer, rows

    def _refined(self, timeline: Timeline, registers: Array) -> tuple[Timeline, Array]:
        n_rows = len(timeline.lengths)
        points = np.vstack([np.zeros((self._n_states, n_rows)), timeline.inputs.T])
        found = [self._crossings(points, timeline.lengths, lane) for lane in registers.T]
        intervals, shares = np.unique(np.hstack(found), axis=1)
        margins = np.repeat([-_MARGIN, _MARGIN], 2)
        shares = np.clip(shares[:, None] + margins, _MARGIN, 1 - _MARGIN).ravel()

        # Each row lies a share of the way through the interval that ends with one of the timeline's own.
        ends = np.append(np.arange(n_rows), np.repeat(intervals.astype(int), len(margins)))
        shares = np.append(np.ones(n_rows), shares)
        order = np.lexsort((shares, ends))
        ends, shares = ends[order], shares[order]
        earlier = np.where(np.diff(ends, prepend=-1) == 0, np.roll(shares, 1), 0.0)
        inputs = timeline.inputs[ends]
        inputs = inputs + (1 - shares)[:, None] * (timeline.inputs[ends - 1] - inputs)
        finer = timeline._replace(lengths=(shares - earlier) * timeline.lengths[ends], inputs=inputs)
        return finer, np.flatnonzero(order < n_rows)

    def _crossings(self, points: Array, lengths: Array, values: Array) -> Array:
        """Return the row after each switch, and the share of the way to that row, if the arguments run straight."""
        arguments = run(
            self._program._replace(values=np.ascontiguousarray(values)), np.ascontiguousarray(points)
        )
        before, after = arguments[:, :-1], arguments[:, 1:]
        turns = (np.sign(before) != np.sign(after)) & (lengths[1:] != 0) & np.isfinite(before - after)
        _, intervals = np.nonzero(turns)
        return np.array([intervals + 1, before[turns] / (before - after)[turns]])


def _depending(code: Array, registers: Array, is_source: Array) -> Array:
    """Return whether each of the `registers` is computed from any that `is_source` marks."""
    if not len(registers):
        return np.zeros(0, bool)
    depends = is_source.tolist()
    for i, (op, left, right) in enumerate(code.tolist()):
        if op > NUMBER:
            depends[i] = depends[left] or depends[right]
    return np.array(depends)[registers]
