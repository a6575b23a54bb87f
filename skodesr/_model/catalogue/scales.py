"""Whether a column is on the scale that a standard model needs.

Arrhenius's B is Ea/R only in kelvin, and Baranyi's rate is 2.3 times off if the logarithm has the other base. The wrong
scale often fits well, so the fit cannot show the mistake. A column's name can, and so can a temperature's values.
"""

import math
import re
from typing import NamedTuple

# Few experiments go below 150 K, and few that are recorded in degrees Celsius stay above 150.
_COLDEST_KELVIN = 150.0


def _temperature_pattern(letter: str, words: str) -> str:
    """Return the regular expression for the names of columns that state one scale of temperature.

    It matches "celsius", "T (°C)", "degC", "T [C]", "temp_C" and "TempC". A lone "C" is more often a concentration.
    """
    in_degrees = rf"(?:[°º˚]|deg(?:rees?)?)[ _.]?{letter}(?![a-z])"
    in_brackets = rf"[(\[]o?{letter}[)\]]"
    as_suffix = rf"(?:^t[ _./,]+|temp[a-z]*?[ _./,]*)(?:in[ _])?{letter}$"
    return "|".join([words, in_degrees, in_brackets, as_suffix])


_TEMPERATURES = {
    "kelvin": _temperature_pattern("k", "kelvin"),
    "Celsius": _temperature_pattern("c", "celsius|centigrade|℃"),
    "Fahrenheit": _temperature_pattern("f", "fahrenheit|℉"),
}
_LOGARITHMS = {
    "log10": r"log[ _]?10|log₁₀",
    "log2": r"log[ _]?2(?!\d)",
    "ln": r"(?<![a-z])ln|(?<![a-z])log[ _]?e(?![a-z])",
}
SCALES = _TEMPERATURES | _LOGARITHMS
TEMPERATURE_UNITS = {"kelvin": "K", "Celsius": "degC", "Fahrenheit": "degF"}


class TableColumn(NamedTuple):
    """One of the user's columns: its name, and its lowest value where that is known."""

    name: str
    lowest: float = math.nan


def states_scale(name: str, scale: str) -> bool:
    """Return whether a column's name says that it is on that scale."""
    return re.search(SCALES[scale], name, re.IGNORECASE) is not None


def states_logarithm(name: str) -> bool:
    """Return whether a column's name says that it holds a logarithm, of whatever base."""
    return re.search(r"(?<![a-z])(log|ln|lg)", name, re.IGNORECASE) is not None


def is_logarithm(scale: str) -> bool:
    return scale in _LOGARITHMS


def wrong_scale(column: TableColumn, needed: str) -> str | None:
    """Return why a column is not on the `needed` scale and how to mend that, or None if nothing speaks against it."""
    rivals = _TEMPERATURES if needed in _TEMPERATURES else _LOGARITHMS
    named = [scale for scale in rivals if states_scale(column.name, scale)]
    if needed in named:
        return None
    if named:
        return f"It needs {needed}, but the name {column.name!r} says {named[0]}. Convert that column."
    if needed == "kelvin" and column.lowest < _COLDEST_KELVIN:
        return _implausible_temperature(column, needed, unit="K")
    if needed == "Celsius" and column.lowest > _COLDEST_KELVIN:
        return _implausible_temperature(column, needed, unit="°C")
    return None


def _implausible_temperature(column: TableColumn, needed: str, unit: str) -> str:
    """Return the objection to a column whose values are too low or too high for the `needed` scale."""
    return (
        f"It needs {needed}, but the lowest value of {column.name!r} is {column.lowest:g}. State its unit in units, or "
        f"convert that column, or if it is in {needed}, end its name with '({unit})'."
    )
