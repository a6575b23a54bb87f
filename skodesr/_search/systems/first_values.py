"""First values for the named constants and the unknown functions of a model that also has holes."""

from dataclasses import replace

import numpy as np

from skodesr._expressions.operators import HOLE
from skodesr._expressions.tree import ONE, ZERO, Expr, add, constant, mul, parameter
from skodesr._fitting.multistart import optima
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.rough import LOOSE
from skodesr._fitting.screening import integral_form
from skodesr._fitting.shooting import Shooting
from skodesr._model.constants import Constant
from skodesr._model.model import Model, Solution
from skodesr._search.budget import Budget
from skodesr._search.holes import flexible
from skodesr._search.library import Library, monomials
from skodesr._search.systems.search import cannot_integrate
from skodesr._search.systems.workspace import Workspace


def first_solution(workspace: Workspace, budget: Budget, rng: np.random.Generator) -> Solution:
    """Return the solution from which every plain start begins. If only whole equations are unknown, it is all 0."""
    model = workspace.model()
    if model.is_separable:
        return Solution((ZERO,) * len(model.holes))
    if workspace.first_solution is None:
        workspace.first_solution = _with_polynomials(workspace, budget, rng)
    return workspace.first_solution


def _with_polynomials(workspace: Workspace, budget: Budget, rng: np.random.Generator) -> Solution:
    """Seek the named constants while a polynomial stands in for each whole equation, and a line for each function."""
    model = workspace.model()
    rough = workspace.first_problem(LOOSE)
    polynomials = _polynomial_rates(workspace, rough)
    with_lines = _with_straight_functions(model, len(polynomials))
    start = workspace.start(
        rough, with_lines, Solution(tuple(polynomials), (1.0,) * len(with_lines.constants))
    )
    found = optima(rough, start, rng, budget.effort, lambda: budget.cut_short)
    if not found:
        raise cannot_integrate()

    best = found[0].fit
    fillings = list(best.fillings)
    coefficients = iter(best.solution.constants[len(model.constants) :])
    for hole in model.holes[len(polynomials) :]:
        n_arguments = len(hole.arguments)
        line = add(*[mul(constant(next(coefficients)), body) for body in monomials(n_arguments, 1)])
        fillings.append(flexible(line, n_arguments, workspace.settings.holes.flexible_degrees))
    completed = tuple(
        hole.rule.completed(filling) for hole, filling in zip(model.holes, fillings, strict=True)
    )
    return Solution(completed, best.solution.constants[: len(model.constants)])


def _polynomial_rates(workspace: Workspace, rough: Shooting) -> list[Expr]:
    """Return a polynomial for each whole equation. If all states are measured, the integral form fits them."""
    model = workspace.model()
    settings = workspace.settings
    wholes = [hole for hole in model.holes if hole.equation is not None]
    polynomials = [flexible(ZERO, len(hole.arguments), settings.holes.flexible_degrees) for hole in wholes]
    if not wholes or workspace.data.n_states > workspace.data.n_measured:
        return polynomials
    prior = workspace.pricing.prior(model).of_hole[0]
    library = Library.for_states(workspace.smoothed[0].variables, prior)
    regressions = integral_form(rough.with_process_noise(settings.systems.ladder[1]), model, library.span)
    return [fit_equation(regressions(k), polynomial)[0] for k, polynomial in enumerate(polynomials)]


def _with_straight_functions(model: Model, n_wholes: int) -> Model:
    """Return a model in which each unknown function is a line, whose coefficients are further named constants."""
    firsts = {}
    count = len(model.constants)
    for k in range(n_wholes, len(model.holes)):
        firsts[HOLE + k] = count
        count += 1 + len(model.holes[k].arguments)

    def straight(node: Expr) -> Expr:
        if node.op not in firsts:
            return node
        return add(*[mul(parameter(k), body) for k, body in enumerate((ONE, *node.args), firsts[node.op])])

    constants = (*model.constants, *[Constant("")] * (count - len(model.constants)))
    return replace(
        model, equations=model.rewritten(straight), constants=constants, holes=model.holes[:n_wholes]
    )
