"""Which of the selected standard models take part in a fit, and their shares of the prior.

A model's share is its weight, divided by the sum of the weights of all that suit the data. So the shares sum to 1,
however many models there are.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import Expr, add, constant, mul, number, split, terms_of, variables_of
from skodesr._model.catalogue.entries import Entry
from skodesr._model.catalogue.families import Family, family_suits_data, family_tables, placed_family
from skodesr._model.catalogue.placing import PlacingContext, placements, suits_data
from skodesr._model.catalogue.scales import is_logarithm, states_logarithm
from skodesr._model.catalogue.selection import Selection
from skodesr._model.constraints import needed_operators
from skodesr._model.doses import misplaced_dose
from skodesr._model.model import Model
from skodesr._model.rules import Rule

# A family that would have more parts than this on the user's variables is not tried.
_MOST_PARTS = 64
# A table's columns are there for a reason, so a curve that uses only some keeps only this share of its weight.
_LEAVING_COLUMNS_OUT = 0.1
# The weight of a model of logarithms has the first factor if a column's name states one, and else the second.
_STATED_LOGARITHM = 10.0
_UNSTATED_LOGARITHM = 0.05
# Values between 0 and 1 are often no shares. So a curve of shares has this factor, unless the noise says that they are.
_UNSTATED_SHARE = 0.2


def with_shares(context: PlacingContext, selection: Selection, columns: Sequence[str]) -> PlacingContext:
    """Return the context with the share of each selected model that suits it. `columns` names the user's columns."""
    weights = {}
    for name, weight in selection.weights(columns).items():
        entry = selection.entry(name)
        if entry is None:
            if family_suits_data(family_tables()[name], context):
                weights[name] = weight
        elif _can_compete(entry, context):
            weights[name] = weight * _plausibility(entry, context, columns)
    total = sum(weights.values())
    return context._replace(shares={name: weight / total for name, weight in weights.items()})


def _plausibility(entry: Entry, context: PlacingContext, columns: Sequence[str]) -> float:
    """Return the factor on an entry's weight, for how usual it is as a model of such columns."""
    factor = 1.0
    if not entry.is_system and 0 < len(entry.arguments) < len(context.variables):
        factor *= _LEAVING_COLUMNS_OUT
    if any(map(is_logarithm, entry.scales.values())):
        factor *= _STATED_LOGARITHM if any(map(states_logarithm, columns)) else _UNSTATED_LOGARITHM
    if entry.proportion and not context.model.likelihoods[0].is_share:
        factor *= _UNSTATED_SHARE
    return factor


def _can_compete(entry: Entry, context: PlacingContext) -> bool:
    """Return whether an entry suits the data, and has an input if the runs are driven."""
    needs_input = bool(context.drivers or context.doses)
    return suits_data(entry, context) and (bool(entry.arguments) or not needs_input)


def has_misplaced_dose(model: Model, context: PlacingContext) -> bool:
    """Return whether a standard model takes one of the user's doses otherwise than as a plain factor."""
    doses = context.indices_in(model, context.doses)
    return any(misplaced_dose(equation, doses) is not None for equation in model.equations)


class Catalogue(NamedTuple):
    """The standard models of one fit, and what the user demands of them. All its models are in the user's units."""

    selection: Selection
    # Its `shares` name the models that take part.
    setting: PlacingContext
    # The operators that a model may use, or None if it may use all.
    operators: Collection[str] | None
    # The rule of each of the user's equations.
    rules: Sequence[Rule]

    def models(self, columns: Sequence[int] | None = None) -> list[Model]:
        """Return the allowed systems, or the allowed curves of a table's `columns`, which are all by default."""
        models = []
        for name in self.setting.shares:
            entry = self.selection.entry(name)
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
        for name in self.setting.shares:
            if self.selection.entry(name) is not None:
                continue
            family = placed_family(name, self.setting, _MOST_PARTS)
            if family is None:
                continue
            parts = [part for k, part in enumerate(family.parts) if self._admits(family.member([k]))]
            if parts:
                families.append(family._replace(parts=parts))
        return families

    def notes(self) -> Iterator[str]:
        """Yield what users should know of the choice of models."""
        if self.selection.lacks_field:
            yield (
                "No field was named. If you name yours, as in standard='chemistry', its standard models get more "
                "prior weight, and the constants get the names that are usual in that field."
            )
        own = [name for name, entry in self.selection.own.items() if entry.is_system == self.setting.timed]
        if own:
            selected = self.selection.weights()
            unsuited = [name for name in own if name in selected and not self._has_model(name)]
            if unsuited:
                yield (
                    "These of your own models were not tried, since they do not suit the columns or the other "
                    f"settings: {some_of(unsuited)}."
                )

    def _has_model(self, name: str) -> bool:
        if name not in self.setting.shares:
            return False
        alone = self._replace(setting=self.setting._replace(shares={name: 1.0}))
        return bool(alone.models())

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
