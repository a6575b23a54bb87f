"""Runs as the last step sees them.

A run's start is the value of a start formula plus an offset. Formulas that the user or the catalogue has stated stay
in the model, since they may hold its constants. Those that the search found count as part of the offset.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer
from skodesr._estimators.final.noise import grows, kind_of
from skodesr._estimators.final.study import Study, Values
from skodesr._estimators.systems.scoring import PredictedRun, scored
from skodesr._estimators.systems.starts import HeldStarts
from skodesr._expressions.operators import LOG
from skodesr._expressions.tree import walk
from skodesr._fitting.noise import STATE_RESOLUTION
from skodesr._fitting.prediction import typical_start
from skodesr._inference.courses import CourseResponse
from skodesr._inference.patterns import Neighbours
from skodesr._model.likelihood import LogNormal
from skodesr._model.model import Model

# The integrator's tolerance is a share of the residuals' size, between two limits.
_TOLERANCE_SHARE = 1e-6
_TIGHTEST_TOLERANCE = 1e-12
_LOOSEST_TOLERANCE = 1e-6
_MANY_VALUES = 200  # Fewer values determine the constants less closely, so they allow a looser tolerance.
_ERROR_PER_TOLERANCE = 10  # The error of a computed mean is taken to be so many times the tolerance.
_FREE_DECADES = 3  # The usual tolerance suffices for values that span so many decades.
_MOST_DECADES = 30  # The states are followed down by at most so many further decades.


class RunStudy(Study):
    """The runs of `data`, which are in the user's units, and whose measured states have those `names`.

    `first_values` has a row for each run, with the start and the effects from which its fit sets out.
    `relative_error` is the expected size of the residuals as a share of the states' sizes.
    """

    def __init__(
        self, data: Dataset, first_values: Array, names: Sequence[str], relative_error: float
    ) -> None:
        # An exact zero shows where its run starts, but has no density, so it is no value of the study.
        self._data_with_zeros = data
        self.data = data.without_zeros()
        self.first_values = first_values
        self.names = names
        self.owners = self.data.numbers
        self.rows, columns = np.nonzero(self.data.is_measured)
        self.values = _values_at(self.data, self.rows, columns)

        leeway = max(_MANY_VALUES / self.data.is_measured.sum(), 1.0)
        tolerance = _TOLERANCE_SHARE * leeway * relative_error
        self.tolerance = float(np.clip(tolerance, _TIGHTEST_TOLERANCE, _LOOSEST_TOLERANCE))
        self.precision = _ERROR_PER_TOLERANCE * self.tolerance

    def response(self, answer: Answer) -> CourseResponse:
        model = _with_stated_formulas_only(answer.parametrised)
        return CourseResponse(model, self.data, answer.sizes, self.tolerance, self._depth(answer))

    def effects(self, answer: Answer) -> Array:
        return self.first_values[:, len(answer.model.equations) :]

    def offsets(self, answer: Answer) -> tuple[Array, Array]:
        """Return each run's typical offsets and their first values, which are NaN where it has no start to fit."""
        own_values = answer.own_values(self.effects(answer))
        typical = self._typical_starts(answer, _with_found_formulas_only(answer.model), own_values)
        first_starts = self.first_values[:, : len(answer.model.equations)]
        first_offsets = first_starts - self._stated_part_of_starts(answer, own_values)
        held = HeldStarts.of(answer, self._data_with_zeros)
        return np.where(held.empty, 0.0, typical), np.where(held.either, np.nan, first_offsets)

    def neighbours(self, answer: Answer, column: int) -> Iterator[tuple[Array, Neighbours]]:
        is_plain = self.values.sides == 0
        places = np.flatnonzero((self.values.columns == column) & is_plain)
        rows = self.rows[places]
        yield places, Neighbours.among(self.data.run_of_point[rows], self.data.t[None, rows])

    def coordinates(self, places: Array) -> Array:
        """Return the time of each value since the start of its run."""
        return np.asarray(self.data.t[None, self.rows[places]])

    def inputs(self) -> Array:
        return np.asarray(self.data.u[self.rows].T)

    def with_means(self, answer: Answer, means: Array, arguments: Array) -> Answer:
        own_values, offsets = np.hsplit(arguments, [len(answer.errors)])
        starts = offsets + self._stated_part_of_starts(answer, own_values)
        if answer.model.rests:
            first_inputs = self.data.u[self.data.bounds[:-1]]
            for run, (values, inputs) in enumerate(zip(own_values, first_inputs, strict=True)):
                starts[run] = answer.with_unknowns(values).with_rests(starts[run], inputs)
        runs = answer.runs.copy()
        # The pieces of a run share its row. They are written in reverse, so that the first piece counts.
        runs[self.owners[::-1], : starts.shape[1]] = starts[::-1]
        return scored(answer._replace(runs=runs), self.predicted_runs(means))

    def predicted_runs(self, means: Array) -> list[PredictedRun]:
        """Return each run with its part of the `means`, of which there is one for each value of the study."""
        measured = self.data.measured
        predicted = np.full(measured.shape, np.nan)
        predicted[self.rows, self.values.columns] = means
        return [PredictedRun(measured[part], predicted[part]) for part in self.data.parts]

    def _depth(self, answer: Answer) -> float:
        """Return the factor by which the integrator must follow the states further down than usual.

        Where errors count in proportion to the value, it must follow them down to the smallest value.
        """
        model = answer.model
        findings = answer.findings
        decades = 0.0
        for column in range(len(self.names)):
            y = self.values.y[self.values.columns == column]
            positive = y[y > 0]
            if column in model.outputs and any(node.op == LOG for node in walk(model.equations[column])):
                decades = max(decades, float(np.ptp(y)))
            elif len(positive) and (kind_of(findings, column) is LogNormal or grows(findings, column)):
                decades = max(decades, float(np.ptp(np.log10(positive))))
        return float(10 ** -np.clip(decades - _FREE_DECADES, 0, _MOST_DECADES))

    def _typical_starts(self, answer: Answer, model: Model, own_values: Array) -> Array:
        """Return each run's start by the start formulas of that `model`, given each run's values of the constants."""
        n_runs = len(self.data)
        n_states = len(model.equations)
        population = answer.population
        if population is None:
            known = [model.starts.get(state, 0.0) for state in range(n_states)]
            return np.tile(known, (n_runs, 1))
        if not model.start_formulas:
            return np.tile(population.centres, (n_runs, 1))

        # A found formula may hold a measured state, which begins where the search has fitted it to.
        n_measured = self.data.n_measured
        own_starts = self.first_values[:, :n_states].copy()
        own_starts[:, n_measured:] = np.nan
        blank = np.full(n_states, np.nan)
        first_inputs = self.data.u[self.data.bounds[:-1]]
        starts = []
        for values, own, inputs in zip(own_values, own_starts, first_inputs, strict=True):
            measured = typical_start(model, population, values, blank, inputs)[:n_measured]
            hidden = typical_start(model, population, values, own, inputs)[n_measured:]
            starts.append(np.append(measured, hidden))
        return np.array(starts)

    def _stated_part_of_starts(self, answer: Answer, own_values: Array) -> Array:
        """Return what the stated start formulas add to each run's start."""
        with_formulas = _with_stated_formulas_only(answer.model)
        without_formulas = replace(with_formulas, start_formulas={})
        starts = self._typical_starts(answer, with_formulas, own_values)
        return starts - self._typical_starts(answer, without_formulas, own_values)


def values_and_sides(data: Dataset) -> tuple[Array, Array]:
    """Return the measured states with its limit for each censored value, and the side of each value, or else 0."""
    by_state = [data.censored(state) for state in range(data.n_measured)]
    limits, sides = np.transpose(by_state, (1, 2, 0))
    return np.fmin(data.measured, limits), sides


def _values_at(data: Dataset, rows: Array, columns: Array) -> Values:
    values, sides = values_and_sides(data)
    y = values[rows, columns]
    counts = np.maximum(np.bincount(columns), 1)
    sizes = np.sqrt(np.bincount(columns, y**2) / counts)
    return Values(
        y=y,
        columns=columns,
        sides=sides[rows, columns].astype(float),
        sigma=data.sigma[rows, columns],
        weights=np.ones(len(y)),
        resolutions=STATE_RESOLUTION * sizes[columns],
        bounds=np.searchsorted(rows, data.bounds),
    )


def _with_stated_formulas_only(model: Model) -> Model:
    formulas = {state: formula for state, formula in model.start_formulas.items() if state in model.starts}
    return replace(model, start_formulas=formulas)


def _with_found_formulas_only(model: Model) -> Model:
    formulas = {
        state: formula for state, formula in model.start_formulas.items() if state not in model.starts
    }
    return replace(model, start_formulas=formulas)
