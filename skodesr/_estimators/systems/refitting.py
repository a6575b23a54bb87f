"""A stored answer as a fit to its runs again, around which the likelihood can be explored."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.layout import Layout
from skodesr._data.trajectories import Trajectory
from skodesr._estimators.answers import Answer, Starts
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.systems.drafts import plain_starts
from skodesr._estimators.systems.preparing import abrupt_changes, cut_at, fitted_runs
from skodesr._estimators.systems.runs import individual_of
from skodesr._estimators.systems.study import RunStudy, fingerprint_of
from skodesr._fitting.noise import Noise
from skodesr._model.population import FEW_OWNERS

_LIKE_THE_FIT = 1.5  # times its residuals, within which the stored starts belong to these runs
_EMPTY = 0.01  # of a state's size


def run_fingerprints(data: Dataset) -> dict[str, int]:
    """The number of each run by its fingerprint, if they are so few that each has constants or starts of its own."""
    runs = range(len(data) if len(data) <= FEW_OWNERS else 0)
    return {fingerprint_of(data.with_runs([run])): int(data.numbers[run]) for run in runs}


def in_order_of_fit(
    trajectories: Sequence[Trajectory], layout: Layout, numbers: Mapping[str, int]
) -> list[Trajectory]:
    """`numbers` are the `run_fingerprints` of the fit. Other runs than those stay as they are."""
    present = run_fingerprints(fitted_runs(trajectories, layout)[0])
    if present.keys() != numbers.keys() or max(numbers.values(), default=0) >= len(trajectories):
        return list(trajectories)
    places = {numbers[fingerprint]: place for fingerprint, place in present.items()}
    others = (place for place in range(len(trajectories)) if place not in places.values())
    return [trajectories[places[k] if k in places else next(others)] for k in range(len(trajectories))]


def refitted(
    answer: Answer, layout: Layout, trajectories: Sequence[Trajectory], noise: Noise, stop: Callable[[], bool]
) -> tuple[FinalFit | None, str]:
    """None if it cannot follow these runs in one piece. Also returns their fingerprint."""
    data = fitted_runs(trajectories, layout)[0]
    fingerprint = fingerprint_of(data)
    if answer.findings.in_segments:
        return None, fingerprint
    if answer.population is not None:
        whole = layout.dataset(trajectories, first_times=True)
        data = whole.with_runs(np.flatnonzero(np.isin(whole.numbers, data.numbers)))
    if answer.findings.between_leaps:
        data = cut_at(data, np.asarray(abrupt_changes(data).any(axis=1)))
    if answer.owners and not answer.findings.between_leaps and {*answer.owners} == {*data.numbers.tolist()}:
        data = data.with_runs(
            np.searchsorted(data.numbers, answer.owners)
        )  # in the order of its own constants
    answer = answer._replace(starts=answer.starts or _inferred_starts(answer))

    fit = None
    if data.numbers.max() < len(answer.runs):
        fit = _begun(answer, layout, data, answer.runs[data.numbers], stop)
    if fit is None or not _is_like_the_fit(fit):
        individuals = [individual_of(answer, data.with_runs([run]), noise) for run in range(len(data))]
        firsts = np.array([np.append(own.anchors[0], own.effects) for own in individuals])
        answer = answer._replace(runs=np.zeros((data.numbers.max() + 1, firsts.shape[1])))
        fit = _begun(answer, layout, data, firsts, stop)
    return fit, fingerprint


def _inferred_starts(answer: Answer) -> Starts:
    """For an answer that was stored without them. A state that began empty in every run is held so."""
    starts, n = plain_starts(answer), len(answer.model.equations)
    if answer.population is None or not answer.runs.size:
        return starts
    is_empty = np.fmax.reduce(np.abs(answer.runs[:, :n])) < _EMPTY * answer.sizes[:n]
    is_empty &= answer.population.centres == 0
    return starts._replace(spreads=np.where(is_empty, 0.0, starts.spreads), fitted=starts.fitted & ~is_empty)


def _begun(
    answer: Answer, layout: Layout, data: Dataset, firsts: Array, stop: Callable[[], bool]
) -> FinalFit | None:
    """Without as many outliers as the answer's fit left out: the values that lie furthest from it."""
    residuals = np.array(answer.findings.residuals or [1.0])
    share = float((residuals / answer.sizes[: len(residuals)]).min())
    fit = FinalFit(answer, study := RunStudy(data, firsts, layout.states, share), stop)
    if not fit.begin(is_draft=False):
        return None
    if not any(answer.findings.outliers):
        return fit
    outliers = np.zeros(data.measured.shape, bool)
    sizes = np.abs(fit.point.residuals) * (study.values.sides == 0)
    for i, count in enumerate(answer.findings.outliers):
        outliers[study.rows[np.argsort(-sizes * (study.values.columns == i))[:count]], i] = True
    fit = FinalFit(answer, RunStudy(data.with_outliers(outliers), firsts, layout.states, share), stop)
    return fit if fit.begin(is_draft=False) else None


def _is_like_the_fit(fit: FinalFit) -> bool:
    arguments = fit.parameters.unknowns.arguments(fit.point.z)[0]
    residuals = fit.study.with_means(fit.answer, fit.point.means, arguments).findings.residuals
    stored = fit.answer.findings.residuals
    return bool(stored) and bool((np.array(residuals) <= _LIKE_THE_FIT * np.array(stored)).all())
