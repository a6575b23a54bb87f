"""Turning an entry of the catalogue into a model of the user's own variables.

An entry speaks in its own words, such as x, u or the names of its states. A *placement* gives each of those words to
one of the user's variables. The entry's other states are hidden. If the user has named no hidden states, the model
gets them as further variables, between the user's states and the inputs.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, permutations, product
from typing import NamedTuple

from skodesr._data.units import parsed
from skodesr._expressions.operators import VARIABLE
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import ZERO, Expr, map_leaves, parameter, parameters_of, variable
from skodesr._model.catalogue.entries import INPUT, TARGET, Entry, expression_of, reworded, words_in
from skodesr._model.catalogue.scales import TEMPERATURE_UNITS, TableColumn, wrong_scale
from skodesr._model.constants import Constant
from skodesr._model.likelihood import Automatic
from skodesr._model.model import Label, Model
from skodesr._model.units.conversions import converted_standard
from skodesr._model.units.stated import StatedUnits

# A system that could be placed in more ways than this is not tried at all, and no named model may have more.
MOST_PLACEMENTS = 24
# This is the share of the prior for a standard model that only a guess brings in. There are at most 50 guesses.
_SHARE_OF_GUESS = 0.02


class PlacingContext(NamedTuple):
    """The user's problem, as far as a standard model must fit into it."""

    # The user's model, whose likelihoods, starts, doses and lags a standard model takes over.
    model: Model
    variables: Sequence[str]
    # Whether the data are runs over time, and not the rows of a table.
    timed: bool
    # The user's constants by name. Each replaces a standard model's constant of that name.
    declared: Mapping[str, Constant]
    # The names of the constants that differ by run or by group.
    varying: Collection[str]
    # The indices among the variables of the doses, and of the inputs that change within a run.
    doses: Collection[int] = ()
    drivers: Collection[int] = ()
    # The lowest value of each column or input, by its index among the variables.
    lowest: Mapping[int, float] = {}
    # The name of a table's first target.
    target: str = ""
    # The share that each competing standard model has of the prior of them all, by its name.
    shares: Mapping[str, float] = {}
    units: StatedUnits = StatedUnits()

    @property
    def n_measured(self) -> int:
        return len(self.model.likelihoods)

    @property
    def n_states(self) -> int:
        """The number of variables that are states. The others are inputs, or the columns of a table."""
        return len(self.model.equations) if self.timed else 0

    @property
    def hidden(self) -> Sequence[str]:
        """The names of the hidden states that the user has named or counted."""
        first = self.n_measured + len(self.model.velocities)
        return self.variables[first : self.n_states]

    def share_of(self, name: str) -> float:
        return self.shares.get(name, _SHARE_OF_GUESS)

    def free_name(self, name: str) -> str:
        """Return the name with as many trailing underscores as set it apart from all variables."""
        while name in self.variables:
            name += "_"
        return name

    def constant(self, default: Constant) -> Constant:
        """Return a standard model's constant as the user has declared it, or else with its `default` bounds."""
        name = self.free_name(default.name)
        if name not in self.declared:
            return default._replace(name=name, per_run=name in self.varying)
        own = self.declared[name]
        is_unbounded = own.low == -math.inf and own.high == math.inf
        if is_unbounded and own.guess is not None and default.low <= own.guess <= default.high:
            # A mere first guess leaves the customary bounds in force.
            return own._replace(low=default.low, high=default.high)
        return own

    def indices_in(self, model: Model, inputs: Collection[int]) -> set[int]:
        """Return the indices that some of the user's `inputs` have in a model, which may have more hidden states."""
        n_added = len(model.equations) - self.n_states
        return {k + n_added for k in inputs}


def plain_setting(n_outputs: int, n_variables: int, timed: bool) -> PlacingContext:
    """Return the context of data of which nothing is known but their size."""
    blank = Model((ZERO,) * n_outputs, (Automatic(),) * n_outputs)
    variables = [f"column {k}" for k in range(n_variables)]
    return PlacingContext(blank, variables, timed, declared={}, varying=())


class _Placement(NamedTuple):
    """The indices of the user's variables that stand for an entry's first states, and for its arguments."""

    states: Sequence[int]
    arguments: Sequence[int]


def placements(
    entry: Entry, context: PlacingContext, columns: Sequence[int] | None = None, customary: bool = False
) -> list[Model]:
    """Return a model for each way of giving the entry's variables to the user's, or to some `columns` of them.

    The models divide the entry's share of the prior among them. A way that puts a variable on the wrong scale is left
    out. Further hidden states are called h0, h1 and so on, unless they are to have their `customary` names.
    """
    models = []
    for placement in _possible_placements(entry, context, columns):
        if _scale_objection(entry, context, placement) is not None:
            continue
        states = _placed_states(entry, context, placement)
        if states is None:
            continue
        translation = _Translation(entry, context, placement, states, customary)
        if translation.is_possible():
            model = translation.model(_price(entry, context))
            names = translation.variable_names
            scales = {
                translation.indices[word]: parsed(TEMPERATURE_UNITS[scale])
                for word, scale in entry.scales.items()
                if word in translation.indices
                and _is_convertible(names[translation.indices[word]], scale, context)
            }
            models.append(converted_standard(model, names, context.units, scales))
    return models


def _is_convertible(name: str, scale: str, context: PlacingContext) -> bool:
    """Return whether that is a scale of temperature, and the user has stated the variable's unit as one too."""
    unit = context.units.of(name)
    return scale in TEMPERATURE_UNITS and unit is not None and unit.is_temperature


def scale_objections(entry: Entry, context: PlacingContext) -> list[str]:
    """Return the different reasons for which `placements` leaves out ways that put a variable on the wrong scale."""
    objections = []
    for placement in _possible_placements(entry, context, None):
        objection = _scale_objection(entry, context, placement)
        if objection is not None and objection not in objections:
            objections.append(objection)
    return objections


def _count_placements(entry: Entry, context: PlacingContext) -> int:
    """Return the number of ways to place an entry among all variables, if no two are taken as the same."""
    n_candidates = max(len(context.variables) - context.n_states, 0)
    count = math.perm(n_candidates, len(entry.arguments))
    if context.timed:
        count *= math.factorial(context.n_measured)
    return count


def _price(entry: Entry, context: PlacingContext) -> float:
    """Return minus the log of the share that one placement of an entry has among all standard models."""
    count = _count_placements(entry, context)
    if entry.symmetric:
        count //= 2
    return math.log(max(count, 1) / context.share_of(entry.name))


def suits_data(entry: Entry, context: PlacingContext) -> bool:
    """Return whether the data are of the entry's kind, and have a number of measured columns that it can take."""
    if entry.is_system != context.timed:
        return False
    if not entry.is_system:
        return context.n_measured <= 1 and len(entry.arguments) <= len(context.variables)
    if not entry.measured <= context.n_measured <= len(entry.formulas):
        return False
    return 0 < _count_placements(entry, context) <= MOST_PLACEMENTS


def _possible_placements(
    entry: Entry, context: PlacingContext, columns: Sequence[int] | None
) -> list[_Placement]:
    """Return each choice of variables for the entry's arguments, with each order of the measured states."""
    if not suits_data(entry, context):
        return []
    if columns is None:
        columns = range(context.n_states, len(context.variables))
    # The variables of a symmetric entry can change places, so one order of them is enough.
    arrangements = combinations if entry.symmetric else permutations
    argument_choices = arrangements(columns, len(entry.arguments))
    state_orders: Iterable[Sequence[int]] = [()]
    if context.timed:
        state_orders = arrangements(range(context.n_measured), context.n_measured)
    return [_Placement(states, arguments) for arguments, states in product(argument_choices, state_orders)]


def _scale_objection(entry: Entry, context: PlacingContext, placement: _Placement) -> str | None:
    """Return why one of the user's variables is not on the scale that the entry needs in its place, or else None."""
    indices = dict(zip(entry.formulas, placement.states, strict=False))
    indices.update(zip(entry.arguments, placement.arguments, strict=True))
    for word, needed in entry.scales.items():
        if word in indices:
            k = indices[word]
            column = TableColumn(context.variables[k], context.lowest.get(k, math.nan))
        else:
            column = TableColumn(context.target)
        if word in indices and _is_convertible(column.name, needed, context):
            continue
        unit = context.units.of(column.name)
        if needed in TEMPERATURE_UNITS and unit is not None and not unit.is_temperature:
            return f"It needs a temperature, but the unit of {column.name!r} is {unit.text}."
        objection = wrong_scale(column, needed)
        if objection is not None:
            return objection
    return None


class _States(NamedTuple):
    """The states of an entry that a model needs. A curve has none."""

    # The index of the user's variable for each state that is measured, or is the velocity of a measured one.
    placed: dict[str, int]
    # The other states, in the order in which they follow those.
    hidden: list[str]


def _placed_states(entry: Entry, context: PlacingContext, placement: _Placement) -> _States | None:
    """Return the entry's states under a placement, or None if they do not match the user's unmeasured ones."""
    measured = list(entry.formulas)[: len(placement.states)]
    unmeasured = _states_acting_on(entry, measured)
    placed = dict(zip(measured, placement.states, strict=True))

    # At order 2, the rate of each measured state must be another of the entry's states, and nothing else.
    for index, velocity in context.model.velocities.items():
        state = measured[placement.states.index(velocity.state)]
        rate = entry.formulas[state]
        if rate not in unmeasured:
            return None
        placed[rate] = index

    hidden = [state for state in unmeasured if state not in placed]
    if any(state not in entry.starts for state in hidden):
        return None
    if context.hidden and len(context.hidden) != len(hidden):
        return None
    # The user has used the entry's own names, so those decide the order.
    if set(context.hidden) == set(hidden):
        hidden = list(context.hidden)
    return _States(placed, hidden)


def _states_acting_on(entry: Entry, measured: Sequence[str]) -> list[str]:
    """Return the entry's other states that act on the `measured` ones, directly or through each other."""
    reached = set(measured)
    waiting = list(measured)
    while waiting:
        rate = entry.formulas[waiting.pop()]
        for word in words_in([rate]):
            if word in entry.formulas and word not in reached:
                reached.add(word)
                waiting.append(word)
    return [state for state in entry.formulas if state in reached and state not in measured]


class _Translation:
    """Translates an entry into a model of the user's variables, under one placement."""

    def __init__(
        self, entry: Entry, context: PlacingContext, placement: _Placement, states: _States, customary: bool
    ) -> None:
        self.entry = entry
        self.context = context
        self.hidden = states.hidden
        self.first_hidden = context.n_states - len(context.hidden)
        self.n_added = len(states.hidden) - len(context.hidden)
        self.variable_names = self._variable_names(customary)

        # `indices` gives the model's variable for each of the entry's states and arguments.
        self.indices = dict(states.placed)
        for k, state in enumerate(states.hidden):
            self.indices[state] = self.first_hidden + k
        # `formulas` gives the entry's text for each of the model's equations.
        if entry.is_system:
            self.formulas = {i: entry.formulas[state] for state, i in self.indices.items()}
        else:
            self.formulas = {0: entry.formulas[TARGET]}
        for word, k in zip(entry.arguments, placement.arguments, strict=True):
            self.indices[word] = k + self.n_added

        # `starts` gives the entry's text for the start of each hidden state, unless the user has given that start.
        self.starts = {}
        for state in states.hidden:
            if self.indices[state] not in context.model.starts:
                self.starts[self.indices[state]] = entry.starts[state]
        self.used_words = words_in([*self.formulas.values(), *self.starts.values()])

    def _variable_names(self, customary: bool) -> list[str]:
        """Return the names of the user's variables, with those of the added hidden states in front of the inputs."""
        context = self.context
        added = []
        for k, state in enumerate(self.hidden[: self.n_added]):
            name = state if customary else f"h{k}"
            added.append(context.free_name(name))
        states = context.variables[: context.n_states]
        inputs = context.variables[context.n_states :]
        return [*states, *added, *inputs]

    def is_possible(self) -> bool:
        """Return whether any input of the entry acts on the model's states, and its starts can be computed."""
        if INPUT in self.entry.arguments and INPUT not in self.used_words:
            return False
        # A start may follow that of a measured state, but not one that is itself a formula.
        followed = [self.indices.get(word) for word in words_in(self.starts.values())]
        return not any(state in self.context.model.start_formulas for state in followed)

    def model(self, price: float) -> Model:
        """Return the user's model with the entry's equations, constants and hidden starts."""
        base = self.context.model
        entry_constants = self._entry_constants()
        constants = self._with_inherited(entry_constants.values())
        parameters = {constant.name: parameter(k) for k, constant in enumerate(constants)}
        leaves = {word: variable(k) for word, k in self.indices.items()}
        leaves |= {word: parameters[constant.name] for word, constant in entry_constants.items()}

        start_formulas = {i: self._carried(formula, parameters) for i, formula in base.start_formulas.items()}
        for i, text in self.starts.items():
            if text != "0":
                start_formulas[i] = expression_of(text, leaves)
        texts = [self.formulas[i] for i in sorted(self.formulas)]
        return replace(
            base,
            equations=tuple(expression_of(text, leaves) for text in texts),
            constants=constants,
            holes=(),
            laws=None,
            starts={**base.starts, **dict.fromkeys(self.starts, 0.0)},
            start_formulas=start_formulas,
            lags={k: self._carried(lag, parameters) for k, lag in base.lags.items()},
            label=self._label(texts, entry_constants, price),
        )

    def _entry_constants(self) -> dict[str, Constant]:
        """Return the entry's constants that the model uses, by the entry's words for them."""
        constants = {}
        for default in self.entry.constants:
            if default.name in self.used_words:
                constants[default.name] = self.context.constant(default)
        return constants

    def _with_inherited(self, constants: Iterable[Constant]) -> tuple[Constant, ...]:
        """Return the `constants`, and then any others that the user's start formulas and lags need."""
        base = self.context.model
        inherited: set[int] = set()
        for expression in (*base.start_formulas.values(), *base.lags.values()):
            inherited |= parameters_of(expression)
        by_name = {constant.name: constant for constant in constants}
        for k in sorted(inherited):
            by_name.setdefault(base.constants[k].name, base.constants[k])
        return tuple(by_name.values())

    def _carried(self, expression: Expr, parameters: Mapping[str, Expr]) -> Expr:
        """Return one of the user's start formulas or lags, with the new model's indices for inputs and constants."""

        def renumbered(leaf: Expr) -> Expr:
            if leaf.is_scalar:
                return leaf
            index = int(leaf.value)
            if leaf.op == VARIABLE:
                return variable(index + self.n_added)
            return parameters[self.context.model.constants[index].name]

        return map_leaves(expression, renumbered)

    def _label(self, texts: Sequence[str], constants: Mapping[str, Constant], price: float) -> Label:
        """Return the model's label, which has the entry's `texts` in the user's names."""
        names = {word: quoted(self.variable_names[k]) for word, k in self.indices.items()}
        names |= {word: quoted(constant.name) for word, constant in constants.items()}
        hidden_names = None
        if self.context.timed:
            hidden_names = tuple(self.variable_names[self.indices[state]] for state in self.hidden)
        return Label(
            name=self.entry.name,
            price=price,
            texts=tuple(reworded(text, names) for text in texts),
            hidden=hidden_names,
            roles=tuple(self.hidden),
            entry=self.entry,
        )
