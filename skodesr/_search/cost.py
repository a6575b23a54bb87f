"""The cost of a fit, by which every search and every ranking compares. evidence.py derives it.

    cost = share × (misfit - discrepancy) + digits + price + judgement

Starts and effects are integrated out within the misfit. The last two parts are the prior's, which a `Pricing` gives.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._fitting.fit import Fit
from skodesr._fitting.problem import Problem
from skodesr._search.evidence import digits_price
from skodesr._search.settings import Settings


class Weighing(NamedTuple):
    """How misfits count."""

    share: float = 1.0  # of the values, for all candidates alike
    smooth: bool = False  # whether residuals may be a smooth discrepancy


class Refusal(NamedTuple):
    """Something that no acceptable model does, however well it fits."""

    name: str
    applies: Callable[[Any, Fit], bool]  # to a problem and a fit to it


class Pricing(ABC):
    """Minus the log of the prior, for one kind of data."""

    settings: Settings
    chooses_effects: bool  # or else the user has named them
    refusals: Sequence[Refusal] = ()

    @abstractmethod
    def price(self, problem: Any, fit: Fit) -> float:
        """Of the form, which is known before it is fitted. Infinite if it is not allowed."""

    def penalties(self, problem: Any, fit: Fit, share: float) -> dict[str, float]:
        """The prices of what a fitted model does, by name."""
        return {}


def digits(problem: Problem, fit: Fit, share: float) -> float:
    """What the constants pay for their digits. Each is measured against the column in which it shows first."""
    model, counts = fit.model, [*problem.counts.tolist(), problem.count]  # the last stands for all together
    spent, used = [0] * len(counts), 1.0
    equations = [*(hole.equation for hole in model.holes), *model.first_uses]
    for equation, count in zip_longest(equations, (filling.n_constants for filling in fit.fillings)):
        spent[-1 if (column := model.shown_in(equation)) is None else column] += 1 if count is None else count
    if model.laws is not None or len(model.equations) > len(problem.counts) + len(model.velocities):
        free = problem.directions(fit).shape[1] - sum(
            formula.n_constants for formula in fit.population.start_formulas
        )
        used = max(free, 0) / max(sum(spent), 1)  # the others are tied, or only fix a scale
    logs = [math.log(min(max(left, 1e-300), 1.0)) for left in fit.unexplained.tolist()]
    columns = zip(spent, counts, [*logs, sum(logs) / len(logs)], strict=True)
    return sum(digits_price(used * own, share * count, math.exp(log)) for own, count, log in columns)


def _discrepancy(problem: Problem, fit: Fit, settings: Settings) -> float:
    """A column's residuals are noise or a discrepancy, whichever is likelier. Large ones are less likely."""
    evidence = settings.evidence
    sizes: Array = np.maximum(fit.unexplained / evidence.small_discrepancy, 1.0)
    prices = evidence.discrepancy_price + evidence.large_discrepancy_price * np.log(sizes)
    prices += evidence.gross_price * np.log(np.maximum(sizes / evidence.gross_discrepancy, 1.0))
    return float(np.maximum(problem.smoothness(fit) - prices, 0.0).sum())


def cost(
    problem: Problem,
    fit: Fit,
    pricing: Pricing,
    weighing: Weighing,
    penalties: dict[str, float] | None = None,
) -> float:
    if not math.isfinite(misfit := fit.misfit):
        return math.inf
    if weighing.smooth:
        misfit -= _discrepancy(problem, fit, pricing.settings)
    if penalties is None:
        penalties = pricing.penalties(problem, fit, weighing.share)
    judgement = sum(value for name, value in penalties.items() if name not in pricing.settings.without)
    prior = pricing.price(problem, fit) + judgement
    return float(weighing.share * misfit + digits(problem, fit, weighing.share) + prior)
