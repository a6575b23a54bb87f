"""Checking the units of a model that somebody wrote down, and putting in the conversions that it needs.

A formula relates quantities, whatever their units. So where its terms agree in dimension but not in unit, and no
constant makes up for that, a factor is put in. That is also how degrees become radians. Temperatures become absolute
where the formula depends on their zero, or compares two scales. A constant without a dimension is a pure number.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.units import Unit, is_conversion, parsed
from skodesr._expressions.dimensions import Path
from skodesr._expressions.numbers import holds_pi, is_geometric, is_simple
from skodesr._expressions.operators import ADD, ALL_NAMES, HOLE, NUMBER, PARAMETER, POW, VARIABLE
from skodesr._expressions.program import run_with_slopes, to_program
from skodesr._expressions.rewriting import spread_numbers
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import (
    Expr,
    add,
    build,
    constant,
    map_leaves,
    mul,
    number,
    replaced,
    split,
    substitute,
    terms_of,
    variable,
    variables_of,
    walk,
)
from skodesr._model.model import Model
from skodesr._model.units.analysis import Mismatch, UnitAnalysis, is_measure
from skodesr._model.units.stated import Part, StatedUnits

# The test for a dependence on the zero of temperature uses so many random points, and this relative tolerance.
_POINTS = 400
_TOLERANCE = 1e-6
# A writer's own conversion may be rounded to this relative error.
_OWN_ROUNDING = 1e-3


def checked_and_converted(model: Model, variables: Sequence[str], units: StatedUnits) -> Model:
    """Return the user's model with its conversions, or refuse it if no units of its constants make it consistent."""
    if not units.texts:
        return model
    converted, result_zeros = _with_absolute_temperatures(model, variables, units)
    converted = _with_pure_constants(converted, variables, units)
    analysis = _analysis(converted, variables, units)
    for mismatch in analysis.mismatches:
        if mismatch.excess.dimension:
            raise ValueError(_objection(converted, variables, analysis.parts, mismatch))
    converted = _with_factors(converted, analysis.parts, analysis.mismatches)
    equations = list(converted.equations)
    for i, zero in result_zeros.items():
        equations[i] = add(spread_numbers(equations[i]), number(-zero))
    return _relabelled(model, replace(converted, equations=tuple(equations)), variables)


def converted_standard(
    model: Model, variables: Sequence[str], units: StatedUnits, scales: Mapping[int, Unit]
) -> Model:
    """Return a standard model with its conversions. It needs some variables on those `scales` of temperature.

    It is never refused, since many such models are written for numbers, and not for quantities.
    """
    if not units.texts:
        return model
    analysis = _analysis(model, variables, units)
    mismatches = [mismatch for mismatch in analysis.mismatches if not mismatch.excess.dimension]
    converted = _with_factors(model, analysis.parts, mismatches)
    if scales:
        columns = [variable(k) for k in range(len(variables))]
        for k, needed in scales.items():
            own = units.of(variables[k])
            assert own is not None
            shift = _rounded((own.offset - needed.offset) / own.factor)
            columns[k] = mul(number(own.factor / needed.factor), add(columns[k], number(shift)))
        converted = replace(
            converted, equations=tuple(substitute(one, columns) for one in converted.equations)
        )
    return _relabelled(model, converted, variables)


def _analysis(model: Model, variables: Sequence[str], units: StatedUnits) -> UnitAnalysis:
    # These values differ from each other, so that no exponents cancel by chance.
    generic_values = [math.log(1.7 + k) for k in range(len(model.constants))]
    analysis = UnitAnalysis(model, variables, units, generic_values, is_geometric)
    if any(mismatch.excess.dimension for mismatch in analysis.mismatches):
        # Some number must carry a unit, as the 12 of cos(pi*t/12) does.
        return UnitAnalysis(model, variables, units, generic_values, is_simple)
    return analysis


def _with_pure_constants(model: Model, variables: Sequence[str], units: StatedUnits) -> Model:
    """Return the model with each constant marked as pure whose unit would only be a conversion, such as mm/m."""
    analysis = _analysis(model, variables, units)
    constants = list(model.constants)
    for k, named in enumerate(constants):
        unit = analysis.unit_of_constant(k)
        if unit is not None and is_conversion(unit, units.texts.values()):
            constants[k] = named._replace(is_pure=True)
    return replace(model, constants=tuple(constants))


def _rounded(value: float) -> float:
    """Return a conversion without the noise in its last digits."""
    return float(f"{value:.12g}")


def _with_factors(model: Model, parts: Sequence[Part], mismatches: Sequence[Mismatch]) -> Model:
    excesses = {mismatch.path: mismatch.excess for mismatch in mismatches}
    if not excesses:
        return model

    def converted(node: Expr, path: Path) -> Expr:
        if node.args:
            node = build(node.op, [converted(argument, (*path, k)) for k, argument in enumerate(node.args)])
        if path not in excesses:
            return node
        coefficient, _ = split(node)
        return mul(number(_missing_factor(abs(coefficient.value), excesses[path])), node)

    rewritten = (converted(part.expression, (k,)) for k, part in enumerate(parts))
    return replace(
        model,
        equations=tuple(next(rewritten) for _ in model.equations),
        start_formulas={state: next(rewritten) for state in model.start_formulas},
        lags={k: next(rewritten) for k in model.lags},
    )


def _missing_factor(coefficient: float, excess: Unit) -> float:
    """Return the part of a conversion that the writer of a term with that coefficient has not put in."""
    factor = excess.factor
    if holds_pi(coefficient):
        # Whoever writes 2*pi*n has turned revolutions into radians.
        factor /= (2 * math.pi) ** excess.turns
    is_done = math.isclose(coefficient, factor, rel_tol=_OWN_ROUNDING)
    is_included = not is_simple(coefficient) and is_simple(coefficient / factor)
    return 1.0 if is_done or is_included else _rounded(factor)


def _with_absolute_temperatures(
    model: Model, variables: Sequence[str], units: StatedUnits
) -> tuple[Model, dict[int, float]]:
    """Return the model with each temperature counted from absolute zero, in the equations that depend on that zero.

    The second result holds what must then be subtracted from those equations whose own scale has another zero.
    """
    stated = units.of_variables(model, variables)
    zeros = {}
    for k, unit in enumerate(stated):
        if unit is not None and unit.offset:
            zeros[k] = _rounded(unit.offset / unit.factor)

    def absolute(leaf: Expr) -> Expr:
        return (
            add(leaf, number(zeros[int(leaf.value)])) if leaf.op == VARIABLE and leaf.value in zeros else leaf
        )

    equations = list(model.equations)
    result_zeros = {}
    for i, equation in enumerate(equations):
        result = units.of_equation(model, variables, i)
        result_zero = 0.0 if result is None else _rounded(result.offset / result.factor)
        has_scale = bool(variables_of(equation) & zeros.keys())
        if _compares_scales(equation, stated, result) or (
            has_scale and _depends_on_zero(equation, set(zeros), bool(result_zero))
        ):
            equations[i] = map_leaves(equation, absolute)
            if result_zero:
                result_zeros[i] = result_zero
    return replace(model, equations=tuple(equations)), result_zeros


def _compares_scales(equation: Expr, stated: Sequence[Unit | None], result: Unit | None) -> bool:
    """Return whether one temperature is subtracted from another that has another zero, or gives such a result."""

    def zeros_of(terms: Sequence[Expr], sign: int) -> set[float]:
        bare = [body for factor, body in map(split, terms) if body.op == VARIABLE and sign * factor.value > 0]
        scales = [stated[int(body.value)] for body in bare]
        return {scale.offset for scale in scales if scale is not None and scale.is_temperature}

    sides = [(zeros_of(node.args, 1), zeros_of(node.args, -1)) for node in walk(equation) if node.op == ADD]
    if result is not None and result.is_temperature:
        is_difference = bool(zeros_of(terms_of(equation), -1))
        sides.append((set() if is_difference else zeros_of(terms_of(equation), 1), {result.offset}))
    return any(left and right and len(left | right) > 1 for left, right in sides)


def _depends_on_zero(equation: Expr, temperatures: set[int], is_temperature: bool) -> bool:
    """Return whether a shift of all temperatures changes an equation in a way that its constants cannot undo.

    That holds for a/T and a*T^4, but not for a + b*T or a*(T - T0). Unknown functions count as constants here, and so
    do numbers that may carry a unit. The test is on derivatives at random values.
    """
    unknowns: dict[object, int] = {"shift": 0}
    slots = []

    def unknown(key: object, value: float = 1.0) -> Expr:
        slots.append(unknowns.setdefault(key, len(unknowns)))
        return constant(value)

    def opened(node: Expr) -> Expr | None:
        if node.op == PARAMETER or node.op >= HOLE:
            return unknown(node.form)
        if node.op == VARIABLE and node.value in temperatures:
            return Expr(ADD, (node, unknown("shift")))
        if node.op == NUMBER and not is_simple(node.value):
            return unknown(len(slots))
        if node.op == ADD:
            return Expr(
                ADD, tuple(unknown(len(slots)) if is_measure(t) else replaced(t, opened) for t in node.args)
            )
        if node.op == POW and node.args[1].op == NUMBER:
            return Expr(POW, (replaced(node.args[0], opened), node.args[1]))
        return None

    program = to_program([replaced(equation, opened)])
    rng = np.random.default_rng(0)
    points = rng.uniform(1, 2, (max(variables_of(equation)) + 1, _POINTS))
    values = rng.uniform(0.4, 0.9, (1, len(unknowns)))
    _, slopes = run_with_slopes(program, points, np.array(slots, np.int64), values)
    by_shift, *by_constants = slopes[0, :, 0][:, np.isfinite(slopes[0, :, 0]).all(axis=0)]
    columns = np.reshape(by_constants, (-1, len(by_shift))).T

    def is_undone(change: Array) -> bool:
        left_over = change - columns @ np.linalg.lstsq(columns, change)[0]
        return bool(np.linalg.norm(left_over) <= _TOLERANCE * (np.linalg.norm(change) + 1))

    # A result on such a scale either moves along with the other temperatures, or is a difference of them.
    return not (is_undone(by_shift) or (is_temperature and is_undone(by_shift - 1)))


def _relabelled(written: Model, converted: Model, variables: Sequence[str]) -> Model:
    """Return the converted model, whose texts show each conversion."""
    texts = list(written.label.texts)
    for i, (before, after) in enumerate(zip(written.equations, converted.equations, strict=True)):
        if after.form != before.form and texts and texts[i] is not None:
            texts[i] = _text_of(after, converted, variables)
    return replace(converted, label=converted.label._replace(texts=tuple(texts)))


def _text_of(node: Expr, model: Model, variables: Sequence[str]) -> str:
    constants = [named.name for named in model.constants]
    functions = [hole.name for hole in model.holes]
    return to_text(to_sympy(node, variables, constants, functions), digits=None)


def _objection(model: Model, variables: Sequence[str], parts: Sequence[Part], mismatch: Mismatch) -> str:
    """Return the message for a node whose dimension is wrong."""
    first, *steps = mismatch.path
    part = parts[first]
    parent = None
    node = part.expression
    for step in steps:
        parent, node = node, node.args[step]

    text = _text_of(node, model, variables)
    quantity = f"the rate of {quoted(part.quantity)}" if part.is_rate else quoted(part.quantity)
    if parent is None:
        fault = f"{text} cannot have the unit of {quantity}"
    elif parent.op == POW:
        fault = f"the exponent {text} must be a pure number"
    elif len(parent.args) == 1:
        fault = f"the argument of {ALL_NAMES[parent.op]}({text}) must be a pure number"
    else:
        fault = f"{text} cannot have the unit of the rest of {_text_of(parent, model, variables)}"
    return f"{fault}, since its unit is off by {mismatch.excess.text}. Give it a constant factor, or correct units."


def conversion_notes(written: Model, converted: Model, units: StatedUnits) -> Iterator[str]:
    """Yield a note for each of the user's texts that was changed, and for each unit that has two readings."""
    for name, text in units.texts.items():
        if parsed(text).turns:
            yield (
                f"A revolution in the unit of {quoted(name)} counts as 2π radians. To count it as 1, as a power number "
                "does, write a unit such as '1/min'."
            )
    for before, after in zip(written.label.texts, converted.label.texts, strict=True):
        if before != after:
            yield f"For the stated units, {before} was read as {after}."
