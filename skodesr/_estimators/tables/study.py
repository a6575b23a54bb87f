"""A table as the last step sees it."""

from collections.abc import Iterator, Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._data.folds import NO_FOLDS
from skodesr._data.limits import within_limits
from skodesr._data.precision import rounding_variance
from skodesr._estimators.answers import Answer, Findings
from skodesr._estimators.final.study import Study, Values, fingerprint
from skodesr._estimators.tables.forecast import values_of
from skodesr._expressions.tree import variables_of
from skodesr._fitting.rows import Rows
from skodesr._inference.curves import CurveResponse
from skodesr._inference.patterns import Neighbours
from skodesr._model.likelihood import LIKELIHOODS

# Residuals are compared with their neighbours' in at most this many rows.
_JUDGED_ROWS = 2000
# Neighbours are sought in columns that the formula does not use only if there are at most this many.
_NEIGHBOURING_COLUMNS = 10
# A residual that is smaller than this fraction of its value comes from the arithmetic.
_EXACT = 1e-8


def fingerprint_of(rows: Rows) -> str:
    return fingerprint([*rows.x, *rows.y, rows.weights, *rows.sigma, rows.groups, *rows.sides])


class TableStudy(Study):
    """The rows of a table that have a weight, sorted by their group.

    `outliers` has the shape of `rows.y`, and marks the values that are left out.
    """

    precision = 1e-14

    def __init__(self, rows: Rows, outliers: Array, names: Sequence[str], folds: Array = NO_FOLDS) -> None:
        weighted = np.flatnonzero(rows.weights > 0)
        order = weighted[np.argsort(rows.groups[weighted], kind="stable")]
        self.rows = rows.taken(order)
        self.names = names
        self.folds = folds[:, order] if folds.size else folds
        self.kept = ~outliers.T[order]  # Whether each value counts, as (rows, targets).
        groups, first_rows = np.unique(self.rows.groups, return_index=True)
        self.owners = np.maximum(groups, 0)
        # Group g has the rows from entry g to entry g + 1.
        self.row_bounds = np.append(first_rows, len(order))
        self.row_of, columns = np.nonzero(self.kept)  # The row and the target of each value.
        self.values = self._values(columns)

    def _values(self, columns: Array) -> Values:
        rows = self.rows
        sides = np.zeros(len(columns))
        if rows.sides.size:
            sides = rows.sides.T[self.kept]
        rounding = np.array([rounding_variance(y) for y in rows.y])
        resolutions = np.sqrt(2 * rounding + (_EXACT * rows.y) ** 2)
        return Values(
            y=rows.y.T[self.kept],
            columns=columns,
            sides=sides,
            sigma=rows.sigma.T[self.kept],
            weights=rows.weights[self.row_of],
            resolutions=resolutions.T[self.kept],
            bounds=np.searchsorted(self.row_of, self.row_bounds),
        )

    @classmethod
    def like(cls, answer: Answer, rows: Rows, names: Sequence[str]) -> "TableStudy":
        """Return the study without as many outliers as that answer's fit left out: those furthest from the model."""
        outliers = np.zeros(rows.y.shape, bool)
        means = values_of(answer, rows.x.T, rows.groups).T
        for k, count in enumerate(answer.findings.outliers):
            squares = _squared_residuals(answer.findings, rows, k, means[k])
            furthest = np.argsort(-squares)[:count]
            outliers[k, furthest] = True
        return cls(rows, outliers, names)

    def response(self, answer: Answer) -> CurveResponse:
        return CurveResponse(answer.model, answer.solution, self.rows.x, self.row_bounds, self.kept)

    def neighbours(self, answer: Answer, column: int) -> Iterator[tuple[Array, Neighbours]]:
        """Yield the neighbours in the variables that the formula uses, and after a search also those in all."""
        is_plain = self.values.sides == 0
        places = np.flatnonzero((self.values.columns == column) & is_plain)
        if len(places) > _JUDGED_ROWS:
            rng = np.random.default_rng(0)
            places = np.sort(rng.choice(places, _JUDGED_ROWS, replace=False))
        rows = self.row_of[places]

        all_variables = list(range(len(self.rows.x)))
        used = sorted(variables_of(answer.system[column]))
        if not used:
            used = all_variables[:_NEIGHBOURING_COLUMNS]
        spaces = [used]
        if answer.source != "given" and len(used) < len(all_variables) <= _NEIGHBOURING_COLUMNS:
            spaces.append(all_variables)
        for variables in spaces:
            coordinates = self.rows.x[np.ix_(np.array(variables), rows)]
            yield places, Neighbours.among(self.rows.groups[rows], coordinates)

    def coordinates(self, places: Array) -> Array:
        return np.asarray(self.rows.x[:, self.row_of[places]])

    def inputs(self) -> Array:
        return np.asarray(self.rows.x[:, self.row_of])

    def with_means(self, answer: Answer, means: Array, arguments: Array) -> Answer:
        values = self.values
        means = within_limits(means, values.y, values.sides)
        explained = []
        for k in range(len(self.names)):
            own = values.columns == k
            explained.append(_r_squared(values.y[own], means[own], values.weights[own]))
        score = float(np.mean(explained))
        return answer._replace(score=score).found(explained=tuple(explained))


def _squared_residuals(findings: Findings, rows: Rows, k: int, means: Array) -> Array:
    """Return the squared standardised residuals of target k, with 0 for a censored value."""
    y = rows.y[k]
    additive, _, relative = findings.noise[k]
    likelihood = LIKELIHOODS[findings.likelihoods[k]].of(y, False)
    variances = likelihood.variance(additive, relative, means) / rows.weights
    targets, precisions = likelihood.working(y, means, variances)
    squares = np.nan_to_num(precisions * (targets - means) ** 2)
    if rows.sides.size:
        squares[rows.sides[k] != 0] = 0.0
    return np.asarray(squares)


def _r_squared(y: Array, means: Array, weights: Array) -> float:
    """Return R² as scikit-learn does, whose checks take longer than a small fit. A single value has 1."""
    if len(y) < 2:
        return 1.0
    residual_squares = weights @ (y - means) ** 2
    if not np.ptp(y):
        is_exact = residual_squares <= weights @ (_EXACT * y) ** 2
        return 1.0 if is_exact else 0.0
    average = weights @ y / weights.sum()
    total_squares = weights @ (y - average) ** 2
    return float(1 - residual_squares / total_squares)
