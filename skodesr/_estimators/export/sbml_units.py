"""Units in SBML, each as a product of base units and a factor."""

from typing import Any

from skodesr._data.units import Unit

# This is SBML's base unit for each of Pint's base dimensions.
_BASE_UNITS = {
    "[length]": "metre",
    "[mass]": "kilogram",
    "[time]": "second",
    "[current]": "ampere",
    "[temperature]": "kelvin",
    "[substance]": "mole",
    "[luminosity]": "candela",
}


class UnitDefinitions:
    """It adds a definition to a model for each different unit that is asked for."""

    def __init__(self, libsbml: Any, model: Any) -> None:
        self._libsbml = libsbml
        self._model = model
        self._ids: dict[str, str] = {}

    def id_of(self, unit: Unit | None) -> str:
        """Return a unit's id. It is empty for no unit, and for one that SBML cannot state, such as Celsius."""
        if unit is None or unit.offset or not unit.dimension.keys() <= _BASE_UNITS.keys():
            return ""
        if unit.text not in self._ids:
            self._ids[unit.text] = f"unit{len(self._ids)}"
            self._define(unit, self._ids[unit.text])
        return self._ids[unit.text]

    def _define(self, unit: Unit, identifier: str) -> None:
        definition = self._model.createUnitDefinition()
        definition.setId(identifier)
        definition.setName(unit.text)
        parts = [(_BASE_UNITS[str(base)], exponent, 1.0) for base, exponent in unit.dimension.items()]
        if parts:
            # SBML raises a multiplier to the exponent too.
            kind, exponent, _ = parts[0]
            parts[0] = kind, exponent, unit.factor ** (1 / exponent)
        for kind, exponent, multiplier in parts or [("dimensionless", 1.0, unit.factor)]:
            part = definition.createUnit()
            part.setKind(self._libsbml.UnitKind_forName(kind))
            part.setExponent(float(exponent))
            part.setScale(0)
            part.setMultiplier(multiplier)
