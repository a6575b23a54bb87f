"""A model of a population with values for all that it leaves open, and the edits that keep those in step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import System, constants_of, forms_of, split, terms_of, with_constants
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population
from skodesr._model.symmetries import Symmetries

Place = tuple[int, str, int]  # a part, or -1 for the named constants; a term's body; 0 for its coefficient


@dataclass(frozen=True, eq=False)
class Trial:
    """Its *parts* are the fillings and then the onsets. Its unknowns are the named constants and then theirs."""

    model: Model
    solution: Solution
    population: Population
    states: Array  # (steps + 1, states + effects, segments)
    rows: Array  # of the grid that they lie on
    level: float = 1.0  # the factor on the noise variance that the fit calls for
    misfit: float = np.inf
    deviances: Array | None = None

    def _replace(self, **changes: Any) -> Trial:
        return replace(self, **changes)

    @property
    def parts(self) -> System:
        return (*self.solution.fillings, *self.population.onsets)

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
        population = self.population
        effects = zip((population.loadings.T != 0).tolist(), population.additive.tolist(), strict=True)
        return (
            self.model,
            forms_of(self.parts),
            frozenset((*chosen, additive) for chosen, additive in effects),
        )

    def with_unknowns(self, unknowns: Array) -> Trial:
        values = iter(unknowns.tolist())
        constants = tuple(next(values) for _ in self.solution.constants)
        parts, n = tuple(with_constants(part, values) for part in self.parts), len(self.solution.fillings)
        return self._replace(
            solution=Solution(parts[:n], constants), population=self.population._replace(onsets=parts[n:])
        )

    def with_parts(self, parts: System, heirs: Mapping[Place, Place] | None = None) -> Trial:
        """A constant keeps its effects, and a new one gets those of the one that it is heir to.

        An effect on all terms of a filling reaches its new ones too.
        """
        n, old = len(self.solution.fillings), self.population.loadings
        population = self.population._replace(onsets=parts[n:])
        other = self._replace(solution=self.solution._replace(fillings=parts[:n]), population=population)
        loadings = np.zeros((len(other.places), old.shape[1]))
        for place, k in other.places.items() if old.shape[1] else ():
            if (
                source := self.places.get(place, self.places.get((heirs or {}).get(place, place)))
            ) is not None:
                loadings[k] = old[source]
            elif not place[2] and len(own := self.coefficients(place[0])) > 1:
                loadings[k] = old[own].all(axis=0)
        other = other._replace(population=population._replace(loadings=loadings))
        distinct = np.zeros(old.shape[1], bool)
        distinct[np.unique(loadings, axis=1, return_index=True)[1] if loadings.size else []] = True
        return other.with_effects(distinct & loadings.any(axis=0))

    def coefficients(self, part: int) -> list[int]:
        return [k for (index, _, inner), k in self.places.items() if index == part and not inner]

    def with_effects(self, kept: Array) -> Trial:
        if kept.all():
            return self
        rows = np.append(np.ones(len(self.population.centres), bool), kept)
        return self._replace(population=self.population.with_effects(kept), states=self.states[:, rows])

    def with_effect(self, loading: Array, spread: float, additive: bool = False) -> Trial:
        states = np.pad(self.states, ((0, 0), (0, 1), (0, 0)))
        return self._replace(population=self.population.with_effect(loading, spread, additive), states=states)

    def rescaled(self, symmetries: Symmetries, factors: Array, firsts: Array) -> Trial:
        """The same fit, with each arbitrary scale multiplied by a factor. `firsts` are the runs' first segments."""
        scales, n = (factors**symmetries.states).prod(axis=1), len(symmetries.states)
        states = self.states.copy()
        states[:, :n] *= scales[:, None]
        states[0][:n, firsts] += (self.population.lifts(self.model) * (1 - scales))[:, None]
        population = self.population._replace(scatter=self.population.scatter * np.abs(scales))
        moved = self._replace(states=states, population=population)
        return moved.with_unknowns(self.unknowns * (factors**symmetries.unknowns).prod(axis=1))
