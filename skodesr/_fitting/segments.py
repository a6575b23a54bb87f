"""The compiled descent of multiple shooting: Levenberg-Marquardt in the constants and the starts of all segments.

Each iteration integrates all segments side by side (steppers.py), eliminates the starts from the normal equations
(banded.py), and takes a damped step of the constants (bounded_step.py), to which the starts adapt.

Three errors steer it. The *error* is the present sum of squares. The *closed error* is what the linearised model
would leave if only the starts moved, which closes the gaps. The *reachable error* is what it would leave if the
constants moved too.

Along a curved valley, a good step opens gaps of second order, which tight links make dear (the Maratos effect). So a
trial whose closed error is promising may first have its gaps closed, and only then be judged. That is the
second-order correction of Nocedal and Wright, Numerical Optimization, section 15.6.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, any_int, inlined, kernel
from skodesr._expressions.program import Program
from skodesr._fitting.banded import (
    NormalEquations,
    Segments,
    StartPrior,
    eliminate_starts,
    moved_starts,
    normal_equations,
)
from skodesr._fitting.bending import couplings, stepped
from skodesr._fitting.bounded_step import Freedom, bounded_step, predicted_reduction
from skodesr._fitting.initial import chained, initial_states
from skodesr._fitting.linalg import FIRST_DAMPING, next_damping
from skodesr._fitting.steppers import explicit_sweep, implicit_sweep

# A good step opens small gaps, which the next step closes. So that the fit does not crawl, a step is judged by a
# *merit* that gives the closed error most of the weight.
_WEIGHT_OF_CLOSED_ERROR = 0.97
_WEIGHT_OF_ERROR = 0.03
# A dose that moves into another segment opens a wide gap. So with events, the merit counts the error only up to this
# multiple of the closed error.
_MOST_ERROR_WITH_EVENTS = 3.0

_BACKTRACKING = 0.6  # A rejected step is shortened by this factor.
_SHORTEST_FRACTION = 0.02  # The descent ends when so small a fraction of a full step is rejected.
_NEGLIGIBLE_DAMPING = 1e-9  # This gives the step of Gauss-Newton.
# A step that gains less than this share of the tolerance shows that the constants have settled.
_STALLED = 0.3
_OPTIMISM = 0.3  # The descent may gain this much more than the linearised model predicts, as a share of that.


class Programs(NamedTuple):
    """A system as compiled code takes it. The constants of the start formulas follow those of the rates."""

    rates: Program
    start_formulas: Program  # It has one formula for each state, or none at all.


class Descent(NamedTuple):
    """The point with the lowest error that a descent has met. Its errors are infinite if none was defined."""

    constants: Array
    starts: Array
    states: Array
    errors: Array  # the squared error of each state and effect
    log_determinant: float  # half the log determinant of the starts' precision


@kernel
def with_values(program: Program, constants: Array, first: int) -> Program:
    """Return the `program` with new values of its constants, which are the `constants` from `first` on."""
    values = program.values.copy()
    for k in range(len(program.free)):
        values[program.free[k]] = constants[first + k]
    return Program(program.code, values, program.outputs, program.free)


@inlined
def _sweep(
    programs: Programs, constants: Array, segments: Segments, starts: Array, newton: float | None
) -> tuple[Array, Array]:
    """Return the states at the nodes, and their sensitivities by the `starts` and then by the `constants`.

    The steps are explicit if `newton` is None, and otherwise implicit with that tolerance.
    """
    rates = with_values(programs.rates, constants, any_int(0))
    has_formulas = len(programs.start_formulas.outputs) > 0
    jacobian = np.empty((0, 0, 0))
    if has_formulas:
        formulas = with_values(programs.start_formulas, constants, len(rates.free))
        starts, jacobian = initial_states(formulas, starts, segments.inputs, segments.firsts)
    if newton is None:  # Numba compiles only the branch that is taken.
        states, sensitivities = explicit_sweep(rates, segments.sizes, starts, segments.inputs)
    else:
        states, sensitivities = implicit_sweep(rates, segments.sizes, starts, segments.inputs, newton)
    if has_formulas:
        sensitivities = chained(sensitivities, jacobian, segments.firsts)
    return states, sensitivities


@kernel
def descend(
    programs: Programs,
    constants: Array,
    segments: Segments,
    prior: StartPrior,
    starts: Array,
    freedom: Freedom,
    iterations: int,
    hopeless: float,
    tolerance: float,
    most_corrections: int,
    newton: float | None,
    sweeper: Callable[[Array, Array], tuple[Array, Array]] | None,
) -> Descent:
    """Return the best point that Levenberg-Marquardt finds from the given `constants` and `starts`.

    It ends when less than `tolerance` is left to gain, or when an error below `hopeless` is out of reach.
    A trial has its gaps closed at most `most_corrections` times.
    A `sweeper` replaces the compiled sweeps for a system with events, and then this must run as plain Python.
    """
    coupled = freedom.coupled
    unknowns = freedom.unknowns
    if len(unknowns) == 0:
        coupled = couplings(programs.rates)
        unknowns = np.arange(len(constants))
    best = Descent(constants, starts, np.empty((0, 0, 0)), np.full(len(starts), np.inf), 0.0)

    # The `constants`, the `starts` and these two belong to the last trial that was accepted.
    equations = NormalEquations(np.empty((0, 0)), np.empty((0, 0)), np.empty((0, 0)))
    merit = np.inf

    trial_constants = constants
    trial_starts = starts
    damping = FIRST_DAMPING
    fraction = 1.0
    n_corrections = 0
    for iteration in range(iterations):
        # Linearise the model at the trial.
        if sweeper is None:
            states, sensitivities = _sweep(programs, trial_constants, segments, trial_starts, newton)
        else:
            states, sensitivities = sweeper(trial_constants, trial_starts)
        errors, trial_equations = normal_equations(segments, prior, trial_starts, states, sensitivities)
        eliminate_starts(trial_equations)
        error = errors.sum()
        log_determinant = -np.log(trial_equations.band[:, 0]).sum()
        if error < best.errors.sum() and np.isfinite(log_determinant):
            best = Descent(trial_constants, trial_starts, states, errors, log_determinant)

        # Accept the trial, correct it or backtrack, and stop if there is no more to gain.
        trial_merit = _merit(error, trial_equations.corner, sweeper is not None)
        is_accepted = trial_merit < merit
        is_promising = trial_merit < np.inf and trial_equations.corner[-1, -1] < merit
        if is_promising and not is_accepted and n_corrections < most_corrections:
            n_corrections += 1
            no_step = np.zeros(len(constants))
            trial_starts = moved_starts(
                trial_equations.band, trial_equations.border, no_step, trial_starts, 1.0
            )
            continue
        n_corrections = 0
        if is_accepted:
            progress = merit - trial_merit
            constants = trial_constants
            starts = trial_starts
            equations = trial_equations
            merit = trial_merit
            fraction = min(1.0, 2 * fraction)

            full_step = bounded_step(equations.corner, freedom, constants, _NEGLIGIBLE_DAMPING)
            closed = max(equations.corner[-1, -1], 0.0)
            reachable = closed - predicted_reduction(equations.corner, full_step)
            has_converged = error - reachable < tolerance
            has_stalled = progress < _STALLED * tolerance and error - closed < tolerance
            is_hopeless = iteration > 0 and reachable - _OPTIMISM * (error - reachable) > hopeless
            if has_converged or has_stalled or is_hopeless:
                break
        elif merit == np.inf or fraction < _SHORTEST_FRACTION:
            break
        else:
            fraction *= _BACKTRACKING

        # Step to the next trial. A constant that a bent step would take past its bounds moves straight.
        damping = next_damping(damping, is_accepted)
        step = bounded_step(equations.corner, freedom, constants, damping)
        trial_constants = stepped(constants, fraction * step, coupled, unknowns, equations.corner, any_int(0))
        for k in range(len(freedom.limits)):
            if not freedom.limits[k, 0] <= trial_constants[k] <= freedom.limits[k, 1]:
                trial_constants[k] = constants[k] + fraction * step[k]
        trial_starts = moved_starts(equations.band, equations.border, step, starts, fraction)
    return best


@kernel
def _merit(error: float, corner: Array, has_events: bool) -> float:
    """Return the number that a step must lower, from the `error` and the `corner` after the starts' elimination."""
    if not np.isfinite(corner.sum()):
        return np.inf
    closed = max(corner[-1, -1], 0.0)
    if has_events:
        error = min(error, _MOST_ERROR_WITH_EVENTS * closed)
    return _WEIGHT_OF_CLOSED_ERROR * closed + _WEIGHT_OF_ERROR * error
