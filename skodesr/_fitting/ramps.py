"""The sign of a state as a steep ramp, max(-1, min(x / width, 1)).

A state that dry friction holds at 0 makes a solver chatter around the jump, and that hides the slopes of a misfit. On
a ramp it comes to rest. As the width shrinks, this solution tends to that of the jump (Filippov 1988).
"""

from collections.abc import Sequence

from skodesr._compiled import Array
from skodesr._expressions.operators import MAX, MIN, SIGN, VARIABLE, WHEN
from skodesr._expressions.tree import Expr, build, mul, number, replaced

STEEP = 1e-5


def with_ramps(rates: Sequence[Expr], sizes: Array, share: float = STEEP) -> tuple[Expr, ...]:
    """Return the rates with a ramp for the sign of each state. Its width is that share of the state's size."""

    def ramp(node: Expr) -> Expr | None:
        if node.op == WHEN:
            # A condition stays a jump, unless holding.py has to change it.
            return Expr(WHEN, (node.args[0], replaced(node.args[1], ramp)))
        if node.op != SIGN or node.args[0].op != VARIABLE or node.args[0].value >= len(rates):
            return None
        (state,) = node.args
        return ramp_of(mul(number(1 / (share * sizes[int(state.value)])), state))

    return tuple(replaced(rate, ramp) for rate in rates)


def ramp_of(scaled: Expr) -> Expr:
    """Return the ramp that rises from -1 to 1 as its argument does."""
    return build(MAX, [number(-1), build(MIN, [scaled, number(1)])])


def has_ramps(ramped: Sequence[Expr], rates: Sequence[Expr]) -> bool:
    return any(new.form != old.form for new, old in zip(ramped, rates, strict=True))
