"""The data of a fit as the last step sees them, whether they are rows or runs.

The data come in *owners*: the runs of a system, or the groups of a table. A table without groups has one owner.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from pandas.util import hash_array

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._inference.objective import Response
from skodesr._inference.patterns import Neighbours


class Values(NamedTuple):
    """Every measured value that counts in the fit, in the order of the runs or groups."""

    y: Array  # Each value, or its limit if it is censored.
    columns: Array  # The state or target that each belongs to.
    sides: Array  # 1 if the truth lies below the limit, -1 if it lies above, and 0 for a plain value.
    sigma: Array  # The known standard deviation of each, or NaN.
    weights: Array
    resolutions: Array  # A smaller residual is rounding or a solver's error, and shows no pattern.
    bounds: Array  # Run or group r has the values bounds[r]:bounds[r + 1].


class Study(ABC):
    """What a kind of data must provide so that the last step can fit and judge a model on it."""

    values: Values
    names: Sequence[str]  # The names of the states or targets.
    owners: Array  # For each run or group, its row in an answer's `runs`.
    precision: float  # The error of a computed mean, relative to the size of its column.

    @abstractmethod
    def response(self, answer: Answer) -> Response:
        """Return the model's means as a function of the answer's unknowns, followed by the `offsets`."""

    @abstractmethod
    def neighbours(self, answer: Answer, column: int) -> Iterable[tuple[Array, Neighbours]]:
        """Yield each way in which the uncensored residuals of a column may be correlated.

        Each is a pair: the places of the values to test, and which of those are neighbours.
        """

    @abstractmethod
    def coordinates(self, places: Array) -> Array:
        """Return where the values at those places were measured, as `(dimensions, places)`.

        Values with equal coordinates are replicates.
        """

    @abstractmethod
    def inputs(self) -> Array:
        """Return the inputs at each value, as `(inputs, values)`. Those of a table are its columns."""

    @abstractmethod
    def with_means(self, answer: Answer, means: Array, arguments: Array) -> Answer:
        """Return the answer with its score and R², and all else that follows from each owner's `arguments`."""

    def effects(self, answer: Answer) -> Array:
        """Return the first values of each owner's effects, as `(owners, effects)`."""
        if not answer.effects.size:
            return np.zeros((len(self.owners), 0))
        return np.asarray(answer.effects[self.owners])

    def offsets(self, answer: Answer) -> tuple[Array, Array]:
        """Return what each run adds to the formulas for its starts, as two arrays `(runs, states)`.

        The first holds the typical offsets, and the second each run's first values. A table has none.
        """
        shape = (len(self.owners), 0)
        return np.zeros(shape), np.zeros(shape)


def fingerprint(columns: Iterable[Array]) -> str:
    """Return a hash that is equal for the same rows in any order, by which a fit knows its own data again."""
    row_hashes: Array | int = 0
    for column in columns:
        numbers = np.asarray(column, np.float64)
        # Equal numbers must have equal bits, so NaN gets a fixed value, and adding 0.0 turns -0.0 into 0.0.
        canonical = np.nan_to_num(numbers, nan=np.pi) + 0.0
        row_hashes = hash_array(canonical.view(np.uint64) + 31 * row_hashes)
    total = int(np.sum(row_hashes))
    return f"{total:016x}"
