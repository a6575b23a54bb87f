"""One formula for several groups of rows, with some constants that differ: a nonlinear mixed-effects model.

Group g has the constants θ + η: the *typical* ones, plus its *effects*, which are normal around zero. Each step of
a fit linearises the formula in both, and solves the linear mixed-effects model of group_equations.py. A *ratio* is
the spread of an effect over that of the noise.

In this module every unknown has an effect, whose ratio is 0 unless it differs by group. A `Fit` holds only the others.
"""

from __future__ import annotations

import copy
from collections.abc import Iterator

import numpy as np
from scipy.linalg import qr

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT
from skodesr._expressions.program import run_with_slopes, to_program
from skodesr._expressions.tree import Expr, variable
from skodesr._fitting.fit import Fit
from skodesr._fitting.group_equations import GroupEquations, Solved
from skodesr._fitting.rows import Working
from skodesr._fitting.squares import TARGET_RESOLUTION
from skodesr._fitting.weighted_rows import WeightedRows

_MOST_STEPS = 25
_STEP_LENGTHS = 0.5 ** np.arange(8)  # A step is halved until the penalised error falls.
# A fit ends at a step that lowers the penalised error by less than this many noise variances.
_LEAST_GAIN = 1e-3
_PROBED_ROWS = 1000  # The first rows show which constants only act together.
_FIRST_SPREAD = 3  # A new effect starts with a spread of so many standard errors of one group's estimate.


class Groups:
    """The fits of one form to rows in groups. The given `fit` has that form, as must all that are passed later."""

    def __init__(self, problem: WeightedRows, fit: Fit) -> None:
        self.problem = problem
        self.groups = problem.rows.groups
        system, self.slots = fit.model.assembled(fit.solution)
        # The program reads the effect on each unknown from a further column, after those of the table.
        effect_columns = iter((len(problem.rows.x) + self.slots).tolist())
        self.program = to_program([_with_effect_columns(equation, effect_columns) for equation in system])
        sizes = np.bincount(self.groups, minlength=problem.n_groups)
        self.members = np.split(np.argsort(self.groups), np.cumsum(sizes)[:-1])
        self.low, self.high = fit.model.limits(fit.fillings).T
        self.moving = self._identifiable(fit)

    def means(self, fit: Fit) -> Array:
        """Return the fit's value for each target and row, with the constants of the row's group."""
        means, _ = self._linearised(fit)
        return means

    def solved(self, fit: Fit) -> Solved:
        """Return the optimum of the model that is linearised around the `fit`, with the spreads as they are."""
        working = self.problem.working(fit.means)
        return self._equations(fit, working).solved_at(_ratios(fit))

    def fit(self, start: Fit) -> Fit:
        """Return the nearest optimum of the typical constants, the effects and their spreads, by Gauss-Newton."""
        fit, working = self.problem.scored(start, self.means(start))
        if fit.misfit == np.inf:
            return fit
        for _ in range(_MOST_STEPS):
            solved = self._equations(fit, working).solved_from(_ratios(fit))
            fit, gain = self._stepped(fit, solved, working)
            if not gain > 0:
                break
            earlier_precision = working.precision.mean()
            fit, working = self.problem.scored(fit, self.means(fit))
            # The level is a factor on the working variances, which have just been estimated anew.
            fit = fit._replace(level=solved.level * working.precision.mean() / earlier_precision)
            if gain < _LEAST_GAIN * solved.level:
                break
        solved = self.solved(fit)
        penalty = _penalty(fit, solved.ratios)
        return self.problem.scored(fit, fit.means, penalty, integrated=0.5 * solved.log_determinant).fit

    def fit_effects(self, start: Fit) -> Fit:
        """Return the nearest optimum of the effects and their spreads, while the typical constants stay as they are."""
        held = copy.copy(self)
        held.moving = np.zeros_like(self.moving)
        return held.fit(start)

    def with_effects(self, fit: Fit, varying: Array | None, price: float) -> Fit:
        """Return `with_effects_on` the `varying` unknowns, or if those are None, `with_chosen_effects`."""
        if varying is None:
            return self.with_chosen_effects(fit, price)
        return self.with_effects_on(fit, varying)

    def with_effects_on(self, fit: Fit, varying: Array) -> Fit:
        """Return the optimum with an effect on each unknown that is marked as `varying`, from a `fit` without any."""
        grams = self._grams(fit, self.problem.working(fit.means))
        ratios = np.where(varying, _first_ratios(grams), 0.0)
        return self.fit(_with_population(fit, _effects(fit), ratios, fit.level))

    def with_chosen_effects(self, fit: Fit, price: float) -> Fit:
        """Return the optimum with those effects that each gain more than `price` nats, from a `fit` without any.

        The selection is stepwise: each turn adds or removes one effect, until the cost falls no further.
        """
        for _ in range(2 * len(fit.unknowns)):
            solved = self._best_toggle(fit, price)
            other = self.problem.fit(_with_population(fit, _effects(fit), solved.ratios, solved.level))
            old_cost = _cost(fit.misfit, fit.population.spreads, price)
            new_cost = _cost(other.misfit, other.population.spreads, price)
            if not new_cost < old_cost:
                break
            fit = other
        return fit

    def _best_toggle(self, fit: Fit, price: float) -> Solved:
        """Return the cheapest optimum of the linearised model that has one effect more or less than the `fit`."""
        equations = self._equations(fit, self.problem.working(fit.means))
        first_ratios = _first_ratios(equations.grams)
        ratios = _ratios(fit)
        options = []
        for k in range(len(ratios)):
            toggled = ratios.copy()
            toggled[k] = first_ratios[k] if ratios[k] == 0 else 0.0
            options.append(equations.solved_from(toggled))
        return min(options, key=lambda solved: _cost(solved.misfit, solved.ratios, price))

    def _identifiable(self, fit: Fit) -> Array:
        """Return a mask of the typical constants that may move, chosen by QR with column pivoting.

        Of constants that only act together, some are held. Otherwise one would grow, to shrink the effects of another.
        """
        typical = fit._replace(states=np.zeros_like(fit.states))
        _, jacobian = self._linearised(typical)
        jacobian = jacobian[..., :_PROBED_ROWS].reshape(len(self.low), -1)
        norms = np.linalg.norm(jacobian, axis=1) + 1e-300
        factor, order = qr(jacobian.T / norms, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(factor.diagonal()) > 1e-9)
        moving = np.zeros(len(order), bool)
        moving[order[:rank]] = True
        return moving

    def _linearised(self, fit: Fit) -> tuple[Array, Array]:
        """Return the means `(targets, rows)` and their Jacobian `(unknowns, targets, rows)`, or 0 where it has none."""
        row_effects = _effects(fit)[self.groups]
        points = np.ascontiguousarray(np.vstack([self.problem.rows.x, row_effects.T]))
        (means,), (jacobian,) = run_with_slopes(self.program, points, self.slots, fit.unknowns[None].copy())
        return means, np.where(np.isfinite(jacobian), jacobian, 0.0)

    def _grams(self, fit: Fit, working: Working) -> Array:
        """Return [J z]ᵀ [J z] for each group. The working residual z is what would be left without its effects."""
        means, jacobian = self._linearised(fit)
        row_effects = _effects(fit)[self.groups]
        due_to_effects = np.einsum("ktr,rk->tr", jacobian, row_effects)
        residuals = working.targets - means + due_to_effects
        columns = np.concatenate([jacobian, residuals[None]]) * np.sqrt(working.precision)
        grams = []
        for members in self.members:
            block = columns[..., members].reshape(len(columns), -1)
            grams.append(block @ block.T)
        return np.array(grams)

    def _equations(self, fit: Fit, working: Working) -> GroupEquations:
        """Return the normal equations of the model that is linearised around the `fit`."""
        total_squares = (working.precision * working.targets**2).sum()
        return GroupEquations(
            self._grams(fit, working),
            count=self.problem.count,
            moving=self.moving,
            floor=TARGET_RESOLUTION**2 * total_squares + 1e-300,
            known_noise=all(likelihood.absolute for likelihood in self.problem.likelihoods),
        )

    def _stepped(self, fit: Fit, solved: Solved, working: Working) -> tuple[Fit, float]:
        """Return the fit after a step toward the `solved` optimum, and by how much that lowers the penalised error.

        If no length of the step lowers it, only the spreads change. Every group's constants keep within the bounds.
        """
        effects = _effects(fit)
        fit = _with_population(fit, effects, solved.ratios, solved.level)
        before = self._penalised_error(fit, working, solved.ratios)
        for length in _STEP_LENGTHS:
            typical = np.clip(fit.unknowns + length * solved.step, self.low, self.high)
            own = typical + effects + length * (solved.effects - effects)
            own = np.clip(own, self.low, self.high)
            moved = _with_population(fit.with_unknowns(typical), own - typical, solved.ratios, solved.level)
            after = self._penalised_error(moved, working, solved.ratios)
            if after < before:
                return moved, before - after
        return fit, 0.0

    def _penalised_error(self, fit: Fit, working: Working, ratios: Array) -> float:
        """Return the working sum of squares of the rows, plus the penalty on the effects."""
        residuals = working.targets - self.means(fit)
        error = float((working.precision * residuals**2).sum())
        return error + _penalty(fit, ratios)


def _with_effect_columns(node: Expr, columns: Iterator[int]) -> Expr:
    """Return the expression with a variable added to each constant. `columns` yields those, from left to right."""
    if node.op == CONSTANT:
        return Expr(ADD, (node, variable(next(columns))))
    if not node.n_constants:
        return node
    return Expr(node.op, tuple(_with_effect_columns(argument, columns) for argument in node.args))


def _effects(fit: Fit) -> Array:
    """Return the effect on every unknown, `(groups, unknowns)`."""
    (own_effects,) = fit.states
    return np.asarray((fit.population.loadings @ own_effects).T)


def _ratios(fit: Fit) -> Array:
    """Return the ratio of the effect on every unknown."""
    spreads = fit.population.loadings @ fit.population.spreads
    return np.asarray(spreads / np.sqrt(fit.level))


def _with_population(fit: Fit, effects: Array, ratios: Array, level: float) -> Fit:
    """Return the fit with the `effects` of those unknowns whose ratio is positive, at that noise `level`."""
    varies = ratios > 0
    population = fit.population._replace(
        loadings=np.eye(len(ratios))[:, varies],
        spreads=ratios[varies] * np.sqrt(level),
        additive=np.ones(np.count_nonzero(varies), bool),
    )
    return fit._replace(population=population, states=effects.T[None, varies], level=level)


def _first_ratios(grams: Array) -> Array:
    """Return for every unknown a ratio so wide that a new effect starts almost free."""
    mean_information = np.einsum("gii->i", grams)[:-1] / len(grams)
    return np.asarray(_FIRST_SPREAD / np.sqrt(mean_information + 1e-300))


def _penalty(fit: Fit, ratios: Array) -> float:
    """Return the sum of the squared effects, each over its ratio. An unknown that does not vary adds nothing."""
    standardised = _effects(fit) / np.where(ratios > 0, ratios, np.inf)
    return float((standardised**2).sum())


def _cost(misfit: float, spreads: Array, price: float) -> float:
    """Return the `misfit` plus the `price` of each effect that has a spread."""
    return misfit + price * np.count_nonzero(spreads)
