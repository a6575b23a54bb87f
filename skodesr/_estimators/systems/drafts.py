"""A fit of the search as the draft of an answer, in the user's units."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer, Doubt
from skodesr._estimators.final.parameters import echelon
from skodesr._estimators.systems.next_run import NextRun
from skodesr._estimators.systems.preparing import Prepared
from skodesr._estimators.systems.start_rules import chosen_starts, with_held_starts
from skodesr._estimators.systems.stating import StatedFit
from skodesr._fitting.noise import STATE_RESOLUTION, Noise
from skodesr._fitting.openings import Openings
from skodesr._fitting.shooting import Shooting
from skodesr._search.pool import Candidate
from skodesr._search.systems.latent.prices import bends

_DEVIATIONS_PER_MEDIAN = 1.4826  # Normal noise has a standard deviation of so many times its median size.


class Draft(NamedTuple):
    answer: Answer
    candidate: Candidate
    layout: Layout  # It has the hidden states of this model.
    path: Dataset  # The fitted states and the user's inputs, still in the search's units.
    jacobian: Callable[[], Array]  # It computes the derivatives of the answer's unknowns by those of the fit.

    @classmethod
    def of(cls, candidate: Candidate, source: str, runs: Prepared, data: Dataset) -> "Draft":
        """Return the draft of a candidate. `data` holds the runs that the search ended on, in the user's units."""
        fit = candidate.fit
        problem: Shooting = candidate.problem
        n_states = len(fit.model.equations)
        layout = runs.layout_of(fit.model)
        stated = StatedFit.of(fit, layout.variables, [n_states + k for k in data.doses])
        model = replace(stated.model, label=stated.model.label._replace(hidden=tuple(layout.hidden)))

        with_effects = problem.path(fit)
        path = replace(with_effects, x=with_effects.x[:, :n_states], dosing=None)
        scale = Scale(fit.model.time, stated.sizes)
        answer = Answer.draft(model, stated.solution, candidate.cost, source)._replace(
            population=None if problem.is_plain_form(fit) else stated.population,
            runs=_starts_and_effects(candidate, stated.sizes, len(runs.labels)),
            ties=_ties(candidate, stated),
            arbitrary=stated.arbitrary,
            sizes=stated.sizes,
            next_run=NextRun.like_longest(path, scale, problem.data.never_negative)._asdict(),
        )
        answer = _with_noise(answer, candidate).found(remarks=tuple(stated.remarks))

        has_found_states = len(layout.hidden) > len(runs.layout.hidden)
        if has_found_states and any(bends(fit.model, filling) for filling in fit.fillings):
            answer = answer.found(doubt=Doubt.BENT_HIDDEN_STATE.value)

        starts = chosen_starts(answer, fit.population.scatter, len(runs.layout.integrated), data)
        if data.doses:
            starts = starts._replace(detection_limits=_detection_limits(answer, problem, path, data))
        answer = with_held_starts(answer._replace(starts=starts), data)
        return cls(answer, candidate, layout, path, stated.jacobian)

    @property
    def problem(self) -> Shooting:
        problem: Shooting = self.candidate.problem
        return problem

    @property
    def search_noise(self) -> Noise:
        """The noise of the measured states as the search estimated it, in the user's units."""
        level = self.candidate.fit.level
        noise = self.problem.noise
        measured = slice(self.problem.data.n_measured)
        additive = level * noise.additive[measured] * self.answer.sizes[measured] ** 2
        return Noise(additive, level * noise.relative[measured])


def _starts_and_effects(candidate: Candidate, sizes: Array, n_runs: int) -> Array:
    """Return a row for each run that the user passed. It is blank if the search has not seen that run."""
    fit = candidate.fit
    problem: Shooting = candidate.problem
    state_sizes = sizes[: len(fit.model.equations)]
    effect_sizes = np.ones(len(fit.population.spreads))
    first_rows = problem.first_rows(fit) * np.append(state_sizes, effect_sizes)
    rows = np.full((n_runs, first_rows.shape[1]), np.nan)
    # The pieces of a run share its number. They are written in reverse, so that the first piece counts.
    rows[problem.data.numbers[::-1]] = first_rows[::-1]
    return rows


def _ties(candidate: Candidate, stated: StatedFit) -> Array:
    """Return the directions in which the stated unknowns may move, or an empty array if all move freely."""
    directions = candidate.problem.directions(candidate.fit)
    unknowns = stated.solution.unknowns
    if directions.shape == (len(unknowns), len(unknowns)):
        return np.zeros((0, 0))
    return echelon(stated.jacobian() @ directions, unknowns)


def _with_noise(answer: Answer, candidate: Candidate) -> Answer:
    """Return the answer with the kind and the size of the noise that the search found for each measured state."""
    problem: Shooting = candidate.problem
    level = candidate.fit.level
    measured = slice(problem.data.n_measured)
    additive = (level * problem.noise.additive[measured] + STATE_RESOLUTION**2) * answer.sizes[measured] ** 2
    relative = level * problem.noise.relative[measured]
    polynomials = tuple(
        (constant, 0.0, quadratic)
        for constant, quadratic in zip(additive.tolist(), relative.tolist(), strict=True)
    )
    return answer.found(
        may_widen=not any(likelihood.stated for likelihood in problem.likelihoods),
        noise=polynomials,
        likelihoods=tuple(likelihood.name for likelihood in problem.likelihoods),
    )


def _detection_limits(answer: Answer, problem: Shooting, path: Dataset, data: Dataset) -> Array:
    """Return, for each measured state, the size up to which a value before the first dose counts as 0."""
    additive, _, _ = np.transpose(answer.findings.noise)
    near_zero = _lower_deviations(problem.data, path) * answer.sizes[: data.n_measured]
    deviations = np.minimum(near_zero, np.sqrt(additive))
    deviations[[likelihood.positive for likelihood in problem.likelihoods]] = 0.0
    return Openings(answer.model, answer.system, data).detection_limits(deviations)


def _lower_deviations(data: Dataset, path: Dataset) -> Array:
    """Return a robust standard deviation of each measured state's residuals, among the lower half of its values."""
    deviations = np.zeros(data.n_measured)
    for state, values in enumerate(data.measured.T):
        is_low = values <= np.nanmedian(values)
        residuals = np.abs(values - path.x[:, state])
        deviations[state] = _DEVIATIONS_PER_MEDIAN * np.median(residuals[is_low])
    return deviations
