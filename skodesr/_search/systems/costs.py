"""The cost of a fitted system."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import split, terms_of
from skodesr._fitting.shooting import Fit, Shooting
from skodesr._search.evidence import digits_price
from skodesr._search.prior import ModelPrior
from skodesr._search.settings import Evidence, Prices


def digits_of(shooting: Shooting, fit: Fit, fraction: float) -> float:
    """What the constants pay for their digits. Each is measured against the state that it drives."""
    counts = fraction * shooting.counts[: len(shooting.spreads)]
    logs = np.log(np.maximum(shooting.deviances(fit), 1e-300) / shooting.spreads)
    holes = zip(fit.fillings, shooting.of_holes(counts), shooting.of_holes(logs), strict=True)
    total = sum(
        digits_price(filling.n_constants, count, math.exp(min(log, 0))) for filling, count, log in holes
    )
    total += digits_price(len(fit.solution.constants), counts.sum(), math.exp(min(logs.mean(), 0)))
    if shooting.model.laws is None:
        return total
    unknowns, directions = shooting.model.directions(fit.fillings).shape
    return total * directions / max(unknowns, 1)


def _implausibility(shooting: Shooting, fit: Fit) -> float:
    """The price of rates that no measured system has, whatever their form."""
    n, states = shooting.data.n_measured, fit.states[::4]
    if shooting.data.n_states > n:
        return 0.0
    total = Prices.STANDING_STILL * sum(
        e.form == "0" and moves for e, moves in zip(fit.system, shooting.moving, strict=True)
    )
    points = (
        np.concatenate([states, shooting.segments.inputs[::4]], axis=1)
        .transpose(1, 0, 2)
        .reshape(-1, states[:, 0].size)
    )
    points = points[:, :: max(points.shape[1] // 30, 1)]
    emptied = np.repeat(points[:, None], n + 1, axis=1)
    emptied[np.arange(n), np.arange(n)] = 0.0
    rates = evaluate(fit.system, emptied.reshape(len(points), -1)).reshape(n, n + 1, -1)
    draining = (
        rates[np.arange(n), np.arange(n)] < -0.02 * np.abs(rates[:, n]).mean(axis=1, keepdims=True)
    ).mean(axis=1)
    return float(total + Prices.FROM_NOTHING * np.sum((draining > 0.2) & shooting.data.never_negative))


def _flows(shooting: Shooting, fit: Fit) -> float:
    """What is saved where a term leaves one state as fast as it enters another, in the user's units."""
    rates: dict[str, list[float]] = {}
    for hole, filling in zip(shooting.model.holes, fit.fillings, strict=True):
        for coefficient, body in map(split, terms_of(filling) if hole.equation is not None else ()):
            if body.form != "1":
                rates.setdefault(body.form, []).append(coefficient.value * hole.output)
    saved = 0.0
    for values in rates.values():
        gaps = [abs(a + b) / (abs(a) + abs(b)) for a, b in combinations(values, 2) if a * b < 0]
        saved += max(math.log(Prices.FLOW / (min(gaps, default=1.0) + 0.01)), 0.0)
    return saved


class Weighing(NamedTuple):
    """How misfits count."""

    fraction: float = 1.0  # of the points, for all candidates alike
    smooth: bool = False  # whether residuals may be a smooth discrepancy; only in the last ranking


def weighed_misfit(shooting: Shooting, fit: Fit, weighing: Weighing) -> float:
    """A state's residuals are noise or a discrepancy, whichever is likelier. Large ones are less likely."""
    misfit = shooting.misfit(fit)
    if not weighing.smooth or not math.isfinite(misfit):
        return weighing.fraction * misfit
    shares = np.maximum(shooting.deviances(fit) / shooting.spreads / Evidence.SMALL_DISCREPANCY, 1.0)
    prices = Evidence.DISCREPANCY_PRICE + Evidence.LARGE_DISCREPANCY_PRICE * np.log(shares)
    prices += Evidence.GROSS_PRICE * np.log(np.maximum(shares / Evidence.GROSS_DISCREPANCY, 1.0))
    return weighing.fraction * (misfit - float(np.maximum(shooting.smoothness(fit) - prices, 0.0).sum()))


def cost_of(shooting: Shooting, fit: Fit, prior: ModelPrior, weighing: Weighing) -> float:
    """As in evidence.py, where the noise level is each state's own, and the starts are integrated out too."""
    if not math.isfinite(misfit := weighed_misfit(shooting, fit, weighing)):
        return math.inf
    judgement = _implausibility(shooting, fit) - (
        _flows(shooting, fit) if shooting.model.laws is None else 0.0
    )
    price = prior.price(shooting.model, fit.fillings) + prior.of_hole[0].parsimony * judgement
    return misfit + digits_of(shooting, fit, weighing.fraction) + price
