"""A model with values for all that it leaves open, and the edits that keep those in step.

It is the start of every fit and its result. A plain ODE is a population without effects, and a table's group is a
run without time: one node, no states, and its effects.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import Expr, System, constants_of, forms_of, split, terms_of, with_constants
from skodesr._model.dynamics import Dynamics
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population
from skodesr._model.symmetries import Symmetries

EXACT = 1e-12  # of the variance: a fit that leaves less has no noise to weigh
Place = tuple[int, str, int]  # a part, or -1 for the named constants; a term's body; 0 for its coefficient


def _none() -> Array:
    return np.zeros(0)


@dataclass(frozen=True, eq=False)
class Fit:
    """Its *parts* are the fillings and the found start formulas. Its unknowns are the named constants and theirs."""

    model: Model
    solution: Solution
    population: Population
    # (nodes, states + effects, segments or groups); none where the data suggest them.
    states: Array = field(default_factory=_none)
    rows: Array = field(default_factory=_none)  # of the grid that they lie on
    level: float = 1.0  # the factor on the noise variance that the fit calls for
    misfit: float = np.inf  # minus the log of the marginal likelihood, up to a constant
    deviances: Array = field(default_factory=_none)  # (columns,)
    unexplained: Array = field(default_factory=_none)  # those over what each column's mean would leave
    means: Array = field(default_factory=_none)  # for a table: (targets, rows)
    alternatives: tuple[Array, ...] = ()  # the named constants at other optima that its first values led to

    def _replace(self, **changes: Any) -> Fit:
        """Like `dataclasses.replace`, but quick enough for a search that makes millions."""
        other = object.__new__(Fit)
        vars(other).update({name: vars(self)[name] for name in self.__dataclass_fields__}, **changes)
        return other

    def unfitted(self) -> Fit:
        """As a start in a problem with other weights. Its states are kept only if the data cannot suggest them."""
        states = _none() if self.population.is_flat else self.states
        return self._replace(level=1.0, misfit=np.inf, states=states)

    @property
    def fillings(self) -> System:
        return self.solution.fillings

    @cached_property
    def system(self) -> System:
        """With the typical constants, as `Model.assembled` gives it."""
        return self.model.assembled(self.solution)[0]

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
        return (*self.solution.fillings, *self.population.start_formulas)

    @property
    def unknowns(self) -> Array:
        return np.array([*self.solution.constants, *(c for part in self.parts for c in constants_of(part))])

    @cached_property
    def places(self) -> dict[Place, int]:
        """The number of each unknown, under a name that outlasts edits of other terms."""
        places: dict[Place, int] = {(-1, "", k): k for k in range(len(self.solution.constants))}
        for index, part in enumerate(self.parts):
            for coefficient, body in map(split, terms_of(part)):
                form = body.form
                while (index, form, 0) in places or (index, form, 1) in places:
                    form += "'"
                for k in range(1 - coefficient.n_constants, 1 + body.n_constants):
                    places[index, form, k] = len(places)
        return places

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for trials that differ in their values alone."""
        loadings, additive = self.population.loadings, self.population.additive
        effects = (
            frozenset(map(tuple, np.vstack([loadings != 0, additive]).T.tolist())) if len(additive) else None
        )
        return self.model.key, forms_of(self.parts), effects

    def with_fillings(self, fillings: System) -> Fit:
        return self.with_parts((*fillings, *self.population.start_formulas))

    def with_filling(self, index: int, filling: Expr) -> Fit:
        return self.with_fillings(self.solution.with_filling(index, filling).fillings)

    def with_unknowns(self, unknowns: Array) -> Fit:
        values = iter(unknowns.tolist())
        constants = tuple(next(values) for _ in self.solution.constants)
        parts, n = tuple(with_constants(part, values) for part in self.parts), len(self.solution.fillings)
        return self._replace(
            solution=Solution(parts[:n], constants),
            population=self.population._replace(start_formulas=parts[n:]),
        )

    def with_parts(self, parts: System, heirs: Mapping[Place, Place] | None = None) -> Fit:
        """A constant keeps its effects, and a new one gets those of the one that it is heir to.

        An effect on all terms of a filling reaches its new ones too.
        """
        n, old = len(self.solution.fillings), self.population.loadings
        count = len(self.solution.constants) + sum(part.n_constants for part in parts)
        loadings = np.zeros((count, old.shape[1]))
        population = self.population._replace(start_formulas=parts[n:], loadings=loadings)
        other = self._replace(solution=self.solution._replace(fillings=parts[:n]), population=population)
        if not old.shape[1]:
            return other
        for place, k in other.places.items():
            source = self.places.get(place, self.places.get((heirs or {}).get(place, place)))
            if source is not None:
                loadings[k] = old[source]
            elif not place[2] and len(own := self.coefficients(place[0])) > 1:
                loadings[k] = old[own].all(axis=0)
        distinct = np.zeros(old.shape[1], bool)
        distinct[np.unique(loadings, axis=1, return_index=True)[1] if loadings.size else []] = True
        return other.with_effects(distinct & loadings.any(axis=0))

    def coefficients(self, part: int) -> list[int]:
        return [k for (index, _, inner), k in self.places.items() if index == part and not inner]

    def with_effects(self, kept: Array) -> Fit:
        if kept.all():
            return self
        rows = np.append(np.ones(len(self.population.centres), bool), kept)
        return self._replace(population=self.population.with_effects(kept), states=self.states[:, rows])

    def with_effect(self, loading: Array, spread: float, additive: bool = False) -> Fit:
        states = np.pad(self.states, ((0, 0), (0, 1), (0, 0)))
        return self._replace(population=self.population.with_effect(loading, spread, additive), states=states)

    def rescaled(self, symmetries: Symmetries, factors: Array) -> Fit:
        """The same fit, with each arbitrary scale multiplied by a factor."""
        scales, n = (factors**symmetries.states).prod(axis=1), len(symmetries.states)
        states = self.states.copy()
        states[:, :n] *= scales[:, None]
        population = self.population._replace(scatter=self.population.scatter * np.abs(scales))
        moved = self._replace(states=states, population=population)
        return moved.with_unknowns(self.unknowns * (factors**symmetries.unknowns).prod(axis=1))
