"""The choice between the routes of a system's fit: multiple shooting, a mechanistic model, or a driven record."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from skodesr._compiled import numerics
from skodesr._estimators.systems.direct.fitter import DirectFitter
from skodesr._estimators.systems.direct.mechanisms import mechanisms
from skodesr._estimators.systems.direct.ranking import finished_answers, outcome_of
from skodesr._estimators.systems.direct.records import RecordFit, follows, is_record, is_settled, leaves_noise
from skodesr._estimators.systems.listing import Ranker
from skodesr._estimators.systems.outcome import Outcome
from skodesr._estimators.systems.preparing import Prepared, allows_single_shooting
from skodesr._expressions.operators import SIGN
from skodesr._expressions.tree import variables_of, walk
from skodesr._search.budget import Budget
from skodesr._search.systems.prices import Preferences
from skodesr._search.systems.sampling import in_canonical_order, thinned

# The search of a rate law sees a narrow family of forms. These are the odds that the truth lies outside it.
_UNTRIED_RATE_LAWS = 0.2
_SCREENED = 500  # The usual search is first tried on so many values of a long record.


class Task(NamedTuple):
    runs: Prepared
    preferences: Preferences
    budget: Budget
    rng: np.random.Generator
    rank: Ranker


def outcome_by_route(task: Task, usual_search: Callable[[Task], Outcome]) -> Outcome:
    if task.runs.is_mechanistic:
        return _of_mechanism(task)
    if is_record(task.runs):
        return _of_record(task, usual_search)
    usual = usual_search(task)
    if not leaves_noise(usual) and _switches_at_states(task.runs) and not task.budget.cut_short:
        # The fixed steps of multiple shooting cannot tell how a run depends on the place of such a switch.
        with suppress(ValueError):
            direct = _of_mechanism(task)
            if leaves_noise(direct):
                return direct
    return usual


def _switches_at_states(runs: Prepared) -> bool:
    """Return whether single shooting can fit a whole given model, whose rates jump at a threshold of its states."""
    model = runs.knowledge.model
    if model.holes or not allows_single_shooting(runs.knowledge, runs.parameters):
        return False
    signs = [node for rate in model.equations for node in walk(rate) if node.op == SIGN]
    return any(k < len(model.equations) for sign in signs for k in variables_of(sign))


def _of_mechanism(task: Task) -> Outcome:
    with numerics():
        return task.budget.essential(lambda: _by_single_shooting(task))


def _by_single_shooting(task: Task) -> Outcome:
    runs, preferences, budget, rng, rank = task
    fitter = DirectFitter(runs, in_canonical_order(runs.from_first_times()), budget, rng)
    ranked = mechanisms(fitter, preferences)
    untried_odds = _UNTRIED_RATE_LAWS if runs.knowledge.model.holes else 0.0
    return outcome_of(budget.essential(lambda: finished_answers(fitter, ranked, rank, untried_odds)), fitter)


def _of_record(task: Task, usual_search: Callable[[Task], Outcome]) -> Outcome:
    """Return the better of the usual search and the machines. If the first of them explains the record, it stands.

    The machines come first where the usual search would see little of the record, or might use up all the time.
    """
    runs, preferences, budget, rng, rank = task
    with numerics():
        record = RecordFit(runs, preferences, budget, rng.spawn(1)[0])
    usual = None
    if not record.is_long and budget.allows(np.inf):
        usual = usual_search(task)
        if is_settled(usual):
            return usual
    with numerics():
        machines = record.outcome(rank)
    if machines is None:
        return usual or usual_search(task)
    if usual is None and (leaves_noise(machines) or budget.cut_short):
        return machines
    if record.is_long and follows(machines):
        # A long record is dear to search in full, so a form from a small sample must first rival the machines.
        sampled = usual_search(
            task._replace(runs=replace(runs, data=thinned(runs.data, most_points=_SCREENED)))
        )
        with numerics():
            if not record.is_rivalled_by(sampled.answers[0]):
                return machines
    usual = usual or usual_search(task)
    return machines if record.beats(usual.answers[0]) else usual
