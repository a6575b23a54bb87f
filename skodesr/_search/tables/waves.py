"""Waves that a form's residuals call for, however fast."""

from collections.abc import Iterator

import numpy as np

from skodesr._data.tables import Table
from skodesr._expressions.operators import COS, SIN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ONE, Expr, add, call, constant, mul, number, variable
from skodesr._search.periodogram import strongest_waves
from skodesr._search.prior import Prior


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
