"""Standard curves as the fillings of holes.

Where whole standard models cannot compete, a usual curve such as Michaelis and Menten's may still be the unknown
function of one argument that the user seeks.
"""

from collections import defaultdict
from dataclasses import replace

from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import Expr, constant, variable
from skodesr._model.catalogue.entries import TARGET, Entry, expression_of
from skodesr._model.catalogue.selection import Selection
from skodesr._model.model import Model

# The constants of a curve have this value until they are fitted.
_FIRST_VALUE = 0.8
# The catalogue's curves for special cases, which weigh less than this, are left out.
_LEAST_WEIGHT = 5.0


def with_rate_laws(model: Model, selection: Selection, timed: bool) -> Model:
    """Return the model with the selected curves offered to each hole of one argument.

    The whole equation of a state gets none.
    """
    curves = _rate_laws(selection)
    holes = []
    for hole in model.holes:
        is_whole_rate = timed and hole.equation is not None
        if len(hole.arguments) == 1 and not is_whole_rate:
            hole = hole._replace(curves=curves)
        holes.append(hole)
    return replace(model, holes=tuple(holes))


def _rate_laws(selection: Selection) -> tuple[tuple[Expr, float], ...]:
    """Return the selected models that can fill a hole of one argument, each as a filling with its share."""
    laws: dict[str, Expr] = {}
    weights: dict[str, float] = defaultdict(float)
    for name, weight in selection.weights().items():
        entry = selection.entry(name)
        if entry is None or entry.is_system or len(entry.arguments) != 1:
            continue
        if weight < _LEAST_WEIGHT and name not in selection.own:
            continue
        filling = _as_filling(entry)
        # The constants of a filling are fitted apart, so it cannot be a curve that needs one of them twice.
        if filling.n_constants == len(entry.constants):
            laws[filling.form] = filling
            weights[filling.form] += weight
    total = sum(weights.values())
    return tuple((law, weights[form] / total) for form, law in laws.items())


def _as_filling(curve: Entry) -> Expr:
    leaves = {named.name: constant(_FIRST_VALUE) for named in curve.constants}
    leaves[curve.arguments[0]] = variable(0)
    return tidy(expression_of(curve.formulas[TARGET], leaves))
