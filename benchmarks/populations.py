"""`python -m benchmarks.populations`: what hidden states and constants by run cost, and whether intervals hold."""

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd
import psutil
from scipy.stats import t as student

from benchmarks import catalogue
from benchmarks.problems import observe
from skodesr import MIORegressor

_TYPICAL = pd.Series({"ka": 1.2, "ke": 0.1, "V": 30.0})
_ORAL: dict[str, Any] = {
    "known": {"gut": "amount - ka*gut", "conc": "ka*gut/V - ke*conc"},
    "constants": list(_TYPICAL.index),
    "hidden": ["gut"],
    "per_run": ["ka", "V"],
    "inputs": {"amount": "dose"},
    "starts": {"gut": 0, "conc": 0},
}


def subjects(count: int, seed: int) -> list[pd.DataFrame]:
    """Each swallows one dose, and is sampled nine times with 8% noise."""
    rng, t, runs = np.random.default_rng(seed), np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 8, 12, 24]), []
    for ka, ke, volume in _TYPICAL.to_numpy() * np.exp(rng.normal(0, [0.35, 0, 0.2], (count, 3))):
        conc = 300 / volume * ka / (ka - ke) * (np.exp(-ke * t) - np.exp(-ka * t))
        runs.append(
            pd.DataFrame({"t": t, "amount": 300.0 * (t == 0), "conc": conc * rng.normal(1, 0.08, len(t))})
        )
    return runs


def _seconds(runs: Any, **parameters: Any) -> float:
    began = time.process_time()
    MIORegressor(random_state=0, **parameters).fit(runs)
    return time.process_time() - began


def coverage(draws: int) -> pd.Series:
    rows = []
    for seed in range(draws):
        model = MIORegressor(random_state=0, **_ORAL).fit(subjects(12, seed))
        table = model.constants_.set_index("name")
        rows.append((table["value"] - _TYPICAL).abs() <= student.ppf(0.975, 11) * table["std_error"])
    return pd.DataFrame(rows).mean()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.populations", description=__doc__)
    parser.add_argument("--draws", type=int, default=60)
    shares = coverage(parser.parse_args().draws)
    print("95% intervals hold the typical value:", ", ".join(f"{k} {v:.0%}" for k, v in shares.items()))
    ten, hundred, thousand = (_seconds(subjects(count, 0), **_ORAL) for count in (10, 100, 1000))
    print(f"Ten times the subjects take {hundred / ten:.1f} and then {thousand / hundred:.1f} times as long")
    print(f"Memory after 1,000 subjects: {psutil.Process().memory_info().rss / 1e6:.0f} MB")
    data = [observe(problem, 4, 0.05, 0, 0) for problem in catalogue.systems()]
    _seconds(data[0])  # loads the network
    ratios = [_seconds(runs) / _seconds(runs, hidden=0, per_run=[]) for runs in data]
    print(f"Open to hidden states and effects, a textbook system takes {np.median(ratios):.1f} times as long")
    drug: dict[str, Any] = {"runs": subjects(12, 0), "inputs": {"amount": "dose"}}
    print(f"The drug study takes {_seconds(**drug) / _seconds(**drug, hidden=0, per_run=[]):.1f} times")


if __name__ == "__main__":
    main()
