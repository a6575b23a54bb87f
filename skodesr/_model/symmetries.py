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
from skodesr._expressions.dimensions import Condition, Degree, DimensionalAnalysis, as_matrix
from skodesr._expressions.operators import CONSTANT, VARIABLE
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

        scaling = _Scaling(n_unknowns, n_states, iter(slots.tolist()))
        for state in fixed:
            scaling.conditions.append(Condition(scaling.of_state(state), ()))
        for state, formula in [*enumerate(dynamics.equations), *dynamics.start_formulas.items()]:
            scaling.require(formula, scaling.of_state(state))

        solutions = null_space(scaling.matrix(), 1e-9)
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


class _Scaling(DimensionalAnalysis):
    """Collects the conditions on the exponents of the unknowns and the states, which are numbered in that order.

    Expressions must be passed in the order in which the `slots` number their constants.
    """

    def __init__(self, n_unknowns: int, n_states: int, slots: Iterator[int]) -> None:
        super().__init__()
        self.n_unknowns = n_unknowns
        self.n_states = n_states
        self.slots = slots

    def of_state(self, state: int) -> Degree:
        return {self.n_unknowns + state: 1.0}

    def of_leaf(self, leaf: Expr) -> Degree:
        if leaf.op == CONSTANT:
            return {next(self.slots): 1.0}
        if leaf.op == VARIABLE and leaf.value < self.n_states:
            return self.of_state(int(leaf.value))
        return {}

    def matrix(self) -> Array:
        """Return the conditions as the rows of a matrix, whose product with the exponents must be 0."""
        return as_matrix(self.conditions, self.n_unknowns + self.n_states)
