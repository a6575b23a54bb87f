"""How a table's rows count: less where noise grows with the target, and not at all if they are gross."""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr
from skodesr._fitting.table_noise import gross, levelled, relative_floor, shape_of
from skodesr._search.settings import Tables


class Weighting(NamedTuple):
    """See table_noise.py for the floor."""

    given: Table
    floor: float
    sizes: Array  # of the target, as far as they are known
    outliers: Array

    @classmethod
    def plain(cls, table: Table) -> "Weighting":
        return cls(table, np.inf, table.y, np.zeros(len(table.y), bool))

    @classmethod
    def before_any_form(cls, table: Table) -> "Weighting":
        """A target that spans decades is taken as relative, and one that its neighbours rule out as suspect."""
        x, y, _ = table
        floor = np.quantile(np.abs(y[y != 0]), 0.1)
        weighting = cls.plain(table)._replace(floor=floor)
        weighting = weighting if weighting.is_wide else cls.plain(table)
        return weighting._replace(outliers=gross(x, level := levelled(y, weighting.floor), level))

    @property
    def is_wide(self) -> bool:
        """Whether it matters much that noise is relative."""
        low, high = np.quantile(np.abs(self.given.y[: Tables.RANKED_ROWS]), [0.1, 0.9])
        return bool(high > Tables.DECADES * max(self.floor, low))

    @property
    def table(self) -> Table:
        if self.floor == np.inf and not self.outliers.any():
            return self.given
        (x, y, weights), kept = self.given, ~self.outliers
        weights = (weights / shape_of(self.sizes, self.floor)).clip(1e-250)
        return Table(np.ascontiguousarray(x[:, kept]), y[kept], weights[kept] / weights[kept].max())

    def around(self, equation: Expr, trusted: bool) -> "Weighting":
        """Only a `trusted` form, which leaves noise, can name new outliers and stand in for the target's size."""
        x, y, weights = self.given
        if not np.isfinite(mean := evaluate([equation], x)[0]).all():
            return self
        floor = relative_floor(*(part[~self.outliers] for part in (y, mean, weights)))
        level = levelled(y, floor)
        outliers = gross(x, level, np.sqrt(weights) * (level - levelled(mean, floor)))
        sizes = mean if trusted else np.maximum(np.abs(y), np.minimum(np.abs(mean), 10 * np.abs(y)))
        other = Weighting(self.given, floor, sizes, outliers & (trusted | self.outliers))
        return other if trusted or other.is_wide else other._replace(floor=np.inf)
