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

_LOWEST_BAND = 4  # The slowest band holds so many coefficients of each run, and each further band one octave.
# No band's variance counts as less than this share of the best fit's. A smooth error hardly reaches the fast bands, and
# what leaks there must buy no term.
_LEAST_VARIANCE = 0.4
_BAND_PRICE = 1.5  # Each band with a variance of its own costs so many nats.
_LEAST_NOISE_COEFFICIENTS = 8  # At least so many coefficients must be left to show the variance of the noise.


def smoothness_gain(runs: Sequence[Array], floor: float) -> float:
    """Return the gain in log likelihood, in nats, from one state's standardised residuals in each run.

    No variance counts as less than `floor`.
    """
    runs = [residuals for residuals in runs if len(residuals)]
    coefficients = np.concatenate([dct(residuals, norm="ortho") for residuals in runs])
    squares = coefficients**2 + floor
    bands = np.concatenate([_bands(len(residuals)) for residuals in runs])
    counts = np.bincount(bands)
    totals = np.bincount(bands, squares)
    variances = totals / counts
    least_variance = min(_LEAST_VARIANCE, squares.mean())

    # In spectrum k, the k slowest bands each have their own variance, and the others share that of the noise.
    band_misfits = _misfit(counts, variances, least_variance) + _BAND_PRICE
    slow_misfits = np.append(0, np.cumsum(band_misfits)[:-1])
    noise_counts = _sums_to_the_end(counts)
    noise_variances = _sums_to_the_end(totals) / noise_counts
    misfits = slow_misfits + _misfit(noise_counts, noise_variances, least_variance)

    # Spectrum 0 is flat. Any other shows a smooth discrepancy only if its slowest band stands above the noise.
    is_allowed = (variances[0] > noise_variances) & (noise_counts >= _LEAST_NOISE_COEFFICIENTS)
    is_allowed[0] = True
    return float(misfits[0] - misfits[is_allowed].min())


def _bands(n_coefficients: int) -> Array:
    """Return the number of the band of each coefficient of one run."""
    frequencies = np.arange(n_coefficients) / _LOWEST_BAND
    octaves = np.log2(np.maximum(frequencies, 0.5)) + 1
    return np.asarray(octaves.astype(int))


def _misfit(counts: Array, variances: Array, least_variance: float) -> Array:
    """Return minus the log likelihood of so many coefficients with those variances, up to a constant."""
    return np.asarray(0.5 * counts * np.log(np.maximum(variances, least_variance)))


def _sums_to_the_end(values: Array) -> Array:
    """Return the sum of `values[k:]` for each k."""
    return values[::-1].cumsum()[::-1]
