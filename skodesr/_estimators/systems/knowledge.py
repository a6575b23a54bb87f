"""Prior knowledge by name, read into rules. Contradictions are refused here, before any fitting."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import linprog

from skodesr._compiled import Array
from skodesr._data.arguments import listed
from skodesr._estimators.systems.layout import Layout
from skodesr._expressions.operators import ADD, POW, VARIABLE
from skodesr._expressions.parsing import parse
from skodesr._expressions.rewriting import expand
from skodesr._expressions.symbolic import from_sympy, quoted, to_sympy, to_text
from skodesr._expressions.tree import Expr, split, terms_of, walk
from skodesr._search.prior import operators_in
from skodesr._search.rules import Rule, coefficients

_MOST_REQUIRED = 12


class Knowledge(NamedTuple):
    """In the user's units."""

    rules: list[Rule]  # one per state
    laws: Array  # (totals, states): the weights of each conserved total

    @classmethod
    def read(
        cls, layout: Layout, operators: Collection[str], require: Any, forbid: Any, known: Any, conserve: Any
    ) -> "Knowledge":
        required, forbidden, given = (
            _by_state(name, value, layout.states)
            for name, value in (("require", require), ("forbid", forbid), ("known", known))
        )
        rules = []
        for state in layout.states:
            with _naming(f"forbid[{state!r}]"):
                banned = [_term(text, layout)[1] for text in listed(forbidden.get(state))]
            with _naming(f"known[{state!r}]"):
                text = given.get(state)
                equation = None if text is None else _read(str(text) if np.isscalar(text) else text, layout)
            with _naming(f"require[{state!r}]"):
                terms = tuple(_term(text, layout) for text in listed(required.get(state)))
            variables = frozenset(int(body.value) for body in banned if body.op == VARIABLE)
            rules.append(Rule(equation, terms, variables, tuple(b for b in banned if b.op != VARIABLE)))
            _check_rule(rules[-1], state, layout, operators)
        with _naming("conserve"):
            laws = np.reshape([_law(text, layout) for text in listed(conserve)], (-1, len(rules)))
        _check_laws(rules, laws, layout)
        return cls(rules, laws)


@contextmanager
def _naming(parameter: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{parameter}: {error}") from error


def _by_state(parameter: str, value: Any, states: list[str]) -> Mapping[str, Any]:
    if not isinstance(value, Mapping | None):
        raise ValueError(f"{parameter} must be a dict from the name of a state to text, not {value!r}.")
    if unknown := [key for key in value or () if key not in states]:
        raise ValueError(f"{parameter} has {unknown}, which are not among the states {states}.")
    return value or {}


def _read(text: str, layout: Layout) -> Expr:
    """A column's whole name needs no backticks."""
    names = layout.variables
    expr = from_sympy(parse(quoted(text) if text in names and "`" not in text else text, names), names)
    if sum(1 for _ in walk(expr)) > 300 or _expanded_terms(expr) > 300:
        raise ValueError(
            "the text has more than 300 parts, or multiplies out to more, and that is the limit."
        )
    return expr


def _expanded_terms(expr: Expr) -> float:
    """An upper bound."""
    counts = [_expanded_terms(arg) for arg in expr.args] or [1.0]
    if expr.op == POW and expr.args[1].value in (2, 3, 4):
        return min(counts[0], 1e6) ** expr.args[1].value
    return sum(counts) if expr.op == ADD else float(np.prod(counts))


def _term(text: str, layout: Layout) -> tuple[int, Expr]:
    """The sign that the text begins with, if any, and the term without its coefficient."""
    expr = _read(text, layout)
    signed = text.lstrip().startswith(("+", "-")) and text not in layout.variables
    if len(terms_of(expr)) != 1:
        raise ValueError(f"{text!r} is not one term. List each term on its own, as in ['+x*y', '-y'].")
    coefficient, body = split(expr)
    return int(np.sign(coefficient.value)) * signed, body


def _law(text: str, layout: Layout) -> Array:
    if layout.order != 1:
        raise ValueError("totals can be conserved only with order=1.")
    weights = np.zeros(len(layout.states))
    for coefficient, body in map(split, terms_of(expand(_read(text, layout)))):
        if body.op == VARIABLE and body.value < len(weights):
            weights[int(body.value)] = coefficient.value
        elif body.form != "1":
            raise ValueError(
                f"{text!r} is not a weighted sum of the states {layout.states}, such as 'A + 2*B'."
            )
    if not weights.any():
        raise ValueError(f"{text!r} holds no state.")
    return weights


def _shown(body: Expr, layout: Layout) -> str:
    return to_text(to_sympy(body, layout.variables))


def _check_rule(rule: Rule, state: str, layout: Layout, operators: Collection[str]) -> None:
    where = f"for {state!r}"
    if len(rule.required) > _MOST_REQUIRED:
        raise ValueError(
            f"require has {len(rule.required)} terms {where}, and the limit is {_MOST_REQUIRED}."
        )
    if rule.known is not None and rule.bans(rule.known):
        raise ValueError(f"known and forbid contradict each other {where}.")
    forms = [body.form for _, body in rule.required]
    for sign, body in rule.required:
        term = _shown(body, layout)
        if forms.count(body.form) > 1:
            raise ValueError(f"require lists {term} twice {where}. A term has one sign.")
        if rule.bans(body):
            raise ValueError(f"require and forbid contradict each other on {term} {where}.")
        if needed := {name for node in walk(body) for name in operators_in(node)} - set(operators):
            raise ValueError(f"require and operators contradict each other: {term} needs {sorted(needed)}.")
        given = None if rule.known is None else coefficients(expand(rule.known)).get(body.form)
        if rule.known is not None and (given is None or sign * given.value < 0):
            raise ValueError(f"require and known contradict each other on {term} {where}.")


def _check_laws(rules: list[Rule], laws: Array, layout: Layout) -> None:
    """Each known or required term needs coefficients, in the equations that may hold it, that cancel."""
    bodies = [body for rule in rules for _, body in rule.required]
    bodies += [split(term)[1] for rule in rules if rule.known for term in terms_of(expand(rule.known))]
    for body in bodies if len(laws) else ():
        signs = {
            i: sign
            for i, rule in enumerate(rules)
            for sign, other in rule.required
            if other.form == body.form
        }
        tries = [[signs | {i: either} for either in (1, -1)] for i, sign in signs.items() if not sign] or [
            [signs]
        ]
        if not all(any(_can_cancel(body, chosen, rules, laws) for chosen in options) for options in tries):
            term = _shown(body, layout)
            raise ValueError(
                f"conserve contradicts require, forbid or known: nothing can cancel the term {term}."
            )


def _can_cancel(body: Expr, signs: dict[int, int], rules: list[Rule], laws: Array) -> bool:
    known = [rule.known and coefficients(expand(rule.known)).get(body.form) for rule in rules]
    size = max((abs(coefficient.value) for coefficient in known if coefficient), default=1.0)
    bounds: list[tuple[float | None, float | None]] = []
    for i, (rule, coefficient) in enumerate(zip(rules, known, strict=True)):
        if rule.known or rule.bans(body):
            bounds.append((value := coefficient.value / size if coefficient else 0.0, value))
        else:
            bounds.append((1e-4 if signs.get(i, 0) > 0 else None, -1e-4 if signs.get(i, 0) < 0 else None))
    return bool(linprog(np.zeros(len(rules)), A_eq=laws, b_eq=np.zeros(len(laws)), bounds=bounds).success)
