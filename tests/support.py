"""Data and comparisons that use SciPy and SymPy alone, so that they are independent of the package."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp

PREDATOR_PREY = ["x0 - 0.5*x0*x1", "-0.8*x1 + 0.3*x0*x1"]
STARTS = [(2, 1), (4, 2), (1, 3)]


def solve(equations, start, t):
    field = sympy.lambdify([sympy.symbols(f"x:{len(equations)}")], sympy.sympify(list(equations)))
    span = (t[0], t[-1])
    return solve_ivp(
        lambda _, x: field(x), span, np.atleast_1d(start), "DOP853", t, rtol=1e-11, atol=1e-13
    ).y.T


def observe(equations, starts, end=10, points=100, noise=0.02, additive=False, seed=0):
    rng, t = np.random.default_rng(seed), np.linspace(0, end, points)
    clean = [solve(equations, start, t) for start in starts]
    return [(t, x + noise * rng.standard_normal(x.shape) * (1 if additive else x)) for x in clean]


def assert_same_terms(found, expected, rel=0.05):
    """The same expanded terms, with coefficients within `rel`."""
    for equation, truth in zip(found, expected, strict=True):
        ours, theirs = (sympy.expand(sympy.sympify(e)).as_coefficients_dict() for e in (equation, truth))
        assert set(ours) == set(theirs), f"{equation} is not {truth}"
        for term in theirs:
            assert float(ours[term]) == pytest.approx(float(theirs[term]), rel=rel, abs=0)


def values_of(equation, X):
    function = sympy.lambdify(sympy.symbols(f"x:{X.shape[1]}"), sympy.sympify(equation))
    return np.broadcast_to(function(*X.T), len(X)).astype(float)


def size_of(equation):
    return sum(1 for _ in sympy.preorder_traversal(sympy.sympify(equation)))


ORAL = {
    "known": {"gut": "amount - ka*gut", "conc": "ka*gut/V - ke*conc"},
    "constants": ["ka", "ke", "V"],
    "hidden": ["gut"],
    "per_run": ["ka", "V"],
    "inputs": {"amount": "dose"},
    "starts": {"gut": 0, "conc": 0},
}


def oral_study(count, seed=0):
    """Subjects who swallow 300 mg, and the ka and V of each."""
    rng, t = np.random.default_rng(seed), np.array([0, 0.25, 0.5, 1, 2, 3.5, 5, 8, 12, 24])
    own = pd.DataFrame([1.2, 30] * np.exp(rng.normal(0, [0.35, 0.2], (count, 2))), columns=["ka", "V"])
    curves = [300 / V * ka / (ka - 0.1) * (np.exp(-0.1 * t) - np.exp(-ka * t)) for ka, V in own.to_numpy()]
    amount = np.where(t == 0, 300, np.nan)
    return [
        pd.DataFrame({"t": t, "amount": amount, "conc": x * rng.normal(1, 0.04, len(t))}) for x in curves
    ], own
