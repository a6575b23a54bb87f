"""Formulas for Excel's row 2, with the table's columns from A on."""

import re
import textwrap
from collections.abc import Sequence
from typing import Any

from skodesr._data.labels import label_text
from skodesr._estimators.export.formulas import Printer
from skodesr._estimators.export.subjects import Named, Subject
from skodesr._expressions.tree import Expr, variables_of

_CALLS = {
    "exp": "EXP({})",
    "log": "LN({})",
    "sqrt": "SQRT({})",
    "sin": "SIN({})",
    "cos": "COS({})",
    "tan": "TAN({})",
    "asin": "ASIN({})",
    "atan": "ATAN({})",
    "tanh": "TANH({})",
    "erf": "ERF({})",
    "sign": "SIGN({})",
    "abs": "ABS({})",
    "pow": "POWER({}, {})",
    "min": "MIN({}, {})",
    "max": "MAX({}, {})",
    "where": "IF({0}, {1}, {2})",
    "and": "AND({}, {})",
    "or": "OR({}, {})",
}
# These are Excel's own limits: on a formula, on the cases of a SWITCH, on a quoted text, and on a number's digits.
_MOST_CHARACTERS = 8192
_MOST_CASES = 125
_LONGEST_TEXT = 255
_MOST_DIGITS = 15

_DATE = re.compile(r"(\d{4})-(\d\d)-(\d\d)(?: (\d\d):(\d\d):(\d\d))?")
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")


def spreadsheet(subject: Subject) -> str:
    """Return a line with a formula for each target."""
    from openpyxl.utils import get_column_letter

    if subject.is_system:
        raise ValueError("Excel cannot express a differential equation.")
    cells = [f"{get_column_letter(k + 1)}2" for k in range(len(subject.x))]
    constants = [_constant(constant, subject, cells) for constant in subject.constants]
    printer = Printer(_CALLS, cells, constants)
    lines = []
    formulas = subject.written_out(subject.functions["predict"])
    for target, formula in zip(subject.outputs, formulas, strict=True):
        lines.append(f"={_guarded(formula, printer)}{_remark_on_sigma(subject, target, cells)}\n")
    if max(map(len, lines)) > _MOST_CHARACTERS:
        raise ValueError(f"Excel cannot express a formula of more than {_MOST_CHARACTERS:,} characters.")
    return "".join(lines)


def _guarded(formula: Expr, printer: Printer) -> str:
    """Return the text of one formula. A blank cell gives #N/A, where Excel would compute with 0."""
    text = printer.text(formula)
    cells = [printer.variables[k] for k in sorted(variables_of(formula))]
    if not cells:
        return text
    return f"IF(COUNT({', '.join(cells)})<{len(cells)}, NA(), {text})"


def _remark_on_sigma(subject: Subject, target: str, cells: Sequence[str]) -> str:
    """Return terms that state the formula of a target's noise. N turns any text into 0, and so serves as a comment."""
    if target not in subject.sigmas:
        return ""
    printer = Printer(_CALLS, ["value", *cells], subject.typical_values)
    remark = f"sigma = {printer.text(subject.sigmas[target])}"
    return "".join(f" + N({_quoted(piece)})" for piece in textwrap.wrap(remark, _LONGEST_TEXT))


def _constant(constant: Named, subject: Subject, cells: Sequence[str]) -> str:
    typical, *own = constant.values
    if own and subject.group is not None:
        return _by_group(cells[subject.group], subject.labels, own, typical)
    if typical < 0:
        return f"({typical!r})"
    return repr(typical)


def _by_group(cell: str, labels: Sequence[Any], own: Sequence[float], typical: float) -> str:
    """Return a SWITCH that gives the `own` value of the group whose label is in that cell, or else the typical one.

    A label in another letter case gives #N/A, since `predict` refuses it.
    """
    if len(own) > _MOST_CASES:
        raise ValueError(f"Excel cannot express {len(own)} groups; its SWITCH takes {_MOST_CASES}.")
    cases = []
    for label, value in zip(labels, own, strict=True):
        cases.append(f"{_holds_label(cell, label, labels)}, {value!r}")

    lettered = [label for label in labels if isinstance(label, str) and label.lower() != label.upper()]
    if lettered:
        lowered = dict.fromkeys(label_text(label).lower() for label in lettered)
        tests = [f"LOWER(TRIM({cell}))={_quoted(text)}" for text in lowered]
        cases.append(f"OR({', '.join(tests)}), NA()")
    return f"SWITCH(TRUE, {', '.join(cases)}, {typical!r})"


def _holds_label(cell: str, label: Any, labels: Sequence[Any]) -> str:
    """Return a test of whether a cell holds one of the `labels`, as text or as the value that Excel turns it into."""
    # Excel's = would ignore the letter case.
    as_text = f"EXACT(TRIM({cell}), {_quoted(label_text(label))})"
    as_value = _holds_value(cell, label, labels)
    if as_value is None:
        return as_text
    return f"OR({as_text}, {as_value})"


def _holds_value(cell: str, label: Any, labels: Sequence[Any]) -> str | None:
    """Return a test of whether a cell holds a label as a truth value, a date or a number, or None if it is none."""
    text = label_text(label)
    if isinstance(label, bool):
        return f"{cell}={text.upper()}()"

    date = _DATE.fullmatch(text)
    if date:
        year, month, day, hour, minute, second = map(int, date.groups(default="0"))
        # Excel counts in days, so the tolerance is about half a second.
        return f"ABS(N({cell}) - DATE({year}, {month}, {day}) - TIME({hour}, {minute}, {second}))<0.000005"

    number = _number(text)
    if number is None:
        return None
    # Labels such as "1" and "01" are one number to Excel, which then cannot tell them apart.
    numbers = [_number(label_text(other)) for other in labels]
    if numbers.count(number) != 1:
        return None
    return f"AND(ISNUMBER({cell}), {cell}={number!r})"


def _number(text: str) -> float | None:
    """Return the number that a text spells, or None if it is none, or is a whole one that Excel would round."""
    if not _NUMBER.fullmatch(text):
        return None
    if "." not in text and len(text) > _MOST_DIGITS:
        return None
    return float(text)


def _quoted(text: str) -> str:
    if len(text) > _LONGEST_TEXT or not text.isprintable():
        raise ValueError(
            f"Excel cannot express the group {text[:40]!r}: it is too long, or holds a control character."
        )
    escaped = text.replace('"', '""')
    return f'"{escaped}"'
