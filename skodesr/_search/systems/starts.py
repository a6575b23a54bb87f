"""Where an attempt on alike runs begins. Each start fills the pool, and leaves a ladder to the moves."""

from dataclasses import replace
from functools import partial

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
from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import best_optimum, optima
from skodesr._fitting.noise import Noise, noise_around
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.rough import LOOSE
from skodesr._fitting.screening import integral_form
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._fitting.stepping import FEW_GAPS, Steps
from skodesr._model.model import Constant, Model, Solution
from skodesr._search.cost import Weighing
from skodesr._search.holes import flexible
from skodesr._search.library import Library, monomials
from skodesr._search.pool import Pool
from skodesr._search.standard import refitted_in_order
from skodesr._search.systems import moves
from skodesr._search.systems.attempt import Lists, SystemAttempt, cannot_integrate
from skodesr._search.systems.proposals import proposed


def given(attempt: SystemAttempt, model: Model | None = None) -> None:
    """A model without holes, by default the user's own, from many first values.

    A model that leaves a pattern may have other optima on whole runs than on short stretches, so it is tried on both.
    """
    models, budget = attempt.models, attempt.budget
    model = model or models.with_found(0)
    rough = models.rough(LOOSE)
    start = models.start(rough, model, Solution((), (1.0,) * len(model.constants)))
    fit_from = partial(
        best_optimum, start=start, rng=attempt.rng, effort=budget.effort, stop=lambda: budget.cut_short
    )
    if fitted := fit_from(rough):
        problem, fit = fitted
        if (
            not attempt.anchored
            and not budget.cut_short
            and problem.independence(fit) < attempt.settings.ranking.white
        ):
            other = fit_from(rough.with_process_noise(WHOLE_RUNS))
            problem, fit = other if other and other[1].misfit < fit.misfit - 0.5 else fitted
        problem, fit = refitted_in_order(rough, problem, fit, settles=True)
        attempt.pool = Pool(problem, attempt.pricing, Weighing())
        attempt.pool.keep(fit)
        attempt.settled = problem
        if attempt.anchored and (
            attempt.pricing.chooses_effects or fit.states.shape[1] > len(problem.counts)
        ):
            attempt.ladder, attempt.stalled = (WHOLE_RUNS,), attempt.settings.experiments.stalled


def _first_solution(attempt: SystemAttempt) -> Solution:
    """Polynomials stand in for the holes while the named constants are sought. All attempts share the result."""
    models, budget = attempt.models, attempt.budget
    model, data = models.with_found(0), models.data
    if model.is_separable:
        return Solution((ZERO,) * len(model.holes))
    if models.first_solution is not None:
        return models.first_solution
    n, whole = len(model.constants), sum(hole.equation is not None for hole in model.holes)
    rough, degrees = models.rough(LOOSE), attempt.settings.holes.flexible_degrees
    fillings = [flexible(ZERO, len(hole.arguments), degrees) for hole in model.holes[:whole]]
    if whole and data.n_states == data.n_measured:
        library = Library.for_states(models.smoothed[0].variables, attempt.prior.of_hole[0])
        problems = integral_form(
            rough.with_process_noise(attempt.settings.systems.ladder[1]), model, library.span
        )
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
    start = models.start(rough, lines, Solution(tuple(fillings), (1.0,) * len(constants)))
    if not (found := optima(rough, start, attempt.rng, budget.effort, lambda: budget.cut_short)):
        raise cannot_integrate()
    fillings, values = list(found[0][1].fillings), found[0][1].solution.constants
    for first, hole in zip(firsts, model.holes[whole:], strict=False):
        bodies = monomials(len(hole.arguments), 1)
        line = add(*[mul(constant(value), body) for value, body in zip(values[first:], bodies, strict=False)])
        fillings.append(flexible(line, len(hole.arguments), degrees))
    completed = (hole.rule.completed(filling) for hole, filling in zip(model.holes, fillings, strict=True))
    models.first_solution = Solution(tuple(completed), values[:n])
    return models.first_solution


def _shooting(
    attempt: SystemAttempt, path: Dataset, noise: Noise, process_noise: float, steps: Steps
) -> Shooting:
    """With steps that suit the given equations too, and noise of the kinds that the user named."""
    model, data = attempt.models.with_found(0), attempt.models.data
    if not model.is_separable or len(model.holes) < data.n_measured:
        needed = Steps.enough([model.assembled(_first_solution(attempt))[0]], path, noise, stiff=True)
        steps = needed if needed.implicit else Steps(np.maximum(steps.counts, needed.counts))
    if any(stated := [likelihood.stated for likelihood in model.likelihoods]):
        kinds = noise_around(data, attempt.models.smoothed[0], model.likelihoods)
        noise = Noise(*np.where(np.resize(stated, data.n_states), kinds, noise))
    return Shooting(model.likelihoods, data, path, noise, process_noise, steps)


def _first_pool(attempt: SystemAttempt, problem: Shooting) -> Fit:
    """With the least fillings that the rules allow. Returns the first solution as a start."""
    model = attempt.models.with_found(0)
    start = attempt.models.start(problem, model, _first_solution(attempt))
    pool = Pool(problem, attempt.pricing, Weighing(attempt.settings.systems.first_fraction))
    for fillings in model.completions((ZERO,) * len(model.holes)):
        pool.enter(start.with_fillings(fillings), tolerance=1e-3)
    if not model.is_separable:
        pool.enter(start)
    attempt.pool = pool
    return start


def least(attempt: SystemAttempt) -> None:
    """What is left if no other start had time."""
    (path, noise), data = attempt.models.smoothed, attempt.models.data
    _first_pool(
        attempt, _shooting(attempt, path, noise, attempt.settings.systems.ladder[1], Steps.least(data))
    )


def _path(attempt: SystemAttempt, raw: bool) -> tuple[Dataset, Noise]:
    """A smoother takes fast turns and sudden starts for noise, and very short segments need none."""
    (path, noise), data = attempt.models.smoothed, attempt.models.data
    if not raw:
        return path, noise
    noise = Noise(*np.full((2, data.n_states), attempt.settings.systems.raw_noise))
    return data.with_states(np.where(np.isnan(data.x), path.x, data.x)), noise


def integral(attempt: SystemAttempt, raw: bool = False, rung: int = 1) -> None:
    """From the integral form, where a hole is a measured state's rate, and else around the first solution."""
    systems, model, data = attempt.settings.systems, attempt.models.with_found(0), attempt.models.data
    path, noise = _path(attempt, raw)
    process_noise, share = systems.ladder[rung], systems.first_fraction
    problem = _shooting(
        attempt, path, noise, process_noise, Steps.least(data).times(2 if len(data.t) < 1000 else 1)
    )
    start = attempt.models.start(problem, model, _first_solution(attempt))
    attempt.stock(start, path.variables)
    plain = [k for k, hole in enumerate(model.holes) if hole.equation in range(data.n_measured)]
    lists: Lists = {}
    if plain:
        lists |= attempt.screen(integral_form(problem, model, attempt.libraries[0].span), share, None, plain)
    if others := [k for k in range(len(model.holes)) if k not in plain]:
        if not model.is_separable and (fitted := problem.fit(start)).misfit < np.inf:
            start = fitted
        lists |= attempt.screen(attempt.around(start, problem), share, None, others)
    choices = [
        [min(lists[k], key=lambda found: found.cost + weight * found.price) for k in sorted(lists)]
        for weight in systems.price_weights
    ]
    flows = [start.with_fillings(tuple(found.equation for found in choice)).system for choice in choices]
    start = _first_pool(
        attempt, _shooting(attempt, path, noise, process_noise, Steps.enough(flows, path, noise))
    )
    for choice in choices:
        fillings, sources = zip(*((found.equation, found.source) for found in choice), strict=True)
        attempt.pool.enter(start.with_fillings(fillings), sources)
    if attempt.has_pool:
        attempt.swap(lists)
    attempt.ladder = systems.ladder[rung:]


def ask_network(attempt: SystemAttempt) -> None:
    """Its forms join the offers of every later attempt."""
    task, models = attempt.task, attempt.models
    assert task.propose is not None
    forms = proposed(
        task.propose, models.with_found(0), models.data, models.smoothed[0], attempt.budget, attempt.rng
    )
    task.offers = [[*new, *old] for new, old in zip(forms, task.offers, strict=True)]


def quick(attempt: SystemAttempt) -> None:
    """If the offers so far, or plain sums, are short and leave only noise, a brief search is enough."""
    systems = attempt.settings.systems
    attempt.screening = 0.0
    integral(attempt)
    settled = attempt.has_pool and attempt.tighten(systems.ladder[-1]) and attempt.is_adequate()
    holes = range(len(attempt.libraries))
    if (
        settled
        and attempt.pool.weighing.share > systems.settled
        and max(map(attempt.price_of, holes)) < systems.short
    ):
        attempt.screening, attempt.ladder = systems.short_share, systems.ladder[-1:]
    else:
        attempt.note(2)
        attempt.pool.candidates.clear()


def polynomials(attempt: SystemAttempt, raw: bool = False, rung: int = 1) -> None:
    """At first these alone. Among many states some curve always fits by chance, and hides the plain term."""
    pricing = attempt.pricing
    if not may_be_polynomial(attempt):
        return integral(attempt, raw, rung)
    attempt.pricing = pricing.restricted(())
    try:
        integral(attempt, raw, rung)
        if not attempt.has_pool:
            return
        attempt.improve()
    finally:
        attempt.pricing = pricing
        if attempt.has_pool:
            attempt.pool.pricing = pricing
    attempt.stock(attempt.pool.best.fit, _path(attempt, raw)[0].variables)
    attempt.ladder, attempt.rung = (attempt.pool.problem.process_noise,), 0
    attempt.stalled, attempt.restarted = attempt.settings.loop.fast, True


def may_be_polynomial(attempt: SystemAttempt) -> bool:
    return not any(hole.rule.required for hole in attempt.models.with_found(0).holes)


def is_sparse(attempt: SystemAttempt) -> bool:
    """Whether runs have so few points that a smoother may miss their turns."""
    systems, model, data = attempt.settings.systems, attempt.models.with_found(0), attempt.models.data
    plain = model.is_separable and len(model.holes) == data.n_states <= systems.scattered_states
    few = np.median(np.diff(data.bounds)) <= systems.sparse and data.steps.sum() <= 2 * FEW_GAPS
    return attempt.task.edit and not attempt.anchored and plain and bool(few)


def scattered(attempt: SystemAttempt) -> None:
    """Polynomial systems and offered ones, fitted from random constants up to as fast as the points can show."""
    systems, model, data = attempt.settings.systems, attempt.models.with_found(0), attempt.models.data
    problem = _shooting(attempt, *_path(attempt, raw=True), systems.ladder[0], Steps.least(data))
    start, rng, offers = _first_pool(attempt, problem), attempt.rng, attempt.task.offers
    n, width, count = data.n_states, len(model.holes[0].arguments), attempt.budget.scaled(systems.scattered)
    linear = monomials(width, 1)
    families = [[linear] * n, [[mul(variable(i), body) for body in linear] for i in range(n)]]
    families += [[monomials(width, degree)] * n for degree in ((2, 3) if width <= 2 else (2,))]
    kinds = [trial % len(families) for trial in range(count)]
    for _ in range(count if offers and all(offers) else 0):
        # Each state gets the terms of two offers, and mostly of likely ones.
        drawn = [[own[int(len(own) * rng.random() ** 2)].filling for _ in range(2)] for own in offers]
        families.append(
            [list({b.form: b for f in two for _, b in map(split, terms_of(f))}.values()) for two in drawn]
        )
        kinds.append(len(families) - 1)

    def closeness(fit: Fit) -> float:
        """A full polynomial is dear, but its path is what the search needs."""
        return fit.misfit + 1.5 * len(fit.unknowns)

    fits: dict[int, Fit] = {}
    for k in kinds:
        attempt.budget.count()
        speed, fillings = (2.5 / data.step) ** rng.uniform(0.4, 1), []
        for hole, bodies in zip(model.holes, families[k], strict=True):
            sizes = [speed * rng.normal() * (1 if k == 1 or j <= width else 0.1) for j in range(len(bodies))]
            terms = [
                mul(constant(c), body)
                for c, body in zip(sizes, bodies, strict=True)
                if not hole.rule.bans(body)
            ]
            fillings.append(hole.rule.completed(add(*terms)))
        fit = problem.fit(start.with_fillings(tuple(fillings)), attempt.settings.loop.iterations)
        fits[k] = min(fits.get(k, fit), fit, key=closeness)
    for fit in sorted(fits.values(), key=closeness)[:8]:
        attempt.pool.enter(fit.unfitted())
    if attempt.has_pool:
        closest = min(attempt.pool.candidates.values(), key=lambda candidate: closeness(candidate.fit))
        attempt.pool.candidates = {closest.fit.key: closest}
        attempt.stock(closest.fit, problem.path(closest.fit).variables)
        moves.shoot_offers(attempt)
        moves.refill(attempt)
        attempt.ladder = systems.ladder[1:]
