"""A fit in the user's units, with each arbitrary scale fixed as a scientist would fix it.

Where a term leaves a hidden state and enters another, both get the same unit. Else one coefficient is 1, and
preferably that of a dose. Each convention is linear in the logarithms of the constants.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import CONSTANT
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    add,
    map_leaves,
    number,
    split,
    terms_of,
    variables_of,
    with_leaves,
)
from skodesr._fitting.fit import Fit
from skodesr._fitting.scales import symmetries_of
from skodesr._fitting.uncertainty import conversion
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population
from skodesr._model.symmetries import Symmetries


class Stated(NamedTuple):
    """The population's start_formulas have gone into the model."""

    model: Model
    solution: Solution
    population: Population
    arbitrary: Array  # (unknowns, scales): the directions of the scales that are left to the user
    sizes: Array  # by which the rescaled states and inputs are multiplied
    remarks: list[str]
    jacobian: Array  # of the stated unknowns by those of the fit


def stated(fit: Fit, sizes: Array, names: Sequence[str], doses: Sequence[int], with_jacobian: bool) -> Stated:
    """Its variables have those `sizes` and `names`. Effects need the Jacobian in any case."""
    given = fit.model.original
    assert given is not None
    n, count, holes = len(given.equations), len(given.holes), fit.model.holes
    units = [(hole.scales, hole.output) for hole in holes] + [(sizes.tolist(), size) for size in sizes[:n]]
    solution, jacobian = conversion(
        Solution(fit.parts, fit.solution.constants),
        lambda k, f: in_units(f, *units[k]),
        with_jacobian or bool(fit.population.loadings.size),
    )
    old, new, population = fit.unknowns, solution.unknowns, fit.population
    jacobian = np.nan_to_num(jacobian)
    moved = jacobian @ (population.loadings * np.where(population.additive, 1.0, old[:, None]))
    loadings = np.where(population.additive, moved, np.nan_to_num(moved / new[:, None]).round(4))
    population = population._replace(
        centres=population.centres * sizes[:n],
        scatter=population.scatter * sizes[:n],
        start_formulas=solution.fillings[count:],
        loadings=loadings,
    )
    fit = fit._replace(
        model=given,
        solution=solution._replace(fillings=solution.fillings[:count]),
        population=population,
    )
    sizes, remarks, ones = sizes.copy(), list[str](), list[int]()
    arbitrary = np.zeros((len(new), 0))
    hides = n > len(given.likelihoods) + len(given.velocities)
    if hides and (symmetries := symmetries_of(fit)).count:
        rules, remarks = _conventions(fit, symmetries, names, doses)
        inverse = np.linalg.pinv(rules @ symmetries.unknowns)
        logs = -inverse @ rules @ np.log(np.abs(new) + 1e-300)
        factors, scales = np.exp(symmetries.unknowns @ logs), np.exp(symmetries.states @ logs)
        shift = (new[:, None] * symmetries.unknowns) @ inverse @ (rules / np.where(new == 0, 1.0, new))
        jacobian = factors[:, None] * (np.eye(len(new)) - shift) @ jacobian
        arbitrary = (new * factors)[:, None] * symmetries.unknowns[:, ~rules.any(axis=1)]
        population = population._replace(
            scatter=population.scatter * scales,
            loadings=loadings * np.where(population.additive, factors[:, None], 1.0),
        )
        fit = fit._replace(population=population).with_unknowns(new * factors)
        sizes[:n] = sizes[:n] * scales
        ones = [int(rule.argmax()) for rule in rules if rule.sum() == 1 and not loadings[rule.argmax()].any()]

    values, named = fit.unknowns, len(given.constants)
    leaves = iter([number(np.sign(values[k])) if k in ones else None for k in range(named, len(values))])
    fillings = tuple(with_leaves(filling, leaves) for filling in fit.solution.fillings)
    kept = np.eye(len(values))[[k for k in range(len(fit.solution.unknowns)) if k not in ones]]
    start_formulas = {
        i: add(given.start_formulas.get(i, ZERO), _numeric(formula))
        for i, formula in enumerate(fit.population.start_formulas)
        if formula.form != "0" or i in given.start_formulas
    }
    population = fit.population._replace(start_formulas=(ZERO,) * n, loadings=kept @ fit.population.loadings)
    solution = fit.solution._replace(fillings=fillings)
    return Stated(
        replace(given, start_formulas=start_formulas),
        solution,
        population,
        kept @ arbitrary,
        sizes,
        remarks,
        kept @ jacobian,
    )


def _numeric(expr: Expr) -> Expr:
    return map_leaves(expr, lambda leaf: number(leaf.value) if leaf.op == CONSTANT else leaf)


def _conventions(
    fit: Fit, symmetries: Symmetries, names: Sequence[str], doses: Sequence[int]
) -> tuple[Array, list[str]]:
    """For each scale, weights on the logarithms of the unknowns whose sum shall be 0; and that in words.

    A scale that reaches a named constant is the user's to fix.
    """
    holes, values, basis = fit.model.holes, fit.unknowns, np.eye(len(fit.unknowns))
    terms = [
        (hole.equation, body, fit.places[k, body.form, 0])
        for k, hole in enumerate(holes)
        for _, body in map(split, terms_of(fit.parts[k]))
        if hole.equation is not None and (k, body.form, 0) in fit.places
    ]
    options = []
    for i, body, k in terms:
        rank = 0 if variables_of(body) & {*doses} else 2 + (i >= len(fit.model.likelihoods))
        text = f"{to_text(to_sympy(body, names))} has the coefficient 1 in {quoted(names[i])}'"
        options.append((rank + 4 * fit.population.loadings[k].any() + 0.1 * len(body.form), basis[k], text))
        for j, other, q in terms:
            if other.form == body.form != "1" and values[k] < 0 < values[q] and i in variables_of(body):
                text = f"the flow that leaves {quoted(names[i])} enters {quoted(names[j])} whole"
                options.append((1.0, basis[k] - basis[q], text))
    options.sort(key=lambda option: option[0])
    rules, remarks = np.zeros((symmetries.count, len(values))), []
    for g, powers in enumerate(symmetries.unknowns.T):
        name = quoted(names[int(np.argmax(symmetries.states[:, g] == 1))])
        if powers[: len(fit.model.constants)].any():
            remarks.append(f"The scale of {name} is arbitrary. Give its start in starts=, or fix a constant.")
            continue
        for _, rule, text in options:
            chosen = np.vstack([rules[:g], rule]) @ symmetries.unknowns
            if rule @ powers and np.linalg.matrix_rank(chosen) > np.linalg.matrix_rank(
                np.vstack([chosen[:-1], 0 * chosen[-1]])
            ):
                rules[g] = rule
                remarks.append(f"The scale of {name} is arbitrary, and was chosen so that {text}.")
                break
    return rules, remarks
