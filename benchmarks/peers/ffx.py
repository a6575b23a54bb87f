"""FFX. Its licence allows non-commercial use only."""

import warnings
from typing import Any
from unittest.mock import patch

import sympy

from benchmarks.peers.base import TablePeer
from benchmarks.problems import Array


class FFX(TablePeer):
    """The most accurate model on FFX's front. The MIO paper turns `nonlinear` (abs, log) and `hinges` off."""

    def __init__(self, nonlinear: bool = True, hinges: bool = True) -> None:
        self.nonlinear, self.hinges = nonlinear, hinges

    def _discover(self, X: Array, y: Array) -> sympy.Expr:
        import ffx
        from ffx.core import model_factories

        # FFX has no parameters, only these module constants.
        switches = patch.multiple(
            model_factories, CONSIDER_NONLIN=self.nonlinear, CONSIDER_THRESH=self.hinges
        )
        with switches, warnings.catch_warnings(action="ignore"):
            model = ffx.run(X, y, X, y, [f"x{i}" for i in range(X.shape[1])])[-1]
        if hasattr(model, "constant"):
            return sympy.Float(model.constant)
        above = _combination(model.coefs_n[0], model.coefs_n[1:], model.bases_n)
        return above / _combination(1, model.coefs_d, model.bases_d) if model.bases_d else above


def _combination(offset: float, coefficients: Any, bases: Any) -> sympy.Expr:
    return sympy.Add(offset, *[float(c) * _base(base) for c, base in zip(coefficients, bases, strict=True)])


def _base(base: Any) -> sympy.Expr:
    if hasattr(base, "base1"):
        return _base(base.base1) * _base(base.base2)
    if hasattr(base, "exponent"):
        return sympy.Symbol(f"x{base.var}") ** sympy.Rational(base.exponent)
    u = _base(base.simple_base)
    functions = {  # by FFX's operator codes
        1: lambda: abs(u),
        2: lambda: sympy.Max(0, u),
        3: lambda: sympy.Min(0, u),
        4: lambda: sympy.log(u) / sympy.log(10.0),
        5: lambda: sympy.Max(0, float(base.thr) - u),
        6: lambda: sympy.Max(0, u - float(base.thr)),
    }
    return functions[base.nonlin_op]()
