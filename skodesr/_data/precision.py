"""How finely numbers were written down."""

import numpy as np

from skodesr._compiled import Array

_MOST_DIGITS = 9  # any finer rounding lies below what a fit resolves
_LEAST_DIGITS = 3  # values with fewer, such as 2 and 0.5, may well be exact


def rounding_variance(values: Array) -> Array:
    """That of rounding each value, to a fixed number of decimals or of significant digits. Zero if they show none."""
    sizes = np.abs(values)
    shown = sizes[sizes > 0][:1000]
    if len(shown):
        leading = 10 ** np.floor(np.log10(np.where(sizes > 0, sizes, shown.min())))
        own = leading[sizes > 0][:1000]
        for digits in range(1, _MOST_DIGITS + 1):
            for unit, units in ((own.max(), np.full(len(sizes), own.max())), (own, leading)):
                counted = shown / unit * 10.0 ** (digits - 1)
                if np.abs(counted - counted.round()).max() < 1e-5 and counted.min() > 0.5:
                    return (units * 10.0 ** (1 - digits)) ** 2 / 12 * (digits >= _LEAST_DIGITS)
    return np.zeros(len(values))
