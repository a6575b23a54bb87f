"""Walks over a model's equations, which find its holes and put fillings and values in their places."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import count

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import CONSTANT, HOLE, PARAMETER, VARIABLE
from skodesr._expressions.tree import Expr, System, build, constant, substitute, walk


def calls_of(equations: Iterable[Expr], index: int) -> list[Expr]:
    """Return the calls of the hole with that `index`, one for each different list of arguments."""
    calls_by_form = {}
    for equation in equations:
        for node in walk(equation):
            if node.op == HOLE + index:
                calls_by_form[node.form] = node
    return list(calls_by_form.values())


def rewrite(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """Return the expression with `change` applied to each leaf and each hole, from the inside out.

    The result is in canonical order, with like terms merged.
    """
    if not expr.args:
        return change(expr)
    rebuilt = build(expr.op, [rewrite(arg, change) for arg in expr.args])
    if expr.op >= HOLE:
        return change(rebuilt)
    return rebuilt


def write_out(expr: Expr, fillings: System, constants: Sequence[Expr]) -> Expr:
    """Return the expression in canonical order, with `fillings` for its holes and `constants` for its named ones."""

    def filled(node: Expr) -> Expr:
        if node.op >= HOLE:
            return substitute(fillings[node.op - HOLE], node.args)
        if node.op == PARAMETER:
            return constants[int(node.value)]
        return node

    return rewrite(expr, filled)


def assemble(
    equations: System, whole_holes: Mapping[int, int], fillings: System, constants: Sequence[float]
) -> tuple[System, Array]:
    """Return the equations with their fillings and values in place, and their slots. See `Model.assembled`.

    `whole_holes` maps each equation that is wholly unknown to its hole.
    """
    assembler = _Assembler(fillings, constants)
    system = []
    for i, equation in enumerate(equations):
        if i in whole_holes:
            system.append(assembler.whole_filling(whole_holes[i]))
        else:
            system.append(assembler.known_part(equation))
    return tuple(system), np.array(assembler.slots, np.int64)


class _Assembler:
    """Copies expressions from left to right, and notes in `slots` which unknown each constant of the copies is."""

    def __init__(self, fillings: System, constants: Sequence[float]) -> None:
        self.fillings = fillings
        self.constants = constants
        self.slots: list[int] = []

        # The constants of filling k are the unknowns from first_unknowns[k] up to first_unknowns[k + 1].
        self.first_unknowns = [len(constants)]
        for filling in fillings:
            self.first_unknowns.append(self.first_unknowns[-1] + filling.n_constants)

    def whole_filling(self, index: int) -> Expr:
        """Return the filling of a hole that is a whole equation. It already uses the model's variables."""
        first = self.first_unknowns[index]
        end = self.first_unknowns[index + 1]
        self.slots += range(first, end)
        return self.fillings[index]

    def known_part(self, node: Expr) -> Expr:
        """Return a part of the model's own equations, with its named constants and holes replaced."""
        if node.op == PARAMETER:
            unknown = int(node.value)
            self.slots.append(unknown)
            return constant(self.constants[unknown])
        if node.op >= HOLE:
            index = node.op - HOLE
            unknowns = count(self.first_unknowns[index])
            return self._filling_part(self.fillings[index], node.args, unknowns)
        if not node.args:
            return node
        return Expr(node.op, tuple([self.known_part(arg) for arg in node.args]))

    def _filling_part(self, node: Expr, arguments: System, unknowns: Iterator[int]) -> Expr:
        """Return a part of a filling, with the call's `arguments` for its variables.

        `unknowns` yields the index of each of the filling's constants in turn.
        """
        if node.op == CONSTANT:
            self.slots.append(next(unknowns))
            return node
        if node.op == VARIABLE:
            return self.known_part(arguments[int(node.value)])
        if not node.args:
            return node
        parts = [self._filling_part(arg, arguments, unknowns) for arg in node.args]
        return Expr(node.op, tuple(parts))
