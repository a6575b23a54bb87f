"""From trials to an `Outcome`. A trial's cost is that of cost.py, with the misfit of its exact likelihood."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer, Doubt
from skodesr._estimators.final.care import Care
from skodesr._estimators.posterior import Posterior, concluded
from skodesr._estimators.systems.direct.fitter import DirectFitter, Trial
from skodesr._estimators.systems.listing import ALWAYS_LISTED, Ranker
from skodesr._estimators.systems.notes import on_lost_fit
from skodesr._estimators.systems.outcome import Outcome
from skodesr._estimators.systems.rests import refuse_open_totals
from skodesr._estimators.thresholds import Probabilities
from skodesr._fitting.noise import Noise
from skodesr._search.clock import Clock
from skodesr._search.evidence import digits_price
from skodesr._search.prior import Prior
from skodesr._search.systems.prices import Preferences
from skodesr._search.systems.search import cannot_integrate

_LISTED = 6  # So many of the search's own candidates are listed.
_LEAST_EFFECTIVE = 100  # However smooth the residuals are, they count as so many values.


class Ranked(NamedTuple):
    trial: Trial
    cost: float


def prior_for(trial: Trial, preferences: Preferences, n_arguments: int, share: float = 1.0) -> Prior:
    parsimony, operators, settings = preferences[:3]
    return Prior(np.ones(n_arguments), share * len(trial.residuals), parsimony, operators, settings)


def effective_share(residuals: Array) -> float:
    """Return the share of a series of residuals that counts as independent, 1 / (1 + 2 Σ ρ_k).

    The autocorrelations ρ_k are summed up to the first that chance explains.
    """
    count = len(residuals)
    spectrum = np.abs(np.fft.rfft(residuals, 2 * count)) ** 2
    covariances = np.fft.irfft(spectrum)[:count]
    correlations = covariances[1:] / (covariances[0] + 1e-300)
    is_clear = np.logical_and.accumulate(correlations > 2 / np.sqrt(count))
    return min(max(1 / (1 + 2 * float(correlations[is_clear].sum())), _LEAST_EFFECTIVE / count), 1.0)


def fitted_cost(trial: Trial, n_constants: int, share: float = 1.0) -> float:
    """Return the misfit, of which that effective `share` counts, and the Occam factor of so many constants."""
    unexplained = np.exp(np.log(np.clip(1 - np.array(trial.answer.findings.explained), 1e-12, 1.0)).mean())
    return share * trial.misfit + digits_price(n_constants, share * len(trial.residuals), float(unexplained))


def given_cost(trial: Trial, preferences: Preferences) -> float:
    count = trial.answer.n_unknowns
    return fitted_cost(trial, count) + prior_for(trial, preferences, 1).constants_price(count)


def finished_answers(
    fitter: DirectFitter, ranked: Sequence[Ranked], rank: Ranker, untried_odds: float
) -> list[Answer]:
    """Return the best trials and the user's own as finished answers, in the order of their costs."""
    ordered = sorted(ranked, key=lambda one: one.cost)
    trials = {}
    unlisted = []
    for place, (trial, cost) in enumerate(ordered):
        tempered = cost / Probabilities.TEMPERATURE
        if place < _LISTED or trial.answer.source == "given":
            trials[id(trial.answer.solution)] = trial._replace(answer=trial.answer._replace(cost=tempered))
        else:
            unlisted.append(tempered)
    drafts = rank(Posterior([trial.answer for trial in trials.values()], unlisted, untried_odds))

    answers: list[Answer] = []
    for draft, care in zip(drafts, Care.for_each(drafts, fitter.budget.effort), strict=True):
        if len(answers) < ALWAYS_LISTED or draft.source == "given" or fitter.budget.allows(-Clock.GRACE):
            trial = trials[id(draft.solution)]
            answer = fitter.finished(trial._replace(answer=draft), care)
            if answer is not None:
                answers.append(answer if trial.is_settled else answer.found(doubt=Doubt.UNSETTLED.value))
    return concluded(answers, was_searched=untried_odds > 0) if answers else []


def outcome_of(answers: list[Answer], fitter: DirectFitter) -> Outcome:
    if not answers:
        raise cannot_integrate("known: no solution")
    best = answers[0]
    layout = fitter.runs.layout_of(best.model)
    refuse_open_totals(best, fitter.data, layout)
    additive, linear, relative = np.transpose(best.findings.noise)
    return Outcome(
        answers=answers,
        data=fitter.data,
        noise=Noise(additive + linear * best.sizes[: len(linear)], relative),
        notes=[],
        alarms=[] if fitter.budget.cut_short else on_lost_fit(best, layout.outputs),
        skipped_latent_search=False,
    )
