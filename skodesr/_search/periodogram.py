"""The frequencies that a signal holds, up to what its sampling resolves.

Values are summed onto a fine grid, so that one FFT serves irregular samples too (after Press and Rybicki 1989).
For noise, each power over the signal's sum of squares is exponential with mean 1.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.fft import next_fast_len, rfft

from skodesr._compiled import Array

# There are this many frequencies for each further cycle over the range, and as many grid points in the fastest cycle.
_OVERSAMPLING = 8
_MOST_CYCLES = 20_000
_LEAST_CYCLES = 1.5  # Anything slower is a trend.
_MOST_PLANE_CYCLES = 5  # A wave across two columns is sought with up to so many cycles along each.
_LEAST_RESOLVED = 4  # Samples that resolve fewer cycles than this show no wave.
_SURPRISE = 7.0  # A clear peak has this many nats beyond what the highest of so many peaks has by chance.


class Wave(NamedTuple):
    """The peak sin(frequency*x + phase) in one row of the signals."""

    power: float
    row: int
    frequency: float
    phase: float


def strongest_waves(x: Array, signals: Array) -> list[Wave]:
    """Return the strongest wave in each row of `signals` that has a clear peak. They are sampled at `x`."""
    resolved_cycles = min(len(np.unique(x)) // 2, _MOST_CYCLES)
    if resolved_cycles < _LEAST_RESOLVED:
        return []
    low = x.min()
    width = np.ptp(x)
    n_cells = _OVERSAMPLING * resolved_cycles
    cells = np.rint((x - low) / width * n_cells).astype(int)
    padded_length = next_fast_len(_OVERSAMPLING * n_cells, real=True)
    # Each frequency of the transform makes this many cycles over the range.
    cycles = np.arange(padded_length // 2 + 1) * n_cells / padded_length
    allowed = np.flatnonzero((cycles >= _LEAST_CYCLES) & (cycles <= resolved_cycles - 0.5))
    least_power = np.log(resolved_cycles) + _SURPRISE

    waves = []
    for row, signal in enumerate(signals):
        spectrum = rfft(np.bincount(cells, signal), padded_length)[allowed]
        peak = int(np.abs(spectrum).argmax())
        power = abs(spectrum[peak]) ** 2 / (signal @ signal + 1e-300)
        if power > least_power:
            frequency = 2 * np.pi * cycles[allowed[peak]] / width
            phase = _sine_phase(spectrum[peak], frequency * low)
            waves.append(Wave(float(power), row, float(frequency), phase))
    return waves


class PlaneWave(NamedTuple):
    """The peak sin(k*x + l*z + phase) of a signal, for two of the columns."""

    power: float
    columns: tuple[int, int]
    frequencies: tuple[float, float]
    phase: float


def strongest_plane_wave(x: Array, signal: Array) -> PlaneWave:
    """Return the strongest wave that travels across two of the columns `x`."""
    cycles = np.arange(1, 2 * _MOST_PLANE_CYCLES + 1) / 2
    cycles = np.concatenate([cycles, -cycles])
    frequencies = 2 * np.pi * cycles / (np.ptp(x, axis=1, keepdims=True) + 1e-300)
    phasors = np.exp(-1j * frequencies[:, :, None] * x[:, None, :])
    waves = []
    for i, j in combinations(range(len(x)), 2):
        # A wave is the same with both signs reversed, so the first column needs only positive frequencies.
        spectrum = (phasors[i, cycles > 0] * signal) @ phasors[j].T
        a, b = np.unravel_index(np.abs(spectrum).argmax(), spectrum.shape)
        power = abs(spectrum[a, b]) ** 2 / (signal @ signal + 1e-300)
        pair = (float(frequencies[i, a]), float(frequencies[j, b]))
        waves.append(PlaneWave(float(power), (i, j), pair, _sine_phase(spectrum[a, b], 0.0)))
    return max(waves)


def _sine_phase(amplitude: complex, angle_at_start: float) -> float:
    """Return the phase of a sine at x = 0, between -π and π, from the amplitude of a cosine at the grid's start."""
    # A quarter turn makes the cosine a sine. Half a turn more is taken off again after wrapping.
    shifted = np.angle(amplitude) + 1.5 * np.pi - angle_at_start
    return float(shifted % (2 * np.pi) - np.pi)
