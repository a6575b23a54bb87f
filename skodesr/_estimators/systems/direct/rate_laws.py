"""The search for unknown functions in a mechanistic model, in which each candidate gets a fit of the whole model.

A filling is a sum of terms, which may share a denominator 1 + c·x + c·z + ... Each term is a coefficient times one
*factor* of each argument: none, a power, or a curve that saturates, inhibits or crowds. The search begins with mass
action, and then changes one part at a time. A new form first takes the constants with which it best imitates the
present one along the fitted runs, so a few iterations suffice to judge it.
"""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.tables import Table
from skodesr._estimators.systems.direct.fitter import DirectFitter, Trial
from skodesr._estimators.systems.direct.ranking import Ranked, fitted_cost, prior_for
from skodesr._expressions.operators import EXP
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ONE, Expr, add, call, constant, mul, power, variable
from skodesr._fitting.hole_influence import arguments_of
from skodesr._fitting.regression import fit_equation
from skodesr._inference.multistart import Settings
from skodesr._model.model import Model, Solution
from skodesr._search.prior import Context, Prior
from skodesr._search.systems.prices import Preferences
from skodesr._search.tables.problems import regression_for

_ABSENT, _LINEAR, _SATURATING, _INHIBITING = 0, 1, 4, 5  # These are places among the factors.
_MOST_TERMS = 3
_MOST_FORMS = 150  # So many forms are fitted, times the effort.
_BEAM = 3  # The neighbours of so many leaders are tried,
_MARGIN = 6.0  # if they lie within so many nats of the best.
_TOLERANCE = 0.05
_ITERATIONS = 40
_SEED_STARTS = 6  # A first form gets so many descents, times the effort, for each constant without a guess.
_NEW_TERM = 0.1  # A new term begins at this share of the filling's size.
_MOST_POINTS = 300


def _factors(x: Expr, size: float) -> list[Expr]:
    """Return each factor of an argument, with first values that suit its typical `size`."""
    scale = constant(1 / size)
    return [
        ONE,
        x,
        power(x, 2),
        power(x, constant(1.5)),
        mul(x, power(add(constant(size), x), -1)),
        power(add(constant(size), x), -1),
        power(x, -1),
        power(add(ONE, power(mul(scale, x), constant(2.0))), -1),
        power(add(ONE, power(mul(scale, x), constant(-2.0))), -1),
        call(EXP, mul(constant(-0.3 / size), x)),
    ]


class _Form(NamedTuple):
    terms: frozenset[tuple[int, ...]]  # Each term has the number of one factor for each argument.
    denominator: tuple[int, ...] = ()  # These arguments stand in a denominator that all terms share.

    def neighbours(self, n_arguments: int, n_factors: int) -> Iterator["_Form"]:
        """Yield the forms with one factor changed, with one term more or less, or with another denominator."""
        arguments = range(n_arguments)
        for term in sorted(self.terms):
            others = self.terms - {term}
            if others:
                yield self._replace(terms=others)
            for k in arguments:
                for factor in range(n_factors):
                    yield self._replace(terms=others | {(*term[:k], factor, *term[k + 1 :])})
        if len(self.terms) < _MOST_TERMS:
            for term in _monomials(n_arguments):
                yield self._replace(terms=self.terms | {term})
        if n_arguments > 1:
            for shared in [(), *combinations(arguments, 2), tuple(arguments)]:
                yield self._replace(denominator=shared)
        if len(self.denominator) == 2 and len(self.terms) == 1:
            # A denominator that is left with one argument is a factor of that.
            (term,) = self.terms
            for k in self.denominator:
                factor = _SATURATING if term[k] == _LINEAR else _INHIBITING
                yield _Form(frozenset({(*term[:k], factor, *term[k + 1 :])}))


def _n_terms(forms: tuple[_Form, ...]) -> int:
    return sum(len(form.terms) for form in forms)


def _monomials(n_arguments: int) -> list[tuple[int, ...]]:
    """Return the product of all arguments, and those of up to two."""
    subsets = [
        tuple(range(n_arguments)),
        *(one for size in (1, 2, 0) for one in combinations(range(n_arguments), size)),
    ]
    return [
        tuple(_LINEAR if k in subset else _ABSENT for k in range(n_arguments))
        for subset in dict.fromkeys(subsets)
    ]


def _filling(form: _Form, points: Array, size: float) -> Expr:
    """Return a form with first values, with which its terms have about that `size` at the `points`."""
    sizes = [float(np.sqrt(np.mean(column**2))) or 1.0 for column in points]
    factors = [_factors(variable(k), own) for k, own in enumerate(sizes)]
    terms = []
    for term in sorted(form.terms):
        body = mul(*[factors[k][factor] for k, factor in enumerate(term)])
        (values,) = np.nan_to_num(evaluate([body], points), posinf=0, neginf=0)
        terms.append(mul(constant(size / len(form.terms) / (np.sqrt(np.mean(values**2)) or 1.0)), body))
    denominator = add(ONE, *[mul(constant(_NEW_TERM / sizes[k]), variable(k)) for k in form.denominator])
    return mul(add(*terms), power(denominator, -1))


class RateLawSearch:
    def __init__(self, fitter: DirectFitter, model: Model, preferences: Preferences) -> None:
        self._fitter = fitter
        self._model = model
        self._preferences = preferences
        self._priors: list[Prior] = []
        self._found: dict[tuple[_Form, ...], Ranked] = {}
        # For each form that was tried, this is the misfit of the parent that gave it its first values.
        self._tried: dict[tuple[_Form, ...], float] = {}

    def run(self) -> list[Ranked]:
        """Return each form that could be fitted. If time is up, there is still the first."""
        self._seed()
        with self._fitter.budget.stoppable():
            self._climb()
            if self._found and self._fitter.adopt_noise(self._found[self._leaders(1)[0]].trial):
                self._refit_leaders()
                self._climb()
        return list(self._found.values())

    def _leaders(self, count: int) -> list[tuple[_Form, ...]]:
        return sorted(self._found, key=lambda forms: self._found[forms].cost)[:count]

    def _parents(self) -> list[tuple[_Form, ...]]:
        """Return the close leaders, and then the best candidate of each smaller number of terms.

        A needless term may make up for a wrong factor in another, and no single change mends both.
        """
        ranked = self._leaders(len(self._found))
        limit = self._found[ranked[0]].cost + _MARGIN
        shorter: dict[int, tuple[_Form, ...]] = {}
        for forms in ranked:
            if _n_terms(forms) < _n_terms(ranked[0]):
                shorter.setdefault(_n_terms(forms), forms)
        return [*(one for one in ranked[:_BEAM] if self._found[one].cost < limit), *shorter.values()]

    def _climb(self) -> None:
        """Explore the neighbours of the parents, until those of all have been tried."""
        budget = self._fitter.budget
        most_forms = len(self._tried) + budget.scaled(_MOST_FORMS)
        explored: set[tuple[_Form, ...]] = set()
        while self._found and not self._fitter.is_late():
            parents = self._parents()
            waiting = [one for one in parents if one not in explored]
            if not waiting:
                return
            if len(self._tried) > most_forms and waiting[0] != parents[0]:
                return
            if len(self._tried) > 2 * most_forms:
                budget.exhausted = True
                return
            explored.add(waiting[0])
            self._explore(waiting[0])

    def _refit_leaders(self) -> None:
        """Keep only the best forms, refitted under the fitter's new weights. Any other may then be tried again."""
        trials = {
            forms: self._fitter.descended(self._found[forms].trial.answer, _TOLERANCE, _ITERATIONS)
            for forms in self._leaders(2 * _BEAM)
        }
        self._found = {}
        self._tried = {}
        for forms, trial in trials.items():
            self._keep(forms, trial)

    def _seed(self) -> None:
        """Fit a few plain forms from many first values: products of the arguments, and their sum."""
        model = self._model
        counts = [len(hole.arguments) for hole in model.holes]
        n_open = 1 + sum(named.guess is None for named in model.constants)
        n_starts = self._fitter.budget.scaled(_SEED_STARTS * n_open)
        settings = Settings(_TOLERANCE, least_starts=n_starts, agreeing=2, most_starts=2 * n_starts)

        seeds = [
            tuple(_Form(frozenset(_monomials(n)[k : k + 1] or _monomials(n)[-1:])) for n in counts)
            for k in range(max(counts) + 2)
        ]
        for forms in dict.fromkeys(seeds):
            if self._found and self._fitter.is_late():
                break
            fillings = tuple(
                _filling(form, np.ones((n, 1)), 1.0) for form, n in zip(forms, counts, strict=True)
            )
            draft = self._fitter.draft(model, Solution(fillings, (1.0,) * len(model.constants)), "search")
            self._keep(forms, self._fitter.searched(draft, settings))

    def _explore(self, forms: tuple[_Form, ...]) -> None:
        """Fit the neighbours of each filling of one candidate."""
        parent = self._found[forms].trial
        solution = parent.answer.solution
        variables = self._fitter.path(parent.answer, is_dense=True).variables
        for index, form in enumerate(forms):
            points = arguments_of(self._model, solution, index, variables)
            points = points[:, np.isfinite(points).all(axis=0)]
            points = points[:, :: points.shape[1] // _MOST_POINTS + 1]
            (values,) = evaluate([solution.fillings[index]], points)
            for neighbour in form.neighbours(len(points), len(_factors(variable(0), 1.0))):
                changed = (*forms[:index], neighbour, *forms[index + 1 :])
                if self._is_worth_trying(changed, forms) and not self._fitter.is_late():
                    self._try(changed, parent, index, _imitating(neighbour, points, np.nan_to_num(values)))

    def _is_worth_trying(self, forms: tuple[_Form, ...], parent: tuple[_Form, ...]) -> bool:
        """Return whether a form is new, or is no longer than its parent and may have failed for poor first values."""
        if forms not in self._tried:
            return True
        limit = self._found[parent].trial.misfit + _MARGIN
        has_failed = forms not in self._found or self._found[forms].trial.misfit > limit
        return has_failed and self._tried[forms] > limit and _n_terms(forms) <= _n_terms(parent)

    def _try(self, forms: tuple[_Form, ...], trial: Trial, index: int, filling: Expr) -> None:
        self._tried[forms] = trial.misfit
        parent = trial.answer
        solution = parent.solution.with_filling(index, filling)
        price = self._price(solution)
        if price == np.inf:
            return
        best = min(self._found.values(), key=lambda one: one.cost)
        draft = self._fitter.draft(self._model, solution, "search", parent.sizes)._replace(runs=parent.runs)
        hope = best.trial.misfit + _MARGIN + self._price(best.trial.answer.solution) - price
        self._keep(forms, self._fitter.descended(draft, _TOLERANCE, _ITERATIONS, hope))

    def _keep(self, forms: tuple[_Form, ...], trial: Trial | None) -> None:
        self._tried.setdefault(forms, np.inf)
        if trial is None:
            return
        if not self._priors:
            self._priors = [
                prior_for(trial, self._preferences, len(hole.arguments)) for hole in self._model.holes
            ]
        answer = trial.answer
        n_named = len(self._model.constants)
        cost = (
            fitted_cost(trial, answer.n_unknowns)
            + self._price(answer.solution)
            + self._priors[0].constants_price(n_named)
        )
        if cost < (self._found[forms].cost if forms in self._found else np.inf):
            self._found[forms] = Ranked(trial._replace(others=(), is_settled=True), cost)

    def _price(self, solution: Solution) -> float:
        triples = zip(self._priors, self._model.holes, solution.fillings, strict=True)
        return sum(
            prior.price(filling, Context(rule=hole.rule, curves=hole.curves))
            for prior, hole, filling in triples
        )


def _imitating(form: _Form, points: Array, values: Array) -> Expr:
    """Return a form with constants that bring it near to those values, but leave each of its parts some effect."""
    size = float(np.sqrt(np.mean(values**2))) or 1.0
    first = _filling(form, points, size)
    weights = 1 / (values**2 + (_NEW_TERM * size) ** 2)
    fitted, error = fit_equation(regression_for(Table(points, values, weights)), first)
    if not error < np.inf or fitted.form != first.form:
        return first
    before, after = (Solution((one,)).unknowns for one in (first, fitted))
    # A form that holds the present one would imitate it with a constant of 0 or infinity, and stay there.
    ratios = np.abs(after / before)
    if ((ratios > 0.03) & (ratios < 30)).all():
        return fitted
    return first
