"""How much likelier residuals are as a smooth discrepancy than as independent noise.

The cosine transform of a stationary series has nearly independent coefficients, whose variances are its spectrum.
With one variance v_b for each octave b of n_b coefficients, Whittle's likelihood (Whittle 1953, Ark. Mat. 2) gains

    ½ n log v - Σ ½ n_b log v_b

over a flat spectrum v. A model that errs slowly is then judged by its few slow coefficients, not by every point.
"""

from collections.abc import Sequence

import numpy as np
from scipy.fft import dct

from skodesr._compiled import Array

_LOWEST_BAND = 4  # coefficients of each run
# As a share of the best fit's. A smooth error hardly reaches the fast bands, and what leaks there must buy no term.
_LEAST_VARIANCE = 0.4
_BAND_PRICE = 1.5  # nats for each band with a variance of its own


def smoothness_gain(runs: Sequence[Array], floor: float) -> float:
    """In nats, for one state's standardised residuals in each run. No variance counts as less than `floor`."""
    runs = [residuals for residuals in runs if len(residuals)]
    squares = np.concatenate([dct(residuals, norm="ortho") ** 2 for residuals in runs]) + floor
    bands = np.log2(np.maximum(np.concatenate([np.arange(len(r)) for r in runs]) / _LOWEST_BAND, 0.5)) + 1
    counts, totals = np.bincount(bands.astype(int)), np.bincount(bands.astype(int), squares)
    least = min(_LEAST_VARIANCE, squares.mean())
    # The slowest bands stand alone, and the others share the variance of the noise.
    rest, left = totals[::-1].cumsum()[::-1], counts[::-1].cumsum()[::-1]
    own = np.append(0, np.cumsum(0.5 * counts * np.log(np.maximum(totals / counts, least)) + _BAND_PRICE))[
        :-1
    ]
    misfits = own + 0.5 * left * np.log(np.maximum(rest / left, least))
    slow = np.append(True, totals[0] / counts[0] > (rest / left)[1:]) & (left >= min(8, left[0]))
    return float(misfits[0] - misfits[slow].min())
