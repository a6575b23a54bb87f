"""What both searches do with standard models: order their constants, choose a family's parts, and add one term."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.symbolic import to_sympy, to_text
from skodesr._expressions.tree import ZERO, Expr, add, constants_of, hole, parameter, variable, with_leaves
from skodesr._fitting.effects import pooled_start
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import descended, settled
from skodesr._fitting.problem import Problem
from skodesr._fitting.regression import Regression
from skodesr._fitting.shooting import Shooting
from skodesr._model.catalogue.families import Family
from skodesr._model.catalogue.ordering import in_order, keeps_order
from skodesr._model.model import Constant, Hole, Model, Solution
from skodesr._search.budget import Budget
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.library import Library
from skodesr._search.prior import Context, Prior
from skodesr._search.selection import Selector

EXTENDED = " + 1 term"  # ends the name of a standard model with a discovered term
_AS_GOOD = 2.0  # nats, within which the data cannot tell two optima apart


def with_model(fit: Fit, model: Model, solution: Solution) -> Fit:
    """A start for another model of the same states. The first constants keep their effects."""
    old = fit.population.loadings
    loadings = np.zeros((len(solution.unknowns), old.shape[1]))
    loadings[: len(old)] = old[: len(loadings)]
    population = fit.population._replace(loadings=loadings)
    return fit._replace(model=model, solution=solution, population=population, misfit=np.inf)


def mirrored_start(problem: Problem, fit: Fit) -> Fit | None:
    """A start with a standard model's constants in their customary order. None if no mirror image is better."""
    ordered = in_order(fit.model, fit.solution.constants)
    if ordered == fit.solution.constants:
        return None
    return problem.start(fit.model, fit.solution._replace(constants=ordered))


def refitted_in_order(rough: Shooting, problem: Shooting, fit: Fit, settles: bool) -> tuple[Shooting, Fit]:
    """A system's fit, or its mirror image if that has the customary order and fits as well.

    The image has other hidden states, so it is fitted anew from the `rough` problem, and if it `settles` on whole runs.
    It can fit worse, where the runs do not start at rest or only some constants differ by run.
    """
    if (start := mirrored_start(rough, fit)) is None:
        return problem, fit
    if not fit.population.is_flat:
        start = pooled_start(rough, start.model, start.solution)
    other, image = descended(rough, start, np.inf, implicit=True)
    if settles and image.misfit < np.inf:
        other, image = settled(other, image)
    if image.misfit < fit.misfit + _AS_GOOD and keeps_order(image.model, image.solution.constants):
        return other, image
    return problem, fit


def _like(fit: Fit, given: Model) -> Model:
    """In the units of a fit."""
    return given.rescaled(fit.model.sizes, fit.model.time) if fit.model.original else given


def members(family: Family, problem: Problem, bare: Fit, prior: Prior, budget: Budget) -> list[Fit]:
    """The likeliest ones, from the fit of the member without parts.

    The model with all parts is linearised around the best member so far, and stepwise regression proposes the next.
    """
    first, everything = len(bare.unknowns), _like(bare, family.member(range(len(family.parts))))
    fits: dict[tuple[int, ...], Fit] = {(): bare}

    def price(count: int, unexplained: float) -> float:
        digits = -0.5 * count * math.log(min(max(unexplained, 1e-300), 1.0))
        return prior.parsimony * family.price(count) + prior.constants_price(count) + digits

    def cost(chosen: tuple[int, ...]) -> float:
        fit = fits[chosen]
        return fit.misfit + price(len(chosen), fit.unexplained.mean()) if fit.misfit < np.inf else np.inf

    best: tuple[int, ...] = ()
    for _ in range(budget.settings.standard.family_rounds):
        budget.count()
        fit, values = fits[best], np.zeros(len(everything.constants))
        if not fit.deviances.sum() > 0:
            break
        values[[*range(first), *(first + k for k in best)]] = fit.unknowns
        normal = problem.normal_equations(with_model(fit, everything, Solution((), tuple(values.tolist()))))
        error, spread = fit.deviances.sum(), fit.deviances.sum() / fit.unexplained.mean()
        subsets = _subsets(normal, values, error, everything.limits(())[:, 0], first, problem.count - 2)
        subsets.sort(key=lambda s: 0.5 * problem.count * math.log(s[2]) + price(len(s[0]), s[2] / spread))
        for chosen, solved, _ in subsets[: budget.settings.standard.members]:
            if chosen not in fits:
                start = with_model(
                    fit, _like(bare, family.member(chosen)), Solution((), tuple(solved.tolist()))
                )
                fits[chosen] = problem.fit(start)
        if (leader := min(fits, key=cost)) == best:
            break
        best = leader
    ranked = [chosen for chosen in sorted(fits, key=cost) if chosen and cost(chosen) < np.inf]
    return [fits[chosen] for chosen in ranked[: budget.settings.standard.members]]


def _subsets(
    normal: Array, values: Array, error: float, low: Array, first: int, most: int
) -> list[tuple[tuple[int, ...], Array, float]]:
    """The parts, constants and error of each step of a forward selection, and of the backward one that follows.

    With the normal equations G δ = g at the constants θ, a subset S leaves the error E + 2 gᵀθ + θᵀGθ - bᵀ G⁻¹ b, where
    b = g + Gθ on S. A subset that takes a constant below its bound is left out. The `first` are always in.
    """
    sizes = np.sqrt(np.abs(normal.diagonal()[:-1])) + 1e-150
    gram, theta = normal[:-1, :-1] / sizes / sizes[:, None], values * sizes
    right = normal[-1, :-1] / sizes + gram @ theta
    total, steps = error + 2 * right @ theta - theta @ gram @ theta, {}

    def best_of(options: list[tuple[int, ...]]) -> tuple[int, ...] | None:
        if not options or not options[0]:
            return None
        rows = np.hstack([np.tile(np.arange(first), (len(options), 1)), first + np.array(options)])
        blocks = gram[rows[:, :, None], rows[:, None]] + 1e-10 * np.eye(rows.shape[1])
        solved = np.linalg.solve(blocks, right[rows][..., None])[..., 0]
        errors = np.maximum(total - (solved * right[rows]).sum(axis=1), 1e-9 * error)
        errors[~((solved / sizes[rows] > low[rows]).all(axis=1) & np.isfinite(errors))] = np.inf
        if errors[k := int(errors.argmin())] == np.inf:
            return None
        steps[options[k]] = options[k], solved[k] / sizes[rows[k]], float(errors[k])
        return options[k]

    chosen: tuple[int, ...] = ()
    parts = range(len(sizes) - first)
    while len(chosen) + first < most and (
        wider := best_of([tuple(sorted((*chosen, k))) for k in parts if k not in chosen])
    ):
        chosen = wider
    while narrower := best_of([chosen[:k] + chosen[k + 1 :] for k in range(len(chosen))]):
        chosen = narrower
    return list(steps.values())


def with_hole(fit: Fit, equation: int, width: int) -> Fit:
    """With a function of the first `width` variables added to an equation. It is 0 so far."""
    given = fit.model.original or fit.model
    equations = list(given.equations)
    equations[equation] = add(equations[equation], hole(0, map(variable, range(width))))
    opened = replace(given, equations=tuple(equations), holes=(Hole("", ("",) * width),))
    return with_model(fit, _like(fit, opened), Solution((ZERO,), fit.solution.constants))


def single_terms(regression: Regression, library: Library, prior: Prior, budget: Budget) -> list[Found]:
    """The likeliest fillings of one term, and a plain one, since a curve may only be mending the linearisation."""
    count, search = budget.settings.standard.terms, EquationSearch(regression, prior, budget, Context())
    selector = Selector(regression, library, prior, Context())
    search.offer_all([*selector.sums(count, 1, plain=True), *selector.sums(2 * count, 1, plain=False)])
    search.offer_all(selector.curves([], 2 * count))
    ranked = search.ranked()
    plain = [found for found in ranked if found.equation.n_constants == 1][:1]
    return [found for rank, found in enumerate(ranked) if rank < count or any(found is one for one in plain)]


def with_term(fit: Fit, equation: int, term: Expr, price: float, names: Sequence[str]) -> Fit:
    """A start for a standard model plus a `term` in the user's units, whose constants become named ones.

    `price` is that of the term's structure, and `names` are those of the model's variables.
    """
    given = fit.model.original or fit.model
    n, constants = len(given.constants), list(given.constants)
    for row in range(n, n + term.n_constants):
        name = f"c{row}"
        while name in (*names, *(one.name for one in constants)):
            name += "_"
        constants.append(Constant(name))
    named = with_leaves(term, map(parameter, range(n, len(constants))))
    equations, texts = list(given.equations), list(given.label.texts)
    equations[equation] = add(equations[equation], named)
    shown = to_text(to_sympy(named, names, [one.name for one in constants]))
    texts[equation] = texts[equation] and f"{texts[equation]} + {shown}"
    label = given.label._replace(
        name=given.label.name + EXTENDED, price=given.label.price + price, texts=tuple(texts)
    )
    model = replace(given, equations=tuple(equations), constants=tuple(constants), label=label)
    return with_model(fit, _like(fit, model), Solution((), (*fit.solution.constants, *constants_of(term))))
