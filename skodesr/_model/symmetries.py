"""The scales of hidden states that no data can fix.

If h → s·h can be undone by c → s^v·c for each unknown c, then the scale of h is arbitrary. By dimensional analysis,
the exponents v solve linear equations: the terms of a sum have one degree, and a function's argument has degree 0.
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
    """One column for each arbitrary scale: the power of it that each unknown and each state takes."""

    unknowns: Array
    states: Array

    @property
    def count(self) -> int:  # type: ignore[override]
        return int(self.states.shape[1])

    @classmethod
    def of(cls, model: Model, dynamics: Dynamics, slots: Array, n_unknowns: int) -> "Symmetries":
        """The `dynamics` have no effects, and `slots` says which unknown each of their constants is."""
        n = len(dynamics.equations)
        basis = np.eye(n_unknowns + n)
        weighed = np.zeros(n) if model.laws is None else np.abs(model.laws).sum(axis=0)
        fixed = [i for i in range(n) if i < len(model.likelihoods) or model.starts.get(i) or weighed[i]]
        rows, none = [basis[n_unknowns + i] for i in fixed], np.zeros(len(basis))

        def degree(node: Expr, places: Iterator[int]) -> Array:
            if node.op == CONSTANT:
                return np.asarray(basis[next(places)])
            if not node.args:
                return basis[n_unknowns + int(node.value)] if node.op == VARIABLE and node.value < n else none
            inner = [degree(arg, places) for arg in node.args if arg.form != "0"]
            if node.op in (MUL, ABS, INCREASE):
                return sum(inner, none)
            if node.op in (ADD, MIN, MAX):
                rows.extend(other - inner[0] for other in inner[1:])
                return inner[0]
            if node.op == POW and node.args[1].op == NUMBER:
                return node.args[1].value * inner[0]
            rows.extend([] if node.op == SIGN else inner)
            return none

        if len(fixed) == n:
            return cls(np.zeros((n_unknowns, 0)), np.zeros((n, 0)))
        places = iter(slots.tolist())
        for i, formula in (*enumerate(dynamics.equations), *dynamics.start_formulas.items()):
            if formula.form != "0":
                rows.append(degree(formula, places) - basis[n_unknowns + i])
        free = null_space(np.array(rows), 1e-9)
        if not free[n_unknowns:].round(9).any():
            return cls(np.zeros((n_unknowns, 0)), np.zeros((n, 0)))
        # Each scale belongs to one state, which takes it to the power 1.
        triangle, order = qr(free[n_unknowns:].T, mode="r", pivoting=True)
        owners = np.sort(order[: (np.abs(triangle.diagonal()) > 1e-9).sum()])
        powers = (free @ np.linalg.pinv(free[n_unknowns + owners])).round(9)
        return cls(powers[:n_unknowns], powers[n_unknowns:])

    def pivots(self, merits: Array) -> list[int]:
        """Unknowns of high merit that fix all scales, if they are held."""
        left, chosen = self.unknowns.copy(), []
        for j in range(self.count):
            if (moved := np.abs(left[:, j]) > 1e-6).any():
                chosen.append(k := int(np.argmax(np.where(moved, merits, -np.inf))))
                left -= np.outer(left[:, j], left[k] / left[k, j])
        return chosen
