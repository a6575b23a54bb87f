"""The runs and points that the search sees."""

import numpy as np

from skodesr._data.dataset import Dataset


def in_canonical_order(data: Dataset) -> Dataset:
    """So that the order in which runs were passed does not matter."""
    table = np.nan_to_num(np.hstack([data.measured, data.u]))
    keys = [(part.stop - part.start, table[part].tobytes(), data.t[part].tobytes()) for part in data.parts]
    return data.with_runs(sorted(range(len(data)), key=keys.__getitem__))


def thinned(data: Dataset, most_runs: int = 150, most_points: int = 2400) -> Dataset:
    """Few enough runs and points to search quickly, evenly spread. Every state keeps some of its values."""
    lengths = np.diff(data.bounds)
    count = max(4, min(most_runs, most_points // min(lengths.max(), 100)))
    sample = data
    if count < len(data):
        runs = np.argsort(-lengths, kind="stable")[:count].tolist()
        for seen in np.isfinite(data.measured).T:
            counts = np.bincount(data.run_of_point[seen], minlength=len(data))
            runs += [] if counts[runs].any() else np.argsort(-counts, kind="stable")[:4].tolist()
        sample = data.with_runs(list(dict.fromkeys(runs)))
    if (stride := -(-len(sample.t) // most_points)) == 1 or data.increases:
        return sample
    kept = np.zeros(len(sample.t), bool)
    kept[sample.bounds[:-1]] = kept[sample.bounds[1:] - 1] = True
    if data.doses or 4 * sample.jumps.sum() < most_points:
        kept |= sample.jumps | np.roll(sample.jumps, -1)
    for part in sample.parts:
        for column in np.hstack(
            [np.where(sample.is_measured[part], 0.0, np.nan), sample.u[part]]
        ).T:  # per state, since sensors may take turns
            seen = np.flatnonzero(np.isfinite(column))
            kept[part][seen[:: min(stride, max(1, len(seen) // 16))]] = True
    return sample.with_points(kept)
