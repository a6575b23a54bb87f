"""Regressions that stand in for a fit, so that thousands of fillings can be screened without one.

Let a hole's values change by δh along a fixed path. To first order the states change by δx, where

    δx' = (∂F/∂x) δx + (∂F/∂h) δh

and F is the model's right-hand side. So the residuals r of shooting change by R δh, with R linear. The starts and
the other unknowns may adapt, which projects r and R onto the complement of their slopes, by P. A filling f then has

    E(f) = |P (r - R (f - h))|²

which is least squares in the values of f. Around a model of zero, with smoothed data as the path, that is the
integral form x(t) = x₀ + ∫ f(x̂) dt (Dattner and Klaassen 2015, Electron. J. Stat. 9). For a table, R is ∂F/∂h.

Every function of interest is, nearly, fixed by its values at a few *anchors* of the path. They are the pivots of
a Cholesky factorisation (Harbrecht, Peters and Schneider 2012), so screening a form does not slow with more data.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD
from skodesr._expressions.program import Program, evaluate, run_with_slopes, to_program
from skodesr._expressions.tree import ZERO, Expr, System, add, constant, parameter, split, terms_of
from skodesr._fitting.curves import CurveFit
from skodesr._fitting.regression import Regression
from skodesr._fitting.segments import Segments
from skodesr._fitting.shooting import Fit, Shooting
from skodesr._fitting.steppers import sweep
from skodesr._model.model import Model, Solution

# Given points (arguments, points), two sets of values whose products span the functions of interest.
Span = Callable[[Array], tuple[Array, Array]]
Regressions = Callable[[int], Regression]  # by hole, each built when it is asked for


def arguments_of(model: Model, solution: Solution, hole: int, points: Array) -> Array:
    """The values of a hole's arguments `(arguments, calls × points)`, at `points` of the variables."""
    if model.holes[hole].equation is not None:
        return points
    named = Solution((), solution.constants)
    return np.hstack(
        [evaluate(Model(call.args, ()).assembled(named)[0], points) for call in model.calls(hole)]
    )


def influences(model: Model, solution: Solution, hole: int, points: Array) -> Array:
    """∂F/∂h for each call of a hole, `(calls, equations, points)`."""
    calls, n = {call.form: k for k, call in enumerate(model.calls(hole))}, len(solution.constants)
    nudged = model.rewritten(
        lambda node: add(node, parameter(n + calls[node.form])) if node.form in calls else node
    )
    probing = solution._replace(constants=(*solution.constants, *[0.0] * len(calls)))
    system, slots = Model(nudged, ()).assembled(probing)
    slopes = run_with_slopes(to_program(system), points, slots, probing.unknowns[None])[1][0]
    return np.nan_to_num(slopes[n : n + len(calls)], posinf=0, neginf=0)


def _adapting(slopes: Array, solution: Solution, hole: int) -> Array:
    """A basis of the `slopes` `(rows, unknowns)` of all but one hole's own unknowns.

    A constant that can rescale the whole filling is left out, or no filling could be told from zero.
    """
    sizes = [len(solution.constants), *(filling.n_constants for filling in solution.fillings)]
    own = np.repeat(np.arange(len(sizes)), sizes) == hole + 1
    others = slopes[:, ~own] / (np.linalg.norm(slopes[:, ~own], axis=0) + 1e-300)
    if others.size and len(solution.constants):
        pairs = map(split, terms_of(solution.fillings[hole]))
        scaling = [v for c, body in pairs for v in [c.value] * c.n_constants + [0.0] * body.n_constants]
        whole = slopes[:, own] @ np.array(scaling)
        shares = np.linalg.lstsq(others, whole, rcond=1e-9)[0]
        if np.linalg.norm(whole - others @ shares) < 1e-5 * np.linalg.norm(whole):
            others = np.delete(others, np.abs(shares).argmax(), axis=1)
    return np.asarray(linalg.orth(others, rcond=1e-6) if others.size else others)


def around_curve(model: Model, x: Array, fit: CurveFit, hole: int, sizes: Array) -> Regression:
    """For replacing one filling in a fit to the rows `x`. The points are its arguments divided by `sizes`."""
    solution, roots = fit.solution, np.sqrt(fit.precision)
    system, slots = model.assembled(solution)
    slopes = run_with_slopes(to_program(system), x, slots, solution.unknowns[None])[1][0] * roots
    basis = _adapting(
        np.nan_to_num(slopes.reshape(len(slopes), roots.size).T, posinf=0, neginf=0), solution, hole
    )
    points, weights = arguments_of(model, solution, hole, x), influences(model, solution, hole, x) * roots
    mixing = np.block([[np.diag(column) for column in call] for call in weights])
    target = (roots * (fit.targets - fit.means)).ravel() + evaluate([solution.fillings[hole]], points)[
        0
    ] @ mixing
    mixing, target = (part - part @ basis @ basis.T for part in (mixing, target))
    means = np.average(fit.targets, axis=1, weights=fit.precision)[:, None]
    spread = float((fit.precision * (fit.targets - means) ** 2).sum())
    groups = np.zeros(points.shape[1], np.int64)
    return Regression(
        points / sizes[:, None], mixing, target, 1e-18 * float(target @ target), roots.size, groups, spread
    )


class _Anchors(NamedTuple):
    points: Array  # (arguments, anchors)
    groups: Array  # the run of each
    weights: Array  # (calls, nodes, segments, anchors): they give a function's value at every node

    @classmethod
    def of(cls, shooting: Shooting, points: Array, span: Span) -> "_Anchors":
        """`points` are `(arguments, calls × segments × nodes)`."""
        n, (nodes, _, lanes), (left, right) = len(points), shooting.guess.shape, span(points)
        diagonal = (left**2).sum(axis=0) * (right**2).sum(axis=0)
        remaining, pivots = diagonal.copy(), []
        factor = np.zeros((min(64 + 32 * n, 96 + 20 * n, points.shape[1]), points.shape[1]))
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
        weights = np.ascontiguousarray(weights.reshape(len(chosen), -1, lanes, nodes).transpose(1, 3, 2, 0))
        return cls(
            np.ascontiguousarray(points[:, chosen]), shooting.run_of_segment[chosen // nodes % lanes], weights
        )


def _nodes(shooting: Shooting, states: Array) -> Array:
    """The variables at every node, `(variables, segments × nodes)`."""
    states = np.concatenate([states, shooting.segments.inputs], axis=1)
    return np.ascontiguousarray(states.transpose(1, 2, 0).reshape(states.shape[1], -1))


def integral_form(shooting: Shooting, span: Span) -> Regressions:
    """Along the guess, for holes that are a measured state's whole equation. They need nothing of each other."""
    anchors = _Anchors.of(shooting, _nodes(shooting, shooting.guess), span)
    sizes, targets, weights, links, inputs = shooting.segments

    def of_hole(hole: int) -> Regression:
        i = shooting.model.holes[hole].equation
        assert i is not None
        alone = Segments(sizes, targets[:, [i]], weights[:, [i]], links[[i]], inputs)
        at_rest = _Linearised(alone, (ZERO,), np.zeros_like(alone.targets[0]), None)
        mixing, target, rest = at_rest.regression({0: anchors.weights[0]}, at_rest.by_constant)
        count, floor = float(shooting.counts[i]), float(shooting.floor[i])
        return Regression(
            anchors.points, mixing, target, rest + floor, count, anchors.groups, shooting.spreads[i]
        )

    return of_hole


def around(shooting: Shooting, fit: Fit, spans: Callable[[int], Span]) -> Regressions:
    """Each hole's regression for replacing its filling in `fit` while the other unknowns adapt."""
    model, solution, variables = shooting.model, fit.solution, _nodes(shooting, fit.states)
    linearised = _Linearised(shooting.segments, fit.system, fit.states[0].copy(), shooting.newton)
    slopes = linearised.by_constant
    if not model.is_separable:
        slopes = slopes @ np.eye(len(solution.unknowns))[model.assembled(solution)[1]]
    count, floor = float(shooting.counts.sum()), float(shooting.floor.sum())
    shared: dict[Span, _Anchors] = {}  # holes with the same arguments have the same span

    def of_hole(hole: int) -> Regression:
        if (span := spans(hole)) not in shared:
            shared[span] = _Anchors.of(shooting, arguments_of(model, solution, hole, variables), span)
        anchors, state = shared[span], model.holes[hole].equation
        if model.is_separable and state is not None:
            forcing = {state: anchors.weights[0]}
        else:
            weights = influences(model, solution, hole, variables)
            weights = weights.reshape(*weights.shape[:2], -1, len(fit.states)).transpose(1, 0, 3, 2)
            forcing = {
                i: (w[..., None] * anchors.weights).sum(axis=0) for i, w in enumerate(weights) if w.any()
            }
        forcing = forcing or {0: np.zeros_like(anchors.weights[0])}
        mixing, target, rest = linearised.regression(forcing, _adapting(slopes, solution, hole))
        present = evaluate([fit.fillings[hole]], anchors.points)[0]
        target = target + np.nan_to_num(present, posinf=0, neginf=0) @ mixing
        spread = count * np.exp(
            shooting.of_holes(np.log(shooting.spreads / shooting.counts[: len(shooting.spreads)]))[hole]
        )
        return Regression(anchors.points, mixing, target, rest + floor, count, anchors.groups, spread)

    return of_hole


def _with_forcing(system: System) -> Program:
    """With a constant of zero added to each equation, and no other constant free."""
    program = to_program([Expr(ADD, (constant(0.0), equation)) for equation in system])
    firsts = np.cumsum([0, *(1 + equation.n_constants for equation in system[:-1])])
    return program._replace(free=program.free[firsts])


class _Linearised:
    """Shooting to first order around a fit. Rows are ordered (segment, node, state), gaps last."""

    def __init__(self, segments: Segments, system: System, starts: Array, newton: float | None) -> None:
        program, (steps, lanes), n = to_program(system), segments.sizes.shape, len(system)
        self.sizes, self.implicit = segments.sizes, newton is not None
        self.weights = np.concatenate([segments.weights, segments.links[None]]).transpose(2, 0, 1)
        states, slopes = sweep(program, segments.sizes, starts, segments.inputs, newton)
        each_node = np.ascontiguousarray(states[:-1].transpose(1, 0, 2).reshape(n, -1))
        held = _with_forcing(system) if self.implicit else program._replace(free=program.free[:0])
        ends = np.array([segments.inputs[:-1], segments.inputs[1:]]).transpose(0, 2, 1, 3)
        each_input = np.array(ends.reshape(2, -1, steps * lanes), order="C")
        transitions = sweep(held, segments.sizes.reshape(1, -1), each_node, each_input, newton)[1][1]
        self.transitions = transitions.reshape(n, -1, steps, lanes).transpose(2, 3, 0, 1).copy()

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

    def _response(self, forcing: dict[int, Array]) -> Array:
        """By the trapezoid rule. A stiff system damps a forcing within the step, so there its mean is held."""
        nodes, lanes, anchors = next(iter(forcing.values())).shape
        n = self.weights.shape[2]
        response = np.zeros((lanes, nodes, n, anchors))
        for step, transition in enumerate(self.transitions):
            half, before = 0.5 * self.sizes[step, :, None], response[:, step].copy()
            for i, force in () if self.implicit else forcing.items():
                before[:, i] += half * force[step]
            response[:, step + 1] = transition[..., :n] @ before
            for i, force in forcing.items():
                if self.implicit:
                    response[:, step + 1] += (
                        transition[..., n + i, None] * force[step : step + 2].mean(axis=0)[:, None]
                    )
                else:
                    response[:, step + 1, i] += half * force[step + 1]
        return response

    def regression(self, forcing: dict[int, Array], adapting: Array) -> tuple[Array, Array, float]:
        """`mixing`, `target` and `rest`. `forcing` is what each anchor adds to some states' rates at every node."""
        rows = np.column_stack([self._without_starts(self._weighted(self._response(forcing))), self.residual])
        shared = adapting.T @ rows
        gram = rows.T @ rows - shared.T @ shared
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
