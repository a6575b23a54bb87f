"""A simulated study of patients on infusions, which `benchmarks.versions` times."""

import numpy as np
import pandas as pd
from scipy.linalg import expm

# These are the clearance, the central volume, the clearance between the compartments, and the peripheral volume.
_TYPICAL = np.array([4.0, 20.0, 6.0, 40.0])
_SPREADS = np.array([0.3, 0.2, 0.0, 0.0])
_AMOUNT = 500.0
_DURATION = 1.0
_DOSE_TIMES = np.array([0.0, 12.0, 24.0])
_SAMPLES_AFTER_DOSE = np.array([0.25, 0.5, 0.9, 1.25, 1.5, 2.0, 3.0, 5.0, 8.0, 11.5])
_NOISE = 0.08


def _concentration(parameters: np.ndarray, time: float) -> float:
    """Return the central concentration of a model with two compartments, as a sum of step responses."""
    clearance, central, between, peripheral = parameters
    rates = np.array(
        [
            [-(clearance + between) / central, between / peripheral],
            [between / central, -between / peripheral],
        ]
    )
    plateau = np.linalg.solve(rates, [-_AMOUNT / _DURATION, 0.0])

    def step_response(elapsed: float) -> float:
        amounts = plateau - expm(rates * max(elapsed, 0.0)) @ plateau
        return float(amounts[0] / central)

    return sum(step_response(time - at) - step_response(time - at - _DURATION) for at in _DOSE_TIMES)


def study(n_subjects: int = 30, seed: int = 0) -> list[pd.DataFrame]:
    """Return one run for each subject, who gets three infusions and is sampled 30 times."""
    rng = np.random.default_rng(seed)
    doses = pd.DataFrame({"t": _DOSE_TIMES, "amount": _AMOUNT, "amount_duration": _DURATION})
    runs = []
    for _ in range(n_subjects):
        parameters = _TYPICAL * np.exp(rng.normal(0, _SPREADS))
        planned = np.add.outer(_DOSE_TIMES, _SAMPLES_AFTER_DOSE).ravel()
        times = planned + rng.uniform(-0.05, 0.05, len(planned))
        true = np.array([_concentration(parameters, time) for time in times])
        samples = pd.DataFrame({"t": times, "conc": true * np.exp(rng.normal(0, _NOISE, len(times)))})
        runs.append(pd.concat([doses, samples]).sort_values("t", ignore_index=True))
    return runs
