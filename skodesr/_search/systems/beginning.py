"""Where a search begins, if the integral form will not do."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._expressions.operators import HOLE
from skodesr._expressions.tree import (
    ONE,
    ZERO,
    Expr,
    add,
    constant,
    mul,
    parameter,
    split,
    terms_of,
    variable,
)
from skodesr._fitting.flows import first_fits
from skodesr._fitting.noise import Noise
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.screening import integral_form
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.stepping import FEW_GAPS, Steps
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Constant, Model, Solution
from skodesr._search.budget import Budget
from skodesr._search.holes import Offer, flexible
from skodesr._search.library import Library, monomials
from skodesr._search.prior import ModelPrior
from skodesr._search.settings import Systems
from skodesr._search.systems.costs import Weighing
from skodesr._search.systems.pool import Pool, cannot_integrate


def first_solution(
    model: Model,
    data: Dataset,
    path: Dataset,
    noise: Noise,
    prior: ModelPrior,
    budget: Budget,
    rng: np.random.Generator,
) -> Solution:
    """Polynomials stand in for the holes while the named constants are sought."""
    if model.is_separable:
        return Solution((ZERO,) * len(model.holes))
    n, whole = len(model.constants), sum(hole.equation is not None for hole in model.holes)
    plain = replace(model, likelihoods=(Likelihood(),) * data.n_measured)
    fillings = [flexible(ZERO, len(hole.arguments)) for hole in model.holes[:whole]]
    if whole and data.n_states == data.n_measured:
        shooting = Shooting(plain, data, path, noise, Systems.LADDER[1], Steps.least(data))
        problems = integral_form(shooting, Library.for_states(path.variables, prior.of_hole[0]).span)
        fillings = [fit_equation(problems(k), filling)[0] for k, filling in enumerate(fillings)]

    # A function begins as a straight line, whose coefficients are sought like named constants.
    firsts = np.cumsum([n, *(1 + len(hole.arguments) for hole in model.holes[whole:])]).tolist()

    def straight(node: Expr) -> Expr:
        if node.op < HOLE + whole:
            return node
        return add(
            *[
                mul(parameter(k), arg)
                for k, arg in enumerate((ONE, *node.args), firsts[node.op - HOLE - whole])
            ]
        )

    constants = (*model.constants, *[Constant("")] * (firsts[-1] - n))
    lines = replace(
        model, equations=model.rewritten(straight), constants=constants, holes=model.holes[:whole]
    )
    optima = first_fits(lines, data, tuple(fillings), rng, budget.effort, lambda: budget.cut_short)
    if not optima:
        raise cannot_integrate()
    fillings, values = list(optima[0][1].fillings), optima[0][1].solution.constants
    for first, hole in zip(firsts, model.holes[whole:], strict=False):
        bodies = monomials(len(hole.arguments), 1)
        line = add(*[mul(constant(value), body) for value, body in zip(values[first:], bodies, strict=False)])
        fillings.append(flexible(line, len(hole.arguments)))
    return Solution(
        tuple(hole.rule.completed(f) for hole, f in zip(model.holes, fillings, strict=True)), values[:n]
    )


def is_sparse(model: Model, data: Dataset) -> bool:
    """Whether runs have so few points that a smoother may miss their turns."""
    plain = model.is_separable and len(model.holes) == data.n_states <= Systems.SCATTERED_STATES
    return plain and np.median(np.diff(data.bounds)) <= Systems.SPARSE and data.steps.sum() <= 2 * FEW_GAPS


def scattered(
    shooting: Shooting,
    prior: ModelPrior,
    offers: Sequence[Sequence[Offer]],
    budget: Budget,
    rng: np.random.Generator,
) -> Pool:
    """Polynomial systems and offered ones, fitted from random constants up to as fast as the points can show."""
    model, data = shooting.model, shooting.data
    n, width = data.n_states, len(model.holes[0].arguments)
    linear, pool = monomials(width, 1), Pool(shooting, prior, (), Weighing(Systems.FIRST_FRACTION))
    families = [
        [linear] * n,
        [[mul(variable(i), body) for body in linear] for i in range(n)],
        [monomials(width, 2)] * n,
    ]
    families += [[monomials(width, 3)] * n] if width <= 2 else []
    fits: dict[int, tuple[float, Solution]] = {}
    kinds = [trial % len(families) for trial in range(budget.scaled(Systems.SCATTERED))]
    for _ in range(budget.scaled(Systems.SCATTERED) if all(offers) else 0):
        # Each state gets the terms of two offers, and mostly of likely ones.
        drawn = [[own[int(len(own) * rng.random() ** 2)].filling for _ in range(2)] for own in offers]
        families.append(
            [list({b.form: b for f in two for _, b in map(split, terms_of(f))}.values()) for two in drawn]
        )
        kinds.append(len(families) - 1)
    for k in kinds:
        budget.count()
        speed, bodies = (2.5 / data.step) ** rng.uniform(0.4, 1), families[k]
        sizes = [
            [speed * rng.normal() * (1 if k == 1 or j <= width else 0.1) for j in range(len(own))]
            for own in bodies
        ]
        fillings = tuple(
            hole.rule.completed(
                add(*[mul(constant(c), b) for c, b in zip(row, own, strict=True) if not hole.rule.bans(b)])
            )
            for hole, row, own in zip(model.holes, sizes, bodies, strict=True)
        )
        fit = shooting.fit(Solution(fillings), iterations=Systems.ITERATIONS)
        if (misfit := shooting.misfit(fit) + 1.5 * len(fit.solution.unknowns)) < fits.get(k, (np.inf,))[0]:
            fits[k] = misfit, fit.solution
    for _, solution in sorted(fits.values(), key=lambda pair: pair[0])[:8]:
        pool.enter(solution, ("search",) * n)
    # A full polynomial is dear, but its path is what the search needs.
    closest = min(
        pool.candidates.values(), key=lambda c: shooting.misfit(c.fit) + 1.5 * len(c.fit.solution.unknowns)
    )
    return pool.replaced([closest], pool.weighing)
