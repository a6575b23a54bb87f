"""A system with a value for each of its unknowns: all that a solver needs to know of a model."""

from collections.abc import Mapping
from typing import NamedTuple

from skodesr._expressions.operators import INCREASE, VARIABLE
from skodesr._expressions.tree import ZERO, Expr, System, add, mul, number, variable


class Dynamics(NamedTuple):
    """A system that is ready to be solved.

    Its fields mean what those of a `Model` do, but they hold no named constant and no hole.
    """

    equations: System
    outputs: tuple[int, ...] = ()
    lags: Mapping[int, Expr] = {}
    start_formulas: Mapping[int, Expr] = {}

    @property
    def rates(self) -> System:
        """The derivative of each state. The place of an output holds 0, and no equation reads it."""
        if not self.outputs:
            return self.equations
        rates = list(self.equations)
        for i in self.outputs:
            rates[i] = ZERO
        return tuple(rates)

    @property
    def output_formulas(self) -> dict[int, Expr]:
        """The formula of each output, by its index among the equations."""
        return {i: self.equations[i] for i in self.outputs}

    @property
    def expressions(self) -> System:
        """The equations, start formulas and lags, in the order in which their constants are numbered."""
        return (*self.equations, *self.start_formulas.values(), *self.lags.values())


def with_increases(output: Expr, width: int) -> Expr:
    """Return an output with each `increase(e)` written out, as e at this row less e at the previous one.

    The result is a function of the `width` variables, and then of their values at the previous row.
    """

    def visit(node: Expr, shift: int) -> Expr:
        if node.op == INCREASE:
            now = visit(node.args[0], 0)
            before = visit(node.args[0], width)
            return add(now, mul(number(-1), before))
        if node.op == VARIABLE:
            return variable(int(node.value) + shift)
        if not node.args:
            return node
        return Expr(node.op, tuple(visit(arg, shift) for arg in node.args))

    return visit(output, 0)
