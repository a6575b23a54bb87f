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
    """Data, and the weight that each of their values has in a fit.

    Misfits are normalised, so they compare between any two problems that hold the same values. A new kind of data
    sets the three attributes, and implements the four abstract methods.
    """

    likelihoods: tuple[Likelihood, ...]  # Each measured column has one.
    counts: Array  # Each measured column has so many values, without the censored ones.
    is_censored: bool  # It says whether any value is only a limit.

    @abstractmethod
    def start(self, model: Model, solution: Solution) -> Fit:
        """Return a `Fit` that holds the model and its first values, and is not yet fitted."""

    @abstractmethod
    def fit(
        self,
        start: Fit,
        iterations: int = 20,
        rounds: int = 1,
        hopeless: float = np.inf,
        tolerance: float = 0.1,
    ) -> Fit:
        """Return the nearest optimum, to within `tolerance`. Its misfit is infinite if the model is undefined.

        Each further round estimates the spreads between runs anew. From a start that was fitted here before an
        edit, the fit may be abandoned once a misfit below `hopeless` is out of reach.
        """

    @abstractmethod
    def effective_share(self, fit: Fit) -> float:
        """Return the effective share: the effective sample size over the count, given the residuals' correlation."""

    @abstractmethod
    def normal_equations(self, fit: Fit) -> Array:
        """Return the normal equations of a Gauss-Newton step in the unknowns. The last row is the right-hand side."""

    @property
    def count(self) -> int:
        """The number of values in all columns, without the censored ones."""
        return int(sum(self.counts.tolist()))

    @property
    def is_gaussian(self) -> bool:
        """Whether the likelihood is a weighted sum of squares, whose weights hold for any model."""
        if self.is_censored:
            return False
        return all(likelihood.is_gaussian for likelihood in self.likelihoods)

    def is_white(self, fit: Fit) -> bool:
        """Return whether the fit's residuals look like white noise."""
        return whiteness.is_white(self.effective_share(fit))

    def smoothness(self, fit: Fit) -> Array:
        """Return for each column the nats that its residuals gain if they are modelled as a smooth discrepancy.

        The gain is zero unless the values have an order that could show one.
        """
        return np.zeros(len(self.counts))

    def has_one_optimum(self, fit: Fit) -> bool:
        """Return whether another start of the fit's form would surely find nothing new."""
        return False

    def work(self, fit: Fit) -> float:
        """Return the work of one iteration, as the number of residuals and derivatives that it computes."""
        return float(self.count * (1 + len(fit.unknowns)))

    def directions(self, fit: Fit) -> Array:
        """Return the directions in which the unknowns may move, `(unknowns, directions)`."""
        return fit.model.directions(fit.fillings)
