"""The choice of a family's parts.

The model with all parts is linearised around the best member so far, and stepwise regression proposes the next.
The linearised model has the normal equations G δ = g for a step δ from the present constants θ, whose error is E.
For the constants β = θ + δ themselves, those are G β = g + Gθ. At β = 0, the error is E + 2 gᵀθ + θᵀGθ.
"""

import math
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._fitting.fit import Fit
from skodesr._fitting.problem import Problem
from skodesr._model.catalogue.families import Family
from skodesr._model.model import Model, Solution
from skodesr._search.budget import Budget
from skodesr._search.prior import Prior
from skodesr._search.standard.starts import in_units_of, start_from
from skodesr._stepwise import Design, Subsets

Parts = tuple[int, ...]  # A member is named by the indices of its parts, in rising order.

_RIDGE = 1e-10  # This keeps the normal equations solvable where two parts act alike.
# Two parts can act alike to first order. Of errors that agree to this share, the first wins, whatever the rounding.
_TIE = 1e-7
_LEAST_ERROR = 1e-9  # The linearisation is not trusted to promise less than this share of the present error.
_LEAST_DEGREES_OF_FREEDOM = 2  # A member has at least this many fewer constants than there are values.


class _Step(NamedTuple):
    """A member that stepwise regression proposes, with the constants and the error that it expects."""

    parts: Parts
    constants: Array
    error: float


def members(family: Family, problem: Problem, bare: Fit, prior: Prior, budget: Budget) -> list[Fit]:
    """Return the fits of the likeliest members, starting from the fit of the `bare` one, which has no parts."""
    settings = budget.settings.standard
    search = _MemberSearch(family, problem, bare, prior)
    best: Parts = ()
    for _ in range(settings.family_rounds):
        budget.count()
        if not search.fits[best].deviances.sum() > 0:
            break
        for step in search.proposals(best)[: settings.members]:
            search.fit(step, parent=best)
        leader = min(search.fits, key=search.cost)
        if leader == best:
            break
        best = leader

    ranked = sorted(search.fits, key=search.cost)
    fits = [search.fits[parts] for parts in ranked if parts and search.cost(parts) < np.inf]
    return fits[: settings.members]


class _MemberSearch:
    """The members of a family that have been fitted, and the means to propose more."""

    def __init__(self, family: Family, problem: Problem, bare: Fit, prior: Prior) -> None:
        self._family = family
        self._problem = problem
        self._prior = prior
        self.fits: dict[Parts, Fit] = {(): bare}
        self._n_base = len(bare.unknowns)  # Every member has these constants, before those of its parts.
        self._full_model = self._model(tuple(range(len(family.parts))))

    def _model(self, parts: Parts) -> Model:
        return in_units_of(self.fits[()], self._family.member(parts))

    def _price(self, n_parts: int, unexplained: float) -> float:
        """Return what a member pays for its parts, with their constants and the Occam factor of those."""
        structure = self._prior.parsimony * self._family.price(n_parts)
        unexplained = min(max(unexplained, 1e-300), 1.0)
        occam = -0.5 * n_parts * math.log(unexplained)
        return structure + self._prior.constants_price(n_parts) + occam

    def cost(self, parts: Parts) -> float:
        """Return the cost of a member that has been fitted."""
        fit = self.fits[parts]
        if fit.misfit < np.inf:
            return fit.misfit + self._price(len(parts), fit.unexplained.mean())
        return np.inf

    def fit(self, step: _Step, parent: Parts) -> None:
        """Fit the member that was proposed from the `parent`, unless that has been done."""
        if step.parts not in self.fits:
            solution = Solution(constants=tuple(step.constants.tolist()))
            start = start_from(self.fits[parent], self._model(step.parts), solution)
            self.fits[step.parts] = self._problem.fit(start)

    def proposals(self, parent: Parts) -> list[_Step]:
        """Return the steps of a stepwise regression around the fit of the `parent`, the most promising first."""
        fit = self.fits[parent]
        model = self._full_model
        constants = np.zeros(len(model.constants))
        constants[_constants_of(parent, self._n_base)] = fit.unknowns
        full_fit = start_from(fit, model, Solution(constants=tuple(constants.tolist())))
        normal = self._problem.normal_equations(full_fit)
        if not np.isfinite(normal[:, :-1]).all():
            return []
        error = fit.deviances.sum()
        regression = _PartsRegression(
            _design(normal, constants, error),
            lower_bounds=model.limits(())[:, 0],
            n_base=self._n_base,
            least_error=_LEAST_ERROR * error,
        )
        count = self._problem.count
        error_of_mean = error / fit.unexplained.mean()

        def expected_cost(step: _Step) -> float:
            misfit = 0.5 * count * math.log(step.error)
            return misfit + self._price(len(step.parts), step.error / error_of_mean)

        steps = regression.steps(most_constants=count - _LEAST_DEGREES_OF_FREEDOM)
        return sorted(steps, key=expected_cost)


def _constants_of(parts: Parts, n_base: int) -> list[int]:
    """Return the indices that a member's constants have in the model with all parts."""
    return [*range(n_base), *(n_base + part for part in parts)]


def _design(normal: Array, theta: Array, error: float) -> Design:
    """Return the linear problem for the constants. `normal` holds G, with g in a further row."""
    gram = normal[:-1, :-1]
    gradient = normal[-1, :-1]
    error_at_zero = error + 2 * gradient @ theta + theta @ gram @ theta
    return Design.of_normal_equations(gram, gradient + gram @ theta, _RIDGE, total=error_at_zero)


class _PartsRegression:
    """Stepwise regression among the parts of a linearised model. Its first `n_base` constants are always in."""

    def __init__(self, design: Design, *, lower_bounds: Array, n_base: int, least_error: float) -> None:
        self._design = design
        self._lower_bounds = lower_bounds
        self._n_base = n_base
        self._n_parts = len(design.columns) - n_base
        self._least_error = least_error

    def steps(self, most_constants: float) -> list[_Step]:
        """Return each step of a forward selection, and of the backward elimination that follows it."""
        steps: dict[Parts, _Step] = {}
        chosen: Parts = ()
        while len(chosen) < self._n_parts and self._n_base + len(chosen) < most_constants:
            missing = [part for part in range(self._n_parts) if part not in chosen]
            step = self._best_of([tuple(sorted((*chosen, part))) for part in missing])
            if step is None:
                break
            chosen = step.parts
            steps[chosen] = step
        while len(chosen) > 1:
            step = self._best_of([chosen[:k] + chosen[k + 1 :] for k in range(len(chosen))])
            if step is None:
                break
            chosen = step.parts
            steps[chosen] = step
        return list(steps.values())

    def _best_of(self, candidates: list[Parts]) -> _Step | None:
        """Return the best of some members of one size, among those that keep every constant above its bound."""
        subsets = Subsets.of(self._design, [_constants_of(parts, self._n_base) for parts in candidates])
        constants = subsets.coefficients()
        errors = np.maximum(subsets.errors(), self._least_error)
        within_bounds = (constants > self._lower_bounds[subsets.chosen]).all(axis=1)
        errors[~(within_bounds & np.isfinite(errors))] = np.inf
        lowest = errors.min()
        if lowest == np.inf:
            return None
        best = int(np.argmax(errors <= lowest * (1 + _TIE)))
        return _Step(candidates[best], constants[best], float(errors[best]))
