"""The parameter `noise`, read into a likelihood for each measured column and checked against the values."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import by_name
from skodesr._model.likelihood import LIKELIHOODS, Likelihood
from skodesr._model.text import naming


def read_likelihoods(
    noise: Any, absolute: Collection[str], outputs: Sequence[str], values: Array, what: str
) -> list[Likelihood]:
    """Return the likelihood of each measured column.

    `outputs` names those columns, `what` says whether they are "states" or "targets", and `values` is
    `(points, outputs)`. `absolute` names the columns whose standard deviation is known.
    """
    noise_by_column = by_name("noise", noise, outputs, what)
    likelihoods = []
    for name, column in zip(outputs, values.T, strict=True):
        stated = noise_by_column.get(name, "auto")
        if not isinstance(stated, str) or stated not in LIKELIHOODS:
            raise ValueError(f"noise must be one of {list(LIKELIHOODS)}, not {stated!r}.")
        kind = LIKELIHOODS[stated]
        needs_trials = kind.highest < np.inf
        if needs_trials and what == "states":
            raise ValueError(f"noise={stated!r} is for tables, whose sample_weight holds the trials.")
        with naming(repr(name)):
            likelihoods.append(kind.of(column, name in absolute))
    return likelihoods


def impossible(
    likelihood: Likelihood, values: Array, sigma: Array, starts: Array | bool = False
) -> tuple[Array, str]:
    """Return a mask of the values that a likelihood cannot take, and the words that say why.

    `starts` marks the values at the beginning of a run, which may be zero even under relative noise.
    """
    if likelihood.absolute:
        has_sigma = (sigma > 0) & np.isfinite(sigma)
        lacks_sigma = np.isfinite(values) & ~has_sigma
        if lacks_sigma.any():
            return lacks_sigma, "has no sigma above 0"
    return likelihood.impossible(values, starts)
