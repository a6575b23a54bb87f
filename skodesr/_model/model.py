"""A model: equations, in which named constants and holes stand for what is not known.

A model has one equation for each state of a system, or for each target of a table. Here is one for a drug in a body:

    gut'    = dose - ka*gut
    amount' = ka*gut - f(amount)
    level   = amount/V

- `ka` and `V` are *named constants*. A fit finds their values.
- `f` is a *hole*, which is an unknown function. A search finds its *filling*: an expression over the hole's
  arguments, such as 0.3*z/(1.2 + z). The constants of a filling have no names, and are fitted too.
- A hole may be a whole equation. A plain search is the model x_i' = hole_i(x), or y = hole(x). At order 2, the first
  equations say that the rate of each measured state is an unmeasured one, its *velocity*.
- A `Solution` holds a value for each named constant and a filling for each hole. Its *unknowns* are the named
  constants, and then the constants of each filling.

Equations refer to *variables* by number. In a system, variable i belongs to equation i, the measured columns come
first, and the inputs follow the last equation. In a table, the variables are the input columns.

Five fields of `Model` say what rates cannot. A table uses none of them.

    starts          Every run begins with `gut` at 0.
    start_formulas  Every run begins with `amount` at `baseline*V`.
    outputs         `level` is a measured column that is computed from the states, and is not integrated.
    doses           The input `dose` is an amount that is given, and not a level that holds.
    lags            A dose acts only after the time `tlag`.

Only the last step of a fit sees two more: `rests` and `sigmas`. refinements.py explains them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from scipy.linalg import block_diag

from skodesr._compiled import Array
from skodesr._data.units import Unit
from skodesr._expressions.operators import HOLE, VARIABLE
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    System,
    constant,
    constants_of,
    forms_of,
    holes_of,
    mul,
    number,
    parameters_of,
    split,
    substitute,
    variable,
    with_constants,
)
from skodesr._model import conservation
from skodesr._model.assembly import assemble, calls_of, rewrite, write_out
from skodesr._model.catalogue.entries import Entry
from skodesr._model.constants import Constant
from skodesr._model.dynamics import Dynamics
from skodesr._model.likelihood import Likelihood
from skodesr._model.rescaling import scaled_call, typical_size, unscaled_variables
from skodesr._model.rules import Rule

Item = TypeVar("Item")


class Hole(NamedTuple):
    """An unknown function, which a search is to fill."""

    # The name of the function, or of the state or target whose whole equation the hole is.
    name: str
    arguments: tuple[str, ...]
    # The index of the equation, if the hole is a whole one. Its arguments are then all the variables.
    equation: int | None = None
    # What a filling must hold, and what it may not.
    rule: Rule = Rule()
    # In a rescaled model, the typical size of each argument, and that of the result.
    scales: tuple[float, ...] = ()
    output: float = 1.0
    # The standard curves that may fill a hole of one argument, each with its share of their prior.
    curves: tuple[tuple[Expr, float], ...] = ()
    # If the user has stated any, the unit of each argument and then that of the result. None stands for no statement.
    units: tuple[Unit | None, ...] = ()


EXTENSION_TITLE = " + 1 term"


class Label(NamedTuple):
    """What people call a model, and how they wrote it."""

    # The name of a standard model, and minus the log of its share of the prior that all standard models have.
    name: str = ""
    price: float = 0.0
    # The text of each equation, or None for one that nobody wrote down.
    texts: tuple[str | None, ...] = ()
    # The names of the hidden states, if the model has its own, and what the catalogue calls those states.
    hidden: tuple[str, ...] | None = None
    roles: tuple[str, ...] = ()
    # Whether the search has added a term to that standard model.
    is_extended: bool = False
    # The entry that the model was made from. A member of a family has none.
    entry: Entry | None = None
    # The text of each definition that the user's texts need, after those that it needs itself.
    definitions: Mapping[str, str] = {}

    def __hash__(self) -> int:
        return hash((self.name, self.texts, self.hidden))

    @property
    def title(self) -> str:
        """The name that users see."""
        return self.name + EXTENSION_TITLE if self.is_extended else self.name


class Velocity(NamedTuple):
    """The place of a velocity v in a model: the measured state x and the factor c of the equation x' = c·v."""

    state: int
    factor: float


class Rest(NamedTuple):
    """How a state begins at rest. Both formulas are over its resting value, which is variable 0, and the inputs."""

    origin: Expr | None  # The value from which it settles, if that was stated.
    start: Expr  # Its start, which is mostly just that resting value.

    @property
    def parts(self) -> list[Expr]:
        return [self.start] if self.origin is None else [self.origin, self.start]

    def mapped(self, change: Callable[[Expr], Expr]) -> Rest:
        return Rest(self.origin and change(self.origin), change(self.start))


class Solution(NamedTuple):
    """A filling for each of a model's holes, and a value for each of its named constants."""

    fillings: System = ()
    constants: tuple[float, ...] = ()

    @property
    def unknowns(self) -> Array:
        """The values of the named constants, and then those of each filling's constants from left to right."""
        values = list(self.constants)
        for filling in self.fillings:
            values += constants_of(filling)
        return np.array(values)

    def with_unknowns(self, unknowns: Array) -> Solution:
        """Return a solution of the same forms, with these values for its unknowns."""
        values = iter(unknowns.tolist())
        constants = [next(values) for _ in self.constants]
        fillings = [with_constants(filling, values) for filling in self.fillings]
        return Solution(tuple(fillings), tuple(constants))

    def with_filling(self, index: int, filling: Expr) -> Solution:
        """Return the solution with another filling for one hole."""
        before = self.fillings[:index]
        after = self.fillings[index + 1 :]
        return Solution((*before, filling, *after), self.constants)


@dataclass(frozen=True, eq=False)
class Model:
    """Equations with all that is known about them. The module's docstring gives an example."""

    # One equation for each state, output or target. They hold fixed numbers, but no constants without a name.
    equations: System
    # The noise on each measured column. The equations of those columns come first.
    likelihoods: tuple[Likelihood, ...]
    constants: tuple[Constant, ...] = ()
    # The holes that are whole equations come first.
    holes: tuple[Hole, ...] = ()
    # The weights `(totals, states)` of the totals that the fillings must conserve.
    laws: Array | None = None

    # By state, its known value at the first time of every run. The start of any other state is fitted.
    starts: Mapping[int, float] = field(default_factory=dict)
    # By state, an expression of named constants, inputs and other states' starts that is added to its start.
    # If the formula is all of the start, then `starts` holds 0 for that state.
    start_formulas: Mapping[int, Expr] = field(default_factory=dict)
    # The measured columns that are no states. Their equations give their values, and not their rates.
    outputs: tuple[int, ...] = ()
    # The inputs that are amounts, given in an instant or as an infusion. The first input has the index 0.
    doses: tuple[int, ...] = ()
    # By input, the time by which it acts late, as an expression of named constants. The first input has the index 0.
    lags: Mapping[int, Expr] = field(default_factory=dict)

    # By state, how it begins at rest. `starts` then holds 0 for it.
    rests: Mapping[int, Rest] = field(default_factory=dict)
    # By measured column, its standard deviation over its mean, which is variable 0, and the inputs.
    sigmas: Mapping[int, Expr] = field(default_factory=dict)

    # A rescaled model keeps the same model in the user's units, the size of each variable, and the unit of time.
    original: Model | None = None
    sizes: tuple[float, ...] = ()
    time: float = 1.0

    label: Label = field(default_factory=Label)

    # The structure of the model

    @cached_property
    def key(self) -> tuple[object, ...]:
        """A hashable identity, which is equal for a model's copy in another process, whatever its first guesses."""
        return (
            forms_of(self.equations),
            tuple((i, formula.form) for i, formula in self.start_formulas.items()),
            tuple(constant._replace(guess=None) for constant in self.constants),
            self.laws is None,
            tuple((k, lag.form) for k, lag in self.lags.items()),
        )

    @property
    def dose_variables(self) -> list[int]:
        """The indices of the doses among all variables."""
        return [len(self.equations) + k for k in self.doses]

    @cached_property
    def _whole_holes(self) -> dict[int, int]:
        """A map from each equation that is wholly unknown to the index of its hole."""
        whole_holes = {}
        for k, hole in enumerate(self.holes):
            if hole.equation is not None:
                whole_holes[hole.equation] = k
        return whole_holes

    def is_whole(self, equation: int) -> bool:
        """Return whether an equation is wholly unknown, so that it is a hole and nothing else."""
        return equation in self._whole_holes

    @cached_property
    def is_separable(self) -> bool:
        """Whether each equation is either wholly unknown or wholly known, so that none share an unknown."""
        if self.constants:
            return False
        for i, equation in enumerate(self.equations):
            if self.is_whole(i):
                continue
            if holes_of(equation) or parameters_of(equation):
                return False
        return True

    @cached_property
    def velocities(self) -> dict[int, Velocity]:
        """The unmeasured states that are the rate of a measured one, by their index."""
        n_measured = len(self.likelihoods)
        velocities = {}
        for i, equation in enumerate(self.equations[:n_measured]):
            factor, body = split(equation)
            if i in self.outputs or body.op != VARIABLE:
                continue
            if n_measured <= body.value < len(self.equations):
                velocities[int(body.value)] = Velocity(i, factor.value)
        return velocities

    def shown_in(self, equation: int | None) -> int | None:
        """Return the measured column in which an equation shows first, or None for that of a hidden state."""
        if equation is None:
            return None
        if equation in self.velocities:
            return self.velocities[equation].state
        if equation < len(self.likelihoods):
            return equation
        return None

    @cached_property
    def first_uses(self) -> list[int | None]:
        """For each named constant, the first equation that holds it, or None if only a start or a lag does."""
        if not self.constants:
            return []
        first_equations: dict[int, int] = {}
        for i, equation in enumerate(self.equations):
            for k in parameters_of(equation):
                first_equations.setdefault(k, i)
        return [first_equations.get(k) for k in range(len(self.constants))]

    @property
    def output_texts(self) -> dict[int, str | None]:
        """The text of each output that has one, by its index."""
        return {i: text for i, text in enumerate(self.label.texts) if i in self.outputs}

    def of_states(self, items: Sequence[Item]) -> list[Item]:
        """Return those of the items, one for each equation, that belong to states and not to outputs."""
        return [item for i, item in enumerate(items) if i not in self.outputs]

    def calls(self, index: int) -> list[Expr]:
        """Return the calls of a hole in the equations, one for each different list of arguments."""
        return calls_of(self.equations, index)

    # The equations with a solution put in

    def rewritten(self, change: Callable[[Expr], Expr]) -> System:
        """Return the equations with `change` applied to each leaf and each hole, from the inside out."""
        return tuple([rewrite(equation, change) for equation in self.equations])

    def written_out(self, fillings: System, constants: Sequence[Expr]) -> System:
        """Return the equations as people read them: in canonical order, with an expression for each named constant."""
        if self.is_separable and self.holes:
            return self._with_whole_fillings(self.equations, fillings)
        written = [write_out(equation, fillings, constants) for equation in self.equations]
        return self._with_whole_fillings(written, fillings)

    def _with_whole_fillings(self, equations: Sequence[Expr], fillings: System) -> System:
        """Return the `equations`, with its filling in the place of each one that is wholly unknown."""
        system = list(equations)
        for i, k in self._whole_holes.items():
            system[i] = fillings[k]
        return tuple(system)

    def dynamics(self, solution: Solution) -> Dynamics:
        """Return the system with its equations as people read them, for a solver that is given its start."""
        values = [constant(value) for value in solution.constants]
        equations = self.written_out(solution.fillings, values)
        lags = {k: write_out(lag, (), values) for k, lag in self.lags.items()}
        return Dynamics(equations, self.outputs, lags)

    def assembled(self, solution: Solution) -> tuple[System, Array]:
        """Return the equations as the kernels take them, and their slots.

        The *slots* say which unknown each constant of those equations is, from left to right. Nothing is merged or
        reordered, so an unknown has a slot for each of its uses.
        """
        fillings = solution.fillings
        if self.is_separable:
            n_unknowns = sum([filling.n_constants for filling in fillings])
            return self._with_whole_fillings(self.equations, fillings), np.arange(n_unknowns)
        if fillings:
            return assemble(self.equations, self._whole_holes, fillings, solution.constants)
        template, slots = self._template
        values = (solution.constants[k] for k in slots.tolist())
        system = [with_constants(equation, values) for equation in template]
        return tuple(system), slots

    @cached_property
    def _template(self) -> tuple[System, Array]:
        """The assembled equations of a model without holes, with zeros for values. All its solutions share them."""
        highest = 0
        for equation in self.equations:
            highest = max([highest, *parameters_of(equation)])
        zeros = (0.0,) * (highest + 1)
        return assemble(self.equations, self._whole_holes, (), zeros)

    # What the rules and the conserved totals allow

    @cached_property
    def is_unconstrained(self) -> bool:
        """Whether every unknown stands once, in its own order, and may take any value."""
        if not self.is_separable or self.laws is not None:
            return False
        return not any(hole.rule.requires_signs for hole in self.holes)

    def limits(self, fillings: System) -> Array:
        """Return the lower and upper bounds of the unknowns, as `(unknowns, 2)`."""
        bounds = [(named.low, named.high) for named in self.constants]
        for hole, filling in zip(self.holes, fillings, strict=True):
            bounds += hole.rule.limits(filling)
        return np.array(bounds).reshape(-1, 2)

    def directions(self, fillings: System) -> Array:
        """Return the directions `(unknowns, directions)` in which the unknowns may move and keep the totals."""
        counts = [filling.n_constants for filling in fillings]
        if self.laws is None:
            return np.eye(len(self.constants) + sum(counts))
        of_named_constants = np.eye(len(self.constants))
        of_whole_equations = conservation.ties(self._rates_in_totals(fillings), self.laws)
        of_functions = np.eye(sum(counts[len(self._whole_holes) :]))
        return np.asarray(block_diag(of_named_constants, of_whole_equations, of_functions))

    def admitted(self, fillings: System) -> System | None:
        """Return the nearest fillings that conserve the totals, or None if there are none or a sign is then wrong."""
        if self.laws is not None:
            rates = conservation.balanced(self._rates_in_totals(fillings), self.laws)
            if rates is None:
                return None
            fillings = self._fillings_with_rates(fillings, rates)
        for hole, filling in zip(self.holes, fillings, strict=True):
            if not hole.rule.signed(filling):
                return None
        return fillings

    def completions(self, fillings: System) -> Iterator[System]:
        """Yield these fillings, and then the variants in which some of them balance the others in the totals.

        Each is completed with the terms that the rules require.
        """
        variants = [fillings]
        if self.laws is not None:
            rates = self._rates_in_totals(fillings)
            for balanced in conservation.completions(rates, self.laws, list(self._whole_holes)):
                variants.append(self._fillings_with_rates(fillings, balanced))
        for variant in variants:
            pairs = zip(self.holes, variant, strict=True)
            yield tuple([hole.rule.completed(filling) for hole, filling in pairs])

    def _rates_in_totals(self, fillings: System) -> System:
        """Return the rate of each state as a sum of terms, or 0 for a known rate that stands in no total.

        A rate that stands in a total is either a whole hole or holds only numbers. `totals.with_laws` sees to that.
        """
        assert self.laws is not None
        is_in_total = np.asarray(self.laws.any(axis=0))
        rates = []
        for i, equation in enumerate(self.equations):
            if i in self._whole_holes:
                rates.append(fillings[self._whole_holes[i]])
            elif is_in_total[i]:
                rates.append(expand(equation))
            else:
                rates.append(ZERO)
        return tuple(rates)

    def _fillings_with_rates(self, fillings: System, rates: System) -> System:
        """Return the fillings, with those of the whole equations taken from the states' `rates`."""
        of_whole_equations = [rates[i] for i in self._whole_holes]
        of_functions = fillings[len(self._whole_holes) :]
        return (*of_whole_equations, *of_functions)

    # Other models that are made from this one

    def without_states(self, idle: Collection[int], width: int) -> Model:
        """Return the model without the `idle` states, which no other equation may mention.

        The model must have no holes. `width` is its number of variables.
        """
        kept = [k for k in range(width) if k not in idle]
        new_index = {old: new for new, old in enumerate(kept)}
        replacements = [ZERO] * width
        for old, new in new_index.items():
            replacements[old] = variable(new)

        equations = []
        for i, equation in enumerate(self.equations):
            if i in new_index:
                equations.append(substitute(equation, replacements))
        start_formulas = {}
        for i, formula in self.start_formulas.items():
            if i in new_index:
                start_formulas[new_index[i]] = substitute(formula, replacements)
        return replace(
            self,
            equations=tuple(equations),
            outputs=tuple(new_index[i] for i in self.outputs),
            starts={new_index[i]: start for i, start in self.starts.items() if i in new_index},
            start_formulas=start_formulas,
        )

    def rescaled(self, sizes: Sequence[float], time: float) -> Model:
        """Return the same model for variables that are divided by `sizes`, and times that are divided by `time`.

        The scales wrap the holes, so that fillings work with values near 1. Named constants keep their units.
        """
        holes = tuple(self._rescaled_hole(k, sizes, time) for k in range(len(self.holes)))
        change = _change_of_units(sizes, holes)

        equations = []
        for i, equation in enumerate(self.rewritten(change)):
            time_unit = 1.0 if i in self.outputs else time
            equations.append(mul(number(time_unit / sizes[i]), equation))
        start_formulas = {}
        for i, formula in self.start_formulas.items():
            start_formulas[i] = mul(number(1 / sizes[i]), rewrite(formula, change))
        likelihoods = []
        for likelihood, size in zip(self.likelihoods, sizes, strict=False):
            likelihoods.append(replace(likelihood, unit=likelihood.unit / size))

        return replace(
            self,
            equations=tuple(equations),
            likelihoods=tuple(likelihoods),
            holes=holes,
            laws=self._rescaled_laws(sizes),
            starts={i: start / sizes[i] for i, start in self.starts.items()},
            start_formulas=start_formulas,
            lags={k: mul(number(1 / time), lag) for k, lag in self.lags.items()},
            original=self,
            sizes=tuple(sizes),
            time=time,
        )

    def _rescaled_hole(self, index: int, sizes: Sequence[float], time: float) -> Hole:
        """Return a hole with the typical sizes of its arguments and its result, and with its rule in those units."""
        hole = self.holes[index]
        first_call = self.calls(index)[0]
        scales = tuple(typical_size(argument, sizes) for argument in first_call.args)
        output = 1.0
        if hole.equation is not None:
            output = sizes[hole.equation] / time
        return hole._replace(rule=hole.rule.rescaled(scales), scales=scales, output=output)

    def _rescaled_laws(self, sizes: Sequence[float]) -> Array | None:
        """Return the weights of the totals for rescaled states. The largest weight of each total has the size 1."""
        if self.laws is None:
            return None
        laws = self.laws * sizes[: len(self.equations)]
        return np.asarray(laws / np.abs(laws).max(axis=1, keepdims=True))


def _change_of_units(sizes: Sequence[float], holes: Sequence[Hole]) -> Callable[[Expr], Expr]:
    """Return the change for `rewrite` that puts the rescaled variables and `holes` into an expression."""
    variables = unscaled_variables(sizes)

    def change(node: Expr) -> Expr:
        if node.op == VARIABLE:
            return variables[int(node.value)]
        if node.op >= HOLE:
            hole = holes[node.op - HOLE]
            return scaled_call(node, hole.scales, hole.output)
        return node

    return change
