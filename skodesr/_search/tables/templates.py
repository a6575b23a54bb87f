"""Plain fillings for unknown functions that stand inside a formula of the user's.

The search of such a hole sees the model linearised around a fit. So it cannot leave a start at which the hole has no
influence, as in cos(f) at f = 0. Nor can it see that a constant of the filling only repeats another, as in f*g. Both
are mended here, by fits of the whole model.

Several fillings may give the very same model, as f = x and f = 0 do in a + b*x + f(x). Neither the data nor the prices
should choose among those. The one that does least is kept, so that the named constants mean what the user wrote.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.numbers import nearest_simple
from skodesr._expressions.operators import COS, NUMBER, SIN, VARIABLE
from skodesr._expressions.rewriting import spread_numbers, tidy
from skodesr._expressions.tree import (
    ONE,
    ZERO,
    Expr,
    add,
    constant,
    constants_of,
    holes_of,
    mul,
    number,
    power,
    variable,
    walk,
    with_leaves,
)
from skodesr._fitting.fit import Fit
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.hole_influence import arguments_of, finite_or_zero, jacobian_by_unknowns
from skodesr._model.model import Model
from skodesr._search.edits import simplifications
from skodesr._search.pool import Candidate
from skodesr._search.tables.fitter import PRECISE
from skodesr._search.tables.search import TableSearch, is_exact

# A hole within a wave starts as a line or a square, whose angle changes by each of these many radians over the data.
_RADIANS = (1.5, *range(3, 42, 3))
# Each argument gets such starts only if there are at most so many.
_MOST_ARGUMENTS = 4
# So many leaders are simplified, each in at most so many steps.
_LEADERS = 2
_STEPS = 8
# A constant that lies within this relative distance of a simple number is tried at that number.
_EXACTLY = 1e-6
# Two precise fits whose misfits differ by less than so many nats are spellings of one model.
_SAME_MISFIT = 1e-3
# A constant is idle if the others can imitate all but this share of its influence.
_IMITATED = 1e-8


def linear_starts(search: TableSearch, start: Fit) -> Iterator[Fit]:
    """Yield starts in which the unknown functions are lines or chirps, and named constants have natural sizes."""
    model = search.model
    rows = search.sample.rows
    named = tuple(Guesses.for_table(model, rows.x, rows.y).first.tolist())
    start = search.sample.start(model, start.solution._replace(constants=named))
    inner = [k for k, hole in enumerate(model.holes) if hole.equation is None]
    for index in inner:
        points = np.nan_to_num(arguments_of(model, start.solution, index, rows.x))
        if len(points) > _MOST_ARGUMENTS:
            continue
        in_wave = _stands_in_wave(model, index)
        for k, values in enumerate(points):
            for filling in _first_fillings(k, values, in_wave):
                yield start.with_filling(index, filling)


def _first_fillings(k: int, values: Array, in_wave: bool) -> Iterator[Expr]:
    """Yield fillings in the argument `k` alone, which takes those `values`."""
    for exponent, phase in product((1, 2), (0.0, np.pi / 2)) if in_wave else [(1, 0.0)]:
        width = float(np.ptp(values**exponent)) or 1.0
        for slope in [1.0, *(radians / width for radians in (_RADIANS if in_wave else _RADIANS[:1]))]:
            yield add(constant(phase), mul(constant(slope), power(variable(k), exponent)))


def _stands_in_wave(model: Model, index: int) -> bool:
    waves = [node for equation in model.equations for node in walk(equation) if node.op in (SIN, COS)]
    return any(index in holes_of(wave) for wave in waves)


def has_inner_holes(search: TableSearch) -> bool:
    return search.options.fit_constants and any(hole.equation is None for hole in search.model.holes)


def simplify_fillings(search: TableSearch) -> None:
    """Simplify the leaders' fillings, and rid their rivals of idle constants."""
    # These are the keys of the forms that have left the pool for a plainer spelling.
    dropped: set[object] = set()
    for leader in search.pool.ranked()[:_LEADERS]:
        if leader.fit.key not in dropped:
            _simplify(search, leader, dropped)

    checked: set[object] = set()
    while rivals := [one for one in search.survivors_of_pool() if one.fit.key not in checked]:
        checked.add(rivals[0].fit.key)
        if _has_idle_constant(search, rivals[0].fit):
            _fix_idle_constant(search, rivals[0], dropped)


def _simplify(search: TableSearch, parent: Candidate, dropped: set[object]) -> None:
    """Go on to a plainer spelling of the same model, or else to a simpler model of lower cost, while there is one."""
    tried = {parent.fit.key, *dropped}
    for _ in range(_STEPS):
        simpler = list(_simpler(search, parent, tried))
        precise = search.fitter.refit(search.sample, parent.fit, PRECISE)
        spellings = [parent, *(one for one in simpler if _fit_alike(one.fit, precise))]
        best = min(spellings, key=_elaborateness)
        for spelling in spellings:
            if _elaborateness(spelling) > _elaborateness(best):
                _drop(search, spelling, dropped)
        if best is parent:
            remaining = [one for one in simpler if one.fit.key not in dropped]
            best = min([parent, *remaining], key=lambda candidate: candidate.cost)
        if best is parent:
            return
        parent = best


def _fix_idle_constant(search: TableSearch, parent: Candidate, dropped: set[object]) -> None:
    """Replace a candidate by the first that fits alike with one constant of a filling at 0 or at 1."""
    precise = search.fitter.refit(search.sample, parent.fit, PRECISE)
    for value, (index, filling) in product((0.0, 1.0), enumerate(parent.fit.fillings)):
        for k in range(filling.n_constants):
            search.budget.count()
            start = parent.fit.with_filling(index, _with_fixed_constant(filling, k, value))
            fit = search.fitter.fit(search.sample, start, PRECISE)
            if _fit_alike(fit, precise) and (fit.key in dropped or search.pool.keep(fit, parent.sources)):
                _drop(search, parent, dropped)
                return


def _drop(search: TableSearch, candidate: Candidate, dropped: set[object]) -> None:
    search.pool.candidates.pop(candidate.fit.key, None)
    dropped.add(candidate.fit.key)


def _with_fixed_constant(filling: Expr, k: int, value: float) -> Expr:
    return with_leaves(filling, (number(value) if j == k else None for j in range(filling.n_constants)))


def _fit_alike(fit: Fit, other: Fit) -> bool:
    if is_exact(fit) and is_exact(other):
        return True
    return abs(fit.misfit - other.misfit) < _SAME_MISFIT


def _elaborateness(candidate: Candidate) -> tuple[int, int, int, int]:
    """Return the counts of the fillings' constants, variables, nodes and minus signs. A 0 has no node."""
    fillings = tuple(filling for filling in candidate.fit.fillings if filling.form != ZERO.form)
    n_constants = sum(filling.n_constants for filling in fillings)
    nodes = [node for filling in fillings for node in walk(filling)]
    n_variables = sum(node.op == VARIABLE for node in nodes)
    n_signs = sum(node.op == NUMBER and node.value < 0 for node in nodes)
    return n_constants, n_variables, len(nodes), n_signs


def _has_idle_constant(search: TableSearch, fit: Fit) -> bool:
    """Return whether the other constants can undo a change in one of them."""
    n_unknowns = len(fit.solution.unknowns)
    if n_unknowns < 2:
        return False
    points = np.ascontiguousarray(search.sample.rows.x[:, : search.settings.tables.rows])
    jacobian = jacobian_by_unknowns(fit.model, fit.solution, points)
    influences = finite_or_zero(jacobian).reshape(n_unknowns, -1)
    sizes = np.abs(influences).max(axis=1, keepdims=True) + 1e-300
    return bool(np.linalg.matrix_rank(influences / sizes, tol=_IMITATED) < n_unknowns)


def _simpler(search: TableSearch, parent: Candidate, tried: set[object]) -> Iterator[Candidate]:
    for index, hole in enumerate(search.model.holes):
        if hole.equation is not None:
            continue
        for filling in _simpler_fillings(search, parent.fit.fillings[index], len(hole.arguments)):
            start = parent.fit.with_filling(index, filling)
            if start.key in tried or search.pricing.price(search.sample, start) == np.inf:
                continue
            tried.add(start.key)
            search.budget.count()
            candidate = search.pool.keep(search.fitter.fit(search.sample, start, PRECISE), parent.sources)
            if candidate is not None:
                yield candidate


def _simpler_fillings(search: TableSearch, filling: Expr, n_arguments: int) -> Iterator[Expr]:
    """Yield 0, 1, each bare argument, and the filling with a constant fixed, its sign reversed or a part removed."""
    yield ZERO
    yield ONE
    for k in range(min(n_arguments, _MOST_ARGUMENTS)):
        yield variable(k)
        yield mul(constant(), variable(k))
    values = constants_of(filling)
    for k, value in enumerate(values):
        simple, distance = nearest_simple(value)
        for fixed in {1.0, np.copysign(1.0, value), simple if distance < _EXACTLY else 1.0}:
            yield _with_fixed_constant(filling, k, fixed)
    yield spread_numbers(mul(number(-1), filling))
    yield from map(tidy, simplifications(filling, search.pricing.prior))
