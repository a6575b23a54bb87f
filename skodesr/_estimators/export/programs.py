"""A model as functions in a programming language. Names appear only as quoted text, in plain ASCII.

`_Writer` fills in the templates of languages.py. A language that needs more than its templates has a subclass.
"""

import inspect
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from skodesr._data import labels
from skodesr._estimators.export import resting
from skodesr._estimators.export.formulas import Printer
from skodesr._estimators.export.languages import LANGUAGES, Frame, Language
from skodesr._estimators.export.subjects import TIME, Named, Subject
from skodesr._expressions.operators import WHEN
from skodesr._expressions.tree import Expr, parameters_of, variables_of, walk

_PURPOSES = {
    "predict": "The targets.",
    "rhs": "The rate of each state.",
    "jump": "What the doses in u add to each state, at their time. They do not count in rhs.",
    "start": "x, with the typical start of each known or hidden state.",
    "observe": "The measured columns that are no states.",
    "origin": "x, with the value from which each resting state settles, and the typical start of the others.",
    "after_rest": "The start that follows from an x that has settled.",
}
# The functions that find a group by its label are copied into Python's export, and need these.
_LABEL_IMPORTS = """import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any
"""


def program(subject: Subject, name: str) -> str:
    """Return the source of a model in the language with that name."""
    for jump in subject.written_out(subject.functions.get("jump", ())):
        if any(k < len(subject.x) for k in variables_of(jump)):
            raise ValueError(
                f"{name!r} cannot express the dose {subject.doses[0]!r}, since its effect depends on a state."
            )
    writer = _SPECIAL_WRITERS.get(name, _Writer)
    return writer(subject, LANGUAGES[name]).source()


def _listed(names: Iterable[Any]) -> str:
    """Return names as JSON, whose escapes keep any of them from ending a comment."""
    return json.dumps(list(names))


def _labels_of(named: Sequence[Named]) -> list[str]:
    return [one.label for one in named]


def _has_branches(formulas: Sequence[Expr]) -> bool:
    return any(node.op == WHEN for formula in formulas for node in walk(formula))


class _Writer:
    """Writes one subject in one language."""

    advice_on_lags = "Delay it yourself"
    advice_on_rests: Sequence[str] = resting.INSTRUCTIONS

    def __init__(self, subject: Subject, language: Language) -> None:
        self.subject = subject
        self.language = language
        variables = [one.symbol for one in (*subject.x, *subject.u)]
        variables += [TIME, *(one.symbol for one in subject.definitions)]
        constants = [one.symbol for one in subject.constants]
        self.printer = Printer(language.calls, variables, constants, language.times, language.over)

    def source(self) -> str:
        functions = [self.function(name) for name in self.subject.functions]
        helpers = []
        for name, helper in self.language.helpers.items():
            if any(f"{name}(" in function for function in functions):
                helpers.append(helper)
        header = "\n".join(f"{self.language.comment} {line}".rstrip() for line in self.header_lines())
        parts = [header, *self.preamble(), *self.in_order(helpers, functions)]
        return "\n\n".join(part.strip("\n") for part in parts if part) + "\n"

    def header_lines(self) -> Iterator[str]:
        """Yield the lines of the opening comment, which says what each argument and each result holds."""
        subject = self.subject
        yield "Written by skodesr."
        yield ""
        heading = "x" if subject.is_system else "columns"
        yield f"{heading}: {_listed(_labels_of(subject.x))}"
        if subject.u:
            yield f"u: {_listed(_labels_of(subject.u))}"
        for k, lag in subject.lags.items():
            yield f"{json.dumps(subject.u[k].label)} acts {lag!r} late. {self.advice_on_lags}."
        if subject.observed:
            yield f"observe: {_listed(subject.observed)}"
        if not subject.is_system:
            yield f"targets: {_listed(subject.outputs)}"
        if subject.labels:
            yield from self.lines_on_groups()
        if subject.rests:
            yield resting.statement(subject)
            yield from self.advice_on_rests
        yield from self._lines_on_sigma()

    def _lines_on_sigma(self) -> Iterator[str]:
        subject = self.subject
        inputs = [one.symbol for one in (subject.u if subject.is_system else subject.x)]
        printer = self.printer._replace(variables=["value", *inputs, TIME], parameters=subject.typical_values)
        for label, formula in subject.sigmas.items():
            yield f"sigma of {json.dumps(label)}, where the model gives it a value: {printer.text(formula)}"

    def lines_on_groups(self) -> list[str]:
        return [f"The group is 0 for a typical one, or counts from 1 in {_listed(self.subject.labels)}"]

    def preamble(self) -> list[str]:
        """Return what stands between the opening comment and the functions."""
        return [self.language.preamble]

    def in_order(self, helpers: list[str], functions: list[str]) -> list[str]:
        return [*helpers, *functions]

    def function(self, name: str) -> str:
        """Return the source of the subject's function with that name."""
        results = ""
        for k, formula in enumerate(self.subject.functions[name]):
            results += self.language.result.format(k=k, value=self.printer.text(formula))
        frame = self.frame(name)
        lines = [f"{self.language.comment} {_PURPOSES[name]}", frame.begin.format(name=name)]
        lines += [f"    {line}" for line in self.body(name)]
        lines.append(frame.end.format(results=results.rstrip(", \n")))
        return "\n".join(lines)

    def frame(self, name: str) -> Frame:
        return self.language.system if self.subject.is_system else self.language.table

    def body(self, name: str) -> list[str]:
        """Return the lines that assign each variable, constant and definition that a function uses."""
        formulas = self.formulas_of(name)
        values = self._variables_in(formulas) | self._constants_in(formulas)
        for one, formula in self.subject.definitions_for(formulas).items():
            values[one.symbol] = self.definition(formula)
        return [self.language.assignment.format(name=symbol, value=value) for symbol, value in values.items()]

    def formulas_of(self, name: str) -> list[Expr]:
        """Return the formulas of a function, and those of the definitions that it needs."""
        results = self.subject.functions[name]
        return [*results, *self.subject.definitions_for(results).values()]

    def definition(self, formula: Expr) -> str:
        return self.printer.text(formula)

    def _variables_in(self, formulas: Sequence[Expr]) -> dict[str, str]:
        """Return the symbol of each variable that the formulas use, with the code that reads it."""
        subject = self.subject
        template = self.language.item if subject.is_system else self.language.column
        sources = []
        for vector, named in (("x", subject.x), ("u", subject.u)):
            for k, one in enumerate(named, self.language.first_index):
                sources.append((one.symbol, template.format(vector=vector, k=k)))
        used = {k for formula in formulas for k in variables_of(formula)}
        return dict(source for k, source in enumerate(sources) if k in used)

    def _constants_in(self, formulas: Sequence[Expr]) -> dict[str, str]:
        """Return the symbol of each constant that the formulas use, with the code for its value."""
        subject = self.subject
        used = {k for formula in formulas for k in parameters_of(formula)}
        codes = {}
        for k in sorted(used):
            constant = subject.constants[k]
            code = ", ".join(map(repr, constant.values))
            if len(constant.values) > 1 and subject.group is not None:
                column = subject.group + self.language.first_index
                code = self.language.by_group.format(values=code, k=column, count=len(subject.labels))
            codes[constant.symbol] = code
        return codes


class _PythonWriter(_Writer):
    """Python's export reads a table as `predict` does, by names and labels, and takes inputs as a function of time.

    NumPy computes both branches of a `where`, and neither may warn or raise an error. So such a function silences
    NumPy, and holds its numbers as NumPy's floats, which may be divided by 0.
    """

    advice_on_lags = "A function u is delayed for you, but other values and doses are not"
    advice_on_rests = ("start finds that rest, for which it needs SciPy.",)

    def lines_on_groups(self) -> list[str]:
        return []

    def preamble(self) -> list[str]:
        subject = self.subject
        if subject.is_system:
            return [self.language.preamble]
        columns = f"COLUMNS = {_labels_of(subject.x)!a}"
        if not subject.labels:
            return [self.language.preamble, columns]
        copied = (labels.visible, labels.label_text, labels.label_finder)
        finder = [inspect.getsource(function) for function in copied]
        # Infinity has no literal, so such a label is written as text.
        groups = [str(label) if label in (math.inf, -math.inf) else label for label in subject.labels]
        tables = f"{columns}\nGROUPS = {groups!a}\nfind_group = label_finder(GROUPS)"
        return [_LABEL_IMPORTS, self.language.preamble, *finder, tables]

    def function(self, name: str) -> str:
        if name == "start" and self.subject.rests:
            return resting.python_start(self.subject)
        return super().function(name)

    def frame(self, name: str) -> Frame:
        frame = super().frame(name)
        if not _has_branches(self.formulas_of(name)):
            return frame
        return frame._replace(begin=f'@numpy.errstate(all="ignore")\n{frame.begin}')

    def definition(self, formula: Expr) -> str:
        text = super().definition(formula)
        if variables_of(formula):
            return text
        return f"numpy.float64({text})"

    def _constants_in(self, formulas: Sequence[Expr]) -> dict[str, str]:
        codes = super()._constants_in(formulas)
        if not _has_branches(formulas):
            return codes
        return {symbol: f"numpy.float64({code})" for symbol, code in codes.items()}

    def body(self, name: str) -> list[str]:
        subject = self.subject
        lines = []
        if subject.is_system:
            lines.append(f"u = {self._inputs_at_t()} if callable(u) else u")
            if _has_branches(self.formulas_of(name)):
                lines.append("t = numpy.float64(t)")
        if subject.annotations:
            # An array like that of the fit also has the columns of sigma and of limits.
            lines.append("if not named and X.shape[1] > len(COLUMNS):")
            lines.append(f"    X = numpy.delete(X, {list(subject.annotations)}, axis=1)")
        return lines + super().body(name)

    def _inputs_at_t(self) -> str:
        """Return the code that asks a function u for the inputs that act at the time t."""
        if not self.subject.lags:
            return "u(t)"
        lags = [self.subject.lags.get(k, 0.0) for k in range(len(self.subject.u))]
        return f"[u(t - lag)[k] for k, lag in enumerate({lags!r})]"


class _RWriter(_Writer):
    """deSolve wants the rates in a list, but starts and events bare."""

    def frame(self, name: str) -> Frame:
        frame = super().frame(name)
        if name == "rhs":
            return frame._replace(end="    list(c({results}))\n}}")
        return frame


class _MatlabWriter(_Writer):
    """Only the first function of a MATLAB file can be called. So `rhs` stands first, and hands out the others."""

    @property
    def _has_other_functions(self) -> bool:
        return len(self.subject.functions) > 1

    def in_order(self, helpers: list[str], functions: list[str]) -> list[str]:
        return [*functions, *helpers]

    def frame(self, name: str) -> Frame:
        frame = super().frame(name)
        if not self._has_other_functions:
            return frame
        if name != "rhs":
            return frame._replace(begin="function out = {name}_of(t, x, u)")
        outputs = ", ".join(["out", *self._further_outputs()])
        return frame._replace(begin=f"function [{outputs}] = rhs(t, x, u)")

    def body(self, name: str) -> list[str]:
        lines = super().body(name)
        if name == "rhs" and self._has_other_functions:
            lines.append("if nargout > 1")
            lines += [f"    {output} = {code};" for output, code in self._further_outputs().items()]
            lines.append("end")
        return lines

    def _further_outputs(self) -> dict[str, str]:
        """Return each further output of `rhs` with its code. The jump and the start are there even if trivial."""
        outputs = {"jump": "zeros(numel(x), 1)", "start": "x(:)"}
        for name in self.subject.functions:
            if name != "rhs":
                outputs[name] = f"{name}_of(t, x, u)"
        return outputs


_SPECIAL_WRITERS: dict[str, type[_Writer]] = {"python": _PythonWriter, "r": _RWriter, "matlab": _MatlabWriter}
