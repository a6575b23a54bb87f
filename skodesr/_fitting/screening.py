"""Regressions that stand in for a fit to runs, so that thousands of fillings can be screened without one.

Let a hole's values change by δh along a fixed path. To first order the states change by δx, where

    δx' = (∂F/∂x) δx + (∂F/∂h) δh

and F is the model's right-hand side. So the residuals r of shooting change by R δh, with R linear. The starts and
the other unknowns may adapt, which projects r and R onto the complement of their Jacobian, by P. A filling f then has

    E(f) = |P (r - R (f - h))|²

which is least squares in the values of f. Around a model of zero, with smoothed data as the path, that is the
integral form x(t) = x₀ + ∫ f(x̂) dt (Dattner and Klaassen 2015, Electron. J. Stat. 9).

response.py computes P R and P r. The values of f are needed only at a few *anchors* of the path, which anchors.py
chooses. table_screening.py does the same for a table.
"""

from collections.abc import Callable

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ZERO
from skodesr._fitting.anchors import Anchors, Span
from skodesr._fitting.fit import Fit
from skodesr._fitting.hole_influence import adapting_basis, arguments_of, finite_or_zero, influences, parted
from skodesr._fitting.regression import Regression
from skodesr._fitting.response import Forcing, ShootingResponse
from skodesr._fitting.shooting import Shooting
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population

# It returns the regression of the hole with a given number, which is built only then.
Regressions = Callable[[int], Regression]


def integral_form(shooting: Shooting, model: Model, span: Span) -> Regressions:
    """Return the regressions along the guessed path, for holes that are each the whole equation of a measured state.

    Such holes need nothing of each other.
    """
    variables = _variables_at_nodes(shooting.data, shooting.grid.guess, shooting.segments.inputs)
    anchors = Anchors.of(shooting.grid, variables, span)
    blank = Solution((ZERO,) * len(model.holes), (1.0,) * len(model.constants))
    blank_fit = Fit(model, blank, Population.alike(model, blank))
    arranged = shooting.arranged(shooting.on_grid(blank_fit))

    def of_hole(hole: int) -> Regression:
        state = model.holes[hole].equation
        assert state is not None
        response = ShootingResponse.around_zero(arranged, state)
        mixing, target, rest = response.least_squares({0: anchors.weights[0]}, response.by_constant)
        return Regression(
            points=anchors.points,
            mixing=mixing,
            target=target,
            rest=rest + float(shooting.observations.floor[state]),
            observations=float(shooting.counts[state]),
            groups=anchors.runs,
            spread=shooting.observations.total_squares[state],
        )

    return of_hole


def around(shooting: Shooting, fit: Fit, spans: Callable[[int], Span]) -> Regressions:
    """Return each hole's regression for replacing its filling in `fit` while the other unknowns adapt.

    `spans` gives the functions of interest for each hole.
    """
    return _AroundFit(shooting, shooting.on_grid(fit), spans).regression


class _AroundFit:
    """What the regressions of all holes of one fit share."""

    def __init__(self, shooting: Shooting, fit: Fit, spans: Callable[[int], Span]) -> None:
        self.shooting = shooting
        self.fit = fit
        self.spans = spans
        self.response = ShootingResponse.around(shooting, fit)
        states = fit.states[:, : len(fit.model.equations)]
        self.variables = _variables_at_nodes(shooting.data, states, self.response.inputs)
        _, slots = fit.dynamics
        self.jacobian = self.response.by_constant @ np.eye(len(fit.unknowns))[slots]
        self._anchors_by_span: dict[Span, Anchors] = {}

    def regression(self, hole: int) -> Regression:
        fit = self.fit
        state = fit.model.holes[hole].equation
        doses = [] if state is None else fit.model.dose_variables
        anchors = self._anchors(hole)
        adapting = adapting_basis(self.jacobian, fit.solution, hole, doses)
        mixing, target, rest = self.response.least_squares(self._forcing(hole, anchors), adapting)

        # The response is that to a change f - h, so the present filling h moves into the target.
        rate, _ = parted(fit.fillings[hole], doses)
        present = finite_or_zero(evaluate([rate], anchors.points)[0])
        return Regression(
            points=anchors.points,
            mixing=mixing,
            target=target + present @ mixing,
            rest=rest + float(self.shooting.observations.floor.sum()),
            observations=float(self.shooting.count),
            groups=anchors.runs,
            spread=self._spread(fit.model.shown_in(state)),
        )

    def _anchors(self, hole: int) -> Anchors:
        """Return a hole's anchors. Holes with the same arguments have the same span, and share them."""
        span = self.spans(hole)
        if span not in self._anchors_by_span:
            points = arguments_of(self.fit.model, self.fit.solution, hole, self.variables)
            self._anchors_by_span[span] = Anchors.of(self.shooting.grid, points, span)
        return self._anchors_by_span[span]

    def _forcing(self, hole: int, anchors: Anchors) -> Forcing:
        """Return (∂F/∂h) δh for a unit change of the hole at each anchor."""
        model = self.fit.model
        state = model.holes[hole].equation
        if model.is_separable and state is not None:
            return {state: anchors.weights[0]}

        n_calls, n_nodes, n_segments, _ = anchors.weights.shape
        by_call = influences(model, self.fit.solution, hole, self.variables)
        by_state = by_call.reshape(n_calls, -1, n_segments, n_nodes).transpose(1, 0, 3, 2)
        forcing = {}
        for i, influence in enumerate(by_state):
            if influence.any():
                forcing[i] = (influence[..., None] * anchors.weights).sum(axis=0)
        return forcing or {0: np.zeros_like(anchors.weights[0])}

    def _spread(self, column: int | None) -> float:
        """Return the error that the mean would leave if all data varied as one measured `column` does.

        For a hole that shows in no single column, the geometric mean of the columns' variances counts.
        """
        log_variances = np.log(self.shooting.observations.total_squares / self.shooting.counts)
        log_variance = log_variances.mean() if column is None else log_variances[column]
        return float(self.shooting.count) * np.exp(log_variance)


def _variables_at_nodes(data: Dataset, states: Array, inputs: Array) -> Array:
    """Return the `states` and the data's own `inputs` as `(variables, segments × nodes)`, with each dose at 0."""
    inputs = inputs[:, : data.u.shape[1]].copy()
    inputs[:, list(data.doses)] = 0.0
    variables = np.concatenate([states, inputs], axis=1)
    return np.ascontiguousarray(variables.transpose(1, 2, 0).reshape(variables.shape[1], -1))
