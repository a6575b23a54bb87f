"""Where a dose may stand in an equation.

A dose that is given in an instant is an impulse, which has no square and of which no function can be taken. So a
dose may only be a plain factor of a term, as in `dose/V`.
"""

from collections.abc import Collection

from skodesr._expressions.operators import VARIABLE
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import Expr, factors_of, terms_of, variables_of
from skodesr._model.model import Model
from skodesr._model.text import Names


def misplaced_dose(equation: Expr, doses: Collection[int]) -> Expr | None:
    """Return the first term that holds a dose otherwise than as one plain factor, or None if there is none."""
    if variables_of(equation).isdisjoint(doses):
        return None
    for term in terms_of(expand(equation)):
        dosed_factors = [factor for factor in factors_of(term) if not variables_of(factor).isdisjoint(doses)]
        if len(dosed_factors) > 1 or any(factor.op != VARIABLE for factor in dosed_factors):
            return term
    return None


def refuse_misplaced_doses(model: Model, doses: Collection[int], names: Names) -> None:
    """Refuse a model with a misplaced dose in one of the equations that the user wrote."""
    for i, equation in enumerate(model.equations):
        if model.is_whole(i):
            continue
        term = misplaced_dose(equation, doses)
        if term is not None:
            raise ValueError(
                f"A dose must stand in a term of its own, as in 'dose/V', and not as in {names.shown(term)!r}."
            )
