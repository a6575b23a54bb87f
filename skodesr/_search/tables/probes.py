"""What a formula does between the rows of a table, where no data hold it."""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.tables import Table
from skodesr._expressions.operators import COS, SIN, TAN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, walk
from skodesr._search.grammar import has_wave
from skodesr._search.settings import Evidence

# The range of the target reaches half a width from its middle. A formula may reach so far without a price.
_FREE_REACH = 0.7
# The probes cover a little less than the data, so they see about this share of a wave's turns.
_SEEN_SHARE = 0.9


class Probes:
    """Random points on the straight lines between pairs of rows."""

    def __init__(self, table: Table, settings: Evidence) -> None:
        self._settings = settings
        rng = np.random.default_rng(0)
        first, second = rng.integers(len(table.y), size=(2, settings.probes))
        shares = rng.random(settings.probes)
        self._points = shares * table.x[:, first] + (1 - shares) * table.x[:, second]

        distinct_rows = np.unique(table.x, axis=1).shape[1]
        self._most_turns = distinct_rows / settings.rows_per_turn
        self._middle = (table.y.max() + table.y.min()) / 2
        self._width = np.ptp(table.y) + 1e-300

    def wildness(self, equation: Expr) -> float:
        """Return a price that steers a search away from formulas that do what the rows do not show."""
        if self._has_pole_of_tangent(equation):
            return self._settings.wildest
        reach = self.reach(equation)
        faults = 1.0 if np.isnan(reach) else np.log(max(reach / _FREE_REACH, 1.0))
        if self.has_slow_wave(equation) or self.has_fast_wave(equation):
            faults += 1
        return float(min(self._settings.wild_price * faults, self._settings.wildest))

    def reach(self, equation: Expr) -> float:
        """Return a formula's largest distance from the middle of the target's range, in widths of that range.

        It is NaN if the formula is undefined somewhere between the rows.
        """
        (values,) = evaluate([equation], self._points)
        return float(np.abs(values - self._middle).max() / self._width)

    def has_slow_wave(self, equation: Expr) -> bool:
        """Return whether a fitted wave turns too little within the data to be seen as a wave."""
        return bool((self._turns(equation) < _SEEN_SHARE * self._settings.least_turns).any())

    def has_fast_wave(self, equation: Expr) -> bool:
        """Return whether a fitted wave turns too often for the rows to show it."""
        return bool((self._turns(equation) > self._most_turns).any())

    def _turns(self, equation: Expr) -> Array:
        """Return how many turns each wave with a fitted constant makes within the data."""
        if not has_wave(equation):
            return np.zeros(0)
        angles = [node.args[0] for node in walk(equation) if node.op in (SIN, COS) and node.n_constants]
        if not angles:
            return np.zeros(0)
        return np.asarray(np.ptp(evaluate(angles, self._points), axis=1) / (2 * np.pi))

    def _has_pole_of_tangent(self, equation: Expr) -> bool:
        """Return whether a tangent passes through a pole, which may be too narrow for any probe to hit."""
        if "tan(" not in equation.form:  # This look at the text spares most formulas the walk.
            return False
        angles = [node.args[0] for node in walk(equation) if node.op == TAN]
        if not angles:
            return False
        branches = np.round(evaluate(angles, self._points) / np.pi)
        return bool(np.ptp(branches, axis=1).any())
