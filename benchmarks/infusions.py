"""Simulated studies of 30 patients on infusions, with 30 samples each, which `benchmarks.versions` times."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.problems import Array

_N_SUBJECTS = 30
_AMOUNT = 500.0
_DURATIONS = (0.5, 1.0, 2.0)
_NOISE = 0.1
# These are the clearance, the central volume, the clearance between the compartments, and the peripheral volume.
_TYPICAL = np.array([4.0, 20.0, 12.0, 40.0])
_SPREADS = np.array([0.3, 0.25, 0.0, 0.2])


class Design(NamedTuple):
    dose_times: Array
    sample_times: Array
    has_periphery: bool


DESIGNS = {
    "one dose": Design(np.zeros(1), np.geomspace(0.1, 48, 30), True),
    "three doses": Design(
        np.arange(3) * 12.0, np.add.outer([0, 12, 24], np.geomspace(0.25, 11, 10)).ravel(), True
    ),
    "ten doses": Design(np.arange(10) * 12.0, np.linspace(1, 130, 30), True),
    "one compartment": Design(np.arange(10) * 12.0, np.linspace(1, 130, 30), False),
}


def _step_response(parameters: Array, has_periphery: bool, elapsed: Array) -> Array:
    """Return the central concentration, so long after an infusion of rate 1 began. It is a sum of exponentials."""
    clearance, central, between, peripheral = parameters
    rates = np.array([[-clearance / central]])
    if has_periphery:
        rates = np.array(
            [
                [-(clearance + between) / central, between / peripheral],
                [between / central, -between / peripheral],
            ]
        )
    eigenvalues, eigenvectors = np.linalg.eig(rates)
    weights = eigenvectors[0] * np.linalg.inv(eigenvectors)[:, 0]
    modes = np.expm1(np.maximum(elapsed, 0.0)[..., None] * eigenvalues) / eigenvalues
    return np.asarray(modes @ weights / central)


def study(design: Design, seed: int = 0) -> list[pd.DataFrame]:
    """Return one run for each subject."""
    rng = np.random.default_rng(seed)
    runs = []
    for _ in range(_N_SUBJECTS):
        parameters = _TYPICAL * np.exp(rng.normal(0, _SPREADS))
        duration = rng.choice(_DURATIONS)
        times = design.sample_times + rng.uniform(-0.05, 0.05, len(design.sample_times))

        elapsed = times[:, None] - design.dose_times
        begun = _step_response(parameters, design.has_periphery, elapsed)
        ended = _step_response(parameters, design.has_periphery, elapsed - duration)
        true = _AMOUNT / duration * (begun - ended).sum(axis=1)

        doses = pd.DataFrame({"t": design.dose_times, "amount": _AMOUNT, "amount_duration": duration})
        samples = pd.DataFrame({"t": times, "conc": true * np.exp(rng.normal(0, _NOISE, len(times)))})
        runs.append(pd.concat([doses, samples]).sort_values("t", ignore_index=True))
    return runs
