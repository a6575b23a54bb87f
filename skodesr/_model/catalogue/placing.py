"""An entry of the catalogue as a model of the user's own variables."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import combinations, permutations, product
from typing import NamedTuple

from skodesr._expressions.operators import VARIABLE
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import ZERO, Expr, map_leaves, parameter, parameters_of, substitute, variable
from skodesr._model.catalogue.entries import INPUT, Entry, parsed, reworded, words_in
from skodesr._model.catalogue.scales import Column, wrong_scale
from skodesr._model.likelihood import Automatic
from skodesr._model.model import Constant, Label, Model

MOST_PLACEMENTS = 24


class Setting(NamedTuple):
    """What a standard model must fit into."""

    model: Model  # the user's, for its likelihoods and starts
    variables: Sequence[str]
    timed: bool  # whether the data are runs
    declared: Mapping[str, Constant]  # these replace a standard model's constants of the same name
    varying: Collection[str]  # the constants that differ by run or group
    doses: Collection[int] = ()
    drivers: Collection[int] = ()  # inputs that change within a run
    lowest: Mapping[int, float] = {}  # by variable: the lowest value of each column or input
    target: str = ""  # the name of a table's first one

    @property
    def n_measured(self) -> int:
        return len(self.model.likelihoods)

    @property
    def n_states(self) -> int:
        return len(self.model.equations) if self.timed else 0

    @property
    def hidden(self) -> Sequence[str]:
        """Those that the user has named or counted."""
        return self.variables[self.n_measured + len(self.model.velocities) : self.n_states]

    def free_name(self, name: str) -> str:
        while name in self.variables:
            name += "_"
        return name

    def constant(self, default: Constant) -> Constant:
        name = self.free_name(default.name)
        if (own := self.declared.get(name)) is None:
            return default._replace(name=name, per_run=name in self.varying)
        is_unbounded = own.low == -math.inf and own.high == math.inf
        if is_unbounded and own.guess is not None and default.low <= own.guess <= default.high:
            # A mere first guess leaves the customary bounds in force.
            return own._replace(low=default.low, high=default.high)
        return own


def plain_setting(n_outputs: int, n_variables: int, timed: bool) -> Setting:
    """Of which nothing is known but its size."""
    blank = Model((ZERO,) * n_outputs, (Automatic(),) * n_outputs)
    return Setting(blank, [f"column {k}" for k in range(n_variables)], timed, {}, ())


def placements(
    entry: Entry,
    setting: Setting,
    columns: Sequence[int] | None = None,
    customary: bool = False,
    objections: list[str] | None = None,
) -> list[Model]:
    """Each way of giving the entry's variables to the user's, or to some `columns` of them. They share its weight.

    Further hidden states are h0, h1, ..., or else have their `customary` names. A way that puts a variable on the
    wrong scale is left out, and the reason is added to the `objections`.
    """
    if (entry.kind == "system") != setting.timed or (entry.kind == "curve" and setting.n_measured > 1):
        return []
    arguments = range(setting.n_states, len(setting.variables))
    arrangements = combinations if entry.symmetric else permutations
    count = math.perm(len(arguments), len(entry.arguments))
    drivers = arrangements(arguments if columns is None else columns, len(entry.arguments))
    orders: list[Sequence[int]] = [()]
    if setting.timed:
        count *= math.factorial(setting.n_measured)
        fits = entry.measured <= setting.n_measured <= len(entry.formulas)
        orders = []
        if fits and count <= MOST_PLACEMENTS:
            orders = list(arrangements(range(setting.n_measured), setting.n_measured))
    if entry.symmetric:
        count //= 2
    price = math.log(max(count, 1) / max(entry.weight, 1))
    models = []
    for chosen, order in product(drivers, orders):
        if reason := _wrong_scale(entry, setting, order, chosen):
            if objections is not None:
                objections.append(reason)
        elif (model := _placed(entry, setting, order, chosen, customary, price)) is not None:
            models.append(model)
    return models


def _wrong_scale(entry: Entry, setting: Setting, order: Sequence[int], drivers: Sequence[int]) -> str | None:
    """Why one of the user's variables is not on the scale that the entry needs in its place."""
    places = dict(zip(entry.formulas, order, strict=False))
    places |= dict(zip(entry.arguments, drivers, strict=True))
    for word, needed in entry.scales.items():
        column = Column(setting.target)
        if word in places:
            column = Column(setting.variables[places[word]], setting.lowest.get(places[word], math.nan))
        if reason := wrong_scale(column, needed):
            return reason
    return None


def _hidden_states(entry: Entry, measured: Sequence[str]) -> list[str]:
    """Those that act on the measured ones."""
    reached = list(measured)
    for state in reached:
        reached += [w for w in words_in([entry.formulas[state]]) if w in entry.formulas and w not in reached]
    return [state for state in entry.formulas if state in reached[len(measured) :]]


def _placed(
    entry: Entry,
    setting: Setting,
    order: Sequence[int],
    drivers: Sequence[int],
    customary: bool,
    price: float,
) -> Model | None:
    """The entry's first states are the user's in that `order`, and its arguments are the `drivers`."""
    base, names = setting.model, list(setting.variables)
    measured = list(entry.formulas)[: len(order)]
    hidden = _hidden_states(entry, measured)
    places = dict(zip(measured, order, strict=True))
    for velocity, (i, _) in base.velocities.items():
        if (rate := entry.formulas[measured[order.index(i)]]) not in hidden:
            return None
        places[rate] = velocity
    hidden = [state for state in hidden if state not in places]
    if any(state not in entry.starts for state in hidden) or len(setting.hidden) not in (0, len(hidden)):
        return None
    if set(setting.hidden) == set(hidden):
        hidden = list(setting.hidden)
    first, added = setting.n_states - len(setting.hidden), len(hidden) - len(setting.hidden)
    own = [setting.free_name(state if customary else f"h{k}") for k, state in enumerate(hidden[:added])]
    names[setting.n_states : setting.n_states] = own
    places |= {state: first + k for k, state in enumerate(hidden)}
    formulas = {places[state]: entry.formulas[state] for state in places} or {0: entry.formulas["y"]}
    places |= {word: k + added for word, k in zip(entry.arguments, drivers, strict=True)}

    open_starts = {places[state]: entry.starts[state] for state in hidden if places[state] not in base.starts}
    used = words_in([*formulas.values(), *open_starts.values()])
    if INPUT in entry.arguments and INPUT not in used:
        return None
    if any(places.get(word) in base.start_formulas for word in words_in(open_starts.values())):
        return None  # a start may follow a measured one, but not one that is itself a formula
    inherited = sorted(
        {k for own in (*base.start_formulas.values(), *base.lags.values()) for k in parameters_of(own)}
    )
    constants = {one.name: setting.constant(one) for one in entry.constants if one.name in used}
    by_name = {one.name: one for one in constants.values()}
    for k in inherited:
        by_name.setdefault(base.constants[k].name, base.constants[k])
    rows = {name: row for row, name in enumerate(by_name)}
    leaves = {word: variable(k) for word, k in places.items()}
    leaves |= {word: parameter(rows[one.name]) for word, one in constants.items()}
    shown = {word: quoted(names[k]) for word, k in places.items()}
    shown |= {word: quoted(one.name) for word, one in constants.items()}

    def read(text: str) -> Expr:
        expression, words = parsed(text)
        return substitute(expression, [leaves[word] for word in words])

    def carried(leaf: Expr) -> Expr:
        if leaf.op == VARIABLE:
            return variable(int(leaf.value) + added)
        return leaf if leaf.is_scalar else parameter(rows[base.constants[int(leaf.value)].name])

    start_formulas = {i: map_leaves(formula, carried) for i, formula in base.start_formulas.items()}
    start_formulas |= {i: read(text) for i, text in open_starts.items() if text != "0"}
    texts = [formulas[i] for i in sorted(formulas)]
    label = Label(
        entry.name,
        price,
        tuple(reworded(text, shown) for text in texts),
        tuple(names[first : first + len(hidden)]) if setting.timed else None,
        tuple(hidden),
    )
    return replace(
        base,
        equations=tuple(map(read, texts)),
        constants=tuple(by_name.values()),
        holes=(),
        laws=None,
        starts={**base.starts, **dict.fromkeys(open_starts, 0.0)},
        start_formulas=start_formulas,
        lags={k: map_leaves(lag, carried) for k, lag in base.lags.items()},
        label=label,
    )


def places_in(model: Model, setting: Setting, inputs: Collection[int]) -> set[int]:
    """Those `inputs` among the variables of a model, whose count of hidden states may be its own."""
    return {k + len(model.equations) - setting.n_states for k in inputs}
