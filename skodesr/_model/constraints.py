"""The parameters `require` and `forbid`, read into a `Rule` and checked against each other and the known equations."""

from collections.abc import Collection
from typing import Any

import numpy as np

from skodesr._data.arguments import listed
from skodesr._expressions.operators import PARAMETER, VARIABLE
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import Expr, constant, map_leaves, operators_in, split, terms_of, walk
from skodesr._model.rules import Rule, coefficients
from skodesr._model.text import Names, naming

_MOST_REQUIRED = 12


def read_rule(output: str, require: Any, forbid: Any, names: Names) -> Rule:
    """Return the rule for the equation of the state or target named `output`. Its terms may use only variables."""
    names = Names(names.variables)
    required_texts = listed(require)
    if len(required_texts) > _MOST_REQUIRED:
        raise ValueError(
            f"require has {len(required_texts)} terms for {output!r}, and the limit is {_MOST_REQUIRED}."
        )

    banned_variables = set()
    banned_terms = []
    with naming(f"forbid[{output!r}]"):
        for text in listed(forbid):
            _, body = _read_term(text, names)
            if body.op == VARIABLE:
                banned_variables.add(int(body.value))
            else:
                banned_terms.append(body)
    with naming(f"require[{output!r}]"):
        required = [_read_term(text, names) for text in required_texts]
    return Rule(tuple(required), frozenset(banned_variables), tuple(banned_terms))


def _read_term(text: str, names: Names) -> tuple[int, Expr]:
    """Return the sign that a text begins with, or else 0, and the term without its coefficient."""
    if not isinstance(text, str):
        raise TypeError(f"A term must be text, such as '+x*y', not {text!r}.")
    term = names.read(text)
    if len(terms_of(term)) != 1:
        raise ValueError(f"{text!r} is not one term. List each term on its own, as in ['+x*y', '-y'].")
    coefficient, body = split(term)
    sign = int(np.sign(coefficient.value))
    # The name of a column may itself begin with a sign.
    if text.lstrip().startswith(("+", "-")) and text not in names.variables:
        return sign, body
    return 0, body


def check_rule(rule: Rule, output: str, known: Expr | None, names: Names, operators: Collection[str]) -> None:
    """Refuse a rule that contradicts itself, the `operators`, or the `known` equation of its `output`."""
    names = Names(names.variables)
    if known is not None:
        known = map_leaves(known, _without_name)
        if rule.bans(known):
            raise ValueError(f"known and forbid contradict each other for {output!r}.")

    forms = [body.form for _, body in rule.required]
    for sign, body in rule.required:
        term = names.shown(body)
        if forms.count(body.form) > 1:
            raise ValueError(f"require lists {term} twice for {output!r}. A term has one sign.")
        if rule.bans(body):
            raise ValueError(f"require and forbid contradict each other on {term} for {output!r}.")
        missing = needed_operators(body) - set(operators)
        if missing:
            raise ValueError(f"require and operators contradict each other: {term} needs {sorted(missing)}.")
        if known is not None and not _can_hold(known, sign, body):
            raise ValueError(f"require and known contradict each other on {term} for {output!r}.")


def needed_operators(expr: Expr) -> set[str]:
    """Return the names, as in `operators=`, of all that an expression needs beyond sums and products."""
    needed: set[str] = set()
    for node in walk(expr):
        needed.update(operators_in(node))
    return needed


def _without_name(leaf: Expr) -> Expr:
    """Return a free constant in the place of a named one, so that it merges into the coefficient of its term."""
    if leaf.op == PARAMETER:
        return constant()
    return leaf


def _can_hold(known: Expr, sign: int, body: Expr) -> bool:
    """Return whether a known equation has the term `body`, with a coefficient that is free or of the right sign."""
    coefficient = coefficients(expand(known)).get(body.form)
    if coefficient is None:
        return False
    is_free = coefficient.n_constants > 0
    has_wrong_sign = sign * coefficient.value < 0
    return is_free or not has_wrong_sign
