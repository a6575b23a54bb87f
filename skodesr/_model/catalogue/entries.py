"""The catalogue's curves and systems, as curves.toml and systems.toml hold them.

formula     text; for a system, by state. Every name that is no variable is a constant.
signed      the constants that may be negative. The others are positive, unless `bounds` says more.
measured    of a system: how many of its first states must be measured. The default is 1.
starts      of the states that may be hidden. One without a start is left out, or else must be measured.
design      of a curve of one column: how that is usually laid out. See designs.py.
proportion  whether a curve has no constant for its height, since it gives a share between 0 and 1.
weight      the prior odds: 25 for a field's staple, 5 for a usual model, 1 for a special one. These are
            model-labelled. A weight of 0 marks another spelling of a curve, which is fitted only on request.
reference   to whom it is credited, or a textbook that gives it.
"""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from skodesr._expressions.parsing import RESERVED
from skodesr._expressions.tree import Expr
from skodesr._model.model import Constant
from skodesr._model.text import Names

COLUMNS = ("x", "z")  # of a curve
INPUT = "u"  # of a system
_WORD = re.compile(r"[A-Za-z]\w*")


class Entry(NamedTuple):
    name: str
    kind: str  # "curve" or "system"
    formulas: Mapping[str, str]  # by state; a curve's only one is under "y"
    starts: Mapping[str, str]
    constants: tuple[Constant, ...]
    measured: int
    design: str
    proportion: bool
    weight: float
    reference: str

    @property
    def arguments(self) -> list[str]:
        """The columns of a curve, or the input of a system."""
        used = words_in(self.formulas.values())
        return [name for name in (COLUMNS if self.kind == "curve" else (INPUT,)) if name in used]

    @property
    def text(self) -> str:
        if self.kind == "curve":
            return f"y = {self.formulas['y']}"
        return "; ".join(f"{state}' = {rate}" for state, rate in self.formulas.items())


def words_in(texts: Iterable[str]) -> list[str]:
    """The names in the catalogue's own texts, in the order in which they first stand."""
    words = (word for text in texts for word in _WORD.findall(text))
    return [word for word in dict.fromkeys(words) if word not in RESERVED and word != "pi"]


def reworded(text: str, names: Mapping[str, str]) -> str:
    return _WORD.sub(lambda match: names.get(match[0], match[0]), text)


@cache
def parsed(text: str) -> tuple[Expr, list[str]]:
    """With every name as a variable, and those names."""
    words = words_in([text])
    return Names(words).read(text), words


def constant_of(name: str, fields: Mapping[str, Any]) -> Constant:
    low, high = fields.get("bounds", {}).get(
        name, (-math.inf if name in fields.get("signed", ()) else 0, math.inf)
    )
    return Constant(name, float(low), None, float(high))


def read_file(name: str) -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath(f"{name}.toml").read_text("utf-8"))


def _entry(name: str, kind: str, fields: Mapping[str, Any]) -> Entry:
    formulas = {"y": fields["formula"]} if kind == "curve" else fields["formula"]
    starts = fields.get("starts", {})
    variables: Sequence[str] = COLUMNS if kind == "curve" else (*formulas, INPUT)
    words = words_in([*formulas.values(), *starts.values()])
    constants = tuple(constant_of(word, fields) for word in words if word not in variables)
    return Entry(
        name,
        kind,
        formulas,
        starts,
        constants,
        fields.get("measured", 1),
        fields.get("design", "any"),
        fields.get("proportion", False),
        fields["weight"],
        fields["reference"],
    )


@cache
def entries() -> dict[str, Entry]:
    return {
        name: _entry(name, kind, fields)
        for kind in ("curve", "system")
        for name, fields in read_file(f"{kind}s").items()
    }
