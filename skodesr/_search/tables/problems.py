"""A table as a regression, and the checks of a form that any search on it needs."""

import numpy as np

from skodesr._data.precision import rounding_variance
from skodesr._data.tables import Table
from skodesr._expressions.operators import COS, SIN, TAN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, walk
from skodesr._fitting.regression import Regression
from skodesr._fitting.squares import RESOLUTION
from skodesr._search.equations import Found
from skodesr._search.prior import has_wave
from skodesr._search.settings import Evidence

_POLE_TAIL = 20.0  # times the upper quartile of a target's deviations


def regression_for(table: Table) -> Regression:
    """Poles may lie among the points only if the target has the long tails that a pole would give it."""
    size = np.sqrt(np.average(table.y**2, weights=table.weights)) or 1.0
    mixing, count = np.sqrt(table.weights / table.weights.mean())[None] / size, len(table.y)
    deviations = np.abs(table.y - np.median(table.y))
    groups = np.arange(count) * int(deviations.max() > _POLE_TAIL * np.quantile(deviations, 0.75))
    rest = count * RESOLUTION**2 + float(mixing[0] ** 2 @ rounding_variance(table.y))
    spread = rest + float(mixing[0] ** 2 @ (table.y - np.average(table.y, weights=table.weights)) ** 2)
    return Regression(table.x, mixing, mixing[0] * table.y, rest, float(count), groups, spread)


def is_exact(problem: Regression, found: Found) -> bool:
    """Whether a form with rows to spare leaves nothing but rounding."""
    rows = len(problem.target)
    return (
        found.error < 100 * rows * RESOLUTION**2 + 2 * problem.rest
        and rows > 2 * found.equation.n_constants + 4
    )


def counted_rows(fraction: float, count: int, least: float) -> float:
    """How many of `count` rows weigh in the choice of a form, if that `fraction` of them is independent."""
    return max(fraction**2 * count, min(least, 0.7 * count))


class Probes:
    """Points between the rows, and the price of a formula that leaves the data's range there."""

    def __init__(self, table: Table, settings: Evidence) -> None:
        self.settings, rng = settings, np.random.default_rng(0)
        a, b = rng.integers(len(table.y), size=(2, self.settings.probes))
        shares = rng.random(self.settings.probes)
        self.points = shares * table.x[:, a] + (1 - shares) * table.x[:, b]
        self.most_turns = np.unique(table.x, axis=1).shape[1] / settings.rows_per_turn
        self.middle, self.width = (table.y.max() + table.y.min()) / 2, np.ptp(table.y) + 1e-300

    def __call__(self, equation: Expr) -> float:
        reach = np.abs(evaluate([equation], self.points)[0] - self.middle).max() / self.width
        angles = (
            [node.args[0] for node in walk(equation) if node.op == TAN] if "tan(" in equation.form else []
        )
        if angles and np.ptp(np.round(evaluate(angles, self.points) / np.pi), axis=1).any():
            return self.settings.wildest  # a pole, however narrow
        wildness = (1.0 if np.isnan(reach) else np.log(max(reach / 0.7, 1.0))) + self._unseen_waves(equation)
        return float(min(self.settings.wild_price * wildness, self.settings.wildest))

    def _unseen_waves(self, equation: Expr) -> int:
        """Those of a fitted frequency whose waving the rows cannot show: too slow, or too fast."""
        waves = (node for node in walk(equation) if node.op in (SIN, COS)) if has_wave(equation) else ()
        if not (angles := [wave.args[0] for wave in waves if wave.n_constants]):
            return 0
        turns = np.ptp(evaluate(angles, self.points), axis=1) / (2 * np.pi)
        return int(((turns < 0.9 * self.settings.least_turns) | (turns > self.most_turns)).any())
