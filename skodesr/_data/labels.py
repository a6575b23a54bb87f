"""The labels of runs and groups, and the names of columns: when two of them are the same.

The Python export carries the source of `visible`, `label_text` and `label_finder`, so these use the standard
library alone.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np


def visible(text: str) -> str:
    """The same for all texts that look the same: in spaces, dashes, accents and characters of no width."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", re.sub("[\u2010-\u2015\u2212]", "-", text))
        text = "".join(char for char in text if unicodedata.category(char) != "Cf")
    return " ".join(text.split())


def label_text(label: Any) -> str:
    """The same for a label of any type and for its text: 3 and "3", or a date and "2024-01-31"."""
    text = visible(str(label))
    if date := re.fullmatch(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(?:\.0+)?", text):
        return date[1] if date[2] == "00:00:00" else f"{date[1]} {date[2]}"
    return text if isinstance(label, str) else text.removesuffix(".0")


def label_finder(known: Sequence[Any]) -> Callable[[Any], int]:
    """A function from a label to its place among the `known` ones, or to -1 if it is new.

    A number or a truth value is found however it is written. Text that differs from known text only in
    letter case or in zeros is refused, since "aa" beside "Aa" and "1.10" beside "1.1" may be other groups.
    """

    def loose(label: Any) -> Any:
        text = label_text(label).casefold()
        return Decimal(text) if re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,3})?", text) else text

    exact = {label_text(label): k for k, label in reversed(list(enumerate(known)))}
    alike: dict[Any, list[int]] = {}
    for k, label in enumerate(known):
        alike.setdefault(loose(label), []).append(k)

    def find(label: Any) -> int:
        if (text := label_text(label)) in exact:
            return exact[text]
        if not (places := alike.get(loose(label))):
            return -1
        if len(places) == 1 and not (isinstance(label, str) and isinstance(known[places[0]], str)):
            return places[0]
        raise ValueError(
            f"The group {label!r} is nearly the fit's {known[places[0]]!r}. Write it in the same way if it is "
            "that group, and give it another name if it is new."
        )

    return find


def name_key(name: Any) -> str:
    """The same for a column's name in any letter case."""
    return visible(str(name)).casefold()


def plain_label(label: Any) -> Any:
    """As it can be stored."""
    if isinstance(label, tuple):
        return tuple(map(plain_label, label))
    if isinstance(label, np.str_ | np.bool_ | np.integer | np.float64) and not isinstance(
        label, np.timedelta64
    ):
        return label.item()
    if isinstance(label, np.floating):
        return float(str(label))  # a float32 keeps the digits that it shows
    return label if isinstance(label, str | int | float) else str(label)
