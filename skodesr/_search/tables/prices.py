"""The prior of a table's model: the price of its formulas, its effects and its noise, and what it may not do."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.tree import Expr, constant, has_inner_constants, mul, variables_of
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import EXACT, Fit
from skodesr._fitting.rows import Rows
from skodesr._model.catalogue.designs import design_price, layout_of, quantity_of
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Pricing, Refusal
from skodesr._search.hidden_quantities import Dimensions
from skodesr._search.pareto import size_of
from skodesr._search.prior import Prior, cheapest_arrangement, written_price
from skodesr._search.tables.coherent import Coherent
from skodesr._search.tables.layouts import Layouts
from skodesr._search.tables.options import Design, TableOptions
from skodesr._search.tables.probes import Probes
from skodesr._search.tables.problems import has_long_tails
from skodesr._search.tables.shares import far_points, inside_logistic, leaves_unit_range
from skodesr._search.tables.table_prior import TablePrior

_TIE_BREAK = 0.05  # Each node of a filling costs this, beyond the price of the formula as a whole.


def _with_borrowed_factor(fit: Fit, index: int) -> Expr:
    """Return a hole's filling, with a free factor if the model around it supplies one, as A does in A*f(x)."""
    filling = fit.fillings[index]
    with_factor = mul(constant(1.0), filling)
    before = sum(equation.n_constants for equation in fit.written_out)
    after = sum(equation.n_constants for equation in fit.with_filling(index, with_factor).written_out)
    if after > before:
        return filling
    return with_factor


class TablePricing(Pricing):
    """The prices of models in the user's units. A form has one price, however it was found."""

    def __init__(
        self, knowledge: Knowledge, rows: Rows, design: Design, options: TableOptions, chooses_effects: bool
    ) -> None:
        self.settings = settings = options.budget.settings
        parsimony = options.parsimony
        self.chooses_effects = chooses_effects
        self.effect_price = parsimony * settings.tables.effect_price
        count = min(len(rows.weights), 3 * settings.tables.rows)

        def prior_with(layouts: Layouts, dimensions: Dimensions | None = None) -> Prior:
            scales = np.ones(len(rows.x))
            prior = TablePrior(scales, count, parsimony, options.operators, settings, layouts, dimensions)
            return prior.with_any_operator()

        self.prior = prior_with(design.layouts)
        # A column's few levels restrict the search, but not what the user has written.
        any_levels = design.layouts._replace(levels={})
        self._lenient_prior = prior_with(any_levels)
        self._model = knowledge.model
        # For each target with units, these are its conversions, and the prior of its formulas in coherent units.
        self._with_units: dict[int, tuple[Coherent, Prior]] = {}
        for hole in self._model.holes:
            coherent = Coherent.of(hole)
            if coherent is not None and hole.equation is not None:
                self._with_units[hole.equation] = coherent, prior_with(any_levels, coherent.dimensions())
        self._catalogue = knowledge.catalogue
        self._standardised = design.layouts.standardised
        self._shape = design.shape
        self._layouts = [layout_of(column) for column in rows.x[:, : settings.tables.rows]]
        self._quantities = [quantity_of(name) for name in knowledge.variables]
        self._probes = [Probes(Table(rows.x, y, rows.weights), settings.evidence) for y in rows.y]
        self._has_long_tails = [has_long_tails(y) for y in rows.y]
        self._grammar_prices: dict[object, float] = {}

        # These are the searched targets that are shares.
        self.share_targets = [
            hole.equation
            for hole in self._model.holes
            if hole.equation is not None and self._model.likelihoods[hole.equation].is_share
        ]

        self.refusals: list[Refusal] = []
        if self._model.holes and self._shape is not None:
            self.refusals.append(Refusal("shape", self.breaks_shape))
        # Where the user wrote a part of a formula, that part may be what is wild, and no candidate could avoid it.
        if self._model.holes and self._model.is_separable:
            self.refusals += [
                Refusal(name, partial(self._any_formula, partial(has_fault, self)))
                for name, has_fault in FAULTS.items()
            ]
            if self.share_targets:
                self._far_points = far_points(rows.x)
                self.refusals.append(Refusal("impossible share", self._has_impossible_share))

    def price(self, problem: Curves, fit: Fit) -> float:
        effects = self.effect_price * len(fit.population.spreads)
        return self._form_price(fit) + effects + self._noise_price(problem)

    def standard_price(self, model: Model) -> float:
        """Return the price of a standard model, which for a curve depends on its column's layout and name too."""
        price = self.prior.standard_price(model)
        if self._with_units:
            _, prior = self._with_units[0]
            price -= prior.saving_by_units(model.equations[0])
        entry = model.label.entry
        columns = variables_of(model.equations[0])
        if entry is None or len(columns) != 1:
            return price
        (column,) = columns
        return price + design_price(entry.design, self._layouts[column], self._quantities[column])

    def structure_price(self, fit: Fit) -> float:
        """Return the mean price of a form's fillings without their constants, whatever the parsimony."""
        prior = self._lenient_prior
        if not fit.fillings or not prior.parsimony:
            return 0.0
        solution = self._without_links(fit)
        total = -self._saving_by_units(fit.model, solution)
        for filling in solution.fillings:
            total += prior.price(filling) + prior.normaliser - prior.constants_price(filling.n_constants)
        return max(total, 0.0) / prior.parsimony / len(fit.fillings)

    def _form_price(self, fit: Fit) -> float:
        if fit.model.label.name:
            if self._catalogue is None or self._catalogue.obeys(fit.model, fit.solution.constants):
                return self.standard_price(fit.model)
            return math.inf
        # One form is priced many times, and of the values of its constants little but their signs matters.
        key = fit.key, np.sign(fit.unknowns).tobytes()
        if key not in self._grammar_prices:
            self._grammar_prices[key] = self._grammar_price(fit)
        return self._grammar_prices[key]

    def _grammar_price(self, fit: Fit) -> float:
        solution = self._without_links(fit)
        is_searched_whole = bool(fit.model.holes) and fit.model.is_separable
        price = written_price(fit.model, solution, self.prior if is_searched_whole else self._lenient_prior)
        if not fit.model.is_separable:
            # Fillings that differ only in where a sign or a factor stands are one formula. The shortest comes first.
            price += _TIE_BREAK * size_of(fit.fillings)
        if price < math.inf:
            price -= self._saving_by_units(fit.model, solution)
        for index, hole in enumerate(fit.model.holes):
            if not hole.rule.allows(fit.fillings[index]):
                return math.inf
            if hole.curves:
                curve = _with_borrowed_factor(fit, index)
                price -= self.prior.standard_gain(curve, self._lenient_prior.price(curve), hole.curves)
        return price

    def _saving_by_units(self, model: Model, solution: Solution) -> float:
        """Return how much less a model's formulas cost once the stated units are known."""
        if not self._with_units:
            return 0.0
        constants = [constant(value) for value in solution.constants]
        equations = model.written_out(solution.fillings, constants)
        saving = 0.0
        for target, (coherent, prior) in self._with_units.items():
            equation = equations[target]
            spellings = (equation, coherent.from_user(equation))
            saving += cheapest_arrangement(equation, self._lenient_prior)[0]
            saving -= min(cheapest_arrangement(spelling, prior)[0] for spelling in spellings)
        return saving

    def _without_links(self, fit: Fit) -> Solution:
        """Return the solution with only what stands inside the logistic function of a share, which is free."""
        solution = fit.solution
        for index, hole in enumerate(fit.model.holes):
            inner = inside_logistic(fit.fillings[index]) if hole.equation in self.share_targets else None
            if inner is not None:
                solution = solution.with_filling(index, inner)
        return solution

    def breaks_shape(self, problem: Curves, fit: Fit) -> bool:
        if self._shape is None:
            return False
        return any(self._shape.breach(equation, k) is not None for k, equation in enumerate(fit.system))

    def _has_impossible_share(self, problem: Curves, fit: Fit) -> bool:
        return any(leaves_unit_range(fit.system[target], self._far_points) for target in self.share_targets)

    def _noise_price(self, problem: Curves) -> float:
        """Return the price of noise that grows with the target, where a search may choose it."""
        if not self._model.holes:
            return 0.0
        # Noise that is partly additive and partly relative pays twice, since the ratio of its parts is fitted.
        mixed = [weighting for weighting in problem.weightings if weighting.floor < np.inf]
        return self.settings.prices.amended_noise * (len(problem.amended()) + len(mixed))

    def _any_formula(self, has_fault: Callable[[int, Expr, float], bool], problem: Curves, fit: Fit) -> bool:
        """Return whether a searched target's formula has a fault. One that meets every row exactly is trusted."""
        for target in (hole.equation for hole in self._model.holes):
            assert target is not None
            unexplained = fit.unexplained[target]
            if unexplained > EXACT and has_fault(target, fit.written_out[target], unexplained):
                return True
        return False

    def _has_spike(self, target: int, equation: Expr, unexplained: float) -> bool:
        if self._has_long_tails[target] or not has_inner_constants(equation):
            return False
        return self._probes[target].reach(equation) > self.settings.tables.spike_reach

    def _has_slow_wave(self, target: int, equation: Expr, unexplained: float) -> bool:
        """An angle needs no whole turn. One that a scaler has robbed of its unit shows only in a very close fit."""
        is_close = unexplained < self.settings.tables.near_law
        return self._probes[target].has_slow_wave(equation, self._standardised if is_close else frozenset())

    def _has_fast_wave(self, target: int, equation: Expr, unexplained: float) -> bool:
        return self._probes[target].has_fast_wave(equation)


# A searched formula is refused if it has one of these faults.
FAULTS = {
    "spike between rows": TablePricing._has_spike,
    "slow wave": TablePricing._has_slow_wave,
    "fast wave": TablePricing._has_fast_wave,
}
