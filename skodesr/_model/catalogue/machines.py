"""The catalogue's families of driven machines, from machines.toml. A *machine* is a family, an order and some parts.

The plant's output is `x`, and `u` drives it. A family has these keys:

orders      the equations at each order. The last is the one that the input enters.
usual       the parts with which a search begins.
implied     the parts that a title names only where they are missing.
levels      whether its states are levels, which are positive and begin near the output.
fields, general, reference      as for other entries.

A part has one of the first four of these:

adds        terms for some states, or for the `last`.
lag         the constant by which the input acts late.
input       a static curve, which takes the place of u.
output      a static curve of x, which is what is measured.
folds       whether that curve hides so much that the plant must be identified through it.
family, least_order, most_order     where it may stand.

Both may have `first`, with the first value of each constant as text over the quantities that a search measures, and
`positive`, with the constants that cannot be negative. Those that are `fast` are rates that may seem infinite, and stay
below the record's own.
"""

import math
import re
import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from skodesr._expressions.parsing import RESERVED
from skodesr._expressions.symbolic import quoted
from skodesr._model.constants import Constant
from skodesr._model.definitions import with_definitions
from skodesr._model.model import Label, Model
from skodesr._model.text import Names

OUTPUT = "x"
INPUT = "u"
_DRIVE = "drive"  # This definition stands for the input after its curve, or for a sum of several inputs.
_WORD = re.compile(r"[A-Za-z_]\w*")


@cache
def _tables() -> dict[str, Any]:
    return tomllib.loads(files(__package__).joinpath("machines.toml").read_text("utf-8"))


def machine_families() -> Mapping[str, Mapping[str, Any]]:
    return dict(_tables()["families"])


def machine_parts() -> Mapping[str, Mapping[str, Any]]:
    return dict(_tables()["parts"])


def family_formula(name: str) -> str:
    """Return a family's equations at order 2, and the names of its parts, for the list of standard models."""
    orders = machine_families()[name]["orders"]
    equations = "; ".join(f"{state}' = {text}" for state, text in orders[1].items())
    parts = [part for part, table in machine_parts().items() if table.get("family", name) == name]
    return f"{equations}; with 1 to {len(orders)} states, and any of {', '.join(parts)}"


class Machine(NamedTuple):
    family: str
    order: int
    parts: frozenset[str]

    @property
    def states(self) -> list[str]:
        return list(machine_families()[self.family]["orders"][self.order - 1])

    @property
    def tables(self) -> list[Mapping[str, Any]]:
        """The table of the family, and then those of the parts in the catalogue's order."""
        return [
            machine_families()[self.family],
            *(table for name, table in machine_parts().items() if name in self.parts),
        ]

    def curve(self, side: str) -> str | None:
        """Return the text of the static curve at the "input" or the "output", or of the "lag", if there is one."""
        return next((table[side] for table in self.tables if side in table), None)

    def admits(self, part: str) -> bool:
        table = machine_parts()[part]
        is_of_order = table.get("least_order", 1) <= self.order <= table.get("most_order", math.inf)
        return table.get("family", self.family) == self.family and is_of_order

    def toggled(self, part: str) -> "Machine":
        """Return the machine without that part, or with it. A curve takes the place of another on its side."""
        if part in self.parts:
            return self._replace(parts=self.parts - {part})
        sides = {"input", "output"} & machine_parts()[part].keys()
        kept = {name for name in self.parts if sides.isdisjoint(machine_parts()[name])}
        return self._replace(parts=frozenset({*kept, part}))

    def of_order(self, order: int) -> list["Machine"]:
        """Return the machine at another order with the parts that it may keep, and also with the implied ones."""
        other = self._replace(order=order)
        kept = frozenset(filter(other.admits, self.parts))
        implied = self.tables[0].get("implied", ())
        return [other._replace(parts=parts) for parts in dict.fromkeys([kept, kept.union(implied)])]

    @property
    def equations(self) -> dict[str, str]:
        """The text of each state's rate, in the catalogue's words."""
        equations = dict(machine_families()[self.family]["orders"][self.order - 1])
        for table in self.tables:
            for state, term in table.get("adds", {}).items():
                joined = f" - {term[1:]}" if term.startswith("-") else f" + {term}"
                equations[self.states[-1] if state == "last" else state] += joined
        return equations

    @property
    def title(self) -> str:
        implied = self.tables[0].get("implied", ())
        words = [f"{self.family} of order {self.order}"]
        words += [f"without {name}" for name in implied if name not in self.parts]
        words += [f"+ {name}" for name in machine_parts() if name in self.parts and name not in implied]
        return " ".join(words)


class Placed(NamedTuple):
    """A machine as a model of the user's columns."""

    model: Model
    states: dict[str, int]  # The index of each of the catalogue's states.
    words: list[str]  # The catalogue's word for each of the model's constants.


def gain_word(k: int) -> str:
    """Return the word for the gain of a further driver, relative to the first."""
    return f"g{k + 1}"


def placed(
    machine: Machine, base: Model, variables: Sequence[str], drivers: Sequence[int], fastest: float
) -> Placed:
    """Return a machine in the place of the user's `base` model, which has one measured column and perhaps its velocity.

    `drivers` are the indices among the `variables` of the inputs that act, and `fastest` is the rate of sampling.
    """
    n_given = len(base.equations)
    taken = set(variables)

    def unique(word: str) -> str:
        while word in taken:
            word += "_"
        taken.add(word)
        return word

    curve = machine.curve("output")
    roles = machine.states if curve else machine.states[n_given:]
    words = {} if curve else dict(zip(machine.states, variables[:n_given], strict=False))
    words |= {role: unique(role) for role in roles}
    hidden = [words[role] for role in roles]
    all_variables = [*variables[:n_given], *hidden, *variables[n_given:]]

    inputs = {f"{INPUT}{k}": variables[driver] for k, driver in enumerate(drivers)}
    drive = " + ".join([f"{INPUT}0", *(f"{gain_word(k)}*{INPUT}{k}" for k in range(1, len(drivers)))])
    drive = _WORD.sub(lambda word: drive if word[0] == INPUT else word[0], machine.curve("input") or INPUT)
    has_drive = drive not in inputs
    words |= inputs | {INPUT: unique(_DRIVE) if has_drive else inputs[drive]}

    texts = [*([curve] if curve else []), *machine.equations.values()]
    lag = machine.curve("lag")
    found = dict.fromkeys(word for text in (*texts, drive, lag or "") for word in _WORD.findall(text))
    constant_words = [word for word in found if word not in words and word not in RESERVED]
    words |= {word: unique(word) for word in constant_words}
    positive = {word for table in machine.tables for word in table.get("positive", ())}
    fast = {word for table in machine.tables for word in table.get("fast", ())}
    constants = tuple(
        Constant(
            words[word], 0.0 if word in positive else -math.inf, high=fastest if word in fast else math.inf
        )
        for word in constant_words
    )

    def renamed(text: str) -> str:
        return _WORD.sub(lambda word: quoted(words[word[0]]) if word[0] in words else word[0], text)

    definitions = {words[INPUT]: renamed(drive)} if has_drive else {}
    names = with_definitions(Names(all_variables, constants), definitions)
    texts = list(map(renamed, texts))
    model = Model(
        equations=tuple(map(names.read, texts)),
        likelihoods=base.likelihoods,
        constants=constants,
        starts={0: 0.0} if curve else {},
        outputs=(0,) if curve else (),
        lags={driver - n_given: names.read(renamed(lag)) for driver in drivers} if lag else {},
        label=Label(
            machine.title,
            texts=tuple(texts),
            hidden=tuple(hidden),
            roles=tuple(roles),
            definitions=definitions,
        ),
    )
    return Placed(
        model, {state: all_variables.index(words[state]) for state in machine.states}, constant_words
    )
