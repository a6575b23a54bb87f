"""The frequencies that a signal holds, up to what its sampling resolves.

Values are summed onto a fine grid, so that one FFT serves irregular samples too (after Press and Rybicki 1989).
For noise, each power over the signal's sum of squares is exponential with mean 1.
"""

import numpy as np
from scipy.fft import next_fast_len, rfft

from skodesr._compiled import Array

# Frequencies for each further cycle over the range, and grid points for each in the fastest.
_OVERSAMPLING = 8
_MOST_CYCLES = 20_000
_SURPRISE = 7.0  # nats beyond what the highest of so many peaks has by chance
_LEAST_CYCLES = 1.5  # anything slower is a trend


def strongest_waves(x: Array, signals: Array) -> list[tuple[float, int, float, float]]:
    """For each row of `signals` with a clear peak: its power, that row, and ω and φ of sin(ωx + φ)."""
    cycles = min(len(np.unique(x)) // 2, _MOST_CYCLES)
    if cycles < 4:
        return []
    low, width, cells = x.min(), np.ptp(x), _OVERSAMPLING * cycles
    places = np.rint((x - low) / width * cells).astype(int)
    length = next_fast_len(_OVERSAMPLING * cells, True)
    turns = np.arange(length // 2 + 1) * cells / length
    allowed = np.flatnonzero((turns >= _LEAST_CYCLES) & (turns <= cycles - 0.5))
    waves = []
    for row, signal in enumerate(signals):
        spectrum = rfft(np.bincount(places, signal), length)[allowed]
        best = int(np.abs(spectrum).argmax())
        if (power := abs(spectrum[best]) ** 2 / (signal @ signal + 1e-300)) > np.log(cycles) + _SURPRISE:
            frequency = 2 * np.pi * turns[allowed[best]] / width
            phase = (np.angle(spectrum[best]) + 1.5 * np.pi - frequency * low) % (2 * np.pi) - np.pi
            waves.append((float(power), row, float(frequency), float(phase)))
    return waves
