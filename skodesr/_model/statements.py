"""What an estimator's parameters state about the equations, parsed and checked but not yet built into a model."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from skodesr._data.arguments import by_name, listed
from skodesr._expressions.tree import Expr, System, holes_of, variables_of
from skodesr._model.constraints import check_rule, read_rule
from skodesr._model.likelihood import Likelihood
from skodesr._model.observing import refuse_observed
from skodesr._model.rules import Rule
from skodesr._model.text import Names, WrittenEquation, naming
from skodesr._model.units.stated import StatedUnits


class Outline(NamedTuple):
    """The variables and equations that the data call for, whatever the user knows of them."""

    variables: Sequence[str]
    # The names of the equations that the user may speak of: the measured columns, and then any hidden states.
    equation_names: Sequence[str]
    # Whether the data are runs over time, and not the rows of a table.
    timed: bool
    likelihoods: Sequence[Likelihood]
    # At order 2, the equations that make each velocity the rate of its state. They stand before the named ones.
    leading: System
    # The indices among the variables of the doses, and of the inputs that change within a run.
    doses: Collection[int]
    drivers: Collection[int]
    # The lowest value of each column or input, by its index among the variables.
    lowest: Mapping[int, float]
    units: StatedUnits

    @property
    def n_equations(self) -> int:
        return len(self.leading) + len(self.equation_names)

    @property
    def noun(self) -> str:
        """What messages call the things that have equations."""
        return "states" if self.timed else "targets"

    def without(self, observed: Collection[str]) -> list[str]:
        """Return the names of the states or targets, which are those of the equations without the `observed` ones."""
        return [name for name in self.equation_names if name not in observed]


class GivenStarts(NamedTuple):
    """The starts that the user gave, by state, as the fields `starts` and `start_formulas` of a `Model` hold them."""

    values: dict[int, float]
    formulas: dict[int, Expr]


class Statements(NamedTuple):
    """All that the user has stated of the equations. Its expressions number constants and functions as `names` does."""

    outline: Outline
    names: Names
    # The equations of `known` and of `observe`, by the name of their state, target or column.
    known: dict[str, WrittenEquation]
    observed: dict[str, WrittenEquation]
    # One rule for each of the outline's named equations.
    rules: list[Rule]
    starts: GivenStarts
    lags: dict[int, Expr]

    @property
    def given(self) -> dict[str, WrittenEquation]:
        """All equations that need no search."""
        return self.known | self.observed

    @property
    def observed_places(self) -> list[int]:
        """The indices of the observed columns, in ascending order."""
        return sorted(self.outline.equation_names.index(name) for name in self.observed)


def read_starts(starts: Mapping[int, float | str], names: Names, outline: Outline) -> GivenStarts:
    """Return the starts of the states, each of which is given as a number or as the text of a formula."""
    values = {}
    formulas = {}
    for state, given in starts.items():
        if not isinstance(given, str):
            values[state] = given
            continue
        with naming(f"starts[{names.variables[state]!r}]"):
            formula = _read_start_formula(given, names, outline)
        if formula.is_scalar:  # A text such as "0" or "1/3" is a number too.
            values[state] = formula.value
        else:
            values[state] = 0.0
            formulas[state] = formula
    return GivenStarts(values, formulas)


def _read_start_formula(text: str, names: Names, outline: Outline) -> Expr:
    formula = names.read(text, is_start=True)
    used = variables_of(formula)
    uses_state = any(k < outline.n_equations for k in used)
    uses_dose = any(k in outline.doses for k in used)
    if uses_state or uses_dose or holes_of(formula):
        raise ValueError("a start may use constants and inputs, but no state, dose or unknown function.")
    return formula


def read_equations(
    parameter: str, value: Any, names: Names, outline: Outline, observed: Collection[str]
) -> dict[str, WrittenEquation]:
    """Return the equations in the `value` of `known` or of a guess, by the name of their state or target.

    The value is a dict of texts. Where there is only one state or target, it may be a bare text.
    """
    states = outline.without(observed)
    is_bare = isinstance(value, str) and len(states) == 1
    if is_bare:
        value = {states[0]: value}

    equations = {}
    for name, text in _by_state(parameter, value, states, outline.noun).items():
        place = parameter if is_bare else f"{parameter}[{name!r}]"
        with naming(place):
            expression = names.read(text)
            refuse_observed(expression, observed, names)
        equations[name] = WrittenEquation.of(expression, text)
    return equations


def read_rules(settings: Mapping[str, Any], statements: Statements, operators: Collection[str]) -> list[Rule]:
    """Return the rule of each named equation, from `require`, `forbid` and `max_size`.

    The rules are checked against the known equations of the `statements`, whose own rules are not read.
    """
    outline = statements.outline
    states = outline.without(statements.observed)
    require = _terms_by_state("require", settings.get("require"), states, outline)
    forbid = _terms_by_state("forbid", settings.get("forbid"), states, outline)
    known = {name: equation.expression for name, equation in statements.known.items()}

    rules = []
    for name in outline.equation_names:
        rule = read_rule(name, require.get(name), forbid.get(name), statements.names)
        check_rule(rule, name, known.get(name), statements.names, operators)
        if name in states:  # An observed column is no state, so no rate may use it.
            banned = rule.banned_variables | frozenset(statements.observed_places)
            rule = rule._replace(banned_variables=banned)
        rules.append(rule)

    max_size = settings.get("max_size")
    if max_size is None:
        return rules
    # The size is that of all equations together, and each of the other equations has at least one node.
    largest = max(max_size - len(rules) + 1, 1)
    return [rule._replace(largest=largest) for rule in rules]


def _terms_by_state(parameter: str, value: Any, states: Sequence[str], outline: Outline) -> dict[str, Any]:
    """Return the terms of `require` or `forbid` by state or target. For a table, one list may serve all targets."""
    if not outline.timed and not isinstance(value, Mapping | None):
        value = dict.fromkeys(states, listed(value))
    return _by_state(parameter, value, states, outline.noun)


def _by_state(parameter: str, value: Any, states: Sequence[str], noun: str) -> dict[str, Any]:
    """Return the items of a parameter that must be None, or a dict whose keys are among the `states`."""
    if not isinstance(value, Mapping | None):
        raise ValueError(f"{parameter} must be a dict from the names of the {noun} to text, not {value!r}.")
    return by_name(parameter, value, states, noun)
