"""The cost of a fitted system."""

import math

import numpy as np

from skodesr._expressions.program import evaluate
from skodesr._fitting.shooting import Fit, Shooting
from skodesr._search.evidence import digits_price
from skodesr._search.prior import ModelPrior
from skodesr._search.settings import Prices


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


def cost_of(
    shooting: Shooting, fit: Fit, prior: ModelPrior, fraction: float, misfit: float | None = None
) -> float:
    """As in evidence.py, where the noise level is each state's own, and the starts are integrated out too."""
    if not math.isfinite(misfit := shooting.misfit(fit) if misfit is None else misfit):
        return math.inf
    price = prior.price(shooting.model, fit.fillings) + prior.of_hole[0].parsimony * _implausibility(
        shooting, fit
    )
    return fraction * misfit + digits_of(shooting, fit, fraction) + price
