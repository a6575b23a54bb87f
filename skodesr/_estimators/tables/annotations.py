"""How the targets were measured: their known standard deviations, and the limits that censor them.

An *annotation* is a column of X that holds one of those, and so is no variable of the formula.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import checked_sigma
from skodesr._data.limits import checked_limits, marked
from skodesr._fitting.rows import Rows


class Targets(NamedTuple):
    """The targets of a table. Each array is `(rows, targets)`."""

    values: Array  # A censored value is its limit.
    sigma: Array  # The known standard deviations, or NaN.
    sides: Array  # 1 where the truth is below the value, and -1 where it is above. It is empty if nowhere.
    annotations: list[str]  # The columns that those came from.

    def as_rows(self, variables: Array, weights: Array, groups: Array) -> Rows:
        """Return the table as the fitter holds it. `variables` are `(rows, variables)`."""
        return Rows(variables.T, self.values.T, weights, self.sigma.T, groups, self.sides.T)


def annotated(
    estimator: Any, inputs: Array, values: Array, names: Sequence[str], outputs: Sequence[str]
) -> Targets:
    """Return the targets' `values` with all that the estimator's `sigma` and `censored` say of them.

    The columns of the `inputs` have those `names`, and the targets are the `outputs`.
    """
    sigma = checked_sigma(estimator.sigma, outputs, names)
    limits = checked_limits(estimator.censored, outputs, names)
    columns = dict(zip(names, inputs.T, strict=True))

    # A table without any sigma needs no memory for them.
    deviations = np.broadcast_to(np.nan, values.shape)
    if sigma:
        deviations = np.full(values.shape, np.nan)
    for output, given in sigma.items():
        deviations[:, outputs.index(output)] = columns[given] if isinstance(given, str) else given

    sides = np.zeros((0, 0))
    if limits:
        pairs = [marked(values[:, k], limits.get(output), columns) for k, output in enumerate(outputs)]
        values, marks = np.transpose(pairs, (1, 2, 0))
        if marks.any():
            sides = marks

    sources = [*sigma.values(), *limits.values()]
    annotations = sorted({source for source in sources if isinstance(source, str)})
    return Targets(values, deviations, sides, annotations)
