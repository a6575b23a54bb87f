"""Turn a stored answer into a fit to its runs again, around which the likelihood can be explored."""

from collections.abc import Callable, Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.trajectories import Trajectory
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.systems.fingerprints import fingerprint_of
from skodesr._estimators.systems.following import FittedSystem, individual_of
from skodesr._estimators.systems.leaps import abrupt_changes, cut_at
from skodesr._estimators.systems.preparing import fitted_runs, from_first_times
from skodesr._estimators.systems.start_rules import inferred_starts
from skodesr._estimators.systems.study import RunStudy

# The stored starts belong to these runs if they leave residuals of at most so many times those of the fit.
_LIKE_THE_FIT = 1.5


def refitted(
    system: FittedSystem, trajectories: Sequence[Trajectory], stop: Callable[[], bool]
) -> tuple[FinalFit | None, str]:
    """Return the system as a fit to those runs, or None if it cannot follow them whole; and their fingerprint."""
    answer = system.answer
    data, _ = fitted_runs(trajectories, system.layout, answer.findings.single_shooting)
    fingerprint = fingerprint_of(data)
    if answer.findings.in_segments:
        return None, fingerprint

    data = _arranged_as_in_fit(system, data, trajectories)
    if answer.starts is None:
        system = system._replace(answer=answer._replace(starts=inferred_starts(answer)))
    if data.numbers.max() < len(answer.runs):
        fit = _begun(system, data, answer.runs[data.numbers], stop)
        if fit is not None and _is_like_the_fit(fit):
            return fit, fingerprint
    return _begun_from_new_starts(system, data, stop), fingerprint


def _arranged_as_in_fit(system: FittedSystem, data: Dataset, trajectories: Sequence[Trajectory]) -> Dataset:
    """Return the runs so that they begin, are cut and are ordered as those of the answer's fit were."""
    answer = system.answer
    if answer.population is not None:
        data = from_first_times(data, trajectories, system.layout)
    if answer.findings.between_leaps:
        return cut_at(data, np.asarray(abrupt_changes(data).any(axis=1)))
    if answer.owners and set(answer.owners) == set(data.numbers.tolist()):
        # The runs must stand in the order of their own constants.
        return data.with_runs(np.searchsorted(data.numbers, answer.owners))
    return data


def _begun_from_new_starts(system: FittedSystem, data: Dataset, stop: Callable[[], bool]) -> FinalFit | None:
    """Return the fit that sets out from the start and the effects that `predict` finds for each run."""
    answer = system.answer
    rows = []
    for run in range(len(data)):
        individual = individual_of(answer, data.with_runs([run]), system.noise)
        rows.append(np.append(individual.anchors[0], individual.effects))
    first_values = np.array(rows)
    answer = answer._replace(runs=np.zeros((data.numbers.max() + 1, first_values.shape[1])))
    return _begun(system._replace(answer=answer), data, first_values, stop)


def _begun(
    system: FittedSystem, data: Dataset, first_values: Array, stop: Callable[[], bool]
) -> FinalFit | None:
    """Return the fit that sets out from those `first_values`, or None if the model has no solution there.

    It leaves out as many outliers as the answer's fit did.
    """
    answer = system.answer
    names = system.layout.states
    residuals = np.array(answer.findings.residuals or [1.0])
    relative_error = float((residuals / answer.sizes[: len(residuals)]).min())
    study = RunStudy(data, first_values, names, relative_error)
    fit = FinalFit(answer, study, stop)
    if not fit.begin(is_draft=False):
        return None
    if not any(answer.findings.outliers):
        return fit

    outliers = _furthest_values(study, fit.point.residuals, answer.findings.outliers)
    study = RunStudy(data.with_outliers(outliers), first_values, names, relative_error)
    fit = FinalFit(answer, study, stop)
    if not fit.begin(is_draft=False):
        return None
    return fit


def _furthest_values(study: RunStudy, residuals: Array, counts: Sequence[int]) -> Array:
    """Return a mask `(points, measured states)` of the largest residuals, with those `counts` in each state."""
    is_furthest = np.zeros(study.data.measured.shape, bool)
    is_plain = study.values.sides == 0
    for state, count in enumerate(counts):
        distances = np.where(is_plain & (study.values.columns == state), np.abs(residuals), 0.0)
        furthest = np.argsort(-distances)[:count]
        is_furthest[study.rows[furthest], state] = True
    return is_furthest


def _is_like_the_fit(fit: FinalFit) -> bool:
    """Return whether the residuals are about as small as those that the answer has stored."""
    arguments, *_ = fit.parameters.unknowns.arguments(fit.point.z)
    present = fit.study.with_means(fit.answer, fit.point.means, arguments).findings.residuals
    stored = fit.answer.findings.residuals
    if not stored:
        return False
    return bool((np.array(present) <= _LIKE_THE_FIT * np.array(stored)).all())
