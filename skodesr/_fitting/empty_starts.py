"""The measured states that start empty in a study with doses, while their equations are still sought.

resting.py decides that for a whole model, before it is fitted. A form that the search has just written is judged by
the same rule here, and its prior on those starts is narrowed or widened to match.
"""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._fitting.fit import Fit
from skodesr._fitting.openings import before_doses, drug_states, unseen_starts
from skodesr._fitting.segmented import SegmentedRuns

NEARLY_EMPTY = 1e-3  # The scatter of a drug before its first dose, if that was not measured.
_SMALL = 0.1  # A value counts as small below this share of its column's largest one.


def drug_columns(data: Dataset) -> Array:
    """Which measured states look like a drug: they are small before a dose, or not yet measured and small later."""
    sizes = np.abs(data.measured)
    before = np.fmax.reduce(sizes[before_doses(data)], initial=np.nan)
    lowest = np.where(np.isnan(before), np.fmin.reduce(sizes), before)
    return np.asarray((lowest < _SMALL * np.fmax.reduce(sizes)) & bool(data.doses))


def unseen_drugs(data: Dataset) -> Array:
    """The measured states that the data alone show to start empty, since no value before a dose says otherwise."""
    if not data.doses:
        return np.zeros(data.n_measured, bool)
    return np.asarray(drug_columns(data) & unseen_starts(data))


def unsure_starts(data: Dataset) -> Array:
    """The measured states that nothing shows before the first dose, and that may or may not be a drug's."""
    return np.asarray(unseen_starts(data) & ~unseen_drugs(data))


def starts_empty(fit: Fit, n_measured: int) -> Array:
    centres = fit.population.centres[:n_measured]
    scatter = fit.population.scatter[:n_measured]
    return np.asarray((centres == 0) & (scatter <= NEARLY_EMPTY))


def emptied(fit: Fit, marked: Array) -> Fit:
    """With the `marked` ones of the measured states starting at 0."""
    states = np.flatnonzero(marked)
    centres = fit.population.centres.copy()
    scatter = fit.population.scatter.copy()
    centres[states] = 0.0
    scatter[states] = np.minimum(scatter[states], NEARLY_EMPTY)
    return fit._replace(population=fit.population._replace(centres=centres, scatter=scatter))


def with_resting_starts(runs: SegmentedRuns, fit: Fit, unsure: Array) -> Fit:
    """An `unsure` state starts empty if only doses fill it, and else its start is fitted."""
    model = fit.model
    m = runs.data.n_measured
    unsure = unsure & (fit.population.scatter[:m] > 0)
    if not unsure.any():
        return fit
    is_drug = np.zeros(m, bool)
    if model.holes:
        width = len(model.equations) + runs.data.u.shape[1]
        is_drug = np.isin(
            np.arange(m), drug_states(fit.rates, width, model.dose_variables, model.start_formulas)
        )

    refilled = np.flatnonzero(unsure & ~is_drug & starts_empty(fit, m))
    centres = fit.population.centres.copy()
    scatter = fit.population.scatter.copy()
    centres[refilled] = runs.grid.guess[0][refilled][:, runs.firsts].mean(axis=1)
    scatter[refilled] = 1.0
    population = fit.population._replace(centres=centres, scatter=scatter)
    return emptied(fit._replace(population=population), unsure & is_drug)


def negative_starts(runs: SegmentedRuns, fit: Fit, unsure: Array) -> Array:
    """Those of the `unsure` states that the fit starts below 0, although their values never are."""
    m = runs.data.n_measured
    starts = fit.states[0][:m, runs.firsts].mean(axis=1)
    is_fitted = unsure & (fit.population.scatter[:m] > 0) & ~starts_empty(fit, m)
    return np.asarray(is_fitted & runs.data.never_negative & (starts < 0))
