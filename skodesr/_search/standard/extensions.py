"""A standard model with one more term, which is discovered.

`with_hole` opens a place for the term, `single_terms` searches for it, and `with_term` writes it into the model.
"""

from collections.abc import Sequence
from dataclasses import replace

from skodesr._expressions.symbolic import to_sympy, to_text
from skodesr._expressions.tree import ZERO, Expr, add, constants_of, hole, parameter, variable, with_leaves
from skodesr._fitting.fit import Fit
from skodesr._fitting.regression import Regression
from skodesr._model.constants import Constant
from skodesr._model.model import Hole, Label, Model, Solution
from skodesr._search.budget import Budget
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.library import Library
from skodesr._search.prior import Context, Prior
from skodesr._search.selection import Selector
from skodesr._search.standard.starts import in_units_of, start_from


def with_hole(fit: Fit, equation: int, width: int) -> Fit:
    """Return the fit with an unknown function of the first `width` variables added to an equation. It is 0 so far."""
    given = fit.model.original or fit.model
    function = hole(0, map(variable, range(width)))
    unnamed = Hole(name="", arguments=("",) * width)
    opened = replace(given, equations=_with_summand(given, equation, function), holes=(unnamed,))
    solution = Solution(fillings=(ZERO,), constants=fit.solution.constants)
    return start_from(fit, in_units_of(fit, opened), solution)


def single_terms(regression: Regression, library: Library, prior: Prior, budget: Budget) -> list[Found]:
    """Return the likeliest fillings of one term.

    The best one without inner constants is always among them, since a curve may only be mending the linearisation.
    """
    count = budget.settings.standard.terms
    search = EquationSearch(regression, prior, budget, Context())
    selector = Selector(regression, library, prior, Context())
    search.offer_all(selector.sums(width=count, depth=1, plain=True))
    search.offer_all(selector.sums(width=2 * count, depth=1, plain=False))
    search.offer_all(selector.curves(beside=[], count=2 * count))

    ranked = search.ranked()
    best = ranked[:count]
    if not any(map(_is_plain, best)):
        plain = [found for found in ranked if _is_plain(found)]
        best += plain[:1]
    return best


def _is_plain(found: Found) -> bool:
    return found.equation.n_constants == 1


def with_term(fit: Fit, equation: int, term: Expr, price: float, names: Sequence[str]) -> Fit:
    """Return a start for a standard model plus a `term` in the user's units, whose constants become named ones.

    `price` is that of the term's structure, and `names` are those of the model's variables.
    """
    given = fit.model.original or fit.model
    constants = _with_more_constants(given.constants, term.n_constants, names)
    parameters = map(parameter, range(len(given.constants), len(constants)))
    named_term = with_leaves(term, parameters)
    text = to_text(to_sympy(named_term, names, [constant.name for constant in constants]))
    model = replace(
        given,
        equations=_with_summand(given, equation, named_term),
        constants=constants,
        label=_extended_label(given.label, equation, text, price),
    )
    solution = Solution(constants=(*fit.solution.constants, *constants_of(term)))
    return start_from(fit, in_units_of(fit, model), solution)


def _with_summand(model: Model, equation: int, summand: Expr) -> tuple[Expr, ...]:
    """Return the model's equations, with the summand added to one of them."""
    equations = list(model.equations)
    equations[equation] = add(equations[equation], summand)
    return tuple(equations)


def _with_more_constants(
    constants: Sequence[Constant], count: int, taken: Sequence[str]
) -> tuple[Constant, ...]:
    """Return the constants and `count` new ones, whose names are neither `taken` nor those of the others."""
    extended = list(constants)
    for _ in range(count):
        used = {*taken, *(constant.name for constant in extended)}
        name = f"c{len(extended)}"
        while name in used:
            name += "_"
        extended.append(Constant(name))
    return tuple(extended)


def _extended_label(label: Label, equation: int, text: str, price: float) -> Label:
    """Return the label of a model that has gained a term of that `text` and `price` in one equation."""
    texts = list(label.texts)
    if texts[equation]:
        texts[equation] = f"{texts[equation]} + {text}"
    return label._replace(is_extended=True, price=label.price + price, texts=tuple(texts))
