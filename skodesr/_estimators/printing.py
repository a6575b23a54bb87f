"""The equations of an answer as text and as LaTeX."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy.core.function import AppliedUndef

from skodesr._estimators.answers import Answer
from skodesr._estimators.estimates import USUAL_LEVEL, Estimate, estimated, threshold_of
from skodesr._estimators.named_parts import NamedParts
from skodesr._expressions.symbolic import latex_name, latex_number, quoted, to_latex, to_sympy, to_text
from skodesr._expressions.tree import Expr, holes_of
from skodesr._fitting.further_terms import parametrised_fillings
from skodesr._inference.regions import OneConstant
from skodesr._model.definitions import definitions_in
from skodesr._model.model import Hole

_USUAL_DIGITS = 4
_MOST_DIGITS = 8  # An error that is smaller than these digits show comes from rounding, and not from noise.
_MARGIN_TOLERANCE = (
    0.2  # A standard error stands for an interval if it gives both margins to within this share.
)


class Typeset(NamedTuple):
    """An answer as it is typeset. Definitions and unknown functions stand by name, and have their own lines."""

    equations: list[sympy.Expr]  # One for each output.
    parts: list[tuple[sympy.Expr, sympy.Expr]]  # The two sides of each definition, and then of each function.
    sigmas: dict[str, sympy.Expr]  # By measured column.


class NamedAnswer(NamedTuple):
    """An answer with the names of its variables and outputs, which depend on the hidden states that it has."""

    answer: Answer
    variables: Sequence[str]
    outputs: Sequence[str]  # These name the last equations. Any before them only define velocities.
    names_constants: bool = (
        False  # Whether the texts name the discovered constants too, in place of their values.
    )

    @property
    def _inputs(self) -> Sequence[str]:
        return self.variables[len(self.answer.model.equations) :]

    def written_equations(self) -> list[sympy.Expr]:
        """Return the outputs' equations, with symbols for the constants that have names here."""
        equations = self.answer.parametrised.equations if self.names_constants else self.answer.written
        return [self._symbolic(equation, self.variables) for equation in equations[-len(self.outputs) :]]

    def _symbolic(self, expression: Expr, variables: Sequence[str]) -> sympy.Expr:
        return to_sympy(expression, variables, self.answer.names(self.variables))

    def _text(self, expression: sympy.Expr) -> str:
        # Beside named constants, any number is a fixed one, such as a conversion, and needs all its digits.
        return to_text(expression, None) if self.names_constants else to_text(expression)

    def equation_texts(self) -> list[str]:
        """Return each output's equation as somebody wrote it down, or else as it was discovered."""
        count = len(self.outputs)
        originals = self.answer.model.label.texts[-count:] or [None] * count
        if all(originals):
            return [str(original) for original in originals]
        pairs = zip(originals, self.written_equations(), strict=True)
        return [original or self._text(equation) for original, equation in pairs]

    def call_of(self, hole: Hole) -> str:
        return f"{quoted(hole.name)}({', '.join(map(quoted, hole.arguments))})"

    def _functions(self) -> list[tuple[Hole, sympy.Expr]]:
        """Return each of the user's unknown functions with its filling."""
        solution = self.answer.solution
        fillings = parametrised_fillings(solution) if self.names_constants else solution.fillings
        functions = []
        for hole, filling in zip(self.answer.model.holes, fillings, strict=True):
            if hole.equation is None:
                functions.append((hole, self._symbolic(filling, hole.arguments)))
        return functions

    def function_lines(self) -> list[str]:
        """Return a line for each of the user's unknown functions."""
        return [f"{self.call_of(hole)} = {self._text(filling)}" for hole, filling in self._functions()]

    def definition_lines(self) -> list[str]:
        """Return a line for each of the user's named parts, as it was written."""
        label = self.answer.model.label
        # An equation whose units were converted is shown written out, and then needs no definition.
        definitions = definitions_in(label.texts, label.definitions)
        shown = dict(zip(reversed(self.outputs), reversed(label.texts), strict=False))
        return [f"{quoted(name)} = {text}" for name, text in definitions.items() if shown.get(name) != text]

    def _sigmas(self) -> dict[str, sympy.Expr]:
        inputs = self._inputs if self.answer.sizes.size else self.variables
        sigmas = {}
        for column, formula in self.answer.model.sigmas.items():
            name = self.outputs[column]
            sigmas[name] = self._symbolic(formula, [name, *inputs])
        return sigmas

    def sigma_lines(self) -> list[str]:
        """Return a line for each formula of the noise."""
        return [f"sigma of {quoted(name)} = {to_text(sigma, None)}" for name, sigma in self._sigmas().items()]

    def lag_lines(self) -> list[str]:
        """Return a line for each input that acts late."""
        lines = []
        for k, lag in self.answer.model.lags.items():
            formula = to_sympy(lag, (), self.answer.constant_names)
            lines.append(f"{quoted(self._inputs[k])} acts late, by {to_text(formula)}")
        return lines

    def typeset(self) -> Typeset:
        model = self.answer.model
        parts = NamedParts.of(self.answer, self.variables)
        variables = [*self.variables, *parts.names]
        constants = self.answer.names(self.variables)
        functions = [hole.name for hole in model.holes]

        equations = self.written_equations()
        n_leading = len(model.equations) - len(equations)
        forms = {}
        for i, equation in enumerate(parts.equations[n_leading:]):
            calls_function = any(model.holes[k].equation is None for k in holes_of(equation))
            if calls_function or parts.needed_by([equation]):
                equations[i] = to_sympy(equation, variables, constants, functions)
            forms[self.outputs[i]] = equation.form

        sides = []
        for j in parts.needed_by(parts.equations):
            name = parts.names[j]
            formula = parts.definitions[j]
            # A column that measures a definition has already shown that.
            if forms.get(name) != formula.form:
                sides.append((sympy.Symbol(name), to_sympy(formula, variables, constants, functions)))
        for hole, filling in self._functions():
            arguments = map(sympy.Symbol, hole.arguments)
            sides.append((sympy.Function(hole.name)(*arguments), filling))
        return Typeset(equations, sides, self._sigmas())

    def latex(self, left_sides: Sequence[str], asked_digits: int | None) -> str:
        """Return an `aligned` environment with the equations, their parts, the lags, and the values of any symbols."""
        digits = asked_digits or _USUAL_DIGITS
        typeset = self.typeset()
        rows = []
        for left, equation in zip(left_sides, typeset.equations, strict=True):
            rows.append(f"{left} &= {_latex(equation, digits)}")
        for part, formula in typeset.parts:
            rows.append(f"{_latex(part, digits)} &= {_latex(formula, digits)}")
        for column, sigma in typeset.sigmas.items():
            rows.append(rf"\sigma_{{{latex_name(column)}}} &= {_latex(sigma, digits)}")
        for k, lag in self.answer.lags.items():
            name = latex_name(self._inputs[k])
            rows.append(rf"{name} &\to {name}(t - {_latex_number(lag, digits)})")
        if self.answer.is_written or typeset.sigmas:
            rows += self._latex_constants(asked_digits)
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def _latex_constants(self, digits: int | None) -> list[str]:
        """Return a row for each named constant, with its standard error, or its interval if that would mislead."""
        answer = self.answer
        region = answer.region
        rows = []
        for k, name in enumerate(answer.constant_names):
            constant = OneConstant(k)
            with np.errstate(all="ignore"):
                estimate = estimated(answer, region, constant, USUAL_LEVEL)
                margin = answer.errors[k] * threshold_of(answer, region, constant, USUAL_LEVEL)
            value = answer.solution.constants[k]
            if _error_misleads(estimate, margin):
                text = _latex_interval(estimate, digits)
            else:
                text = _latex_estimate(value, answer.errors[k], digits)
            rows.append(f"{latex_name(name)} &= {text}")
        return rows


class _Call(sympy.Function):
    """A call whose first argument is the function's name, so that LaTeX escapes that like any other name."""

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        name, *arguments = map(printer._print, self.args)
        call = rf"{name}\left({', '.join(arguments)}\right)"
        return call if exp is None else f"{call}^{{{exp}}}"


def _latex(formula: sympy.Expr, digits: int) -> str:
    safe = formula.replace(
        lambda node: isinstance(node, AppliedUndef),
        lambda call: _Call(sympy.Symbol(call.name), *call.args),
    )
    return to_latex(safe, digits)


def _latex_number(value: float, digits: int) -> str:
    return to_latex(sympy.Float(value), digits)


def _error_misleads(estimate: Estimate, margin: float) -> bool:
    """Return whether the interval is far from the value plus or minus the `margin` that its standard error implies."""
    margins = np.array([estimate.value - estimate.lower, estimate.upper - estimate.value])
    if not margin > 10**-_MOST_DIGITS * abs(estimate.value) or np.isnan(margins).any():
        return False
    if np.isinf(margin):
        return True
    return bool(np.abs(margins - margin).max() > _MARGIN_TOLERANCE * margin)


def _last_place(uncertainty: float) -> int:
    """Return the power of ten of an uncertainty's second significant digit."""
    _, _, exponent = f"{uncertainty:.1e}".partition("e")
    return int(exponent) - 1


def _latex_to_place(value: float, place: int) -> str:
    """Return a value that is rounded to that power of ten, with any trailing zeros."""
    rounded = round(float(value), -place) + 0.0  # Adding 0 removes the sign of a negative zero.
    if not rounded:
        return "0"
    leading = math.floor(math.log10(abs(rounded)))
    decimals = leading - place
    if decimals >= _MOST_DIGITS:
        return _latex_number(value, _MOST_DIGITS)
    if place <= 0 and leading >= -4:
        return f"{rounded:.{-place}f}"
    return latex_number(f"{rounded:.{max(decimals, 0)}e}")


def _latex_interval(estimate: Estimate, digits: int | None) -> str:
    """Return a value with its interval. Without `digits`, all are rounded to two digits of the shorter margin."""
    value, _, lower, upper = estimate
    margins = [margin for margin in (value - lower, upper - value) if 0 < margin < np.inf]

    def written(number: float) -> str:
        if np.isinf(number):
            return r"\infty" if number > 0 else r"-\infty"
        if not number:
            return "0"
        if not margins:
            return _latex_number(number, digits or _USUAL_DIGITS)
        place = _last_place(min(margins))
        leading = math.floor(math.log10(abs(number)))
        if digits is None:
            # An end near 0 keeps two digits, since rounding it to 0 would claim that the interval holds 0.
            return _latex_to_place(number, min(place, leading - 1))
        return _latex_number(number, max(digits, min(leading - place, 2 * digits)))

    label = rf"\text{{{100 * USUAL_LEVEL:.0f}\% CI }}"
    return rf"{written(value)} \quad ({label} {written(lower)} \text{{ to }} {written(upper)})"


def _latex_estimate(value: float, error: float, digits: int | None) -> str:
    """Return a value with its standard error.

    It has so many `digits`, or more if those would not reach the error. Without them, it ends where the error does.
    """
    if not 0 < error < np.inf:
        return _latex_number(value, digits or _USUAL_DIGITS)
    if digits is None:
        place = _last_place(error)
        return rf"{_latex_to_place(value, place)} \pm {_latex_to_place(error, place)}"
    down_to_error = math.floor(math.log10(abs(value) or error)) - math.floor(math.log10(error)) + 1
    digits_of_value = max(digits, min(down_to_error, 2 * digits))
    return rf"{_latex_number(value, digits_of_value)} \pm {_latex_number(error, min(digits, 2))}"
