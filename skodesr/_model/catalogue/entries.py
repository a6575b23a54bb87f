"""The catalogue's curves and systems, as curves.toml and systems.toml hold them. An entry has these keys:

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
weight      its prior odds where no field is named: 25 for a staple of many fields, 5 for a usual model, and 1 or 0.2
            for a special one. A model of weight 0 is then not tried: it is a field's own spelling of a general model,
            or too special to be worth its time in every search.
fields      its weight in each field that uses it, from that field's textbooks and the menus of its programs. At 0 it
            is fitted only on request there too. All weights are model-labelled.
general     whether it belongs to no field in particular, so that every field holds it.
when_named  whether a model of weight 0 joins a search, with the weight 1, if a column's name states its scale.
note        what the manual says of its constants.
reference   to whom it is credited, or a textbook that gives it.
"""

import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib import resources
from typing import Any, NamedTuple

from skodesr._expressions.parsing import RESERVED
from skodesr._expressions.tree import Expr, substitute
from skodesr._model.constants import Constant
from skodesr._model.text import Names

# The names that the catalogue's texts use for the columns and the target of a curve, and for the input of a system.
COLUMNS = ("x", "z")
TARGET = "y"
INPUT = "u"

FIELDS = (
    "pharmacology",
    "biochemistry",
    "chemistry",
    "microbiology",
    "biology",
    "ecology",
    "agronomy",
    "epidemiology",
    "physics",
)
# The weight of a model that a field cannot do without. It is also that of a model which the user has asked for.
STAPLE = 25.0

# A word does not begin within a number, such as 1e-3.
_WORD = re.compile(r"(?<![\w.])[^\W\d]\w*")


class Weights(NamedTuple):
    """The keys that say how likely an entry or a family is. The module's docstring describes them."""

    without_field: float
    by_field: Mapping[str, float]
    is_general: bool

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> "Weights":
        return cls(table.get("weight", STAPLE), table.get("fields", {}), table.get("general", False))


@dataclass(frozen=True, eq=False)
class Entry:
    """One curve or system. The module's docstring describes its keys."""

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
    weights: Weights
    when_named: bool
    note: str
    reference: str
    # An entry from the user's own file keeps its table, which is stored with a model in place of that file.
    own_table: Mapping[str, Any] | None = None

    def __eq__(self, other: object) -> bool:
        """Within one fit the name identifies an entry, and so it does for a copy in another process."""
        return isinstance(other, Entry) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_system(self) -> bool:
        return self.kind == "system"

    @cached_property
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
    tables = read_file("curves") | read_file("systems")
    return {name: entry_of(name, table) for name, table in tables.items()}


def read_file(name: str) -> dict[str, Any]:
    """Return the tables of one of the catalogue's TOML files."""
    path = resources.files(__package__).joinpath(f"{name}.toml")
    return tomllib.loads(path.read_text("utf-8"))


def entry_of(name: str, table: Mapping[str, Any], is_own: bool = False) -> Entry:
    """Return the entry that a table of a TOML file describes. A system has a formula for each state."""
    if isinstance(table["formula"], str):
        kind = "curve"
        formulas = {TARGET: table["formula"]}
        variables = [*COLUMNS]
    else:
        kind = "system"
        formulas = table["formula"]
        variables = [*formulas, INPUT]
    starts = table.get("starts", {})
    words = words_in([*formulas.values(), *starts.values()])
    constants = tuple(constant_of(word, table) for word in words if word not in variables)
    return Entry(
        name=name,
        kind=kind,
        formulas=formulas,
        starts=starts,
        constants=constants,
        measured=table.get("measured", 1),
        design=table.get("design", "any"),
        proportion=table.get("proportion", False),
        scales=table.get("scales", {}),
        order=table.get("order", ""),
        mirrors=table.get("mirrors", ()),
        where=table.get("where", {}),
        symmetric=table.get("symmetric", False),
        weights=Weights.of(table),
        when_named=table.get("when_named", False),
        note=table.get("note", ""),
        reference=table.get("reference", ""),
        own_table=table if is_own else None,
    )


def constant_of(name: str, table: Mapping[str, Any]) -> Constant:
    """Return a constant with the bounds that the `table` of its entry or family gives it."""
    if name in table.get("bounds", {}):
        low, high = table["bounds"][name]
        return Constant(name, low=float(low), high=float(high))
    if name in table.get("signed", ()):
        return Constant(name)
    return Constant(name, low=0.0)


def words_in(texts: Iterable[str]) -> list[str]:
    """Return the names of the variables and constants in an entry's texts, in the order of their first use."""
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


@lru_cache(maxsize=4096)
def parsed(text: str) -> tuple[Expr, list[str]]:
    """Return one of the catalogue's texts as an expression in which every word is a variable, and those words."""
    words = words_in([text])
    return Names(words).read(text), words


def expression_of(text: str, leaves: Mapping[str, Expr]) -> Expr:
    """Return one of the catalogue's texts as an expression, with its leaf in the place of each word."""
    expression, words = parsed(text)
    return substitute(expression, [leaves[word] for word in words])
