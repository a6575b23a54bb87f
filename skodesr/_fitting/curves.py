"""Fitting formulas to the rows of a table. Where they fall into groups, groups.py adds the effects."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cached_property

import numpy as np

from skodesr._compiled import Array
from skodesr._data.precision import rounding_variance
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.groups import Groups
from skodesr._fitting.guessing import SAME_OPTIMUM, Guesses
from skodesr._fitting.problem import Problem
from skodesr._fitting.regression import Regression, fit_equation
from skodesr._fitting.rows import Rows, Working
from skodesr._fitting.squares import RESOLUTION, Squares, lowest
from skodesr._fitting.table_noise import Weighting, neighbour_fraction
from skodesr._model.censoring import Censored
from skodesr._model.likelihood import AutomaticLogNormal, Likelihood, Student
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population

_SAMPLED_ROWS = 300  # on which starts compete
_JUDGED_ROWS = 1000  # in which residuals are compared with their neighbours'
_NEIGHBOURING_COLUMNS = 10
_BLOCK = 50_000  # rows whose slopes are held at once
_MOST_REWEIGHTINGS = 40


class Curves(Problem):
    """The `rows` are in random order, so that the first are a fair sample."""

    def __init__(self, likelihoods: tuple[Likelihood, ...], rows: Rows, n_groups: int = 0) -> None:
        self.likelihoods, self.rows, self.n_groups = likelihoods, rows, n_groups
        self.weightings = [Weighting.plain(y) for y in rows.y]
        self.is_censored = bool(rows.sides.any())
        self.counts = np.array([np.count_nonzero(self._kept(k)) for k in range(len(rows.y))])

    def _kept(self, k: int) -> Array:
        """The plain values of a target."""
        kept = ~self.weightings[k].outliers
        return kept & (self.rows.sides[k] == 0) if self.is_censored else kept

    def _censored(self, k: int, variances: Array) -> tuple[Array, Censored]:
        """Those rows of a target, and their part of the likelihood."""
        rows = self.rows
        which = np.flatnonzero(rows.sides[k])
        return which, Censored(
            self.likelihoods[k], *(a[which] for a in (rows.y[k], rows.sides[k], variances, rows.weights))
        )

    def with_weightings(self, weightings: list[Weighting]) -> Curves:
        other = copy.copy(self)
        other.weightings = weightings
        other.counts = np.array([np.count_nonzero(other._kept(k)) for k in range(len(weightings))])
        return other

    def head(self, count: int) -> Curves:
        if count >= len(self.rows.weights):
            return self
        other = Curves(self.likelihoods, self.rows.taken(slice(count)), self.n_groups)
        return other.with_weightings([one.head(count) for one in self.weightings])

    @cached_property
    def _rounding(self) -> Array:
        return np.array([rounding_variance(y) for y in self.rows.y])

    def start(self, model: Model, solution: Solution) -> Fit:
        population = Population.alike(model, solution, timed=False)
        return Fit(model, solution, population, np.zeros((1, 0, self.n_groups)))

    def means(self, fit: Fit) -> Array:
        """Of each row, with its group's own constants."""
        if len(fit.population.spreads):
            return Groups(self, fit).values(fit)[0]
        return evaluate(fit.system, self.rows.x)

    def revived(self, fit: Fit) -> Fit:
        """With its means on these rows. A long table's fits are kept without them."""
        return fit if fit.means.shape == self.rows.y.shape else fit._replace(means=self.means(fit))

    def working(self, means: Array | None) -> Working:
        """Around the `means`. Before any fit, those meet the values; or if some may be gross, they are level."""
        rows = self.rows
        targets, precision, variances = np.empty((3, *rows.y.shape))
        for k, (likelihood, y, weighting) in enumerate(
            zip(self.likelihoods, rows.y, self.weightings, strict=True)
        ):
            kept, shape = self._kept(k), weighting.shape / rows.weights
            mean = level = np.full(len(y), np.median(y)) if means is None else means[k]
            if means is None and not isinstance(likelihood, Student):
                mean = np.maximum(y, likelihood.least_mean)
            if likelihood.absolute:
                variances[k] = rows.sigma[k] ** 2 / rows.weights
            else:
                own = likelihood.level(y[kept], level[kept], 1 / shape[kept])
                least = likelihood.level(y[kept], (1 + RESOLUTION) * y[kept], 1 / shape[kept])
                variances[k] = ((own + least * likelihood.has_level) or 1.0) * shape
            targets[k], precision[k] = likelihood.working(y, mean, variances[k], rows.weights)
            precision[k][~kept] = 0.0
            if self.is_censored and rows.sides[k].any():
                (which, censored), dispersion = self._censored(k, variances[k]), 1.0
                if means is not None:
                    deviance = likelihood.deviance(*(a[kept] for a in (y, mean, variances[k], rows.weights)))
                    dispersion = censored.dispersion(mean[which], deviance + 1e-12, self.counts[k])
                targets[k, which], precision[k, which] = censored.working(
                    None if means is None else mean[which], dispersion
                )
        return Working(targets, precision, variances)

    def _deviances(self, means: Array, working: Working) -> Array:
        deviances = np.empty(len(means))
        for k, likelihood in enumerate(self.likelihoods):
            kept = self._kept(k)
            parts = (self.rows.y[k], means[k], working.variances[k], self.rows.weights)
            deviances[k] = likelihood.deviance(*(part[kept] for part in parts))
        return deviances

    def scored(
        self, fit: Fit, means: Array, penalty: float = 0.0, integrated: float = 0.0
    ) -> tuple[Fit, Working]:
        """The targets share the `penalty` on any effects, and `integrated` is the nats for integrating those out."""
        if not np.abs(means).max() < 1e150:
            return fit._replace(misfit=np.inf, means=means), self.working(None)
        targets, precision, variances = working = self.working(means)
        deviances = self._deviances(means, working) + penalty * self.counts / self.count
        centres = (precision * targets).sum(axis=1, keepdims=True) / precision.sum(axis=1, keepdims=True)
        spreads = (precision * (targets - centres) ** 2).sum(axis=1)
        # No error counts as less than that of the data's rounding.
        floors = (precision * (self._rounding + RESOLUTION**2 * self.rows.y**2)).sum(axis=1) + 1e-300
        floors *= [likelihood.has_level for likelihood in self.likelihoods]
        misfit = integrated
        for k, likelihood in enumerate(self.likelihoods):
            kept = self._kept(k)
            if self.is_censored and self.rows.sides[k].any():
                which, censored = self._censored(k, variances[k])
                own, deviances[k] = censored.misfit(means[k, which], deviances[k] + floors[k], self.counts[k])
                misfit += own
            else:
                misfit += likelihood.misfit(deviances[k] + floors[k], self.counts[k])
            misfit -= likelihood.log_weights(self.rows.y[k][kept], variances[k][kept])
        unexplained = (deviances + floors) / (spreads + floors + 1e-300)
        misfit = float(misfit) if misfit == misfit else np.inf
        return fit._replace(misfit=misfit, means=means, deviances=deviances, unexplained=unexplained), working

    def fit(
        self,
        start: Fit,
        iterations: int = 20,
        rounds: int = 1,
        hopeless: float = np.inf,
        tolerance: float = 0.1,
    ) -> Fit:
        if len(start.population.spreads):
            return Groups(self, start).fit(start)
        (fit, working), precise = self.scored(start, self.means(start)), tolerance < 1e-4
        for _ in range(_MOST_REWEIGHTINGS if len(start.unknowns) else 0):
            before, earlier, goal = fit, working, self._descended(fit, working, precise)
            fit, working = self.scored(goal, self.means(goal))
            gaussian = self.is_gaussian
            for share in () if gaussian else 0.5 ** np.arange(1, 8):  # the working squares may overshoot
                if not fit.misfit > before.misfit:
                    break
                nearer = goal.with_unknowns(before.unknowns + share * (goal.unknowns - before.unknowns))
                fit, working = self.scored(nearer, self.means(nearer))
            if fit.misfit == np.inf or fit.misfit > before.misfit + 1e-9:
                return before
            kept = earlier.precision > 0
            ratios = working.precision[kept] / earlier.precision[kept]
            if (gaussian and np.ptp(ratios) < 1e-6 * ratios.mean()) or before.misfit - fit.misfit < (
                1e-8 if precise else 0.01
            ):
                break
        return fit

    def held(self, fit: Fit) -> Fit:
        """With its unknowns as they are, and its effects refitted."""
        if len(fit.population.spreads):
            return Groups(self, fit, held=True).fit(fit)
        return self.scored(fit, self.means(fit))[0]

    def _descended(self, fit: Fit, working: Working, precise: bool) -> Fit:
        """Where the targets share nothing and nothing is bounded, the compiled regression is far quicker."""
        model, x = fit.model, self.rows.x
        if not model.is_unconstrained:
            squares = Squares(model, fit.solution, x, working.targets, working.precision)
            (unknowns,), (error,) = squares.descend(
                fit.unknowns[None], 200 if precise else 30, 1e-7 if precise else 1e-3
            )
            return fit.with_unknowns(squares.polished(unknowns) if precise and error < np.inf else unknowns)
        if x.shape[1] > _BLOCK:
            return self._stepped_in_blocks(fit, working)
        fillings = []
        for hole, filling in zip(model.holes, fit.fillings, strict=True):
            roots, target = np.sqrt(working.precision[hole.equation]), working.targets[hole.equation]
            rest = RESOLUTION**2 * float(((roots * target) ** 2).sum())
            problem = Regression(x, roots[None], roots * target, rest, 1e8, np.arange(len(roots)), np.inf)
            fitted = fit_equation(problem, filling)[0]
            fillings.append(fitted if fitted.form == filling.form else filling)
        return fit.with_fillings(tuple(fillings))

    def best_optimum(
        self, model: Model, rng: np.random.Generator, effort: float, stop: Callable[[], bool]
    ) -> tuple[Curves, Fit] | None:
        """The maximum of the likelihood for a model without holes. None if it is undefined whatever its constants."""
        fitted: list[tuple[Curves, Fit]] = []
        start = self.start(model, Solution((), (1.0,) * len(model.constants)))
        for own, fit in self.optima(start, rng, effort, stop):
            if not (fitted and stop()):
                fitted.append(own.settled(fit))
        lowest = min((fit.misfit for _, fit in fitted), default=np.inf)
        return next((pair for pair in fitted if pair[1].misfit < lowest + SAME_OPTIMUM), None)

    def optima(
        self, start: Fit, rng: np.random.Generator, effort: float, stop: Callable[[], bool]
    ) -> list[tuple[Curves, Fit]]:
        """Heavy tails weigh the rows by a fit, so there a second search follows with the weights of the first."""
        sample, model, found = self.head(_SAMPLED_ROWS), start.model, []
        guesses = Guesses.for_table(model, sample.rows.x, sample.rows.y)
        start = start._replace(solution=start.solution._replace(constants=tuple(guesses.first.tolist())))
        means = None
        for _ in range(1 + any(isinstance(likelihood, Student) for likelihood in self.likelihoods)):
            squares = Squares(model, start.solution, sample.rows.x, *sample.working(means)[:2])
            optima = [start.unknowns]
            if model.constants:
                optima = lowest(squares, start.unknowns, guesses, rng, effort, stop)
            if not optima or (fit := self.fit(start.with_unknowns(optima[0]))).misfit == np.inf:
                break
            fit = fit._replace(alternatives=tuple(optima[1:]))
            found.append((self, fit))
            means = fit.means[:, :_SAMPLED_ROWS]
        return found

    def around(self, fit: Fit) -> Curves:
        """With noise that grows with the fit's values, if it is left to the data and clearly does."""
        rows = self.rows
        return self.with_weightings(
            [
                weighting
                if likelihood.stated
                else weighting.around(rows.y[k], fit.means[k], rows.weights * self._kept(k))
                for k, (likelihood, weighting) in enumerate(
                    zip(self.likelihoods, self.weightings, strict=True)
                )
            ]
        )

    def noise_models(self, fit: Fit | None) -> list[Curves]:
        """This problem under each kind of noise that is left open: additive, log-normal and, around a `fit`, both."""
        if len(self.likelihoods) > 1 or self.likelihoods[0].stated:
            return [self]
        (y,), (weighting,) = self.rows.y, self.weightings
        models = [additive := self.with_weightings([weighting._replace(floor=np.inf)])]
        if (y > 0).all():
            models.append(relative := copy.copy(additive))
            relative.likelihoods = (AutomaticLogNormal.of(y, absolute=False),)
        if fit is not None and weighting.floor == np.inf:
            weighting = weighting.around(
                y, self.revived(fit).means[0], self.rows.weights * self._kept(0), lead=1.0
            )
        return models + [self.with_weightings([weighting])] * (weighting.floor < np.inf)

    def settled(self, fit: Fit) -> tuple[Curves, Fit]:
        problem = copy.copy(self)
        problem.likelihoods = tuple(likelihood.exact for likelihood in self.likelihoods)
        for _ in range(_MOST_REWEIGHTINGS // 4):
            other = problem.around(fit)
            if (refit := other.fit(fit, tolerance=1e-7)).misfit == np.inf:
                break
            plain = all(one.floor == np.inf for one in (*problem.weightings, *other.weightings))
            problem, fit, change = other, refit, abs(refit.misfit - fit.misfit)
            if plain or change < 1e-4:
                break
        return problem, fit

    def with_suspects(self, fit: Fit, suspecting: bool = True) -> Curves:
        """Without the rows that stand out from a fit and from their neighbours. Unless `suspecting`, no new ones."""
        rows, weightings = self.rows, list(self.weightings)
        for k, (likelihood, weighting) in enumerate(zip(self.likelihoods, self.weightings, strict=True)):
            if not likelihood.stated:
                plain, gross = (
                    rows.sides[k] == 0 if self.is_censored else slice(None),
                    np.zeros(len(rows.weights), bool),
                )
                gross[plain] = weighting.gross(
                    *(a[..., plain] for a in (self._places(rows.x), rows.y[k], fit.means[k], rows.weights))
                )
                weightings[k] = weighting._replace(outliers=gross & (suspecting | weighting.outliers))
        return self.with_weightings(weightings)

    def with_outliers_judged(
        self, fit: Fit, suspecting: bool, refit: Callable[[Curves], Fit] | None = None
    ) -> Curves | None:
        """New ones count only if a `refit` without them leaves noise."""
        other = self.with_suspects(fit, suspecting)
        pairs = list(zip(self.weightings, other.weightings, strict=True))
        if all(np.array_equal(old.outliers, new.outliers) for old, new in pairs):
            return None
        if any((new.outliers & ~old.outliers).any() for old, new in pairs):
            cleared = refit(other) if refit else other.fit(fit)
            if cleared.misfit == np.inf or not other.is_white(cleared):
                return self.with_outliers_judged(fit, suspecting=False)
        return other

    def amended(self) -> list[int]:
        pairs = enumerate(zip(self.likelihoods, self.weightings, strict=True))
        return [
            k for k, (p, weighting) in pairs if weighting.floor < np.inf or isinstance(p, AutomaticLogNormal)
        ]

    def _places(self, x: Array) -> Array:
        """Columns in which neighbours are those of one group."""
        if not self.n_groups:
            return x
        return np.asarray(
            self.rows.groups[: x.shape[1]] + np.argsort(np.argsort(x, axis=1), axis=1) / x.shape[1]
        )

    def independence(self, fit: Fit) -> float:
        """Neighbours are sought in the columns that a formula uses, and in a search also in the others."""
        head = self.head(_JUDGED_ROWS)
        means = fit.means[:, :_JUDGED_ROWS]
        targets, precision, _ = head.working(means)
        shares = []
        for k, equation in enumerate(fit.system):
            kept, errors = head._kept(k) & (precision[k] > 0), precision[k] * (targets[k] - means[k]) ** 2
            floor = precision[k] @ (
                2 * self._rounding[k, :_JUDGED_ROWS] + 100 * RESOLUTION**2 * targets[k] ** 2
            )
            if errors.sum() <= floor:
                shares.append(1.0)
                continue
            used, columns = sorted(variables_of(equation)), list(range(len(head.rows.x)))
            if not fit.model.holes or len(columns) > _NEIGHBOURING_COLUMNS:
                columns, used = used or columns[:_NEIGHBOURING_COLUMNS], []
            places = head._places(head.rows.x[columns])[:, kept]
            residuals = (np.sqrt(precision[k]) * (targets[k] - means[k]))[kept]
            shares.append(neighbour_fraction(places, residuals, used))
        return min(shares)

    def normal_equations(self, fit: Fit) -> Array:
        if len(fit.population.spreads):
            return Groups(self, fit).solved(self.revived(fit)).normal
        factor = self._factor(fit, *self.working(self.revived(fit).means)[:2])
        return np.asarray(factor.T @ factor)

    def _factor(self, fit: Fit, targets: Array, precision: Array) -> Array:
        """Few rows with the inner products of the slopes and the residuals, which are the last column."""
        factors = []
        for first in range(0, targets.shape[1], _BLOCK):
            parts = (
                np.ascontiguousarray(a[:, first : first + _BLOCK]) for a in (self.rows.x, targets, precision)
            )
            (residuals,), (slopes,) = Squares(fit.model, fit.solution, *parts).linearised(fit.unknowns[None])
            factors.append(np.linalg.qr(np.vstack([slopes, residuals]).T, "r"))
        return np.vstack(factors)

    def _stepped_in_blocks(self, fit: Fit, working: Working) -> Fit:
        """Gauss-Newton steps from a fit to the first rows of a long table, for as long as they gain."""
        best, least = fit, np.inf
        for _ in range(8):
            slopes, residuals = np.hsplit(self._factor(fit, *working[:2]), [-1])
            if not (error := float((residuals**2).sum())) < least:
                break
            best, least, sizes = fit, error, np.linalg.norm(slopes, axis=0) + 1e-300
            step = np.linalg.lstsq(slopes / sizes, residuals[:, 0], 1e-9)[0] / sizes
            if self.count * ((slopes @ step) ** 2).sum() < 1e-3 * error:
                break
            fit = fit.with_unknowns(fit.unknowns + step)
        return best
