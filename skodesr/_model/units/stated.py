"""The units of one fit, and the unit that each part of a model must have."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from skodesr._data.layout import TIME
from skodesr._data.units import Unit, parsed
from skodesr._expressions.tree import Expr
from skodesr._model.model import Model

_VELOCITY = "_dot"


class StatedUnits(NamedTuple):
    """The text of each unit, by the name of its column, target or state."""

    texts: Mapping[str, str] = {}
    targets: Sequence[str] = ()  # These are the names of a table's targets. A system has none.

    def of(self, name: str) -> Unit | None:
        """Return the unit of a variable, or None if it has none. That of a velocity follows from its state."""
        if name in self.texts:
            return parsed(self.texts[name])
        if not self.targets and name.endswith(_VELOCITY):
            return self.of_rate(name.removesuffix(_VELOCITY))
        return None

    def of_rate(self, name: str) -> Unit | None:
        unit = self.of(name)
        time = self.of(TIME)
        return None if unit is None or time is None else unit.per(time)

    def of_variables(self, model: Model, variables: Sequence[str]) -> list[Unit | None]:
        """Return the unit of each variable as it stands in an equation, where a dose is an amount per time."""
        doses = model.dose_variables
        return [self.of_rate(name) if k in doses else self.of(name) for k, name in enumerate(variables)]

    def of_equation(self, model: Model, variables: Sequence[str], index: int) -> Unit | None:
        if self.targets:
            return self.of(self.targets[index])
        return self.of(variables[index]) if index in model.outputs else self.of_rate(variables[index])


class Part(NamedTuple):
    """An expression of a model. Its unit is that of the named `quantity`, divided by that of time if it is a rate."""

    expression: Expr
    quantity: str
    is_rate: bool = False


def parts_of(model: Model, variables: Sequence[str], units: StatedUnits) -> list[Part]:
    """Return a model's equations, then the formulas of its starts, and then its lags."""
    parts = []
    for i, equation in enumerate(model.equations):
        if units.targets:
            parts.append(Part(equation, units.targets[i]))
        else:
            parts.append(Part(equation, variables[i], is_rate=i not in model.outputs))
    parts += [Part(formula, variables[state]) for state, formula in model.start_formulas.items()]
    parts += [Part(lag, TIME) for lag in model.lags.values()]
    return parts


def with_units_of_holes(model: Model, variables: Sequence[str], units: StatedUnits) -> Model:
    """Return the model in which each hole that is a whole equation knows its units."""
    if not units.texts:
        return model
    arguments = units.of_variables(model, variables)
    holes = list(model.holes)
    for k, hole in enumerate(holes):
        if hole.equation is not None:
            is_share = bool(units.targets) and model.likelihoods[hole.equation].is_share
            result = Unit.pure() if is_share else units.of_equation(model, variables, hole.equation)
            holes[k] = hole._replace(units=(*arguments, result))
    return replace(model, holes=tuple(holes))
