"""Data to which models are fitted. `Shooting` holds runs over time, and `Curves` the rows of a table."""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from skodesr._compiled import Array
from skodesr._fitting import whiteness
from skodesr._fitting.fit import Fit
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model, Solution


class Problem(ABC):
    """It fixes how the values are weighed. Misfits are normalised, so they compare wherever the values are the same."""

    likelihoods: tuple[Likelihood, ...]  # of the measured columns
    counts: Array  # of the values in each, without the censored ones
    is_censored: bool

    @property
    def count(self) -> int:
        return int(sum(self.counts.tolist()))

    @property
    def is_gaussian(self) -> bool:
        """Whether its weights hold for any model."""
        return not self.is_censored and all(likelihood.is_gaussian for likelihood in self.likelihoods)

    @abstractmethod
    def start(self, model: Model, solution: Solution) -> Fit:
        """Not yet fitted."""

    @abstractmethod
    def fit(
        self,
        start: Fit,
        iterations: int = 20,
        rounds: int = 1,
        hopeless: float = np.inf,
        tolerance: float = 0.1,
    ) -> Fit:
        """The nearest optimum, to within `tolerance`. Its misfit is infinite if the model is undefined.

        Each further round estimates the spreads between runs anew. From a start that was fitted here before an
        edit, the fit may be abandoned once a misfit below `hopeless` is out of reach.
        """

    @abstractmethod
    def independence(self, fit: Fit) -> float:
        """The effective sample size over the count, given how the residuals hang together."""

    def is_white(self, fit: Fit) -> bool:
        return whiteness.is_white(self.independence(fit))

    @abstractmethod
    def normal_equations(self, fit: Fit) -> Array:
        """Of a Gauss-Newton step in the unknowns. The right-hand side is the last row."""

    def smoothness(self, fit: Fit) -> Array:
        """For each column, the nats that its residuals gain as a smooth discrepancy, where their order shows one."""
        return np.zeros(len(self.counts))

    def has_one_optimum(self, fit: Fit) -> bool:
        """Whether another start would find nothing new."""
        return False

    def work(self, fit: Fit) -> float:
        """Of one iteration: values times unknowns."""
        return float(self.count * (1 + len(fit.unknowns)))

    def directions(self, fit: Fit) -> Array:
        """In which the unknowns may move, `(unknowns, directions)`."""
        return fit.model.directions(fit.fillings)
