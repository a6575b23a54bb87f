"""The questions of `benchmarks.intervals`. Each draws a small study, and gives an interval and the true value."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from benchmarks.problems import Array
from skodesr import GraphEqRegressor, MIORegressor

Answer = tuple[pd.DataFrame, float]
_HOURS = np.array([0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 9, 12, 24])
_DOSES = np.repeat(np.geomspace(0.03, 30, 7), 2)


def _half_life(rng: np.random.Generator, profile: bool = False) -> Answer:
    X = pd.DataFrame({"t": np.linspace(0, 10, 10)})
    y = rng.normal(5 * np.exp(-0.3 * X["t"]), 0.3)
    model = GraphEqRegressor(known="a*exp(-k*t)", constants=["a", "k"], random_state=0).fit(X, y)
    return model.estimate("log(2)/k", **({"X": X, "y": y} if profile else {})), np.log(2) / 0.3


def _potency_ratio(rng: np.random.Generator) -> Answer:
    X = pd.DataFrame({"dose": np.tile(_DOSES, 2), "drug": np.repeat(["A", "B"], len(_DOSES))})
    y = rng.normal(100 * X["dose"] / (np.where(X["drug"] == "A", 0.6, 1.5) + X["dose"]), 6)
    constants = {"Emax": None, "EC50": (0, None)}
    model = GraphEqRegressor(
        known="Emax*dose/(EC50 + dose)", constants=constants, group="drug", per_group=["EC50"], random_state=0
    )
    return model.fit(X, y).estimate("EC50[A]/EC50[B]"), 0.6 / 1.5


def _unknown_sample(rng: np.random.Generator) -> Answer:
    def signal(conc: Array) -> Array:
        return rng.normal(2 * conc / (1.2 + conc), 0.06)

    model = GraphEqRegressor(known="michaelis_menten", random_state=0).fit(_DOSES[:, None], signal(_DOSES))
    return model.invert(signal(np.array([0.8]))), 0.8


def _lag(rng: np.random.Generator) -> Answer:
    lag = rng.uniform(0.3, 0.9)
    since = np.maximum(_HOURS - lag, 0)
    conc = 10 * 1.5 / 1.35 * (np.exp(-0.15 * since) - np.exp(-1.5 * since))
    run = pd.DataFrame({"t": _HOURS, "dose": 100.0 * (_HOURS == 0), "conc": rng.normal(conc, 0.2)})
    model = MIORegressor(
        known="one_compartment_oral",
        constants=["tlag"],
        inputs={"dose": "dose"},
        starts={"conc": 0},
        lags={"dose": "tlag"},
        random_state=0,
    )
    return model.fit(run).estimate("tlag"), lag


def _censored_rate(rng: np.random.Generator) -> Answer:
    t = np.linspace(0, 10, 20)
    run = pd.DataFrame({"t": t, "conc": 5 * np.exp(-0.3 * t) * rng.lognormal(0, 0.2, len(t))})
    limit = 5 * np.exp(-0.3 * 7.1)  # below which 30% lie
    model = MIORegressor(known="-k*conc", constants=["k"], censored=limit, random_state=0)
    return model.fit(run).estimate("k"), 0.3


QUESTIONS: dict[str, Callable[[np.random.Generator], Answer]] = {
    "a half-life": _half_life,
    "a half-life, by its profile": lambda rng: _half_life(rng, profile=True),
    "a potency ratio": _potency_ratio,
    "an unknown's concentration": _unknown_sample,
    "a lag": _lag,
    "a rate with 30% censored": _censored_rate,
}


def coverage(question: str, draws: int) -> float:
    answers = (QUESTIONS[question](np.random.default_rng(seed)) for seed in range(draws))
    return float(np.mean([row["lower"].item() <= true <= row["upper"].item() for row, true in answers]))
