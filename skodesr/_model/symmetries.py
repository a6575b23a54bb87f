"""The scales of hidden states that no data can fix, which are the scaling symmetries of a system.

If h → s·h can be undone by c → s^v·c for each unknown c, then the scale of h is arbitrary. The power of s that an
expression takes is its *degree*. By dimensional analysis, the exponents v solve linear equations: the terms of a sum
have one degree, a function's argument has the degree 0, and a state has the degree of its rate and of its start.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space, qr

from skodesr._compiled import Array
from skodesr._expressions.operators import (
    ABS,
    ADD,
    CONSTANT,
    INCREASE,
    MAX,
    MIN,
    MUL,
    NUMBER,
    POW,
    SIGN,
    VARIABLE,
)
from skodesr._expressions.tree import Expr
from skodesr._model.dynamics import Dynamics
from skodesr._model.model import Model


class Symmetries(NamedTuple):
    """The power of each arbitrary scale that each unknown and each state takes."""

    unknowns: Array  # (unknowns, scales)
    states: Array  # (states, scales)

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of arbitrary scales."""
        return int(self.states.shape[1])

    @classmethod
    def of(cls, model: Model, dynamics: Dynamics, slots: Array, n_unknowns: int) -> "Symmetries":
        """Return the symmetries of a model's `dynamics`, which must have no random effects.

        `slots` says which unknown each constant of the dynamics is.
        """
        n_states = len(dynamics.equations)
        no_symmetries = cls(np.zeros((n_unknowns, 0)), np.zeros((n_states, 0)))
        fixed = _states_of_fixed_scale(model, n_states)
        if len(fixed) == n_states:
            return no_symmetries

        analysis = _DimensionalAnalysis(n_unknowns, n_states, iter(slots.tolist()))
        for state in fixed:
            analysis.fix_scale(state)
        for state, rate in enumerate(dynamics.equations):
            analysis.match_state(state, rate)
        for state, formula in dynamics.start_formulas.items():
            analysis.match_state(state, formula)

        solutions = null_space(np.array(analysis.conditions), 1e-9)
        if not solutions[n_unknowns:].round(9).any():
            return no_symmetries
        powers = _one_scale_per_state(solutions, n_unknowns)
        return cls(powers[:n_unknowns], powers[n_unknowns:])

    def pivots(self, merits: Array) -> list[int]:
        """Return unknowns of high merit that fix all scales if they are held. Gaussian elimination finds them."""
        powers = self.unknowns.copy()
        pivots = []
        for scale in range(self.count):
            is_moved = np.abs(powers[:, scale]) > 1e-6
            if not is_moved.any():
                continue
            pivot = int(np.argmax(np.where(is_moved, merits, -np.inf)))
            pivots.append(pivot)
            pivot_row = powers[pivot] / powers[pivot, scale]
            powers -= np.outer(powers[:, scale], pivot_row)
        return pivots


def _states_of_fixed_scale(model: Model, n_states: int) -> list[int]:
    """Return the states that are measured, that have a known start other than 0, or that stand in a total."""
    fixed = []
    for i in range(n_states):
        is_measured = i < len(model.likelihoods)
        has_known_size = model.starts.get(i, 0.0) != 0
        is_in_total = model.laws is not None and model.laws[:, i].any()
        if is_measured or has_known_size or is_in_total:
            fixed.append(i)
    return fixed


def _one_scale_per_state(solutions: Array, n_unknowns: int) -> Array:
    """Return the basis of the `solutions` in which each scale belongs to one state, which takes it to the power 1."""
    triangle, order = qr(solutions[n_unknowns:].T, mode="r", pivoting=True)
    rank = (np.abs(triangle.diagonal()) > 1e-9).sum()
    owners = np.sort(order[:rank])
    powers = solutions @ np.linalg.pinv(solutions[n_unknowns + owners])
    return np.asarray(powers.round(9))


class _DimensionalAnalysis:
    """Collects the linear conditions on the exponents of the unknowns and the states, in that order.

    A degree is a vector that holds a weight for each of those exponents. Each of the `conditions` is a degree that
    must be 0. Expressions must be passed in the order in which the `slots` number their constants.
    """

    def __init__(self, n_unknowns: int, n_states: int, slots: Iterator[int]) -> None:
        identity = np.eye(n_unknowns + n_states)
        self.unknown_degrees = identity[:n_unknowns]
        self.state_degrees = identity[n_unknowns:]
        self.zero = np.zeros(len(identity))
        self.slots = slots
        self.conditions: list[Array] = []

    def fix_scale(self, state: int) -> None:
        """Require a state to have the degree 0."""
        self.conditions.append(self.state_degrees[state])

    def match_state(self, state: int, expr: Expr) -> None:
        """Require an expression to have the degree of a state. The number 0 has any degree."""
        if expr.form != "0":
            degree = self._degree(expr)
            self.conditions.append(degree - self.state_degrees[state])

    def _degree(self, node: Expr) -> Array:
        """Return the degree of an expression, and collect the conditions under which it has one."""
        if node.op == CONSTANT:
            return np.asarray(self.unknown_degrees[next(self.slots)])
        if node.op == VARIABLE and node.value < len(self.state_degrees):
            return np.asarray(self.state_degrees[int(node.value)])
        if not node.args:
            return self.zero

        degrees = [self._degree(arg) for arg in node.args if arg.form != "0"]
        if node.op in (MUL, ABS, INCREASE):
            return sum(degrees, self.zero)
        if node.op in (ADD, MIN, MAX):
            first, *others = degrees
            self.conditions += [other - first for other in others]
            return first
        if node.op == POW and node.args[1].op == NUMBER:
            return node.args[1].value * degrees[0]
        if node.op != SIGN:  # A sign is the same at every scale of its argument.
            self.conditions += degrees
        return self.zero
