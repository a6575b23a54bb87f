"""A model with values for all that it leaves open, and the edits that keep those in step.

A `Fit` is the start of every fit and its result. A plain ODE is a population without effects, and a table's group is
a run without time: one node, no states, and its effects.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import (
    Expr,
    System,
    constant,
    constants_of,
    forms_of,
    split,
    terms_of,
    with_constants,
)
from skodesr._model.dynamics import Dynamics
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population
from skodesr._model.symmetries import Symmetries

EXACT = 1e-12  # A fit that leaves a smaller fraction of the variance unexplained has no noise to weigh.

# A place names an unknown in a way that outlasts edits of other terms. It holds the index of a part, the form of a
# term's body, and a position in that term: 0 for its coefficient, and from 1 for the constants in its body.
# The place of the named constant k is (-1, "", k).
Place = tuple[int, str, int]


def _empty() -> Array:
    return np.zeros(0)


@dataclass(frozen=True, eq=False)
class Fit:
    """A model with the values of its unknowns, and how well they fit.

    Its *parts* are the fillings of the holes, followed by the start formulas that were found. Its *unknowns* are the
    named constants, followed by the constants of each part from left to right.
    """

    model: Model
    solution: Solution
    population: Population
    # The shape is (nodes, states + effects, segments or groups). The array is empty where the data suggest them.
    states: Array = field(default_factory=_empty)
    rows: Array = field(default_factory=_empty)  # The states lie on these rows of the grid.
    level: float = 1.0  # The fit calls for this factor on the noise variance.
    misfit: float = np.inf  # This is minus the log of the marginal likelihood, up to a constant.
    deviances: Array = field(default_factory=_empty)  # Each measured column has one.
    # These are the deviances as fractions of those that each column's mean would leave.
    unexplained: Array = field(default_factory=_empty)
    means: Array = field(default_factory=_empty)  # For a table, these are the fitted values, (targets, rows).
    # These are the named constants at other optima that its starts led to.
    alternatives: tuple[Array, ...] = ()

    def _replace(self, **changes: Any) -> Fit:
        """Return a changed copy, like `dataclasses.replace`, but quickly enough for a search that makes millions."""
        attributes = vars(self)
        # Only the fields are copied, since a cached property may not hold for the copy.
        fields = {name: attributes[name] for name in self.__dataclass_fields__}
        other = object.__new__(Fit)
        vars(other).update(fields, **changes)
        return other

    def unfitted(self) -> Fit:
        """Return the fit as a start for a problem with other weights.

        Its states are kept only if the data cannot suggest them.
        """
        states = self.states
        if self.population.is_flat:
            states = _empty()
        return self._replace(level=1.0, misfit=np.inf, states=states)

    @property
    def fillings(self) -> System:
        """The expression in each of the model's holes."""
        return self.solution.fillings

    @cached_property
    def system(self) -> System:
        """The equations with the typical constants, as `Model.assembled` gives them."""
        system, _ = self.model.assembled(self.solution)
        return system

    @cached_property
    def written_out(self) -> System:
        """The equations as plain formulas, with a free constant in the place of each named one."""
        constants = [constant(value) for value in self.solution.constants]
        return self.model.written_out(self.fillings, constants)

    @property
    def rates(self) -> System:
        """The `system`, with 0 in the place of each output."""
        return Dynamics(self.system, self.model.outputs).rates

    @cached_property
    def dynamics(self) -> tuple[Dynamics, Array]:
        """The system of any one run, with its effects; and which unknown each of its constants is."""
        return self.population.dynamics(self.model, self.solution)

    @property
    def parts(self) -> System:
        """The fillings, followed by the start formulas that were found."""
        return (*self.solution.fillings, *self.population.start_formulas)

    @property
    def unknowns(self) -> Array:
        """The values of the named constants, followed by those of each part's constants."""
        values = list(self.solution.constants)
        for part in self.parts:
            values.extend(constants_of(part))
        return np.array(values)

    @cached_property
    def places(self) -> dict[Place, int]:
        """The index of each unknown, by its `Place`."""
        places: dict[Place, int] = {}
        for k in range(len(self.solution.constants)):
            places[-1, "", k] = k
        for index, part in enumerate(self.parts):
            for term in terms_of(part):
                coefficient, body = split(term)
                # Terms of one part that have the same form are told apart by primes.
                form = body.form
                while (index, form, 0) in places or (index, form, 1) in places:
                    form += "'"
                first = 1 - coefficient.n_constants
                for position in range(first, 1 + body.n_constants):
                    places[index, form, position] = len(places)
        return places

    @cached_property
    def key(self) -> tuple[object, ...]:
        """A key that is equal for fits that differ in their values alone, whatever the order of their effects."""
        population = self.population
        effects = None
        if len(population.additive):
            # An effect is described by the unknowns that it acts on, and by whether it is added to them.
            descriptions = np.vstack([population.loadings != 0, population.additive]).T
            effects = frozenset(tuple(description) for description in descriptions.tolist())
        return self.model.key, forms_of(self.parts), effects

    def coefficients(self, part: int) -> list[int]:
        """Return the indices of the unknowns that are coefficients of a part's terms."""
        indices = []
        for (index, _, position), k in self.places.items():
            if index == part and position == 0:
                indices.append(k)
        return indices

    def with_unknowns(self, unknowns: Array) -> Fit:
        """Return the fit with other values of its unknowns."""
        values = iter(unknowns.tolist())
        constants = tuple(next(values) for _ in self.solution.constants)
        parts = tuple(with_constants(part, values) for part in self.parts)
        n_fillings = len(self.solution.fillings)
        return self._replace(
            solution=Solution(parts[:n_fillings], constants),
            population=self.population._replace(start_formulas=parts[n_fillings:]),
        )

    def with_filling(self, index: int, filling: Expr) -> Fit:
        """Return the fit with another filling in one hole."""
        return self.with_fillings(self.solution.with_filling(index, filling).fillings)

    def with_fillings(self, fillings: System) -> Fit:
        """Return the fit with other fillings in all its holes."""
        return self.with_parts((*fillings, *self.population.start_formulas))

    def with_parts(self, parts: System, heirs: Mapping[Place, Place] | None = None) -> Fit:
        """Return the fit with other parts, and with the effects that carry over to their constants.

        `heirs` maps the place of a new constant to that of an old one, whose effects it is to get.
        """
        n_fillings = len(self.solution.fillings)
        n_unknowns = len(self.solution.constants) + sum(part.n_constants for part in parts)
        n_effects = self.population.loadings.shape[1]
        loadings = np.zeros((n_unknowns, n_effects))
        other = self._replace(
            solution=self.solution._replace(fillings=parts[:n_fillings]),
            population=self.population._replace(start_formulas=parts[n_fillings:], loadings=loadings),
        )
        if not n_effects:
            return other
        # The places of the new unknowns are known only once `other` exists, so its loadings are filled in afterwards.
        for place, k in other.places.items():
            loadings[k] = self._inherited_loadings(place, heirs or {})
        return other.with_effects(_distinct_effects(loadings))

    def _inherited_loadings(self, place: Place, heirs: Mapping[Place, Place]) -> Array:
        """Return how strongly each of this fit's effects acts on the unknown at a `place` of an edited fit.

        A constant keeps its effects, and a new one gets those of the one that it is heir to. An effect on the
        coefficients of all terms of a part reaches those of its new terms too.
        """
        loadings = self.population.loadings
        if place in self.places:
            return loadings[self.places[place]]
        if place in heirs and heirs[place] in self.places:
            return loadings[self.places[heirs[place]]]
        part, _, position = place
        if position == 0:
            coefficients = self.coefficients(part)
            if len(coefficients) > 1:
                return np.asarray(loadings[coefficients].all(axis=0))
        return np.zeros(loadings.shape[1])

    def with_effects(self, kept: Array) -> Fit:
        """Return the fit with only those of its effects that are marked as `kept`."""
        if kept.all():
            return self
        every_state = np.ones(len(self.population.centres), bool)
        states = self.states[:, np.append(every_state, kept)]
        return self._replace(population=self.population.with_effects(kept), states=states)

    def with_effect(self, loading: Array, spread: float, additive: bool = False) -> Fit:
        """Return the fit with one more effect, which is zero in every run. `loading` is its weight on each unknown."""
        population = self.population.with_effect(loading, spread, additive)
        states = np.pad(self.states, ((0, 0), (0, 1), (0, 0)))
        return self._replace(population=population, states=states)

    def rescaled(self, symmetries: Symmetries, factors: Array) -> Fit:
        """Return an equivalent fit, in which each arbitrary scale is multiplied by one of the `factors`."""
        state_factors = (factors**symmetries.states).prod(axis=1)
        unknown_factors = (factors**symmetries.unknowns).prod(axis=1)
        states = self.states.copy()
        states[:, : len(state_factors)] *= state_factors[:, None]
        scatter = self.population.scatter * np.abs(state_factors)
        moved = self._replace(states=states, population=self.population._replace(scatter=scatter))
        return moved.with_unknowns(self.unknowns * unknown_factors)


def _distinct_effects(loadings: Array) -> Array:
    """Return a mask of the effects that act on some unknown, and do not repeat an earlier effect."""
    is_first = np.zeros(loadings.shape[1], bool)
    if loadings.size:
        _, firsts = np.unique(loadings, axis=1, return_index=True)
        is_first[firsts] = True
    return is_first & loadings.any(axis=0)
