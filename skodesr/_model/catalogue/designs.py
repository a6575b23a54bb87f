"""How a column is laid out is evidence of its field: doses come in dilution series, and temperatures in a narrow range.

Each curve names its usual `design`, and the probability of the layout under that design is part of its likelihood.
The shares are model-labelled. No layout depends on the column's unit.
"""

import math

import numpy as np

from skodesr._compiled import Array

_LAYOUTS = ("geometric", "even", "narrow", "signed")
_SHARES = {
    "any": (0.2, 0.4, 0.3, 0.1),  # which is also that of the grammar
    "doses": (0.62, 0.33, 0.04, 0.01),
    "sizes": (0.4, 0.35, 0.24, 0.01),
    "decay": (0.3, 0.6, 0.09, 0.01),
    "steps": (0.05, 0.5, 0.35, 0.1),
    "temperatures": (0.02, 0.2, 0.75, 0.03),
}
_NARROW = 0.3  # of the highest value: the lowest one of a narrow layout is above this
_SKEWED = 0.28  # and the median one of a geometric layout below this; that of an even one is near 0.5


def layout_of(column: Array) -> str:
    values = np.unique(column)
    if values[0] < 0:
        return "signed"
    if values[0] > _NARROW * values[-1]:
        return "narrow"
    return "geometric" if np.median(values) < _SKEWED * values[-1] else "even"


def is_proportion(target: Array) -> bool:
    """Whether it fills much of the range from 0 to 1, and leaves that by no more than noise would."""
    return bool(target.min() > -0.1 and 0.4 < target.max() < 1.1)


def design_price(design: str, layout: str) -> float:
    """Beyond what a form of any field pays."""
    k = _LAYOUTS.index(layout)
    return math.log(_SHARES["any"][k] / _SHARES[design][k])
