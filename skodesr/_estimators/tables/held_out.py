"""The error of a table's formula in its targets' units, on the rows of the fit and on rows that are held out.

The form is kept, and its constants are refitted to first order, which is exact where they are linear. A row that is
left out alone then has the error e / (1 - h), where e is its residual and h its leverage (Allen 1974).
"""

import numpy as np

from skodesr._compiled import Array
from skodesr._data.folds import FITTED, HELD_OUT, refitted_changes
from skodesr._data.limits import within_limits
from skodesr._estimators.answers import Answer
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.tables.study import TableStudy

_FULL_LEVERAGE = 1 - 1e-8  # The other rows say nothing of a row with more leverage than this.


def with_errors_of_targets(answer: Answer, fit: FinalFit, study: TableStudy) -> Answer:
    """Return the answer with the root mean square errors among its findings. Outliers do not count."""
    values = study.values
    means = fit.point.means
    errors = values.y - within_limits(means, values.y, values.sides)
    # Constants that differ by group have columns of the basis in each group alone, which folds would mix.
    uses_folds = study.folds.size > 0 and not len(fit.parameters.unknowns.priors)
    if uses_folds:
        places, held_out = _errors_in_folds(fit, study)
    else:
        places = np.arange(len(errors))
        leverages = (fit.basis**2).sum(axis=1)
        held_out = np.where(leverages < _FULL_LEVERAGE, errors / (1 - leverages), np.inf)

    inside = []
    outside = []
    for k in range(len(study.names)):
        is_own = values.columns == k
        inside.append(_root_mean_square(errors[is_own], values.weights[is_own]))
        outside.append(_root_mean_square(held_out[is_own[places]], values.weights[places][is_own[places]]))
    return answer.found(residuals=tuple(inside), held_out=tuple(outside), in_folds=uses_folds)


def _errors_in_folds(fit: FinalFit, study: TableStudy) -> tuple[Array, Array]:
    """Return the place of each value as often as it is held out, and its error then."""
    values = study.values
    means = fit.point.means
    roots, residuals = fit.measurements.weighed(means)
    places = []
    predictions = []
    for fold in study.folds:
        parts = fold[study.row_of]
        held_out = np.flatnonzero(parts == HELD_OUT)
        changes, is_open = refitted_changes(fit.basis, residuals, np.flatnonzero(parts == FITTED), held_out)
        places.append(held_out)
        predictions.append(np.where(is_open, np.inf, means[held_out] + changes / (roots[held_out] + 1e-300)))
    chosen = np.concatenate(places)
    y = values.y[chosen]
    return chosen, y - within_limits(np.concatenate(predictions), y, values.sides[chosen])


def _root_mean_square(errors: Array, weights: Array) -> float:
    return float(np.sqrt(weights @ errors**2 / weights.sum())) if len(errors) else np.inf
