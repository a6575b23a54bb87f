"""What every format is written from. A user's name stands in it only as a label, beside a safe symbol."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import sympy
from sympy.printing.str import StrPrinter

from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer
from skodesr._estimators.systems.advice import Experiment
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import ZERO

TIME = sympy.Symbol("t")


class Named(NamedTuple):
    label: str
    symbol: sympy.Symbol
    values: tuple[float, ...] = ()  # a usual one; for a constant that differs, then each group's


class Subject(NamedTuple):
    is_system: bool
    x: list[Named]  # the states, or the columns
    u: list[Named]  # the inputs
    constants: list[Named]
    outputs: list[str]
    functions: dict[str, list[sympy.Expr]]  # "predict"; or "rhs", and perhaps "jump" and "start"
    doses: Sequence[str] = ()
    group: int | None = None  # the column
    labels: Sequence[Any] = ()


def _symbols(labels: Sequence[str]) -> list[sympy.Symbol]:
    """ASCII identifiers. A final underscore keeps them apart from the words of any language."""
    names: dict[str, None] = {}
    for k, label in enumerate(labels):
        name = "_".join(re.findall("[A-Za-z0-9]+", label))[:40].rstrip("_")
        name = name if name[:1].isalpha() else f"v{name}"
        while f"{name}_" in names:
            name += f"_{k}"
        names[f"{name}_"] = None
    return list(map(sympy.Symbol, names))


def table_subject(
    answer: Answer,
    columns: Sequence[str],
    variables: Sequence[str],
    targets: Sequence[str],
    group: int | None,
    labels: Sequence[Any],
) -> Subject:
    labelled = [*columns, *answer.names(columns)]
    symbols = _symbols(labelled)
    safe = {label: symbol.name for label, symbol in zip(columns, symbols, strict=False)}
    constants = []
    own = answer.own_values(answer.runs).T if answer.population else None
    for k, value in enumerate(answer.solution.unknowns.tolist()):
        values = own[k].tolist() if own is not None and answer.spreads[k] else []
        constants.append(Named(labelled[len(columns) + k], symbols[len(columns) + k], (value, *values)))
    names = [safe[name] for name in variables], [constant.symbol.name for constant in constants]
    formulas = [to_sympy(equation, *names) for equation in answer.parametrised.equations]
    x = list(map(Named, columns, symbols))
    return Subject(False, x, [], constants, list(targets), {"predict": formulas}, (), group, labels)


def system_subject(answer: Answer, layout: Layout, run: Experiment) -> Subject:
    """With the typical constants. The usual states and inputs are the first of the `run`."""
    n, count = len(layout.integrated), len(layout.integrated) + len(layout.inputs)
    labels = [*layout.variables[:count], *answer.names(layout.variables)]
    values = [*run.start, *run.inputs[0, : len(layout.inputs)], *answer.solution.unknowns]
    named = list(map(Named, labels, _symbols(labels), [(float(value),) for value in values]))
    x, u, constants = named[:n], named[n:count], named[count:]
    names = [*(one.symbol.name for one in named[:count]), TIME.name], [c.symbol.name for c in constants]
    rates = [to_sympy(equation, *names) for equation in answer.parametrised.equations]
    doses = [u[k] for k in layout.of_kind("dose")]
    functions = {"rhs": [rate.subs({dose.symbol: 0 for dose in doses}) for rate in rates]}
    if doses:
        functions["jump"] = [sympy.Add(*(rate.diff(d.symbol) * d.symbol for d in doses)) for rate in rates]
    if layout.starts or layout.hidden:
        centres = answer.population.centres if answer.population else layout.known_starts
        functions["start"] = [
            to_sympy(answer.model.onsets.get(i, ZERO), *names) + centres[i]
            if one.label in (*layout.starts, *layout.hidden)
            else one.symbol
            for i, one in enumerate(x)
        ]
    return Subject(True, x, u, constants, layout.integrated, functions, [dose.label for dose in doses])


class CallPrinter(StrPrinter):
    """Infix arithmetic, and all else by a template: a power too, since its precedence differs between formats."""

    def __init__(self, templates: Mapping[str, str], symbols: Mapping[sympy.Symbol, str]) -> None:
        super().__init__()
        self.templates, self.symbols = templates, symbols

    def _print(self, expr: sympy.Expr, **options: Any) -> str:
        if expr.is_Symbol:
            return self.symbols[expr]
        if expr.is_Float:
            return repr(float(expr))
        if template := self.templates.get(type(expr).__name__):
            return template.format(", ".join(map(self._print, expr.args)))
        return str(super()._print(expr, **options))
