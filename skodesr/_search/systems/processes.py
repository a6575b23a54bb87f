"""Replacing a process in all the equations that it feeds.

A shared term is cheap, so a wrong one holds its place against any change to one equation alone.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

from skodesr._expressions.tree import Expr, System, add, constant, mul, split, terms_of
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.screening import Regressions
from skodesr._model.model import Hole
from skodesr._search.equations import Found


def exchanges(
    system: System,
    rivals: Sequence[Sequence[Found]],
    problems: Regressions,
    holes: Sequence[Hole],
    count: int,
) -> Iterator[System]:
    """For each state, up to `count` systems in which a rival form's new terms replace the shared ones that it drops."""
    free = [k for k, hole in enumerate(holes) if hole.equation is not None]
    for i in free:
        others = [j for j in free if j != i]
        changes = (_exchanged(system, i, rival.equation, others) for rival in rivals[i])
        for change in islice(filter(None, changes), count):
            fitted = {
                j: form if j == i else fit_equation(problems(j), holes[j].rule.completed(form))[0]
                for j, form in change.items()
            }
            yield tuple(fitted.get(j, equation) for j, equation in enumerate(system))


def _exchanged(system: System, state: int, rival: Expr, others: list[int]) -> dict[int, Expr]:
    """The new equations by state, or none if no other one changes."""
    before, after = _bodies(system[state]), _bodies(rival)
    dropped = {form for form, body in before.items() if form not in after and body.args}
    new = [mul(constant(), body) for form, body in after.items() if form not in before and body.args]
    change = {
        j: add(*[term for term in terms_of(system[j]) if split(term)[1].form not in dropped], *new)
        for j in others
        if new and not dropped.isdisjoint(_bodies(system[j]))
    }
    return change and change | {state: rival}


def _bodies(equation: Expr) -> dict[str, Expr]:
    return {body.form: body for _, body in map(split, terms_of(equation))}
