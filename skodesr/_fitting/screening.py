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

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD
from skodesr._expressions.program import Program, evaluate, run_with_slopes, to_program
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    System,
    add,
    constant,
    parameter,
    split,
    terms_of,
    variables_of,
)
from skodesr._fitting.events import EventSweeper
from skodesr._fitting.fit import Fit
from skodesr._fitting.regression import Regression
from skodesr._fitting.rows import Working
from skodesr._fitting.segmented import Arrangement
from skodesr._fitting.segments import StartPrior
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.steppers import sweep
from skodesr._fitting.sweeps import SweepWithEvents, sweep_for
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population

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


def parted(filling: Expr, doses: Collection[int]) -> tuple[Expr, Expr]:
    """The rate, and the terms of the `doses`. Those act in an instant, so screening leaves their forms alone."""
    if not doses:
        return filling, ZERO
    dosed = [term for term in terms_of(filling) if variables_of(term) & {*doses}]
    return add(*(term for term in terms_of(filling) if term not in dosed)), add(*dosed)


def _adapting(slopes: Array, solution: Solution, hole: int, doses: Collection[int] = ()) -> Array:
    """A basis of the `slopes` `(rows, unknowns)` of all but the unknowns of one hole's rate.

    A constant that can rescale the whole filling is left out, or no filling could be told from zero.
    """
    slopes = np.nan_to_num(slopes, posinf=0, neginf=0).clip(-1e150, 1e150)
    own, scaling = np.zeros(slopes.shape[1], bool), []
    first = len(solution.constants) + sum(filling.n_constants for filling in solution.fillings[:hole])
    for term in terms_of(solution.fillings[hole]):
        if not doses or not variables_of(term) & {*doses}:
            coefficient, body = split(term)
            own[first : first + term.n_constants] = True
            scaling += [coefficient.value] * coefficient.n_constants + [0.0] * body.n_constants
        first += term.n_constants
    others = slopes[:, ~own] / (np.linalg.norm(slopes[:, ~own], axis=0) + 1e-300)
    if others.size and len(solution.constants):
        whole = slopes[:, own] @ np.array(scaling)
        shares = np.linalg.lstsq(others, whole, rcond=1e-9)[0]
        if np.linalg.norm(whole - others @ shares) < 1e-5 * np.linalg.norm(whole):
            others = np.delete(others, np.abs(shares).argmax(), axis=1)
    return np.asarray(linalg.orth(others, rcond=1e-6) if others.size else others)


def around_curve(fit: Fit, x: Array, working: Working, hole: int, sizes: Array) -> Regression:
    """For replacing one filling in a fit to the rows `x`. The points are its arguments divided by `sizes`."""
    model, solution, roots = fit.model, fit.solution, np.sqrt(working.precision)
    targets, precision = working.targets, working.precision
    system, slots = model.assembled(solution)
    slopes = run_with_slopes(to_program(system), x, slots, solution.unknowns[None])[1][0] * roots
    basis = _adapting(
        np.nan_to_num(slopes.reshape(len(slopes), roots.size).T, posinf=0, neginf=0), solution, hole
    )
    points, weights = arguments_of(model, solution, hole, x), influences(model, solution, hole, x) * roots
    mixing = np.block([[np.diag(column) for column in call] for call in weights])
    target = (roots * (targets - fit.means[:, : x.shape[1]])).ravel() + evaluate(
        [solution.fillings[hole]], points
    )[0] @ mixing
    mixing, target = (part - part @ basis @ basis.T for part in (mixing, target))
    means = np.average(targets, axis=1, weights=precision)[:, None]
    spread = float((precision * (targets - means) ** 2).sum())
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
        n, (nodes, _, lanes), (left, right) = len(points), shooting.grid.guess.shape, span(points)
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
            np.ascontiguousarray(points[:, chosen]),
            shooting.grid.run_of_segment[chosen // nodes % lanes],
            weights,
        )


def _nodes(shooting: Shooting, states: Array, inputs: Array) -> Array:
    """The variables at every node, `(variables, segments × nodes)`, with no dose."""
    data = shooting.data
    inputs = inputs[:, : data.u.shape[1]]
    inputs = inputs * ~np.isin(np.arange(inputs.shape[1]), data.doses)[:, None]
    states = np.concatenate([states, inputs], axis=1)
    return np.ascontiguousarray(states.transpose(1, 2, 0).reshape(states.shape[1], -1))


def integral_form(shooting: Shooting, model: Model, span: Span) -> Regressions:
    """Along the guess, for holes that are a measured state's whole equation. They need nothing of each other."""
    anchors = _Anchors.of(shooting, _nodes(shooting, shooting.grid.guess, shooting.segments.inputs), span)
    blank = Solution((ZERO,) * len(model.holes), (1.0,) * len(model.constants))
    arranged = shooting.arranged(shooting.on_grid(Fit(model, blank, Population.alike(model, blank))))
    observations = shooting.observations

    def of_hole(hole: int) -> Regression:
        i = model.holes[hole].equation
        assert i is not None
        at_rest = _Linearised.at_rest(arranged, i)
        mixing, target, rest = at_rest.regression({0: anchors.weights[0]}, at_rest.by_constant)
        rest += float(observations.floor[i])
        count = float(shooting.counts[i])
        return Regression(
            anchors.points, mixing, target, rest, count, anchors.groups, observations.total_squares[i]
        )

    return of_hole


def around(shooting: Shooting, fit: Fit, spans: Callable[[int], Span]) -> Regressions:
    """Each hole's regression for replacing its filling in `fit` while the other unknowns adapt."""
    fit = shooting.on_grid(fit)
    model, solution, n = fit.model, fit.solution, len(fit.model.equations)
    linearised = _Linearised.around(shooting, fit)
    variables = _nodes(shooting, fit.states[:, :n], linearised.inputs)
    slopes = linearised.by_constant @ np.eye(len(fit.unknowns))[fit.dynamics[1]]
    count, floor = float(shooting.count), float(shooting.observations.floor.sum())
    logs = np.log(shooting.observations.total_squares / shooting.counts)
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
        doses = [] if state is None else model.dose_variables
        mixing, target, rest = linearised.regression(forcing, _adapting(slopes, solution, hole, doses))
        present = evaluate([parted(fit.fillings[hole], doses)[0]], anchors.points)[0]
        target = target + np.nan_to_num(present, posinf=0, neginf=0) @ mixing
        shown = model.shown_in(state)
        spread = count * np.exp(logs.mean() if shown is None else logs[shown])
        return Regression(anchors.points, mixing, target, rest + floor, count, anchors.groups, spread)

    return of_hole


def _with_forcing(system: System) -> Program:
    """With a constant of zero added to each equation, and no other constant free."""
    program = to_program([Expr(ADD, (constant(0.0), equation)) for equation in system])
    firsts = np.cumsum([0, *(1 + equation.n_constants for equation in system[:-1])])
    return program._replace(free=program.free[firsts])


class _Linearised:
    """Shooting to first order around a fit.

    Rows are ordered by segment, node and state, with the gap as a last node. The rows of any priors follow.
    """

    @classmethod
    def around(cls, shooting: Shooting, fit: Fit) -> "_Linearised":
        dynamics = fit.dynamics[0]
        arranged = shooting.arranged(fit)
        own = sweep_for(shooting, dynamics, len(fit.model.equations))
        states, slopes = own(own.constants, arranged.starts)
        if not isinstance(own, SweepWithEvents):
            return cls(arranged, dynamics.rates, states, slopes, shooting.newton)
        swept = own.events.swept(own.constants, states[0].copy())
        linearised = cls(arranged, dynamics.rates, states, slopes, shooting.newton, swept.inputs)
        linearised.events, linearised.partials = own.events, swept.partials
        return linearised

    @classmethod
    def at_rest(cls, arranged: Arrangement, state: int) -> "_Linearised":
        """Around a model in which that one state stays at 0."""
        segments, prior, starts, _ = arranged
        own = [state]
        segments = segments._replace(
            targets=segments.targets[:, own], weights=segments.weights[:, own], links=segments.links[own]
        )
        alone = Arrangement(
            segments, StartPrior(prior.centres[own], prior.weights[own]), 0 * starts[own], 0.0
        )
        states, slopes = sweep(to_program([ZERO]), segments.sizes, alone.starts, segments.inputs, None)
        return cls(alone, (ZERO,), states, slopes, None)

    def __init__(
        self,
        arranged: Arrangement,
        system: System,
        states: Array,
        slopes: Array,
        newton: float | None,
        inputs: Array | None = None,
    ) -> None:
        segments, prior, starts, _ = arranged
        program, (steps, lanes), n = to_program(system), segments.sizes.shape, len(system)
        self.sizes, self.implicit = segments.sizes, newton is not None
        self.weights = np.concatenate([segments.weights, segments.links[None]]).transpose(2, 0, 1)
        self.inputs = segments.inputs if inputs is None else inputs
        self.events: EventSweeper | None = None
        self.partials: dict[int, Array] = {}
        with_prior = np.flatnonzero(prior.weights)
        self.n_priors = len(with_prior) * len(segments.firsts)
        each_node = np.ascontiguousarray(states[:-1].transpose(1, 0, 2).reshape(n, -1))
        held = _with_forcing(system) if self.implicit else program._replace(free=program.free[:0])
        ends = np.array([self.inputs[:-1], self.inputs[1:]]).transpose(0, 2, 1, 3)
        each_input = np.array(ends.reshape(2, -1, steps * lanes), order="C")
        transitions = sweep(held, segments.sizes.reshape(1, -1), each_node, each_input, newton)[1][1]
        self.transitions = transitions.reshape(n, -1, steps, lanes).transpose(2, 3, 0, 1).copy()

        by_unknown = self._weighted(slopes.transpose(3, 0, 1, 2))
        by_start = by_unknown[: self.weights.size, :n].reshape(lanes, -1, n)
        own = sparse.bsr_array((by_start, np.arange(lanes), np.arange(lanes + 1)))
        gap_rows = np.arange(own.shape[0]).reshape(self.weights.shape)[:-1, -1].ravel()
        following = (-self.weights[:-1, -1].ravel(), (gap_rows, np.arange(n, lanes * n)))
        self.by_start = own.tocsr() + sparse.csr_array(following, shape=own.shape)
        prior_weights = np.tile(prior.weights[with_prior], len(segments.firsts))
        if self.n_priors:
            columns = (n * segments.firsts[:, None] + with_prior).ravel()
            priors = sparse.csr_array(
                (prior_weights, (np.arange(self.n_priors), columns)), (self.n_priors, lanes * n)
            )
            self.by_start = sparse.vstack([self.by_start, priors], "csr")
        normal = self.by_start.T @ self.by_start
        self.solver = splu((normal + sparse.diags_array(1e-6 + 1e-12 * normal.diagonal())).tocsc())

        goals = np.concatenate([segments.targets, np.roll(states[:1], -1, axis=2)])
        residual = self.weights * (goals - np.concatenate([states, states[-1:]])).transpose(2, 0, 1)
        from_centres = (prior.centres[:, None] - starts[:, segments.firsts])[with_prior].T
        self.residual = self._without_starts(np.append(residual, prior_weights * from_centres.ravel()))
        self.by_constant = self._without_starts(by_unknown[:, n:])

    def _weighted(self, changes: Array) -> Array:
        """Rows for changes of the states, which are `(segments, nodes, states, columns)`."""
        rows = np.concatenate([changes, changes[:, -1:]], axis=1) * self.weights[..., None]
        rows = rows.reshape(self.weights.size, -1)
        return np.pad(rows, ((0, self.n_priors), (0, 0))) if self.n_priors else np.asarray(rows)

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
        for i, partials in self.partials.items():
            assert self.events is not None
            response[:, :, i] = self.events.output_changes(
                i, partials, response.transpose(1, 2, 3, 0)
            ).transpose(2, 0, 1)
        return response

    def regression(self, forcing: dict[int, Array], adapting: Array) -> tuple[Array, Array, float]:
        """`mixing`, `target` and `rest`. `forcing` is what each anchor adds to some states' rates at every node."""
        rows = np.column_stack([self._without_starts(self._weighted(self._response(forcing))), self.residual])
        shared = adapting.T @ rows
        gram = rows.T @ rows - shared.T @ shared
        gram = np.nan_to_num(gram, posinf=0, neginf=0)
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
