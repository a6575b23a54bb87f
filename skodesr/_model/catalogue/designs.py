"""How a column is laid out is evidence of its field: doses come in dilution series, and temperatures in a narrow range.

Each curve names its usual `design`, and the probability of the column's *layout* under that design is part of the
curve's likelihood. Those probabilities are model-labelled. No layout depends on the column's unit.
"""

import math

import numpy as np

from skodesr._compiled import Array

_LAYOUTS = ("geometric", "even", "narrow", "signed")
# By design, the share of experiments that have each of the layouts. A form from the grammar has the design "any".
_SHARES = {
    "any": (0.2, 0.4, 0.3, 0.1),
    "doses": (0.62, 0.33, 0.04, 0.01),
    "sizes": (0.4, 0.35, 0.24, 0.01),
    "decay": (0.3, 0.6, 0.09, 0.01),
    "steps": (0.05, 0.5, 0.35, 0.1),
    "temperatures": (0.02, 0.2, 0.75, 0.03),
}
DESIGNS = tuple(_SHARES)
# A layout is narrow if its lowest value is above this fraction of its highest.
_NARROW = 0.3
# A layout is geometric if its median is below this fraction of its highest value. An even one has about 0.5.
_SKEWED = 0.28
# Noise may carry a proportion so far outside the range from 0 to 1.
_PROPORTION_NOISE = 0.1
# A target is taken for a proportion only if it rises above this.
_LEAST_PROPORTION_PEAK = 0.4


def layout_of(column: Array) -> str:
    """Return which of the layouts the distinct values of a column have."""
    values = np.unique(column)
    lowest = values[0]
    highest = values[-1]
    if lowest < 0:
        return "signed"
    if lowest > _NARROW * highest:
        return "narrow"
    if np.median(values) < _SKEWED * highest:
        return "geometric"
    return "even"


def is_proportion(target: Array) -> bool:
    """Return whether a target fills much of the range from 0 to 1, and leaves it by no more than noise would."""
    stays_in_range = target.min() > -_PROPORTION_NOISE and target.max() < 1 + _PROPORTION_NOISE
    return bool(stays_in_range and target.max() > _LEAST_PROPORTION_PEAK)


def design_price(design: str, layout: str) -> float:
    """Return what a curve of some `design` pays for a column's `layout`, beyond what a form of any field pays."""
    k = _LAYOUTS.index(layout)
    return math.log(_SHARES["any"][k] / _SHARES[design][k])
