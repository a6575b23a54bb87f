"""The search for the holes of a table's model, where plain least squares on one target will not do.

Each round linearises the model around its best fit, which makes a hole a weighted table of its own. The forms
that a search finds there are then fitted in the model itself.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.tables import Table, search_scales
from skodesr._expressions.operators import PRICES
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.tree import Expr, constant, forms_of, variables_of
from skodesr._fitting.curves import RESOLUTION, CurveFit, Rows, first_weights, fit_curve, refit_curve, weighed
from skodesr._fitting.screening import arguments_of, around_curve, influences
from skodesr._fitting.table_noise import neighbour_fraction
from skodesr._model.model import Model, Solution
from skodesr._search.equations import EquationSearch
from skodesr._search.evidence import digits_price
from skodesr._search.holes import HoleSearch, flexible
from skodesr._search.library import Library
from skodesr._search.prior import Context, Prior, front, size_of, written_price
from skodesr._search.settings import Tables
from skodesr._search.tables.formulas import FormulaSearch
from skodesr._search.tables.problems import counted_rows


class Candidate(NamedTuple):
    fit: CurveFit
    price: float
    source: str


def independent_fraction(model: Model, rows: Rows, fit: CurveFit) -> float:
    """Of the rows, given how the residuals of neighbours hang together."""
    residuals = np.sqrt(fit.precision) * (fit.targets - fit.means)
    system, shown = model.assembled(fit.solution)[0], slice(Tables.RANKED_ROWS)
    fractions = []
    for equation, errors, y, mean in zip(system, residuals, rows.y, fit.means, strict=True):
        used = sorted(variables_of(equation)) or list(range(min(len(rows.x), Tables.COLUMNS)))
        exact = np.abs(y - mean).max() <= 1e-8 * np.abs(y).max()
        fractions.append(1.0 if exact else neighbour_fraction(rows.x[used, shown], errors[shown], ()))
    return min(fractions)


def weighed_cost(rows: Rows, fit: CurveFit, share: float) -> float:
    """As in evidence.py but for the price, if that `share` of the rows counts."""
    means = np.average(fit.targets, axis=1, weights=fit.precision)[:, None]
    spread = (fit.precision * (fit.targets - means) ** 2).sum() + 1e-300
    unexplained = max(fit.deviances.sum() / spread, RESOLUTION**2)
    return share * fit.misfit + digits_price(len(fit.solution.unknowns), share * rows.y.size, unexplained)


def written_prior(rows: Rows, parsimony: float) -> Prior:
    """For `written_price`."""
    return Prior(np.ones(len(rows.x)), min(len(rows.weights), 3 * Tables.ROWS), parsimony, PRICES)


class ModelSearch:
    def __init__(
        self, model: Model, rows: Rows, search: FormulaSearch, seeds: Sequence[Sequence[Expr]]
    ) -> None:
        self.model, self.rows, self.search, self.seeds = model, rows.head(Tables.RANKED_ROWS), search, seeds
        self.prior, self.candidates = (
            written_prior(rows, search.parsimony),
            dict[tuple[str, ...], Candidate](),
        )
        self.notes: list[str] = []

    def run(self) -> tuple[list[Candidate], float]:
        """The leaders, the best first, and the share of a misfit that counts."""
        fit = self._start()
        for _ in range(Tables.ROUNDS):
            before = fit
            for k in range(len(self.model.holes)):
                for filling, source in self._forms(fit, k):
                    self._enter(fit.solution.with_filling(k, filling), source, fit)
                if not self.candidates:
                    raise cannot_evaluate("known")
                fit = self._ranked()[0][0].fit
            ratios = np.log(fit.precision / before.precision)
            same = forms_of(fit.solution.fillings) == forms_of(before.solution.fillings)
            if same or self.search.budget.cut_short or (self.model.is_separable and ratios.std() < 0.3):
                break
        ranked, share = self._ranked()
        return front(ranked, [size_of(c.fit.solution.fillings) for c in ranked], Tables.REPORTED[0]), share

    def _start(self) -> CurveFit:
        """While the named constants are sought, a hole is first a constant and then a polynomial."""
        model, rows, budget = self.model, self.rows, self.search.budget
        solution = Solution(tuple(constant() for _ in model.holes))
        if model.is_separable:
            return first_weights(model, rows, solution)
        fits = []
        for bent in (False, True):
            fillings = tuple(
                flexible(filling, len(hole.arguments))
                if bent and len(hole.arguments) <= Tables.COLUMNS
                else filling
                for hole, filling in zip(model.holes, solution.fillings, strict=True)
            )
            if fit := fit_curve(
                model, rows, fillings, self.search.rng, budget.effort, lambda: budget.cut_short
            ):
                fits.append(fit)
                solution = fit.solution
        if not fits:
            raise cannot_evaluate("known")
        return min(fits, key=lambda fit: fit.misfit)

    def _forms(self, fit: CurveFit, k: int) -> Iterator[tuple[Expr, str]]:
        model, hole, x = self.model, self.model.holes[k], self.rows.x
        points = np.nan_to_num(arguments_of(model, fit.solution, k, x))
        if hole.equation is not None:
            target, weights = fit.targets[hole.equation], fit.precision[hole.equation]
        elif len(model.calls(k)) == 1:
            slopes = influences(model, fit.solution, k, x)[0]
            weights = (slopes**2 * fit.precision).sum(axis=0)
            change = (slopes * fit.precision * (fit.targets - fit.means)).sum(axis=0) / weights
            target = evaluate([fit.solution.fillings[k]], points)[0] + change
        else:
            target = weights = np.zeros(0)
        if (usable := np.isfinite(target) & (weights > 1e-14 * weights.max(initial=0))).any():
            table = Table.of(points.T[usable], target[usable], weights[usable], self.search.rng)
            reweight = hole.equation is not None and model.likelihoods[hole.equation].kind == "auto"
            formulas, notes, _ = self.search(table, hole, self.seeds[k], reweight)
            self.notes += notes if hole.equation is not None else []
            yield from ((formula.equation, formula.source) for formula in formulas)
        if hole.equation is None:
            yield from ((filling, "search") for filling in self._screened(fit, k, points))

    def _screened(self, fit: CurveFit, k: int, points: Array) -> list[Expr]:
        """Here the named constants adapt, and the function may stand with several arguments."""
        search, rows, fillings = self.search, self.rows.head(Tables.ROWS), []
        scales = search_scales(points)
        with search.budget.stoppable():
            search.budget.count()
            near = weighed(self.model, rows, fit.solution, fit.means[:, : Tables.ROWS])
            problem = around_curve(self.model, rows.x, near, k, scales)
            prior = Prior(scales, problem.observations, search.parsimony, search.operators)
            forms = EquationSearch(problem, prior, search.budget, Context())
            library = Library.for_states(np.nan_to_num(problem.points), prior)
            found, _ = HoleSearch(forms, [], library, 1.0, int(search.rng.integers(2**63))).run()
            fillings = [in_units(one.equation, scales.tolist(), 1.0, spread=False) for one in found]
        return fillings or [constant()]

    def _enter(self, solution: Solution, source: str, near: CurveFit) -> None:
        if fit := refit_curve(self.model, self.rows, solution, near):
            known = self.candidates.get(key := forms_of(fit.solution.fillings))
            if known is None or fit.misfit < known.fit.misfit - 0.01:
                price = written_price(self.model, fit.solution, self.prior)
                self.candidates[key] = Candidate(fit, price, known.source if known else source)

    def _ranked(self) -> tuple[list[Candidate], float]:
        n = len(self.rows.weights)
        closest = min(
            self.candidates.values(), key=lambda c: weighed_cost(self.rows, c.fit, 1.0) + 0.5 * c.price
        )
        share = (
            counted_rows(independent_fraction(self.model, self.rows, closest.fit), n, Tables.LEAST_COUNT) / n
        )
        return sorted(
            self.candidates.values(), key=lambda c: weighed_cost(self.rows, c.fit, share) + c.price
        ), share


def cannot_evaluate(parameter: str, rows: str = "some rows") -> ValueError:
    return ValueError(
        f"{parameter}: the formula is undefined in {rows}, whatever its constants. Check for a logarithm, a root "
        "or a division where a column is zero or negative."
    )
