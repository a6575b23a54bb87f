"""The parameter `conserve`, read into the weights of its totals and built into a model.

There are two ways to conserve a total. If the known rates in it hold only numbers, the model keeps the weights as its
`laws`, and conservation.py ties the constants of the fillings together. If such a rate holds a named constant or an
unknown function, nothing in a filling could cancel it, so the total is solved for the rate of one state instead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import linprog

from skodesr._compiled import Array
from skodesr._expressions.operators import HOLE, VARIABLE
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import (
    Expr,
    add,
    hole,
    holes_of,
    mul,
    number,
    parameters_of,
    split,
    terms_of,
    variables_of,
)
from skodesr._model.assembly import rewrite
from skodesr._model.model import Model
from skodesr._model.rules import Rule, coefficients
from skodesr._model.text import Names

# A weight or coefficient below this size is zero but for rounding.
_NEGLIGIBLE = 1e-9
# A required term counts as present if its coefficient has this size, relative to the largest known one.
_LEAST_REQUIRED = 1e-4


def read_laws(texts: Sequence[str], names: Names, states: Sequence[str], second_order: bool) -> Array:
    """Return the weights `(totals, states)` of the totals that the `texts` write down."""
    if texts and second_order:
        raise ValueError("totals can be conserved only with order=1.")
    laws = np.zeros((len(texts), len(states)))
    for row, text in enumerate(texts):
        total = Names(names.variables).read(text)
        for term in terms_of(expand(total)):
            weight, body = split(term)
            if body.op == VARIABLE and body.value < len(states):
                laws[row, int(body.value)] = weight.value
            elif body.form != "1":
                raise ValueError(
                    f"{text!r} is not a weighted sum of the states {list(states)}, such as 'A + 2*B'."
                )
        if not laws[row].any():
            raise ValueError(f"{text!r} holds no state.")
    return laws


def with_laws(model: Model, laws: Array, rules: Sequence[Rule], names: Names) -> Model:
    """Return a model that conserves the totals, in one of the two ways that the module's docstring describes."""
    if not len(laws):
        return model
    known_rates = {}
    for i, equation in enumerate(model.equations):
        if not model.is_whole(i) and laws[:, i].any():
            known_rates[i] = expand(equation)
    if any(parameters_of(rate) or holes_of(rate) for rate in known_rates.values()):
        return _solved_for_rates(model, laws, known_rates)

    for body in _unavoidable_terms(rules, known_rates):
        if not _can_cancel(body, rules, known_rates, laws):
            raise ValueError(
                f"conserve contradicts require, forbid or known: nothing can cancel the term {names.shown(body)}."
            )
    return replace(model, laws=laws)


def _unavoidable_terms(rules: Sequence[Rule], known_rates: Mapping[int, Expr]) -> list[Expr]:
    """Return the bodies of the terms that every solution holds, because they are required or known."""
    bodies = []
    for rule in rules:
        bodies += [body for _, body in rule.required]
    for rate in known_rates.values():
        for term in terms_of(rate):
            _, body = split(term)
            bodies.append(body)
    return bodies


def _can_cancel(body: Expr, rules: Sequence[Rule], known_rates: Mapping[int, Expr], laws: Array) -> bool:
    """Return whether a term can have coefficients, in the rates that may hold it, that cancel in every total."""
    signs = {}
    for i, rule in enumerate(rules):
        for sign, required in rule.required:
            if required.form == body.form:
                signs[i] = sign
    fixed = _fixed_coefficients(body, rules, known_rates)

    # A term that is required with either sign still must not vanish, so one of the two signs has to work.
    unsigned = [i for i, sign in signs.items() if sign == 0]
    if not unsigned:
        return _is_feasible(laws, fixed, signs)
    for i in unsigned:
        positive = signs | {i: 1}
        negative = signs | {i: -1}
        if not (_is_feasible(laws, fixed, positive) or _is_feasible(laws, fixed, negative)):
            return False
    return True


def _fixed_coefficients(
    body: Expr, rules: Sequence[Rule], known_rates: Mapping[int, Expr]
) -> dict[int, float]:
    """Return the coefficient of a term in each rate that is known or that bans it, relative to the largest."""
    known = {}
    for i, rate in known_rates.items():
        coefficient = coefficients(rate).get(body.form)
        if coefficient is not None:
            known[i] = coefficient.value
    largest = max(map(abs, known.values()), default=1.0)

    fixed = {}
    for i, rule in enumerate(rules):
        if i in known:
            fixed[i] = known[i] / largest
        elif i in known_rates or rule.bans(body):
            fixed[i] = 0.0
    return fixed


def _is_feasible(laws: Array, fixed: Mapping[int, float], signs: Mapping[int, int]) -> bool:
    """Return whether `laws @ c = 0` has a solution c with the `fixed` entries and the `signs`, by a linear program."""
    n_totals, n_states = laws.shape
    bounds: list[tuple[float | None, float | None]] = []
    for i in range(n_states):
        sign = signs.get(i, 0)
        if i in fixed:
            bounds.append((fixed[i], fixed[i]))
        elif sign > 0:
            bounds.append((_LEAST_REQUIRED, None))
        elif sign < 0:
            bounds.append((None, -_LEAST_REQUIRED))
        else:
            bounds.append((None, None))
    result = linprog(np.zeros(n_states), A_eq=laws, b_eq=np.zeros(n_totals), bounds=bounds)
    return bool(result.success)


def _solved_for_rates(model: Model, laws: Array, known_rates: Mapping[int, Expr]) -> Model:
    """Return the model in which each total gives the rate of one state, which then needs no search."""
    reduced, pivots = _row_reduced(laws, _solvable_states(model, known_rates))
    equations = list(model.equations)
    for row, weights in enumerate(reduced):
        terms = []
        for i in np.flatnonzero(np.abs(weights) > _NEGLIGIBLE):
            if i != pivots.get(row):
                terms.append(mul(number(-weights[i]), model.equations[i]))
        balance = add(*terms)
        if row in pivots:
            equations[pivots[row]] = balance
        elif not _vanishes(balance):
            raise ValueError(
                "conserve contradicts known: its equations do not cancel, and no state without require or forbid "
                "is left to balance them."
            )

    solved = set(pivots.values())
    kept = [k for k, one in enumerate(model.holes) if one.equation not in solved]
    return _with_only_holes(replace(model, equations=tuple(equations)), kept)


def _solvable_states(model: Model, known_rates: Mapping[int, Expr]) -> list[int]:
    """Return the states whose rates are wholly unknown and have no rule, with the best one to solve for first.

    A known flow mostly leaves a state that it mentions, so such states come first. Among equals, the last comes first.
    """
    mentioned: set[int] = set()
    for rate in known_rates.values():
        mentioned |= variables_of(rate)
    states = [one.equation for one in model.holes if one.equation is not None and one.rule == Rule()]
    return sorted(states, key=lambda i: (i not in mentioned, -i))


def _row_reduced(laws: Array, states: Sequence[int]) -> tuple[Array, dict[int, int]]:
    """Return the laws after Gauss-Jordan elimination, and each row's pivot: the first of `states` that it weighs."""
    reduced = laws / np.abs(laws).max(axis=1, keepdims=True)
    pivots = {}
    for row in range(len(reduced)):
        weighed = [i for i in states if abs(reduced[row, i]) > _NEGLIGIBLE]
        if not weighed:
            continue
        pivot = weighed[0]
        pivots[row] = pivot
        pivot_row = reduced[row] / reduced[row, pivot]
        reduced -= np.outer(reduced[:, pivot], pivot_row)
        reduced[row] = pivot_row
    return reduced, pivots


def _vanishes(expr: Expr) -> bool:
    """Return whether all terms of an expression cancel when it is multiplied out."""
    for term in terms_of(expand(expr)):
        coefficient, _ = split(term)
        if abs(coefficient.value) > _NEGLIGIBLE:
            return False
    return True


def _with_only_holes(model: Model, kept: list[int]) -> Model:
    """Return the model with the `kept` holes alone, numbered anew. Its equations must call no others."""

    def renumbered(node: Expr) -> Expr:
        if node.op >= HOLE:
            return hole(kept.index(node.op - HOLE), node.args)
        return node

    equations = tuple(rewrite(equation, renumbered) for equation in model.equations)
    return replace(model, equations=equations, holes=tuple(model.holes[k] for k in kept))
