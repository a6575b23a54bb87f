"""Textbook systems and laws, in natural units. Neither the search nor pretraining reads this file."""

import numpy as np

from benchmarks.fields import Box
from benchmarks.problems import Problem

# Equations, the duration of a run, and the box from which starts are drawn.
_SYSTEMS: dict[str, tuple[list[str], float, Box]] = {
    "coffee-cooling": (["1.47 - 0.07*x0"], 45, [(5, 95)]),
    "draining-tank": (["0.012 - 0.031*sqrt(x0)"], 120, [(0.4, 3)]),
    "drug-infusion": (["2.4 - 7.5*x0/(4.2 + x0)"], 12, [(0.1, 25)]),
    "tumour-growth": (["1.52*x0 - 0.21*x0*log(x0)"], 30, [(5, 400)]),
    "dimerisation": (["-0.8*x0**2 + 0.3*x1", "0.4*x0**2 - 0.15*x1"], 6, [(0.1, 4), (0.1, 4)]),
    "chemostat": (
        ["0.9*x0*x1/(2 + x1) - 0.3*x0", "3 - 0.3*x1 - 1.8*x0*x1/(2 + x1)"],
        15,
        [(0.2, 6), (0.5, 12)],
    ),
    "series-circuit": (["x1", "-2500*x0 - 12*x1"], 0.4, [(-0.02, 0.02), (-1, 1)]),
    "swing-with-friction": (["x1", "-4.9*sin(x0) - 0.35*x1"], 8, [(-2.8, 2.8), (-1, 1)]),
    "endemic-disease": (
        ["20 - 0.0008*x0*x1 - 0.02*x0", "0.0008*x0*x1 - 0.25*x1"],
        60,
        [(400, 1000), (5, 100)],
    ),
    "gene-autorepression": (["6/(1 + 0.04*x1**2) - 0.7*x0", "1.5*x0 - 0.4*x1"], 12, [(0.1, 8), (0.1, 15)]),
    "decay-chain": (
        ["-0.23*x0", "0.23*x0 - 0.09*x1", "0.09*x1 - 0.04*x2"],
        40,
        [(20, 100), (0, 50), (0, 50)],
    ),
    "spinning-top": (["-0.6*x1*x2", "0.9*x0*x2", "-0.4*x0*x1"], 10, [(-2, 2)] * 3),
}
# A formula, and the range of each variable.
_LAWS: dict[str, tuple[str, Box]] = {
    "pendulum-period": ("2.006*sqrt(x0)", [(0.1, 3)]),
    "orbital-period": ("365.25*x0**(3/2)/sqrt(x1)", [(0.4, 30), (0.5, 2)]),
    "reaction-rate": ("4200*exp(-3100/x0)", [(280, 420)]),
    "adsorption": ("3.4*x0/(0.7 + x0)", [(0.02, 6)]),
    "black-body": ("5.67e-8*x0*x1**4", [(0.1, 2), (250, 900)]),
    "parallel-resistors": ("x0*x1/(x0 + x1)", [(10, 100), (10, 100)]),
    "projectile-range": ("0.102*x0**2*sin(2*x1)", [(5, 40), (0.1, 1.4)]),
    "real-gas": ("0.0831*x0/(x1 - 0.043) - 3.64/x1**2", [(300, 500), (0.15, 2)]),
    "rocket": ("x0*log(x1/x2)", [(2, 4.5), (20, 90), (2, 15)]),
    "cell-potential": ("0.34 + 4.3e-5*x0*log(x1)", [(275, 370), (0.001, 1)]),
    "pipe-flow": ("0.3927*x0*x1**4/(x2*x3)", [(1, 9), (0.5, 2), (0.8, 3), (1, 6)]),
    "charging-capacitor": ("x0*(1 - exp(-0.45*x1))", [(1, 12), (0, 8)]),
}


def systems(models: dict[str, tuple[list[str], float, Box]] = _SYSTEMS) -> list[Problem]:
    problems = []
    for k, (name, (rhs, duration, box)) in enumerate(models.items()):
        low, high = np.array(box).T
        test, *train = np.random.default_rng(k).uniform(low, high, (9, len(box))).tolist()
        problems.append({"name": name, "rhs": rhs, "times": [0, duration, 120], "train": train, "test": test})
    return problems


def laws(models: dict[str, tuple[str, Box]] = _LAWS) -> list[Problem]:
    return [
        {"name": name, "formula": formula, "low": [a for a, _ in box], "high": [b for _, b in box]}
        for name, (formula, box) in models.items()
    ]
