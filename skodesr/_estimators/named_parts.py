"""An answer's equations with the user's definitions by name.

A model holds its definitions written out, and its label keeps the user's texts. So those texts are read again. A text
stands for its equation only if it still equals that, which it does not after a conversion of units, for example.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._expressions.operators import PARAMETER
from skodesr._expressions.parsing import names_in, parse
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import from_sympy, quoted
from skodesr._expressions.tree import (
    Expr,
    System,
    number,
    parameter,
    replaced,
    substitute,
    variable,
    variables_of,
)
from skodesr._fitting.further_terms import parametrised_fillings
from skodesr._model.assembly import rewrite, write_out
from skodesr._model.model import Model


class NamedParts(NamedTuple):
    """Equations that may use definitions. Definition j is the variable `first + j`, and follows those that it needs."""

    equations: System
    names: Sequence[str]
    definitions: System
    first: int

    @classmethod
    def of(cls, answer: Answer, variables: Sequence[str]) -> "NamedParts":
        """Return an answer's equations, with its named constants as parameters and its holes not yet filled."""
        model = answer.model
        plain = cls(model.equations, (), (), len(variables))
        if not model.label.definitions:
            return plain

        parts = plain
        for name, text in model.label.definitions.items():
            # A text that needs an unreadable definition cannot be read either, and so is written out.
            with suppress(ValueError):
                formula = parts._read(text, model, variables)
                parts = parts._replace(names=(*parts.names, name), definitions=(*parts.definitions, formula))

        equations = list(model.equations)
        for i, own_text in enumerate(model.label.texts):
            with suppress(ValueError):
                if own_text is not None:
                    equations[i] = parts._read(own_text, model, variables)
        parts = parts._replace(equations=tuple(equations))

        is_faithful = np.logical_and(parts._equal(model.equations), parts._as_often_defined(answer))
        for i in np.flatnonzero(~is_faithful).tolist():
            equations[i] = model.equations[i]
        return parts._replace(equations=tuple(equations))

    def filled(self, answer: Answer) -> "NamedParts":
        """Return these parts with the answer's fillings in their holes, and with each unknown as a parameter."""
        fillings = parametrised_fillings(answer.solution)
        symbols = [parameter(k) for k in range(len(answer.model.constants))]
        equations = list(answer.parametrised.equations)
        for i, equation in enumerate(self.equations):
            if self.needed_by([equation]):
                equations[i] = write_out(equation, fillings, symbols)
        definitions = [write_out(formula, fillings, symbols) for formula in self.definitions]
        return self._replace(equations=tuple(equations), definitions=tuple(definitions))

    def needed_by(self, formulas: Iterable[Expr]) -> list[int]:
        return needed_definitions(formulas, self.definitions, self.first)

    def _read(self, text: str, model: Model, variables: Sequence[str]) -> Expr:
        constants = [named.name for named in model.constants]
        # A whole equation is a hole too, but no text can call it.
        functions = [hole.name if hole.equation is None else "" for hole in model.holes]
        known = [*variables, *constants, *self.names]
        if text in known:
            text = quoted(text)
        parsed = parse(text, known, functions=functions)

        # A column may be named after a definition, and the name then means the definition.
        used = sorted(names_in(text) & set(self.names))
        formula = from_sympy(parsed, [*used, *variables], constants, functions)
        places = [self.first + self.names.index(name) for name in used]
        return substitute(formula, [variable(k) for k in (*places, *range(self.first))])

    def _equal(self, equations: System) -> list[bool]:
        """Return whether each of its equations, once it is written out, has the form of the one in `equations`."""
        written = written_out(self.equations, self.definitions, self.first)
        pairs = zip(written, equations, strict=True)
        return [_canonical_form(own) == _canonical_form(other) for own, other in pairs]

    def _as_often_defined(self, answer: Answer) -> list[bool]:
        """Return whether each equation has a value wherever the model's has one.

        That fails if something cancels once it is written out. With v = k*x, the text v/x has no value at x = 0.
        The points that are tried have each variable at 0, and then below 0.
        """
        usual = np.log(np.arange(self.first) + 2.0)[:, None]
        one_each = np.eye(self.first)
        points = np.hstack([usual, 0 * usual, usual * (1 - one_each), usual * (1 - 2 * one_each)])
        unknowns = answer.solution.unknowns

        def with_value(node: Expr) -> Expr | None:
            return number(unknowns[int(node.value)]) if node.op == PARAMETER else None

        def values_of(formula: Expr) -> Array:
            return np.asarray(evaluate([replaced(formula, with_value)], points)[0])

        filled = self.filled(answer)
        for formula in filled.definitions:
            points = np.vstack([points, values_of(formula)])
        verdicts = [True] * len(self.equations)
        for i, other in enumerate(answer.parametrised.equations):
            if self.needed_by([self.equations[i]]):
                is_lost = np.isfinite(values_of(other)) & ~np.isfinite(values_of(filled.equations[i]))
                verdicts[i] = not is_lost.any()
        return verdicts


def needed_definitions(formulas: Iterable[Expr], definitions: Sequence[Expr], first: int) -> list[int]:
    """Return the places of the definitions that the formulas need, directly or not, in ascending order."""
    used = {k for formula in formulas for k in variables_of(formula)}
    for j in reversed(range(len(definitions))):
        if first + j in used:
            used |= variables_of(definitions[j])
    return sorted(k - first for k in used if k >= first)


def written_out(formulas: Iterable[Expr], definitions: Sequence[Expr], first: int) -> list[Expr]:
    """Return the formulas with each definition in the place of its variable."""
    replacements = [variable(k) for k in range(first)]
    for definition in definitions:
        replacements.append(substitute(definition, replacements))
    return [substitute(formula, replacements) for formula in formulas]


def _canonical_form(formula: Expr) -> str:
    return rewrite(formula, lambda node: node).form
