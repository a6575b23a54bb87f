"""From the costs of candidates to their probabilities, and what follows from those.

A candidate of cost c has the weight exp(-c). A standard model that trails the best one by d is taken to trail by
d / T, with a temperature T that simulation has calibrated. Candidates that were fitted and are not listed keep their
weight, so the probabilities of the listed ones sum to at most 1. Before all this, duplicates.py puts each function
into one row.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.duplicates import distinct as distinct
from skodesr._estimators.duplicates import nearby as nearby
from skodesr._estimators.thresholds import Verdicts


class Posterior(NamedTuple):
    """All candidates of a search."""

    answers: list[Answer]  # Those that are listed, sorted by cost.
    unlisted: list[float]  # The costs of the others.


def _is_plain_standard(answer: Answer) -> bool:
    """Return whether an answer is a standard model with no discovered term."""
    label = answer.model.label
    return bool(label.name) and not label.is_extended


def with_probabilities(
    answers: Sequence[Answer], unlisted: Sequence[float], temperature: float
) -> list[Answer]:
    """Return the answers with their probabilities, sorted by cost. `unlisted` are the costs of further candidates."""
    lowest = min(answer.cost for answer in answers)
    tempered = []
    for answer in answers:
        if _is_plain_standard(answer) and answer.cost > lowest:
            answer = answer._replace(cost=lowest + (answer.cost - lowest) / temperature)
        tempered.append(answer)
    tempered.sort(key=lambda answer: answer.cost)

    costs = [answer.cost for answer in tempered]
    probabilities = _probabilities(np.array([*costs, *unlisted]))
    return [answer._replace(probability=float(probabilities[row])) for row, answer in enumerate(tempered)]


def _probabilities(costs: Array) -> Array:
    """Return the normalised weights of those costs. If none is finite, the first gets all."""
    if np.isfinite(costs).any():
        return np.asarray(np.exp(-costs - logsumexp(-costs)))
    probabilities = np.zeros(len(costs))
    probabilities[0] = 1.0
    return probabilities


def likely(answers: Sequence[Answer]) -> list[int]:
    """Return the rows that are probable enough to count as rivals of each other."""
    highest = max(answer.probability for answer in answers)
    least = Verdicts.RIVAL * highest
    return [row for row, answer in enumerate(answers) if answer.probability >= least]


def mixture(answers: Sequence[Answer], size: int) -> list[tuple[Answer, int]]:
    """Return each answer from which some of a band's `size` draws come, with their number, in the order of the rows.

    A number that was taken for a simple one is not known to be exact. So the draws of the first answer go to its
    twin, the same form with that number free.
    """
    probabilities = np.array([answer.probability for answer in answers])
    is_standard = [_is_plain_standard(answer) for answer in answers]
    exponents = np.where(is_standard, 1.0, Verdicts.FLATTENING)
    weights = (probabilities / probabilities.max()) ** exponents

    twins = [row for row, answer in enumerate(answers) if answer.findings.twin]
    if twins and twins[0] > 0:
        weights[twins[0]] += weights[0]
        weights[0] = 0.0

    # The cumulative counts are rounded, so that the counts sum to the size.
    cumulative = size * np.cumsum([0, *weights]) / weights.sum()
    counts = np.diff(np.round(cumulative)).astype(int).tolist()
    return [(answer, count) for answer, count in zip(answers, counts, strict=True) if count]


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
