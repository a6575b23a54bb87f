"""From the text of flags to the values of parameters."""

import argparse
import math
import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from skodesr._model.refinements import STEADY


def _assigning_place(text: str) -> int:
    """Return the place of the last equals sign that assigns, or -1.

    One in backticks does not, and neither does that of a comparison in brackets, as in where(a <= b, x, y).
    """
    unquoted = re.sub("`[^`]*`", lambda quoted: " " * len(quoted[0]), text)
    place = -1
    depth = 0
    for token in re.finditer("[()]|[<>=!]?=", unquoted):
        if token[0] == "(":
            depth += 1
        elif token[0] == ")":
            depth -= 1
        elif token[0] == "=" or depth <= 0:
            place = token.end() - 1
    return place


def assignment(text: str) -> tuple[str, str]:
    """Split NAME=VALUE."""
    if (place := _assigning_place(text)) < 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return text[:place].strip(), text[place + 1 :].strip()


def start(text: str) -> str:
    """Check that a start is NAME=VALUE, or the one word that stands for all states."""
    if text != STEADY:
        assignment(text)
    return text


def named_number(text: str) -> tuple[str, float]:
    """From NAME=NUMBER, or from a bare number, whose name is blank."""
    name, value = assignment(text) if "=" in text else ("", text)
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} is not a number") from None


def grouped(assignments: list[tuple[str, str]] | None) -> dict[str, list[str]] | None:
    groups: dict[str, list[str]] = {}
    for name, value in assignments or ():
        groups.setdefault(name, []).append(value)
    return groups or None


def single(flag: str, assignments: list[tuple[str, str]] | None) -> dict[str, str] | None:
    if repeated := [name for name, values in (grouped(assignments) or {}).items() if len(values) > 1]:
        raise ValueError(f"{flag} is given twice for {repeated[0]!r}.")
    return dict(assignments) if assignments else None


def one_or_by_name(flag: str, texts: list[str] | None, read: Callable[[str], Any] = str) -> Any:
    if texts is None:
        return None
    if all(_assigning_place(text) >= 0 for text in texts):
        return {name: read(text) for name, text in (single(flag, list(map(assignment, texts))) or {}).items()}
    if len(texts) > 1:
        raise ValueError(f"{flag} takes one value, or NAME=VALUE for each of several.")
    return read(texts[0])


def number_or_name(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def bounded_constant(text: str) -> tuple[str, Any]:
    """A blank stands for no bound."""
    name, value = assignment(text) if "=" in text else (text, "")
    numbers = ends(value)
    return name, numbers if len(numbers) > 1 else numbers[0]


def ends(text: str) -> tuple[Any, ...]:
    """Return the ends of a range such as 0:1, in which a blank stands for no bound."""
    parts = [part.strip() for part in re.split("[:,]", text.strip("()"))]
    return tuple(None if part in ("", "None") else number_or_name(part) for part in parts)


def term_lists(flag: str, texts: list[str] | None) -> Any:
    named = [_assigning_place(text) >= 0 for text in texts or ()]
    if any(named) and not all(named):
        raise ValueError(f"{flag} takes NAME=TEXT every time, or never.")
    return grouped(list(map(assignment, texts or ()))) if all(named) else texts


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def names_or_choice(texts: list[str] | None) -> list[str] | str | int | None:
    if texts is None or len(texts) != 1:
        return texts
    return "auto" if texts == ["auto"] else int(texts[0]) if texts[0].isdecimal() else texts


def finite_numbers(flag: str, assignments: list[tuple[str, str]]) -> dict[str, float]:
    numbers = {
        name: pd.to_numeric(text, errors="coerce") for name, text in (single(flag, assignments) or {}).items()
    }
    if unreadable := [name for name, number in numbers.items() if not math.isfinite(number)]:
        raise ValueError(f"{flag} needs a finite number for {unreadable[0]!r}.")
    return numbers
