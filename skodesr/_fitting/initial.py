"""Starts that are formulas, such as Dose/V, within a sweep.

The unknown at the first node of a run is an *offset* d. The run's state there is

    s = d + f(d, u, c)

where f holds the start formulas, u the inputs and c the constants. A formula may read the offsets of the states that
have no formula, and of the effects. By the chain rule, the sensitivities of a later state x are then

    ∂x/∂d = ∂x/∂s (I + ∂f/∂d),   ∂x/∂c += ∂x/∂s ∂f/∂c
"""

import numpy as np

from skodesr._compiled import Array, inlined, kernel
from skodesr._expressions.program import Program, owners
from skodesr._fitting.steppers import linearise


@inlined
def initial_states(formulas: Program, starts: Array, inputs: Array, firsts: Array) -> tuple[Array, Array]:
    """The true start of every segment, and the Jacobian of the formulas at the segments `firsts`.

    There is one formula for each state. The Jacobian is `(states, states + the formulas' constants, runs)`.
    """
    n = len(starts)
    runs = len(firsts)
    points = np.empty((n + inputs.shape[1], runs))
    for run in range(runs):
        for i in range(n):
            points[i, run] = starts[i, firsts[run]]
        for k in range(inputs.shape[1]):
            points[n + k, run] = inputs[0, k, firsts[run]]

    registers = np.empty((len(formulas.code), runs))
    adjoints = np.empty((len(formulas.code), runs))
    by_offset = np.empty((n, n, runs))
    jacobian = np.empty((n, n + len(formulas.free), runs))
    linearise(formulas, owners(formulas), points, registers, adjoints, by_offset, jacobian)

    true_starts = starts.copy()
    for run in range(runs):
        for i in range(n):
            true_starts[i, firsts[run]] += registers[formulas.outputs[i], run]
            for k in range(n):
                jacobian[i, k, run] = by_offset[i, k, run]
    return true_starts, jacobian


@kernel
def chained(sensitivities: Array, jacobian: Array, firsts: Array) -> Array:
    """The sensitivities by the offsets, with further columns for the constants of the formulas."""
    nodes, n, width, lanes = sensitivities.shape
    n_columns = jacobian.shape[1]
    wide = np.zeros((nodes, n, width + n_columns - n, lanes))
    for node in range(nodes):
        for i in range(n):
            for column in range(width):
                for lane in range(lanes):
                    wide[node, i, column, lane] = sensitivities[node, i, column, lane]
            for source in range(n_columns):
                column = source if source < n else width + source - n
                for k in range(n):
                    for run in range(len(firsts)):
                        lane = firsts[run]
                        wide[node, i, column, lane] += (
                            sensitivities[node, i, k, lane] * jacobian[k, source, run]
                        )
    return wide
