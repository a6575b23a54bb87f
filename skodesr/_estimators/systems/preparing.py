"""The first step of a fit: read and check the user's runs, and what the user knows about them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import is_auto, listed, some_of
from skodesr._data.dataset import Dataset
from skodesr._data.layout import MOST_VARIABLES, TIME, Layout
from skodesr._data.times import TIME_NAMES, Timescale
from skodesr._data.trajectories import Trajectory, measured_runs, run_name, usable_runs
from skodesr._data.units import checked_units, parsed
from skodesr._estimators.notes import note_on_censored
from skodesr._estimators.systems.counts import noticed_counts as noticed_counts
from skodesr._estimators.systems.leaps import abrupt_changes as abrupt_changes
from skodesr._estimators.systems.leaps import cut_at as cut_at
from skodesr._estimators.systems.totals import exact_totals as exact_totals
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import variable
from skodesr._fitting.openings import first_dose_times
from skodesr._model.knowledge import Knowledge
from skodesr._model.likelihood import Likelihood, LogNormal
from skodesr._model.model import Model
from skodesr._model.refinements import sigma_formulas
from skodesr._model.stated_noise import impossible, read_likelihoods


@dataclass(frozen=True)
class Prepared:
    """The user's runs and knowledge, read and checked."""

    trajectories: Sequence[Trajectory]
    layout: Layout
    data: Dataset  # The usable runs, each from its first value on.
    labels: list[Any]
    notes: list[str]
    knowledge: Knowledge
    parameters: Mapping[str, Any]  # The estimator's parameters, some of which state knowledge.
    operators: Collection[str]
    is_mechanistic: bool  # Whether the model is fitted by single shooting.

    @classmethod
    def of(
        cls,
        trajectories: Sequence[Trajectory],
        layout: Layout,
        parameters: Mapping[str, Any],
        operators: Collection[str],
    ) -> "Prepared":
        labels = [run_name(trajectories, run) for run in range(len(trajectories))]
        # Where all starts are known, even a lone value can count. Multiple shooting needs more.
        has_all_starts = set(layout.true_states) <= set(layout.starts)
        data, notes = fitted_runs(trajectories, layout, has_all_starts)
        _refuse_impossible_values(_likelihoods(parameters, layout, data), layout, data, labels)
        knowledge = _read_knowledge(parameters, layout, data, operators, n_found=0)
        is_mechanistic = _is_mechanistic(knowledge, layout, parameters, has_all_starts)
        if has_all_starts and not is_mechanistic:
            data, notes = fitted_runs(trajectories, layout, False)
        _refuse_long_lags(knowledge.model, layout, data)
        notes = [*notes, *_notes_on_values(layout, data)]

        likelihoods = knowledge.model.likelihoods
        relative = tuple(i for i, likelihood in enumerate(likelihoods) if isinstance(likelihood, LogNormal))
        layout = layout._replace(relative=[layout.states[i] for i in relative])
        data = replace(data, relative=relative)
        notes += _notes_on_zeros(data)
        return cls(
            trajectories, layout, data, labels, notes, knowledge, parameters, operators, is_mechanistic
        )

    def with_found(self, count: int) -> Knowledge:
        """Return the knowledge for a model with so many found hidden states."""
        if not count:
            return self.knowledge
        known = self.parameters["known"]
        if isinstance(known, str):
            # A bare text is the equation of the user's one state, which is no longer the only one.
            known = {self.layout.true_states[0]: known}
        # Only the search's own forms have found states, so guesses and standard models take no part.
        parameters = {**self.parameters, "known": known, "guesses": None, "standard": None}
        return _read_knowledge(parameters, self.layout, self.data, self.operators, n_found=count)

    def layout_of(self, model: Model) -> Layout:
        """Return the layout with the hidden states of a model, whether it names its own or they were found."""
        if model.label.hidden is not None:
            return self.layout.with_hidden(model.label.hidden).with_observed(model.output_texts)
        n_found = len(model.equations) - len(self.layout.integrated)
        return self.layout.with_found(n_found, _declared_names(self.parameters))

    def from_first_times(self) -> Dataset:
        """Return the usable runs, each from the first time that the user gave, even if it has no value then."""
        return from_first_times(self.data, self.trajectories, self.layout)

    @property
    def first_times(self) -> Array:
        """The first time of each run that the user passed."""
        return np.array([np.min(run.t.astype(float), initial=np.inf) for run in self.trajectories])


def units_of_runs(given: Any, layout: Layout, timescale: Timescale) -> dict[str, str]:
    """Return the texts of the parameter `units`, with that of time under the name that it has in equations."""
    columns = [*layout.columns, *layout.hidden]
    time_names = [name for name in dict.fromkeys([timescale.name, *TIME_NAMES]) if name not in columns]
    texts = checked_units(given, [*columns, *time_names])
    of_time = {texts.pop(name) for name in time_names if name in texts}
    if len(of_time) > 1:
        raise ValueError(f"units gives time several units: {sorted(of_time)}.")
    if texts and timescale.dated:
        of_time = of_time or {"d"}
    for text in of_time:
        unit = parsed(text)
        if timescale.dated and (unit.dimension, unit.factor) != (parsed("d").dimension, parsed("d").factor):
            raise ValueError(f"units gives time in {text!r}, but dates and durations count in days.")
        texts[TIME] = text
    return texts


def allows_single_shooting(knowledge: Knowledge, parameters: Mapping[str, Any]) -> bool:
    """Return whether a model is written out, and all runs share its constants."""
    model = knowledge.model
    is_written = not model.label.name and all(hole.equation is None for hole in model.holes)
    is_open = is_auto(parameters["hidden"]) or is_auto(parameters["per_run"]) or listed(parameters["per_run"])
    return is_written and not is_open and not any(guess.label.name for guess in knowledge.guesses)


def _is_mechanistic(
    knowledge: Knowledge, layout: Layout, parameters: Mapping[str, Any], has_all_starts: bool
) -> bool:
    """Return whether single shooting suits a model better than multiple shooting does.

    That holds if it is large. It also holds if its starts are all stated, and either some are at rest, or it has
    hidden states and bounds on every constant.
    """
    model = knowledge.model
    if not allows_single_shooting(knowledge, parameters):
        return False
    is_boxed = all(np.isfinite(named.high - named.low) for named in model.constants)
    is_suited = bool(knowledge.refinements.rests) or (bool(layout.hidden) and is_boxed)
    return len(layout.variables) > MOST_VARIABLES or (has_all_starts and is_suited)


def fitted_runs(
    trajectories: Sequence[Trajectory], layout: Layout, keeps_all: bool
) -> tuple[Dataset, list[str]]:
    """Return the runs that a fit can use, and notes on any that it cannot. It `keeps_all` that have any value."""
    if keeps_all:
        return measured_runs(trajectories, layout.dataset(trajectories), layout.states)
    has_given_start = bool(layout.starts or layout.observe or layout.of_kind("dose"))
    return usable_runs(trajectories, layout.dataset(trajectories), layout.states, has_given_start)


def from_first_times(data: Dataset, trajectories: Sequence[Trajectory], layout: Layout) -> Dataset:
    """Return the runs of `data`, each from the first time that it has among the user's `trajectories`."""
    whole = layout.dataset(trajectories, first_times=True)
    is_kept = np.isin(whole.numbers, data.numbers)
    return whole.with_runs(np.flatnonzero(is_kept))


def place_of(data: Dataset, row: int, labels: Sequence[Any], unit: float = 1.0) -> str:
    """Return the time and the run of a row, for a message. If the data are rescaled, `unit` is that of their times."""
    run = data.run_of_point[row]
    time = unit * data.t[row] + data.origins[run]
    return f"at time {time:g} of run {labels[data.numbers[run]]}"


def _declared_names(parameters: Mapping[str, Any]) -> list[str]:
    """Return the names of the user's constants and functions, which no found state may take."""
    return [*listed(parameters["constants"]), *listed(parameters["functions"]), *listed(parameters["define"])]


def _likelihoods(parameters: Mapping[str, Any], layout: Layout, data: Dataset) -> list[Likelihood]:
    return read_likelihoods(parameters["noise"], layout.sigma, layout.states, data.measured, "states")


def _read_knowledge(
    parameters: Mapping[str, Any], layout: Layout, data: Dataset, operators: Collection[str], n_found: int
) -> Knowledge:
    """Return what the estimator's `parameters` say about a model with `n_found` found hidden states."""
    layout = layout.with_found(n_found, _declared_names(parameters))
    velocities = range(data.n_measured, data.n_measured * layout.order)
    first_input = len(layout.integrated)
    is_same_run = np.diff(data.run_of_point) == 0
    input_changes = np.diff(data.u, axis=0)[is_same_run]
    changing_inputs = [k for k in range(len(layout.inputs)) if input_changes[:, k].any()]
    return Knowledge.read(
        parameters,
        layout.variables,
        layout.outputs,
        _likelihoods(parameters, layout, data),
        operators,
        leading=tuple(map(variable, velocities)),
        starts=layout.known_starts,
        doses=[first_input + k for k in data.doses],
        drivers=[first_input + k for k in changing_inputs],
        whole=not n_found,
        observe=layout.observe,
        inputs=layout.inputs,
        lowest=dict(enumerate(data.u.min(axis=0), first_input)),
        units=parameters["units"],
        sigma=sigma_formulas(parameters["sigma"], layout.states, layout.columns),
    )


def _refuse_impossible_values(
    likelihoods: Sequence[Likelihood], layout: Layout, data: Dataset, labels: Sequence[Any]
) -> None:
    """Raise an error if a state holds values or limits that its kind of noise rules out."""
    first_doses = np.nan_to_num(first_dose_times(data), posinf=0.0)
    is_until_dose = data.t <= first_doses[data.run_of_point]
    for state, (name, likelihood) in enumerate(zip(layout.states, likelihoods, strict=True)):
        limits, _ = data.censored(state)
        values = np.fmin(data.x[:, state], limits)
        is_wrong, cause = impossible(likelihood, values, data.sigma[:, state], is_until_dose)
        if not is_wrong.any():
            continue
        runs = data.run_of_point[is_wrong]
        times = data.t[is_wrong] + data.origins[runs]
        places = [
            f"run {labels[number]} at time {time:g}"
            for number, time in zip(data.numbers[runs], times, strict=True)
        ]
        raise ValueError(f"{name!r} {cause}: {some_of(places)}.")


def _refuse_long_lags(model: Model, layout: Layout, data: Dataset) -> None:
    for k, lag in model.lags.items():
        if lag.is_scalar and lag.value >= data.durations.max():
            raise ValueError(f"lags[{layout.inputs[k]!r}] is {lag.value:g}, which is longer than every run.")


def _notes_on_values(layout: Layout, data: Dataset) -> list[str]:
    """Return notes on how increases and censored values count."""
    notes = []
    if layout.increases:
        names = some_of([quoted(name) for name in layout.increases])
        notes.append(
            f"An increase needs an earlier row, so the value of {names} at a run's first time is not used."
        )
    if data.collected is not None and not data.collected.all():
        notes.append(
            "An increase counts from the previous value in its column or from a wholly blank row, and passes over "
            "rows that only give a dose, an input or another column."
        )
    n_censored = np.count_nonzero(data.is_measured & np.isnan(data.measured))
    if n_censored:
        notes.append(note_on_censored(int(n_censored)))
    return notes


def _notes_on_zeros(data: Dataset) -> list[str]:
    n_zeros = np.count_nonzero(data.exact_zeros)
    if not n_zeros:
        return []
    return [
        f"{n_zeros:,} zero(s) at a run's start were taken as exact, since relative noise gives a zero no density. "
        "They do not count in the likelihood, the AIC or the degrees of freedom."
    ]
