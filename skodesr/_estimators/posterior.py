"""From the costs of candidates to their probabilities, and what follows from those.

Every cost is divided by one temperature, and duplicates.py puts each function into one row. A candidate of the cost c
then has the weight exp(-c). Let W be the sum of the weights of all forms that were compared, listed or not, and ρ the
odds of those that nobody tried. A candidate has the probability

    exp(-c) / (W (1 + ρ))

So the odds of two candidates follow from their two costs alone. What the listed ones leave is the chance that none of
them is right. It grows if the best one leaves a pattern in its residuals.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from skodesr._compiled import Array
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.duplicates import distinct
from skodesr._estimators.thresholds import Probabilities, Verdicts

# These are the chances that a listed form may be right at all, if the residuals of the best one say something.
_CHANCES: dict[str, float] = {
    Adequacy.PATTERN: Probabilities.DESPITE_PATTERN,
    Adequacy.EXCESS: Probabilities.DESPITE_PATTERN,
    Adequacy.STRETCHES: Probabilities.DESPITE_PATTERN,
    Adequacy.TOO_FEW: Probabilities.DESPITE_PATTERN,
    Adequacy.LOST: Probabilities.DESPITE_LOSS,
}


class Posterior(NamedTuple):
    """All candidates of a search."""

    answers: list[Answer]  # Those that are listed, sorted by cost.
    unlisted: list[float]  # The costs of the others.
    # These are the odds of the forms that nobody tried. They are 0 if the user gave all candidates.
    untried_odds: float

    @classmethod
    def of(
        cls,
        drafts: Sequence[Answer],
        predictions: Sequence[Array],
        unlisted: Sequence[float],
        untried_odds: float,
    ) -> "Posterior":
        """Return the posterior for a comparison's costs. `predictions` are the drafts' at some points near the data."""
        temperature = Probabilities.TEMPERATURE
        tempered = [draft._replace(cost=draft.cost / temperature) for draft in drafts]
        return cls(distinct(tempered, predictions), [cost / temperature for cost in unlisted], untried_odds)

    def with_probabilities(self) -> list[Answer]:
        """Return the listed answers with their probabilities."""
        costs = np.array([*(answer.cost for answer in self.answers), *self.unlisted])
        probabilities = _normalised_weights(costs) / (1 + self.untried_odds)
        return [
            answer._replace(probability=float(probabilities[row])) for row, answer in enumerate(self.answers)
        ]


def _normalised_weights(costs: Array) -> Array:
    """Return the weights of those costs, which sum to 1. If no cost is finite, the first gets all."""
    if np.isfinite(costs).any():
        return np.asarray(np.exp(-costs - logsumexp(-costs)))
    weights = np.zeros(len(costs))
    weights[0] = 1.0
    return weights


def concluded(answers: Sequence[Answer], was_searched: bool) -> list[Answer]:
    """Return finished answers with their final probabilities, and with their shares of a band's draws.

    The untried forms resemble those that were tried and fit as well, whatever those cost. So such candidates stand in
    for them, each in proportion to its likelihood up to that of the first, if the data determine its constants.
    With more constants it is easy to fit as well, so each one beyond those of the first costs a nat, as in the AIC.
    """
    if not was_searched:
        return [answer._replace(own_share=answer.probability) for answer in answers]
    first = answers[0]
    chance = _CHANCES.get(first.findings.adequacy, 1.0)
    probabilities = chance * np.array([answer.probability for answer in answers])
    gains = np.array([answer.log_likelihood - first.log_likelihood for answer in answers])
    n_further = np.array([max(len(answer.errors) - len(first.errors), 0) for answer in answers])
    likeness = np.nan_to_num(np.exp(np.minimum(gains, 0.0) - n_further)) * (probabilities > 0)
    likeness *= [_has_firm_constants(answer) for answer in answers]
    likeness[0] = 1.0
    stand_in_shares = max(1 - probabilities.sum(), 0.0) * likeness / likeness.sum()
    return [
        answer._replace(probability=probability, own_share=probability, stand_in_share=stand_in_share)
        for answer, probability, stand_in_share in zip(
            answers, probabilities.tolist(), stand_in_shares.tolist(), strict=True
        )
    ]


def _has_firm_constants(answer: Answer) -> bool:
    """Return whether the data determine all of an answer's constants. If not, its draws may leave the data."""
    return bool(np.isfinite(answer.errors).all()) and not answer.findings.loose


def chance_of_none(answers: Sequence[Answer]) -> float:
    """Return the probability that no listed candidate is right. It is 0 if the user gave them all."""
    return sum(answer.stand_in_share for answer in answers)


def likely(answers: Sequence[Answer]) -> list[int]:
    """Return the rows that are probable enough to count as rivals of each other."""
    # An approximation has no probability, but its share of the draws follows from its cost in the same way.
    weights = [answer.own_share if np.isnan(answer.probability) else answer.probability for answer in answers]
    least = Verdicts.RIVAL * max(weights)
    return [row for row, weight in enumerate(weights) if weight >= least]


def mixture(answers: Sequence[Answer], size: int) -> list[tuple[Answer, int]]:
    """Return each answer from which some of a band's `size` draws come, with their number.

    A number that was taken for a simple one is not known to be exact. So the draws of the first answer go to its
    twin, the same form with that number free. The stand-ins for untried forms come last, with wider errors.
    """
    shares = np.array([[answer.own_share, answer.stand_in_share] for answer in answers])
    twins = [row for row, answer in enumerate(answers) if answer.findings.twin]
    if twins and twins[0] > 0:
        shares[twins[0]] += shares[0]
        shares[0] = 0.0

    forms = [*answers, *(answer.widened(Probabilities.WIDENING) for answer in answers)]
    # The cumulative counts are rounded, so that the counts sum to the size.
    cumulative = size * np.cumsum([0, *shares.T.ravel()]) / shares.sum()
    counts = np.diff(np.round(cumulative)).astype(int).tolist()
    return [(form, count) for form, count in zip(forms, counts, strict=True) if count]


def tolerance_of(answer: Answer, means: Array, ranges: Array) -> Array:
    """Return how far a rival may lie from an answer's `means` `(places, columns)`, and still agree with them.

    `ranges` are those of the measured columns.
    """
    n_deviations, share_of_range = Verdicts.AGREEMENT
    variances = [answer.findings.variance(k, column) for k, column in enumerate(means.T)]
    return np.asarray(n_deviations * np.sqrt(np.transpose(variances)) + share_of_range * ranges)


def agreement(
    places: Array, predictions: Array, tolerance: Array, inside: float
) -> tuple[float, float] | None:
    """Return the stretch of the sorted `places` on which all predictions stay near the first.

    The stretch holds the place `inside` the data, and is None if they disagree even there. `predictions` are
    `(rivals, places, outputs)`.
    """
    is_near = np.abs(predictions - predictions[0]) <= tolerance
    agree = is_near.all(axis=(0, 2))
    middle = int(np.abs(places - inside).argmin())
    if not agree[middle]:
        return None
    disagreeing = np.flatnonzero(~agree)
    last_before = disagreeing[disagreeing < middle].max(initial=-1)
    first_after = disagreeing[disagreeing > middle].min(initial=len(places))
    return float(places[last_before + 1]), float(places[first_after - 1])
