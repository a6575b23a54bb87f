"""Ramps for the switches at which a state is held, such as the set point of a thermostat.

A switch that the states only cross is integrated as the jump that it is. Once a solution turns out to slide along one,
each sign(g) of the states becomes max(-1, min(g / width, 1)), for the reason that ramps.py gives. Within that width,
the two branches of a `where` are mixed.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ABS, ASIN, CONSTANT, LOG, MIN, POW, SIGN, VARIABLE, WHEN
from skodesr._expressions.program import Program, from_program, to_program
from skodesr._expressions.tree import (
    Expr,
    add,
    build,
    call,
    is_whole,
    mul,
    number,
    power,
    replaced,
    variable,
    variables_of,
    walk,
    when,
)
from skodesr._fitting.ramps import STEEP, ramp_of

_LEAST_WIDTH = 1e-150  # This keeps 0 / 0 out of a switch that the states happen not to move.


class Ramped(NamedTuple):
    program: Program
    slots: Array  # For each constant of the program, this says which of the original program's it is.


def with_ramped_switches(program: Program, sizes: Array) -> Ramped | None:
    """Return the `program` with a ramp for each switch of its states, which have those `sizes`.

    It is None if a branch may be undefined beyond its own switch, as `where(h >= 0, sqrt(h), 0)` is.
    """
    # A ramp repeats parts of a formula. As further variables, its constants keep their identity.
    code = program.code.copy()
    first_constant = max(len(sizes), 1 + code[code[:, 0] == VARIABLE, 1].max(initial=0))
    code[program.free, 0] = VARIABLE
    code[program.free, 1] = first_constant + np.arange(len(program.free))
    rates = from_program(program._replace(code=code))

    states = set(range(len(sizes)))
    if any(_has_edge(node, states) for rate in rates for node in walk(rate) if node.op == WHEN):
        return None
    ramped = to_program([_ramped(rate, sizes) for rate in rates])

    free = np.flatnonzero((ramped.code[:, 0] == VARIABLE) & (ramped.code[:, 1] >= first_constant))
    slots = ramped.code[free, 1] - first_constant
    ramped.code[free] = (CONSTANT, 0, 0)
    ramped.values[free] = program.values[program.free[slots]]
    return Ramped(ramped._replace(free=free), slots)


def _has_edge(case: Expr, states: set[int]) -> bool:
    """Return whether a branch takes a root, a logarithm or an arcsine of a state that its condition tests."""
    condition, branch = case.args
    tested = states.intersection(variables_of(condition))
    return any(tested.intersection(variables_of(argument)) for argument in _restricted_arguments(branch))


def _restricted_arguments(expr: Expr) -> Iterator[Expr]:
    for node in walk(expr):
        if node.op in (LOG, ASIN) or (node.op == POW and not is_whole(node.args[1])):
            yield node.args[0]


def _ramped(rate: Expr, sizes: Array) -> Expr:
    def change(node: Expr) -> Expr | None:
        if node.op == WHEN:
            # The opposite of a condition c is 1/2 - c, so the weights of two branches add up to 1.
            condition, branch = (_ramped(part, sizes) for part in node.args)
            weight = build(MIN, [mul(number(2), condition), number(1)])
            return when(condition, mul(weight, branch))
        if node.op == SIGN and min(variables_of(node), default=np.inf) < len(sizes):
            argument = _ramped(node.args[0], sizes)
            return ramp_of(mul(argument, power(_width(argument, sizes), -1)))
        return None

    return replaced(rate, change)


def _width(argument: Expr, sizes: Array) -> Expr:
    """Return by how much the `argument` changes if each of its states moves by a small share of its size."""
    changes = [
        call(ABS, add(_shifted(argument, i, STEEP * sizes[i]), mul(number(-1), argument)))
        for i in sorted(variables_of(argument))
        if i < len(sizes)
    ]
    return add(*changes, number(_LEAST_WIDTH))


def _shifted(expr: Expr, state: int, shift: float) -> Expr:
    old = variable(state)
    return replaced(expr, lambda node: add(old, number(shift)) if node.form == old.form else None)
