"""What the network sees of rescaled runs.

Each run becomes a fixed number of positions, holding smoothed states and slopes. Each state also gets
*evidence*: the monomials that sparse regressions on all runs choose for it, in integral form.
"""

from functools import cache
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array, kernel
from skodesr._data.dataset import Dataset
from skodesr._fitting.smoothing import smooth, tune
from skodesr._networks.mio.tokens import MAX_STATES

POSITIONS = 12
_SAMPLES = 3  # per position
RUN_FEATURES = 2 + MAX_STATES * (3 * _SAMPLES + 2)
EVIDENCE = 10
_SUBSETS = 6
EVIDENCE_FEATURES = 3 * _SUBSETS + 2
# A monomial is a sorted triple of factors, where MAX_STATES stands for "no factor".
MONOMIALS = np.array(list(combinations_with_replacement(range(MAX_STATES + 1), 3)), np.int64)


class Features(NamedTuple):
    runs: Array  # (runs, POSITIONS, RUN_FEATURES)
    monomials: Array  # (states, EVIDENCE): rows of MONOMIALS, or len(MONOMIALS) for none
    evidence: Array  # (states, EVIDENCE, EVIDENCE_FEATURES)


def describe(runs: Dataset) -> Features:
    values, slopes, noise = _smooth_all(runs.steps, np.ascontiguousarray(runs.x.T), runs.bounds)
    positions = _sample_runs(runs.t, values, slopes / runs.step, noise, runs.bounds)
    usable = _usable_monomials(runs.n_states)
    padded = np.vstack([values, np.ones((MAX_STATES + 1 - runs.n_states, len(runs.t)))])
    targets = np.where(np.isnan(runs.x.T), values, runs.x.T)
    gram = _integral_gram(
        runs.t, padded[MONOMIALS[usable]].prod(axis=1), np.ascontiguousarray(targets), runs.bounds
    )
    chosen, evidence = _best_subsets(gram, noise * len(runs.t), len(runs.t))
    monomials = np.append(usable, len(MONOMIALS))[chosen]
    return Features(np.nan_to_num(positions), monomials, np.nan_to_num(evidence, posinf=0, neginf=0))


@cache
def _usable_monomials(n_states: int) -> Array:
    return np.flatnonzero(((n_states > MONOMIALS) | (MONOMIALS == MAX_STATES)).all(axis=1))


@kernel
def _smooth_all(steps: Array, x: Array, bounds: Array) -> tuple[Array, Array, Array]:
    values, slopes, noise = np.empty_like(x), np.empty_like(x), np.empty(len(x))
    for i in range(len(x)):
        noise[i], roughness = tune(steps, x[i], np.ones(len(steps)), bounds, 3.0)
        for r in range(len(roughness)):
            a, b = bounds[r], bounds[r + 1]
            result = smooth(steps[a:b], x[i, a:b], np.full(b - a, noise[i]), roughness[r])
            for j in range(b - a):
                values[i, a + j], slopes[i, a + j] = result[0, j], result[1, j]
    return values, slopes, noise


@kernel
def _sample_runs(t: Array, values: Array, slopes: Array, noise: Array, bounds: Array) -> Array:
    result = np.zeros((len(bounds) - 1, POSITIONS, RUN_FEATURES), np.float32)
    for r in range(len(result)):
        j, last = bounds[r], bounds[r + 1] - 1
        for k in range(POSITIONS * _SAMPLES):
            now = t[last] * (k / (POSITIONS * _SAMPLES - 1)) ** 1.5  # denser early, where transients are
            while j + 1 < last and t[j + 1] < now:
                j += 1
            share = (now - t[j]) / (t[j + 1] - t[j]) if t[j + 1] > t[j] else 0.0
            row = result[r, k // _SAMPLES]
            row[0], row[1] = np.arcsinh(now), np.log(last + 1 - bounds[r]) - 4
            for i in range(len(values)):
                value = values[i, j] + share * (values[i, j + 1] - values[i, j])
                rate = slopes[i, j] + share * (slopes[i, j + 1] - slopes[i, j])
                at = 2 + i * (3 * _SAMPLES + 2)
                row[at], row[at + 1] = 1.0, 0.2 * np.log(noise[i] + 1e-7) + 1.5
                at += 2 + 3 * (k % _SAMPLES)
                row[at], row[at + 1] = np.arcsinh(value), 0.5 * np.arcsinh(rate)
                row[at + 2] = 0.5 * np.arcsinh(rate * value / (value * value + 1e-3 + 4 * noise[i]))
    return result


@kernel
def _integral_gram(t: Array, terms: Array, targets: Array, bounds: Array) -> Array:
    """Inner products among the integrals of `terms` and the `targets`, with an intercept per window."""
    columns = np.empty((len(terms) + len(targets), len(t)))
    for k in range(len(columns)):
        for r in range(len(bounds) - 1):
            size = bounds[r + 1] - bounds[r]
            windows = max(1, min(5, size // 12))
            for w in range(windows):
                a, b = bounds[r] + w * size // windows, bounds[r] + (w + 1) * size // windows
                value = total = 0.0
                for j in range(a, b):
                    if k >= len(terms):
                        value = targets[k - len(terms), j]
                    elif j > a:
                        value += 0.5 * (t[j] - t[j - 1]) * (terms[k, j] + terms[k, j - 1])
                    columns[k, j] = value
                    total += value
                for j in range(a, b):
                    columns[k, j] -= total / (b - a)
    return np.asarray(columns @ columns.T)


@kernel
def _sweep(table: Array, k: int) -> None:
    """Move term `k` into the regression, or out of it again."""
    pivot = table[k, k]
    for j in range(len(table)):
        table[k, j] /= pivot
    for i in range(len(table)):
        if i != k:
            factor = table[i, k]
            for j in range(len(table)):
                table[i, j] -= factor * table[k, j]
            table[i, k] = -factor / pivot
    table[k, k] = 1 / pivot


@kernel
def _best_addition(table: Array, gram: Array, inside: Array, target: int) -> int:
    best, largest = -1, -1.0
    for k in range(len(inside)):
        if not inside[k] and table[k, k] > 1e-9 * gram[k, k] + 1e-30:
            gain = table[k, target] ** 2 / table[k, k]
            if gain > largest:
                best, largest = k, gain
    return best


@kernel
def _best_subsets(gram: Array, noise: Array, n_points: int) -> tuple[Array, Array]:
    """For each state, good subsets of every size, by forward selection with swaps."""
    n_terms = len(gram) - len(noise)
    chosen = np.full((len(noise), EVIDENCE), n_terms)
    evidence = np.zeros((len(noise), EVIDENCE, EVIDENCE_FEATURES), np.float32)
    for i in range(len(noise)):
        table, inside, target = gram.copy(), np.zeros(n_terms, np.bool_), n_terms + i
        slots, used = np.full(n_terms, -1), 0
        before = gram[target, target] + 1e-6
        for size in range(_SUBSETS):
            for out in range(-1, 2 * n_terms):  # add one term, then offer each place to a better one, twice
                if out >= 0:
                    if not inside[out % n_terms]:
                        continue
                    _sweep(table, out % n_terms)
                    inside[out % n_terms] = False
                k = _best_addition(table, gram, inside, target)
                if k >= 0:
                    _sweep(table, k)
                    inside[k] = True
            error = max(table[target, target], 0.0) + 1e-6
            for k in range(n_terms):
                if inside[k] and slots[k] < 0 and used < EVIDENCE:
                    slots[k], chosen[i, used] = used, k
                    used += 1
                if inside[k] and slots[k] >= 0:
                    strength = table[k, target] ** 2 / abs(table[k, k]) * n_points / error
                    evidence[i, slots[k], size] = 0.5 * np.arcsinh(table[k, target])
                    evidence[i, slots[k], _SUBSETS + size] = 0.25 * np.log1p(strength)
            for slot in range(EVIDENCE):
                evidence[i, slot, 2 * _SUBSETS + size] = 0.3 * np.arcsinh(
                    0.2 * n_points * np.log(before / error)
                )
                evidence[i, slot, -2] = 0.5 * np.arcsinh(np.log(error / (noise[i] + 1e-6)))
                evidence[i, slot, -1] = 0.2 * np.log(error / (gram[target, target] + 1e-6))
            before = error
    return chosen, evidence
