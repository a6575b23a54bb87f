"""Which standard models the parameter `standard` asks for, and with what weights.

Each of its items gives some models a weight. A model that several items ask for has the highest of those.

    "all"     every model, with the weight that it has where no field is named
    a field   that field's models with their weights there, and the general ones, which count for less
    a name    that model, as a staple
    a file    the user's own entries, which are staples unless they state a weight
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import pandas as pd

from skodesr._data.arguments import listed
from skodesr._model.catalogue.entries import FIELDS, STAPLE, Entry, Weights, entries
from skodesr._model.catalogue.families import family_tables, family_text, is_of_systems
from skodesr._model.catalogue.files import read_entries
from skodesr._model.catalogue.machines import family_formula, machine_families
from skodesr._model.catalogue.scales import states_scale
from skodesr._model.model import Label
from skodesr._model.text import naming

# This is the type of the parameter `standard`.
Standard = Iterable[str | os.PathLike[str]] | str | os.PathLike[str] | None

_ALL = "all"
# Within a field, a general model adds this share of its weight. So a general staple is a special model of any field.
_GENERAL_IN_FIELD = 0.04
# A model of weight 0 has this weight if the names of the columns state its scales.
_WHEN_NAMED = 1.0
# Where no field is named, runs with doses are taken to come from this one.
_FIELD_OF_DOSES = "pharmacology"


def standard_models() -> pd.DataFrame:
    """List the standard models in the catalogue.

    The estimators' parameter ``standard`` takes the name of any of these models. ``known`` and ``guesses`` take the
    name of a curve or a system. :doc:`/docs/standard-models` shows the same list, with notes.

    Returns
    -------
    models : pandas.DataFrame
        One row for each model, with these columns:

        - ``name``: the name of the model.
        - ``kind``: ``"curve"`` for a formula of one or two columns, ``"system"`` for differential equations, or
          ``"family"`` for a set of terms from which the fit chooses.
        - ``formula``: the model as equation text.
        - ``reference``: the publication to which the model is credited.
        - ``fields``: the fields that use the model, separated by commas. The text begins with ``general`` if every
          field includes the model.
    """
    rows = []
    for name, entry in entries().items():
        rows.append((name, entry.kind, entry.text, entry.reference, _fields_text(entry.weights)))
    for name, table in family_tables().items():
        rows.append((name, "family", family_text(table), table["reference"], _fields_text(Weights.of(table))))
    for name, machine in machine_families().items():
        fields = ", ".join(["general"] * machine.get("general", False) + machine["fields"])
        rows.append((name, "family", family_formula(name), machine["reference"], fields))
    return pd.DataFrame(rows, columns=["name", "kind", "formula", "reference", "fields"])


def _fields_text(weights: Weights) -> str:
    general = ["general"] if weights.is_general else []
    return ", ".join([*general, *weights.by_field])


def reference_of(label: Label) -> str:
    """Return to whom a standard model is credited, or a blank."""
    if label.entry is not None:
        return label.entry.reference
    family, _, _ = label.name.partition(" ")
    return str({**family_tables(), **machine_families()}.get(family, {}).get("reference", ""))


def hint(name: str, further: Collection[str] = ()) -> str:
    """Return the end of a message about a name that is no standard model, with any names that are close to it."""
    where_to_look = "skodesr.standard_models() lists them."
    close = get_close_matches(
        name[:100].lower(), [*entries(), *family_tables(), *machine_families(), *further], n=3
    )
    if not close:
        return where_to_look
    return f"Did you mean {' or '.join(map(repr, close))}? {where_to_look}"


class Selection(NamedTuple):
    """What `standard` says, whatever the data are."""

    has_all: bool
    fields: Sequence[str]
    names: Sequence[str]
    own: Mapping[str, Entry]  # The entries of the user's files, by name.

    @classmethod
    def read(cls, standard: Any, timed: bool) -> "Selection":
        """Return the selection for runs if `timed`, and else for a table."""
        items = listed(standard)
        if not all(isinstance(item, str | os.PathLike) for item in items):
            raise ValueError(
                f"standard must be 'all', None, a field, a model's name, a TOML file or a list of those, "
                f"not {standard!r}."
            )
        paths = [os.fspath(item) for item in items if is_file(item)]
        words = [item for item in items if not is_file(item)]
        selection = cls(
            has_all=_ALL in words,
            fields=[word for word in words if word in FIELDS],
            names=[word for word in words if word != _ALL and word not in FIELDS],
            own=_own_entries(paths, timed),
        )
        for name in selection.names:
            selection._check_name(name, timed)
        return selection

    def _check_name(self, name: str, timed: bool) -> None:
        entry = self.entry(name)
        is_machine = name in machine_families()
        if entry is None and name not in family_tables() and not is_machine:
            raise ValueError(
                f"standard has {name[:80]!r}, which is no standard model. {hint(name, [*FIELDS, *self.own])} "
                f"The fields are {', '.join(FIELDS)}. The name of a file must end in .toml."
            )
        is_for_runs = is_machine or (
            is_of_systems(family_tables()[name]) if entry is None else entry.is_system
        )
        # A curve may be named for runs, since it can be a rate law there.
        if is_for_runs and not timed:
            raise ValueError(
                f"standard has {name!r}, which is a differential equation for runs over time. "
                "Use it with MIORegressor."
            )

    def entry(self, name: str) -> Entry | None:
        """Return the curve or system of that name, whether or not it is selected."""
        return self.own.get(name) or entries().get(name)

    def machines(self) -> list[str]:
        """Return the selected families of machines."""
        return [
            name
            for name, table in machine_families().items()
            if self.has_all
            or name in self.names
            or any(table.get("general") or field in table["fields"] for field in self.fields)
        ]

    def for_doses(self) -> "Selection":
        """Return the selection for runs with doses, which tell the field if the user has not."""
        if self.lacks_field:
            return self._replace(fields=[_FIELD_OF_DOSES])
        return self

    @property
    def lacks_field(self) -> bool:
        return self.has_all and not self.fields

    def weights(self, columns: Sequence[str] = ()) -> dict[str, float]:
        """Return the weight of each selected model and family, by name. `columns` names the user's columns."""
        selected = {}
        for name, weights in _weights_in_catalogue():
            in_fields = (_weight_in_field(weights, field) for field in self.fields)
            selected[name] = max([weights.without_field if self.has_all else 0.0, *in_fields])
        for name, entry in entries().items():
            is_of_field = not set(entry.weights.by_field).isdisjoint(self.fields)
            if entry.when_named and (self.has_all or is_of_field) and _has_named_scales(entry, columns):
                selected[name] = max(selected[name], _WHEN_NAMED)
        for name, entry in self.own.items():
            in_fields = (weight for field, weight in entry.weights.by_field.items() if field in self.fields)
            selected[name] = max(in_fields, default=entry.weights.without_field)
        selected.update({name: STAPLE for name in self.names if name not in machine_families()})
        return {name: weight for name, weight in selected.items() if weight > 0}


def is_file(item: Any) -> bool:
    """Return whether an item of `standard` is the path of a file."""
    return isinstance(item, os.PathLike) or item.lower().endswith(".toml")


def _own_entries(paths: Sequence[str], timed: bool) -> dict[str, Entry]:
    """Return the entries of the user's files. No two may have one name."""
    own: dict[str, Entry] = {}
    for path in dict.fromkeys(paths):
        with naming(f"standard: {path}"):
            of_file = read_entries(path)
            for name in of_file:
                if name in own:
                    raise ValueError(
                        f"an earlier file also has a model called [{name}]. Rename one of the two."
                    )
            if not timed and all(entry.is_system for entry in of_file.values()):
                raise ValueError(
                    "the file holds only models of runs over time, which need MIORegressor, and no curve for a table."
                )
        own |= of_file
    return own


def _weights_in_catalogue() -> Iterator[tuple[str, Weights]]:
    for name, entry in entries().items():
        yield name, entry.weights
    for name, table in family_tables().items():
        yield name, Weights.of(table)


def _weight_in_field(weights: Weights, field: str) -> float:
    as_general = _GENERAL_IN_FIELD * weights.without_field if weights.is_general else 0.0
    return weights.by_field.get(field, 0.0) + as_general


def _has_named_scales(entry: Entry, columns: Sequence[str]) -> bool:
    """Return whether each scale that an entry needs is stated by the name of some column."""
    return all(any(states_scale(name, scale) for name in columns) for scale in entry.scales.values())
