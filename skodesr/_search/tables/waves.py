"""Waves that a form's residuals call for, however fast."""

from collections.abc import Iterator

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.operators import COS, SIN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ONE, Expr, add, call, constant, mul, number, variable
from skodesr._search.periodogram import PlaneWave, strongest_plane_wave, strongest_waves
from skodesr._search.prior import Prior
from skodesr._search.tables.table_prior import TablePrior

_HALF_TURNS = 3  # A wave of a product may have made up to so many half turns before it reaches the data.


def with_waves(equation: Expr, table: Table, prior: Prior) -> Iterator[Expr]:
    """The form plus a wave, whose amplitude is constant, or follows a column or the form itself."""
    x, y, weights = table
    carriers = [ONE, equation, *map(variable, range(len(x) if len(x) <= 4 else 0))]
    values = evaluate(carriers, x)
    signals = np.nan_to_num(values * weights * (y - values[1]), posinf=0, neginf=0)
    signals /= np.abs(signals).max(axis=1, keepdims=True) + 1e-300
    peaks = sorted(
        ((*peak, i) for i in range(len(x)) for peak in strongest_waves(x[i], signals)), reverse=True
    )
    op, shift = (SIN, 0.0) if "sin" in prior.operators else (COS, -np.pi / 2)
    for _, row, frequency, phase, i in peaks[: prior.settings.tables.waves]:
        angle = mul(constant(frequency), variable(i))
        waves = [call(op, add(angle, constant(phase + shift))), call(SIN, angle), call(COS, angle)]
        if abs(frequency / prior.scales[i] - 1) < 0.02:
            waves.append(call(op, add(mul(number(prior.scales[i]), variable(i)), constant(phase + shift))))
        for wave in waves:
            yield add(equation, mul(constant(), carriers[row], wave))
            yield add(constant(), mul(constant(), carriers[row] if row != 1 else ONE, wave))


def with_plane_wave(equation: Expr, table: Table, prior: TablePrior) -> Iterator[Expr]:
    """Yield a wave that travels across two columns, beside the form and beside an offset alone.

    Where both columns have lost their zero, it may also be a wave of their product, as in sin(ω*t).
    """
    x, y, weights = table
    if len(x) < 2:
        return
    op, shift = (SIN, 0.0) if "sin" in prior.operators else (COS, -np.pi / 2)
    mean = constant(np.average(y, weights=weights))
    for beside in (equation, mean):
        signal = np.nan_to_num(weights * (y - evaluate([beside], x)[0]), posinf=0, neginf=0)
        peak = strongest_plane_wave(x, signal / (np.abs(signal).max() + 1e-300))
        columns = [variable(i) for i in peak.columns]
        angle = add(*map(mul, map(constant, peak.frequencies), columns), constant(peak.phase + shift))
        yield add(beside, mul(constant(), call(op, angle)))
        if prior.layouts.floating.issuperset(peak.columns):
            for product in _touching_products(peak, shift):
                yield add(beside, mul(constant(), call(op, product)))


def _touching_products(peak: PlaneWave, shift: float) -> Iterator[Expr]:
    """Yield angles k*(x + p)*(z + q) that agree with a plane wave near x = z = 0, but for some half turns.

    The plane wave's angle is a*x + b*z + φ. So k*q = a, k*p = b, and k*p*q = φ + mπ for a whole number m.
    """
    x, z = map(variable, peak.columns)
    a, b = peak.frequencies
    for half_turns in range(-_HALF_TURNS, _HALF_TURNS + 1):
        phase = (peak.phase + shift) % np.pi + half_turns * np.pi
        if phase:
            k = a * b / phase
            yield mul(constant(k), add(x, constant(b / k)), add(z, constant(a / k)))
