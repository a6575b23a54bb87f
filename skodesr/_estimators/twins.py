"""Recognise a twin: the best form with simple numbers, such as an exponent of 2, set free as constants.

A twin is no other form, so its probability does not count against the best one. A table's search fits its twin on
purpose and marks it. A system's search meets twins among its edits, so they are recognised by their equations.
"""

from collections.abc import Sequence

from skodesr._estimators.answers import Answer
from skodesr._expressions.operators import ADD, CONSTANT, MUL, POW
from skodesr._expressions.tree import Expr, split


def is_twin(other: Answer, best: Answer) -> bool:
    """Return whether `other` is a twin of the `best` answer. The user's own models are meant as rivals, and are not."""
    if other.findings.twin:
        return True
    is_system = bool(best.sizes.size)
    if not is_system or "given" in (other.source, best.source):
        return False
    plain = best.system
    free = other.system
    if len(free) != len(plain) or other.varies.sum() != best.varies.sum():
        return False
    n_freed = sum(one.n_constants for one in free) - sum(one.n_constants for one in plain)
    # Any further unknown would be something else than a freed number, such as a lag.
    if not 0 < other.n_unknowns - best.n_unknowns <= n_freed:
        return False
    return all(map(frees, free, plain))


def frees(free: Expr, plain: Expr) -> bool:
    """Return whether `free` has the form of `plain`, but for constants in the place of any of its numbers.

    A coefficient or an exponent of 1 is such a number too, although it is not written.
    """
    if free.form == plain.form:
        return True
    if free.op == CONSTANT:
        return plain.is_scalar
    if free.op == MUL:
        coefficient, body = split(free)
        if coefficient.op == CONSTANT:
            return frees(body, split(plain)[1])
    if free.op == POW and free.args[1].op == CONSTANT and frees(free.args[0], plain):
        return True
    if free.op != plain.op or not free.args or len(free.args) != len(plain.args):
        return False
    if free.op in (ADD, MUL):
        return _frees_in_any_order(free.args, plain.args)
    return all(map(frees, free.args, plain.args))


def _frees_in_any_order(free: Sequence[Expr], plain: Sequence[Expr]) -> bool:
    if not free:
        return True
    for k, partner in enumerate(plain):
        others = [*plain[:k], *plain[k + 1 :]]
        if frees(free[0], partner) and _frees_in_any_order(free[1:], others):
            return True
    return False
