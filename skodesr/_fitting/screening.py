"""Regressions that stand in for shooting, so that thousands of forms can be screened without integrating.

Near a fixed path, the residuals of shooting are linear in the values of one state's equation along it.
Around a model of zero, with smoothed data as the path, that is the integral form
x(t) = x₀ + ∫ f(x̂) dt. Around a fitted model it also follows a change into the other states.
"""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate, to_program
from skodesr._expressions.tree import ZERO, mul, number, variable
from skodesr._fitting.regression import Regression
from skodesr._fitting.segments import Segments, sweep
from skodesr._fitting.shooting import Fit, Shooter

# Given points (variables, points), two sets of values whose products span the functions of interest.
Span = Callable[[Array], tuple[Array, Array]]
Regressions = Callable[[int], Regression]  # by state, each built when it is asked for


def integral_form(shooter: Shooter, span: Span) -> Regressions:
    """Each state's regression along the shooter's guess."""
    if k := len(shooter.runs.gearing):  # velocities are not measured, so their equations are integrated twice
        moving = [mul(number(gearing), variable(k + i)) for i, gearing in enumerate(shooter.runs.gearing)]
        return around(shooter, Fit((*moving, *[ZERO] * k), shooter.guess, np.zeros(2 * k)), span)
    points, groups, interpolation = _anchors(shooter, shooter.guess, span)
    sizes, targets, weights, links, inputs = shooter.segments

    def of_state(i: int) -> Regression:
        alone = Segments(sizes, targets[:, [i]], weights[:, [i]], links[[i]], inputs)
        at_rest = Fit((ZERO,), np.zeros_like(alone.targets), np.zeros(1))
        mixing, target, rest = _Linearised(alone, at_rest).regression(0, interpolation)
        count, floor = float(shooter.counts[i]), float(shooter.floor[i])
        return Regression(points, mixing, target, rest + floor, count, groups)

    return of_state


def around(shooter: Shooter, fit: Fit, span: Span) -> Regressions:
    """Each state's regression for replacing its equation in `fit` while the other constants adapt."""
    points, groups, interpolation = _anchors(shooter, fit.states, span)
    linearised, present = _Linearised(shooter.segments, fit), evaluate(fit.system, points)
    count, floor = float(shooter.counts.sum()), float(shooter.floor.sum())

    def of_state(i: int) -> Regression:
        mixing, target, rest = linearised.regression(i, interpolation)
        target = target + np.nan_to_num(present[i], posinf=0, neginf=0) @ mixing
        return Regression(points, mixing, target, rest + floor, count, groups)

    return of_state


def _anchors(shooter: Shooter, states: Array, span: Span) -> tuple[Array, Array, Array]:
    """A few points of the path, their runs, and weights `(nodes, segments, anchors)` that give the
    value of a function at every node from its values there. They are the pivots of a Cholesky
    factorisation, so the cost of screening a form does not grow with the data.
    """
    states = np.concatenate([states, shooter.segments.inputs], axis=1)
    nodes, n, lanes = states.shape
    points = np.ascontiguousarray(states.transpose(1, 2, 0).reshape(n, -1))
    left, right = span(points)
    diagonal = (left**2).sum(axis=0) * (right**2).sum(axis=0)
    remaining, pivots = diagonal.copy(), []
    factor = np.zeros((min(min(64 + 32 * n, 96 + 20 * n), points.shape[1]), points.shape[1]))
    for k in range(len(factor)):
        pivot = int(np.argmax(remaining / diagonal))
        if remaining[pivot] < 1e-11 * diagonal[pivot]:
            break
        column = (left[:, pivot] @ left) * (right[:, pivot] @ right) - factor[:k, pivot] @ factor[:k]
        factor[k] = column / np.sqrt(remaining[pivot])
        remaining -= factor[k] ** 2
        pivots.append(pivot)
    factor, order = factor[: len(pivots)], np.argsort(pivots)
    weights = linalg.solve_triangular(factor[:, pivots], factor, check_finite=False)[order]
    chosen = np.array(pivots)[order]
    interpolation = np.ascontiguousarray(weights.reshape(-1, lanes, nodes).T)
    return np.ascontiguousarray(points[:, chosen]), shooter.run_of_segment[chosen // nodes], interpolation


class _Linearised:
    """Shooting to first order around a fit. Rows are ordered (segment, node, state), gaps last."""

    def __init__(self, segments: Segments, fit: Fit) -> None:
        program, (steps, lanes), n = to_program(fit.system), segments.sizes.shape, len(fit.system)
        self.sizes = segments.sizes
        self.weights = np.concatenate([segments.weights, segments.links[None]]).transpose(2, 0, 1)
        states, slopes = sweep(program, segments.sizes, fit.states[0].copy(), segments.inputs)
        each_node = np.ascontiguousarray(states[:-1].transpose(1, 0, 2).reshape(n, -1))
        held = program._replace(free=program.free[:0])
        ends = np.array([segments.inputs[:-1], segments.inputs[1:]]).transpose(0, 2, 1, 3)
        each_input = np.array(ends.reshape(2, -1, steps * lanes), order="C")
        transitions = sweep(held, segments.sizes.reshape(1, -1), each_node, each_input)[1][1]
        self.transitions = transitions.reshape(n, n, steps, lanes).transpose(2, 3, 0, 1).copy()

        by_unknown = self._weighted(slopes.transpose(3, 0, 1, 2))
        by_start = by_unknown[:, :n].reshape(lanes, -1, n)
        own = sparse.bsr_array((by_start, np.arange(lanes), np.arange(lanes + 1)))
        gap_rows = np.arange(own.shape[0]).reshape(self.weights.shape)[:-1, -1].ravel()
        following = (-self.weights[:-1, -1].ravel(), (gap_rows, np.arange(n, lanes * n)))
        self.by_start = own.tocsr() + sparse.csr_array(following, shape=own.shape)
        normal = self.by_start.T @ self.by_start
        self.solver = splu((normal + sparse.diags_array(1e-6 + 1e-12 * normal.diagonal())).tocsc())

        goals = np.concatenate([segments.targets, np.roll(states[:1], -1, axis=2)])
        residual = self.weights * (goals - np.concatenate([states, states[-1:]])).transpose(2, 0, 1)
        self.residual = self._without_starts(residual.ravel())
        self.by_constant = self._without_starts(by_unknown[:, n:])
        self.equation_of = np.repeat(np.arange(n), [equation.n_constants for equation in fit.system])

    def _weighted(self, changes: Array) -> Array:
        """Rows for changes of the states, which are `(segments, nodes, states, columns)`."""
        rows = np.concatenate([changes, changes[:, -1:]], axis=1) * self.weights[..., None]
        return np.asarray(rows.reshape(self.weights.size, -1))

    def _without_starts(self, rows: Array) -> Array:
        return (
            np.asarray(rows - self.by_start @ self.solver.solve(self.by_start.T @ rows))
            if rows.size
            else rows
        )

    def regression(self, state: int, interpolation: Array) -> tuple[Array, Array, float]:
        """`mixing`, `target` and `rest` for a change of one equation's values at the anchors."""
        nodes, lanes, anchors = interpolation.shape
        response = np.zeros((lanes, nodes, self.weights.shape[2], anchors))
        for step, transition in enumerate(self.transitions):  # the trapezoid rule
            half, before = 0.5 * self.sizes[step, :, None], response[:, step].copy()
            before[:, state] += half * interpolation[step]
            response[:, step + 1] = transition @ before
            response[:, step + 1, state] += half * interpolation[step + 1]
        rows = np.column_stack([self._without_starts(self._weighted(response)), self.residual])
        gram = rows.T @ rows
        others = self.by_constant[:, self.equation_of != state]
        if others.size:
            basis = linalg.orth(others / (np.linalg.norm(others, axis=0) + 1e-300), rcond=1e-6)
            shared = basis.T @ rows
            gram -= shared.T @ shared
        strengths, directions = np.linalg.eigh(gram[:-1, :-1])
        strengths = np.maximum(strengths, 1e-300)
        kept = strengths > 1e-13 * strengths[-1]
        roots, directions = np.sqrt(strengths[kept]), directions[:, kept]
        target = gram[-1, :-1] @ directions / roots
        return (
            np.ascontiguousarray(directions * roots),
            target,
            float(max(gram[-1, -1] - target @ target, 0.0)),
        )
