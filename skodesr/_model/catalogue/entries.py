"""The catalogue's curves and systems, as curves.toml and systems.toml hold them. An entry has these fields:

formula     the text of a curve, or of each state's rate in a system. Every name that is no variable is a constant.
signed      the constants that may be negative. The others are positive.
bounds      the lower and upper bound of any constant for which its sign does not say enough.
measured    how many of a system's first states must be measured. The default is 1.
starts      the start of each state that may be hidden. A state without one is left out, or else must be measured.
design      how the column of a curve of one column is usually laid out. See designs.py.
proportion  whether a curve has no constant for its height, since it gives a share between 0 and 1.
scales      the scale that a variable needs if the constants are to have their meaning. See scales.py.
order       how custom ranks some constants, as in "beta < alpha". See ordering.py.
mirrors     substitutions for constants that leave all that is measured as it is, and change their order.
where       quantities that the order and the mirrors use, each from the constants and the earlier ones.
symmetric   whether its two columns or states can change places. They are then taken in the order of the user's.
weight      the prior odds: 25 for a field's staple, 5 for a usual model, 1 for a special one. These are
            model-labelled. A model of weight 0 is fitted only on request: it is another spelling of a model,
            or too special to be worth its time in every search.
when_named  whether a model of weight 0 joins a search, with the weight 1, if a column's name states its scale.
note        what the manual says of its constants.
reference   to whom it is credited, or a textbook that gives it.
"""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib import resources
from typing import Any, NamedTuple

from skodesr._expressions.parsing import RESERVED
from skodesr._expressions.tree import Expr, substitute
from skodesr._model.model import Constant
from skodesr._model.text import Names

# The names that the catalogue's texts use for the columns and the target of a curve, and for the input of a system.
COLUMNS = ("x", "z")
TARGET = "y"
INPUT = "u"

_WORD = re.compile(r"[A-Za-z]\w*")


class Entry(NamedTuple):
    """One curve or system of the catalogue. The module's docstring describes the fields."""

    name: str
    kind: str  # "curve" or "system"
    formulas: Mapping[str, str]  # The keys are the states of a system, or the `TARGET` of a curve.
    starts: Mapping[str, str]
    constants: tuple[Constant, ...]
    measured: int
    design: str
    proportion: bool
    scales: Mapping[str, str]
    order: str
    mirrors: Sequence[Mapping[str, str]]
    where: Mapping[str, str]
    symmetric: bool
    weight: float
    when_named: bool
    note: str
    reference: str

    @property
    def is_system(self) -> bool:
        return self.kind == "system"

    @property
    def arguments(self) -> list[str]:
        """The columns that a curve uses, or the input of a system that has one."""
        possible = (INPUT,) if self.is_system else COLUMNS
        used = words_in(self.formulas.values())
        return [name for name in possible if name in used]

    @property
    def text(self) -> str:
        """The equations on one line."""
        if not self.is_system:
            return f"{TARGET} = {self.formulas[TARGET]}"
        return "; ".join(f"{state}' = {rate}" for state, rate in self.formulas.items())


@cache
def entries() -> dict[str, Entry]:
    """Return all curves and systems, by name."""
    by_name = {}
    for name, fields in read_file("curves").items():
        by_name[name] = _entry(name, "curve", fields)
    for name, fields in read_file("systems").items():
        by_name[name] = _entry(name, "system", fields)
    return by_name


def is_all(standard: Any) -> bool:
    """Return whether the parameter `standard` asks for the whole catalogue."""
    return isinstance(standard, str) and standard == "all"


def read_file(name: str) -> dict[str, Any]:
    """Return the tables of one of the catalogue's TOML files."""
    path = resources.files(__package__).joinpath(f"{name}.toml")
    return tomllib.loads(path.read_text("utf-8"))


def _entry(name: str, kind: str, fields: Mapping[str, Any]) -> Entry:
    if kind == "curve":
        formulas = {TARGET: fields["formula"]}
        variables = [*COLUMNS]
    else:
        formulas = fields["formula"]
        variables = [*formulas, INPUT]
    starts = fields.get("starts", {})
    words = words_in([*formulas.values(), *starts.values()])
    constants = tuple(constant_of(word, fields) for word in words if word not in variables)
    return Entry(
        name=name,
        kind=kind,
        formulas=formulas,
        starts=starts,
        constants=constants,
        measured=fields.get("measured", 1),
        design=fields.get("design", "any"),
        proportion=fields.get("proportion", False),
        scales=fields.get("scales", {}),
        order=fields.get("order", ""),
        mirrors=fields.get("mirrors", ()),
        where=fields.get("where", {}),
        symmetric=fields.get("symmetric", False),
        weight=fields["weight"],
        when_named=fields.get("when_named", False),
        note=fields.get("note", ""),
        reference=fields["reference"],
    )


def constant_of(name: str, fields: Mapping[str, Any]) -> Constant:
    """Return a constant with the bounds that the `fields` of its entry or family give it."""
    if name in fields.get("bounds", {}):
        low, high = fields["bounds"][name]
        return Constant(name, low=float(low), high=float(high))
    if name in fields.get("signed", ()):
        return Constant(name)
    return Constant(name, low=0.0)


def words_in(texts: Iterable[str]) -> list[str]:
    """Return the names of the variables and constants in the catalogue's own texts, in the order of their first use."""
    words = []
    for text in texts:
        words += _WORD.findall(text)
    return [word for word in dict.fromkeys(words) if word not in RESERVED and word != "pi"]


def reworded(text: str, names: Mapping[str, str]) -> str:
    """Return one of the catalogue's texts with some of its words replaced by their `names`."""

    def new_name(match: re.Match[str]) -> str:
        word = match.group()
        return names.get(word, word)

    return _WORD.sub(new_name, text)


@cache
def parsed(text: str) -> tuple[Expr, list[str]]:
    """Return one of the catalogue's texts as an expression in which every word is a variable, and those words."""
    words = words_in([text])
    return Names(words).read(text), words


def expression_of(text: str, leaves: Mapping[str, Expr]) -> Expr:
    """Return one of the catalogue's texts as an expression, with its leaf in the place of each word."""
    expression, words = parsed(text)
    return substitute(expression, [leaves[word] for word in words])
