"""How runs differ: in their starts, and in some constants. This is a nonlinear mixed-effects model.

Run r draws its random *effects* η ~ N(0, spreads²). A constant has a *typical* value c, and each run has its *own*
value of it. With the exponent e = Σ loading·η, the own value stays within any bounds of the constant:

    log-normal      b + (c - b)·exp(e)              where b is the bound that is nearest to zero, or else 0
    logit-normal    logit(own) = logit(c) + e       where both bounds are finite; logit(x) = log((x - low) / (high - x))

An *additive* effect adds loading·η to that value instead, which suits a constant of either sign.

The start of a state in one run is the value of its start formula, if it has one, plus an offset that is drawn from
N(centre, scatter²). A known start has no scatter. An infinite scatter is a flat prior, under which each run has a
start of its own.

For a solver, an effect is one more unmeasured state, whose rate is zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import count
from math import inf
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT, EXP, MUL, PARAMETER, POW, VARIABLE
from skodesr._expressions.tree import ZERO, Expr, System, constant, number, variable
from skodesr._model.dynamics import Dynamics
from skodesr._model.model import Model, Solution

# So many runs or groups are too few to show the spread of an effect.
FEW_OWNERS = 4

_STORED_FIELDS = ("centres", "scatter", "loadings", "spreads", "additive")


class Population(NamedTuple):
    """The distribution from which each run, or each group of a table, draws its starts and its effects."""

    # The mean and the standard deviation of each state's offset, as `(states,)`. The scatter is 0 for a known start,
    # and infinite where nothing ties the runs together.
    centres: Array
    scatter: Array
    # For each state, a formula that the search found for its start, or else 0. It is added to any start formula of
    # the model. The constants of these formulas are further unknowns, which follow those of the solution.
    start_formulas: System
    # How strongly each effect acts on each unknown, as `(unknowns, effects)`.
    loadings: Array
    # The standard deviation of each effect, and whether it is additive, as `(effects,)`.
    spreads: Array
    additive: Array
    # Whether no distribution ties the runs together, so that there is none to estimate.
    is_flat: bool = False

    @classmethod
    def alike(cls, model: Model, solution: Solution, scatter: float = inf, timed: bool = True) -> Population:
        """Return a population without effects, in which each start that is not known has that `scatter`.

        The rows of a table are not `timed`, and have no starts.
        """
        n_states = len(model.equations) if timed else 0
        centres = np.zeros(n_states)
        scatters = np.full(n_states, scatter)
        for state, start in model.starts.items():
            centres[state] = start
            scatters[state] = 0.0
        return cls(
            centres=centres,
            scatter=scatters,
            start_formulas=(ZERO,) * n_states,
            loadings=np.zeros((len(solution.unknowns), 0)),
            spreads=np.zeros(0),
            additive=np.zeros(0, bool),
            is_flat=scatter == inf,
        )

    def with_effect(self, loading: Array, spread: float, additive: bool = False) -> Population:
        """Return the population with one more effect, which has a `loading` on each unknown."""
        return self._replace(
            loadings=np.column_stack([self.loadings, loading]),
            spreads=np.append(self.spreads, spread),
            additive=np.append(self.additive, additive),
            is_flat=False,
        )

    def with_effects(self, kept: Array) -> Population:
        """Return the population with only those effects that `kept` selects."""
        return self._replace(
            loadings=self.loadings[:, kept],
            spreads=self.spreads[kept],
            additive=self.additive[kept],
        )

    # Own values as numbers

    def own_values(self, model: Model, unknowns: Array, effects: Array) -> Array:
        """Return the own values `(runs, unknowns)` of runs with these `effects` `(runs, effects)`."""
        typical = np.tile(unknowns, (len(effects), 1))
        if not len(unknowns) or not effects.size:
            return typical
        loadings = self.loadings[: len(unknowns)]
        exponents = effects @ np.where(self.additive, 0.0, loadings).T
        shifts = effects @ np.where(self.additive, loadings, 0.0).T
        values, _, _ = self.multiplied(model, typical, exponents)
        return np.asarray(values + shifts)

    def multiplied(self, model: Model, typical: Array, exponents: Array) -> tuple[Array, Array, Array]:
        """Return the own values before any additive effects, and their derivatives by `typical` and by `exponents`.

        All five arrays are `(runs, unknowns)`.
        """
        values = typical.copy()
        by_typical = np.ones(typical.shape)
        by_exponent = np.zeros(typical.shape)
        loadings = self.loadings[: typical.shape[1], ~self.additive]
        for k in np.flatnonzero(loadings.any(axis=1)).tolist():
            factors = np.exp(exponents[:, k])
            own = _distribution(model, k).values(typical[:, k], factors)
            values[:, k] = own.values
            by_typical[:, k] = own.by_typical
            by_exponent[:, k] = own.by_exponent
        return values, by_typical, by_exponent

    @staticmethod
    def exponents(model: Model, unknown: int, typical: float, own: Array) -> Array:
        """Return the exponents that lead from a `typical` value to `own` ones. This is the inverse of `multiplied`.

        The result is not finite for a value that no exponent leads to.
        """
        return _distribution(model, unknown).exponents(typical, own)

    # Own values as expressions

    def own(self, model: Model, unknown: int, leaf: Expr, first: int) -> Expr:
        """Return the expression of a run's own value of an unknown, which holds its typical value `leaf` once.

        The effects are the variables from `first` on.
        """
        if unknown >= len(self.loadings):
            return leaf
        loadings = self.loadings[unknown]
        if not loadings.any():
            return leaf

        value = leaf
        multiplying = np.where(self.additive, 0.0, loadings)
        if multiplying.any():
            value = _distribution(model, unknown).expression(leaf, multiplying, first)
        adding = np.where(self.additive, loadings, 0.0)
        return _sum(value, _weighted_effects(adding, first))

    def dynamics(self, model: Model, solution: Solution, fixed: bool = False) -> tuple[Dynamics, Array]:
        """Return the system of any one run, and the slots that say which unknown each of its constants is.

        Its variables are the states, the effects and the inputs. If the constants are `fixed`, they become numbers.
        """
        equations, slots = model.assembled(solution)
        n_effects = len(self.spreads)
        has_formulas = model.start_formulas or any(formula.form != "0" for formula in self.start_formulas)
        if not (n_effects or fixed or has_formulas or model.lags):
            return Dynamics(equations, model.outputs), slots

        writer = _RunWriter(self, model, solution, fixed)
        in_equations = iter(slots.tolist())
        rates = [writer.for_one_run(equation, in_equations) for equation in equations]
        rates += [ZERO] * n_effects

        n_in_fillings = sum([filling.n_constants for filling in solution.fillings])
        in_formulas = count(len(solution.constants) + n_in_fillings)
        start_formulas = {}
        for i, found in enumerate(self.start_formulas):
            formula = _sum(model.start_formulas.get(i, ZERO), found)
            if formula.form != "0":
                start_formulas[i] = writer.for_one_run(formula, in_formulas)
        lags = {k: writer.for_one_run(lag, in_formulas) for k, lag in model.lags.items()}

        dynamics = Dynamics(tuple(rates), model.outputs, lags, start_formulas)
        return dynamics, np.array(writer.slots, np.int64)

    # The stored form

    def stored(self) -> dict[str, Any]:
        """Return the population as plain values. Its start formulas are left out, so the model must hold them."""
        return {name: getattr(self, name) for name in _STORED_FIELDS}

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Population:
        """Return the population whose plain values the method `stored` gave."""
        n_states = len(stored["centres"])
        return cls(start_formulas=(ZERO,) * n_states, **stored)


class _RunWriter:
    """Rewrites expressions for one run of a population, and notes in `slots` which unknown each constant is."""

    def __init__(self, population: Population, model: Model, solution: Solution, fixed: bool) -> None:
        self.population = population
        self.model = model
        self.named_values = solution.constants
        self.fixed = fixed
        self.n_states = len(model.equations)
        self.n_effects = len(population.spreads)
        self.slots: list[int] = []

    def for_one_run(self, node: Expr, unknowns: Iterator[int]) -> Expr:
        """Return an expression with own values for its unknowns, and with the inputs moved behind the effects.

        `unknowns` yields the index of each constant without a name, from left to right.
        """
        if node.args:
            return Expr(node.op, tuple([self.for_one_run(arg, unknowns) for arg in node.args]))
        if node.op == VARIABLE and node.value >= self.n_states:
            return variable(int(node.value) + self.n_effects)
        if node.op == PARAMETER:
            unknown = int(node.value)
            return self._own_value(unknown, constant(self.named_values[unknown]))
        if node.op == CONSTANT:
            return self._own_value(next(unknowns), node)
        return node

    def _own_value(self, unknown: int, typical: Expr) -> Expr:
        if self.fixed:
            typical = number(typical.value)
        else:
            self.slots.append(unknown)
        if not self.n_effects:
            return typical
        return self.population.own(self.model, unknown, typical, self.n_states)


class _OwnValues(NamedTuple):
    """The own values of one unknown, with their derivatives by its typical value and by the exponent."""

    values: Array
    by_typical: Array
    by_exponent: Array


class _LogNormal(NamedTuple):
    """The distribution of own values whose distance from a `bound` is log-normal."""

    bound: float

    def values(self, typical: Array, factors: Array) -> _OwnValues:
        """Return the own values where the exponentials of the exponents are these `factors`."""
        distances = (typical - self.bound) * factors
        return _OwnValues(self.bound + distances, by_typical=factors, by_exponent=distances)

    def exponents(self, typical: float, own: Array) -> Array:
        """Return the exponents that give the `own` values."""
        return np.asarray(np.log((own - self.bound) / (typical - self.bound)))

    def expression(self, typical: Expr, loadings: Array, first_effect: int) -> Expr:
        """Return the own value as an expression of the `typical` one and the effects."""
        distance = _sum(typical, number(-self.bound))
        factor = Expr(EXP, (_weighted_effects(loadings, first_effect),))
        return _sum(_product(distance, factor), number(self.bound))


class _LogitNormal(NamedTuple):
    """The distribution of own values between two bounds whose logit is normal. Its methods are as in `_LogNormal`."""

    low: float
    high: float

    def values(self, typical: Array, factors: Array) -> _OwnValues:
        # The factor multiplies the distance from the lower bound. Both distances are then stretched to fit the range.
        above_low = (typical - self.low) * factors
        below_high = self.high - typical
        total = above_low + below_high
        stretch = (self.high - self.low) / total
        return _OwnValues(
            values=self.low + above_low * stretch,
            by_typical=factors * stretch**2,
            by_exponent=above_low * below_high * stretch / total,
        )

    def exponents(self, typical: float, own: Array) -> Array:
        own_odds = (own - self.low) / (self.high - own)
        odds_ratio = own_odds * (self.high - typical) / (typical - self.low)
        return np.asarray(np.log(odds_ratio))

    def expression(self, typical: Expr, loadings: Array, first_effect: int) -> Expr:
        # The odds (high - c) / (c - low) are written as (high - low) / (c - low) - 1, in which c stands only once.
        width = number(self.high - self.low)
        above_low = _sum(typical, number(-self.low))
        typical_odds = _sum(_product(width, _inverse(above_low)), number(-1))
        factor = Expr(EXP, (_weighted_effects(-loadings, first_effect),))
        position = _inverse(_sum(number(1), _product(typical_odds, factor)))
        return _sum(_product(width, position), number(self.low))


def _distribution(model: Model, unknown: int) -> _LogNormal | _LogitNormal:
    """Return the distribution that keeps an unknown's own values within its bounds. Only named constants have any."""
    if unknown >= len(model.constants):
        return _LogNormal(0.0)
    named = model.constants[unknown]
    if -inf < named.low and named.high < inf:
        return _LogitNormal(named.low, named.high)
    if named.low > 0:
        return _LogNormal(named.low)
    return _LogNormal(min(named.high, 0.0))


def _weighted_effects(loadings: Array, first_effect: int) -> Expr:
    """Return the expression Σ loading·η, where the effects η are the variables from `first_effect` on."""
    terms = []
    for j, loading in enumerate(loadings.tolist()):
        if loading == 1:
            terms.append(variable(first_effect + j))
        elif loading != 0:
            terms.append(_product(number(loading), variable(first_effect + j)))
    return _sum(*terms)


# Unlike `add`, `mul` and `power`, these constructors merge and reorder nothing, so constants keep their slots.


def _sum(*parts: Expr) -> Expr:
    terms = [part for part in parts if part.form != "0"]
    if not terms:
        return ZERO
    if len(terms) == 1:
        return terms[0]
    return Expr(ADD, tuple(terms))


def _product(left: Expr, right: Expr) -> Expr:
    return Expr(MUL, (left, right))


def _inverse(expr: Expr) -> Expr:
    return Expr(POW, (expr, number(-1)))
