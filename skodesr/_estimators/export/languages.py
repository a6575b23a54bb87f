"""A model as functions in a programming language. Names appear only as JSON strings, which are plain ASCII."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import sympy
from sympy.printing.numpy import NumPyPrinter

from skodesr._estimators.export.subjects import Subject

_PURPOSES = {
    "predict": "The targets.",
    "rhs": "The rate of each state. The doses in u do not count here.",
    "jump": "What the doses in u add to each state, at their time.",
    "start": "x, with the typical start of each known or hidden state.",
}


class Language(NamedTuple):
    """The texts are templates."""

    comment: str
    first: int  # index
    printer: Callable[[sympy.Expr], str]
    assignment: str
    item: str  # of a vector
    column: str  # of a table
    by_group: str  # the typical value and each group's, at the place that a column holds
    system: tuple[str, str]  # what a function begins and ends with
    table: tuple[str, str]
    preamble: str = ""
    result: str = "{value}, "


_PYTHON_TABLE = """def predict(X):
    X = X[COLUMNS] if set(getattr(X, "columns", ())) & set(COLUMNS) else X
    x = numpy.atleast_2d(numpy.asarray(X, object)).T"""
LANGUAGES = {
    "python": Language(
        "#",
        0,
        lambda expr: str(NumPyPrinter().doprint(expr)),
        "{name} = {value}",
        "{vector}[{k}]",
        "x[{k}].astype(float)",
        "numpy.array([{values}])[[GROUPS.get(label, 0) for label in x[{k}]]]",
        (
            "def {name}(t, x, u=()):\n    u = u(t) if callable(u) else u",
            "    return numpy.array([{results}])",
        ),
        (
            _PYTHON_TABLE,
            "    y = numpy.column_stack([numpy.broadcast_to(y, x.shape[1]) for y in [{results}]])\n"
            "    return y[:, 0] if y.shape[1] == 1 else y",
        ),
        "import numpy\n",
    ),
    "c": Language(
        "//",
        0,
        sympy.ccode,
        "const double {name} = {value};",
        "{vector}[{k}]",
        "x[{k}]",
        "(const double[]){{{values}}}[(int) x[{k}]]",
        ("void {name}(double t, const double *x, const double *u, double *out) {{", "    {results}\n}}"),
        ("void predict(const double *x, double *out) {{", "    {results}\n}}"),
        "#include <math.h>\n",
        "out[{k}] = {value};\n    ",
    ),
    "julia": Language(
        "#",
        1,
        sympy.julia_code,
        "{name} = {value}",
        "{vector}[{k}]",
        "x[{k}]",
        "[{values}][Int(x[{k}]) + 1]",
        ("function {name}(x, u, t)", "    return [{results}]\nend"),
        ("function predict(x)", "    return [{results}]\nend"),
    ),
    "matlab": Language(
        "%",
        1,
        sympy.octave_code,
        "{name} = {value};",
        "{vector}({k})",
        "X(:, {k})",
        "interp1(0:{count}, [{values}], X(:, {k}), 'nearest')",
        ("function out = {name}(t, x, u)", "    out = vertcat({results});\nend"),
        ("function out = predict(X)", "    out = zeros(size(X, 1), 1) + horzcat({results});\nend"),
    ),
    "r": Language(
        "#",
        1,
        partial(sympy.rcode, user_functions={"Min": "pmin", "Max": "pmax"}),
        "{name} <- {value}",
        "{vector}[[{k}]]",
        "X[, {k}]",
        "c({values})[X[, {k}] + 1]",
        ("{name} <- function(t, x, u) {{", "    list(c({results}))\n}}"),
        (
            "predict <- function(X) {{",
            "    drop(matrix(cbind(numeric(nrow(X)), {results})[, -1], nrow(X)))\n}}",
        ),
    ),
}


def _listed(labels: Any) -> str:
    return json.dumps(list(labels))


def _header(subject: Subject, name: str) -> list[str]:
    comment, labels = LANGUAGES[name].comment, [one.label for one in subject.x]
    lines = ["Written by skodesr.", "", f"{'x' if subject.is_system else 'columns'}: {_listed(labels)}"]
    lines += [f"u: {_listed(one.label for one in subject.u)}"] if subject.u else []
    lines += [] if subject.is_system else [f"targets: {_listed(subject.outputs)}"]
    if subject.labels and name != "python":
        lines.append(f"The group is 0 for a typical one, or counts from 1 in {_listed(subject.labels)}")
    lines = [f"{comment} {line}".rstrip() for line in lines] + [LANGUAGES[name].preamble]
    if name == "python" and not subject.is_system:
        numbers = {label: k for k, label in enumerate(subject.labels, 1)}
        lines += [f"COLUMNS = {labels!a}", *[f"GROUPS = {numbers!a}"] * bool(numbers), ""]
    return lines


def program(subject: Subject, name: str) -> str:
    language, lines = LANGUAGES[name], _header(subject, name)
    states = {one.symbol for one in subject.x}
    if any(jump.free_symbols & states for jump in subject.functions.get("jump", ())):
        raise ValueError(
            f"{name!r} cannot express the dose {subject.doses[0]!r}, since its effect depends on a state."
        )
    sources = {
        one.symbol: (language.item if subject.is_system else language.column).format(vector=vector, k=k)
        for vector, named in (("x", subject.x), ("u", subject.u))
        for k, one in enumerate(named, language.first)
    }
    for _, symbol, values in subject.constants:
        sources[symbol] = texts = ", ".join(map(repr, values))
        if len(values) > 1 and subject.group is not None:
            k = subject.group + language.first
            sources[symbol] = language.by_group.format(values=texts, k=k, count=len(subject.labels))
    begin, end = language.system if subject.is_system else language.table
    for function, formulas in subject.functions.items():
        formulas = [sympy.sympify(f).xreplace({c: c.n(17) for c in (sympy.pi, sympy.E)}) for f in formulas]
        used = set().union(*(formula.free_symbols for formula in formulas))
        results = "".join(
            language.result.format(k=k, value=language.printer(f)) for k, f in enumerate(formulas)
        )
        purpose = (
            _PURPOSES[function]
            if subject.doses or function != "rhs"
            else _PURPOSES[function].split(". ")[0] + "."
        )
        lines += [f"{language.comment} {purpose}", begin.format(name=function)]
        lines += [
            f"    {language.assignment.format(name=s, value=v)}" for s, v in sources.items() if s in used
        ]
        lines += [end.format(results=results.rstrip(", \n")), ""]
    text = "\n".join(lines)
    return text.replace(
        "import numpy\n", "import functools\n\nimport numpy\n", int("functools.reduce(" in text)
    )
