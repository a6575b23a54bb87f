"""The whole search of a driven record among the catalogue's machines, and its contest with the usual search."""

from dataclasses import replace

import numpy as np

from skodesr._data.arguments import is_auto, listed
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.systems.direct.fitter import DirectFitter, Trial
from skodesr._estimators.systems.direct.machines import MachineSearch
from skodesr._estimators.systems.direct.ranking import (
    Ranked,
    finished_answers,
    fitted_cost,
    outcome_of,
    prior_for,
)
from skodesr._estimators.systems.leaps import cut_at
from skodesr._estimators.systems.listing import Ranker
from skodesr._estimators.systems.outcome import Outcome
from skodesr._estimators.systems.preparing import Prepared
from skodesr._model.catalogue.machines import Machine
from skodesr._search.budget import Budget
from skodesr._search.systems.prices import Preferences
from skodesr._search.systems.sampling import decimated, in_canonical_order

_LEAST_VALUES = 100  # A record has so many values in a typical run,
_MOST_RUNS = 20  # and no more runs or changing inputs than these.
_MOST_DRIVERS = 4
_MOST_HIDDEN = 4
_SHORT_RECORD = 500
# The search sees a longer record in so many stretches, at its own rate and with so many values each.
_STRETCHES = 3
_STRETCH = 2000
_FIRST_STRETCH = 400  # Errors build up along a stretch and hide the optimum, so it begins with shorter ones.
_FOLLOWED = 0.99  # A machine follows a record if it explains this share of the variance.
_FINALISTS = 3  # So many machines are then refitted to all of it.
_UNTRIED_ODDS = 0.2  # These are the odds that the truth is no machine of the catalogue, although one fits.
_SEARCHED_TERM = 3.0  # A constant that the usual search found, with its term, costs so many nats more.


def _drivers(data: Dataset) -> list[int]:
    is_same_run = np.diff(data.run_of_point) == 0
    return np.flatnonzero(np.diff(data.u, axis=0)[is_same_run].any(axis=0)).tolist()


def is_record(runs: Prepared) -> bool:
    """Return whether the catalogue's machines compete: one output is densely sampled, and inputs drive it."""
    data = runs.data
    layout = runs.layout
    parameters = runs.parameters
    if not runs.knowledge.machines or data.n_measured > 1 or len(data) > _MOST_RUNS:
        return False
    knowledge = runs.knowledge
    statements = [
        layout.starts,
        layout.hidden,
        listed(parameters["per_run"]),
        knowledge.model.lags,
        knowledge.guesses,
    ]
    if any(statements) or data.doses or not layout.autonomous or not knowledge.refinements.is_empty:
        return False
    values_per_run = np.bincount(data.run_of_point[np.isfinite(data.measured[:, 0])], minlength=len(data))
    is_dense = np.median(values_per_run) >= _LEAST_VALUES and values_per_run.min() > 1
    return bool(is_dense and 0 < len(_drivers(data)) <= _MOST_DRIVERS)


def leaves_states_to_machines(runs: Prepared) -> bool:
    """Return whether the usual search may spare itself hidden states, which on a long record would take minutes."""
    is_asked = is_auto(runs.parameters["hidden"])
    return not is_asked and is_record(runs) and np.isfinite(runs.data.measured).sum() > _SHORT_RECORD


def _stretches(data: Dataset, length: int) -> Dataset:
    """Return a few stretches of so many values, each as a run of its own, and evenly spread over the record."""
    has_value = np.isfinite(data.measured[:, 0])
    if has_value.sum() <= _STRETCHES * length:
        return data
    pieces = cut_at(data, has_value & (np.cumsum(has_value) % length == 0))
    lengths = np.diff(pieces.bounds)
    full = np.flatnonzero(lengths > lengths.max() / 2)
    count = min(
        len(full),
        _STRETCHES * length * len(data.t) // (has_value.sum() * lengths.max()) + 1,
        _STRETCHES * 3,
    )
    chosen = pieces.with_runs(
        full[np.linspace(0, len(full) - 1, max(count, min(_STRETCHES, len(full)))).round().astype(int)]
    )
    return replace(chosen, numbers=np.arange(len(chosen)))


def _carried(answer: Answer, fitter: DirectFitter) -> Answer:
    """Return an answer as a draft for more of the record, which begins where the answer's first stretch does."""
    draft = fitter.draft(answer.model, answer.solution, answer.source, answer.sizes)
    starts = draft.runs.copy()
    starts[:, 1:] = answer.runs[0, 1:]
    starts[fitter.data.numbers[0]] = answer.runs[0]
    return draft._replace(runs=starts)


class RecordFit:
    def __init__(
        self, runs: Prepared, preferences: Preferences, budget: Budget, rng: np.random.Generator
    ) -> None:
        self._fitter = DirectFitter(runs, in_canonical_order(runs.data), budget, rng)
        self._preferences = preferences
        data = self._fitter.data
        n_values = np.isfinite(data.measured).sum()
        sample = _stretches(decimated(data, _STRETCH), _STRETCH) if n_values > _STRETCHES * _STRETCH else data
        self.is_long = sample is not data
        hidden = runs.parameters["hidden"]
        most_hidden = _MOST_HIDDEN if hidden is None or is_auto(hidden) else 0

        def search_of(part: Dataset) -> MachineSearch:
            return MachineSearch(
                DirectFitter(runs, part, budget, rng), _drivers(data), most_hidden, preferences
            )

        self._search = search_of(sample)
        short = _stretches(sample, _FIRST_STRETCH)
        self._first_search = None if short is sample else search_of(short)
        self._ranked: list[Ranked] = []

    def outcome(self, rank: Ranker) -> Outcome | None:
        """Return the finished machines, or None if there was no time for any."""
        search = self._search
        search.run(self._first_drafts())
        machines = search.ranked()
        if self.is_long:
            trials = {machine: self._on_all_data(search.found[machine]) for machine in machines[:_FINALISTS]}
        else:
            trials = {machine: search.found[machine] for machine in machines}
        self._ranked = [
            Ranked(trial, search.cost(machine, trial)) for machine, trial in trials.items() if trial
        ]
        if not self._ranked:
            return None
        answers = self._fitter.budget.essential(
            lambda: finished_answers(self._fitter, self._ranked, rank, _UNTRIED_ODDS)
        )
        return outcome_of(answers, self._fitter) if answers else None

    def _first_drafts(self) -> dict[Machine, Answer]:
        """Return the best machine of the short stretches, if there are any."""
        first = self._first_search
        if first is None:
            return {}
        first.run()
        return {one: _carried(first.found[one].answer, self._search.fitter) for one in first.ranked()[:1]}

    def _on_all_data(self, trial: Trial) -> Trial | None:
        return self._search.refitted(_carried(trial.answer, self._fitter), self._fitter)

    def is_rivalled_by(self, answer: Answer) -> bool:
        """Return whether a form of the usual search beats the best machine, once it is fitted to the same stretches."""
        search = self._search
        draft = search.fitter.draft(answer.model, answer.solution, answer.source, answer.sizes)
        trial = search.refitted(draft, search.fitter)
        machine = search.ranked()[0]
        best = Ranked(search.found[machine], search.cost(machine, search.found[machine]))
        return trial is not None and not self._beats(best, trial.answer)

    def beats(self, answer: Answer) -> bool:
        return self._beats(min(self._ranked, key=lambda one: one.cost), answer)

    def _beats(self, machine: Ranked, answer: Answer) -> bool:
        """Return whether a machine costs less than an answer of the usual search, by their free simulations."""
        trial, cost = machine
        share = self._search.share
        count = len(trial.residuals)
        (own_error,), (other_error,) = trial.answer.findings.residuals, answer.findings.residuals
        other = trial._replace(answer=answer, misfit=trial.misfit + count * np.log(other_error / own_error))
        price = prior_for(trial, self._preferences, 1, share).constants_price(answer.n_unknowns)
        price += self._preferences.parsimony * _SEARCHED_TERM * answer.n_unknowns
        return not fitted_cost(other, answer.n_unknowns, share) + price <= cost


def leaves_noise(outcome: Outcome) -> bool:
    return outcome.answers[0].findings.adequacy == Adequacy.NOISE


def is_settled(outcome: Outcome) -> bool:
    """Return whether the best form leaves only noise, and is likelier than all others together."""
    return leaves_noise(outcome) and outcome.answers[0].probability > 0.5


def follows(outcome: Outcome) -> bool:
    return min(outcome.answers[0].findings.explained) > _FOLLOWED
