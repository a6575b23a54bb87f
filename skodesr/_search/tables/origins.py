"""The row that finds the zero of columns that have lost theirs, as they do in a scaler.

A law such as m₁m₂/r² is short only in the columns' own origins. So the origins are guessed, the shifted table is
searched, and the shifts are refitted together with the constants of its best forms. That is repeated while it gains.
The forms then return to the user's columns, with x + c in the place of each x.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT, VARIABLE
from skodesr._expressions.program import evaluate, run_with_slopes, to_program
from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import (
    Expr,
    add,
    constant,
    constants_of,
    mul,
    power,
    replaced,
    substitute,
    variable,
    walk,
    with_constants,
)
from skodesr._fitting.regression import Regression, fit_equation
from skodesr._search.edits import loosen, unsnapped
from skodesr._search.evidence import evidence
from skodesr._search.plan import Row
from skodesr._search.pool import losing_overflows
from skodesr._search.tables.branches import searched_branch
from skodesr._search.tables.editing import is_unconvincing
from skodesr._search.tables.hole import FormSearch

# A zero is sought below the data, at a distance between these shares of their range. The middle one is the first guess.
_NEAREST, _USUAL, _FARTHEST = 0.01, 0.35, 8.0
# A shift of one range is held back as if it cost this share of the variance, so that an idle one stays where it is.
_RIDGE = 1e-7
_MOST_EVALUATIONS = 25
_STEP = 1e-6  # A slope is taken over this distance.
_FACTOR_ERROR = 0.1  # A column counts as a factor of a form if that leaves at most this share of its squares.
# So many of a branch's best forms, and so many simpler ones, are refitted with their shifts.
_BEST, _SIMPLER = 6, 8


class _Shifted(NamedTuple):
    """A form of the columns x + `shifts`."""

    error: float
    price: float
    equation: Expr
    shifts: Array

    def cost(self, problem: Regression) -> float:
        unexplained = (self.error + problem.rest) / problem.spread
        return evidence(unexplained, len(problem.target), self.equation.n_constants) + self.price


def may_have_lost_origins(search: FormSearch) -> bool:
    may_shift = bool(search.layouts.floating) and search.options.fit_constants
    return may_shift and is_unconvincing(search)


def find_origins(search: FormSearch, quick: Sequence[Row], thorough: Sequence[Row]) -> None:
    """Offer the forms of the shifted table. The `thorough` rows are followed only if the `quick` ones show promise."""
    settings = search.settings.tables
    problem = search.forms.problem
    is_near = search.best.error < settings.promising_shift[0] * problem.spread and not search.leaves_noise
    leaders = [
        leader
        for guess in (_power_law(search), _from_best_form(search))
        for leader in _improved(search, [guess], quick)
    ]
    leaders.sort(key=lambda leader: leader.cost(problem))
    closest = min(leader.error for leader in leaders)
    if not is_near and closest > max(settings.promising_shift[1] * problem.spread, search.best.error):
        return
    for _ in range(settings.origin_rounds):
        before = leaders[0]
        leaders = _improved(search, leaders, thorough)
        gain = before.cost(problem) - leaders[0].cost(problem)
        if not is_unconvincing(search) or gain < search.settings.loop.fast:
            return


def _usual_shifts(search: FormSearch) -> Array:
    x = search.sample.x
    shifts = np.zeros(len(x))
    floating = sorted(search.layouts.floating)
    shifts[floating] = _USUAL * np.ptp(x[floating], axis=1) - x[floating].min(axis=1)
    return shifts


def _from_best_form(search: FormSearch) -> _Shifted:
    """Return a guess of the shifts from the slopes of the best form, however clumsy that is.

    If f is a power of x + a times a function of the other columns, then p f = (x + a) ∂f/∂x, which is linear in a.
    """
    x = search.sample.x
    weights = search.forms.problem.mixing[0]
    shifts = _usual_shifts(search)
    (values,) = weights * evaluate([search.best.equation], x)
    for k in search.layouts.floating:
        nudged = x.copy()
        nudged[k] += _STEP
        slopes = (weights * evaluate([search.best.equation], nudged)[0] - values) / _STEP
        columns = np.nan_to_num(np.column_stack([x[k] * slopes, slopes]), posinf=0, neginf=0)
        (inverse_power, scaled_shift), *_ = np.linalg.lstsq(columns, values)
        shift = scaled_shift / inverse_power
        left_over = values - columns @ (inverse_power, scaled_shift)
        is_factor = left_over @ left_over < _FACTOR_ERROR * (values @ values)
        if is_factor and _NEAREST < (x[k].min() + shift) / np.ptp(x[k]) < _FARTHEST:
            shifts[k] = shift
    return _Shifted(np.inf, np.inf, constant(), shifts)


def _power_law(search: FormSearch) -> _Shifted:
    """Return another guess: an offset plus a product of powers, in which each shift is fitted."""
    x = search.sample.x
    shifts = _usual_shifts(search)
    positive = [k for k in range(len(x)) if (x[k] + shifts[k]).min() > 0]
    powers = [power(variable(k), constant(0.01)) for k in positive]
    shifted_problem = search.forms.problem._replace(points=x + shifts[:, None])
    leaders = []
    for offset in ([], [constant()]):
        start, _ = fit_equation(shifted_problem, add(*offset, mul(constant(), *powers)))
        leaders.append(_with_fitted_shifts(search, start, shifts, price=0.0))
    return min(leaders, key=lambda leader: leader.error)._replace(price=np.inf)


def _improved(search: FormSearch, leaders: list[_Shifted], rows: Sequence[Row]) -> list[_Shifted]:
    """Search the table under the shifts of the first leader. Offer its best forms, and return the new leaders."""
    shifts = leaders[0].shifts
    table = search.table._replace(x=search.table.x + shifts[:, None])
    branch = searched_branch(search, table, search.layouts, rows, [leader.equation for leader in leaders])
    refitted = []
    for found in branch.forms.shortlist(_BEST, _SIMPLER):
        search.budget.count()
        equation = loosen(unsnapped(branch.units.to_user(found.equation)))
        with losing_overflows():
            refitted.append(_with_fitted_shifts(search, equation, shifts, found.price))
    for leader in refitted:
        search.forms.offer(_in_given_columns(leader))
    search.recount()
    return sorted([*refitted, leaders[0]], key=lambda leader: leader.cost(search.forms.problem))


def _in_given_columns(shifted: _Shifted) -> Expr:
    columns = [
        add(variable(k), constant(shift)) if shift else variable(k) for k, shift in enumerate(shifted.shifts)
    ]
    return tidy(substitute(shifted.equation, columns))


def _with_fitted_shifts(search: FormSearch, equation: Expr, shifts: Array, price: float) -> _Shifted:
    """Fit a form's constants together with one shift for each floating column, however often that stands in it."""
    problem = search.forms.problem
    floating = sorted(search.layouts.floating)
    n_constants = equation.n_constants

    def shifted(node: Expr) -> Expr | None:
        is_floating = node.op == VARIABLE and node.value in search.layouts.floating
        return Expr(ADD, (node, constant(0.0))) if is_floating else None

    program = to_program([replaced(equation, shifted)])
    slots = np.array(_slots(equation, floating), np.int64)
    x = problem.points[floating]
    ranges = np.ptp(x, axis=1)
    start = np.concatenate([constants_of(equation), shifts[floating]])
    ridge = np.hstack([np.zeros((len(x), n_constants)), np.diag(np.sqrt(_RIDGE * problem.spread) / ranges)])
    weights = problem.mixing[0]

    def residuals(unknowns: Array) -> Array:
        values, _ = run_with_slopes(program, problem.points, slots, unknowns[None])
        return np.concatenate([weights * values[0, 0] - problem.target, ridge @ (unknowns - start)])

    def jacobian(unknowns: Array) -> Array:
        _, slopes = run_with_slopes(program, problem.points, slots, unknowns[None])
        return np.vstack([np.nan_to_num(slopes[0, :, 0] * weights, posinf=0, neginf=0).T, ridge])

    if not np.isfinite(residuals(start)).all():
        return _Shifted(np.inf, np.inf, equation, shifts)
    unbounded = np.full(n_constants, np.inf)
    low = np.concatenate([-unbounded, _NEAREST * ranges - x.min(axis=1)])
    high = np.concatenate([unbounded, _FARTHEST * ranges - x.min(axis=1)])
    start = start.clip(low, high)
    result = least_squares(
        residuals, start, jacobian, (low, high), x_scale="jac", ftol=1e-4, max_nfev=_MOST_EVALUATIONS
    )

    error = float(result.fun[: len(weights)] @ result.fun[: len(weights)])
    fitted_shifts = shifts.copy()
    fitted_shifts[floating] = result.x[n_constants:]
    return _Shifted(error, price, with_constants(equation, iter(result.x.tolist())), fitted_shifts)


def _slots(equation: Expr, floating: list[int]) -> list[int]:
    """Return the unknown of each constant of the shifted form, from left to right. The shifts are the last unknowns."""
    slots = []
    n_seen = 0
    for node in walk(equation):
        if node.op == CONSTANT:
            slots.append(n_seen)
            n_seen += 1
        elif node.op == VARIABLE and node.value in floating:
            slots.append(equation.n_constants + floating.index(int(node.value)))
    return slots
