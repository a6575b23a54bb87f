"""The kernels of smoothing and shooting, which a helper process compiles by running this module.

Numba compiles a kernel when it is first called, so each function here calls some on tiny arguments of the usual types.
"""

import numpy as np

from skodesr._expressions.program import evaluate, run, to_program
from skodesr._expressions.tree import constant
from skodesr._fitting.banded import Segments, StartPrior, eliminated
from skodesr._fitting.bounded_step import FREE
from skodesr._fitting.dormand_prince import dormand_prince
from skodesr._fitting.integrator import integrate
from skodesr._fitting.regression import Regression, fit_equation
from skodesr._fitting.segments import Programs, descend
from skodesr._fitting.smoothing import smooth, tune
from skodesr._fitting.steppers import explicit_steps, sweep
from skodesr._model.dynamics import Dynamics

# A fit waits for the helper to provide these. The kernels that they call are compiled along with them.
KERNELS = (tune, smooth, run, explicit_steps, descend, dormand_prince)


def compile_regression() -> None:
    """Compile the kernels of regression. A search needs them before shooting, so they are the main process's share."""
    row = np.ones(2)
    regression = Regression(
        points=row[None],
        mixing=row[None],
        target=row,
        rest=1.0,
        observations=2.0,
        groups=np.arange(2),
        spread=1.0,
    )
    fit_equation(regression, constant())


def _compile_smoothing() -> None:
    row = np.ones(2)
    tune(row, row, row, np.array([0, 2], np.int64), 1.0)
    smooth(row, row, row, 1.0)


def _compile_shooting() -> None:
    """Compile the sweep and the descent, for one state in one segment of one step."""
    rates = to_program([constant()])
    sizes = np.ones((1, 1))
    starts = np.ones((1, 1))
    at_nodes = np.ones((2, 1, 1))
    segments = Segments(
        sizes,
        targets=at_nodes,
        weights=at_nodes,
        links=np.ones((1, 1)),
        inputs=at_nodes,
        firsts=np.zeros(1, np.int64),
    )
    prior = StartPrior(np.zeros(1), np.zeros(1))

    eliminated(segments, prior, starts, at_nodes, np.ones((2, 1, 2, 1)))
    evaluate([constant()], starts)
    sweep(rates, sizes, starts, segments.inputs, newton=None)
    descend(
        Programs(rates, to_program([])),
        np.ones(1),
        segments,
        prior,
        starts,
        FREE,
        iterations=1,
        hopeless=np.inf,
        tolerance=0.1,
        most_corrections=0,
        newton=None,
        sweeper=None,
    )


def _compile_integrator() -> None:
    integrate(Dynamics((constant(),)), start=np.ones(1), t=np.arange(2.0), scale=np.ones(1))


if __name__ == "__main__":
    # The main process begins with the interpreter of programs, so the kernels that do not need it come first here.
    _compile_smoothing()
    _compile_shooting()
    _compile_integrator()
