"""The equations of an answer as text and as LaTeX."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy
from sympy.core.function import AppliedUndef

from skodesr._estimators.answers import Answer
from skodesr._estimators.named_parts import NamedParts
from skodesr._expressions.symbolic import latex_name, quoted, to_latex, to_sympy, to_text
from skodesr._expressions.tree import Expr, holes_of
from skodesr._fitting.further_terms import parametrised_fillings
from skodesr._model.definitions import definitions_in
from skodesr._model.model import Hole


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

    def latex(self, left_sides: Sequence[str], digits: int) -> str:
        """Return an `aligned` environment with the equations, their parts, the lags, and the values of any symbols."""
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
            rows += self._latex_constants(digits)
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def _latex_constants(self, digits: int) -> list[str]:
        """Return a row for each named constant, with its standard error if it has one."""
        rows = []
        for k, name in enumerate(self.answer.constant_names):
            value = self.answer.solution.constants[k]
            error = self.answer.errors[k]
            rows.append(f"{latex_name(name)} &= {_latex_estimate(value, error, digits)}")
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


def _latex_estimate(value: float, error: float, digits: int) -> str:
    """Return a value with its standard error. It has so many digits, or more if those would not reach the error."""
    if not 0 < error < np.inf:
        return _latex_number(value, digits)
    down_to_error = math.floor(math.log10(abs(value) or error)) - math.floor(math.log10(error)) + 1
    digits_of_value = max(digits, min(down_to_error, 2 * digits))
    return rf"{_latex_number(value, digits_of_value)} \pm {_latex_number(error, min(digits, 2))}"
