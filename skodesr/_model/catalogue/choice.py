"""Which standard models take part in a fit: those that `standard` names, and that all other settings allow."""

import math
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.arguments import listed
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import Expr, add, constant, mul, number, split, terms_of, variables_of
from skodesr._model.catalogue.entries import Entry, entries, is_all
from skodesr._model.catalogue.families import Family, family_fields, family_text, is_of_systems, placed_family
from skodesr._model.catalogue.placing import PlacingContext, placements
from skodesr._model.catalogue.scales import states_scale
from skodesr._model.constraints import needed_operators
from skodesr._model.doses import misplaced_dose
from skodesr._model.model import Model
from skodesr._model.rules import Rule

# A family that would have more parts than this on the user's variables is not tried.
_MOST_PARTS = 64


def standard_models() -> pd.DataFrame:
    """The catalogue of standard models: each one's `name`, `kind`, `formula` and `reference`.

    The kinds are "curve", "system" and "family". `standard` takes any of these names, and `known` and `guesses`
    those of curves and systems.
    """
    rows = []
    for name, entry in entries().items():
        rows.append((name, entry.kind, entry.text, entry.reference))
    for name, fields in family_fields().items():
        rows.append((name, "family", family_text(fields), fields["reference"]))
    return pd.DataFrame(rows, columns=["name", "kind", "formula", "reference"])


def reference_of(name: str) -> str:
    """Return the reference of a standard model or family, or a blank for a name that the catalogue does not have."""
    if name in entries():
        return entries()[name].reference
    if name in family_fields():
        return str(family_fields()[name]["reference"])
    return ""


def hint(name: str) -> str:
    """Return the end of a message about a name that is no standard model, with any names that are close to it."""
    where_to_look = "skodesr.standard_models() lists them."
    close = get_close_matches(name[:100].lower(), [*entries(), *family_fields()], n=3)
    if not close:
        return where_to_look
    return f"Did you mean {' or '.join(map(repr, close))}? {where_to_look}"


def checked_names(standard: Any, timed: bool, columns: Sequence[str] = ()) -> list[str]:
    """Return the names of the models and families that `standard` asks for. `columns` names the user's columns."""
    if is_all(standard):
        return _default_names(timed, columns)
    names = listed(standard)
    for name in names:
        if not isinstance(name, str):
            raise ValueError(f"standard must be 'all', None or a list of names, not {standard!r}.")
        if name not in entries() and name not in family_fields():
            raise ValueError(f"standard has {name!r}, which is no standard model. {hint(name)}")
        # A curve may be named for runs, since it can be a rate law there.
        if _is_for_runs(name) and not timed:
            raise ValueError(f"standard has {name!r}, which is a model of runs over time.")
    return list(dict.fromkeys(names))


def _is_for_runs(name: str) -> bool:
    """Return whether a name of the catalogue is that of a system, or of a family of systems."""
    if name in family_fields():
        return is_of_systems(family_fields()[name])
    return entries()[name].is_system


def _default_names(timed: bool, columns: Sequence[str]) -> list[str]:
    """Return the names of the models and families that a search tries without being asked."""
    names = [name for name, entry in entries().items() if _is_searched(entry, columns)]
    names += family_fields()
    return [name for name in names if _is_for_runs(name) == timed]


def _is_searched(entry: Entry, columns: Sequence[str]) -> bool:
    """Return whether an entry has a prior weight, or gains one because the names of `columns` state its scales."""
    if not entry.when_named:
        return entry.weight > 0
    needed = set(entry.scales.values())
    stated: set[str] = set()
    for name in columns:
        stated.update([scale for scale in needed if states_scale(name, scale)])
    return stated == needed


def has_misplaced_dose(model: Model, context: PlacingContext) -> bool:
    """Return whether a standard model takes one of the user's doses otherwise than as a plain factor."""
    doses = context.indices_in(model, context.doses)
    return any(misplaced_dose(equation, doses) is not None for equation in model.equations)


class Catalogue(NamedTuple):
    """The standard models of one fit, and what the user demands of them. All its models are in the user's units."""

    names: Sequence[str]
    setting: PlacingContext
    # The operators that a model may use, or None if it may use all.
    operators: Collection[str] | None
    # The rule of each of the user's equations.
    rules: Sequence[Rule]

    def models(self, columns: Sequence[int] | None = None) -> list[Model]:
        """Return the allowed systems, or the allowed curves of a table's `columns`, which are all by default."""
        models = []
        for name in self.names:
            entry = entries().get(name)
            if entry is None or self._would_measure_compartment(entry):
                continue
            placed = placements(entry, self.setting, columns)
            models += [model for model in placed if self.allows(model)]
        return models

    def _would_measure_compartment(self, entry: Entry) -> bool:
        """Return whether a measured column would have to be one of the compartments behind the entry's input.

        Those hold amounts in the unit of the input, so a search takes no measured column for one.
        """
        if not entry.arguments:
            return False
        measured = list(entry.formulas)[: self.setting.n_measured]
        return any(state in entry.starts for state in measured)

    def families(self) -> list[Family]:
        """Return the families that suit the data, without the parts that no member may hold."""
        families = []
        for name in self.names:
            if name in entries():
                continue
            family = placed_family(name, self.setting, _MOST_PARTS)
            if family is None:
                continue
            parts = [part for k, part in enumerate(family.parts) if self._admits(family.member([k]))]
            if parts:
                families.append(family._replace(parts=parts))
        return families

    def allows(self, model: Model) -> bool:
        """Return whether a model may take part. It must use every dose, and one of the inputs that drive the runs."""
        used: set[int] = set()
        for equation in model.equations:
            used |= variables_of(equation)
        doses = self.setting.indices_in(model, self.setting.doses)
        if not doses <= used:
            return False
        drivers = self.setting.indices_in(model, self.setting.drivers)
        if drivers and drivers.isdisjoint(used):
            return False
        return self._admits(model) and self.obeys(model)

    def obeys(self, model: Model, values: Sequence[float] | None = None) -> bool:
        """Return whether a model keeps `require` and `forbid`, as it is written or multiplied out.

        Required signs are checked only if the `values` of its constants are given.
        """
        for rule, equation in self._rules_with_equations(model, values):
            spellings = [spelling for spelling in (equation, expand(equation)) if rule.allows(spelling)]
            if values is not None:
                spellings = [spelling for spelling in spellings if rule.signed(spelling)]
            if not spellings:
                return False
        return True

    def _admits(self, model: Model) -> bool:
        """Return whether a model holds nothing that is ruled out. It may still lack something that is required."""
        if self.operators is not None:
            for equation in model.equations:
                if not needed_operators(equation) <= set(self.operators):
                    return False
        if has_misplaced_dose(model, self.setting):
            return False
        laws = self.setting.model.laws
        if laws is not None and not all(_is_conserved(weights, model) for weights in laws):
            return False
        return not any(rule.bans(equation) for rule, equation in self._rules_with_equations(model, None))

    def _rules_with_equations(self, model: Model, values: Sequence[float] | None) -> list[tuple[Rule, Expr]]:
        """Return each rule in the model's variables, with the equation that it governs.

        The rules lack `max_size`, which is checked on the answers. If they allow everything, the list is empty.
        """
        rules = [rule._replace(largest=math.inf) for rule in self.rules]
        if all(rule == Rule() for rule in rules):
            return []
        if not values:
            # These arbitrary values differ from each other, so that no terms cancel by chance.
            values = [1.1 + 0.13 * k for k in range(len(model.constants))]
        equations = model.written_out((), [constant(value) for value in values])

        users_model = self.setting.model
        n_leading = len(users_model.velocities)
        n_added = len(model.equations) - len(users_model.equations)
        widened = [rule.widened(self.setting.n_states, n_added) for rule in rules]
        return list(zip(widened, equations[n_leading:], strict=False))


def _is_conserved(weights: Array, model: Model) -> bool:
    """Return whether the weighted sum of a model's rates cancels, whatever its constants are."""
    weighted_rates = []
    for weight, rate in zip(weights, model.equations, strict=False):
        weighted_rates.append(mul(number(weight), rate))
    tolerance = 1e-9 * np.abs(weights).max()
    for term in terms_of(expand(add(*weighted_rates))):
        coefficient, _ = split(term)
        if not abs(coefficient.value) < tolerance:
            return False
    return True
