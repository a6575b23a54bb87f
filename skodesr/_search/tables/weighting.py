"""A table under a `Weighting`, as the search for a formula sees it."""

from typing import NamedTuple

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr
from skodesr._fitting.table_noise import Weighting, gross, levelled
from skodesr._search.tables.settings import Tables


class Weighed(NamedTuple):
    given: Table
    weighting: Weighting
    settings: Tables

    def with_floor(self, floor: float) -> "Weighed":
        return self._replace(weighting=self.weighting._replace(floor=floor))

    def before_any_form(self) -> "Weighed":
        """A target that spans decades is taken as relative, and one that its neighbours rule out as suspect."""
        x, y, _ = self.given
        relative = self.with_floor(np.quantile(np.abs(y[y != 0]), 0.1))
        weighting = (relative if relative.is_wide else self).weighting
        return self._replace(
            weighting=weighting._replace(outliers=gross(x, level := levelled(y, weighting.floor), level))
        )

    @property
    def is_wide(self) -> bool:
        """Whether it matters much that noise is relative."""
        low, high = np.quantile(np.abs(self.given.y[: self.settings.ranked_rows]), [0.1, 0.9])
        return bool(high > self.settings.decades * max(self.weighting.floor, low))

    @property
    def table(self) -> Table:
        if self.weighting.floor == np.inf and not self.weighting.outliers.any():
            return self.given
        (x, y, weights), kept = self.given, ~self.weighting.outliers
        weights = (weights / self.weighting.shape).clip(1e-250)
        return Table(np.ascontiguousarray(x[:, kept]), y[kept], weights[kept] / weights[kept].max())

    def around(self, equation: Expr, trusted: bool) -> "Weighed":
        """Only a `trusted` form, which leaves noise, can name new outliers and stand in for the target's size."""
        x, y, weights = self.given
        if not np.isfinite(mean := evaluate([equation], x)[0]).all():
            return self
        weighting = self.weighting.around(y, mean, weights)
        outliers = weighting.gross(x, y, mean, weights) & (trusted | weighting.outliers)
        sizes = mean if trusted else np.maximum(np.abs(y), np.minimum(np.abs(mean), 10 * np.abs(y)))
        other = self._replace(weighting=Weighting(weighting.floor, sizes, outliers))
        return other if trusted or other.is_wide else other.with_floor(np.inf)
