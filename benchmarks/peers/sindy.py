"""SINDy, through PySINDy."""

import itertools
import warnings
from typing import Any

import sympy

from benchmarks.peers.base import SystemPeer, closest, smoothed
from benchmarks.problems import Run, read


def _equations(model: Any) -> list[sympy.Expr]:
    """From the coefficients, since PySINDy's own text is rounded and does not parse."""
    coefficients = model.coefficients()
    terms = [read(name.replace(" ", "*"), len(coefficients)) for name in model.get_feature_names()]
    return [
        sympy.Add(*[float(c) * term for c, term in zip(row, terms, strict=True) if c]) for row in coefficients
    ]


class SINDy(SystemPeer):
    """The defaults are the MIO paper's: STLSQ on second-order differences, with a quadratic library."""

    def __init__(self, threshold: float = 0.1, degree: int = 2) -> None:
        self.threshold, self.degree = threshold, degree

    def _discover(self, runs: list[Run]) -> list[sympy.Expr]:
        import pysindy

        model = pysindy.SINDy(
            pysindy.STLSQ(threshold=self.threshold, max_iter=400),
            pysindy.PolynomialLibrary(self.degree),
            pysindy.FiniteDifference(order=2),
        )
        with warnings.catch_warnings(action="ignore"):
            return _equations(model.fit([x for _, x in runs], [t for t, _ in runs]))


class TunedSINDy(SystemPeer):
    """On smoothed data, with three libraries and each of `thresholds`. Simulation chooses among them."""

    def __init__(self, thresholds: tuple[float, ...] = (0.001, 0.01, 0.03, 0.06, 0.1, 0.3, 1.0)) -> None:
        self.thresholds = thresholds

    def _discover(self, runs: list[Run]) -> list[sympy.Expr]:
        import pysindy

        states, slopes = map(list, zip(*[smoothed(t, x) for t, x in runs], strict=True))
        systems = {}
        for (degree, waves), threshold in itertools.product(
            [(2, False), (3, False), (2, True)], self.thresholds
        ):
            library = pysindy.PolynomialLibrary(degree)
            optimizer = pysindy.STLSQ(threshold=threshold, alpha=1e-4, max_iter=400)
            model = pysindy.SINDy(optimizer, library + pysindy.FourierLibrary() if waves else library)
            with warnings.catch_warnings(action="ignore"):
                system = _equations(model.fit(states, [t for t, _ in runs], x_dot=slopes))
            systems[tuple(frozenset(e.as_coefficients_dict()) for e in system)] = system
        return closest(list(systems.values()), runs, [x[0] for x in states])
