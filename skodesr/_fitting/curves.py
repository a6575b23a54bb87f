"""`Curves`, the `Problem` of fitting formulas to the rows of a table. It puts these parts together:

weighted_rows.py    the likelihood of the rows
row_descents.py     the fit of a formula from one start
groups.py           the same fit with effects, where the rows fall into groups
row_multistart.py   the search for named constants from many starts
row_noise.py        what the residuals say of the noise
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._fitting import row_noise
from skodesr._fitting.fit import Fit
from skodesr._fitting.groups import Groups
from skodesr._fitting.guessing import SAME_OPTIMUM, Guesses
from skodesr._fitting.row_descents import fit_without_effects, triangular_factor
from skodesr._fitting.row_multistart import Multistart
from skodesr._fitting.squares import Squares
from skodesr._fitting.weighted_rows import WeightedRows
from skodesr._model.likelihood import AutomaticLogNormal
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population

_SAMPLED_ROWS = 300  # Starts compete on the first rows only.
_MOST_NOISE_ROUNDS = 10  # A fit and the growth of its noise are estimated in turn up to so many times.
_SETTLED_CHANGE = 1e-4  # They have settled once a round changes the misfit by fewer nats.
_SLIGHT_LEAD = 1.0  # Growing noise is tried as a rival if it beats additive noise by so many nats.


class Curves(WeightedRows):
    """The rows of a table, and the ways to fit a formula to them."""

    def start(self, model: Model, solution: Solution) -> Fit:
        population = Population.alike(model, solution, timed=False)
        return Fit(model, solution, population, states=np.zeros((1, 0, self.n_groups)))

    def fit(
        self,
        start: Fit,
        iterations: int = 20,
        rounds: int = 1,
        hopeless: float = np.inf,
        tolerance: float = 0.1,
    ) -> Fit:
        """Return the nearest optimum. A fit to rows is cheap, so it runs to its end and heeds only `tolerance`."""
        if _has_effects(start):
            return Groups(self, start).fit(start)
        return fit_without_effects(self, start, tolerance)

    def held(self, fit: Fit) -> Fit:
        """Return the fit with its effects refitted and its misfit worked out, while its unknowns stay as they are."""
        if _has_effects(fit):
            return Groups(self, fit).fit_effects(fit)
        return self.scored(fit, self.means(fit)).fit

    def means(self, fit: Fit) -> Array:
        """Return the fit's value for each target and row, with the constants of the row's group."""
        if _has_effects(fit):
            return Groups(self, fit).means(fit)
        return evaluate(fit.system, self.rows.x)

    def with_means(self, fit: Fit) -> Fit:
        """Return the fit with its means on these rows. The fits to a long table are kept without them."""
        if fit.means.shape == self.rows.y.shape:
            return fit
        return fit._replace(means=self.means(fit))

    def normal_equations(self, fit: Fit) -> Array:
        fit = self.with_means(fit)
        if _has_effects(fit):
            return Groups(self, fit).solved(fit).normal
        factor = triangular_factor(self, fit, self.working(fit.means))
        return np.asarray(factor.T @ factor)

    def effective_share(self, fit: Fit) -> float:
        return row_noise.least_effective_share(self, fit)

    def best_optimum(
        self, model: Model, rng: np.random.Generator, effort: float, stop: Callable[[], bool]
    ) -> tuple[Curves, Fit] | None:
        """Return the maximum of the likelihood for a model without holes, and the problem with the noise it shows.

        Return None if the model is undefined whatever its constants.
        """
        ones = (1.0,) * len(model.constants)
        start = self.start(model, Solution((), ones))
        settled: list[tuple[Curves, Fit]] = []
        for problem, fit in self.optima(start, rng, effort, stop):
            if settled and stop():
                break
            settled.append(problem.settled(fit))
        lowest = min((fit.misfit for _, fit in settled), default=np.inf)
        for problem, fit in settled:
            if fit.misfit < lowest + SAME_OPTIMUM:
                return problem, fit
        return None

    def optima(
        self, start: Fit, rng: np.random.Generator, effort: float, stop: Callable[[], bool]
    ) -> list[tuple[Curves, Fit]]:
        """Return the best fit of each search over the named constants, with this problem.

        Heavy tails weigh the rows by a fit, so there a second search follows with the weights of the first.
        """
        sample = self.head(_SAMPLED_ROWS)
        guesses = Guesses.for_table(start.model, sample.rows.x, sample.rows.y)
        solution = start.solution._replace(constants=tuple(guesses.first.tolist()))
        start = start._replace(solution=solution)
        has_heavy_tails = any(likelihood.has_heavy_tails for likelihood in self.likelihoods)
        n_searches = 2 if has_heavy_tails else 1

        found = []
        means = None
        for _ in range(n_searches):
            optima = [start.unknowns]
            if start.model.constants:
                targets, precision, _ = sample.working(means)
                squares = Squares(start.model, solution, sample.rows.x, targets, precision)
                optima = Multistart(squares, start.unknowns, guesses, rng).optima(effort, stop)
            if not optima:
                break
            best, *others = optima
            fit = self.fit(start.with_unknowns(best))
            if fit.misfit == np.inf:
                break
            found.append((self, fit._replace(alternatives=tuple(others))))
            means = fit.means[:, :_SAMPLED_ROWS]
        return found

    def settled(self, fit: Fit) -> tuple[Curves, Fit]:
        """Return the problem and a precise fit, after the noise and the fit are estimated in turn until they agree."""
        problem = self.with_likelihoods(tuple(likelihood.exact for likelihood in self.likelihoods))
        for _ in range(_MOST_NOISE_ROUNDS):
            reweighted = problem.around(fit)
            refit = reweighted.fit(fit, tolerance=1e-7)
            if refit.misfit == np.inf:
                break
            both_weightings = problem.weightings + reweighted.weightings
            stays_additive = all(weighting.is_additive for weighting in both_weightings)
            change = abs(refit.misfit - fit.misfit)
            problem = reweighted
            fit = refit
            if stays_additive or change < _SETTLED_CHANGE:
                break
        return problem, fit

    def around(self, fit: Fit) -> Curves:
        """Return the problem with noise that grows with the fit's means, if it is left to the data and clearly does."""
        return self.with_weightings(row_noise.weightings_around(self, fit))

    def noise_models(self, fit: Fit | None) -> list[Curves]:
        """Return the problem under each kind of noise that is left open.

        The kinds are additive noise, log-normal noise, and noise that is additive below a floor and relative above
        it. That floor is estimated around the `fit`, unless the problem has one already.
        """
        if len(self.likelihoods) > 1 or self.likelihoods[0].stated:
            return [self]
        (y,) = self.rows.y
        (weighting,) = self.weightings
        additive = self.with_weightings([weighting._replace(floor=np.inf)])
        problems = [additive]
        if (y > 0).all():
            log_normal = AutomaticLogNormal.of(y, absolute=False)
            problems.append(additive.with_likelihoods((log_normal,)))
        if fit is not None and weighting.is_additive:
            (mean,) = self.with_means(fit).means
            weighting = weighting.around(y, mean, row_noise.plain_weights(self, 0), lead=_SLIGHT_LEAD)
        if not weighting.is_additive:
            problems.append(self.with_weightings([weighting]))
        return problems

    def amended(self) -> list[int]:
        """Return the targets for which the data chose noise that grows with the mean."""
        growing = []
        for k, likelihood in enumerate(self.likelihoods):
            if isinstance(likelihood, AutomaticLogNormal) or not self.weightings[k].is_additive:
                growing.append(k)
        return growing

    def with_suspects(self, fit: Fit) -> Curves:
        """Return the problem whose outliers are the rows that stand out from the `fit` and from their neighbours."""
        return self.with_weightings(row_noise.weightings_with_suspects(self, fit))

    def with_outliers_judged(
        self, fit: Fit, suspecting: bool, refit: Callable[[Curves], Fit]
    ) -> Curves | None:
        """Return the problem with its outliers judged anew around the `fit`, or None if they stay the same.

        An outlier that no longer stands out is taken back. New ones are left out only while `suspecting`, and only
        if a `refit` without them leaves white noise.
        """
        suspected = self.with_suspects(fit)
        if suspecting and row_noise.has_new_outliers(self.weightings, suspected.weightings):
            cleared = refit(suspected)
            if cleared.misfit != np.inf and suspected.is_white(cleared):
                return suspected
        confirmed = row_noise.without_new_outliers(self.weightings, suspected.weightings)
        takes_any_back = row_noise.has_new_outliers(confirmed, self.weightings)
        if takes_any_back:
            return self.with_weightings(confirmed)
        return None


def _has_effects(fit: Fit) -> bool:
    """Return whether any constant of the fit differs between groups."""
    return len(fit.population.spreads) > 0
