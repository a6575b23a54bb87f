"""The roles of a model's variables, and the terms that those suggest for a rate or for a start formula.

A *body* is a term without its coefficient.
"""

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

_FEW_STATES = 3  # With up to this many states, a rate may hold cubic terms, and a state times a saturation.
_MOST_CURVED_STATES = 5  # With more states than this, a rate may hold curves of its own state only.
_LEAST_AMOUNT = -0.01  # A rescaled state that stays above this counts as never negative.
_LARGEST_ANGLE = 10  # A state may be an angle if its size, in the user's units, is below this.


class VariableRoles(NamedTuple):
    """The indices of a model's variables, by what they may do in a rate."""

    measured: list[int]  # These are the measured states that change.
    unmeasured: list[int]
    inputs: list[int]  # These are the inputs that change within a run.
    covariates: list[int]  # These states and inputs differ between runs only.
    doses: list[int]
    drugs: list[int]  # These measured states are empty before a dose.
    # These inputs are switched on and off. There are none unless every measured state starts empty.
    supplies: Sequence[int] = ()

    @classmethod
    def of(cls, model: Model, data: Dataset) -> "VariableRoles":
        """Return the roles that the data suggest for the model's variables."""
        n_states = len(model.equations)
        doses = model.dose_variables
        measured = []
        inputs = []
        covariates = []
        for column in _columns_of(data, n_states):
            if column.variable in doses or column.variable in model.outputs:
                continue
            if column.is_steady:
                if column.takes_several_values:
                    covariates.append(column.variable)
            elif column.variable < data.n_measured:
                measured.append(column.variable)
            else:
                inputs.append(column.variable)

        drugs = [i for i, is_drug in enumerate(drug_columns(data)) if is_drug and i not in model.outputs]
        unmeasured = list(range(data.n_measured, n_states))
        roles = cls(measured, unmeasured, inputs, covariates, doses, drugs)
        if all(_starts_empty(model, state) for state in measured):
            supplies = [k for k in inputs if data.u[:, k - n_states].min() == 0]
            return roles._replace(supplies=supplies)
        return roles

    @classmethod
    def of_function(cls, n_arguments: int) -> "VariableRoles":
        """Return the roles of an unknown function's arguments, which all count as measured states."""
        arguments = list(range(n_arguments))
        return cls(measured=arguments, unmeasured=[], inputs=[], covariates=[], doses=[], drugs=[])

    @property
    def states(self) -> list[int]:
        return self.measured + self.unmeasured


class _Column(NamedTuple):
    """How a measured state or an input varies in the data."""

    variable: int  # This is its index among the model's variables.
    is_steady: bool  # Whether some run measures it repeatedly, and yet it changes in none.
    takes_several_values: bool


def _columns_of(data: Dataset, n_states: int) -> Iterator[_Column]:
    """Yield the measured states and then the inputs. In a model, the unmeasured states lie between those."""
    values = np.hstack([data.measured, data.u])
    variables = [*range(data.n_measured), *range(n_states, n_states + data.u.shape[1])]
    run_starts = data.bounds[:-1]
    lowest = np.fmin.reduceat(values, run_starts)
    highest = np.fmax.reduceat(values, run_starts)
    counts = np.add.reduceat(np.isfinite(values), run_starts, dtype=int)
    changes = (lowest < highest).any(axis=0)
    is_repeated = (counts > 1).any(axis=0)
    is_steady = np.asarray(is_repeated & ~changes)
    takes_several_values = np.nanmin(lowest, axis=0) < np.nanmax(highest, axis=0)
    for k, index in enumerate(variables):
        yield _Column(index, is_steady[k], takes_several_values[k])


def _starts_empty(model: Model, state: int) -> bool:
    return model.starts.get(state) == 0 and state not in model.start_formulas


def rate_bodies(roles: VariableRoles, state: int, points: Array, scales: Sequence[float]) -> Iterator[Expr]:
    """Yield the bodies that the rate of a state may gain.

    `points` has the values of the variables, and `scales` their sizes. The unit of a hidden state is arbitrary, so
    it gets only the curves that keep their form when it is rescaled.
    """
    yield from _polynomial_bodies(roles)
    curved = roles.states if len(roles.states) <= _MOST_CURVED_STATES else [state]
    for i in curved:
        x = variable(i)
        if points[i].min() > _LEAST_AMOUNT:
            yield from _saturations(roles, i)
            yield power(x, 0.5)
            if i == state and i in roles.measured:
                yield mul(x, call(LOG, x))
                yield power(x, constant(0.7))
        elif i in roles.measured and scales[i] < _LARGEST_ANGLE:
            yield call(SIN, mul(number(scales[i]), x))
    for dose in map(variable, roles.doses):
        yield dose
        for covariate in map(variable, roles.covariates):
            yield mul(dose, power(covariate, -1))


def _polynomial_bodies(roles: VariableRoles) -> Iterator[Expr]:
    states = [variable(i) for i in roles.states]
    inputs = [variable(i) for i in roles.inputs]
    yield ONE
    yield from states
    yield from inputs
    for a, b in combinations_with_replacement(states, 2):
        yield mul(a, b)
    for a, b in product(states, inputs):
        yield mul(a, b)
    if len(states) <= _FEW_STATES:
        for a, b in product(states, states):
            yield mul(a, a, b)


def _saturations(roles: VariableRoles, state: int) -> Iterator[Expr]:
    """Yield the curves of Michaelis and Menten, alone and times each other state, and then those of Hill."""
    x = variable(state)
    for half_saturation in (0.1, 0.6):
        saturation = mul(x, _one_over_sum(half_saturation, x))
        yield saturation
        if len(roles.states) <= _FEW_STATES:
            for other in roles.states:
                if other != state:
                    yield mul(variable(other), saturation)
    for steepness in (1, 2, 4):
        yield _one_over_sum(0.8, power(x, steepness))
    square = power(x, 2)
    yield mul(square, _one_over_sum(0.8, square))


def _one_over_sum(offset: float, x: Expr) -> Expr:
    """Return 1 / (offset + x), where the offset is free."""
    return power(add(constant(offset), x), -1)


def start_bodies(roles: VariableRoles, model: Model) -> list[Expr]:
    """Return the bodies of a hidden state's start: a level of its own, a covariate, or a measured state's start."""
    measured_starts = [i for i in roles.measured if i not in model.starts]
    return [ONE, *map(variable, roles.covariates + measured_starts)]


def covariate_factors(roles: VariableRoles, points: Array) -> Iterator[Expr]:
    """Yield each covariate, and its inverse if it is positive."""
    for covariate in roles.covariates:
        yield variable(covariate)
        if points[covariate].min() > 0:
            yield power(variable(covariate), -1)
