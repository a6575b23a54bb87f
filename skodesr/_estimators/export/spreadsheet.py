"""Formulas for Excel's row 2, with the table's columns from A on."""

from typing import Any

from skodesr._estimators.export.subjects import CallPrinter, Subject

_NAMES = {"Pow": "POWER", "log": "LN", "Pi": "PI"} | {
    name: name.upper()
    for name in ["exp", "sin", "cos", "tan", "asin", "atan", "tanh", "sign", "Abs", "Min", "Max"]
}
_MOST_CHARACTERS, _MOST_CASES, _LONGEST_TEXT = 8192, 126, 255


def _literal(label: Any) -> str:
    if not isinstance(label, str):
        return repr(label).upper()
    if len(label) > _LONGEST_TEXT or not label.isprintable():
        raise ValueError(
            f"Excel cannot express the group {label[:40]!r}: it is too long, or holds a control character."
        )
    return '"' + label.replace('"', '""') + '"'


def spreadsheet(subject: Subject) -> str:
    """One line for each target."""
    from openpyxl.utils import get_column_letter

    if subject.is_system:
        raise ValueError("Excel cannot express a differential equation. Export it as 'python' or 'sbml'.")
    cells = {column.symbol: f"{get_column_letter(k + 1)}2" for k, column in enumerate(subject.x)}
    for _, symbol, (typical, *own) in subject.constants:
        cells[symbol] = f"({typical!r})" if typical < 0 else repr(typical)
        if own and subject.group is not None:
            if len(own) > _MOST_CASES:
                raise ValueError(f"Excel cannot express {len(own)} groups; its SWITCH takes {_MOST_CASES}.")
            cases = "".join(
                f"{_literal(label)}, {value!r}, " for label, value in zip(subject.labels, own, strict=True)
            )
            cells[symbol] = f"SWITCH({cells[subject.x[subject.group].symbol]}, {cases}{typical!r})"
    printer = CallPrinter(
        {name: f"{call}({{}})" for name, call in _NAMES.items()} | {"Exp1": "EXP(1)"}, cells
    )
    lines = [f"={printer.doprint(formula)}\n" for formula in subject.functions["predict"]]
    if max(map(len, lines)) > _MOST_CHARACTERS:
        raise ValueError(f"Excel cannot express a formula of more than {_MOST_CHARACTERS:,} characters.")
    return "".join(lines)
