"""What the user states that only the exact likelihood honours: starts at rest, and formulas for the noise.

A search by multiple shooting takes such a start as free, and such noise as unknown. The last step then adds these
*refinements* to each candidate. Their formulas are over *own variables*: variable 0 is the state's resting value, or
the column's mean, and the inputs follow. In a table, the inputs are its columns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from skodesr._data.arguments import by_name
from skodesr._expressions.operators import HOLE, PARAMETER, VARIABLE
from skodesr._expressions.parsing import names_in
from skodesr._expressions.tree import (
    Expr,
    holes_of,
    map_leaves,
    parameter,
    parameters_of,
    replaced,
    variable,
    variables_of,
    walk,
)
from skodesr._model.constants import Constant
from skodesr._model.model import Model, Rest
from skodesr._model.statements import Outline
from skodesr._model.text import Names, naming

STEADY = "steady"
_OWN = variable(0)


class Refinements(NamedTuple):
    """Its formulas number their named constants as the `constants` do."""

    constants: tuple[Constant, ...] = ()
    rests: Mapping[int, Rest] = {}
    sigmas: Mapping[int, Expr] = {}
    all_rest: bool = False  # Whether every state begins at rest, so that any found one does too.

    @classmethod
    def read(
        cls, starts: Mapping[int, str], sigma: Mapping[str, str], names: Names, outline: Outline
    ) -> "Refinements":
        """Return the refinements in the texts of `starts` that speak of rest, and in the formulas of `sigma`."""
        rests = {}
        for state, text in starts.items():
            with naming(f"starts[{names.variables[state]!r}]"):
                rests[state] = _read_rest(text, names, outline)
        sigmas = {}
        for column, text in sigma.items():
            index = outline.equation_names.index(column)
            if text.isidentifier() and text not in (*names.all, column):
                raise ValueError(f"sigma={text!r} is not among the columns, and is not one of the constants.")
            with naming(f"sigma[{column!r}]"):
                if not outline.likelihoods[index].has_level:
                    raise ValueError("Poisson and binomial noise fix the variance, so they take no sigma.")
                sigmas[index] = _read_sigma(text, column, names, outline)
        refinements = cls(names.constants, rests, sigmas)
        for named in refinements.used_constants:
            if named.per_run:
                raise ValueError(
                    f"{named.name!r} stands in a formula for sigma or in a steady-state start, so it cannot differ by "
                    "run or group. Give each its own constant, as in where(batch < 2, s1, s2)."
                )
        return refinements

    @property
    def is_empty(self) -> bool:
        return not self.rests and not self.sigmas

    @property
    def used_constants(self) -> list[Constant]:
        formulas = [*self.sigmas.values(), *(part for rest in self.rests.values() for part in rest.parts)]
        used = {k for formula in formulas for k in parameters_of(formula)}
        return [self.constants[k] for k in sorted(used)]

    def added_to(self, model: Model) -> Model:
        """Return the model with these refinements. Constants that it lacked follow its own."""
        known = {named.name for named in model.constants}
        constants = (*model.constants, *(named for named in self.used_constants if named.name not in known))
        places = {named.name: k for k, named in enumerate(constants)}

        def renumbered(formula: Expr) -> Expr:
            return map_leaves(
                formula,
                lambda leaf: (
                    parameter(places[self.constants[int(leaf.value)].name]) if leaf.op == PARAMETER else leaf
                ),
            )

        rests = {state: rest.mapped(renumbered) for state, rest in self.rests.items()}
        if self.all_rest:
            states = [i for i in range(len(model.equations)) if i not in model.outputs]
            rests = dict.fromkeys(states, Rest(None, _OWN))
        return replace(
            model,
            constants=constants,
            rests=rests,
            sigmas={column: renumbered(formula) for column, formula in self.sigmas.items()},
            starts={**model.starts, **dict.fromkeys(rests, 0.0)},
            start_formulas={i: formula for i, formula in model.start_formulas.items() if i not in rests},
        )


def speaks_of_rest(start: float | str, names: Names) -> bool:
    """Return whether a start's text holds the word `steady`, and the user has not taken that for a name."""
    return isinstance(start, str) and STEADY in names_in(start) and STEADY not in names.all


def sigma_formulas(sigma: Any, measured: Sequence[str], columns: Sequence[str]) -> dict[str, str]:
    """Return those texts of the parameter `sigma` that are formulas, and not the names of `columns`."""
    given = by_name("sigma", sigma, measured, "measured columns")
    return {name: text for name, text in given.items() if isinstance(text, str) and text not in columns}


def _read_rest(text: str, names: Names, outline: Outline) -> Rest:
    if text.strip() == STEADY:
        return Rest(None, _OWN)
    # The parser does not know `steady`, so it is read as one more unknown function.
    formula = names._replace(functions=(*names.functions, STEADY)).read(text, is_start=True)
    steady = HOLE + len(names.functions)
    calls = {node.form: node for node in walk(formula) if node.op >= HOLE}
    if len(calls) != 1 or any(call.op != steady or len(call.args) != 1 for call in calls.values()):
        raise ValueError("a start may have one steady(x), where x is the value from which the state settles.")
    if any(k < outline.n_equations or k in outline.doses for k in variables_of(formula)):
        raise ValueError("a start may use constants and inputs, but no state or dose.")
    (call,) = calls.values()

    def own(node: Expr) -> Expr | None:
        if node.op == VARIABLE:
            return variable(int(node.value) - outline.n_equations + 1)
        return _OWN if node.op == steady else None

    return Rest(origin=replaced(call.args[0], own), start=replaced(formula, own))


def _read_sigma(text: str, column: str, names: Names, outline: Outline) -> Expr:
    first_input = outline.n_equations if outline.timed else 0
    # The column's name stands for its mean, even if a definition says how that is computed.
    definitions = {name: part for name, part in names.definitions.items() if name != column}
    variables = list(dict.fromkeys([*names.variables, column]))
    own_index = variables.index(column)
    formula = names._replace(variables=variables, definitions=definitions).read(text)
    if holes_of(formula):
        raise ValueError("an unknown function may stand in an equation, but not here.")
    for k in variables_of(formula) - {own_index}:
        if k < first_input or k in outline.doses:
            raise ValueError(
                f"it may use constants, inputs and {column!r} itself, but {variables[k]!r} is none of those."
            )

    def own(node: Expr) -> Expr | None:
        if node.op != VARIABLE:
            return None
        return _OWN if node.value == own_index else variable(int(node.value) - first_input + 1)

    return replaced(formula, own)
