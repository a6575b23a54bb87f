"""The `Subject` of an export: a model as plain formulas, from which every format is written.

A user's name stands in it only as a label, beside a symbol that is safe in any language.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._data.units import Unit
from skodesr._estimators.answers import Answer
from skodesr._estimators.named_parts import NamedParts, needed_definitions, written_out
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import ZERO, Expr, add, number, substitute, terms_of, variable, variables_of

TIME = "t"
_LONGEST_SYMBOL = 40


class Named(NamedTuple):
    """A variable or a constant."""

    label: str  # The user's name for it.
    symbol: str
    values: tuple[float, ...] = ()  # A usual value. A constant that differs by group then has each group's.


class RestingStart(NamedTuple):
    """How a state begins at rest. The formulas are over its resting value, which is variable 0, the inputs and time."""

    origin: Expr | None  # The value from which it settles. If that was not stated, it settles from its size.
    start: Expr
    size: float


class Subject(NamedTuple):
    """A model to export.

    Its formulas number their variables with `x` first, then `u`, then time, and then the `definitions`. Their
    parameters are the `constants`.
    """

    is_system: bool
    x: list[Named]  # The states of a system, or the columns of a table.
    u: list[Named]  # The inputs.
    constants: list[Named]
    outputs: list[str]
    # The formulas of each function. A table has "predict". A system has "rhs", and perhaps "jump", "start" and
    # "observe". With states at rest, it also has "origin" and "after_rest".
    functions: dict[str, list[Expr]]
    definitions: Mapping[Named, Expr]  # Each follows those that it needs.
    # By measured column, the formula of its noise. Variable 0 is the column's value, and a system's `u` and time
    # follow, or a table's `x`.
    sigmas: Mapping[str, Expr]

    units: Mapping[
        str, Unit | None
    ] = {}  # By its label, this is the unit of each variable and constant, and of time.

    # These belong to tables.
    group: int | None = None  # The column of labels.
    labels: Sequence[Any] = ()
    annotations: Sequence[int] = ()  # Where the table of the fit had its columns of sigma and of limits.

    # These belong to systems.
    doses: Sequence[str] = ()
    given_starts: Sequence[int] = ()  # The states whose start is a formula.
    observed: Sequence[str] = ()  # The columns that "observe" gives.
    lags: Mapping[int, float] = {}  # How late each late input acts, by its place among the inputs.
    lag_formulas: Mapping[int, Expr] = {}  # The same lags as formulas of the constants.
    first_time: float = 0.0  # The time at which the states and the inputs have their usual values.
    duration: float = 1.0  # That of a usual run.
    rests: Mapping[int, RestingStart] = {}  # By state.

    # With these, a system can be fitted to its runs again.
    kinds: Sequence[str] = ()  # The kind of each input.
    bounds: Sequence[Sequence[float]] = ()  # The lower and the upper bound of each constant.
    fitted_starts: Sequence[int] = ()  # The states whose start nobody has stated.
    settings: Mapping[
        str, Any
    ] = {}  # The parameters of the estimator that describe the runs and their noise.

    @property
    def formulas(self) -> list[Expr]:
        """The formulas of all functions, and of the definitions that they need."""
        results = [formula for function in self.functions.values() for formula in function]
        return [*results, *self.definitions_for(results).values()]

    @property
    def typical_values(self) -> list[str]:
        """The text of each constant's typical value, in brackets if it is negative."""
        values = [constant.values[0] for constant in self.constants]
        return [f"({value!r})" if value < 0 else repr(value) for value in values]

    @property
    def _first_definition(self) -> int:
        return len(self.x) + len(self.u) + 1

    def definitions_for(self, formulas: Iterable[Expr]) -> dict[Named, Expr]:
        """Return the definitions that the formulas need, in the order in which they can be computed."""
        items = list(self.definitions.items())
        needed = needed_definitions(formulas, list(self.definitions.values()), self._first_definition)
        return dict(items[j] for j in needed)

    def written_out(self, formulas: Sequence[Expr]) -> list[Expr]:
        if not self.definitions:
            return list(formulas)
        return written_out(formulas, list(self.definitions.values()), self._first_definition)


class UsualRun(Protocol):
    """A run of a system, from which its export takes usual values."""

    @property
    def start(self) -> Array: ...

    @property
    def t(self) -> Array: ...

    @property
    def inputs(self) -> Array: ...


def _symbols(labels: Sequence[str]) -> list[str]:
    """Return a distinct ASCII identifier for each label. A final underscore keeps it apart from any keyword."""
    symbols = []
    taken = set()
    for k, label in enumerate(labels):
        words = re.findall("[A-Za-z0-9]+", label)
        stem = "_".join(words)[:_LONGEST_SYMBOL].rstrip("_")
        if not stem[:1].isalpha():
            stem = f"v{stem}"
        while stem in taken:
            stem += f"_{k}"
        taken.add(stem)
        symbols.append(f"{stem}_")
    return symbols


def _named(labels: Sequence[str], values: Sequence[tuple[float, ...]]) -> list[Named]:
    return [Named(*fields) for fields in zip(labels, _symbols(labels), values, strict=True)]


def table_subject(
    answer: Answer,
    columns: Sequence[str],
    variables: Sequence[str],
    targets: Sequence[str],
    group: int | None,
    labels: Sequence[Any],
) -> Subject:
    """Return the subject for a table with all those `columns`, of which the one at `group` holds the `labels`.

    The columns of sigma and of limits only say how the targets were measured, so they are not among its `x`.
    """
    group_name = None if group is None else columns[group]
    needed = {*variables, group_name}
    kept = [name for name in columns if name in needed]
    parts = NamedParts.of(answer, variables).filled(answer)
    values = [*(() for _ in kept), *_values_by_group(answer), *(() for _ in parts.names)]
    named = _named([*kept, *answer.names(kept), *parts.names], values)
    n_valued = len(named) - len(parts.names)

    places = [kept.index(name) for name in variables]
    renumbered = [variable(k) for k in places]
    renumbered += [variable(len(kept) + 1 + j) for j in range(len(parts.names))]
    formulas = [substitute(equation, renumbered) for equation in parts.equations]
    definitions = [substitute(formula, renumbered) for formula in parts.definitions]

    own_variables = [variable(0), *(variable(k + 1) for k in places)]
    sigmas = {targets[i]: substitute(formula, own_variables) for i, formula in answer.model.sigmas.items()}
    return Subject(
        is_system=False,
        x=named[: len(kept)],
        u=[],
        constants=named[len(kept) : n_valued],
        outputs=list(targets),
        functions={"predict": formulas},
        definitions=dict(zip(named[n_valued:], definitions, strict=True)),
        sigmas=sigmas,
        group=None if group_name is None else kept.index(group_name),
        labels=labels,
        annotations=[k for k, name in enumerate(columns) if name not in needed],
    )


def _values_by_group(answer: Answer) -> list[tuple[float, ...]]:
    """Return the typical value of each unknown, followed by each group's own if they differ."""
    spreads = answer.spreads
    own = answer.own_values(answer.runs)
    values = []
    for k, typical in enumerate(answer.solution.unknowns.tolist()):
        of_groups = own[:, k].tolist() if spreads[k] else []
        values.append((typical, *of_groups))
    return values


def system_subject(answer: Answer, layout: Layout, run: UsualRun, parameters: Mapping[str, Any]) -> Subject:
    """Return the subject for a system, with its typical constants, and the first states and inputs of the `run`.

    The `parameters` are those of its estimator.
    """
    if layout.increases:
        raise ValueError(
            f"No export can express the increase in observe[{layout.increases[0]!r}], which depends on the times of "
            "the rows. Use simulate."
        )
    n_equations = len(layout.integrated)
    n_variables = n_equations + len(layout.inputs)
    labels = [*layout.variables[:n_variables], *answer.names(layout.variables)]
    first_inputs = run.inputs[0, : len(layout.inputs)]
    values = [*run.start, *first_inputs, *answer.solution.unknowns]
    parts = NamedParts.of(answer, layout.variables).filled(answer)
    named = _named(
        [*labels, *parts.names], [*((float(value),) for value in values), *(() for _ in parts.names)]
    )

    # An observed column is no state of the export, so the variables after it move up.
    kept = answer.model.of_states(range(len(layout.variables)))
    renumbered = [ZERO for _ in layout.variables]
    for new, old in enumerate(kept):
        renumbered[old] = variable(new)
    first_definition = len(layout.true_states) + len(layout.inputs) + 1
    renumbered += [variable(first_definition + j) for j in range(len(parts.names))]
    functions = {}
    for name, formulas in _system_functions(answer, layout, parts).items():
        functions[name] = [substitute(formula, renumbered) for formula in formulas]
    definitions = [substitute(formula, renumbered) for formula in parts.definitions]

    rests = {}
    for state, rest in sorted(answer.model.rests.items()):
        rests[kept.index(state)] = RestingStart(rest.origin, rest.start, float(answer.sizes[state]))
    states = answer.model.of_states(range(n_equations))

    return Subject(
        is_system=True,
        x=answer.model.of_states(named[:n_equations]),
        u=named[n_equations:n_variables],
        constants=named[n_variables : len(labels)],
        outputs=layout.true_states,
        functions=functions,
        definitions=dict(zip(named[len(labels) :], definitions, strict=True)),
        sigmas={layout.states[i]: formula for i, formula in answer.model.sigmas.items()},
        doses=[labels[k] for k in sorted(_dose_variables(layout))],
        given_starts=[kept.index(state) for state in _states_with_formulas(answer, layout)],
        observed=[layout.integrated[i] for i in answer.model.outputs],
        lags=answer.lags,
        lag_formulas=answer.model.lags,
        first_time=float(run.t[0]),
        duration=float(run.t[-1] - run.t[0]) or 1.0,
        rests=rests,
        kinds=[layout.kinds.get(name, "linear") for name in layout.inputs],
        bounds=answer.limits.tolist(),
        fitted_starts=[kept.index(state) for state in states if not _has_stated_start(answer, layout, state)],
        settings=_settings(answer, layout, parameters),
    )


def _settings(answer: Answer, layout: Layout, parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that describe the runs and their noise, as plain values."""
    time = parameters["time"]
    dt = parameters["dt"]
    start_time = parameters["start_time"]
    noise = parameters["noise"]
    names = answer.names(layout.variables)
    return {
        "time": time if isinstance(time, str | int) else None,
        "dt": None if dt is None else float(dt),
        "start_time": None if start_time is None else float(start_time),
        "autonomous": layout.autonomous,
        "noise": dict(noise) if isinstance(noise, Mapping) else noise,
        "sigma": dict(layout.sigma),
        "censored": dict(layout.censored),
        "per_run": [name for name, varies in zip(names, answer.varies, strict=True) if varies],
    }


def _dose_variables(layout: Layout) -> set[int]:
    return {len(layout.integrated) + k for k in layout.of_kind("dose")}


def _has_typical_start(layout: Layout, state: int) -> bool:
    """Return whether the model gives that state its start, as it does for a known or a hidden one."""
    name = layout.variables[state]
    return name in layout.starts or name in layout.hidden


def _has_stated_start(answer: Answer, layout: Layout, state: int) -> bool:
    """Return whether the export's start of that state holds for every run."""
    if state not in answer.model.starts:
        return False
    return _has_typical_start(layout, state) or state not in answer.model.start_formulas


def _states_with_formulas(answer: Answer, layout: Layout) -> list[int]:
    """Return the states whose typical start is a formula, and no plain number."""
    states = []
    for state, formula in answer.model.start_formulas.items():
        if formula.form != ZERO.form and _has_typical_start(layout, state):
            states.append(state)
    return states


def _system_functions(answer: Answer, layout: Layout, parts: NamedParts) -> dict[str, list[Expr]]:
    """Return the formulas of each function that the system needs, over the variables of the `parts`."""
    doses = _dose_variables(layout)
    equations = list(parts.equations)
    for i, equation in enumerate(equations):
        # A dose can be split off only where it stands in the equation itself.
        if any(variables_of(parts.definitions[j]) & doses for j in parts.needed_by([equation])):
            equations[i] = answer.parametrised.equations[i]

    rates = [_split_off_doses(rate, doses) for rate in answer.model.of_states(equations)]
    functions = {"rhs": [continuous for continuous, _ in rates]}
    if doses:
        functions["jump"] = [jump for _, jump in rates]
    if layout.starts or layout.hidden:
        states = answer.model.of_states(range(len(layout.integrated)))
        functions["start"] = [_start_of(answer, layout, state) for state in states]
    if layout.observe:
        functions["observe"] = [equations[i] for i in answer.model.outputs]
    if answer.model.rests:
        functions |= _resting_functions(answer, layout)
    return functions


def _resting_functions(answer: Answer, layout: Layout) -> dict[str, list[Expr]]:
    """Return the functions before and after the states settle, and a `start` that is NaN wherever it needs a rest."""
    n_equations = len(layout.integrated)
    inputs = [variable(k) for k in range(n_equations, len(layout.variables))]
    starts = []
    origins = []
    after_rest = []
    for state in answer.model.of_states(range(n_equations)):
        rest = answer.model.rests.get(state)
        if rest is None:
            starts.append(_start_of(answer, layout, state))
            origins.append(starts[-1])
            after_rest.append(variable(state))
            continue
        starts.append(substitute(rest.start, [number(math.nan), *inputs]))
        origins.append(substitute(rest.origin or number(answer.sizes[state]), [ZERO, *inputs]))
        after_rest.append(substitute(rest.start, [variable(state), *inputs]))
    return {"start": starts, "origin": origins, "after_rest": after_rest}


def _split_off_doses(rate: Expr, doses: set[int]) -> tuple[Expr, Expr]:
    """Return the sum of a rate's terms that hold none of the variables `doses`, and the sum of those that do."""
    if variables_of(rate) & doses:
        # A dose may stand in a bracket.
        rate = expand(rate)
    continuous = []
    jumps = []
    for term in terms_of(rate):
        if variables_of(term) & doses:
            jumps.append(term)
        else:
            continuous.append(term)
    return add(*continuous), add(*jumps)


def _start_of(answer: Answer, layout: Layout, state: int) -> Expr:
    """Return the typical start of a known or a hidden state. Any other keeps the value that it is given."""
    if not _has_typical_start(layout, state):
        return variable(state)
    formula = answer.model.start_formulas.get(state, ZERO)
    if answer.population is None:
        return add(formula, number(answer.model.starts[state]))
    return add(formula, number(answer.population.centres[state]))
