"""The spread of a quantity between runs, from each run's own estimate of it.

Run r estimates m_r with the precision p_r. If the true values are N(μ, τ²), then minus the log likelihood is

    ½ Σ log(1 + τ² p_r) + ½ Σ w_r (m_r - μ)²,   w_r = p_r / (1 + τ² p_r)

which is the random-effects model of meta-analysis. Adding ½ log Σ w_r allows for an estimated μ (REML).
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array

LEAST_SPREAD = 1e-4
_COARSE, _FINE = np.geomspace(LEAST_SPREAD, 10, 18), np.geomspace(0.55, 1.8, 15)


class Estimates(NamedTuple):
    values: Array  # (quantities, runs)
    precisions: Array
    centred: Array  # (quantities,): whether μ is free, rather than 0
    restricted: Array  # and whether that is allowed for

    def misfits(self, spreads: Array) -> tuple[Array, Array]:
        """And the centres, for `spreads` `(quantities, trials)`."""
        growth = 1 + spreads[:, :, None] ** 2 * self.precisions[:, None]
        weights, values = self.precisions[:, None] / growth, self.values[:, None]
        totals = weights.sum(axis=2) + 1e-12
        centres = self.centred[:, None] * (weights * values).sum(axis=2) / totals
        sums = (np.log(growth) + weights * (values - centres[:, :, None]) ** 2).sum(axis=2)
        return 0.5 * (sums + self.restricted[:, None] * np.log(totals)), centres

    def likeliest(self, present: Array, widest: Array | float) -> tuple[Array, Array, Array]:
        """The centres, the spreads, and the nats that those gain over the `present` ones."""
        rows, widest = np.arange(len(present)), np.reshape(widest, (-1, 1))
        trials = np.minimum(np.tile(_COARSE, (len(rows), 1)), widest)
        best = trials[rows, self.misfits(trials)[0].argmin(axis=1)]
        trials = np.column_stack([present, np.clip(best[:, None] * _FINE, LEAST_SPREAD, widest)])
        misfits, centres = self.misfits(trials)
        chosen = misfits.argmin(axis=1)
        return centres[rows, chosen], trials[rows, chosen], misfits[:, 0] - misfits[rows, chosen]


def unshrunk(spreads: Array, informations: Array, count: int) -> Array:
    """The spreads under which one of `count` owners gets an honest error, although they were only estimated.

    An effect of sampling variance s² is shrunk by B = s² / (s² + spread²), which should be (count - 3) / (count - 1)
    times less (Morris 1983, JASA 78): with three or fewer, not at all. The `informations` are 1 / (s² + spread²).
    """
    factor = (count - 1) / max(count - 3, 0.01)
    return np.asarray(
        np.sqrt(spreads**2 + max(factor - 1, 0.0) / np.where(informations > 1e-200, informations, np.inf))
    )
