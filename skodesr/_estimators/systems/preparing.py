"""What is known before any fit: what the user says, and the counts, totals and leaps that runs show."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import listed, some_of
from skodesr._data.dataset import Dataset
from skodesr._data.layout import Layout
from skodesr._data.trajectories import Trajectory, run_name, usable_runs
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import variable
from skodesr._fitting.noise import smooth_state
from skodesr._fitting.resting import first_dose_times
from skodesr._model.knowledge import Knowledge, impossible, read_likelihoods
from skodesr._model.likelihood import Likelihood, LogNormal
from skodesr._model.model import Model

_SMALL_COUNT = 3  # counts that never come near zero are as good as Gaussian
_DISPERSIONS = (0.4, 4.0)  # within which counts scatter as Poisson's do
_ABRUPT = 5.0  # times the changes beside it
_LEAST_PIECE = 6  # points, on average, of the pieces into which abrupt inputs may cut the runs


def read_knowledge(
    settings: Mapping[str, Any],
    layout: Layout,
    data: Dataset,
    operators: Collection[str],
    labels: Sequence[Any],
    count: int,
) -> tuple[Layout, Knowledge]:
    """From an estimator's `settings`, with `count` found states."""
    likelihoods = read_likelihoods(settings["noise"], layout.sigma, layout.states, data.measured, "states")
    first_doses = np.nan_to_num(first_dose_times(data), posinf=0.0)
    until_dose = data.t <= first_doses[data.run_of_point]
    for i, (name, likelihood) in enumerate(zip(layout.states, likelihoods, strict=True)):
        values = np.fmin(data.x[:, i], data.censored(i)[0])
        wrong, cause = impossible(likelihood, values, data.sigma[:, i], until_dose)
        if wrong.any():
            runs = data.run_of_point[wrong]
            places = zip(data.numbers[runs], data.t[wrong] + data.origins[runs], strict=True)
            raise ValueError(
                f"{name!r} {cause}: {some_of([f'run {labels[k]} at time {t:g}' for k, t in places])}."
            )
    if count:  # only the search has found states; and a bare text is the equation of the user's one state
        known = (
            {layout.true_states[0]: settings["known"]}
            if isinstance(settings["known"], str)
            else settings["known"]
        )
        settings = {**settings, "known": known, "guesses": None, "standard": None}
    layout = layout.with_found(count, [*listed(settings["constants"]), *listed(settings["functions"])])
    m, n = data.n_measured, len(layout.integrated)
    changes = np.diff(data.u, axis=0)[np.diff(data.run_of_point) == 0]
    return layout, Knowledge.read(
        settings,
        layout.variables,
        layout.outputs,
        likelihoods,
        operators,
        tuple(map(variable, range(m, m * layout.order))),
        starts=layout.known_starts,
        doses=[n + k for k in data.doses],
        drivers=[n + k for k in range(len(layout.inputs)) if changes[:, k].any()],
        whole=not count,
        observe=layout.observe,
        inputs=layout.inputs,
        lowest=dict(enumerate(data.u.min(axis=0), n)),
    )


def place_of(data: Dataset, row: int, labels: Sequence[Any], unit: float = 1.0) -> str:
    """`unit` is that of rescaled times."""
    run = data.run_of_point[row]
    return f"at time {unit * data.t[row] + data.origins[run]:g} of run {labels[data.numbers[run]]}"


def noticed_counts(data: Dataset, likelihoods: tuple[Likelihood, ...]) -> list[int]:
    """The states that hold small whole numbers, with about a Poisson's scatter."""
    found = []
    for i, (likelihood, y) in enumerate(zip(likelihoods, data.measured.T, strict=True)):
        seen = y[np.isfinite(y)]
        if not likelihood.stated and 0 <= seen.min() <= _SMALL_COUNT < len(seen) / 5 and not (seen % 1).any():
            roots = 2 * np.sqrt(y + 3 / 8)  # Anscombe's transform gives counts a variance of 1
            size = np.nanmax(roots)
            errors = size * smooth_state(data, roots / size, np.zeros(len(y), bool), 1)[2][y > _SMALL_COUNT]
            if len(errors) > 4 and _DISPERSIONS[0] < np.median(errors**2) / 0.455 < _DISPERSIONS[1]:
                found.append(i)
    return found


def exact_totals(data: Dataset) -> Array:
    """The weights `(totals, states)` of the one sum of moving states, if any, that is constant to the last digit.

    Its residuals cancel, so a form that breaks it would seem to explain the same scatter twice.
    """
    rows = np.flatnonzero(np.isfinite(data.measured).all(axis=1))
    same = np.diff(data.run_of_point[rows]) == 0
    changes = np.diff(data.measured[rows], axis=0)[same]
    sizes = np.linalg.norm(changes, axis=0)
    if len(changes) >= data.n_measured + 3 and sizes.all():
        _, spreads, directions = np.linalg.svd(changes / sizes, full_matrices=False)
        weights = np.where(np.abs(directions[-1]) > 1e-6, directions[-1] / sizes, 0.0)
        weights /= weights[weights != 0][np.abs(weights[weights != 0]).argmin()]
        whole = np.abs(weights - weights.round()).max() < 1e-6 and 0 <= weights.min() <= weights.max() < 10
        if whole and (spreads < 1e-9).sum() == 1:
            return np.asarray(weights.round()[None])
    return np.zeros((0, data.n_measured))


def abrupt_changes(data: Dataset) -> Array:
    """A mask `(points, inputs)` of the inputs that leap between a point and the one before it."""
    changes = np.abs(np.diff(data.u, axis=0, prepend=data.u[:1])) * (data.gaps > 0)[:, None]
    rates = changes / np.maximum(data.gaps, 1e-300)[:, None]
    beside = np.maximum(np.roll(rates, 1, axis=0), np.roll(rates, -1, axis=0))
    abrupt = (rates > _ABRUPT * beside) & (changes > 0.1 * np.ptp(data.u, axis=0))
    abrupt &= (data.steps > 0.2)[:, None]  # a step that is sampled closely is known well enough
    return np.asarray(abrupt & (_LEAST_PIECE * (abrupt.any(axis=1).sum() + len(data)) <= len(data.t)))


def cut_at(data: Dataset, cuts: Array) -> Dataset:
    """With a new run from each point that `cuts` marks. Pieces that show no change are left out."""
    firsts = np.union1d(data.bounds[:-1], np.flatnonzero(cuts))
    bounds, run = np.append(firsts, len(data.t)), data.run_of_point[firsts]
    t = data.t - np.repeat(data.t[firsts], np.diff(bounds))
    pieces = replace(
        data, t=t, bounds=bounds, origins=data.origins[run] + data.t[firsts], numbers=data.numbers[run]
    )
    seen = np.add.reduceat(np.isfinite(data.measured).any(axis=1), firsts, dtype=int)
    return pieces.with_runs(np.flatnonzero((pieces.durations > 0) & (seen > 1)))


def fitted_runs(trajectories: Sequence[Trajectory], layout: Layout) -> tuple[Dataset, list[str]]:
    """Those that can be used, and notes on how their values count."""
    has_given_start = bool(layout.starts or layout.observe or layout.of_kind("dose"))
    data, notes = usable_runs(trajectories, layout.dataset(trajectories), layout.states, has_given_start)
    if layout.increases:
        rising = some_of(list(map(quoted, layout.increases)))
        notes.append(f"An increase needs an earlier row, so {rising} has none at a run's first time.")
    if data.collected is not None and not data.collected.all():
        notes.append(
            "An increase counts from the previous value in its column or from a wholly blank row, and passes over "
            "rows that only give a dose, an input or another column."
        )
    if beyond := int((data.is_measured & np.isnan(data.measured)).sum()):
        notes.append(f"{beyond:,} value(s) count as lying beyond their limit.")
    return data, notes


def with_relative_noise(
    layout: Layout, data: Dataset, likelihoods: Sequence[Likelihood]
) -> tuple[Layout, Dataset, list[str]]:
    """Both with the states that have such noise, and a note on any zeros among their values."""
    relative = tuple(i for i, likelihood in enumerate(likelihoods) if isinstance(likelihood, LogNormal))
    layout = layout._replace(relative=[layout.states[i] for i in relative])
    data = replace(data, relative=relative)
    notes = []
    if zeros := int(data.exact_zeros.sum()):
        notes.append(
            f"{zeros:,} zero(s) at a run's start have no density under relative noise, so they do not count in the "
            "likelihood, the AIC or the degrees of freedom."
        )
    return layout, data, notes


def refuse_long_lags(model: Model, layout: Layout, data: Dataset) -> None:
    for k, lag in model.lags.items():
        if lag.is_scalar and lag.value >= data.durations.max():
            raise ValueError(f"lags[{layout.inputs[k]!r}] is {lag.value:g}, which is longer than every run.")


@dataclass(frozen=True)
class Prepared:
    """The user's runs and knowledge, read and checked."""

    trajectories: Sequence[Trajectory]
    layout: Layout
    data: Dataset  # The usable runs, each from its first value on.
    labels: list[Any]
    notes: list[str]
    knowledge: Knowledge
    parameters: Mapping[str, Any]  # Those of the estimator that state knowledge.
    operators: Collection[str]

    @classmethod
    def of(
        cls,
        trajectories: Sequence[Trajectory],
        layout: Layout,
        parameters: Mapping[str, Any],
        operators: Collection[str],
    ) -> "Prepared":
        labels = [run_name(trajectories, k) for k in range(len(trajectories))]
        data, notes = fitted_runs(trajectories, layout)
        knowledge = read_knowledge(parameters, layout, data, operators, labels, 0)[1]
        refuse_long_lags(knowledge.model, layout, data)
        layout, data, on_zeros = with_relative_noise(layout, data, knowledge.model.likelihoods)
        return cls(trajectories, layout, data, labels, notes + on_zeros, knowledge, parameters, operators)

    def with_found(self, count: int) -> Knowledge:
        """Return the knowledge for a model with so many found hidden states."""
        if not count:
            return self.knowledge
        return read_knowledge(self.parameters, self.layout, self.data, self.operators, self.labels, count)[1]

    def layout_of(self, model: Model) -> Layout:
        """Return the layout with the hidden states of a model, whether it names its own or they were found."""
        if model.label.hidden is not None:
            return self.layout.with_hidden(model.label.hidden)
        taken = [*listed(self.parameters["constants"]), *listed(self.parameters["functions"])]
        return self.layout.with_found(len(model.equations) - len(self.layout.integrated), taken)

    def from_first_times(self) -> Dataset:
        """Return the usable runs, each from the first time that the user gave, even if it has no value then."""
        data = self.layout.dataset(self.trajectories, first_times=True)
        return data.with_runs(np.flatnonzero(np.isin(data.numbers, self.data.numbers)))

    @property
    def first_times(self) -> Array:
        """The first time of each run that the user passed."""
        return np.array([np.min(run.t.astype(float), initial=np.inf) for run in self.trajectories])
