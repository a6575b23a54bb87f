"""A hole as a table of its own.

Linearised around a fit, the model is a weighted regression on the values of one hole, and every group lies on the
typical curve. A row's weight is the precision of its targets times their squared derivatives by the hole.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.hole_influence import arguments_of, influences
from skodesr._fitting.rows import Working


class TypicalRows(NamedTuple):
    """A fit with the typical constants, and the rows as they would be if every group had those."""

    fit: Fit
    x: Array
    working: Working

    def head(self, count: int) -> tuple[Array, Working]:
        """Return the columns and the working squares of the first rows."""
        working = Working(*(part[:, :count] for part in self.working))
        return np.ascontiguousarray(self.x[:, :count]), working


def working_around(problem: Curves, fit: Fit) -> Working:
    """Return the likelihoods as least squares around a fit, or around the data if it is only a start."""
    if fit.misfit == np.inf:
        return problem.working(None)
    return problem.working(problem.with_means(fit).means)


def linearise(problem: Curves, fit: Fit) -> TypicalRows:
    if fit.misfit < np.inf:
        fit = problem.with_means(fit)
    working = working_around(problem, fit)
    if not len(fit.population.spreads):
        return TypicalRows(fit, problem.rows.x, working)

    values = evaluate(fit.system, problem.rows.x)
    typical = np.where(np.isfinite(values), values, fit.means)
    # The errors of a positive target are in proportion to its size, so they are scaled along with it.
    is_positive = np.array([[likelihood.positive] for likelihood in problem.likelihoods])
    ratios = np.where(is_positive & (typical * fit.means > 0), typical / fit.means, 1.0)
    # Those of a share also shrink toward 1.
    highest = np.array([[likelihood.highest] for likelihood in problem.likelihoods])
    room = 1 - typical / highest
    own_room = 1 - fit.means / highest
    ratios *= np.where(room * own_room > 0, room / own_room, 1.0)
    targets = typical + ratios * (working.targets - fit.means)
    working = working._replace(targets=targets, precision=working.precision / ratios**2)
    return TypicalRows(fit._replace(means=typical), problem.rows.x, working)


def table_of_hole(linearised: TypicalRows, index: int) -> Table | None:
    """Return the regression for a hole. There is none if the model calls it with several different arguments."""
    fit, x, working = linearised
    equation = fit.model.holes[index].equation
    if equation is not None:
        return _usable_rows(x, working.targets[equation], working.precision[equation])
    if len(fit.model.calls(index)) != 1:
        return None

    points = np.nan_to_num(arguments_of(fit.model, fit.solution, index, x))
    derivatives = influences(fit.model, fit.solution, index, x)[0]
    weights = (derivatives**2 * working.precision).sum(axis=0)
    change = (derivatives * working.precision * (working.targets - fit.means)).sum(axis=0) / weights
    (values,) = evaluate([fit.fillings[index]], points)
    return _usable_rows(points, values + change, weights)


def is_usable(y: Array, weights: Array) -> Array:
    """Return which rows of a regression stand in its table."""
    return np.asarray(np.isfinite(y) & (weights > 0) & (weights < np.inf))


def _usable_rows(x: Array, y: Array, weights: Array) -> Table | None:
    usable = is_usable(y, weights)
    if not usable.any():
        return None
    if not usable.all():
        x = x[:, usable]
        y = y[usable]
        weights = weights[usable]
    return Table(np.ascontiguousarray(x), y, (weights / weights.max()).clip(1e-250))
