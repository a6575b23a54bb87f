"""Runs as the last step sees them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Answer
from skodesr._estimators.final.noise import grows, kind_of
from skodesr._estimators.final.study import Study, Values, fingerprint
from skodesr._estimators.systems.starts import HeldStarts
from skodesr._expressions.operators import LOG
from skodesr._expressions.tree import walk
from skodesr._fitting.noise import RESOLUTION
from skodesr._fitting.prediction import typical_start
from skodesr._fitting.scores import run_score
from skodesr._inference.courses import CourseResponse
from skodesr._inference.patterns import Neighbours
from skodesr._model.likelihood import LogNormal
from skodesr._model.model import Model

# The integrator's tolerance is this share of the residuals' size, between these limits. Fewer values than the last
# number determine the constants less closely, so they allow more.
_TOLERANCE_SHARE, _TOLERANCES, _MANY_VALUES = 1e-6, (1e-12, 1e-6), 200
_MOST_DECADES = 30


def fingerprint_of(data: Dataset) -> str:
    """Of the rows that hold a value or a dose, so that blank rows have no say."""
    rows = data.is_measured.any(axis=1) | data.u[:, data.doses].any(axis=1)
    times = data.t + data.origins[data.run_of_point]
    limits = [data.censored(i)[0] for i in range(data.n_measured)]
    return fingerprint(
        column[rows] for column in (times, *data.measured.T, *limits, *data.sigma.T, *data.u.T)
    )


def _with_stated_start_formulas(model: Model) -> Model:
    """The others were found, and are fitted as offsets."""
    return replace(
        model, start_formulas={i: formula for i, formula in model.start_formulas.items() if i in model.starts}
    )


class RunStudy(Study):
    """`data` are in the user's units. `firsts` holds the first values of each run's start and effects, and `share` how
    large the residuals are expected to be, beside the states.
    """

    def __init__(self, data: Dataset, firsts: Array, names: Sequence[str], share: float) -> None:
        self._with_zeros = data
        # An exact zero shows where its run starts, but has no density.
        self.data = data = data.without_zeros()
        self.firsts = firsts
        self.names = names
        self.owners = data.numbers
        leeway = max(_MANY_VALUES / data.is_measured.sum(), 1.0)
        self.tolerance = float(np.clip(_TOLERANCE_SHARE * leeway * share, *_TOLERANCES))
        self.precision = 10 * self.tolerance
        self.rows, columns = np.nonzero(data.is_measured)
        limits, sides = np.transpose([data.censored(i) for i in range(data.n_measured)], (1, 2, 0))
        y = np.fmin(data.measured, limits)[self.rows, columns]
        sizes = np.sqrt(np.bincount(columns, y**2) / np.maximum(np.bincount(columns), 1))
        self.values = Values(
            y,
            columns,
            sides[self.rows, columns].astype(float),
            data.sigma[self.rows, columns],
            np.ones(len(y)),
            RESOLUTION * sizes[columns],
            np.searchsorted(self.rows, data.bounds),
        )

    def response(self, answer: Answer) -> CourseResponse:
        model = _with_stated_start_formulas(answer.parametrised)
        return CourseResponse(model, self.data, answer.sizes, self.tolerance, self._depth(answer))

    def _depth(self, answer: Answer) -> float:
        """Where errors count in proportion to the value, the states must be followed down to the smallest one."""
        model, decades = answer.model, 0.0
        for k in range(len(self.names)):
            y = self.values.y[self.values.columns == k]
            if k in model.outputs and any(node.op == LOG for node in walk(model.equations[k])):
                decades = max(decades, float(np.ptp(y)))
            elif (y > 0).any() and (kind_of(answer.findings, k) is LogNormal or grows(answer.findings, k)):
                decades = max(decades, float(np.ptp(np.log10(y[y > 0]))))
        return float(10 ** -np.clip(decades - 3, 0, _MOST_DECADES))

    def effects(self, answer: Answer) -> Array:
        return self.firsts[:, len(answer.model.equations) :]

    def _typical_starts(self, answer: Answer, model: Model, own_values: Array) -> Array:
        """Of each run, from the start_formulas of that `model`."""
        n, population = len(model.equations), answer.population
        if population is None:
            return np.tile([model.starts.get(i, 0.0) for i in range(n)], (len(self.data), 1))
        if not model.start_formulas:
            return np.tile(population.centres, (len(self.data), 1))
        pairs = zip(own_values, self.data.u[self.data.bounds[:-1]], strict=True)
        return np.array([typical_start(model, population, own, np.full(n, np.nan), u) for own, u in pairs])

    def _stated_start_formulas(self, answer: Answer, own_values: Array) -> Array:
        model = _with_stated_start_formulas(answer.model)
        without = replace(model, start_formulas={})
        return self._typical_starts(answer, model, own_values) - self._typical_starts(
            answer, without, own_values
        )

    def offsets(self, answer: Answer) -> tuple[Array, Array]:
        """The first value is NaN where a run has no start to fit, and keeps the typical one."""
        model, own_values = answer.model, answer.own_values(self.effects(answer))
        found = replace(
            model,
            start_formulas={
                i: formula for i, formula in model.start_formulas.items() if i not in model.starts
            },
        )
        typical = self._typical_starts(answer, found, own_values)
        own = self.firsts[:, : len(model.equations)] - self._stated_start_formulas(answer, own_values)
        held = HeldStarts.of(answer, self._with_zeros)
        return np.where(held.empty, 0.0, typical), np.where(held.either, np.nan, own)

    def neighbours(self, answer: Answer, column: int) -> Iterator[tuple[Array, Neighbours]]:
        places = np.flatnonzero((self.values.columns == column) & (self.values.sides == 0))
        rows = self.rows[places]
        yield places, Neighbours.among(self.data.run_of_point[rows], self.data.t[None, rows])

    def coordinates(self, places: Array) -> Array:
        """The time since the start of the run."""
        return np.asarray(self.data.t[None, self.rows[places]])

    def with_means(self, answer: Answer, means: Array, arguments: Array) -> Answer:
        count = len(answer.errors)
        starts = arguments[:, count:] + self._stated_start_formulas(answer, arguments[:, :count])
        runs = answer.runs.copy()
        runs[self.owners[::-1], : starts.shape[1]] = starts[::-1]  # of a run in pieces, the first counts
        path = np.full(self.data.measured.shape, np.nan)
        path[self.rows, self.values.columns] = means
        pairs = [(self.data.measured[part], path[part]) for part in self.data.parts]
        return scored(answer._replace(runs=runs), pairs)


def scored(answer: Answer, runs: list[tuple[Array, Array]]) -> Answer:
    """`runs` hold the measured states and their prediction. One that has diverged explains nothing."""
    x, predicted = (np.vstack(parts) for parts in zip(*runs, strict=True))
    seen, squares = np.isfinite(x), (x - predicted) ** 2
    counts, followed = np.maximum(seen.sum(axis=0), 1), np.isfinite(squares)
    variance = ((x - x.sum(axis=0, where=seen) / counts) ** 2).sum(axis=0, where=seen) / counts
    mean_squares = squares.sum(axis=0, where=followed) / np.maximum(followed.sum(axis=0), 1)
    mean_squares[~followed.any(axis=0)] = np.inf
    lost = (seen & ~followed).any(axis=0)
    still = variance <= 1e-20 * np.nanmax(np.nan_to_num(x) ** 2, axis=0)
    explained = np.where(
        still, 1.0 * (mean_squares <= 1e-12 * np.nan_to_num(x**2).max(axis=0)), 1 - mean_squares / variance
    )
    explained = np.where(lost, -1.0, np.maximum(explained, -1.0))
    answer = answer.found(
        explained=tuple(explained.tolist()), residuals=tuple(np.sqrt(mean_squares).tolist())
    )
    return answer._replace(score=float(np.mean([run_score(*run) for run in runs])))
