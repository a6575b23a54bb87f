"""`require`, `forbid` and `conserve`, read and checked against each other and against known equations."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import linprog

from skodesr._compiled import Array
from skodesr._data.arguments import listed
from skodesr._expressions.operators import HOLE, PARAMETER, VARIABLE
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import (
    Expr,
    add,
    constant,
    hole,
    holes_of,
    map_leaves,
    mul,
    number,
    operators_in,
    parameters_of,
    split,
    terms_of,
    variables_of,
    walk,
)
from skodesr._model.model import Model
from skodesr._model.rules import Rule, coefficients
from skodesr._model.text import Names, naming

_MOST_REQUIRED = 12


def read_rule(
    output: str, require: Any, forbid: Any, known: Expr | None, names: Names, operators: Collection[str]
) -> Rule:
    names, where = Names(names.variables), f"for {output!r}"
    if len(listed(require)) > _MOST_REQUIRED:
        raise ValueError(
            f"require has {len(listed(require))} terms {where}, and the limit is {_MOST_REQUIRED}."
        )
    with naming(f"forbid[{output!r}]"):
        banned = [_term(text, names)[1] for text in listed(forbid)]
    with naming(f"require[{output!r}]"):
        required = tuple(_term(text, names) for text in listed(require))
    variables = frozenset(int(body.value) for body in banned if body.op == VARIABLE)
    rule = Rule(required, variables, tuple(body for body in banned if body.op != VARIABLE))

    known = known and map_leaves(known, lambda leaf: constant() if leaf.op == PARAMETER else leaf)
    if known and rule.bans(known):
        raise ValueError(f"known and forbid contradict each other {where}.")
    forms = [body.form for _, body in required]
    for sign, body in required:
        term = names.shown(body)
        if forms.count(body.form) > 1:
            raise ValueError(f"require lists {term} twice {where}. A term has one sign.")
        if rule.bans(body):
            raise ValueError(f"require and forbid contradict each other on {term} {where}.")
        if needed := {name for node in walk(body) for name in operators_in(node)} - set(operators):
            raise ValueError(f"require and operators contradict each other: {term} needs {sorted(needed)}.")
        given = known and coefficients(expand(known)).get(body.form)
        if known and (given is None or (sign * given.value < 0 and not given.n_constants)):
            raise ValueError(f"require and known contradict each other on {term} {where}.")
    return rule


def _term(text: str, names: Names) -> tuple[int, Expr]:
    """The sign that the text begins with, if any, and the term without its coefficient."""
    if not isinstance(text, str):
        raise TypeError(f"A term must be text, such as '+x*y', not {text!r}.")
    expr = names.read(text)
    signed = text.lstrip().startswith(("+", "-")) and text not in names.variables
    if len(terms_of(expr)) != 1:
        raise ValueError(f"{text!r} is not one term. List each term on its own, as in ['+x*y', '-y'].")
    coefficient, body = split(expr)
    return int(np.sign(coefficient.value)) * signed, body


def read_laws(texts: Sequence[str], names: Names, states: Sequence[str], second_order: bool) -> Array:
    """The weights `(totals, states)`."""
    if texts and second_order:
        raise ValueError("totals can be conserved only with order=1.")
    laws = np.zeros((len(texts), len(states)))
    for weights, text in zip(laws, texts, strict=True):
        for coefficient, body in map(split, terms_of(expand(Names(names.variables).read(text)))):
            if body.op == VARIABLE and body.value < len(weights):
                weights[int(body.value)] = coefficient.value
            elif body.form != "1":
                raise ValueError(
                    f"{text!r} is not a weighted sum of the states {list(states)}, such as 'A + 2*B'."
                )
        if not weights.any():
            raise ValueError(f"{text!r} holds no state.")
    return laws


def with_laws(model: Model, laws: Array, rules: Sequence[Rule], names: Names) -> Model:
    """A model that conserves the totals: by tying the fillings' constants, or else by solving for some rates."""
    if not len(laws):
        return model
    whole = {one.equation for one in model.holes}
    known = [None if i in whole or not laws[:, i].any() else expand(e) for i, e in enumerate(model.equations)]
    if any(equation and (parameters_of(equation) or holes_of(equation)) for equation in known):
        return _solved(model, laws, known)
    bodies = [body for rule in rules for _, body in rule.required]
    bodies += [split(term)[1] for equation in known if equation for term in terms_of(equation)]
    for body in bodies:  # each needs coefficients, in the equations that may hold it, that cancel
        signs = {i: sign for i, rule in enumerate(rules) for sign, b in rule.required if b.form == body.form}
        tries = [[signs | {i: either} for either in (1, -1)] for i, sign in signs.items() if not sign] or [
            [signs]
        ]
        if not all(
            any(_can_cancel(body, chosen, rules, known, laws) for chosen in options) for options in tries
        ):
            raise ValueError(
                f"conserve contradicts require, forbid or known: nothing can cancel the term {names.shown(body)}."
            )
    return replace(model, laws=laws)


def _can_cancel(
    body: Expr, signs: dict[int, int], rules: Sequence[Rule], known: list[Expr | None], laws: Array
) -> bool:
    given = [equation and coefficients(equation).get(body.form) for equation in known]
    size = max((abs(coefficient.value) for coefficient in given if coefficient), default=1.0)
    bounds: list[tuple[float | None, float | None]] = []
    for i, (rule, coefficient) in enumerate(zip(rules, given, strict=True)):
        if known[i] or rule.bans(body):
            bounds.append((value := coefficient.value / size if coefficient else 0.0, value))
        else:
            bounds.append((1e-4 if signs.get(i, 0) > 0 else None, -1e-4 if signs.get(i, 0) < 0 else None))
    return bool(linprog(np.zeros(len(rules)), A_eq=laws, b_eq=np.zeros(len(laws)), bounds=bounds).success)


def _solved(model: Model, laws: Array, known: list[Expr | None]) -> Model:
    """By Gauss-Jordan elimination, each law gives the rate of one state that was to be searched for.

    A known flow mostly leaves a state that it mentions, so such a one is chosen first.
    """
    mentioned = {i for equation in known if equation for i in variables_of(equation)}
    free = [one.equation for one in model.holes if one.equation is not None and one.rule == Rule()]
    free.sort(key=lambda i: (i not in mentioned, -i))
    laws, pivots = laws / np.abs(laws).max(axis=1, keepdims=True), {}
    for row in range(len(laws)):
        if (state := next((i for i in free if abs(laws[row, i]) > 1e-9), None)) is not None:
            pivots[row], chosen = state, laws[row] / laws[row, state]
            laws -= np.outer(laws[:, state], chosen)
            laws[row] = chosen
    equations = list(model.equations)
    for row, weights in enumerate(laws):
        others = [i for i in np.flatnonzero(np.abs(weights) > 1e-9) if i != pivots.get(row)]
        rest = add(*[mul(number(-weights[i]), model.equations[i]) for i in others])
        if row in pivots:
            equations[pivots[row]] = rest
        elif any(abs(split(term)[0].value) > 1e-9 for term in terms_of(expand(rest))):
            raise ValueError(
                "conserve contradicts known: its equations do not cancel, and no state without require or forbid "
                "is left to balance them."
            )
    kept = [k for k, one in enumerate(model.holes) if one.equation not in pivots.values()]
    renumbered = replace(model, equations=tuple(equations)).rewritten(
        lambda node: hole(kept.index(node.op - HOLE), node.args) if node.op >= HOLE else node
    )
    return replace(model, equations=renumbered, holes=tuple(model.holes[k] for k in kept))
