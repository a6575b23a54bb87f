"""A rival in a few words: what it has that the model has not."""

from collections.abc import Iterator, Sequence

from skodesr._estimators.printing import NamedAnswer
from skodesr._expressions.symbolic import to_sympy, to_text
from skodesr._expressions.tree import Expr, add, split, terms_of

# A rival is told by its difference only if it shares at least so many terms with the model.
_LEAST_SHARED = 2


def rival_text(rival: NamedAnswer, model: NamedAnswer, left_sides: Sequence[str]) -> str:
    """Return a rival's equations and functions, without what it shares with the model."""
    is_comparable = rival.answer.model.key == model.answer.model.key and rival.variables == model.variables
    differences = list(_differences(rival, model, left_sides)) if is_comparable else []
    return "; ".join(differences or _own_lines(rival, model))


def _own_lines(rival: NamedAnswer, model: NamedAnswer) -> list[str]:
    """Return a rival's lines. If its written equations are the model's, then only its functions and lags can differ."""
    further = [*rival.lag_lines(), *rival.function_lines()]
    texts = rival.answer.model.label.texts
    is_written = texts and all(texts[-len(rival.outputs) :])
    if further and is_written and texts == model.answer.model.label.texts:
        return further
    return [*rival.equation_texts(), *further]


def _differences(rival: NamedAnswer, model: NamedAnswer, left_sides: Sequence[str]) -> Iterator[str]:
    """Yield a text for each filling of another form, where two answers fill the holes of one model."""
    holes = rival.answer.model.holes
    n_leading = len(rival.answer.model.equations) - len(left_sides)
    fillings = zip(rival.answer.solution.fillings, model.answer.solution.fillings, strict=True)
    for hole, (own, other) in zip(holes, fillings, strict=True):
        if own.form == other.form:
            continue
        text = _difference(own, other, hole.arguments)
        if hole.equation is None:
            yield f"{rival.call_of(hole)} = {text}"
        elif len(left_sides) > 1:
            yield f"{left_sides[hole.equation - n_leading]} = {text}"
        else:
            yield text


def _difference(own: Expr, other: Expr, names: Sequence[str]) -> str:
    """Return a filling as text, or if it has most of the `other` one's terms, how it differs from that."""

    def text(terms: Sequence[Expr]) -> str:
        return to_text(to_sympy(add(*terms), names))

    added = _unmatched(terms_of(own), terms_of(other))
    lacking = _unmatched(terms_of(other), terms_of(own))
    n_shared = len(terms_of(own)) - len(added)
    if n_shared < max(_LEAST_SHARED, len(added)) or not (added or lacking):
        return text(terms_of(own))
    if not lacking:
        return f"the same terms, and {text(added)}"
    if not added:
        return f"the same terms, without {text(lacking)}"
    return f"the same terms, with {text(added)} in place of {text(lacking)}"


def _unmatched(terms: Sequence[Expr], others: Sequence[Expr]) -> list[Expr]:
    """Return the terms that none of the `others` equals, apart from the values of constants and coefficients."""
    forms = [body.form for _, body in map(split, others)]
    unmatched = []
    for term in terms:
        _, body = split(term)
        if body.form in forms:
            forms.remove(body.form)
        else:
            unmatched.append(term)
    return unmatched
