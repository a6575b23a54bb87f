"""The rows that begin an attempt on plain forms. Each fills the attempt's pool, and leaves a ladder to its moves."""

from functools import partial

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import ZERO, constant
from skodesr._fitting.fit import Fit
from skodesr._fitting.noise import Noise, noise_around
from skodesr._fitting.screening import integral_form
from skodesr._fitting.shooting import Shooting
from skodesr._fitting.stepping import FEW_GAPS, Steps
from skodesr._search.cost import Weighing
from skodesr._search.holes import Offer
from skodesr._search.pool import Pool
from skodesr._search.systems.attempt import PlainAttempt
from skodesr._search.systems.first_values import first_solution
from skodesr._search.systems.proposals import proposed
from skodesr._search.systems.screening import Shortlists, dearest_filling
from skodesr._search.systems.search import SystemSearch

_FEW_POINTS = 1000  # Below so many, the integral form can afford twice the least steps.


def searches_plain_forms(search: SystemSearch) -> bool:
    return not search.is_latent and bool(search.workspace.model().holes)


def has_no_attempt(search: SystemSearch) -> bool:
    return searches_plain_forms(search) and search.attempt is None


def is_sparse(search: SystemSearch) -> bool:
    """Say whether a small system's runs have so few points that a smoother may miss their turns."""
    systems = search.settings.systems
    model = search.workspace.model()
    data = search.workspace.data
    is_small = model.is_separable and len(model.holes) == data.n_states <= systems.sparse_states
    has_few_points = np.median(np.diff(data.bounds)) <= systems.sparse and data.steps.sum() <= 2 * FEW_GAPS
    return search.request.edits and is_small and bool(has_few_points)


def offer_seeds(search: SystemSearch) -> None:
    """Offer the equations of the guesses and of the best standard models to every screening."""
    for fit in search.seeds:
        equations = fit.model.written_out((), list(map(constant, fit.solution.constants)))
        for offers, hole in zip(search.offers, search.workspace.model().holes, strict=True):
            if hole.equation is not None:
                equation = equations[hole.equation]
                offers += [Offer(equation, "search"), Offer(expand(equation), "search")]


# A brief search, around plain sums or the network's forms.


def may_be_plain_sum(search: SystemSearch) -> bool:
    """Many a form leaves only noise in sparse runs, so there it takes a standard model to spare the network."""
    if not has_no_attempt(search) or not search.request.edits or has_many_states(search):
        return False
    return search.is_explained or not is_sparse(search)


def plain_sums(search: SystemSearch) -> None:
    """Search briefly, if the offers so far or plain sums of monomials are short and leave only noise."""
    search.run(search.new_plain_attempt(), partial(_if_short_and_close, search))


def _if_short_and_close(search: SystemSearch, attempt: PlainAttempt) -> None:
    systems = attempt.settings.systems
    usual_depth = attempt.screening.depth
    attempt.screening.depth = 0.0
    _from_integral_form(attempt)
    if not attempt.has_candidates:
        return
    is_close = attempt.tighten(systems.ladder[-1], systems.renewed) and attempt.is_adequate()
    best = attempt.pool.best
    if (
        is_close
        and best.problem.is_white(best.fit)
        and dearest_filling(attempt.screening.pricing, best.fit) < systems.short
    ):
        attempt.screening.depth = usual_depth * systems.short_share
        attempt.ladder = systems.ladder[-1:]
    else:
        attempt.give_up()


def wants_network(search: SystemSearch) -> bool:
    return has_no_attempt(search) and search.request.propose is not None and not search.is_explained


def network(search: SystemSearch) -> None:
    """Offer the network's forms to every later screening, and try a brief search with them."""
    workspace = search.workspace
    assert search.request.propose is not None
    path = workspace.smoothed[0]
    forms = proposed(
        search.request.propose, workspace.model(), workspace.data, path, search.budget, search.rng
    )
    search.offers = [[*new, *old] for new, old in zip(forms, search.offers, strict=True)]
    if any(forms) and search.request.edits and not has_many_states(search):
        plain_sums(search)


# The full search, from the integral form.


def integral(search: SystemSearch) -> None:
    search.run(search.new_plain_attempt(), _from_integral_form)


def first_path(attempt: PlainAttempt, raw: bool) -> tuple[Dataset, Noise]:
    """Return the smoothed runs and their noise, or the `raw` ones with a low noise.

    A smoother takes fast turns and sudden starts for noise, and very short segments need none.
    """
    path, noise = attempt.workspace.smoothed
    if not raw:
        return path, noise
    data = attempt.workspace.data
    variances = np.full(data.n_states, attempt.settings.systems.raw_noise)
    return data.with_states(np.where(np.isnan(data.x), path.x, data.x)), Noise(variances, variances.copy())


def _first_fit(attempt: PlainAttempt, problem: Shooting) -> Fit:
    workspace = attempt.workspace
    return workspace.start(problem, workspace.model(), first_solution(workspace, attempt.budget, attempt.rng))


def first_problem(
    attempt: PlainAttempt, path: Dataset, noise: Noise, process_noise: float, steps: Steps
) -> Shooting:
    """Return a problem whose steps suit the given equations too, with noise of the kinds that the user named."""
    workspace = attempt.workspace
    model = workspace.model()
    data = workspace.data
    if not model.is_separable or len(model.holes) < data.n_measured:
        rates = model.assembled(first_solution(workspace, attempt.budget, attempt.rng))[0]
        needed = Steps.enough([rates], path, noise, stiff=True)
        steps = needed if needed.implicit else Steps(np.maximum(steps.counts, needed.counts))
    is_stated = [likelihood.stated for likelihood in model.likelihoods]
    if any(is_stated):
        stated = noise_around(data, workspace.smoothed[0], model.likelihoods)
        noise = Noise(*np.where(np.resize(is_stated, data.n_states), stated, noise))
    return Shooting(model.likelihoods, data, path, noise, process_noise, steps)


def open_pool(attempt: PlainAttempt, problem: Shooting) -> Fit:
    """Make the attempt's pool, with the least fillings that the rules allow. Return the first solution as a start."""
    model = attempt.workspace.model()
    start = _first_fit(attempt, problem)
    pool = Pool(problem, attempt.screening.pricing, Weighing(attempt.settings.systems.integral_share))
    for fillings in model.completions((ZERO,) * len(model.holes)):
        pool.enter(start.with_fillings(fillings), tolerance=1e-3)
    if not model.is_separable:
        pool.enter(start)
    attempt.pool = pool
    return start


def _first_shortlists(attempt: PlainAttempt, problem: Shooting, start: Fit) -> Shortlists:
    """Screen the rates of measured states in the integral form, and any other hole around the first solution."""
    screening = attempt.screening
    model = start.model
    share = attempt.settings.systems.integral_share
    rates = [k for k, hole in enumerate(model.holes) if hole.equation in range(problem.data.n_measured)]
    others = [k for k in range(len(model.holes)) if k not in rates]
    lists: Shortlists = {}
    if rates:
        lists |= screening.shortlists(
            integral_form(problem, model, screening.libraries[0].span), rates, share, model
        )
    if others:
        fitted = start if model.is_separable else problem.fit(start)
        around = screening.around(problem, fitted if fitted.misfit < np.inf else start)
        lists |= screening.shortlists(around, others, share, model)
    return lists


def _from_integral_form(attempt: PlainAttempt, raw: bool = False) -> None:
    """Fill the pool with ever simpler choices among the first shortlists. A `raw` start is at the loosest rung."""
    systems = attempt.settings.systems
    data = attempt.workspace.data
    ladder = systems.ladder if raw else systems.ladder[1:]
    path, noise = first_path(attempt, raw)
    steps = Steps.least(data).times(2 if len(data.t) < _FEW_POINTS else 1)
    problem = first_problem(attempt, path, noise, ladder[0], steps)
    start = _first_fit(attempt, problem)
    attempt.screening.stock(start, path.variables)
    lists = _first_shortlists(attempt, problem, start)

    choices = [
        [min(lists[k], key=lambda found: found.cost + weight * found.price) for k in sorted(lists)]
        for weight in systems.price_weights
    ]
    fillings = [tuple(found.equation for found in choice) for choice in choices]
    steps = Steps.enough([start.with_fillings(own).system for own in fillings], path, noise)
    start = open_pool(attempt, first_problem(attempt, path, noise, ladder[0], steps))
    for own, choice in zip(fillings, choices, strict=True):
        attempt.pool.enter(start.with_fillings(own), tuple(found.source for found in choice))
    if attempt.has_candidates:
        attempt.try_one_by_one(lists)
    attempt.ladder = ladder


def least_fillings(search: SystemSearch) -> None:
    """Fit what is left if no other start had time."""

    def start(attempt: PlainAttempt) -> None:
        path, noise = attempt.workspace.smoothed
        steps = Steps.least(attempt.workspace.data)
        open_pool(attempt, first_problem(attempt, path, noise, attempt.settings.systems.ladder[1], steps))

    search.run(search.new_plain_attempt(), start)


# Polynomials first. Among many states some curve always fits by chance, and hides the plain term.


def has_many_states(search: SystemSearch) -> bool:
    has_many = search.workspace.data.n_states > search.settings.forms.few_variables
    requires_terms = any(hole.rule.required for hole in search.workspace.model().holes)
    return has_no_attempt(search) and has_many and not requires_terms


def polynomials(search: SystemSearch) -> None:
    search.run(search.new_plain_attempt(), _from_polynomials)


def _from_polynomials(attempt: PlainAttempt) -> None:
    """Search among polynomials alone, and then leave one rung with all blocks to the moves."""
    screening = attempt.screening
    pricing = screening.pricing
    screening.pricing = pricing.for_polynomials()
    try:
        _from_integral_form(attempt)
        if not attempt.has_candidates:
            return
        attempt.improve()
    finally:
        screening.pricing = pricing
        if attempt.has_candidates:
            attempt.pool.pricing = pricing
    screening.stock(attempt.pool.best.fit, attempt.workspace.smoothed[0].variables)
    attempt.ladder = (attempt.pool.problem.process_noise,)
    attempt.rung = 0
    attempt.least_gain = attempt.settings.loop.fast
    attempt.has_restarted = True


# A further attempt, where the first leaves more than low noise.


def wants_another_attempt(search: SystemSearch) -> bool:
    attempt = search.attempt
    if not searches_plain_forms(search) or not isinstance(attempt, PlainAttempt):
        return False
    if search.is_explained or not attempt.has_work_left:
        return False
    is_quiet = search.workspace.smoothed[1].variance(np.ones(1)).max() < search.settings.systems.quiet**2
    return not (is_quiet and attempt.is_adequate())


def raw_data(search: SystemSearch) -> None:
    search.run(search.new_plain_attempt(), partial(_from_integral_form, raw=True))
