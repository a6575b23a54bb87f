"""The choice of a family's parts.

The model with all parts is linearised around the best member so far, and stepwise regression proposes the next.
With the normal equations G δ = g at the constants θ, whose error is E, a subset S of the constants leaves the error

    E + 2 gᵀθ + θᵀGθ - bᵀ G⁻¹ b,   with b = g + Gθ, and with b and G restricted to S in the last term.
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

Parts = tuple[int, ...]  # A member is named by the indices of its parts, in rising order.

_RIDGE = 1e-10  # This keeps the normal equations solvable where two parts act alike.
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
        error = fit.deviances.sum()
        regression = _PartsRegression(
            self._problem.normal_equations(full_fit),
            constants,
            error=error,
            lower_bounds=model.limits(())[:, 0],
            n_base=self._n_base,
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


class _PartsRegression:
    """The model with all parts, linearised at some `constants`, where it has that `error`.

    `normal` holds G, with g in a further row and column.
    """

    def __init__(
        self, normal: Array, constants: Array, *, error: float, lower_bounds: Array, n_base: int
    ) -> None:
        self._lower_bounds = lower_bounds
        self._n_base = n_base
        self._n_parts = len(constants) - n_base
        self._least_error = _LEAST_ERROR * error
        self._sizes = np.sqrt(np.abs(normal.diagonal()[:-1])) + 1e-150
        self._gram = normal[:-1, :-1] / self._sizes / self._sizes[:, None]
        theta = constants * self._sizes
        self._right = normal[-1, :-1] / self._sizes + self._gram @ theta
        self._total = error + 2 * self._right @ theta - theta @ self._gram @ theta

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
        subsets = np.array([_constants_of(parts, self._n_base) for parts in candidates])
        grams = self._gram[subsets[:, :, None], subsets[:, None]] + _RIDGE * np.eye(subsets.shape[1])
        rights = self._right[subsets]
        solved = np.linalg.solve(grams, rights[..., None])[..., 0]
        constants = solved / self._sizes[subsets]
        errors = np.maximum(self._total - (solved * rights).sum(axis=1), self._least_error)
        within_bounds = (constants > self._lower_bounds[subsets]).all(axis=1)
        errors[~(within_bounds & np.isfinite(errors))] = np.inf
        best = int(errors.argmin())
        if errors[best] == np.inf:
            return None
        return _Step(candidates[best], constants[best], float(errors[best]))
