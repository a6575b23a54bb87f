"""The unit of each constant of a fitted model."""

from collections.abc import Sequence

from skodesr._data.units import Unit
from skodesr._expressions.numbers import is_geometric, is_simple
from skodesr._expressions.operators import ADD, MAX, MIN, PARAMETER, VARIABLE
from skodesr._expressions.tree import Expr, split, terms_of, walk
from skodesr._model.model import Model
from skodesr._model.units.analysis import UnitAnalysis, is_measure
from skodesr._model.units.stated import StatedUnits


def units_of_constants(
    model: Model, values: Sequence[float], variables: Sequence[str], units: StatedUnits
) -> list[Unit | None]:
    """Return the unit of each named constant, which has that value; or None where the stated units leave it open."""
    # If the model holds conversions, then even a simple number, such as 10 or 12, may be one.
    for is_pure in (is_geometric, is_simple, lambda _: False):
        analysis = UnitAnalysis(model, variables, units, values, is_pure)
        if not analysis.mismatches:
            break

    found = [analysis.unit_of_constant(k) for k in range(len(values))]
    for k, scale in _readings(model, variables, units).items():
        own = found[k]
        if own is not None and own.parts == scale.parts:
            found[k] = scale
    return found


def _readings(model: Model, variables: Sequence[str], units: StatedUnits) -> dict[int, Unit]:
    """Return the constants that are readings on a scale such as Celsius, and not differences, with that scale.

    Such a constant is a term beside a temperature, or a term of one; or it is subtracted from another reading.
    """
    readings: dict[int, Unit] = {}
    for i, equation in enumerate(model.equations):
        result = units.of_equation(model, variables, i)
        if result is not None and result.offset and not any(map(is_measure, terms_of(equation))):
            readings |= dict.fromkeys(_bare_constants(terms_of(equation))[:1], result)

    sums = [node for equation in model.equations for node in walk(equation) if node.op in (ADD, MIN, MAX)]
    # Sums with a temperature come first, since they say which constants are readings in the others.
    for node in sorted(sums, key=lambda node: not _bare_variables(node)):
        constants = _bare_constants(node.args)
        scales = [units.of(variables[k]) for k in _bare_variables(node)] + [
            readings.get(k) for k in constants
        ]
        scale = next((one for one in scales if one is not None and one.offset), None)
        is_difference = len(node.args) == 2 and (node.op != ADD or _has_opposite_signs(node))
        if scale is not None and is_difference:
            readings |= dict.fromkeys(constants, scale)
    return readings


def _bare_constants(terms: Sequence[Expr]) -> list[int]:
    return [int(body.value) for _, body in map(split, terms) if body.op == PARAMETER]


def _bare_variables(node: Expr) -> list[int]:
    return [int(body.value) for _, body in map(split, node.args) if body.op == VARIABLE]


def _has_opposite_signs(node: Expr) -> bool:
    first, second = (coefficient.value for coefficient, _ in map(split, node.args))
    return first * second < 0
