"""How the residuals of shooting respond, to first order, when something is added to the rates along a fixed path.

In the terms of screening.py, this computes P R and P r. What is added to the rates is called the *forcing*.

Residuals are ordered by segment, node and state, with each segment's gap as a last node. Those of the priors on the
runs' starts follow.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD
from skodesr._expressions.program import Program, to_program
from skodesr._expressions.tree import ZERO, Expr, System, constant
from skodesr._fitting.banded import ABSOLUTE_RIDGE, RELATIVE_RIDGE, Segments, StartPrior
from skodesr._fitting.events import EventSweeper
from skodesr._fitting.fit import Fit
from skodesr._fitting.hole_influence import finite_or_zero
from skodesr._fitting.nodes import at_nodes
from skodesr._fitting.segmented import Arrangement, SegmentedRuns
from skodesr._fitting.steppers import sweep
from skodesr._fitting.sweeps import SweepWithEvents, sweep_for

# For each state that is forced: what each anchor adds to its rate, as `(nodes, segments, anchors)`.
Forcing = dict[int, Array]

# An eigenvalue of the responses' Gram matrix below this share of the largest is rounding.
_RANK_TOLERANCE = 1e-13


class AnchorError(NamedTuple):
    """The error of the values f at the anchors is `rest + |target - f @ mixing|²`."""

    mixing: Array
    target: Array
    rest: float


class _Outputs(NamedTuple):
    """The outputs of a system with events, to first order."""

    events: EventSweeper
    partials: dict[int, Array]  # as `Swept` has them

    def write(self, changes: Array) -> None:
        """Put the outputs' changes into their places among the `changes` `(segments, nodes, states, anchors)`."""
        for i, partials in self.partials.items():
            own = self.events.output_changes(i, partials, changes.transpose(1, 2, 3, 0))
            changes[:, :, i] = own.transpose(2, 0, 1)


class _Propagator:
    """The solution of δx' = (∂F/∂x) δx + forcing along the `states` of a `system`, from δx = 0 in each segment."""

    def __init__(self, system: System, segments: Segments, states: Array, newton: float | None) -> None:
        self.sizes = segments.sizes
        self.n_states = len(system)
        self.is_implicit = newton is not None
        if self.is_implicit:
            program = _with_additive_constants(system)
        else:
            program = to_program(system)
            program = program._replace(free=program.free[:0])
        self.transitions = _transitions(program, segments, states, newton)

    def changes(self, forcing: Forcing) -> Array:
        """Return δx as `(segments, nodes, states, anchors)`."""
        n_nodes, n_segments, n_anchors = next(iter(forcing.values())).shape
        changes = np.zeros((n_segments, n_nodes, self.n_states, n_anchors))
        take_step = self._implicit_step if self.is_implicit else self._trapezoid_step
        for step in range(n_nodes - 1):
            changes[:, step + 1] = take_step(step, changes[:, step], forcing)
        return changes

    def _trapezoid_step(self, step: int, change: Array, forcing: Forcing) -> Array:
        """Return the `change` after one step, with half of the forcing applied before it and half after it."""
        half = 0.5 * self.sizes[step, :, None]
        before = change.copy()
        for i, force in forcing.items():
            before[:, i] += half * force[step]
        after = self.transitions[step] @ before
        for i, force in forcing.items():
            after[:, i] += half * force[step + 1]
        return np.asarray(after)

    def _implicit_step(self, step: int, change: Array, forcing: Forcing) -> Array:
        """Return the `change` after one step. A stiff system damps a forcing within it, so its mean acts throughout."""
        by_state = self.transitions[step, ..., : self.n_states]
        by_force = self.transitions[step, ..., self.n_states :]
        after = by_state @ change
        for i, force in forcing.items():
            mean_force = force[step : step + 2].mean(axis=0)
            after += by_force[..., i, None] * mean_force[:, None]
        return np.asarray(after)


def _with_additive_constants(system: System) -> Program:
    """Return the program of a `system` with a constant of zero added to each equation, and no other constant free."""
    program = to_program([Expr(ADD, (constant(0.0), equation)) for equation in system])
    counts = [1 + equation.n_constants for equation in system]
    added = np.cumsum([0, *counts[:-1]])
    return program._replace(free=program.free[added])


def _transitions(program: Program, segments: Segments, states: Array, newton: float | None) -> Array:
    """Return the derivatives of each step's end by its beginning and by the free constants of the `program`.

    They are `(steps, segments, states, unknowns)`. One sweep gives them all, with each step as a segment of its own.
    """
    n_steps, n_segments = segments.sizes.shape
    n_states = len(program.outputs)
    starts = np.ascontiguousarray(states[:-1].transpose(1, 0, 2).reshape(n_states, -1))
    inputs = np.array([segments.inputs[:-1], segments.inputs[1:]]).transpose(0, 2, 1, 3)
    inputs = np.array(inputs.reshape(2, -1, n_steps * n_segments), order="C")
    _, sensitivities = sweep(program, segments.sizes.reshape(1, -1), starts, inputs, newton)
    at_ends = sensitivities[-1].reshape(n_states, -1, n_steps, n_segments)
    return np.asarray(at_ends.transpose(2, 3, 0, 1).copy())


class _Residuals:
    """The weighted residuals of shooting around the `states` of a sweep, while the starts of the segments adapt."""

    def __init__(self, arranged: Arrangement, states: Array, sensitivities: Array) -> None:
        segments = arranged.segments
        n_states = states.shape[1]
        self._arranged = arranged
        self._weights = np.concatenate([segments.weights, segments.links[None]]).transpose(2, 0, 1)
        self._with_prior = np.flatnonzero(arranged.prior.weights)
        self._prior_weights = np.tile(arranged.prior.weights[self._with_prior], len(segments.firsts))

        by_unknown = self.weighted(sensitivities.transpose(3, 0, 1, 2))
        self._by_start = self._jacobian_by_starts(by_unknown[: self._weights.size, :n_states])
        normal = self._by_start.T @ self._by_start
        ridge = sparse.diags_array(ABSOLUTE_RIDGE + RELATIVE_RIDGE * normal.diagonal())
        self._solver = splu((normal + ridge).tocsc())

        self.values = self.without_starts(self._present_values(states))
        self.by_constant = self.without_starts(by_unknown[:, n_states:])

    def weighted(self, changes: Array) -> Array:
        """Return the rows `(residuals, columns)` for `changes` `(segments, nodes, states, columns)` of the states."""
        with_gaps = np.concatenate([changes, changes[:, -1:]], axis=1)
        rows = (with_gaps * self._weights[..., None]).reshape(self._weights.size, -1)
        if len(self._prior_weights):
            rows = np.pad(rows, ((0, len(self._prior_weights)), (0, 0)))
        return np.asarray(rows)

    def without_starts(self, rows: Array) -> Array:
        """Return the part of each column of `rows` that no change of the starts can make up for."""
        if not rows.size:
            return rows
        change_of_starts = self._solver.solve(self._by_start.T @ rows)
        return np.asarray(rows - self._by_start @ change_of_starts)

    def _jacobian_by_starts(self, by_own_start: Array) -> sparse.csr_array:
        """Return the derivatives `(residuals, segments × states)`, given each residual's by its segment's start."""
        n_segments, _, n_states = self._weights.shape
        n_starts = n_segments * n_states
        blocks = by_own_start.reshape(n_segments, -1, n_states)
        jacobian = sparse.bsr_array((blocks, np.arange(n_segments), np.arange(n_segments + 1))).tocsr()

        # A gap also depends on the start of the following segment.
        gap_rows = np.arange(self._weights.size).reshape(self._weights.shape)[:-1, -1].ravel()
        following_starts = np.arange(n_states, n_starts)
        links = self._weights[:-1, -1].ravel()
        jacobian = jacobian + sparse.csr_array((-links, (gap_rows, following_starts)), shape=jacobian.shape)

        n_priors = len(self._prior_weights)
        if n_priors:
            run_starts = (n_states * self._arranged.segments.firsts[:, None] + self._with_prior).ravel()
            entries = (self._prior_weights, (np.arange(n_priors), run_starts))
            jacobian = sparse.vstack([jacobian, sparse.csr_array(entries, (n_priors, n_starts))], "csr")
        return jacobian

    def _present_values(self, states: Array) -> Array:
        segments, prior, starts, _ = self._arranged
        following_starts = np.roll(states[:1], -1, axis=2)
        targets = np.concatenate([segments.targets, following_starts])
        reached = np.concatenate([states, states[-1:]])
        residuals = self._weights * (targets - reached).transpose(2, 0, 1)

        from_centres = prior.centres[:, None] - starts[:, segments.firsts]
        prior_residuals = self._prior_weights * from_centres[self._with_prior].T.ravel()
        return np.append(residuals, prior_residuals)


class ShootingResponse(NamedTuple):
    """Shooting to first order around a fit."""

    residuals: _Residuals
    propagator: _Propagator
    inputs: Array  # at the nodes, as they act
    outputs: _Outputs | None = None

    @classmethod
    def around(cls, runs: SegmentedRuns, fit: Fit) -> "ShootingResponse":
        """Return the response around a `fit` that lies on the grid of the `runs`."""
        dynamics, _ = fit.dynamics
        arranged = runs.arranged(fit)
        own_sweep = sweep_for(runs, dynamics, len(fit.model.equations))
        states, sensitivities = own_sweep(own_sweep.constants, arranged.starts)

        segments = arranged.segments
        outputs = None
        if isinstance(own_sweep, SweepWithEvents):
            swept = own_sweep.events.swept(own_sweep.constants, states[0].copy())
            segments = segments._replace(inputs=swept.inputs)
            outputs = _Outputs(own_sweep.events, swept.partials)
        elif runs.dosing.infused:
            steps = runs.dosing.with_infusions
            segments = segments._replace(inputs=at_nodes(steps.inputs, steps.places))
        propagator = _Propagator(dynamics.rates, segments, states, runs.newton)
        return cls(_Residuals(arranged, states, sensitivities), propagator, segments.inputs, outputs)

    @classmethod
    def around_zero(cls, arranged: Arrangement, state: int) -> "ShootingResponse":
        """Return the response of one `state` alone, around a model in which it stays at 0."""
        own = [state]
        segments = arranged.segments._replace(
            targets=arranged.segments.targets[:, own],
            weights=arranged.segments.weights[:, own],
            links=arranged.segments.links[own],
        )
        prior = StartPrior(arranged.prior.centres[own], arranged.prior.weights[own])
        starts = np.zeros_like(arranged.starts[own])
        states, sensitivities = sweep(to_program([ZERO]), segments.sizes, starts, segments.inputs, None)
        residuals = _Residuals(Arrangement(segments, prior, starts, 0.0), states, sensitivities)
        return cls(residuals, _Propagator((ZERO,), segments, states, None), segments.inputs)

    @property
    def by_constant(self) -> Array:
        """The Jacobian `(residuals, constants of the dynamics)` that remains when the starts adapt."""
        return self.residuals.by_constant

    def least_squares(self, forcing: Forcing, adapting: Array) -> AnchorError:
        """Return the error as a function of the values at the anchors, by which the `forcing` is multiplied.

        `adapting` is an orthonormal basis of what the other unknowns can make up for.
        """
        changes = self.propagator.changes(forcing)
        if self.outputs is not None:
            self.outputs.write(changes)
        by_anchor = self.residuals.without_starts(self.residuals.weighted(changes))
        rows = np.column_stack([by_anchor, self.residuals.values])
        adapted = adapting.T @ rows
        return _compressed(finite_or_zero(rows.T @ rows - adapted.T @ adapted))


def _compressed(gram: Array) -> AnchorError:
    """Return least squares with no more rows than anchors, from the Gram matrix of the responses and the residuals."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram[:-1, :-1])
    eigenvalues = np.maximum(eigenvalues, 1e-300)
    is_kept = eigenvalues > _RANK_TOLERANCE * eigenvalues[-1]
    roots = np.sqrt(eigenvalues[is_kept])
    eigenvectors = eigenvectors[:, is_kept]

    mixing = np.ascontiguousarray(eigenvectors * roots)
    target = gram[-1, :-1] @ eigenvectors / roots
    rest = max(gram[-1, -1] - target @ target, 0.0)
    return AnchorError(mixing, target, float(rest))
