"""The `Subject` of an export: a model as plain formulas, from which every format is written.

A user's name stands in it only as a label, beside a symbol that is safe in any language.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._data.units import Unit
from skodesr._estimators.answers import Answer
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import ZERO, Expr, add, number, substitute, terms_of, variable, variables_of

TIME = "t"
_LONGEST_SYMBOL = 40


class Named(NamedTuple):
    """A variable or a constant."""

    label: str  # The user's name for it.
    symbol: str
    values: tuple[float, ...] = ()  # A usual value. A constant that differs by group then has each group's.


class Subject(NamedTuple):
    """A model to export.

    Its formulas number their variables with `x` first, then `u`, and then time. Their parameters are the `constants`.
    """

    is_system: bool
    x: list[Named]  # The states of a system, or the columns of a table.
    u: list[Named]  # The inputs.
    constants: list[Named]
    outputs: list[str]
    # The formulas of each function. A table has "predict". A system has "rhs", and perhaps "jump", "start" and
    # "observe".
    functions: dict[str, list[Expr]]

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

    @property
    def formulas(self) -> list[Expr]:
        """The formulas of all functions."""
        return [formula for function in self.functions.values() for formula in function]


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
    no_values = [() for _ in kept]
    named = _named([*kept, *answer.names(kept)], [*no_values, *_values_by_group(answer)])

    renumbered = [variable(kept.index(name)) for name in variables]
    formulas = [substitute(equation, renumbered) for equation in answer.parametrised.equations]
    return Subject(
        is_system=False,
        x=named[: len(kept)],
        u=[],
        constants=named[len(kept) :],
        outputs=list(targets),
        functions={"predict": formulas},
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


def system_subject(answer: Answer, layout: Layout, run: UsualRun) -> Subject:
    """Return the subject for a system, with its typical constants, and the first states and inputs of the `run`."""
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
    named = _named(labels, [(float(value),) for value in values])

    # An observed column is no state of the export, so the variables after it move up.
    kept = answer.model.of_states(range(len(layout.variables)))
    renumbered = [ZERO for _ in layout.variables]
    for new, old in enumerate(kept):
        renumbered[old] = variable(new)
    functions = {}
    for name, formulas in _system_functions(answer, layout).items():
        functions[name] = [substitute(formula, renumbered) for formula in formulas]

    return Subject(
        is_system=True,
        x=answer.model.of_states(named[:n_equations]),
        u=named[n_equations:n_variables],
        constants=named[n_variables:],
        outputs=layout.true_states,
        functions=functions,
        doses=[labels[k] for k in sorted(_dose_variables(layout))],
        given_starts=[kept.index(state) for state in _states_with_formulas(answer, layout)],
        observed=[layout.integrated[i] for i in answer.model.outputs],
        lags=answer.lags,
        lag_formulas=answer.model.lags,
        first_time=float(run.t[0]),
    )


def _dose_variables(layout: Layout) -> set[int]:
    return {len(layout.integrated) + k for k in layout.of_kind("dose")}


def _has_typical_start(layout: Layout, state: int) -> bool:
    """Return whether the model gives that state its start, as it does for a known or a hidden one."""
    name = layout.variables[state]
    return name in layout.starts or name in layout.hidden


def _states_with_formulas(answer: Answer, layout: Layout) -> list[int]:
    """Return the states whose typical start is a formula, and no plain number."""
    states = []
    for state, formula in answer.model.start_formulas.items():
        if formula.form != ZERO.form and _has_typical_start(layout, state):
            states.append(state)
    return states


def _system_functions(answer: Answer, layout: Layout) -> dict[str, list[Expr]]:
    """Return the formulas of each function that the system needs, over the answer's own variables."""
    equations = answer.parametrised.equations
    doses = _dose_variables(layout)
    parts = [_split_off_doses(rate, doses) for rate in answer.model.of_states(equations)]
    functions = {"rhs": [continuous for continuous, _ in parts]}
    if doses:
        functions["jump"] = [jump for _, jump in parts]
    if layout.starts or layout.hidden:
        states = answer.model.of_states(range(len(layout.integrated)))
        functions["start"] = [_start_of(answer, layout, state) for state in states]
    if layout.observe:
        functions["observe"] = [equations[i] for i in answer.model.outputs]
    return functions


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
