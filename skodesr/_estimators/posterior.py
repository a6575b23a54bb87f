"""From costs to probabilities, with each function in one row.

A candidate of cost c has the weight exp(-c). A standard model that trails the best one by d is taken to trail by
d / T, with a temperature T that simulation has calibrated. A function that the catalogue and the grammar both give has
the sum of their weights. Candidates that were fitted and are not listed keep their share, so the listed ones sum to
at most 1.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._expressions.rewriting import expand, tidy
from skodesr._expressions.tree import forms_of
from skodesr._search.edits import loosen
from skodesr._search.settings import Verdicts
from skodesr._search.standard import EXTENDED

# Relative gaps within which two candidates are one function: if they have the same terms; if they have as many
# constants, or a standard model has gone to a limit; and in any case.
_SAME_TERMS, _SAME_FIT, _SAME_VALUES = 0.1, 2e-3, 1e-7


class Posterior(NamedTuple):
    answers: list[Answer]  # by cost
    unlisted: list[float]  # the costs of further candidates


def nearby(points: Array) -> Array:
    """Points around the data `(variables, points)`, where a user would trust a model next. Signs are kept."""
    rng = np.random.default_rng(0)
    chosen = points[:, rng.integers(points.shape[1], size=Verdicts.PROBES)]
    width = np.ptp(points, axis=1)[:, None]
    moved = chosen + Verdicts.REACH * width * rng.standard_normal(chosen.shape)
    low, high = points.min(axis=1)[:, None], points.max(axis=1)[:, None]
    moved = np.where(low >= -0.02 * width, np.maximum(moved, 0.5 * np.abs(chosen)), moved)
    return np.where(high <= 0, np.minimum(moved, 0.5 * chosen), moved)


def _gap(a: Array, b: Array) -> float:
    """Between predictions `(outputs, points)`: a relative difference that most points stay within."""
    usable = (
        np.isfinite(a).all(axis=0) & np.isfinite(b).all(axis=0) if a.shape == b.shape else np.zeros(0, bool)
    )
    if not usable.any():
        return np.inf
    a, b = a[:, usable], b[:, usable]
    sizes, last = np.abs(a), a.shape[1] - 1
    sizes += Verdicts.SMALL * np.sort(sizes)[:, last // 2, None] + 1e-300
    return float(np.sort(np.abs(a - b) / sizes)[:, round(Verdicts.QUANTILE * last)].max())


def _terms(answer: Answer) -> tuple[str, ...]:
    return forms_of(tuple(loosen(tidy(loosen(expand(equation)), pivot=-1)) for equation in answer.system))


def _size(answer: Answer) -> tuple[int, int]:
    return len(answer.errors), 0 if answer.population is None else len(answer.population.spreads)


def _is_same(a: Answer, b: Answer, gap: float) -> bool:
    if len(a.model.equations) != len(b.model.equations) or gap > _SAME_TERMS:
        return False
    if _size(a) == _size(b):
        return gap < _SAME_FIT or _terms(a) == _terms(b)
    return gap < (_SAME_FIT if max(a, b, key=_size).source == "standard" else _SAME_VALUES)


def _merged(group: Sequence[Answer]) -> Answer:
    """The user's own spelling, or else the catalogue's unless that has idle constants. `group` is sorted by cost."""
    costs: dict[str, float] = {}
    for answer in group:
        costs.setdefault(answer.model.label.name, answer.cost)
    named = [answer for answer in group if answer.model.label.name]
    given = [answer for answer in group if answer.source == "given"]
    shown = (*given, *(answer for answer in named if _size(answer) <= _size(group[0])), group[0])[0]
    if named and not shown.model.label.name:
        label = shown.model.label._replace(name=named[0].model.label.name)
        shown = shown._replace(model=replace(shown.model, label=label))
    twin = group[0].findings.twin
    return shown._replace(cost=-float(logsumexp(-np.array([*costs.values()])))).found(twin=twin)


def distinct(answers: Sequence[Answer], predictions: Sequence[Array]) -> list[Answer]:
    """By cost, each function once; but every guess stands. `predictions` are each one's near the data."""
    groups: list[list[int]] = []
    requested: set[str] = set()
    for k in sorted(range(len(answers)), key=lambda k: answers[k].cost):
        answer = answers[k]
        if answer.source == "given" and (name := answer.model.label.name):
            if name in requested:  # with its variables in other places
                continue
            requested.add(name)
        for group in groups:
            rivals = answer.source == "given" and any(answers[j].source == "given" for j in group)
            if not rivals and _is_same(
                answers[group[0]], answer, _gap(predictions[group[0]], predictions[k])
            ):
                group.append(k)
                break
        else:
            groups.append([k])
    return sorted((_merged([answers[k] for k in group]) for group in groups), key=lambda answer: answer.cost)


def _is_named(answer: Answer) -> bool:
    """Whether it is a standard model with no discovered term."""
    return bool(name := answer.model.label.name) and not name.endswith(EXTENDED)


def with_probabilities(
    answers: Sequence[Answer], unlisted: Sequence[float], temperature: float
) -> list[Answer]:
    """By cost. `unlisted` holds the costs of further candidates."""
    lowest = min(answer.cost for answer in answers)
    answers = [
        a._replace(cost=lowest + (a.cost - lowest) / temperature) if _is_named(a) and a.cost > lowest else a
        for a in answers
    ]
    answers = sorted(answers, key=lambda answer: answer.cost)
    logs = -np.array([*(answer.cost for answer in answers), *unlisted])
    shares = np.exp(logs - logsumexp(logs)) if np.isfinite(logs).any() else np.eye(len(logs))[0]
    return [answer._replace(probability=float(share)) for answer, share in zip(answers, shares, strict=False)]


def likely(answers: Sequence[Answer]) -> list[int]:
    """The rows that count as rivals of each other."""
    least = Verdicts.RIVAL * max(answer.probability for answer in answers)
    return [k for k, answer in enumerate(answers) if answer.probability >= least]


def mixture(answers: Sequence[Answer], size: int) -> list[tuple[Answer, int]]:
    """How many of `size` draws come from each answer, in the order of the rows.

    A number that was taken for a simple one is not known to be exact, so the same form with it free stands in.
    """
    odds = np.array([answer.probability for answer in answers])
    weights = (odds / odds.max()) ** [1.0 if _is_named(a) else Verdicts.FLATTENING for a in answers]
    if (twin := next((k for k, answer in enumerate(answers) if answer.findings.twin), 0)) > 0:
        weights[twin], weights[0] = weights[twin] + weights[0], 0.0
    counts = np.diff(np.round(size * np.cumsum([0, *weights]) / weights.sum())).astype(int)
    return [(answer, count) for answer, count in zip(answers, counts.tolist(), strict=True) if count]


def agreement(
    places: Array, predictions: Array, tolerance: Array, inside: float
) -> tuple[float, float] | None:
    """The stretch of sorted `places`, around one `inside` the data, on which all predictions stay near the first.

    `predictions` are `(rivals, places, outputs)`.
    """
    agree = (np.abs(predictions - predictions[0]) <= tolerance).all(axis=(0, 2))
    middle = int(np.abs(places - inside).argmin())
    if not agree[middle]:
        return None
    apart = np.flatnonzero(~agree)
    first, last = (
        apart[apart < middle].max(initial=-1) + 1,
        apart[apart > middle].min(initial=len(places)) - 1,
    )
    return float(places[first]), float(places[last])
