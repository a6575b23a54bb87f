"""The kernels of smoothing and shooting, which a helper process compiles by running this module."""

import numpy as np

from skodesr._expressions.program import evaluate, run, to_program
from skodesr._expressions.tree import constant
from skodesr._fitting.dormand_prince import dormand_prince
from skodesr._fitting.integrator import integrate
from skodesr._fitting.regression import Regression, fit_equation
from skodesr._fitting.segments import FREE, Programs, Segments, StartPrior, descend, eliminated
from skodesr._fitting.smoothing import smooth, tune
from skodesr._fitting.steppers import explicit_sweep
from skodesr._model.dynamics import Dynamics

KERNELS = (tune, smooth, run, explicit_sweep, descend, dormand_prince)


def compile_regression() -> None:
    """A search needs this before shooting, so it is the caller's share."""
    row = np.ones(2)
    fit_equation(Regression(row[None], row[None], row, 1.0, 2.0, np.arange(2), 1.0), constant())


if __name__ == "__main__":
    program, starts, nodes = to_program([constant()]), np.ones((1, 1)), np.ones((2, 1, 1))
    segments, row = Segments(starts, nodes, nodes, starts, nodes, np.zeros(1, np.int64)), np.ones(2)
    prior = StartPrior(np.zeros(1), np.zeros(1))
    # These first need no interpreter, which the caller is compiling meanwhile.
    tune(row, row, row, np.array([0, 2], np.int64), 1.0)
    smooth(row, row, row, 1.0)
    eliminated(segments, prior, starts, nodes, np.ones((2, 1, 2, 1)))
    evaluate([constant()], starts)
    explicit_sweep(program, starts, starts, nodes)
    descend(
        Programs(program, to_program([])),
        np.ones(1),
        segments,
        prior,
        starts,
        FREE,
        1,
        np.inf,
        0.1,
        None,
        None,
    )
    integrate(Dynamics((constant(),)), np.ones(1), np.arange(2.0), np.ones(1))
