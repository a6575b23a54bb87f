"""What a careful user does today: fit each standard model with SciPy, and keep the one with the lowest AIC.

The noise is additive, and AIC = n log(RSS / n) + 2 k. First values are drawn around each constant's natural size.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import sympy
from scipy.optimize import least_squares
from sklearn.base import BaseEstimator

from benchmarks.peers.courses import Course, CoursePeer, Inputs, Rates
from benchmarks.problems import Array
from skodesr._expressions.operators import PARAMETER
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import ZERO, Expr, map_leaves, variable
from skodesr._fitting.guessing import Guesses
from skodesr._model.catalogue.entries import entries
from skodesr._model.catalogue.placing import placements, plain_setting
from skodesr._model.model import Model

_DRAWS = 30  # of which the closest are descended from
_MOST_RUNS = 6


def _models(n_outputs: int, n_variables: int, timed: bool) -> Iterator[Model]:
    setting = plain_setting(n_outputs, n_variables, timed)
    tried = (entry for entry in entries().values() if entry.weights.without_field)
    return (model for entry in tried for model in placements(entry, setting))


def _function(expressions: list[Expr], n_variables: int, n_constants: int) -> Callable[..., Any]:
    """Of the variables and then the constants."""
    names = [f"x{k}" for k in range(n_variables + n_constants)]

    def numbered(leaf: Expr) -> Expr:
        return variable(n_variables + int(leaf.value)) if leaf.op == PARAMETER else leaf

    written = [to_sympy(map_leaves(expr, numbered), names) for expr in expressions]
    return sympy.lambdify(sympy.symbols(names), written)  # type: ignore[no-any-return]


def _descended(
    residuals: Callable[[Array], Array], starts: Array, limits: Array, most: int
) -> tuple[float, Array]:
    """The least sum of squares from the `most` closest starts, and its constants."""
    closest = sorted(starts, key=lambda start: np.sum(residuals(start) ** 2))[:most]
    fits = [
        least_squares(
            residuals, start, bounds=limits.T, x_scale="jac", diff_step=1e-5, ftol=1e-5, max_nfev=40
        )
        for start in closest
    ]
    best = min(fits, key=lambda fit: fit.cost)
    return 2 * best.cost, best.x


def _aic(squares: float, n: int, k: int) -> float:
    return float(n * np.log(squares / n + 1e-300) + 2 * k) if n > k + 1 else np.inf


class TextbookCurve(BaseEstimator):
    """Groups share all the constants, or each has its own."""

    def __init__(self, group: str | None = None, random_state: int = 0) -> None:
        self.group, self.random_state = group, random_state

    def _read(self, X: pd.DataFrame) -> tuple[Array, Array]:
        if self.group is None:
            return X.to_numpy(float).T, np.zeros(len(X))
        return X.drop(columns=self.group).to_numpy(float).T, X[self.group].to_numpy()

    @np.errstate(all="ignore")
    def fit(self, X: pd.DataFrame, y: Any) -> Self:
        (x, groups), rng = self._read(X), np.random.default_rng(self.random_state)
        models = _models(1, len(x), False)
        fits = (fit for model in models for fit in self._fits(model, x, np.asarray(y, float), groups, rng))
        _, self.name_, self.function_, self.constants_ = min(fits, key=lambda fit: fit[0])
        return self

    def _fits(
        self, model: Model, x: Array, y: Array, groups: Array, rng: np.random.Generator
    ) -> Iterator[tuple[float, str, Callable[..., Any], dict[Any, Array]]]:
        k, labels = len(model.constants), pd.unique(groups)
        function, guesses = (
            _function([*model.equations], len(x), k),
            Guesses.of(model, x, np.abs(y).max()[None]),
        )

        def fitted(rows: Array, starts: Array, most: int) -> tuple[float, Array]:
            def residuals(constants: Array) -> Array:
                gaps = (function(*x[:, rows], *constants)[0] - y[rows]) / y.std()
                return np.asarray(np.nan_to_num(gaps, nan=1e3).clip(-1e3, 1e3))

            return _descended(residuals, starts, guesses.limits, most)

        squares, shared = fitted(np.arange(len(y)), np.vstack([guesses.first, guesses.draw(rng, _DRAWS)]), 3)
        yield _aic(squares, len(y), k), model.label.name, function, dict.fromkeys(labels, shared)
        if len(labels) > 1 and min((groups == label).sum() for label in labels) > k:
            sums, own = zip(*(fitted(groups == label, shared[None], 1) for label in labels), strict=True)
            yield (
                _aic(sum(sums), len(y), k * len(labels)),
                model.label.name,
                function,
                dict(zip(labels, own, strict=True)),
            )

    @np.errstate(all="ignore")
    def predict(self, X: pd.DataFrame) -> Array:
        x, groups = self._read(X)
        return np.asarray(self.function_(*x, *np.array([self.constants_[label] for label in groups]).T)[0])


class TextbookSystem(CoursePeer):
    """Runs share the constants, and each has its own start. Of many runs, an even sample is fitted."""

    def __init__(
        self, inputs: Inputs = (), starts: Mapping[str, float] | None = None, random_state: int = 0
    ) -> None:
        self.inputs, self.starts, self.random_state = inputs, starts, random_state

    def _with_hidden(self, start: Array) -> Array:
        return self.with_hidden_(start)

    @np.errstate(all="ignore")
    def _discover(self, courses: list[Course]) -> None:
        courses, rng = courses[:: -(-len(courses) // _MOST_RUNS)], np.random.default_rng(self.random_state)
        models = _models(n := len(self.states_), n + len(self.inputs), True)
        if not (fits := [self._fitted(model, courses, rng) for model in models]):
            raise ValueError("No standard system has so many states.")
        _, self.name_, self.rates_, self.with_hidden_ = min(fits, key=lambda fit: fit[0])

    def _fitted(
        self, model: Model, courses: list[Course], rng: np.random.Generator
    ) -> tuple[float, str, Rates, Callable[[Array], Array]]:
        m, n, k = len(self.states_), len(model.equations), len(model.constants)
        function = _function([*model.equations], n + len(self.inputs), k)
        start_formulas = _function([model.start_formulas.get(i, ZERO) for i in range(m, n)], m, k)
        starts, free = map(np.array, zip(*map(self._start, courses), strict=True))

        def system(constants: Array) -> tuple[Rates, Callable[[Array], Array]]:
            return (lambda x, u: function(*x, *u, *constants)), (
                lambda x: np.append(x, start_formulas(*x, *constants))
            )

        def residuals(unknowns: Array) -> Array:
            (rates, with_hidden), own = system(unknowns[:k]), starts.copy()
            own[free] = unknowns[k:]
            pairs = zip(courses, map(with_hidden, own), strict=True)
            return np.concatenate([course.residuals(rates, start, self.spreads_) for course, start in pairs])

        duration = np.mean([np.ptp(course.times) for course in courses])
        x, u = np.vstack([course.filled for course in courses]), np.vstack([course.u for course in courses])
        u = np.where(courses[0].kinds == "dose", u.max(axis=0) / duration, u)
        points = np.hstack([x, np.tile(x[:, :1], n - m), u]).T
        guesses = Guesses.of(model, points, 3 * points[:n].std(axis=1) / duration)
        draws = np.vstack([guesses.first, guesses.draw(rng, _DRAWS // 2)])
        firsts = np.hstack([draws, np.tile(starts[free], (len(draws), 1))])
        limits = np.vstack([guesses.limits, np.tile([-np.inf, np.inf], (free.sum(), 1))])
        squares, unknowns = _descended(residuals, firsts, limits, 2)
        return _aic(squares, len(residuals(unknowns)), len(unknowns)), model.label.name, *system(unknowns[:k])
