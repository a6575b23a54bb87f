"""A fit of the search as the draft of an answer, in the user's units."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer, Starts
from skodesr._estimators.final.parameters import echelon
from skodesr._estimators.systems.advice import Experiment
from skodesr._estimators.systems.conventions import stated
from skodesr._estimators.systems.starts import HeldStarts
from skodesr._expressions.program import evaluate
from skodesr._fitting.empty_starts import NEARLY_EMPTY
from skodesr._fitting.noise import RESOLUTION
from skodesr._fitting.resting import Openings, is_signed, steady_runs
from skodesr._fitting.shooting import Shooting
from skodesr._model.population import FEW_OWNERS
from skodesr._search.experiments.prices import bends
from skodesr._search.pool import Candidate

_DEVIATIONS_PER_MEDIAN = 1.4826  # of the absolute values of normal noise


class Draft(NamedTuple):
    answer: Answer
    candidate: Candidate
    path: Dataset  # of the states and the user's inputs, still rescaled
    jacobian: Callable[[], Array]  # of the answer's unknowns by those of the fit

    @classmethod
    def of(
        cls, candidate: Candidate, source: str, layout: Layout, named: Layout, given: Dataset, n_runs: int
    ) -> "Draft":
        """The `named` layout has only the user's hidden states. `given` holds the usable ones of `n_runs` runs."""
        problem: Shooting = candidate.problem
        fit, n, m = candidate.fit, len(candidate.fit.model.equations), given.n_measured
        sizes = np.array(fit.model.sizes[: len(layout.variables)])
        state = partial(stated, fit, sizes, layout.variables, [n + k for k in given.doses])
        model, solution, population, arbitrary, sizes, remarks, _ = state(with_jacobian=False)

        def jacobian() -> Array:
            return state(with_jacobian=True).jacobian

        directions = problem.directions(fit)
        is_free = directions.shape == (len(solution.unknowns),) * 2
        model = replace(model, label=model.label._replace(hidden=tuple(layout.hidden)))
        path = problem.path(fit)
        path = replace(path, x=path.x[:, :n], dosing=None)

        first_rows = problem.first_rows(fit) * np.append(sizes[:n], np.ones(len(population.spreads)))
        runs = np.full((n_runs, first_rows.shape[1]), np.nan)
        runs[problem.data.numbers[::-1]] = first_rows[::-1]  # of a run in pieces, the first counts
        next_run = Experiment.like(path, Scale(fit.model.time, sizes), problem.data.never_negative)
        answer = Answer.draft(model, solution, candidate.cost, source)._replace(
            population=None if problem.is_plain_form(fit) else population,
            runs=runs,
            ties=np.zeros((0, 0)) if is_free else echelon(jacobian() @ directions, solution.unknowns),
            arbitrary=arbitrary,
            sizes=sizes,
            next_run=next_run._asdict(),
        )
        additive = (fit.level * problem.noise.additive[:m] + RESOLUTION**2) * sizes[:m] ** 2
        relative = fit.level * problem.noise.relative[:m]
        answer = answer.found(
            remarks=tuple(remarks),
            may_widen=not any(likelihood.stated for likelihood in problem.likelihoods),
            noise=tuple((a, 0.0, b) for a, b in zip(additive.tolist(), relative.tolist(), strict=True)),
            likelihoods=tuple(likelihood.name for likelihood in problem.likelihoods),
        )
        if len(layout.hidden) > len(named.hidden) and any(bends(fit.model, one) for one in fit.fillings):
            answer = answer.found(
                doubt="a curve in a hidden state can be traded for others by a change of variable"
            )
        starts = _starts(answer, fit.population.scatter, len(named.integrated), given)
        if given.doses:
            deviations = np.minimum(_lower_deviations(problem, path) * sizes[:m], np.sqrt(additive))
            deviations[[likelihood.positive for likelihood in problem.likelihoods]] = 0.0
            limits = Openings(model, answer.system, given).detection_limits(deviations)
            starts = starts._replace(detection_limits=limits)
        answer = _with_held_starts(answer._replace(starts=starts), given)
        return cls(answer, candidate, path, jacobian)


def plain_starts(answer: Answer) -> Starts:
    """Each run has its own, unless they are known. Or else they scatter as the answer's population says."""
    n = len(answer.model.equations)
    is_open = ~np.isin(np.arange(n), list(answer.model.starts))
    spreads = np.inf if answer.population is None else answer.population.scatter
    return Starts(np.where(is_open, spreads, 0.0), is_open, np.full(n, -np.inf))


def _starts(answer: Answer, scatter: Array, n_named: int, data: Dataset) -> Starts:
    """`scatter` is the search's, in sizes of each state. The user has measured or named the first `n_named` states.

    Among few runs, each has its own start of those. A state that the search found starts as that found it to.
    """
    plain = plain_starts(answer)
    if (population := answer.population) is None:
        return plain
    model, states = answer.model, np.arange(len(scatter))
    is_measured = states < data.n_measured
    has_level = np.where(is_measured, population.centres != 0, np.isin(states, list(model.start_formulas)))
    is_alike = scatter <= 2 * NEARLY_EMPTY
    # The search leaves a state empty before a dose. In a given model, resting.py has decided that.
    may_be_empty = bool(data.doses and model.holes) | (states >= n_named)
    is_empty = is_alike & ~has_level & may_be_empty
    is_own = (states < n_named) & (len(data) <= FEW_OWNERS)
    spreads = np.where(is_alike | (has_level & (len(data) == 1)), 0.0, population.scatter)
    is_open = plain.fitted & ~is_empty
    spreads = np.where(is_open, np.where(is_own, np.inf, spreads), 0.0)
    fitted = is_open & (is_own | has_level | (states < n_named))

    lowest = np.full(len(states), -np.inf)
    if data.doses:
        never_negative = np.append(data.never_negative, _stay_positive(answer)[data.n_measured :])
        lowest[never_negative] = 0.0
    return Starts(spreads, fitted, lowest)


def _lower_deviations(problem: Shooting, path: Dataset) -> Array:
    """The robust standard deviation of each column's residuals, among the lower half of its values."""
    deviations = np.zeros(problem.data.n_measured)
    for i, values in enumerate(problem.data.measured.T):
        is_low = values <= np.nanmedian(values)
        deviations[i] = _DEVIATIONS_PER_MEDIAN * np.median(np.abs(values - path.x[:, i])[is_low])
    return deviations


def _with_held_starts(answer: Answer, data: Dataset) -> Answer:
    """A start is not fitted if every run holds it. Beside runs that start empty, each other one has its own."""
    assert answer.starts is not None
    held = HeldStarts.of(answer, data)
    spreads, fitted, lowest, limits = answer.starts
    is_measured = np.arange(len(spreads)) < data.n_measured
    is_held = held.either.all(axis=0)
    is_own = (held.empty & ~steady_runs(data)[:, None]).any(axis=0) & (is_measured | fitted)
    spreads = np.where(is_own, np.inf, spreads)
    if data.doses:
        # Noise may take a drug's values below 0, but not the drug.
        drugs = Openings(answer.model, answer.system, data).drugs
        lowest = lowest.copy()
        lowest[np.flatnonzero(drugs[: data.n_measured] & ~is_signed(data))] = 0.0
    starts = Starts(np.where(is_held, 0.0, spreads), (fitted | is_own) & ~is_held, lowest, limits)
    if (population := answer.population) is not None:
        centres = np.where(held.empty.all(axis=0), 0.0, population.centres)
        answer = answer._replace(population=population._replace(centres=centres))
    return answer._replace(starts=starts)


def _stay_positive(answer: Answer) -> Array:
    """Whether each state's rate is not negative at 0 while all others are positive, as that of an amount is."""
    system, n = answer.dynamics.rates, len(answer.model.equations)
    points = answer.sizes[:, None] * np.random.default_rng(0).lognormal(0, 2, (len(answer.sizes), 16))
    at_zero = [evaluate([system[i]], points * (np.arange(len(points)) != i)[:, None]) for i in range(n)]
    return np.array([(rates >= 0).all() for rates in at_zero])
