"""The terms that a filling or an formula may gain."""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.operators import LOG, SIN
from skodesr._expressions.tree import ONE, Expr, add, call, constant, mul, number, power, variable
from skodesr._fitting.empty_starts import drug_columns
from skodesr._model.model import Model


class Roles(NamedTuple):
    """A model's variables, by what they may do in a rate."""

    measured: list[int]  # states that change
    unmeasured: list[int]
    inputs: list[int]  # that change within a run
    covariates: list[int]  # states and inputs that differ between runs only
    doses: list[int]
    drugs: list[int]  # measured states that are empty before a dose
    supplies: Sequence[
        int
    ] = ()  # inputs that are switched on and off, where every measured state starts empty

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "Roles":
        m, n = data.n_measured, len(model.equations)
        columns = np.hstack([data.measured, data.u])
        lowest, highest = (f.reduceat(columns, data.bounds[:-1]) for f in (np.fmin, np.fmax))
        counts = np.add.reduceat(np.isfinite(columns), data.bounds[:-1], dtype=int)
        steady = np.asarray(~(lowest < highest).any(axis=0) & (counts > 1).any(axis=0))
        differs = np.nanmin(lowest, axis=0) < np.nanmax(highest, axis=0)
        drugs = [i for i, empty in enumerate(drug_columns(data)) if empty and i not in model.outputs]
        roles = cls([], list(range(m, n)), [], [], model.dose_variables, drugs)
        for k in range(columns.shape[1]):
            if (index := k if k < m else k + n - m) in (*roles.doses, *model.outputs):
                continue
            if not steady[k]:
                (roles.measured if k < m else roles.inputs).append(index)
            elif differs[k]:
                roles.covariates.append(index)
        if all(model.starts.get(i) == 0 and i not in model.start_formulas for i in roles.measured):
            return roles._replace(supplies=[k for k in roles.inputs if data.u[:, k - n].min() == 0])
        return roles

    @property
    def states(self) -> list[int]:
        return self.measured + self.unmeasured


def rate_bodies(roles: Roles, state: int, points: Array, scales: Sequence[float]) -> Iterator[Expr]:
    """Terms without their coefficients. Those of a hidden state scale with it, since its unit is arbitrary."""
    states, inputs = ([variable(i) for i in chosen] for chosen in (roles.states, roles.inputs))
    few = len(states) <= 3
    yield from (ONE, *states, *inputs)
    yield from (mul(a, b) for a, b in combinations_with_replacement(states, 2))
    yield from (mul(a, b) for a, b in product(states, inputs))
    if few:
        yield from (mul(a, a, b) for a, b in product(states, states))
    for i in roles.states if len(states) <= 5 else [state]:
        x, positive = variable(i), points[i].min() > -0.01
        for curve in _saturations(x) if positive else ():
            yield curve
            if curve.args[0].form == x.form or curve.args[1].form == x.form:
                yield from (
                    mul(other, curve) for other in states if other is not x and few and other.form != x.form
                )
        if positive:
            yield power(x, 0.5)
        if i in roles.measured and positive and i == state:
            yield from (mul(x, call(LOG, x)), power(x, constant(0.7)))
        if i in roles.measured and not positive and scales[i] < 10:
            yield call(SIN, mul(number(scales[i]), x))
    for dose in map(variable, roles.doses):
        yield dose
        yield from (mul(dose, power(variable(w), -1)) for w in roles.covariates)


def _saturations(x: Expr) -> Iterator[Expr]:
    for half in (0.1, 0.6):
        yield mul(x, power(add(constant(half), x), -1))
    for steepness in (1, 2, 4):
        yield power(add(constant(0.8), power(x, steepness)), -1)
    yield mul(power(x, 2), power(add(constant(0.8), power(x, 2)), -1))


def start_bodies(roles: Roles, model: Model) -> list[Expr]:
    """A hidden state starts at a level of its own, or in proportion to a covariate or to a measured start."""
    known = [i for i in roles.measured if i not in model.starts]
    return [ONE, *map(variable, roles.covariates + known)]


def covariate_factors(roles: Roles, points: Array) -> Iterator[Expr]:
    for w in roles.covariates:
        yield variable(w)
        if points[w].min() > 0:
            yield power(variable(w), -1)
