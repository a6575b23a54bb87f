"""The parameter `units`, read by Pint. Pint takes a moment to load, so it is imported only once a unit is given."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from skodesr._data.arguments import some_of
from skodesr._expressions.dimensions import Degree, product, quotient, raised

MOST_CHARACTERS = 100
PURE = "1"  # This is how the unit of a pure number is written.
# A unit's text may hold numbers only as plain exponents, or as the 1 of "1/s". Pint would compute any others.
_EXPONENT = re.compile(r"(\^|\*\*)\s*([-+]?\d{1,2}(\.\d+)?|\([-+]?\d{1,2}([./]\d+)?\))(?![\d.]|\s*(\^|\*\*))")
_ARITHMETIC = re.compile(r"\^|\*\*|(?<!\w)(?!1(?!\w))\d")
_REVOLUTIONS = ("turn", "revolutions_per_minute", "revolutions_per_second")
# Pint reads these as a picohenry, a count of yarn, and a year times an atomic mass.
_MISREAD = {"pH": "'1'", "Nm": "'N*m'", "a.u.": "None"}
_DIGITS = 4  # An exponent is written with so many digits.


class Unit(NamedTuple):
    """A value v in this unit is `factor * v + offset` in the coherent units of the SI, with angles in radians."""

    text: str
    parts: Degree  # The exponent of each named unit, such as {"meter": 1, "hour": -1}.
    dimension: Degree  # The exponent of each base dimension, such as {"[length]": 1, "[time]": -1}.
    factor: float
    offset: float = 0.0

    @classmethod
    def pure(cls, text: str = PURE) -> "Unit":
        return cls(text, {}, {}, 1.0)

    @property
    def is_temperature(self) -> bool:
        return self.dimension == {"[temperature]": 1}

    @property
    def turns(self) -> float:
        """The exponent of the revolution in this unit, which is 1 for rpm."""
        return sum(self.parts.get(name, 0) for name in _REVOLUTIONS)

    @property
    def coherent(self) -> "Unit":
        """The unit of the same dimension that needs no conversion."""
        return self._replace(factor=1.0, offset=0.0)

    def per(self, time: "Unit") -> "Unit":
        """Return the unit of a derivative by time."""
        return unit_of(quotient(self.parts, time.parts))


@cache
def _registry() -> Any:
    import pint

    return pint.UnitRegistry()


@lru_cache(1000)
def parsed(text: str) -> Unit:
    """Return the unit that a text names. The parts of a temperature are those of a difference on its scale."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"a unit may have {MOST_CHARACTERS} characters, and this has {len(text):,}.")
    if _ARITHMETIC.search(_EXPONENT.sub(" ", text)):
        raise ValueError(
            f"{text!r} holds a number that is no plain exponent. Use a prefix, as in 'km' or 'kg/m^3'."
        )
    for word in re.split(r"[\s*/^()]+", text):
        if word in _MISREAD:
            raise ValueError(f"Pint would take {word!r} for another unit. Write {_MISREAD[word]} for it.")
    registry = _registry()
    try:
        unit = registry.parse_units(text)
        zero, one, two = (
            float(registry.Quantity(value, unit).to_base_units().magnitude) for value in (0, 1, 2)
        )
    except Exception as error:  # Pint passes on whatever its tokenizer or its arithmetic raises.
        raise ValueError(
            f"Pint does not know the unit {text!r}. Write a power as in 'm^2', and a pure number or a count as '1'."
        ) from error

    parts = dict(unit._units)
    is_level = abs(two - 2 * one + zero) > 1e-9 * abs(two)
    if is_level:  # A level in decibels is a logarithm, and so a pure number.
        return Unit.pure(text)
    if zero:
        (name,) = parts
        parts = {"kelvin" if name == "degree_Celsius" else f"delta_{name}": 1}
    return unit_of(parts)._replace(text=text.strip() or PURE, offset=float(f"{zero:.12g}"))


def unit_of(parts: Degree) -> Unit:
    """Return the product of named units with these exponents."""
    factor = 1.0
    dimensions = []
    for name, exponent in parts.items():
        own_factor, own_dimension = _in_base_units(name)
        factor *= np.power(own_factor, exponent)
        dimensions.append(raised(own_dimension, exponent))
    dimension = product(dimensions)
    factor = float(f"{factor:.14g}")
    if not dimension and abs(factor - 1) < 1e-12:
        return Unit.pure()
    return Unit(_written(parts), parts, dimension, factor)


@cache
def _in_base_units(name: str) -> tuple[float, Degree]:
    base = _registry().Quantity(1.0, name).to_base_units()
    return float(base.magnitude), dict(base.dimensionality)


def _written(parts: Degree) -> str:
    """Return a product of named units in their symbols, such as "kg/m^3", which Pint can read again."""
    above: list[str] = []
    below: list[str] = []
    for name, exponent in parts.items():
        symbol = _registry().get_symbol(name)
        size = f"{abs(exponent):.{_DIGITS}g}"
        side = above if exponent > 0 else below
        side.append(symbol if size == "1" else f"{symbol}^{size}")
    return "/".join(["*".join(above) or PURE, *below])


def is_conversion(unit: Unit, stated: Iterable[str]) -> bool:
    """Return whether a unit has no dimension, as mm/m has, and is made of no ratio that is `stated`, such as mg/kg."""
    if unit.dimension or not unit.parts:
        return False
    ratios = [one for one in map(parsed, stated) if not one.dimension]
    return all(ratio.parts.keys().isdisjoint(unit.parts) for ratio in ratios)


def checked_units(given: Any, names: Sequence[str]) -> dict[str, str]:
    """Return the text of each unit in the parameter `units`, whose keys must be among the `names`."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise ValueError(f"units must be a dict from names to units, as in {{'v': 'm/s'}}, not {given!r}.")
    texts = {}
    for name, text in given.items():
        if name not in names:
            raise ValueError(f"units has {name!r}, which is not among {some_of(list(map(repr, names)), 30)}.")
        if text is None:
            continue
        if not isinstance(text, str):
            raise ValueError(f"units[{name!r}] must be text, such as 'm/s' or '1', not {text!r}.")
        try:
            texts[name] = parsed(text).text
        except ValueError as error:
            raise ValueError(f"units[{name!r}]: {error}") from error
    return texts
