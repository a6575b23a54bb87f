"""A model: equations, in which named constants and holes stand for what is not known.

A plain search is the model x_i' = hole_i(x), or y = hole(x). At order 2 the first equations say that each
state's rate is an unmeasured state. A known equation has no hole. A hole's *filling* is an expression over its
arguments, with anonymous constants. The *unknowns* are the named constants, and then those of each filling.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, count
from math import inf
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from skodesr._compiled import Array
from skodesr._expressions.operators import CONSTANT, HOLE, PARAMETER, VARIABLE
from skodesr._expressions.program import evaluate
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    System,
    build,
    constant,
    constants_of,
    forms_of,
    hole,
    holes_of,
    mul,
    number,
    parameters_of,
    split,
    substitute,
    variable,
    walk,
    with_constants,
)
from skodesr._model import conservation
from skodesr._model.dynamics import Dynamics
from skodesr._model.likelihood import Likelihood
from skodesr._model.rules import Rule


class Constant(NamedTuple):
    name: str
    low: float = -inf
    guess: float | None = None
    high: float = inf
    per_run: bool = False


class Hole(NamedTuple):
    name: str  # of the function; or of the state or target whose whole equation it is
    arguments: tuple[str, ...]
    equation: int | None = None  # the one that it is, whole. Its arguments are then all the variables.
    rule: Rule = Rule()
    scales: tuple[float, ...] = ()  # in a rescaled model: the size of each argument
    output: float = 1.0  # and that of the result
    curves: tuple[
        tuple[Expr, float], ...
    ] = ()  # of one argument: standard ones that may fill it, and their weights


class Label(NamedTuple):
    """What people call a model, and how they wrote it."""

    name: str = ""  # in the catalogue
    price: float = 0.0  # minus the log of its weight there
    texts: tuple[str | None, ...] = ()  # of each equation that was written down
    hidden: tuple[str, ...] | None = None  # the names of its hidden states, if it has its own
    roles: tuple[str, ...] = ()  # and what the catalogue calls those


class Solution(NamedTuple):
    """Values for all that a model leaves open."""

    fillings: System = ()
    constants: tuple[float, ...] = ()

    @property
    def unknowns(self) -> Array:
        return np.array(
            [*self.constants, *(value for filling in self.fillings for value in constants_of(filling))]
        )

    def with_unknowns(self, unknowns: Array) -> Solution:
        values = iter(unknowns.tolist())
        constants = tuple(next(values) for _ in self.constants)
        return Solution(tuple(with_constants(filling, values) for filling in self.fillings), constants)

    def with_filling(self, index: int, filling: Expr) -> Solution:
        return Solution((*self.fillings[:index], filling, *self.fillings[index + 1 :]), self.constants)


@dataclass(frozen=True, eq=False)
class Model:
    equations: System  # one for each state or target, with numbers but no anonymous constants
    likelihoods: tuple[Likelihood, ...]  # one for each that is measured; those come first
    constants: tuple[Constant, ...] = ()
    holes: tuple[Hole, ...] = ()  # whole equations first
    laws: Array | None = None  # (totals, states): the weights of totals that the fillings must conserve
    # The known value of a state at the first time of every run.
    starts: Mapping[int, float] = field(default_factory=dict)
    # What is added to a state's start, as an expression of named constants, inputs and other starts.
    start_formulas: Mapping[int, Expr] = field(default_factory=dict)
    # The measured columns that are no states. Their equations give their values, and not their rates.
    outputs: tuple[int, ...] = ()
    # The places among the inputs of those that are amounts, given in an instant or as an infusion.
    doses: tuple[int, ...] = ()
    # The time by which an input acts late, by its place among the inputs, as an expression of named constants.
    lags: Mapping[int, Expr] = field(default_factory=dict)
    original: Model | None = None  # of a rescaled model: the same in the user's units
    sizes: tuple[float, ...] = ()  # and the size of each variable
    time: float = 1.0  # and the unit of time
    label: Label = field(default_factory=Label)

    @cached_property
    def key(self) -> tuple[object, ...]:
        """Equal for a model and its copy in another process."""
        return (
            forms_of(self.equations),
            forms_of(tuple(self.start_formulas.values())),
            self.constants,
            self.laws is None,
            tuple((k, lag.form) for k, lag in self.lags.items()),
        )

    @property
    def dose_variables(self) -> list[int]:
        return [len(self.equations) + k for k in self.doses]

    @cached_property
    def _whole(self) -> dict[int, int]:
        """The hole that each equation is, if any."""
        return {one.equation: k for k, one in enumerate(self.holes) if one.equation is not None}

    def is_whole(self, equation: int) -> bool:
        return equation in self._whole

    @cached_property
    def is_separable(self) -> bool:
        """Whether all that is unknown is whole equations."""
        others = (e for i, e in enumerate(self.equations) if i not in self._whole)
        return not self.constants and not any(holes_of(e) or parameters_of(e) for e in others)

    @cached_property
    def velocities(self) -> dict[int, tuple[int, float]]:
        """The unmeasured states that are a measured one's rate: that state, and the factor in its equation."""
        pairs = enumerate(map(split, self.equations[: len(self.likelihoods)]))
        return {
            int(body.value): (i, factor.value)
            for i, (factor, body) in pairs
            if body.op == VARIABLE
            and len(self.likelihoods) <= body.value < len(self.equations)
            and i not in self.outputs
        }

    def shown_in(self, equation: int | None) -> int | None:
        """The measured column in which an equation shows first, if there is one."""
        if equation in self.velocities:
            return self.velocities[equation][0]
        return equation if equation is not None and equation < len(self.likelihoods) else None

    @cached_property
    def first_uses(self) -> list[int | None]:
        """The first equation that holds each named constant."""
        named = [parameters_of(equation) for equation in self.equations] if self.constants else []
        return [
            next((i for i, own in enumerate(named) if k in own), None) for k in range(len(self.constants))
        ]

    def calls(self, index: int) -> list[Expr]:
        """The different ways in which a hole stands in the equations."""
        nodes = (node for equation in self.equations for node in walk(equation) if node.op == HOLE + index)
        return list({node.form: node for node in nodes}.values())

    def rewritten(self, change: Callable[[Expr], Expr]) -> System:
        """The equations with `change` applied to each leaf and each hole, from the inside out."""

        def visit(node: Expr) -> Expr:
            if not node.args:
                return change(node)
            built = build(node.op, [visit(arg) for arg in node.args])
            return change(built) if node.op >= HOLE else built

        return tuple(map(visit, self.equations))

    def written_out(self, fillings: System, constants: Sequence[Expr]) -> System:
        """The equations for people: in canonical order, with an expression in the place of each named constant."""

        def change(node: Expr) -> Expr:
            if node.op >= HOLE:
                return substitute(fillings[node.op - HOLE], node.args)
            return constants[int(node.value)] if node.op == PARAMETER else node

        if self.is_separable and self.holes:
            return self.assembled(Solution(fillings))[0]
        written = self.rewritten(change)
        return tuple(fillings[self._whole[i]] if i in self._whole else e for i, e in enumerate(written))

    def dynamics(self, solution: Solution) -> Dynamics:
        """With the equations as people read them, for a solver that is given its start."""
        values = list(map(constant, solution.constants))
        lags = Model(tuple(self.lags.values()), ()).written_out((), values)
        equations = self.written_out(solution.fillings, values)
        return Dynamics(equations, self.outputs, dict(zip(self.lags, lags, strict=True)))

    def assembled(self, solution: Solution) -> tuple[System, Array]:
        """The equations for kernels, and for each of their constants, from left to right, which unknown it is.

        Nothing is merged or reordered, so an unknown stands once for each of its uses.
        """
        fillings = solution.fillings
        if self.is_separable:
            pairs = enumerate(self.equations)
            whole = tuple(fillings[self._whole[i]] if i in self._whole else e for i, e in pairs)
            return whole, np.arange(sum(filling.n_constants for filling in fillings))
        if fillings:
            return self._assembled(solution)
        system, slots = self._skeleton
        values = (solution.constants[k] for k in slots.tolist())
        return tuple(with_constants(equation, values) for equation in system), slots

    @cached_property
    def _skeleton(self) -> tuple[System, Array]:
        """Without holes, only the values change from one solution to the next."""
        count = 1 + max((k for equation in self.equations for k in parameters_of(equation)), default=0)
        return self._assembled(Solution((), (0.0,) * count))

    def _assembled(self, solution: Solution) -> tuple[System, Array]:
        fillings, slots = solution.fillings, list[int]()
        firsts = list(
            accumulate((filling.n_constants for filling in fillings), initial=len(solution.constants))
        )

        def given(node: Expr) -> Expr:
            if node.op == PARAMETER:
                slots.append(int(node.value))
                return constant(solution.constants[int(node.value)])
            if node.op >= HOLE:
                return filled(fillings[node.op - HOLE], node.args, count(firsts[node.op - HOLE]))
            return Expr(node.op, tuple(map(given, node.args))) if node.args else node

        def filled(node: Expr, arguments: System, numbers: Iterator[int]) -> Expr:
            if node.op == CONSTANT:
                slots.append(next(numbers))
            if node.op == VARIABLE:
                return given(arguments[int(node.value)])
            return (
                Expr(node.op, tuple(filled(a, arguments, numbers) for a in node.args)) if node.args else node
            )

        system = []
        for i, equation in enumerate(self.equations):
            if (k := self._whole.get(i)) is None:
                system.append(given(equation))
            else:
                system.append(fillings[k])
                slots += range(firsts[k], firsts[k + 1])
        return tuple(system), np.array(slots, np.int64)

    @cached_property
    def is_unconstrained(self) -> bool:
        """Whether every unknown stands once, in its own order, and may take any value."""
        signs = any(sign for one in self.holes for sign, _ in one.rule.required)
        return self.is_separable and self.laws is None and not signs

    def limits(self, fillings: System) -> Array:
        """The bounds of the unknowns, `(unknowns, 2)`."""
        bounds = [(named.low, named.high) for named in self.constants]
        for one, filling in zip(self.holes, fillings, strict=True):
            bounds += one.rule.limits(filling)
        return np.array(bounds).reshape(-1, 2)

    def _rates(self, fillings: System) -> System:
        """What the laws see. An equation that they weigh is a hole, or holds only numbers."""
        assert self.laws is not None
        weighed = np.asarray(self.laws.any(axis=0))
        return tuple(
            fillings[self._whole[i]] if i in self._whole else expand(equation) if weighed[i] else ZERO
            for i, equation in enumerate(self.equations)
        )

    def _with_rates(self, fillings: System, rates: System) -> System:
        return (*(rates[i] for i in self._whole), *fillings[len(self._whole) :])

    def directions(self, fillings: System) -> Array:
        """The only directions `(unknowns, directions)` in which the unknowns may move."""
        sizes = [filling.n_constants for filling in fillings]
        if self.laws is None:
            return np.eye(len(self.constants) + sum(sizes))
        tied = conservation.ties(self._rates(fillings), self.laws)
        return np.asarray(
            block_diag(np.eye(len(self.constants)), tied, np.eye(sum(sizes[len(self._whole) :])))
        )

    def admitted(self, fillings: System) -> System | None:
        """The nearest fillings that conserve the totals. None if there are none, or if a sign is then wrong."""
        if self.laws is not None:
            if (rates := conservation.balanced(self._rates(fillings), self.laws)) is None:
                return None
            fillings = self._with_rates(fillings, rates)
        return (
            fillings if all(one.rule.signed(f) for one, f in zip(self.holes, fillings, strict=True)) else None
        )

    def completions(self, fillings: System) -> Iterator[System]:
        """These fillings and, under laws, those in which some balance the others. Each has the required terms."""
        variants = [fillings]
        if self.laws is not None:
            completed = conservation.completions(self._rates(fillings), self.laws, list(self._whole))
            variants += [self._with_rates(fillings, rates) for rates in completed]
        for variant in variants:
            yield tuple(one.rule.completed(f) for one, f in zip(self.holes, variant, strict=True))

    def without_states(self, idle: Collection[int], width: int) -> Model:
        """For a model without holes of `width` variables, in which no equation mentions those states."""
        kept = [k for k in range(width) if k not in idle]
        places = [variable(kept.index(k)) if k in kept else ZERO for k in range(width)]
        return replace(
            self,
            equations=tuple(substitute(e, places) for i, e in enumerate(self.equations) if i in kept),
            outputs=tuple(map(kept.index, self.outputs)),
            starts={kept.index(i): start for i, start in self.starts.items() if i in kept},
            start_formulas={
                kept.index(i): substitute(e, places) for i, e in self.start_formulas.items() if i in kept
            },
        )

    def rescaled(self, sizes: Sequence[float], time: float) -> Model:
        """For variables that are divided by `sizes`, and rates per `time`.

        The scales wrap the holes, so that fillings work with values near 1. Named constants keep their units.
        """
        replacements = [mul(number(size), variable(i)) for i, size in enumerate(sizes)]
        holes = []
        for k, one in enumerate(self.holes):
            scales = tuple(_size_of(arg, sizes) for arg in self.calls(k)[0].args)
            output = 1.0 if one.equation is None else sizes[one.equation] / time
            holes.append(one._replace(rule=one.rule.rescaled(scales), scales=scales, output=output))

        def change(node: Expr) -> Expr:
            if node.op < HOLE:
                return replacements[int(node.value)] if node.op == VARIABLE else node
            one = holes[node.op - HOLE]
            arguments = [mul(number(1 / size), arg) for size, arg in zip(one.scales, node.args, strict=True)]
            return mul(number(one.output), hole(node.op - HOLE, arguments))

        equations = (
            mul(number((1.0 if i in self.outputs else time) / sizes[i]), equation)
            for i, equation in enumerate(self.rewritten(change))
        )
        start_formulas = zip(
            self.start_formulas, Model(tuple(self.start_formulas.values()), ()).rewritten(change), strict=True
        )
        laws = None if self.laws is None else self.laws * sizes[: len(self.equations)]
        return replace(
            self,
            equations=tuple(equations),
            lags={k: mul(number(1 / time), lag) for k, lag in self.lags.items()},
            likelihoods=tuple(
                replace(p, unit=p.unit / size) for p, size in zip(self.likelihoods, sizes, strict=False)
            ),
            holes=tuple(holes),
            original=self,
            sizes=tuple(sizes),
            time=time,
            starts={i: start / sizes[i] for i, start in self.starts.items()},
            start_formulas={i: mul(number(1 / sizes[i]), formula) for i, formula in start_formulas},
            laws=None if laws is None else laws / np.abs(laws).max(axis=1, keepdims=True),
        )


def _size_of(argument: Expr, sizes: Sequence[float]) -> float:
    """Roughly, and 1 if a named constant has a say in it."""
    if argument.op == VARIABLE:
        return sizes[int(argument.value)]
    if parameters_of(argument):
        return 1.0
    probes = np.random.default_rng(0).uniform(0.5, 1.5, (len(sizes), 16)) * np.reshape(sizes, (-1, 1))
    size = float(np.sqrt(np.mean(evaluate([argument], probes) ** 2)))
    return size if 0 < size < inf else 1.0
