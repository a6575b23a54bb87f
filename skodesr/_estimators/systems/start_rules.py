"""Decide how the last step fits the start of each state: in each run apart, once for all runs, or not at all."""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer, Starts
from skodesr._estimators.systems.starts import HeldStarts
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import variables_of
from skodesr._fitting.empty_starts import NEARLY_EMPTY
from skodesr._fitting.openings import Openings, is_signed, steady_runs
from skodesr._model.population import FEW_OWNERS

_ALIKE = 2 * NEARLY_EMPTY  # All runs start alike if they scatter by at most this share of a state's size.
_EMPTY = 0.01  # A stored start counts as empty below this share of its state's size.
_PROBES = 16  # The sign of a rate is tried at so many random points.
_PROBE_SPREAD = 2  # This is the standard deviation of their logarithms, around those of the variables' sizes.


def plain_starts(answer: Answer) -> Starts:
    """Return starts that are fitted unless they are known. Without a population, each run has its own."""
    n_states = len(answer.model.equations)
    is_open = np.ones(n_states, bool)
    is_open[list(answer.model.starts)] = False
    spreads = np.inf if answer.population is None else answer.population.scatter
    return Starts(np.where(is_open, spreads, 0.0), is_open, np.full(n_states, -np.inf))


def inferred_starts(answer: Answer) -> Starts:
    """Return the starts of an answer that was stored without them. A state that began empty in every run is held so."""
    starts = plain_starts(answer)
    if answer.population is None or not answer.runs.size:
        return starts
    n_states = len(answer.model.equations)
    largest = np.fmax.reduce(np.abs(answer.runs[:, :n_states]))
    is_empty = (largest < _EMPTY * answer.sizes[:n_states]) & (answer.population.centres == 0)
    return starts._replace(spreads=np.where(is_empty, 0.0, starts.spreads), fitted=starts.fitted & ~is_empty)


def chosen_starts(answer: Answer, scatter: Array, n_named: int, data: Dataset) -> Starts:
    """Return the starts of a draft. The search found them to `scatter` by those shares of each state's size.

    The user has measured or named the first `n_named` states. Among few runs, each has its own start of those. Any
    further state was found by the search, and starts as the search found it to, unless that was by a formula
    of the other starts, which few runs cannot test.
    """
    plain = plain_starts(answer)
    population = answer.population
    if population is None:
        return plain

    states = np.arange(len(scatter))
    is_measured = states < data.n_measured
    is_named = states < n_named
    is_alike = scatter <= _ALIKE
    has_formula = np.isin(states, list(answer.model.start_formulas))
    has_level = np.where(is_measured, population.centres != 0, has_formula)

    is_empty = is_alike & ~has_level
    if not (data.doses and answer.model.holes):
        # The search leaves a named state empty only before a dose. In a given model, resting.py has decided that.
        is_empty &= ~is_named
    is_open = plain.fitted & ~is_empty
    is_own = (is_named | _follow_other_starts(answer)) & (len(data) <= FEW_OWNERS)
    is_shared = is_alike | (has_level & (len(data) == 1))

    spreads = np.where(is_shared, 0.0, population.scatter)
    spreads[is_own] = np.inf
    spreads[~is_open] = 0.0
    is_fitted = is_open & (has_level | is_named)
    return Starts(spreads, is_fitted, _lowest_starts(answer, data))


def _follow_other_starts(answer: Answer) -> Array:
    """Return whether each state has a start formula that holds a state."""
    n_states = len(answer.model.equations)
    follows = np.zeros(n_states, bool)
    for state, formula in answer.model.start_formulas.items():
        follows[state] = any(k < n_states for k in variables_of(formula))
    return follows


def with_held_starts(answer: Answer, data: Dataset) -> Answer:
    """Return the answer with no start fitted that every run holds.

    If only some runs start empty, then each of the others has a start of its own.
    """
    starts = answer.starts
    assert starts is not None
    held = HeldStarts.of(answer, data)
    is_measured = np.arange(len(starts.spreads)) < data.n_measured
    is_always_held = held.either.all(axis=0)
    is_ever_empty = held.empty[~steady_runs(data)].any(axis=0)
    is_own = is_ever_empty & (is_measured | starts.fitted)

    spreads = np.where(is_own, np.inf, starts.spreads)
    spreads[is_always_held] = 0.0
    is_fitted = (starts.fitted | is_own) & ~is_always_held
    lowest = starts.lowest.copy()
    if data.doses:
        # Noise may take a drug's values below 0, but not the drug.
        is_drug = Openings(answer.model, answer.system, data).drugs[: data.n_measured]
        lowest[np.flatnonzero(is_drug & ~is_signed(data))] = 0.0

    if answer.population is not None:
        centres = np.where(held.empty.all(axis=0), 0.0, answer.population.centres)
        answer = answer._replace(population=answer.population._replace(centres=centres))
    return answer._replace(starts=starts._replace(spreads=spreads, fitted=is_fitted, lowest=lowest))


def _lowest_starts(answer: Answer, data: Dataset) -> Array:
    """Return the lower bound of each start. It is 0 for the amounts in a study with doses."""
    lowest = np.full(len(answer.model.equations), -np.inf)
    if data.doses:
        is_amount = np.append(data.never_negative, _stay_positive(answer)[data.n_measured :])
        lowest[is_amount] = 0.0
    return lowest


def _stay_positive(answer: Answer) -> Array:
    """Return whether each state's rate is not negative at 0 while all others are positive, as that of an amount is."""
    rng = np.random.default_rng(0)
    points = answer.sizes[:, None] * rng.lognormal(0, _PROBE_SPREAD, (len(answer.sizes), _PROBES))
    rates = answer.dynamics.rates
    stay_positive = np.zeros(len(answer.model.equations), bool)
    for state in range(len(stay_positive)):
        at_zero = points.copy()
        at_zero[state] = 0.0
        stay_positive[state] = (evaluate([rates[state]], at_zero) >= 0).all()
    return stay_positive
