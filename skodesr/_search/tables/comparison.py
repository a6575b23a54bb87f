"""The one comparison of a table's candidates, from which all the costs come that the user sees.

1. The noise is judged on all rows, around the best candidate.
2. Every survivor is refitted to those rows, under the model of the noise that suits it best.
3. The rows count as fewer if even the closest candidate leaves a pattern. Counts get one dispersion for all.
4. A candidate costs minus the log of its posterior probability. Where no formula is a law, all candidates are scored
   by their held-out error instead.
5. The forms that nobody tried get their odds, from what the data say of the leader's relatives.
"""

from collections.abc import Iterator

import numpy as np

from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._search.clock import Clock
from skodesr._search.cost import cost
from skodesr._search.dispersion import with_shared_dispersions
from skodesr._search.edits import freed
from skodesr._search.pool import STANDARD, Candidate, Pool, Sources, losing_overflows
from skodesr._search.tables import noise
from skodesr._search.tables.fitter import PRECISE
from skodesr._search.tables.noise import NoiseModels
from skodesr._search.tables.search import Ranking, TableSearch, Undefined, is_exact, with_effective_share
from skodesr._search.untried import odds_of_relatives


def compare(search: TableSearch) -> None:
    pool = _refitted_survivors(search)
    guesses = list(_refitted_guesses(search, pool))
    pool = with_shared_dispersions(with_effective_share(pool, guesses), guesses)
    guesses = [
        one._replace(cost=cost(one.problem, one.fit, search.pricing, pool.weighing)) for one in guesses
    ]
    if search.model.holes:
        # A guess that breaks the user's shape is listed, but cannot win.
        guesses = [
            one._replace(cost=np.inf) if search.pricing.breaks_shape(one.problem, one.fit) else one
            for one in guesses
        ]
    by_held_out_error = any(proposals.are_approximations for proposals in search.proposals.values())
    twin = None
    if search.model.holes and not is_exact(pool.best.fit) and not search.budget.cut_short:
        if search.options.fit_constants and not by_held_out_error:
            twin = _enter_twin(search, pool)
        _polish_leaders(search, pool)

    ranked = pool.ranked()
    if by_held_out_error:
        ranked = sorted((_held_out(search, one) for one in ranked), key=lambda candidate: candidate.cost)
        guesses = [_held_out(search, guess) if guess.cost < np.inf else guess for guess in guesses]

    keys = _listed_keys(search, pool, ranked) | {twin}
    search.ranking = Ranking(
        problem=pool.problem,
        listed=[candidate for candidate in ranked if candidate.fit.key in keys] + guesses,
        unlisted_costs=[candidate.cost for candidate in ranked if candidate.fit.key not in keys],
        untried_odds=_untried_odds(search, pool, by_held_out_error),
        twin=twin,
        by_held_out_error=by_held_out_error,
    )


def _refitted_survivors(search: TableSearch) -> Pool[Curves]:
    """Return the pool of all survivors on all rows. If time is up, it holds only the first that can be fitted."""
    candidate, first_fit = _first_defined(search)
    problem, leader = noise.settled(search, first_fit)
    pool = Pool(problem, search.pricing, search.pool.weighing)
    pool.keep(search.fitter.compact(problem, leader), candidate.sources)
    if search.model.holes:
        noise_models = NoiseModels(search, problem, pool.weighing, leader)
        for start, sources in _survivors(search):
            if pool.candidates and not search.budget.allows(-Clock.GRACE):
                break
            noise_models.enter(pool, start, sources)
    if not pool.candidates:
        raise Undefined("known", search.model)
    return pool


def _first_defined(search: TableSearch) -> tuple[Candidate, Fit]:
    """Return the best candidate that has a value in every row, and its fit to all rows."""
    for candidate in search.pool.ranked():
        if candidate.problem is search.problem:
            return candidate, candidate.fit
        fit = search.fitter.refit(search.problem, candidate.fit)
        if fit.misfit < np.inf:
            return candidate, fit
    raise Undefined("known", search.model)


def _survivors(search: TableSearch) -> Iterator[tuple[Fit, Sources]]:
    """Yield each form that goes into the comparison, with the most promising first."""
    for candidate in search.survivors_of_pool():
        if candidate.fit.fillings:
            yield candidate.fit, candidate.sources
    # A standard model that has been fitted to the sample goes on from there.
    fitted = {leader.fit.model.key: leader.fit for leader in search.standard_leaders}
    for finalist in search.standard_finalists:
        yield fitted.get(finalist.model.key, finalist), STANDARD
    for extension in search.extensions:
        yield extension, STANDARD


def _enter_twin(search: TableSearch, pool: Pool[Curves]) -> object:
    """Enter the best form with its simple numbers set free, and return its key. Bands are drawn from that twin."""
    best = pool.best
    start = best.fit.with_fillings(tuple(map(freed, best.fit.fillings)))
    if start.key == best.fit.key:
        return None
    twin = search.fitter.fit(best.problem, start)
    pool.keep(search.fitter.compact(best.problem, twin), best.sources, best.problem)
    return twin.key


def _polish_leaders(search: TableSearch, pool: Pool[Curves]) -> None:
    """Fit the leaders to many digits, so that one function can be recognised in any spelling."""
    if search.fitter.is_long(pool.problem):
        return
    for leader in pool.ranked()[: search.settings.standard.probed]:
        with losing_overflows():
            pool.keep(leader.problem.fit(leader.fit, tolerance=PRECISE), leader.sources, leader.problem)


def _refitted_guesses(search: TableSearch, pool: Pool[Curves]) -> Iterator[Candidate]:
    """Yield each guess at the cost that it has on the pool's rows and with its weighing.

    The pool itself would drop a guess that repeats another or that a rule forbids, and the user is owed them all.
    """
    for k, guess in enumerate(search.guesses):
        fit = search.fitter.fit(pool.problem, guess, PRECISE)
        if fit.misfit == np.inf:
            raise Undefined(f"guesses[{k}]", guess.model)
        precise = Candidate(cost(pool.problem, fit, search.pricing, pool.weighing), fit, pool.problem, ())
        if not search.model.holes:
            yield precise
            continue
        under_best_noise = NoiseModels(search, pool.problem, pool.weighing, fit).best_fit(fit)
        yield min(precise, under_best_noise, key=lambda candidate: candidate.cost)


def _held_out(search: TableSearch, candidate: Candidate) -> Candidate:
    """Return the candidate with the held-out criterion as its cost, summed over the searched targets."""
    equations = candidate.fit.written_out
    total = 0.0
    for index, proposals in search.proposals.items():
        target = search.model.holes[index].equation
        assert target is not None
        total += proposals.criterion.cost(equations[target], is_customary=not candidate.fit.model.holes)
    return Candidate(total, candidate.fit, candidate.problem, candidate.sources)


def _untried_odds(search: TableSearch, pool: Pool[Curves], by_held_out_error: bool) -> float:
    """Return the odds that the truth is none of the forms in the pool. Without a search they are 0."""
    if not search.model.holes:
        return 0.0
    settings = search.settings.untried
    if search.budget.cut_short or by_held_out_error:
        return settings.unmeasured
    leader = pool.best
    problem = leader.problem.head(search.settings.tables.ranked_rows)
    fit = problem.with_means(leader.fit)
    points = problem.rows.x[:, : search.settings.tables.rows]
    # If the rows count as fewer, these first ones stand for all that count.
    share = min(pool.weighing.share * leader.problem.count / problem.count, 1.0)
    weighing = pool.weighing._replace(share=share)
    structure = search.pricing.structure_price(fit)
    return settings.of_tables * odds_of_relatives(problem, fit, points, weighing, structure, settings)


def _listed_keys(search: TableSearch, pool: Pool[Curves], ranked: list[Candidate]) -> set[object]:
    """Return the keys of the best candidates, and of those on the front of size against cost or error."""
    settings = search.settings.loop
    listed = [*ranked[: settings.listed], *pool.leaders(settings.reported)]
    if search.is_linear:
        listed += [candidate for candidate in ranked if candidate.fit.fillings]
    return {candidate.fit.key for candidate in listed}
