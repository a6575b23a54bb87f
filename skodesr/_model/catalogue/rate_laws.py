"""Standard curves as the fillings of holes.

Where whole standard models cannot compete, a usual curve such as Michaelis and Menten's may still be the unknown
function of one argument that the user seeks.
"""

from dataclasses import replace
from functools import cache
from typing import Any

from skodesr._data.arguments import listed
from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import Expr, constant, variable
from skodesr._model.catalogue.entries import TARGET, Entry, entries, expression_of, is_all
from skodesr._model.model import Model

# The constants of a curve have this value until they are fitted.
_FIRST_VALUE = 0.8


def with_rate_laws(model: Model, standard: Any, timed: bool) -> Model:
    """Return the model with the curves that `standard` asks for offered to each hole of one argument.

    The whole equation of a state gets none.
    """
    names = _names_asked_for(standard)
    holes = []
    for hole in model.holes:
        is_whole_rate = timed and hole.equation is not None
        if len(hole.arguments) == 1 and not is_whole_rate:
            hole = hole._replace(curves=_rate_laws(names))
        holes.append(hole)
    return replace(model, holes=tuple(holes))


def _names_asked_for(standard: Any) -> tuple[str, ...]:
    """Return the names that `standard` lists. Of "all" models, those for special cases are left out."""
    if is_all(standard):
        return tuple(name for name, entry in entries().items() if entry.weight > 1)
    return tuple(listed(standard))


@cache
def _rate_laws(names: tuple[str, ...]) -> tuple[tuple[Expr, float], ...]:
    """Return those of the named models that can fill a hole of one argument, each as a filling with its weight."""
    laws = []
    for name in names:
        entry = entries().get(name)
        if entry is None or entry.is_system or len(entry.arguments) != 1:
            continue
        filling = _as_filling(entry)
        # The constants of a filling are fitted apart, so it cannot be a curve that needs one of them twice.
        if filling.n_constants == len(entry.constants):
            laws.append((filling, max(entry.weight, 1)))
    return tuple(laws)


def _as_filling(curve: Entry) -> Expr:
    leaves = {named.name: constant(_FIRST_VALUE) for named in curve.constants}
    leaves[curve.arguments[0]] = variable(0)
    return tidy(expression_of(curve.formulas[TARGET], leaves))
