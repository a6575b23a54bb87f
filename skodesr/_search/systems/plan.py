"""The whole search for a system, as tables of rows. search.py has the state that they work on.

Every row but the last only proposes forms. The search begins among *plain* forms, in which every state is measured and
all runs have the same constants, unless the user's model rules those out. If no plain form leaves only noise, it goes
on to *latent* forms, with hidden states or with constants that differ by run.
"""

from skodesr._search.plan import Row
from skodesr._search.systems import (
    comparison,
    extensions,
    given,
    lags,
    moves,
    outliers,
    random_systems,
    simpler,
    standard,
    starts,
    totals,
)
from skodesr._search.systems.latent import moves as latent_moves
from skodesr._search.systems.latent import starts as latent_starts
from skodesr._search.systems.search import Plan, SystemSearch

PROPOSALS = (
    # Whole models.
    Row("guesses", given.fit_guesses, essential=True),
    Row("given", given.fit_known, given.is_given, essential=True),
    Row("standard models", standard.shelve_best, standard.has_catalogue),
    # Plain forms. The first start that finds any ends this group.
    Row("seeds", starts.offer_seeds, starts.searches_plain_forms),
    Row("plain sums", starts.plain_sums, starts.may_be_plain_sum),
    Row("network", starts.network, starts.wants_network),
    Row("polynomials", starts.polynomials, starts.has_many_states),
    Row("integral form", starts.integral, starts.has_no_attempt),
    Row("least fillings", starts.least_fillings, starts.has_no_attempt, essential=True),
    # Further attempts at plain forms.
    Row("random systems", random_systems.search_from_random_systems, random_systems.is_wanted),
    Row("raw data", starts.raw_data, starts.wants_another_attempt),
    Row("outliers", outliers.search_without_outliers, outliers.has_searched),
    # Latent forms.
    Row("plainest rates", latent_starts.plainest_rates, latent_starts.has_no_attempt, essential=True),
    Row("runs that differ", latent_starts.from_plain_forms, latent_starts.may_be_latent, essential=True),
    Row("hidden state", latent_starts.another_state, latent_starts.wants_first_state),
    Row("second hidden state", latent_starts.another_state, latent_starts.wants_second_state),
    Row("plain data", SystemSearch.come_back, latent_starts.has_better_plain_data, essential=True),
    Row("outliers", outliers.search_without_outliers, latent_starts.leads_with_latent_form),
    # Variants of the leaders.
    Row("totals", totals.conserve, totals.has_totals, essential=True),
    Row("one more term", extensions.one_more_term, extensions.may_gain_a_term),
    Row("lag", lags.try_lags, lags.may_lag),
    Row("search with the lag", lags.search_with_lag, lags.has_found_lag),
    Row("simpler forms", simpler.prune_under_discrepancy, simpler.may_fit_discrepancy),
)

PLAIN_MOVES = (
    Row("refill", moves.refill),
    Row("restart", moves.restart, moves.wants_restart),
)

PLAIN_CLOSING = (
    Row("whole runs", moves.to_whole_runs, essential=True),
    Row("prune", moves.prune, moves.may_edit),
)

LATENT_MOVES = (
    Row("terms and effects", latent_moves.explore, latent_moves.is_on_whole_runs),
    Row("latent refill", latent_moves.refill, latent_moves.wants_refill),
)

COMPARISON = (Row("comparison", comparison.compare, comparison.has_proposals, essential=True),)

PLAN = Plan(PROPOSALS, PLAIN_MOVES, PLAIN_CLOSING, LATENT_MOVES, COMPARISON)
