"""The cost of a fit, by which every search and every comparison ranks. evidence.py derives it.

    cost = share × (misfit - gain as a discrepancy) + Occam factor + price

The misfit is minus the log likelihood, with the starts and the effects integrated out. The share is the effective one
of the values. The Occam factor is what the constants pay for being fitted, and the price is minus the log of the prior.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skodesr._fitting.fit import Fit
from skodesr._fitting.problem import Problem
from skodesr._search.evidence import digits_price
from skodesr._search.settings import Evidence, Settings


class Weighing(NamedTuple):
    """How misfits count. It is the same for all candidates of a pool."""

    share: float = 1.0  # The effective share of the values.
    smooth: bool = False  # Whether the residuals may be a smooth discrepancy.
    # The dispersion that all forms share, by column, where chance or a sigma sets the noise. dispersion.py has it.
    dispersions: Mapping[int, float] = {}


class Refusal(NamedTuple):
    """Something that no acceptable model does, however well it fits."""

    name: str
    applies: Callable[[Any, Fit], bool]  # It takes a problem and a fit to it.


class Pricing(ABC):
    """Minus the log of the prior, for one kind of data."""

    settings: Settings
    chooses_effects: bool  # If not, the user has named the constants that differ by run or by group.
    refusals: Sequence[Refusal] = ()

    @abstractmethod
    def price(self, problem: Any, fit: Fit) -> float:
        """Return the price of a form, which is infinite if the form is not allowed."""


def _constants_by_column(problem: Problem, fit: Fit) -> list[int]:
    """Count the constants that show first in each measured column. A last entry counts those that show in none."""
    model = fit.model
    owners = [
        (hole.equation, filling.n_constants) for hole, filling in zip(model.holes, fit.fillings, strict=True)
    ]
    owners += [(equation, 1) for equation in model.first_uses]
    counts = [0] * (len(problem.counts) + 1)
    for equation, n_constants in owners:
        column = model.shown_in(equation)
        counts[-1 if column is None else column] += n_constants
    return counts


def _free_share(problem: Problem, fit: Fit, n_constants: int) -> float:
    """Return the share of the constants that are free. The others are tied by a total, or only fix a scale."""
    model = fit.model
    has_hidden_states = len(model.equations) > len(problem.counts) + len(model.velocities)
    if model.laws is None and not has_hidden_states:
        return 1.0
    in_start_formulas = sum(formula.n_constants for formula in fit.population.start_formulas)
    n_free = problem.directions(fit).shape[1] - in_start_formulas
    return max(n_free, 0) / max(n_constants, 1)


def _noise_shares(problem: Problem, fit: Fit, weighing: Weighing) -> list[float]:
    """Return the share of each column's variation that is noise. Unless that is known, it is what the fit leaves."""
    shares: list[float] = fit.unexplained.tolist()
    for k, dispersion in weighing.dispersions.items():
        if fit.deviances[k] > 0:
            shares[k] *= dispersion * problem.counts[k] / fit.deviances[k]
    return shares


def _loss_without_own_dispersion(problem: Problem, fit: Fit, weighing: Weighing) -> float:
    """Return what a misfit gains in size if the shared dispersions take the place of the form's own."""
    loss = 0.0
    for k, dispersion in weighing.dispersions.items():
        deviance = fit.deviances[k]
        count = problem.counts[k]
        shared = 0.5 * (count * math.log(dispersion) + deviance / dispersion - count)
        loss += shared - problem.likelihoods[k].misfit(deviance + 1e-300, count)
    return loss


def occam_factor(problem: Problem, fit: Fit, weighing: Weighing) -> float:
    """Return what the constants pay for the precision to which they are fitted, in nats.

    Each is measured against the column in which it shows first, or else against all columns together.
    """
    n_constants = _constants_by_column(problem, fit)
    free_share = _free_share(problem, fit, sum(n_constants))
    counts = [*problem.counts.tolist(), problem.count]
    logs = [math.log(min(max(noise, 1e-300), 1.0)) for noise in _noise_shares(problem, fit, weighing)]
    logs.append(sum(logs) / len(logs))
    return sum(
        digits_price(free_share * own, weighing.share * count, math.exp(log))
        for own, count, log in zip(n_constants, counts, logs, strict=True)
    )


def _gain_as_discrepancy(problem: Problem, fit: Fit, evidence: Evidence) -> float:
    """Return the nats gained if each column's residuals are noise or a discrepancy, whichever is likelier.

    A large discrepancy is less likely than a small one.
    """
    sizes = np.maximum(fit.unexplained / evidence.small_discrepancy, 1.0)
    prices = evidence.discrepancy_price + evidence.large_discrepancy_price * np.log(sizes)
    prices += evidence.gross_price * np.log(np.maximum(sizes / evidence.gross_discrepancy, 1.0))
    return float(np.maximum(problem.smoothness(fit) - prices, 0.0).sum())


def cost(problem: Problem, fit: Fit, pricing: Pricing, weighing: Weighing) -> float:
    misfit = fit.misfit
    if not math.isfinite(misfit):
        return math.inf
    misfit += _loss_without_own_dispersion(problem, fit, weighing)
    if weighing.smooth:
        misfit -= _gain_as_discrepancy(problem, fit, pricing.settings.evidence)
    return float(weighing.share * misfit + occam_factor(problem, fit, weighing) + pricing.price(problem, fit))
