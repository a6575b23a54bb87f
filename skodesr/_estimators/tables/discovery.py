"""From a model and a checked table to ranked answers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.duplicates import nearby
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.final.optima import further_starts
from skodesr._estimators.final.refining import refined_fit, reweighed
from skodesr._estimators.final.runaways import retreat
from skodesr._estimators.final.statement import Care, other_optima, stated, try_afresh
from skodesr._estimators.posterior import Posterior, agreement, concluded, likely, tolerance_of
from skodesr._estimators.tables.forecast import along, bends_on, values_of
from skodesr._estimators.tables.held_out import with_errors_of_targets
from skodesr._estimators.tables.shaping import within_shape
from skodesr._estimators.tables.study import TableStudy
from skodesr._estimators.tables.training import TrainingTable
from skodesr._estimators.thresholds import Final
from skodesr._estimators.verdicts import with_loose_constants
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import variables_of
from skodesr._fitting.curves import Curves
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.rows import Rows
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model, Solution
from skodesr._model.refinements import Refinements
from skodesr._search.budget import Budget
from skodesr._search.clock import Clock
from skodesr._search.pool import Candidate
from skodesr._search.tables.layouts import Layouts
from skodesr._search.tables.options import Design, TableOptions
from skodesr._search.tables.plan import WHOLE_MODEL
from skodesr._search.tables.search import Ranking, TableSearch, Undefined

# Answers are examined on about so many rows, and their bends on about so many of those.
_EXAMINED_ROWS = 3000
_BEND_ROWS = 100
# The notes say for at most so many columns where the likely answers agree.
_MOST_RANGES = 3
# A note names at most so many outliers.
_NAMED_OUTLIERS = 20


def discover(
    knowledge: Knowledge,
    table: TrainingTable,
    options: TableOptions,
    chooses_effects: bool,
    ranked: Callable[[Posterior], list[Answer]],
) -> tuple[list[Answer], list[str]]:
    """Return the answers in the order that `ranked` gives them, and notes on the search."""
    model = knowledge.model
    given = table.rows
    names = table.targets
    problem, places = _shuffled_problem(model, table, options.rng)
    design = _design(model, table, places)
    search = TableSearch(knowledge, problem, design, options, chooses_effects and problem.n_groups > 1)
    try:
        search.follow(WHOLE_MODEL)
    except Undefined as error:
        raise _cannot_evaluate(error.parameter, error.model, given) from None
    ranking = search.ranking
    if ranking is None:
        raise ValueError("The search was run without its comparison, so it has no answer.")

    outliers = np.array([one.outliers[places] & (places >= 0) for one in ranking.problem.weightings])
    drafts = ranked(_posterior(ranking, options.edit))
    drafts = [draft.found(outliers=tuple(outliers.sum(axis=1).tolist())) for draft in drafts]
    study = TableStudy(given, outliers, names, table.folds)
    answers = _answers(drafts, ranking, study, knowledge.refinements, options.budget)
    if not answers:
        raise ValueError(
            "known: at its best constants, the formula or its derivatives are undefined or overflow in some rows. "
            "Subtract an origin from any column that lies far from zero, such as a calendar year."
        )
    if design.shape is not None:
        answers = within_shape(answers, design.shape, table.variables, names)
    answers = concluded(answers, was_searched=bool(model.holes))
    if ranking.by_held_out_error:
        answers = [_as_approximation(answer, search) for answer in answers]
    return answers, [*_search_notes(search, len(names)), *_outlier_notes(outliers, names, table.index)]


def _design(model: Model, table: TrainingTable, places: Array) -> Design:
    """Return the design of a table whose rows have those `places` in the search."""
    folds = table.folds
    if folds.size:
        kept = np.flatnonzero(places >= 0)
        folds = folds[:, kept[np.argsort(places[kept])]]
    is_searched = bool(model.holes) and model.is_separable
    return Design(Layouts.of(table.rows.x), table.shape(is_searched), folds)


def _shuffled_problem(model: Model, table: TrainingTable, rng: np.random.Generator) -> tuple[Curves, Array]:
    """Return the problem with its rows in random order, and where each given row went, or -1 if it has no weight.

    In a plain regression equal rows are merged, so that a weight means the same as a repetition.
    """
    given = table.rows
    n_groups = int(given.groups.max()) + 1
    is_least_squares = all(one.is_gaussian and not one.absolute for one in model.likelihoods)
    has_plain_rows = not n_groups and not given.sides.size and not table.folds.size
    if model.holes and model.is_separable and is_least_squares and has_plain_rows:
        rows, places = given.shuffled(rng, True)
    else:
        rows, places = given.shuffled(np.random.default_rng(0), False)
    return Curves(model.likelihoods, rows, n_groups), places


def _cannot_evaluate(parameter: str, model: Model, given: Rows) -> ValueError:
    where = "some rows"
    if not model.holes:
        first = Guesses.for_table(model, given.x, given.y).first
        system, _ = model.assembled(Solution((), tuple(first.tolist())))
        undefined = np.flatnonzero(~np.isfinite(evaluate(system, given.x)).all(axis=0))
        if len(undefined):
            where = f"rows {some_of(undefined.tolist())}"
    return ValueError(
        f"{parameter}: the formula is undefined in {where}, whatever its constants. Check for a logarithm, a root or "
        "a division where a column is zero or negative."
    )


def _examined_columns(rows: Rows) -> Array:
    """Return the columns of at most a few thousand rows."""
    step = len(rows.weights) // _EXAMINED_ROWS + 1
    return np.ascontiguousarray(rows.x[:, ::step])


def _largest_group(rows: Rows) -> int:
    """Return the number of the group with the most rows, which is -1 in a table without groups."""
    return int(np.bincount(rows.groups + 1).argmax()) - 1


def _posterior(ranking: Ranking, was_edited: bool) -> Posterior:
    """Return the listed candidates as drafts of answers, with each function once."""
    rows = ranking.problem.rows
    drafts = [_draft(candidate, ranking, was_edited) for candidate in ranking.listed]
    probes = nearby(_examined_columns(rows))
    group = _largest_group(rows)
    predictions = [evaluate(_of_group(draft, group).system, probes) for draft in drafts]
    return Posterior.of(drafts, predictions, ranking.unlisted_costs, ranking.untried_odds)


def _draft(candidate: Candidate, ranking: Ranking, was_edited: bool) -> Answer:
    problem: Curves = candidate.problem
    fit = candidate.fit
    draft = Answer.draft(fit.model, fit.solution, candidate.cost, candidate.source(was_edited))
    if problem.n_groups:
        draft = draft._replace(population=fit.population, runs=fit.states[0].T)
    return draft.found(
        twin=fit.key == ranking.twin,
        may_widen=not any(likelihood.stated for likelihood in problem.likelihoods),
        noise=tuple((1.0, 0.0, weighting.floor**-2.0) for weighting in problem.weightings),
        likelihoods=tuple(likelihood.name for likelihood in problem.likelihoods),
    )


def _of_group(draft: Answer, group: int) -> Answer:
    """Return a draft with the constants of one group."""
    if draft.population is None:
        return draft
    (own_values,) = draft.own_values(draft.runs[[group]])
    return draft.with_unknowns(own_values)


def _answers(
    drafts: Sequence[Answer], ranking: Ranking, study: TableStudy, refinements: Refinements, budget: Budget
) -> list[Answer]:
    """Return each draft after its final fit, unless its values overflow there."""
    rows = ranking.problem.rows
    x = _examined_columns(rows)
    bend_points = x[:, :: x.shape[1] // _BEND_ROWS + 1]
    group = _largest_group(rows)
    # A draft holds the very solution of its candidate, which is how it finds the other optima that the search met.
    alternatives = {id(candidate.fit.solution): candidate.fit.alternatives for candidate in ranking.listed}
    answers = []
    losses = []
    for draft, care in zip(drafts, Care.for_each(drafts, budget.effort), strict=True):
        answer = plain = _finished(draft, study, care, alternatives[id(draft.solution)], budget)
        if plain is not None and not refinements.is_empty:
            answer = _refined(plain.found(remarks=draft.findings.remarks), refinements, study, care, budget)
        if plain is not None and answer is not None:
            losses.append(plain.log_likelihood - answer.log_likelihood)
            answer = with_loose_constants(answer, x)
            answers.append(answer.found(bent=bends_on(answer.of_group(group), bend_points)))
    if refinements.is_empty:
        return answers
    if not answers:
        raise ValueError("sigma: the formula must be above 0 in every row. Give its constants first guesses.")
    if ranking.by_held_out_error:
        return answers
    return sorted(reweighed(answers, np.array(losses)), key=lambda answer: answer.cost)


def _refined(
    answer: Answer, refinements: Refinements, study: TableStudy, care: Care, budget: Budget
) -> Answer | None:
    fit = refined_fit(answer, refinements, study, care, lambda: not budget.allows(-Clock.GRACE))
    return None if fit is None else with_errors_of_targets(stated(fit, care), fit, study)


def _finished(
    draft: Answer, study: TableStudy, care: Care, alternatives: Sequence[Array], budget: Budget
) -> Answer | None:
    fit = FinalFit(draft, study, lambda: not budget.allows(-Clock.GRACE))
    if not fit.begin(is_draft=True):
        return None
    fit.polish(care.tolerance, care.iterations)
    if not care.work:
        return with_errors_of_targets(stated(fit, care), fit, study)

    guesses = None
    if draft.source == "given" and draft.model.constants and not draft.model.holes:
        guesses = Guesses.for_table(draft.model, study.rows.x, study.rows.y)
        try_afresh(fit, care, _fresh_starts(guesses, budget.effort), lambda: fit.has_runaway)
    others = other_optima(fit, care, further_starts(draft, alternatives))
    if guesses is not None:
        retreat(fit, care, guesses.first)
    return with_errors_of_targets(stated(fit, care, others), fit, study)


def _fresh_starts(guesses: Guesses, effort: float) -> Iterator[Array]:
    yield guesses.first
    yield from guesses.draw(np.random.default_rng(0), round(Final.FRESH_STARTS * effort))


def _as_approximation(answer: Answer, search: TableSearch) -> Answer:
    """Return a formula as one that was ranked by held-out error. That gives no probability, and shows no law."""
    answer = answer._replace(probability=np.nan)
    if not answer.model.holes:
        return answer.found(
            doubt="the candidates were ranked by their held-out error, and others may fit as well"
        )
    if answer.findings.adequacy != Adequacy.NOISE:
        remark = "The formula was chosen by its held-out error."
        return answer.found(remarks=(*answer.findings.remarks, remark))
    if any(one.are_approximations and not one.leave_noise for one in search.proposals.values()):
        return answer.found(adequacy=Adequacy.NO_LAW.value)
    return answer.found(doubt="this formula was chosen by its held-out error, and others may fit as well")


def _search_notes(search: TableSearch, n_targets: int) -> Iterator[str]:
    """Yield the notes of the holes that are whole formulas."""
    for index, proposals in search.proposals.items():
        hole = search.model.holes[index]
        if hole.equation is not None:
            prefix = f"{hole.name}: " if n_targets > 1 else ""
            for note in proposals.notes:
                yield prefix + note


def _outlier_notes(outliers: Array, names: Sequence[str], labels: Any) -> Iterator[str]:
    for name, is_outlier in zip(names, outliers, strict=True):
        if is_outlier.any():
            which = some_of(labels[is_outlier].tolist(), _NAMED_OUTLIERS)
            yield f"{is_outlier.sum():,} outlier(s) of {quoted(name)} were left out of the fit: rows {which}."


def agreement_notes(answers: Sequence[Answer], rows: Rows, variables: Sequence[str]) -> Iterator[str]:
    """Yield a note on the range of each column over which the likely answers agree, for the largest group."""
    rivals = [answers[k] for k in likely(answers)]
    # Candidates that all leave a pattern may agree, and still be wrong together.
    if len(rivals) < 2 or answers[0].findings.adequacy != Adequacy.NOISE:
        return
    x = _examined_columns(rows)
    group = _largest_group(rows)
    used = sorted({k for answer in rivals for equation in answer.system for k in variables_of(equation)})
    for column in used[:_MOST_RANGES]:
        places, line = along(x.T, column)
        values = np.array([values_of(answer, line, np.full(len(line), group)) for answer in rivals])
        tolerance = tolerance_of(answers[0], values[0], np.ptp(rows.y, axis=1))
        stretch = agreement(places, values, tolerance, float(np.median(x[column])))
        name = quoted(variables[column])
        if stretch is None:
            yield f"The likely candidates differ by more than the noise even in the middle of the range of {name}."
        else:
            low, high = stretch
            yield (
                f"The likely candidates agree within the noise for {name} from {low:.3g} to {high:.3g}; "
                f"the data span {x[column].min():.3g} to {x[column].max():.3g}."
            )
