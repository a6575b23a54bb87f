"""exp, log and sin of whole blocks, as polynomials without branches, so that the CPU takes many points at once.

The C library works one point at a time, and Numba has no vector library on most machines. Results are within
about two units in the last place. Extreme and undefined arguments still go to the C library.
"""

import math

import numpy as np

from skodesr._compiled import Array, inlined, ordered

# Constants in two parts. The first has so few digits that its product with a whole number is exact.
_LOG_TWO, _LOG_TWO_REST = 0.6931471803691238, 1.9082149292705877e-10
_PI, _PI_REST = 3.1415926534682512, 1.2154201013012384e-10
# Taylor coefficients, the highest first.
_EXP = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_SIN = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(10, -1, -1))
_ATANH = tuple(1 / (2 * k + 1) for k in range(10, -1, -1))
_ROOT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))


@ordered
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * x + coefficient
    return total


@inlined
def _usual_exp(x: float) -> float:
    """Return the exponential of a number between -700 and 700."""
    k = np.rint(x * (1 / math.log(2)))
    power_of_two = np.int64((np.int64(np.int32(k)) + 1023) << 52).view(np.float64)
    return _polynomial(_EXP, x - k * _LOG_TWO - k * _LOG_TWO_REST) * power_of_two


@ordered
def exp(a: Array, out: Array) -> None:
    """Here and below, `out` must be another array than `a`."""
    extreme = False
    for j in range(len(a)):
        usual = abs(a[j]) < 700
        out[j] = _usual_exp(a[j] if usual else 0.0)
        extreme |= not usual
    for j in range(len(a) * extreme):
        if not abs(a[j]) < 700:
            out[j] = np.exp(a[j])


@ordered
def log(a: Array, out: Array) -> None:
    extreme = False
    for j in range(len(a)):
        bits = np.float64(a[j]).view(np.int64)
        k = (bits - _ROOT_HALF_BITS) >> 52
        near_one = np.int64(bits - (k << 52)).view(np.float64)
        s, doublings = (near_one - 1) / (near_one + 1), np.float64(np.int32(k))
        out[j] = doublings * _LOG_TWO + (2 * s * _polynomial(_ATANH, s * s) + doublings * _LOG_TWO_REST)
        extreme |= not (a[j] > 1e-300) & (a[j] < 1e300)
    for j in range(len(a) * extreme):
        if not 1e-300 < a[j] < 1e300:
            out[j] = np.log(a[j])


@ordered
def sin(a: Array, out: Array, quarter_turns: int) -> None:
    """Of `a` plus 0, 1 or 2 quarter turns: the sine, the cosine, or minus the sine."""
    extreme, shift = False, 0.5 * quarter_turns
    for j in range(len(a)):
        usual = abs(a[j]) < 1e5
        x = a[j] if usual else 0.0
        k = np.rint(x * (1 / math.pi) + shift)
        r = x - (k - shift) * _PI - (k - shift) * _PI_REST
        value = r * _polynomial(_SIN, r * r)
        out[j] = min(max(-value if np.int32(k) & 1 else value, -1.0), 1.0)
        extreme |= not usual
    for j in range(len(a) * extreme):
        if not abs(a[j]) < 1e5:
            out[j] = np.cos(a[j]) if quarter_turns == 1 else (1 - quarter_turns) * np.sin(a[j])


@ordered
def power(a: Array, b: Array, out: Array) -> None:
    """Its relative error grows with the logarithm of the result."""
    extreme = False
    log(a, out)
    for j in range(len(a)):
        exponent = out[j] * b[j]
        usual = abs(exponent) < 100
        out[j] = _usual_exp(exponent if usual else 0.0) + (0.0 if usual else np.nan)
        extreme |= not usual
    for j in range(len(a) * extreme):
        if np.isnan(out[j]):
            out[j] = np.power(a[j], b[j])
