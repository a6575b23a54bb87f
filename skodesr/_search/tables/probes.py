"""What a formula does between the rows of a table, where no data hold it."""

from collections.abc import Set

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.operators import ASIN, COS, SIN, TAN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, variables_of, walk
from skodesr._search.settings import Evidence

# The range of the target reaches half a width from its middle. A formula may reach so far without a price.
_FREE_REACH = 0.7
# The probes cover a little less than the data, so they see about this share of a wave's turns.
_SEEN_SHARE = 0.9
# So many of the probes suffice to follow a wave along one column.
_PLACES = 100


class Probes:
    """Random points on the straight lines between pairs of rows."""

    def __init__(self, table: Table, settings: Evidence) -> None:
        self._settings = settings
        rng = np.random.default_rng(0)
        first, second = rng.integers(len(table.y), size=(2, settings.probes))
        shares = rng.random(settings.probes)
        self._points = shares * table.x[:, first] + (1 - shares) * table.x[:, second]

        self._table_points = table.x
        self._distinct_rows = np.unique(table.x, axis=1).shape[1]
        self._distinct_values: dict[int, int] = {}
        self._middle = (table.y.max() + table.y.min()) / 2
        self._width = np.ptp(table.y) + 1e-300

    def wildness(self, equation: Expr) -> float:
        """Return a price that steers a search away from formulas that do what the rows do not show."""
        if self._has_pole_of_tangent(equation):
            return self._settings.wildest
        reach = self.reach(equation)
        faults = 1.0 if np.isnan(reach) else np.log(max(reach / _FREE_REACH, 1.0))
        return float(
            min(self._settings.wild_price * faults + self.wave_price(equation), self._settings.wildest)
        )

    def wave_price(self, equation: Expr) -> float:
        """Return the part of the wildness that is for waves. It takes no time for a formula without any."""
        return self._settings.wild_price * (self.has_slow_wave(equation) or self.has_fast_wave(equation))

    def reach(self, equation: Expr) -> float:
        """Return a formula's largest distance from the middle of the target's range, in widths of that range.

        It is NaN if the formula is undefined somewhere between the rows.
        """
        (values,) = evaluate([equation], self._points)
        return float(np.abs(values - self._middle).max() / self._width)

    def has_slow_wave(self, equation: Expr, angles: Set[int] = frozenset()) -> bool:
        """Return whether a fitted wave turns too little within the data to be seen as a wave.

        A fitted tangent or arcsine always does, since neither can make a turn. Waves of those columns that may be
        `angles` are excused.
        """
        for wave, turns in self._turns(equation):
            is_slow = wave.op in (TAN, ASIN) or not self._is_cycle(turns)
            if is_slow and wave.n_constants and not variables_of(wave) <= angles:
                return True
        return False

    def has_fast_wave(self, equation: Expr) -> bool:
        """Return whether a wave turns too often for the rows to show it, or for the levels of one of its columns."""
        least_rows = self._settings.rows_per_turn
        for wave, turns in self._turns(equation):
            if turns * least_rows > self._distinct_rows:
                return True
            for column in variables_of(wave):
                if self._turns_along(wave, column) * least_rows > self._count_values(column):
                    return True
        return False

    def doubt_of_waves(self, equation: Expr) -> float:
        """Return the sum of a doubt for each wave. It is 1 without a whole cycle, and falls as the cycles repeat."""
        doubts = [min(1 / turns, 1.0) if self._is_cycle(turns) else 1.0 for _, turns in self._turns(equation)]
        return float(sum(doubts))

    def _is_cycle(self, turns: float) -> bool:
        return turns >= _SEEN_SHARE * self._settings.least_turns

    def _turns(self, equation: Expr) -> list[tuple[Expr, float]]:
        """Return each trigonometric function, with the turns that its argument makes within the data."""
        if not any(name in equation.form for name in ("sin(", "cos(", "tan(")):
            return []  # This look at the text spares most formulas the walk.
        waves = [node for node in walk(equation) if node.op in (SIN, COS, TAN, ASIN)]
        angles = evaluate([wave.args[0] for wave in waves], self._points)
        return list(zip(waves, (np.ptp(angles, axis=1) / (2 * np.pi)).tolist(), strict=True))

    def _turns_along(self, wave: Expr, column: int) -> float:
        """Return the turns that a wave makes if one column moves, and the others stay at the first probe."""
        points = np.repeat(self._points[:, :1], _PLACES, axis=1)
        points[column] = self._points[column, :_PLACES]
        return float(np.ptp(evaluate(wave.args, points)) / (2 * np.pi))

    def _count_values(self, column: int) -> int:
        if column not in self._distinct_values:
            self._distinct_values[column] = len(np.unique(self._table_points[column]))
        return self._distinct_values[column]

    def _has_pole_of_tangent(self, equation: Expr) -> bool:
        """Return whether a tangent passes through a pole, which may be too narrow for any probe to hit."""
        if "tan(" not in equation.form:  # This look at the text spares most formulas the walk.
            return False
        angles = [node.args[0] for node in walk(equation) if node.op == TAN]
        if not angles:
            return False
        branches = np.round(evaluate(angles, self._points) / np.pi)
        return bool(np.ptp(branches, axis=1).any())
