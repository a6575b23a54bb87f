"""Where no formula is right, the best approximation: the one whose held-out error is lowest for its size.

Rows are held out in blocks of neighbours, since a form could otherwise score by following errors that they share.
The constants are refitted without each block, to first order.
"""

import copy
import math
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import rankdata

from skodesr._compiled import Array
from skodesr._data.tables import Table, stepwise_columns
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, add, constant, mul, variable
from skodesr._fitting.regression import fit_equation, tangent
from skodesr._search.prior import Context, Prior, size_of
from skodesr._search.tables.problems import regression_for
from skodesr._search.tables.settings import Tables

_ALONE = Context()


def node_worth(rows: int, prior: Prior) -> float:
    """The share by which one more node must lower the error. Some of it is what the best of many gains by chance."""
    settings = prior.settings.tables
    return prior.parsimony * (settings.node_worth + settings.chance_gain / rows)


def burden(size: int, settings: Tables) -> float:
    """In nodes."""
    return size + settings.unreadable * max(size - settings.readable, 0)


class SizePrior(Prior):
    """The forms that a `prior` allows, mostly at a price for each node."""

    def __init__(self, prior: Prior, per_node: float) -> None:
        vars(self).update(vars(copy.copy(prior)))
        self._usual, self._per_node = prior, per_node

    def price(self, equation: Expr, context: Context = _ALONE) -> float:
        usual = self._usual.price(equation, context)
        return self._per_node * burden(size_of((equation,)), self.settings.tables) + 0.3 * math.sqrt(usual)

    def factor_price(self, factor: Expr) -> float:
        return self._per_node * size_of((factor,)) + 0.1 * self._usual.factor_price(factor)


def with_lines(base: Expr, table: Table, settings: Tables) -> Iterator[Expr]:
    """`base` and an offset, plus ever more columns as they are, fitted. The last has all that the rows can bear."""
    problem, equation = regression_for(table), add(base, constant(0.0))
    slopes = np.sqrt(table.weights) * evaluate([base], table.x)
    order = stepwise_columns(
        table, np.nan_to_num(slopes), min(settings.line_columns, settings.line_work // table.x.size)
    )
    counts = np.unique(np.geomspace(1, len(order), 14).round()) if order else ()
    for count, column in enumerate(order, 1):
        equation = add(equation, mul(constant(0.0), variable(column)))
        if count in counts and (fit := fit_equation(problem, equation))[1] < np.inf:
            yield fit[0]


def blocks_of(x: Array, count: int) -> Array:
    """A label for each row, with `count` blocks along each column. The more columns, the smaller a block can be."""
    places, rows = rankdata(x, axis=1).T, x.shape[1]
    if len(x) == 1:
        return np.asarray((places[:, 0] - 1) * count // rows, int)
    centres = places[: min(count ** min(len(x), 4), rows // 4, 300)]
    return np.asarray(((centres**2).sum(axis=1) - 2 * places @ centres.T).argmin(axis=1))


def held_out_errors(equations: Sequence[Expr], table: Table, blocks: Array) -> Array:
    """The squared errors `(equations, blocks)` of forms that are fitted to the `table`."""
    problem, parts = regression_for(table), [np.flatnonzero(blocks == b) for b in np.unique(blocks)]
    errors = np.full((len(equations), len(parts)), np.inf)
    for own, equation, values in zip(errors, equations, evaluate(equations, table.x), strict=True):
        if np.isfinite(residuals := problem.target - problem.mixing[0] * values).all():
            slopes = tangent(problem, equation)[0]
            slopes /= np.linalg.norm(slopes, axis=1, keepdims=True) + 1e-300
            gram, right = slopes @ slopes.T + 1e-12 * np.eye(len(slopes)), slopes @ residuals
            for b, part in enumerate(parts):
                block, left = slopes[:, part], residuals[part]
                step = np.linalg.lstsq(gram - block @ block.T, right - block @ left, 1e-14)[0]
                own[b] = ((left - step @ block) ** 2).sum()
    return errors


def approximation_costs(errors: Array, sizes: Sequence[int], rows: int, prior: Prior, lines: int) -> Array:
    """In nats. The last few are straight `lines`, and no size is an excuse for losing to the best of those."""
    settings = prior.settings.tables
    logs, straight = np.log(errors + 1e-300), np.arange(len(errors)) >= len(errors) - lines
    slack = np.where(straight, *settings.line_slack)
    losing = settings.losing * np.maximum(logs - logs[straight].min(initial=np.inf) - np.log(slack), 0.0)
    return np.asarray(
        0.5
        * rows
        * (logs + losing + node_worth(rows, prior) * np.array([burden(size, settings) for size in sizes]))
    )
