"""From a model and a checked table to ranked answers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._data.limits import within_limits
from skodesr._estimators.answers import Answer
from skodesr._estimators.findings import source_of, with_findings
from skodesr._estimators.posterior import Posterior, agreement, distinct, likely, nearby
from skodesr._estimators.tables.forecast import along, bends_on, values_of
from skodesr._estimators.verdicts import with_loose_constants
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import variables_of
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.groups import Groups
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.rows import Rows
from skodesr._fitting.table_noise import Weighting
from skodesr._model.knowledge import Knowledge
from skodesr._model.likelihood import LIKELIHOODS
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
    merged = bool(model.holes) and model.is_separable and plain and not n_groups and not given.sides.size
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
    answers = [_answer(attempt, candidate, names, given, places) for candidate in listed]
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


def _answer(
    attempt: TableAttempt, candidate: Candidate, names: Sequence[str], given: Rows, places: Array
) -> Answer:
    """The `given` rows went to those `places`."""
    problem: Curves = candidate.problem
    fit, rows = problem.revived(candidate.fit), problem.rows
    independence, source = problem.independence(fit), source_of(candidate, attempt.search.edit)
    answer = Answer.of(
        fit.model, fit.solution, problem.uncertainty(fit, independence), candidate.cost, source
    )
    if problem.n_groups:
        own = links = np.tile(answer.covariance, (problem.n_groups, 1, 1))
        if len(fit.population.spreads):
            own, links = Groups(problem, fit).own_uncertainty(
                fit, answer.covariance, problem.widening(independence)
            )
        answer = answer._replace(
            population=fit.population, runs=fit.states[0].T, own_covariances=own, own_links=links
        )
    if len(kept := places[places >= 0]) > len(rows.weights):  # equal rows were merged
        apart = Curves(problem.likelihoods, given.taken(places >= 0))
        apart = apart.with_weightings(
            [Weighting(w.floor, w.sizes[kept], w.outliers[kept]) for w in problem.weightings]
        )
        answer = answer.with_likelihood(*apart.log_likelihood(apart.held(fit)))
    else:
        answer = answer.with_likelihood(*problem.log_likelihood(fit))
    answer = with_findings(answer, problem, fit, independence, names, np.ones(len(names)))
    if fit.model.holes and any(found.approximate and found.patterned for found in attempt.lists.values()):
        # However white, it is no law.
        answer = answer.found(fraction=min(independence, 0.99 * Verdicts.WHITE))
    answer, explained = answer.found(twin=fit.key == attempt.twin), []
    for y, mean, weighting in zip(
        rows.y, within_limits(fit.means, rows.y, rows.sides), problem.weightings, strict=True
    ):
        kept = ~weighting.outliers
        explained.append(_r2(y[kept], mean[kept], rows.weights[kept]) if kept.sum() > 1 else 1.0)
    return answer._replace(score=float(np.mean(explained))).found(explained=tuple(explained))


def _r2(y: Array, mean: Array, weights: Array) -> float:
    """As scikit-learn's, whose checks take longer than a small fit."""
    left, spread = weights @ (y - mean) ** 2, weights @ (y - weights @ y / weights.sum()) ** 2
    return float(1 - left / spread if spread else not left)


def refitted(answer: Answer, given: Rows) -> tuple[Curves, Fit, Array]:
    """As a fit to its rows again, under the noise that it had; and the directions in which its unknowns may move."""
    rows, findings = given.shuffled(np.random.default_rng(0), merged=False)[0], answer.findings
    kinds = findings.likelihoods or ("auto",) * len(rows.y)
    likelihoods = tuple(
        LIKELIHOODS[kind].of(y, bool(np.isfinite(sigma).any())).exact
        for kind, y, sigma in zip(kinds, rows.y, rows.sigma, strict=True)
    )
    problem = Curves(likelihoods, rows, len(answer.runs) if answer.population else 0)
    model = replace(answer.parametrised, likelihoods=likelihoods)
    fit = problem.start(model, Solution((), tuple(answer.solution.unknowns.tolist())))
    if answer.population is not None:
        fit = fit._replace(population=answer.population._replace(onsets=()), states=answer.runs.T[None])
    weightings, means = list(problem.weightings), problem.means(fit)
    for k, (additive, _, relative) in enumerate(findings.noise):
        if kinds[k] == "auto" and relative > 0:
            weightings[k] = weightings[k]._replace(floor=np.sqrt(additive / relative), sizes=means[k])
    problem = problem.with_weightings(weightings)
    fit = problem.scored(fit, means)[0]
    if fit.misfit < np.inf:
        if answer.population is not None and not any(likelihood.absolute for likelihood in likelihoods):
            fit = fit._replace(level=problem.count / problem.degrees_of_freedom(fit))
        problem = problem.with_outliers_judged(fit, suspecting=True) or problem
    return problem, problem.held(fit), np.eye(len(fit.unknowns))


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
