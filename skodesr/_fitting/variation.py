"""The spread of a quantity between runs, from each run's own estimate of it.

Run r estimates m_r with the precision p_r. If the true values are N(μ, τ²), then minus the log likelihood is

    ½ Σ log(1 + τ² p_r) + ½ Σ w_r (m_r - μ)²,   w_r = p_r / (1 + τ² p_r)

which is the random-effects model of meta-analysis. Adding ½ log Σ w_r allows for an estimated μ (REML).
Here μ is called the *centre*, and τ the *spread*.
"""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array

LEAST_SPREAD = 1e-4
# The likeliest spread is sought on a coarse grid, and then at these factors on the best point of that grid.
_COARSE_SPREADS = np.geomspace(LEAST_SPREAD, 10, 18)
_FINE_FACTORS = np.geomspace(0.55, 1.8, 15)


class Estimates(NamedTuple):
    """Every run's estimates of some quantities."""

    values: Array  # The shape is (quantities, runs).
    precisions: Array  # Each value has one.
    centred: Array  # It marks the quantities whose centre is estimated. The others have the centre 0.
    restricted: Array  # It marks the quantities whose likelihood allows for that estimate, by REML.

    def likeliest(self, present: Array, widest: Array | float) -> tuple[Array, Array, Array]:
        """Return the likeliest centres and spreads, and the nats that they gain over the `present` spreads.

        No new spread exceeds the `widest`.
        """
        quantities = np.arange(len(present))
        widest = np.reshape(widest, (-1, 1))
        coarse = np.minimum(np.tile(_COARSE_SPREADS, (len(present), 1)), widest)
        misfits, _ = self._misfits_and_centres(coarse)
        best_coarse = coarse[quantities, misfits.argmin(axis=1)]

        fine = np.clip(best_coarse[:, None] * _FINE_FACTORS, LEAST_SPREAD, widest)
        trials = np.column_stack([present, fine])
        misfits, centres = self._misfits_and_centres(trials)
        best = (quantities, misfits.argmin(axis=1))
        gains = misfits[:, 0] - misfits[best]
        return centres[best], trials[best], gains

    def _misfits_and_centres(self, spreads: Array) -> tuple[Array, Array]:
        """Return minus the log likelihood and the best centre at each of the `spreads`, `(quantities, trials)`."""
        # The three axes are the quantities, the trials and the runs.
        values = self.values[:, None]
        precisions = self.precisions[:, None]
        inflation = 1 + spreads[:, :, None] ** 2 * precisions
        weights = precisions / inflation

        total_weights = weights.sum(axis=2) + 1e-12
        weighted_means = (weights * values).sum(axis=2) / total_weights
        centres = np.where(self.centred[:, None], weighted_means, 0.0)
        squares = weights * (values - centres[:, :, None]) ** 2
        deviances = (np.log(inflation) + squares).sum(axis=2)
        restriction = np.where(self.restricted[:, None], np.log(total_weights), 0.0)
        return 0.5 * (deviances + restriction), centres


def unshrunk(spreads: Array, informations: Array, count: int) -> Array:
    """Return wider spreads, under which each of `count` effects gets an honest error from estimated `spreads`.

    An effect of sampling variance s² is shrunk by B = s² / (s² + spread²). Where the spread is only estimated, B should
    be multiplied by (count - 3) / (count - 1) (Morris 1983, JASA 78): with three effects or fewer, none is shrunk.
    The `informations` are 1 / (s² + spread²).
    """
    factor = (count - 1) / max(count - 3, 0.01)
    excess = max(factor - 1, 0.0)
    # A spread of which the data say nothing stays as it is.
    informations = np.where(informations > 1e-200, informations, np.inf)
    return np.asarray(np.sqrt(spreads**2 + excess / informations))
