import numpy as np
import pytest

from skodesr._expressions import elementary

rng = np.random.default_rng(0)
EXTREME = [0.0, -0.0, 1.0, np.nan, np.inf, -np.inf, 5e-324, 1e-310, 1e308, 709.5, -745.0, 710.0, 1e22, np.pi]
VALUES = np.concatenate([rng.normal(size=5000) * 10.0 ** rng.uniform(-8, 6, 5000), EXTREME])


@pytest.mark.parametrize(
    ("ours", "extra", "numpys", "atol"),
    [
        (elementary.exp, (), np.exp, 0),
        (elementary.log, (), np.log, 0),
        (elementary.sin, (0,), np.sin, 1e-20),
        (elementary.sin, (1,), np.cos, 1e-20),
        (elementary.sin, (2,), lambda x: -np.sin(x), 1e-20),
    ],
)
def test_functions_agree_with_numpy_to_rounding(ours, extra, numpys, atol):
    result = np.empty_like(VALUES)
    ours(VALUES, result, *extra)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result, numpys(VALUES), rtol=7e-16, atol=atol)


def test_powers_agree_with_numpy_at_every_edge():
    a, b = (grid.ravel() for grid in np.meshgrid(VALUES[-200:], [-2.0, -0.3, 1.7, 3.0, *EXTREME]))
    result = np.empty_like(a)
    elementary.power(a, b, result)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result, np.power(a, b), rtol=5e-14)
