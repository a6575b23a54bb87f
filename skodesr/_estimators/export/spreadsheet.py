"""Formulas for Excel's row 2, with the table's columns from A on."""

import re
from collections.abc import Sequence
from typing import Any

from skodesr._data.labels import label_text
from skodesr._estimators.export.formulas import Printer
from skodesr._estimators.export.subjects import Subject
from skodesr._expressions.tree import variables_of

_CALLS = {name: f"{name.upper()}({{}})" for name in "exp sqrt sin cos tan asin atan tanh sign abs".split()}  # noqa: SIM905
_CALLS |= {"erf": "ERF({})"}
_CALLS |= {"log": "LN({})", "pow": "POWER({}, {})", "min": "MIN({}, {})", "max": "MAX({}, {})"}
_MOST_CHARACTERS, _MOST_CASES, _LONGEST_TEXT = 8192, 125, 255


def _quoted(text: str) -> str:
    if len(text) > _LONGEST_TEXT or not text.isprintable():
        raise ValueError(
            f"Excel cannot express the group {text[:40]!r}: it is too long, or holds a control character."
        )
    return '"' + text.replace('"', '""') + '"'


def _tests(cell: str, label: Any, labels: Sequence[Any]) -> list[str]:
    """Whether a cell holds a label: as text, in which Excel's = would ignore the case, or as Excel types it."""
    text = label_text(label)
    tests = [f"EXACT(TRIM({cell}), {_quoted(text)})"]
    if isinstance(label, bool):
        tests.append(f"{cell}={text.upper()}()")
    elif date := re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)(?: (\d\d):(\d\d):(\d\d))?", text):
        day, time = (
            ", ".join(str(int(part or 0)) for part in parts)
            for parts in (date.groups()[:3], date.groups()[3:])
        )
        tests.append(f"ABS(N({cell}) - DATE({day}) - TIME({time}))<0.000005")
    elif (number := _number(text)) is not None and [_number(label_text(one)) for one in labels].count(
        number
    ) == 1:
        tests.append(f"AND(ISNUMBER({cell}), {cell}={number!r})")
    return tests


def _number(text: str) -> float | None:
    """Excel keeps 15 digits."""
    fits = re.fullmatch(r"-?\d+(\.\d+)?(e[-+]\d+)?", text) and ("." in text or len(text) <= 15)
    return float(text) if fits else None


def _by_group(cell: str, labels: Sequence[Any], own: Sequence[float], typical: float) -> str:
    """A label in another letter case gives #N/A, as `predict` refuses it."""
    if len(own) > _MOST_CASES:
        raise ValueError(f"Excel cannot express {len(own)} groups; its SWITCH takes {_MOST_CASES}.")
    cases = []
    for label, value in zip(labels, own, strict=True):
        tests = _tests(cell, label, labels)
        cases.append(f"{tests[0] if len(tests) == 1 else 'OR(' + ', '.join(tests) + ')'}, {value!r}")
    if lettered := [label for label in labels if isinstance(label, str) and label.lower() != label.upper()]:
        lowered = dict.fromkeys(label_text(label).lower() for label in lettered)
        near = ", ".join(f"LOWER(TRIM({cell}))={_quoted(text)}" for text in lowered)
        cases.append(f"OR({near}), NA()")
    return f"SWITCH(TRUE, {', '.join(cases)}, {typical!r})"


def spreadsheet(subject: Subject) -> str:
    """One line for each target. A blank gives #N/A, where Excel would compute with 0."""
    from openpyxl.utils import get_column_letter

    if subject.is_system:
        raise ValueError("Excel cannot express a differential equation. Export it as 'python' or 'sbml'.")
    cells, constants = [f"{get_column_letter(k + 1)}2" for k in range(len(subject.x))], []
    for _, _, (typical, *own) in subject.constants:
        if own and subject.group is not None:
            constants.append(_by_group(cells[subject.group], subject.labels, own, typical))
        else:
            constants.append(f"({typical!r})" if typical < 0 else repr(typical))
    lines = []
    for formula in subject.functions["predict"]:
        text = Printer(_CALLS, cells, constants).text(formula)
        used = [cells[k] for k in sorted(variables_of(formula))]
        lines.append(f"=IF(COUNT({', '.join(used)})<{len(used)}, NA(), {text})\n" if used else f"={text}\n")
    if max(map(len, lines)) > _MOST_CHARACTERS:
        raise ValueError(f"Excel cannot express a formula of more than {_MOST_CHARACTERS:,} characters.")
    return "".join(lines)
