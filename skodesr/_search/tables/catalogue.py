"""Screening the catalogue: a rough fit of every standard model, which shows the few that deserve a real one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import NUMBER, POW
from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import Fit
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.rows import Rows
from skodesr._fitting.squares import Squares, promising, screening_fit
from skodesr._model.catalogue.designs import is_proportion
from skodesr._model.catalogue.families import Family
from skodesr._model.catalogue.ordering import in_order, keeps_order
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Weighing
from skodesr._search.evidence import evidence
from skodesr._search.pool import Pool, losing_overflows
from skodesr._search.standard.families import members
from skodesr._search.tables.search import TableSearch

# A finalist may trail by so many more nats for each row, which a pattern or an effect may yet overturn.
_MARGIN_PER_ROW = 0.1


class _Screened(NamedTuple):
    cost: float
    model: Model
    constants: tuple[float, ...]


class _Noise:
    """One model of the noise as least squares, and the standard models that have been screened under it."""

    def __init__(self, problem: Curves) -> None:
        self.problem = problem
        working = problem.working(None)
        self.targets = working.targets
        self.precision = working.precision
        mean = np.average(self.targets, weights=self.precision)
        self.spread = float((self.precision * (self.targets - mean) ** 2).sum()) + 1e-300
        self.screened: list[_Screened] = []


def finalists(
    search: TableSearch, problem: Curves, models: Sequence[Model], families: Sequence[Family]
) -> list[Fit]:
    """Return the likeliest of the `models` and of the members of the `families`, with the best first.

    They are fitted without effects, under each model of the noise that needs no fit to weigh the rows.
    """
    problem = problem.head(search.settings.tables.rows)
    noises = [_Noise(own) for own in problem.noise_models(None)]
    pool = Pool(problem, search.pricing, Weighing())
    with search.budget.stoppable():
        rng = np.random.default_rng(0)
        for model in _suitable(search, problem, models):
            search.budget.count()
            with losing_overflows():
                _screen(search, model, noises, rng)
        for noise in noises:
            _keep_leaders(search, pool, noise)
        for family in families:
            if family.proportion and not _has_proportions(problem):
                continue
            for noise in noises:
                with losing_overflows():
                    _keep_members(search, pool, family, noise.problem)

    settings = search.settings.standard
    ranked = pool.ranked()[: settings.finalists]
    margin = settings.margin + _MARGIN_PER_ROW * problem.count
    return [candidate.fit for candidate in ranked if candidate.cost < ranked[0].cost + margin]


def _has_proportions(problem: Curves) -> bool:
    """Return whether the target is a share, as its noise states or its values suggest."""
    return problem.likelihoods[0].is_share or is_proportion(problem.rows.y)


def _suitable(search: TableSearch, problem: Curves, models: Sequence[Model]) -> Iterator[Model]:
    """Yield the models that the rows can determine. One without a height is for proportions alone."""
    most_constants = problem.count - search.settings.evidence.spare_rows
    has_proportions = _has_proportions(problem)
    for model in models:
        needs_proportions = model.label.entry is not None and model.label.entry.proportion
        if len(model.constants) <= most_constants and (has_proportions or not needs_proportions):
            yield model


def _screen(search: TableSearch, model: Model, noises: Sequence[_Noise], rng: np.random.Generator) -> None:
    """Add a model's screening fit to each of the `noises`. Each fit also starts from the one before."""
    first = noises[0]
    rows = first.problem.rows
    guesses = Guesses.of(model, rows.x, np.sqrt((rows.y**2).mean(axis=1)))
    solution = Solution((), tuple(guesses.first.tolist()))
    squares = Squares(model, solution, rows.x, first.targets, first.precision)
    starts = _starts(model, squares, rows, guesses, rng)
    price = search.pricing.standard_price(model)
    for noise in noises:
        squares.reweigh(noise.targets, noise.precision)
        unknowns, error = screening_fit(squares, starts, guesses)
        if error == np.inf:
            return
        misfit = evidence((error + squares.floor) / noise.spread, first.problem.count, len(unknowns))
        noise.screened.append(_Screened(misfit + price, model, tuple(unknowns.tolist())))
        starts = np.vstack([unknowns, starts[: np.count_nonzero(~squares.linear)]])


def _starts(model: Model, squares: Squares, rows: Rows, guesses: Guesses, rng: np.random.Generator) -> Array:
    """Return promising values of a model's constants, one set in each row.

    A curve such as 10^(A - B/x) is first fitted to the logarithm of a positive target. Its height is then a linear
    unknown, which needs no start, whatever the target's unit is.
    """
    (curve,) = model.equations
    if curve.op != POW or curve.args[0].op != NUMBER or not (rows.y > 0).all():
        return promising(squares, guesses, rng)
    base, exponent = curve.args
    logarithms = np.log(rows.y) / np.log(base.value)
    solution = Solution((), tuple(guesses.first.tolist()))
    exponent_model = replace(model, equations=(exponent,))
    in_logarithms = Squares(exponent_model, solution, rows.x, logarithms, np.ones(rows.y.shape))
    unknowns, _ = screening_fit(in_logarithms, promising(in_logarithms, guesses, rng), guesses)
    return unknowns[None]


def _keep_leaders(search: TableSearch, pool: Pool[Curves], noise: _Noise) -> None:
    """Work out the likelihood of the models that lead by their working squares and their prices."""
    problem = noise.problem
    for leader in islice(_in_customary_order(noise.screened), search.settings.standard.scored):
        with losing_overflows():
            start = problem.start(leader.model, Solution((), leader.constants))
            pool.keep(problem.held(start), None, problem)


def _in_customary_order(screened: Sequence[_Screened]) -> Iterator[_Screened]:
    """Yield the screened models whose constants can be put in their customary order, with the best first."""
    for one in sorted(screened, key=lambda one: one.cost):
        constants = in_order(one.model, one.constants)
        if keeps_order(one.model, constants):
            yield one._replace(constants=constants)


def _keep_members(search: TableSearch, pool: Pool[Curves], family: Family, problem: Curves) -> None:
    constants = (float(np.median(problem.rows.y)),) if family.base else ()
    bare = problem.fit(problem.start(family.member(()), Solution((), constants)))
    for fit in members(family, problem, bare, search.pricing.prior, search.budget):
        pool.keep(fit, None, problem)
