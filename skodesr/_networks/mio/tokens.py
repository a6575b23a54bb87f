"""Forms as token sequences, and the grammar that makes every sample parse.

    sum    = term { "+" term } ")"
    term   = "1" | factor { factor }
    factor = variable | function sum

Every term has a free coefficient, so constants need no tokens. A cosine is a sine with a phase.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import COS, EXP, FUNCTIONS, LOG, SIN, VARIABLE
from skodesr._expressions.rewriting import expand, tidy
from skodesr._expressions.tree import (
    ONE,
    Expr,
    add,
    as_power,
    call,
    combination,
    constant,
    factors_of,
    is_whole,
    mul,
    number,
    power,
    split,
    terms_of,
    variable,
)

MAX_STATES = 4
MAX_LENGTH = 32
VOCABULARY = ("pad", ")", "+", "1", "x0", "x1", "x2", "x3", "sin", "exp", "log", "inv", "sqrt", "pow")
PAD, CLOSE, PLUS, UNIT, FIRST_VARIABLE = range(5)
FIRST_FUNCTION = FIRST_VARIABLE + MAX_STATES
_TOKEN = {name: token for token, name in enumerate(VOCABULARY)}
_CALLS = {"sin": SIN, "exp": EXP, "log": LOG}
_EXPONENTS = {"inv": number(-1), "sqrt": number(0.5), "pow": constant(1.5)}
_CALL_TOKENS = {op: _TOKEN[name] for name, op in _CALLS.items()}


def encode(equation: Expr) -> list[int]:
    """The tokens of an equation's expanded form, with terms and factors in one canonical order."""
    return _encode_sum(expand(equation))


def _encode_sum(expr: Expr) -> list[int]:
    terms = []
    for term in terms_of(expr):
        factors = sorted(tokens for factor in factors_of(split(term)[1]) for tokens in _encode_factor(factor))
        terms.append([token for factor in factors for token in factor] or [UNIT])
    terms.sort(key=lambda tokens: (len(tokens), tokens))
    return [*[token for term in terms or [[UNIT]] for token in (*term, PLUS)][:-1], CLOSE]


def _encode_factor(factor: Expr) -> list[list[int]]:
    base, exponent = as_power(factor)
    if base.op == COS:
        base = call(SIN, add(base.args[0], constant()))
    if not exponent.is_scalar or (base.op in FUNCTIONS and base.op not in _CALL_TOKENS):
        unknown = FUNCTIONS[base.op] if exponent.is_scalar else "a variable in an exponent"
        raise ValueError(f"The MIO network cannot write {unknown}.")
    if is_whole(exponent) and exponent.value > 0:
        if base.op == VARIABLE:
            return [[FIRST_VARIABLE + int(base.value)]] * int(exponent.value)
        if base.op in _CALL_TOKENS:
            return [[_CALL_TOKENS[base.op], *_encode_sum(base.args[0])]] * int(exponent.value)
    elif is_whole(exponent):
        return [[_TOKEN["inv"], *_encode_sum(base)]] * int(-exponent.value)
    return [[_TOKEN["sqrt" if exponent.form == "0.5" else "pow"], *_encode_sum(base)]]


def decode(tokens: Sequence[int]) -> Expr:
    """The form that a complete sequence stands for, with placeholder values for its constants."""
    return tidy(_decode_sum(iter(tokens)))


def _decode_sum(tokens: Iterator[int]) -> Expr:
    bodies = [ONE]
    for token in tokens:
        if token == CLOSE:
            break
        if token == PLUS:
            bodies.append(ONE)
        elif token >= FIRST_FUNCTION:
            name, inner = VOCABULARY[token], _decode_sum(tokens)
            factor = call(_CALLS[name], inner) if name in _CALLS else power(inner, _EXPONENTS[name])
            bodies[-1] = mul(bodies[-1], factor)
        elif token >= FIRST_VARIABLE:
            bodies[-1] = mul(bodies[-1], variable(token - FIRST_VARIABLE))
    return combination(bodies)


class TokenRules(NamedTuple):
    """Which tokens may follow a prefix, for a system of `n_states`."""

    n_states: int
    functions: frozenset[str] = frozenset(VOCABULARY[FIRST_FUNCTION:])

    def allowed(self, prefixes: Array) -> Array:
        """A mask `(prefixes, vocabulary)`. A finished sequence can only be padded."""
        count, length = prefixes.shape
        last = prefixes[:, -1] if length else np.full(count, PLUS)
        depth = 1 + (prefixes >= FIRST_FUNCTION).sum(1) - (prefixes == CLOSE).sum(1)
        spare = MAX_LENGTH - length - depth  # tokens left over once every open sum is closed
        opens_term = (last == PLUS) | (last >= FIRST_FUNCTION)
        takes_factor = last != UNIT
        mask = np.zeros((count, len(VOCABULARY)), bool)
        mask[:, CLOSE] = ~opens_term
        mask[:, PLUS] = ~opens_term & (spare >= 2)
        mask[:, UNIT] = opens_term
        mask[:, FIRST_VARIABLE : FIRST_VARIABLE + self.n_states] = (takes_factor & (spare >= 1))[:, None]
        mask[:, [_TOKEN[name] for name in self.functions]] = (takes_factor & (spare >= 3))[:, None]
        mask[depth == 0] = np.arange(len(VOCABULARY)) == PAD
        return mask
