"""Example data, made from a seed. Fitting and pretraining never read this module."""

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp

__all__ = ["make_predator_prey"]


def make_predator_prey(
    n_runs: int = 3, noise: float = 0.05, random_state: int | None = 0
) -> list[pd.DataFrame]:
    """Simulate noisy time courses of a predator and its prey.

    The runs follow the Lotka-Volterra equations::

        prey'     = prey - 0.5*prey*predator
        predator' = -0.8*predator + 0.3*prey*predator

    Each run has its own random initial condition, length and unevenly spaced times.

    Parameters
    ----------
    n_runs : int, default=3
        The number of runs.
    noise : float, default=0.05
        The relative standard deviation of the noise. Every value is multiplied by a draw from a normal distribution
        with mean 1 and this standard deviation.
    random_state : int or None, default=0
        The seed. ``None`` gives different data on every call.

    Returns
    -------
    runs : list of pandas.DataFrame
        One DataFrame for each run, with the columns ``time``, ``prey`` and ``predator``.
    """
    rng = np.random.default_rng(random_state)

    def rates(_: float, x: np.ndarray) -> list[float]:
        return [x[0] - 0.5 * x[0] * x[1], -0.8 * x[1] + 0.3 * x[0] * x[1]]

    runs = []
    for _ in range(n_runs):
        t = np.sort(np.append(0.0, rng.uniform(0, rng.uniform(10, 15), rng.integers(60, 90))))
        x = solve_ivp(rates, (0, t[-1]), rng.uniform(0.7, 5, 2), t_eval=t, rtol=1e-10, atol=1e-12).y
        x *= rng.normal(1, noise, x.shape)
        runs.append(pd.DataFrame({"time": t, "prey": x[0], "predator": x[1]}))
    return runs
