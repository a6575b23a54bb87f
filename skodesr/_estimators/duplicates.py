"""Candidates that are one function in two spellings, merged into one row.

Two candidates are compared by their predictions at points near the data. A function that both the catalogue and the
grammar give has the sum of their weights exp(-cost).
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.thresholds import Verdicts
from skodesr._expressions.rewriting import expand, tidy
from skodesr._expressions.tree import forms_of
from skodesr._search.edits import loosen

# Two candidates are one function if the relative gap between their predictions is below one of these limits.
_SAME_TERMS = 0.1  # This holds if they have the same terms.
_SAME_FIT = 2e-3  # This holds if they have as many constants, or if a standard model has gone to a limit.
_SAME_VALUES = 1e-7  # This holds in any case.
# A variable counts as positive if noise takes it below 0 by no more than this fraction of its range.
_NOISE_BELOW_ZERO = 0.02


class _Size(NamedTuple):
    """How much a candidate fits. Sizes are ordered by their unknowns first."""

    n_unknowns: int
    n_effects: int


def nearby(points: Array) -> Array:
    """Return points around the data `(variables, points)`, where a user would trust a model next.

    A variable that has one sign in the data keeps it.
    """
    rng = np.random.default_rng(0)
    chosen = points[:, rng.integers(points.shape[1], size=Verdicts.PROBES)]
    low = points.min(axis=1, keepdims=True)
    high = points.max(axis=1, keepdims=True)
    width = high - low
    moved = chosen + Verdicts.REACH * width * rng.standard_normal(chosen.shape)

    is_positive = low >= -_NOISE_BELOW_ZERO * width
    moved = np.where(is_positive, np.maximum(moved, 0.5 * np.abs(chosen)), moved)
    is_negative = high <= 0
    return np.where(is_negative, np.minimum(moved, 0.5 * chosen), moved)


def distinct(answers: Sequence[Answer], predictions: Sequence[Array]) -> list[Answer]:
    """Return the answers sorted by cost, with each function once. No two of the user's own models are merged.

    `predictions` are those of each answer at the same points near the data.
    """
    groups: list[list[int]] = []
    for row in _rows_by_cost(answers):
        group = _group_for(row, groups, answers, predictions)
        if group is None:
            groups.append([row])
        else:
            group.append(row)
    merged = [_merged([answers[row] for row in group]) for group in groups]
    return sorted(merged, key=lambda answer: answer.cost)


def _rows_by_cost(answers: Sequence[Answer]) -> list[int]:
    """Return the rows of the answers, the cheapest first.

    A standard model that the user asked for by name may have been fitted with its variables in several places.
    Only the best of those stays.
    """
    rows = []
    requested = set()
    for row in sorted(range(len(answers)), key=lambda row: answers[row].cost):
        name = answers[row].model.label.title
        if answers[row].source == "given" and name:
            if name in requested:
                continue
            requested.add(name)
        rows.append(row)
    return rows


def _group_for(
    row: int, groups: Sequence[list[int]], answers: Sequence[Answer], predictions: Sequence[Array]
) -> list[int] | None:
    """Return the first group of rows whose function is that of this row, or None."""
    answer = answers[row]
    for group in groups:
        has_given = any(answers[member].source == "given" for member in group)
        if has_given and answer.source == "given":
            continue
        leader = group[0]
        gap = _gap(predictions[leader], predictions[row])
        if _is_same(answers[leader], answer, gap):
            return group
    return None


def _gap(first: Array, second: Array) -> float:
    """Return the relative difference that most points stay within, between two predictions `(outputs, points)`."""
    if first.shape != second.shape:
        return np.inf
    is_finite = np.isfinite(first).all(axis=0) & np.isfinite(second).all(axis=0)
    if not is_finite.any():
        return np.inf
    first = first[:, is_finite]
    second = second[:, is_finite]
    last = first.shape[1] - 1

    sizes = np.abs(first)
    medians = np.sort(sizes)[:, last // 2, None]
    sizes += Verdicts.SMALL * medians + 1e-300
    differences = np.sort(np.abs(first - second) / sizes)
    quantiles = differences[:, round(Verdicts.QUANTILE * last)]
    return float(quantiles.max())


def _size(answer: Answer) -> _Size:
    if answer.population is None:
        return _Size(answer.n_unknowns, n_effects=0)
    return _Size(answer.n_unknowns, n_effects=len(answer.population.spreads))


def _expanded_forms(answer: Answer) -> tuple[str, ...]:
    """Return the forms of the equations when they are multiplied out and all their numbers are set free."""
    equations = []
    for equation in answer.system:
        free = loosen(expand(equation))
        equations.append(loosen(tidy(free, pivot=-1)))
    return forms_of(tuple(equations))


def _is_same(first: Answer, second: Answer, gap: float) -> bool:
    """Return whether two answers with that gap between their predictions are one function."""
    if len(first.model.equations) != len(second.model.equations) or gap > _SAME_TERMS:
        return False
    if _size(first) == _size(second):
        return gap < _SAME_FIT or _expanded_forms(first) == _expanded_forms(second)
    larger = max(first, second, key=_size)
    if larger.source == "standard":
        return gap < _SAME_FIT
    return gap < _SAME_VALUES


def _merged(group: Sequence[Answer]) -> Answer:
    """Return one answer for several spellings of a function, which are sorted by cost."""
    # Each standard model counts once with its best cost, and so does the grammar, whose name is empty.
    costs: dict[str, float] = {}
    for answer in group:
        costs.setdefault(answer.model.label.title, answer.cost)
    log_weights = -np.array(list(costs.values()))
    cost = -float(logsumexp(log_weights))

    shown = _best_spelling(group)
    named = [answer.model.label for answer in group if _lends_its_name(answer, shown)]
    if named and not shown.model.label.name:
        label = shown.model.label._replace(name=named[0].name, is_extended=named[0].is_extended)
        shown = shown._replace(model=replace(shown.model, label=label))
    return shown._replace(cost=cost).found(twin=group[0].findings.twin)


def _lends_its_name(answer: Answer, shown: Answer) -> bool:
    """Return whether an answer is a standard model of the `shown` form, and does not merely have that as a limit."""
    if not answer.model.label.name:
        return False
    return _size(answer) <= _size(shown) or _expanded_forms(answer) == _expanded_forms(shown)


def _best_spelling(group: Sequence[Answer]) -> Answer:
    """Return the user's own spelling, or else the catalogue's unless that has idle constants, or else the cheapest."""
    cheapest = group[0]
    for answer in group:
        if answer.source == "given":
            return answer
    for answer in group:
        if answer.model.label.name and _size(answer) <= _size(cheapest):
            return answer
    return cheapest
