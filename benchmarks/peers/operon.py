"""Operon, through pyoperon."""

import warnings

import numpy as np
import sympy

from benchmarks.peers.base import TablePeer, in_search_units
from benchmarks.problems import Array, read, values


class Operon(TablePeer):
    """NSGA-II on error and length, with fitted constants. The lowest BIC on the front is the answer."""

    def __init__(self, seconds: int = 10, max_length: int = 30, random_state: int | None = 0) -> None:
        self.seconds, self.max_length, self.random_state = seconds, max_length, random_state

    def _discover(self, X: Array, y: Array) -> sympy.Expr:
        return in_search_units(self._search, X, y)

    def _search(self, X: Array, y: Array) -> sympy.Expr:
        from pyoperon.sklearn import SymbolicRegressor

        with warnings.catch_warnings(action="ignore"):
            model = SymbolicRegressor(
                allowed_symbols="add,sub,mul,div,sqrt,square,exp,log,sin,cos,asin,constant,variable",
                objectives=["r2", "length"],
                optimizer_iterations=5,
                max_length=self.max_length,
                max_time=self.seconds,
                max_evaluations=10**9,
                generations=10**6,
                random_state=self.random_state,
            ).fit(np.asfortranarray(X), y)
            best = min(
                model.pareto_front_,
                key=lambda entry: np.nan_to_num(entry["bayesian_information_criterion"], nan=np.inf),
            )
            text = model.get_model_string(best["tree"], 12, [f"x{i}" for i in range(X.shape[1])])
        formula = read(text, X.shape[1])
        # pyoperon always adds an intercept, which no true form could match. One below the noise is dropped.
        intercept, rest = formula.as_coeff_Add()
        return rest if abs(float(intercept)) < np.nanstd(y - values(formula, X)) + 1e-6 * y.std() else formula
