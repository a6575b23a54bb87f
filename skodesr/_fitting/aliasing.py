"""Waves that are too fast for the rows to show.

On evenly spaced rows a wave has the same values as endlessly many faster ones, its aliases. So a rhythm of 24 hours
that is measured every 4 hours fits exactly as well with a period of 4.8 hours. The one that is meant lies below the
Nyquist frequency: it turns by less than half a cycle from one row to the next.
"""

from collections.abc import Iterator

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import COS, SIN
from skodesr._expressions.program import Program, run_with_slopes, to_program
from skodesr._expressions.tree import Expr, System, variables_of, walk
from skodesr._fitting.guessing import CLOSE

# An aliased optimum is charged so many nats, so that an alias of the best optimum does not count as close to it.
ALIAS_PRICE = 2 * CLOSE


def has_waves(system: System) -> bool:
    """Return whether a constant stands within some sine or cosine."""
    for equation in system:
        # A look at the form is far quicker than a walk through the tree, and rules out most equations.
        if "sin(" not in equation.form and "cos(" not in equation.form:
            continue
        if any(node.op in (SIN, COS) and node.n_constants for node in walk(equation)):
            return True
    return False


class Waves:
    """The sines and cosines of a formula whose arguments hold both a column and a constant.

    `slots` says which unknown each of the formula's constants is, and `x` holds the columns.
    """

    def __init__(self, system: System, slots: Array, x: Array) -> None:
        phases: list[Expr] = []
        phase_slots: list[int] = []
        for phase, first in _phases(system, first=0):
            phases.append(phase)
            phase_slots += slots[first : first + phase.n_constants].tolist()
        self.program: Program | None = None
        if phases:
            self.program = to_program(phases)
        self.slots = np.array(phase_slots, slots.dtype)
        self.x = x

    def are_aliased(self, unknowns: Array) -> Array:
        """Return for each row of `unknowns` whether a wave turns by over half a cycle between the nearest rows."""
        if self.program is None:
            return np.zeros(len(unknowns), bool)
        phases, _ = run_with_slopes(self.program, self.x, self.slots, np.array(unknowns, order="C"))
        turns = np.diff(np.sort(phases, axis=2), axis=2)
        # Replicates have the same phase, and say nothing of the spacing.
        least_turn = turns.min(axis=2, where=turns > 0, initial=np.inf)
        is_too_fast = np.isfinite(least_turn) & (least_turn > np.pi)
        return np.asarray(is_too_fast.any(axis=1))


def _phases(nodes: System, first: int) -> Iterator[tuple[Expr, int]]:
    """Yield the argument of each wave, and the index of its first constant among all the formula's constants.

    The constants of the `nodes` begin at the index `first`.
    """
    for node in nodes:
        if node.op in (SIN, COS) and node.n_constants and variables_of(node):
            (phase,) = node.args
            yield phase, first
        yield from _phases(node.args, first)
        first += node.n_constants
