"""What every format is written from. A user's name stands in it only as a label, beside a safe symbol."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer
from skodesr._estimators.systems.advice import Experiment
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import ZERO, Expr, add, number, substitute, terms_of, variable, variables_of

TIME = "t"


class Named(NamedTuple):
    label: str
    symbol: str
    values: tuple[float, ...] = ()  # a usual one; for a constant that differs, then each group's


class Subject(NamedTuple):
    """Formulas number their variables with `x` first, then `u`, and then time. Their parameters are the `constants`."""

    is_system: bool
    x: list[Named]  # the states, or the columns
    u: list[Named]  # the inputs
    constants: list[Named]
    outputs: list[str]
    functions: dict[str, list[Expr]]  # "predict"; or "rhs", and perhaps "jump", "start" and "observe"
    doses: Sequence[str] = ()
    group: int | None = None  # the column
    labels: Sequence[Any] = ()
    given_starts: Sequence[int] = ()  # the states whose start is a formula
    observed: Sequence[str] = ()  # the columns that "observe" gives
    lags: Mapping[int, float] = {}  # by the place of each input
    lag_formulas: Mapping[int, Expr] = {}  # the same in the constants
    first_time: float = 0.0  # at which the states and the inputs have their usual values
    annotations: Sequence[int] = ()  # the places, in the fit's table, of its columns of sigma and of limits


def _symbols(labels: Sequence[str]) -> list[str]:
    """ASCII identifiers. A final underscore keeps them apart from the words of any language."""
    names: dict[str, None] = {}
    for k, label in enumerate(labels):
        name = "_".join(re.findall("[A-Za-z0-9]+", label))[:40].rstrip("_")
        name = name if name[:1].isalpha() else f"v{name}"
        while f"{name}_" in names:
            name += f"_{k}"
        names[f"{name}_"] = None
    return list(names)


def table_subject(
    answer: Answer,
    columns: Sequence[str],
    variables: Sequence[str],
    targets: Sequence[str],
    group: int | None,
    labels: Sequence[Any],
) -> Subject:
    """The `columns` of sigma and of limits say how the targets were measured, so they are not among `x`."""
    group_name = None if group is None else columns[group]
    taken = {*variables, group_name}
    annotations = [k for k, name in enumerate(columns) if name not in taken]
    columns = [name for name in columns if name in taken]
    group = None if group_name is None else columns.index(group_name)
    labelled = [*columns, *answer.names(columns)]
    symbols = _symbols(labelled)
    constants = []
    own = answer.own_values(answer.runs).T if answer.population else None
    for k, value in enumerate(answer.solution.unknowns.tolist()):
        values = own[k].tolist() if own is not None and answer.spreads[k] else []
        constants.append(Named(labelled[len(columns) + k], symbols[len(columns) + k], (value, *values)))
    places = [variable(columns.index(name)) for name in variables]
    formulas = [substitute(equation, places) for equation in answer.parametrised.equations]
    x = list(map(Named, columns, symbols))
    return Subject(
        False,
        x,
        [],
        constants,
        list(targets),
        {"predict": formulas},
        group=group,
        labels=labels,
        annotations=annotations,
    )


def system_subject(answer: Answer, layout: Layout, run: Experiment) -> Subject:
    """With the typical constants. The usual states and inputs are the first of the `run`."""
    if layout.increases:
        raise ValueError(
            f"No export can express the increase in observe[{layout.increases[0]!r}], which depends on the times of "
            "the rows. Use simulate."
        )
    n, count = len(layout.integrated), len(layout.integrated) + len(layout.inputs)
    labels = [*layout.variables[:count], *answer.names(layout.variables)]
    values = [*run.start, *run.inputs[0, : len(layout.inputs)], *answer.solution.unknowns]
    named = list(map(Named, labels, _symbols(labels), [(float(value),) for value in values]))
    x, u, constants = named[:n], named[n:count], named[count:]
    doses, rates = {n + k for k in layout.of_kind("dose")}, answer.parametrised.equations

    def part(rate: Expr, dosed: bool) -> Expr:
        terms = terms_of(
            expand(rate) if variables_of(rate) & doses else rate
        )  # a dose may stand in a bracket
        return add(*(term for term in terms if bool(variables_of(term) & doses) == dosed))

    functions = {"rhs": [part(rate, dosed=False) for rate in answer.of_states(rates)]}
    if doses:
        functions["jump"] = [part(rate, dosed=True) for rate in answer.of_states(rates)]
    started = (*layout.starts, *layout.hidden)
    if started:
        centres = answer.population.centres if answer.population else answer.model.starts
        functions["start"] = [
            add(answer.model.start_formulas.get(i, ZERO), number(centres[i]))
            if one.label in started
            else variable(i)
            for i, one in answer.of_states(list(enumerate(x)))
        ]
    dosed = [named[k].label for k in sorted(doses)]
    if layout.observe:
        functions["observe"] = [rates[i] for i in answer.model.outputs]
    kept = answer.of_states(range(len(layout.variables)))
    places = [variable(kept.index(k)) if k in kept else ZERO for k in range(len(layout.variables))]
    functions = {name: [substitute(formula, places) for formula in own] for name, own in functions.items()}
    given = [
        kept.index(i)
        for i, formula in answer.model.start_formulas.items()
        if formula.form != "0" and x[i].label in started
    ]
    observed = [layout.integrated[i] for i in answer.model.outputs]
    return Subject(
        True,
        answer.of_states(x),
        u,
        constants,
        layout.true_states,
        functions,
        dosed,
        given_starts=given,
        observed=observed,
        lags=answer.lags,
        lag_formulas=answer.model.lags,
        first_time=float(run.t[0]),
    )
