"""Following a plan for one hole, from its table to the formulas that are proposed for it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from skodesr._data.arguments import some_of
from skodesr._expressions.tree import variables_of
from skodesr._search.plan import Row
from skodesr._search.tables.held_out import HeldOutCriterion
from skodesr._search.tables.hole import FormSearch, Formula, HoleRequest
from skodesr._search.tables.options import TableOptions
from skodesr._search.tables.shortlist import likely_laws, on_front

# A note names at most so many columns.
_NAMED_COLUMNS = 30


class HolePlan(NamedTuple):
    proposing: Sequence[Row]  # These rows are skipped if there is nothing to explain.
    finishing: Sequence[Row]


class Proposals(NamedTuple):
    """What the search of one hole has found."""

    formulas: list[Formula]  # The best comes first.
    notes: list[str]
    are_approximations: bool  # The best was chosen by its held-out error, and is no law.
    leave_noise: bool  # The closest law leaves white residuals.
    criterion: HeldOutCriterion


def propose_formulas(request: HoleRequest, options: TableOptions, plan: HolePlan) -> Proposals:
    search = FormSearch(request, options)
    if search.is_searchable:
        with search.budget.stoppable():
            search.follow(plan.proposing)
    search.follow(plan.finishing)

    settings = search.settings.tables
    formulas = search.approximations or likely_laws(search)
    return Proposals(
        formulas=on_front(formulas, request.table.head(settings.rows), settings.proposed),
        notes=list(_notes(search, formulas[0])),
        are_approximations=bool(search.approximations),
        leave_noise=search.leaves_noise,
        criterion=search.criterion,
    )


def _notes(search: FormSearch, best: Formula) -> Iterator[str]:
    names = search.request.hole.arguments
    idle, usable, searched = search.columns
    if idle:
        listed = some_of([names[column] for column in idle], _NAMED_COLUMNS)
        yield f"Columns that are constant or repeat another were left out: {listed}."
    if len(searched) < len(usable) and variables_of(best.equation).issubset(searched):
        listed = ", ".join(names[column] for column in searched)
        yield f"Only the {len(searched)} most relevant columns were searched: {listed}."
    most_constants = search.settings.forms.most_constants
    if best.equation.n_constants == most_constants:
        yield f"The search fits at most {most_constants} constants, and this formula has reached that limit."
    if search.context.rule.opposed(search.best.equation):
        yield "The data oppose a required sign, so that term's coefficient is held near 0."
