"""A column is evidence of the curves that suit it: doses come in dilution series, and are called doses.

Each curve names its usual `design`. The probabilities under that design of the column's *layout*, and of the *quantity*
that its name states, are part of the curve's likelihood. They are model-labelled. No layout depends on the unit.
"""

import math
import re

import numpy as np

from skodesr._compiled import Array
from skodesr._model.catalogue.scales import states_logarithm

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
# These patterns find the quantities in a column's name, as in "Time (h)", "age_years", "conc" or "T (K)".
_QUANTITIES = {
    "time": r"(?<![a-z])(?i:time|age|days?|weeks?|months?|years?|hours?|minutes?)(?![a-z])|^t(?![A-Za-z])",
    "amount": r"(?<![a-z])(?i:dose|dosage|conc|concentration|substrate|ligand|pressure)(?![a-z])",
    "temperature": r"(?<![a-z])(?i:temp|temperature)(?![a-z])",
}
# By design, the share of experiments that have each of those quantities in that column.
_SHARES_OF_QUANTITIES = {
    "any": (0.3, 0.25, 0.1),
    "doses": (0.04, 0.6, 0.01),
    "sizes": (0.15, 0.2, 0.04),
    "decay": (0.65, 0.06, 0.02),
    "steps": (0.4, 0.12, 0.12),
    "temperatures": (0.01, 0.01, 0.9),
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


def quantity_of(name: str) -> str | None:
    """Return the quantity that a column's name states, or None if it states none or several."""
    stated = [quantity for quantity, pattern in _QUANTITIES.items() if re.search(pattern, name)]
    # A logarithm of a quantity goes into other curves than the quantity does.
    return stated[0] if len(stated) == 1 and not states_logarithm(name) else None


def design_price(design: str, layout: str, quantity: str | None) -> float:
    """Return what a curve of some `design` pays for a column, beyond what a form of any field pays."""
    k = _LAYOUTS.index(layout)
    price = math.log(_SHARES["any"][k] / _SHARES[design][k])
    if quantity is not None:
        k = list(_QUANTITIES).index(quantity)
        price += math.log(_SHARES_OF_QUANTITIES["any"][k] / _SHARES_OF_QUANTITIES[design][k])
    return price
