"""From a model and a checked table to ranked answers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Answer
from skodesr._estimators.findings import source_of, with_findings
from skodesr._estimators.posterior import Posterior, agreement, distinct, likely, nearby
from skodesr._estimators.tables.forecast import along, bends_on, values_of
from skodesr._estimators.verdicts import with_loose_constants
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import variables_of
from skodesr._fitting.curves import Curves, Rows
from skodesr._fitting.groups import Groups
from skodesr._fitting.guessing import Guesses
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model, Solution
from skodesr._search import loop
from skodesr._search.pool import Candidate
from skodesr._search.settings import Verdicts
from skodesr._search.tables.attempt import TableAttempt
from skodesr._search.tables.formulas import FormulaSearch
from skodesr._search.tables.plan import PLAN, Undefined

_MOST_RANGES = 3  # columns


def discover(
    knowledge: Knowledge,
    given: Rows,
    search: FormulaSearch,
    chooses_effects: bool,
    names: Sequence[str],
    labels: Any,
) -> tuple[Posterior, list[str]]:
    """The answers, and notes. The targets have those `names`, and the rows those `labels`."""
    model, n_groups = knowledge.model, int(given.groups.max()) + 1
    plain = all(likelihood.is_gaussian and not likelihood.absolute for likelihood in model.likelihoods)
    merged = bool(model.holes) and model.is_separable and plain and not n_groups
    rows, places = given.shuffled(search.rng if merged else np.random.default_rng(0), merged)
    problem = Curves(model.likelihoods, rows, n_groups)
    try:
        attempt = loop.search(
            TableAttempt(knowledge, problem, search, PLAN, chooses_effects and n_groups > 1)
        )
        if not attempt.has_pool or attempt.pool.problem.rows is not rows:
            raise Undefined("known", model)
    except Undefined as error:
        raise _cannot_evaluate(error.parameter, error.model, given) from None
    pool, notes = attempt.pool, list[str]()
    leaders = pool.ranked()[: attempt.settings.loop.listed] + pool.leaders(attempt.settings.loop.reported)
    keys = {attempt.twin, *(candidate.fit.key for candidate in leaders)}
    keys |= {c.fit.key for c in pool.ranked() if attempt.is_plain and c.fit.fillings}  # the whole front
    listed = [*(c for c in pool.ranked() if c.fit.key in keys), *attempt.guesses]
    answers = [_answer(attempt, candidate, names) for candidate in listed]
    x, largest = _shown_rows(rows)
    probes = nearby(x)
    answers = distinct(answers, [evaluate(answer.of_group(largest).system, probes) for answer in answers])
    answers = [with_loose_constants(answer, x) for answer in answers]
    answers = [a.found(bent=bends_on(a.of_group(largest), x[:, :: x.shape[1] // 100 + 1])) for a in answers]
    unlisted = [candidate.cost for key, candidate in pool.candidates.items() if key not in keys]
    for k, found in attempt.lists.items():
        if model.holes[k].equation is not None:
            notes += [f"{model.holes[k].name}: {note}" if len(names) > 1 else note for note in found.notes]
    for name, weighting in zip(names, pool.problem.weightings, strict=True):
        if (outliers := weighting.outliers[places] & (places >= 0)).any():
            which = some_of(labels[outliers].tolist(), 20)
            notes.append(
                f"{outliers.sum():,} outlier(s) of {quoted(name)} were left out of the fit: rows {which}."
            )
    return Posterior(answers, unlisted), notes


def _shown_rows(rows: Rows) -> tuple[Array, int]:
    """The columns of at most a few thousand, and the number of the largest group."""
    x = rows.x[:, :: len(rows.weights) // 3000 + 1]
    return np.ascontiguousarray(x), int(np.bincount(rows.groups + 1).argmax()) - 1


def _cannot_evaluate(parameter: str, model: Model, given: Rows) -> ValueError:
    rows = []
    if not model.holes:
        first = Guesses.of(model, given.x, np.sqrt((given.y**2).mean(axis=1))).first
        values = evaluate(model.assembled(Solution((), tuple(first.tolist())))[0], given.x)
        rows = np.flatnonzero(~np.isfinite(values).all(axis=0)).tolist()
    return ValueError(
        f"{parameter}: the formula is undefined in {f'rows {some_of(rows)}' if rows else 'some rows'}, whatever its "
        "constants. Check for a logarithm, a root or a division where a column is zero or negative."
    )


def _answer(attempt: TableAttempt, candidate: Candidate, names: Sequence[str]) -> Answer:
    problem: Curves = candidate.problem
    fit, rows = problem.revived(candidate.fit), problem.rows
    independence, source = problem.independence(fit), source_of(candidate, attempt.search.edit)
    answer = Answer.of(
        fit.model, fit.solution, problem.uncertainty(fit, independence), candidate.cost, source
    )
    if problem.n_groups:
        own = np.tile(answer.covariance, (problem.n_groups, 1, 1))
        if len(fit.population.spreads):
            solved = Groups(problem, fit).solved(fit)
            own = solved.level * solved.own
        answer = answer._replace(population=fit.population, runs=fit.states[0].T, own_covariances=own)
    answer = with_findings(answer, problem, fit, independence, names, np.ones(len(names)))
    if fit.model.holes and any(found.approximate and found.patterned for found in attempt.lists.values()):
        # However white, it is no law.
        answer = answer.found(fraction=min(independence, 0.99 * Verdicts.WHITE))
    answer, explained = answer.found(twin=fit.key == attempt.twin), []
    for y, mean, weighting in zip(rows.y, fit.means, problem.weightings, strict=True):
        kept = ~weighting.outliers
        explained.append(
            float(r2_score(y[kept], mean[kept], sample_weight=rows.weights[kept])) if kept.sum() > 1 else 1.0
        )
    return answer._replace(score=float(np.mean(explained))).found(explained=tuple(explained))


def agreement_notes(answers: Sequence[Answer], rows: Rows, variables: Sequence[str]) -> Iterator[str]:
    """Over what range of each column the likely answers agree, for the largest group."""
    if len(rivals := [answers[k] for k in likely(answers)]) < 2:
        return
    x, largest = _shown_rows(rows)
    used = sorted({k for answer in rivals for equation in answer.system for k in variables_of(equation)})
    deviations, share = Verdicts.AGREEMENT
    for k in used[:_MOST_RANGES]:
        places, line = along(x.T, k)
        values = np.array([values_of(answer, line, np.full(len(line), largest)) for answer in rivals])
        noise = [
            np.polyval(t[::-1], np.abs(v))
            for t, v in zip(answers[0].findings.noise, values[0].T, strict=True)
        ]
        tolerance = deviations * np.sqrt(np.transpose(noise)) + share * np.ptp(rows.y, axis=1)
        stretch = agreement(places, values, tolerance, float(np.median(x[k])))
        name, span = quoted(variables[k]), f"{x[k].min():.3g} to {x[k].max():.3g}"
        if stretch is None:
            yield f"The likely candidates differ by more than the noise even amid the data on {name}."
        else:
            yield (
                f"The likely candidates agree within the noise for {name} from {stretch[0]:.3g} to {stretch[1]:.3g}; "
                f"the data span {span}."
            )
