"""How runs differ: in their starts, and in some constants. This is a nonlinear mixed-effects model.

Run r draws its *effects* η ~ N(0, spreads²). Its own value of a constant c is c·exp(Σ loading·η), which is
log-normal, and stays within any bounds of c. An additive effect adds loading·η, for a constant of either sign.

Each state starts at the value of its start formula, if it has one, plus an offset from N(centre, scatter²). A known
start has no scatter. An infinite scatter is a flat prior, under which each run has a start of its own.

For a solver, an effect is one more unmeasured state, whose rate is zero.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from math import inf
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT, EXP, MUL, PARAMETER, POW, VARIABLE
from skodesr._expressions.tree import ZERO, Expr, System, constant, number, variable
from skodesr._model.dynamics import Dynamics
from skodesr._model.model import Model, Solution

FEW_OWNERS = 4  # runs or groups, which are too few to show a spread


class Population(NamedTuple):
    centres: Array  # (states,)
    scatter: Array  # (states,): 0 for a known start, and infinite where nothing ties the runs together
    # (states,), besides the model's. Their constants are further unknowns, after the solution's.
    start_formulas: System
    loadings: Array  # (unknowns, effects)
    spreads: Array  # (effects,)
    additive: Array  # (effects,)
    is_flat: bool = False  # whether no distribution ties the runs together, so that there is none to estimate

    @classmethod
    def alike(cls, model: Model, solution: Solution, scatter: float = inf, timed: bool = True) -> Population:
        """With no effects, and starts of that `scatter` unless they are known. Unless `timed`, there are no starts."""
        n, known = len(model.equations) if timed else 0, list(model.starts)
        centres, scatters = np.zeros(n), np.full(n, scatter)
        centres[known] = list(model.starts.values())
        scatters[known] = 0.0
        loadings = np.zeros((len(solution.unknowns), 0))
        return cls(centres, scatters, (ZERO,) * n, loadings, np.zeros(0), np.zeros(0, bool), scatter == inf)

    def with_effect(self, loading: Array, spread: float, additive: bool = False) -> Population:
        return self._replace(
            loadings=np.column_stack([self.loadings, loading]),
            spreads=np.append(self.spreads, spread),
            additive=np.append(self.additive, additive),
            is_flat=False,
        )

    def with_effects(self, kept: Array) -> Population:
        return self._replace(
            loadings=self.loadings[:, kept], spreads=self.spreads[kept], additive=self.additive[kept]
        )

    def own(self, model: Model, unknown: int, leaf: Expr, first: int) -> Expr:
        """One run's value of an unknown, which `leaf` stands for, once. Effects are the variables from `first` on."""
        if unknown >= len(self.loadings) or not (loadings := self.loadings[unknown]).any():
            return leaf

        def total(chosen: Array, sign: int = 1) -> Expr:
            effects = [(sign * loadings[j], variable(first + j)) for j in np.flatnonzero(chosen).tolist()]
            return _sum(*[effect if w == 1 else Expr(MUL, (number(w), effect)) for w, effect in effects])

        if (chosen := (loadings != 0) & ~self.additive).any():
            low, high = _bounds(model, unknown)
            if -inf < low and high < inf:  # logit-normal
                odds = _sum(Expr(MUL, (number(high - low), _inverse(_sum(leaf, number(-low))))), number(-1))
                share = _inverse(_sum(number(1), Expr(MUL, (odds, Expr(EXP, (total(chosen, -1),))))))
                leaf = _sum(Expr(MUL, (number(high - low), share)), number(low))
            else:
                bound = _nearest_bound(low, high)
                leaf = _sum(
                    Expr(MUL, (_sum(leaf, number(-bound)), Expr(EXP, (total(chosen),)))), number(bound)
                )
        return _sum(leaf, total((loadings != 0) & self.additive))

    def own_values(self, model: Model, unknowns: Array, effects: Array) -> Array:
        """`(runs, unknowns)`, for the `effects` `(runs, effects)`."""
        typical = np.tile(unknowns, (len(effects), 1))
        if not len(unknowns) or not effects.size:
            return typical
        loadings = self.loadings[: len(unknowns)]
        exponents = effects @ (loadings * ~self.additive).T
        return np.asarray(
            self.multiplied(model, typical, exponents)[0] + effects @ (loadings * self.additive).T
        )

    def multiplied(self, model: Model, typical: Array, exponents: Array) -> tuple[Array, Array, Array]:
        """As `own`, for arrays `(runs, unknowns)`: the own values, and their derivatives by both arguments."""
        values, by_typical, by_exponent = typical.copy(), np.ones(typical.shape), np.zeros(typical.shape)
        for k in np.flatnonzero(self.loadings[: typical.shape[1], ~self.additive].any(axis=1)).tolist():
            low, high = _bounds(model, k)
            factors = np.exp(exponents[:, k])
            if -inf < low and high < inf:
                above, below = (typical[:, k] - low) * factors, high - typical[:, k]
                stretch = (high - low) / (above + below)
                values[:, k] = low + above * stretch
                by_typical[:, k] = factors * stretch**2
                by_exponent[:, k] = above * below * stretch / (above + below)
            else:
                bound = _nearest_bound(low, high)
                by_exponent[:, k] = (typical[:, k] - bound) * factors
                values[:, k] = bound + by_exponent[:, k]
                by_typical[:, k] = factors
        return values, by_typical, by_exponent

    @staticmethod
    def exponents(model: Model, unknown: int, typical: float, own: Array) -> Array:
        """The inverse of `multiplied`. It is not finite for a value that no factor leads to."""
        low, high = _bounds(model, unknown)
        if -inf < low and high < inf:
            return np.asarray(np.log((own - low) / (high - own) * (high - typical) / (typical - low)))
        bound = _nearest_bound(low, high)
        return np.asarray(np.log((own - bound) / (typical - bound)))

    def dynamics(self, model: Model, solution: Solution, fixed: bool = False) -> tuple[Dynamics, Array]:
        """The system of any one run, and which unknown each of its constants is.

        Its variables are the states, the effects and the inputs. If the constants are `fixed`, they become numbers.
        """
        equations, uses = model.assembled(solution)
        n = len(equations)
        n_effects = len(self.spreads)
        has_formulas = model.start_formulas or any(formula.form != "0" for formula in self.start_formulas)
        if not (n_effects or fixed or has_formulas or model.lags):
            return Dynamics(equations, model.outputs), uses

        slots: list[int] = []

        def with_own_values(node: Expr, unknowns: Iterator[int]) -> Expr:
            """`unknowns` numbers the anonymous constants, from left to right."""
            if node.args:
                return Expr(node.op, tuple([with_own_values(arg, unknowns) for arg in node.args]))
            if node.op == VARIABLE and node.value >= n:
                return variable(int(node.value) + n_effects)
            if node.op == PARAMETER:
                unknown = int(node.value)
                node = constant(solution.constants[unknown])
            elif node.op == CONSTANT:
                unknown = next(unknowns)
            else:
                return node
            if fixed:
                node = number(node.value)
            else:
                slots.append(unknown)
            return self.own(model, unknown, node, n) if n_effects else node

        in_equations = iter(uses.tolist())
        own_equations = [with_own_values(equation, in_equations) for equation in equations]
        in_formulas = count(
            len(solution.constants) + sum(filling.n_constants for filling in solution.fillings)
        )
        start_formulas = {}
        for i, found in enumerate(self.start_formulas):
            formula = _sum(model.start_formulas.get(i, ZERO), found)
            if formula.form != "0":
                start_formulas[i] = with_own_values(formula, in_formulas)
        lags = {k: with_own_values(lag, in_formulas) for k, lag in model.lags.items()}
        dynamics = Dynamics((*own_equations, *[ZERO] * n_effects), model.outputs, lags, start_formulas)
        return dynamics, np.array(slots, np.int64)

    def stored(self) -> dict[str, Any]:
        """Its own start_formulas must have gone into the model."""
        return {
            name: getattr(self, name) for name in ("centres", "scatter", "loadings", "spreads", "additive")
        }

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Population:
        return cls(start_formulas=(ZERO,) * len(stored["centres"]), **stored)


def _bounds(model: Model, unknown: int) -> tuple[float, float]:
    if unknown >= len(model.constants):
        return -inf, inf
    return model.constants[unknown].low, model.constants[unknown].high


def _nearest_bound(low: float, high: float) -> float:
    """From which a log-normal value is measured."""
    return low if low > 0 else min(high, 0.0)


def _sum(*parts: Expr) -> Expr:
    """In the order given, so that constants keep theirs."""
    kept: Sequence[Expr] = [part for part in parts if part.form != "0"]
    return Expr(ADD, tuple(kept)) if len(kept) > 1 else kept[0] if kept else ZERO


def _inverse(expr: Expr) -> Expr:
    return Expr(POW, (expr, number(-1)))
