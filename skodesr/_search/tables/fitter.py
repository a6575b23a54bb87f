"""Fitting one form to a table, with its effects by group."""

import numpy as np

from skodesr._compiled import Array
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.groups import Groups
from skodesr._search.pool import losing_overflows
from skodesr._search.standard.mirrors import mirrored_start
from skodesr._search.tables.prices import TablePricing

# A fit ends when it gains less than its tolerance, in nats. The first suffices to rank forms, and the second to
# recognise one function in any spelling.
ROUGH = 0.1
PRECISE = 1e-7


class Fitter:
    """A fit that fails has an infinite misfit. A problem is *long* if it has more rows than `sample_size`."""

    def __init__(self, pricing: TablePricing, sample_size: int) -> None:
        self._pricing = pricing
        self._sample_size = sample_size

    def is_long(self, problem: Curves) -> bool:
        return len(problem.rows.weights) > self._sample_size

    def fit(self, problem: Curves, start: Fit, tolerance: float = ROUGH) -> Fit:
        """Return the fit of a form, with the effects that pay for themselves unless the user has named them.

        Choosing effects takes many fits, so on a long problem a form keeps any that it has.
        """
        has_effects = len(start.population.spreads) > 0
        if not self._pricing.chooses_effects or (has_effects and self.is_long(problem)):
            return self.refit(problem, start, tolerance)
        return self._fitted(problem, start, tolerance, None)

    def refit(self, problem: Curves, start: Fit, tolerance: float = ROUGH) -> Fit:
        """Return the fit of a form, with the effects that it has and those that the user has named."""
        varying = np.asarray(start.population.loadings.any(axis=1))
        for k, named in enumerate(start.model.constants):
            varying[k] |= named.per_run
        return self._fitted(problem, start, tolerance, varying)

    def _fitted(self, problem: Curves, start: Fit, tolerance: float, varying: Array | None) -> Fit:
        """Return the fit in which the unknowns that `varying` marks differ by group. With None, they are chosen."""
        pooled = problem.start(start.model, start.solution)._replace(alternatives=start.alternatives)
        with losing_overflows():
            fit = problem.fit(pooled, tolerance=tolerance)
            mirrored = mirrored_start(problem, fit)
            if mirrored is not None:
                fit = problem.fit(mirrored, tolerance=tolerance)
            may_vary = len(fit.unknowns) > 0 if varying is None else varying.any()
            if problem.n_groups > 1 and may_vary and fit.misfit < np.inf:
                return Groups(problem, fit).with_effects(fit, varying, self._pricing.effect_price)
            return fit
        return pooled

    def compact(self, problem: Curves, fit: Fit) -> Fit:
        """Return a fit for keeping. That to a long problem drops its means, which `Curves.with_means` restores."""
        if self.is_long(problem):
            return fit._replace(means=np.zeros(0))
        return fit
