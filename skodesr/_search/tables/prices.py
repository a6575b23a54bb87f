"""The prior of a table's model: the price of its formulas, of its effects, and of what it does between the rows."""

import math

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.operators import PRICES
from skodesr._expressions.tree import ZERO, variables_of
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.rows import Rows
from skodesr._model.catalogue.designs import design_price, layout_of
from skodesr._model.catalogue.entries import entries
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Pricing
from skodesr._search.prior import Prior, written_price
from skodesr._search.settings import Settings
from skodesr._search.standard import EXTENDED
from skodesr._search.tables.problems import Probes
from skodesr._search.tables.units import Formula


class TablePricing(Pricing):
    """For models in the user's units."""

    def __init__(
        self, knowledge: Knowledge, rows: Rows, parsimony: float, settings: Settings, chooses_effects: bool
    ) -> None:
        self.settings, self.chooses_effects, self.catalogue = settings, chooses_effects, knowledge.catalogue
        self.searched = searched = knowledge.model
        self.effect = parsimony * settings.tables.effect
        count = min(len(rows.weights), 3 * settings.tables.rows)
        self.prior = Prior(np.ones(len(rows.x)), count, parsimony, PRICES, settings)
        self._probes = [Probes(Table(rows.x, y, rows.weights), settings.evidence) for y in rows.y]
        self._layouts = list(map(layout_of, rows.x[:, : settings.tables.rows]))
        self._noted: dict[tuple[int, str], Formula] = {}
        self._known = 0.0
        if searched.is_separable:
            self._known = written_price(searched, Solution((ZERO,) * len(searched.holes)), self.prior)

    def note(self, hole: int, formula: Formula) -> None:
        """A formula that was searched for whole keeps the price that it had in the search's units."""
        if formula.price is not None:
            self._noted.setdefault((hole, formula.equation.form), formula)

    def _prices(self, fit: Fit) -> list[float] | None:
        noted = [self._noted.get((k, filling.form)) for k, filling in enumerate(fit.fillings)]
        return [one.price or 0.0 for one in noted if one] if noted and all(noted) else None

    def standard_price(self, model: Model) -> float:
        entry = entries().get(model.label.name.removesuffix(EXTENDED))
        price = self.prior.standard_price(model)
        if entry is None or len(columns := variables_of(model.equations[0])) > 1:
            return price
        return price + design_price(entry.design, self._layouts[min(columns)])

    def price(self, problem: Curves, fit: Fit) -> float:
        if (prices := self._prices(fit)) is not None:
            return self._known + sum(prices)
        effects = self.effect * len(fit.population.spreads)
        if fit.model.label.name:
            allowed = self.catalogue is None or self.catalogue.obeys(fit.model, fit.solution.constants)
            return self.standard_price(fit.model) + effects if allowed else math.inf
        if not all(
            hole.rule.allows(filling) for hole, filling in zip(fit.model.holes, fit.fillings, strict=True)
        ):
            return math.inf
        pairs = (
            (hole.curves, f) for hole, f in zip(fit.model.holes, fit.fillings, strict=True) if hole.curves
        )
        gain = sum(
            self.prior.standard_gain(filling, self.prior.price(filling), curves) for curves, filling in pairs
        )
        return written_price(fit.model, fit.solution, self.prior) + effects - gain

    def penalties(self, problem: Curves, fit: Fit, share: float) -> dict[str, float]:
        if not self.searched.holes:
            return {}
        mixed = sum(weighting.floor < np.inf for weighting in problem.weightings)  # which fits a ratio too
        found = {"growing noise": self.settings.prices.amended_noise * (len(problem.amended()) + mixed)}
        if self._prices(fit) is None:
            pairs = zip(self._probes, fit.system, strict=True)
            found["wild between rows"] = sum(probes(equation) for probes, equation in pairs)
        return found
