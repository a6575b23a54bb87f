"""The paper's own tokens: a float is a sign, a mantissa and an exponent, and a system is written in prefix order."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import NAMES, ON_REQUEST, POW, VARIABLE
from skodesr._expressions.tree import Expr, System, build, constant, is_whole, power, variable
from skodesr._networks.mio.tokens import MAX_STATES, PAD

MAX_LENGTH = 256
_MANTISSAS, _LARGEST_EXPONENT = 10_000, 100
POSITIVE, NEGATIVE, FIRST_MANTISSA = range(PAD + 1, PAD + 4)
FIRST_EXPONENT = FIRST_MANTISSA + _MANTISSAS
N_FLOAT_TOKENS = FIRST_EXPONENT + 2 * _LARGEST_EXPONENT + 1  # the paper's 10,203, and padding

_POWERS = {"pow2": 2, "inv": -1, "sqrt": 0.5}
_OPS = {name: op for op, name in NAMES.items() if name not in ON_REQUEST}  # weight files fix the vocabulary
_WORDS = ("|", *[f"x{i}" for i in range(MAX_STATES)], *_POWERS, *_OPS)
_TOKEN = {word: token for token, word in enumerate(_WORDS, N_FLOAT_TOKENS)}
N_TOKENS = N_FLOAT_TOKENS + len(_WORDS)
_BINARY = ("add", "mul", "pow")

# By how much each token changes the number of operands that are still to be written.
_OPENS = np.zeros(N_TOKENS, np.int64)
_OPENS[[_TOKEN[word] for word in ("|", *_BINARY)]] = 1
_OPENS[FIRST_EXPONENT:N_FLOAT_TOKENS] = _OPENS[_TOKEN["x0"] : _TOKEN["x0"] + MAX_STATES] = -1


def encode_floats(values: Array) -> Array:
    """Tokens `(..., 3)` of values rounded to four significant digits. A blank is padding."""
    sizes = np.minimum(np.abs(np.nan_to_num(values)), 9.999e103)
    exponents = np.floor(np.log10(np.where(sizes > 0, sizes, 1e3) / 0.99995)) - 3
    exponents = np.maximum(exponents, -_LARGEST_EXPONENT)
    mantissas = np.minimum(np.rint(sizes / 10**exponents), _MANTISSAS - 1)
    parts = (
        np.where(values < 0, NEGATIVE, POSITIVE),
        FIRST_MANTISSA + mantissas,
        FIRST_EXPONENT + _LARGEST_EXPONENT + exponents,
    )
    return np.where(np.isnan(values)[..., None], PAD, np.stack(parts, axis=-1)).astype(np.int64)


def _decode_float(sign: int, mantissa: int, exponent: int) -> float:
    size = float(f"{mantissa - FIRST_MANTISSA}e{exponent - FIRST_EXPONENT - _LARGEST_EXPONENT}")
    return -size if sign == NEGATIVE else size


def encode(system: System) -> list[int]:
    return [token for equation in system for token in (_TOKEN["|"], *_encode(equation))][1:]


def _encode(expr: Expr) -> list[int]:
    if expr.is_scalar:
        return list(encode_floats(np.array(expr.value)).tolist())
    if expr.op == VARIABLE:
        return [_TOKEN[expr.form]]
    if expr.op == POW:
        base, exponent = expr.args
        for word, value in _POWERS.items():
            if exponent.form == str(value):
                return [_TOKEN[word], *_encode(base)]
        if is_whole(exponent) and exponent.value < 0:
            return [_TOKEN["inv"], *_encode(power(base, -exponent.value))]
        if is_whole(exponent):
            return [_TOKEN["mul"], *_encode(base), *_encode(power(base, exponent.value - 1))]
    return [_TOKEN[NAMES[expr.op]]] * max(len(expr.args) - 1, 1) + [t for a in expr.args for t in _encode(a)]


def decode(tokens: Sequence[int]) -> System:
    """The system that a complete sequence stands for. Its floats become constants with those values."""
    stream = iter(tokens)
    return (_decode(stream), *[_decode(stream) for _separator in stream])


def _decode(tokens: Iterator[int]) -> Expr:
    token = next(tokens)
    if token < N_FLOAT_TOKENS:
        return constant(_decode_float(token, next(tokens), next(tokens)))
    word = _WORDS[token - N_FLOAT_TOKENS]
    if word in _POWERS:
        return power(_decode(tokens), _POWERS[word])
    if word in _OPS:
        return build(_OPS[word], [_decode(tokens) for _ in range(1 + (word in _BINARY))])
    return variable(token - _TOKEN["x0"])


class PrefixGrammar(NamedTuple):
    """Which tokens may follow a prefix, for a system of `n_states`. `operators` are named as users name them."""

    n_states: int
    operators: Collection[str]

    def allowed(self, prefixes: Array) -> Array:
        """A mask `(prefixes, vocabulary)`. A finished sequence can only be padded."""
        count, length = prefixes.shape
        last = prefixes[:, -1] if length else np.full(count, PAD)
        owed = 1 + _OPENS[prefixes].sum(1)
        later = self.n_states - 1 - (prefixes == _TOKEN["|"]).sum(1)
        spare = MAX_LENGTH - length - owed - 2 * later  # if variables alone were to follow
        signed = (last == POSITIVE) | (last == NEGATIVE)
        unscaled = (last >= FIRST_MANTISSA) & (last < FIRST_EXPONENT)
        operand = (owed > 0) & ~signed & ~unscaled
        mask = np.zeros((count, N_TOKENS), bool)
        mask[:, PAD], mask[:, _TOKEN["|"]] = (owed == 0) & (later == 0), (owed == 0) & (later > 0)
        mask[:, POSITIVE] = mask[:, NEGATIVE] = operand & (spare >= 2)
        mask[signed, FIRST_MANTISSA:FIRST_EXPONENT] = mask[unscaled, FIRST_EXPONENT:N_FLOAT_TOKENS] = True
        mask[operand, _TOKEN["x0"] : _TOKEN["x0"] + self.n_states] = True
        for word in (*_POWERS, *_OPS):
            if word in ("add", "mul", "pow2") or {"inv": "div"}.get(word, word) in self.operators:
                mask[:, _TOKEN[word]] = operand & (spare >= 1 + (word in _BINARY))
        return mask
