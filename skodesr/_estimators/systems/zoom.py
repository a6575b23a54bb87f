"""Find the stretch of a long record that a plot enlarges, because its swings are too close to tell apart."""

from collections.abc import Sequence

import numpy as np

from skodesr._compiled import Array

# A turn counts if the values then move by this share of their range. Noise makes many small turns.
SMOOTH_TURN = 0.03
NOISY_TURN = 0.3
_TURNS = 16  # A zoom shows so many turns, which are half as many swings.
_MOST_TURNS = 100  # A full panel can show so many evenly spaced turns.
_LEAST_SAMPLES = 60  # A zoom spans at least so many of a record's samples.


def crowded_stretch(t: Array, series: Sequence[tuple[Array, float]]) -> tuple[float, float] | None:
    """Return the ends of a stretch in which swings are crowded, or None if a full panel shows them all.

    Each of the `series` has its values at the sorted times `t`, and the share of their range that makes a turn.
    The first series that is crowded decides, and the stretch is where it swings the furthest.
    """
    longest = np.ptp(t) * _TURNS / _MOST_TURNS
    for values, least_share in series:
        rows = np.flatnonzero(np.isfinite(values))
        if len(rows) <= _LEAST_SAMPLES:
            continue
        turns = rows[_turns(values[rows], least_share * np.ptp(values[rows]))]
        firsts = turns[:-_TURNS]
        lasts = turns[_TURNS:]
        is_crowded = t[lasts] - t[firsts] < longest
        if not is_crowded.any():
            continue
        travelled = np.append(0, np.cumsum(np.abs(np.diff(values[turns]))))
        travels = travelled[_TURNS:] - travelled[:-_TURNS]
        best = np.argmax(np.where(is_crowded, travels, -np.inf))

        first = min(np.searchsorted(rows, firsts[best]), len(rows) - 1 - _LEAST_SAMPLES)
        start = t[rows[first]]
        end = max(t[lasts[best]], t[rows[first + _LEAST_SAMPLES]])
        if start < end:
            return float(start), float(end)
    return None


def _turns(values: Array, least_move: float) -> list[int]:
    """Return the places of the peaks and troughs after which the values move back by more than `least_move`."""
    turns = []
    place = 0
    extreme = float(values[0])
    direction = 1.0
    for k, value in enumerate(values.tolist()):
        advance = direction * (value - extreme)
        if advance < -least_move:
            turns.append(place)
            direction = -direction
        elif advance <= 0:
            continue
        place = k
        extreme = value
    return turns
