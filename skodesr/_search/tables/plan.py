"""The whole search for a table's model, as rows that are followed from the top.

`WHOLE_MODEL` is the search. All its rows but the last only propose forms, on any cheap score that suits them. The
last one refits the survivors and gives the costs that the user sees.

A *hole* is an unknown function of the model; in a plain regression it is the whole formula. The rows that fill the
holes make a table with one target of each, and search that by the plan `ONE_HOLE`.

To add a way of finding formulas, write a function that offers forms to `search.forms`, as those in starts.py do, and
list it in `ONE_HOLE`. Any row can be switched off by its name in `Settings.without`.
"""

from functools import partial

from skodesr._search.plan import Row
from skodesr._search.tables import (
    approximations,
    comparison,
    editing,
    filling,
    finishing,
    given,
    groups,
    origins,
    standard,
    starts,
    templates,
)
from skodesr._search.tables.proposing import HolePlan

# These two lines of edits see nothing of each other. So poor proposals cannot lead the search astray, and a second
# core can take one line.
WIDER_LINES = (
    Row("edits of more proposals", editing.edit_more_proposals, editing.has_given_origins),
    Row("edits of many forms", editing.edit_many_forms),
)

# The rows from here to `ONE_HOLE` take a `FormSearch`.
_SEEDS = Row("seeds", starts.offer_seeds)
_NETWORK = Row("network", starts.offer_network_forms, starts.has_network)
_PRODUCTS = Row("products", starts.offer_products, starts.is_inexact)
_FIRST_ROUND = (
    _PRODUCTS,
    Row("lattice", starts.offer_lattice_products, starts.has_few_rows),
    Row("waves", starts.offer_waves, starts.may_need_waves),
    Row("sums of monomials", starts.offer_monomial_sums, starts.is_open),
    Row("sums of blocks", starts.offer_block_sums, starts.is_open),
    Row("repeated curves", starts.offer_repeated_curves, starts.has_few_columns),
    Row("outer functions", starts.offer_outer_functions, starts.is_inexact),
    Row("edits", editing.edit_leaders, starts.is_open),
)
_WIDER_EDITS = Row("wider edits", partial(editing.widen, lines=WIDER_LINES), editing.is_unconvincing)
_LAST_EDITS = Row("last edits", finishing.edit_slightly, finishing.fits_constants)
_SNAPPING = Row("snapping", finishing.snap_leaders, finishing.has_time_to_snap, essential=True)

# These two rows search the table in other coordinates, each by a shorter plan.
_GROUPS = Row(
    "dimensionless groups",
    partial(groups.search_groups, rows=(_NETWORK, *_FIRST_ROUND, _WIDER_EDITS, _LAST_EDITS, _SNAPPING)),
    groups.has_groups,
)
_ORIGINS = Row(
    "origins",
    partial(origins.find_origins, quick=(_SEEDS, _PRODUCTS), thorough=(_SEEDS, *_FIRST_ROUND)),
    origins.may_have_lost_origins,
)

ONE_HOLE = HolePlan(
    proposing=(
        _SEEDS,
        _GROUPS,
        # If a standard model leaves only noise and a brief search does not beat it, the proposing ends here.
        Row("brief search", starts.challenge_rival, starts.has_strong_rival),
        _NETWORK,
        *_FIRST_ROUND,
        _ORIGINS,
        _WIDER_EDITS,
    ),
    finishing=(
        Row("straight line", finishing.offer_straight_line, finishing.was_cut_short, essential=True),
        Row("larger sample", finishing.move_to_larger_sample, finishing.fits_constants, essential=True),
        Row("no constants", finishing.drop_forms_with_constants, finishing.fits_no_constants, essential=True),
        Row("weak terms", finishing.offer_weak_terms, finishing.may_have_weak_terms),
        _LAST_EDITS,
        _SNAPPING,
        Row("approximations", approximations.offer_approximations, approximations.may_have_no_law),
    ),
)

# This plan takes milliseconds, and gives a form around which the noise can be judged.
_PRODUCTS_ALONE = HolePlan(proposing=(_PRODUCTS,), finishing=())

# The rows of this plan take a `TableSearch`.
WHOLE_MODEL = (
    Row("guesses", given.fit_guesses, essential=True),
    Row("given", given.fit_given_model, given.has_no_holes, essential=True),
    Row("standard curves first", standard.screen_curves, standard.has_curves_to_screen),
    Row("first weights", partial(filling.weigh_rows, plan=_PRODUCTS_ALONE), filling.may_weigh_rows),
    Row("fill", partial(filling.fill_holes, plan=ONE_HOLE), filling.has_holes, essential=True),
    Row("refill", partial(filling.refill_holes, plan=ONE_HOLE), filling.has_holes),
    Row("plain fillings", templates.simplify_fillings, templates.has_inner_holes),
    Row("standard models", standard.propose_models, standard.has_catalogue),
    Row("one more term", standard.propose_extensions, standard.may_extend),
    Row("comparison", comparison.compare, essential=True),
)
