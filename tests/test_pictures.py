import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

from skodesr import GraphEqRegressor, MIORegressor
from tests.support import observe


@pytest.fixture(autouse=True)
def closing():
    yield
    pyplot.close("all")


def drawn(model, *data, kind="fit"):
    figure = model.plot(*data, kind=kind)
    figure.canvas.draw()
    return figure.axes


def test_the_band_holds_most_measurements(fitted, frames):
    band = drawn(fitted, frames)[0].collections[0].get_paths()[0]
    assert 0.85 < band.contains_points(frames[0][["time", "prey"]]).mean() < 1


def test_residuals(fitted, frames):
    dots = drawn(fitted, frames, kind="residuals")[1].lines[2].get_ydata()
    shares = (frames[2] / fitted.predict(frames[2]) - 1)["predator"]
    np.testing.assert_allclose(dots, shares / 0.05, rtol=0.25)


def test_phase_portraits(fitted, frames):
    [panel] = drawn(fitted, frames, kind="phase")
    np.testing.assert_array_equal(panel.lines[2].get_xydata(), frames[0][["prey", "predator"]])
    runs = observe(["-0.5*x0"], [2])
    x, rate = drawn(MIORegressor(proposals="search").fit(runs), runs, kind="phase")[0].lines[0].get_data()
    np.testing.assert_allclose(rate, -0.5 * x, rtol=0.02)


def test_front(fitted):
    [panel] = drawn(fitted, kind="front")
    np.testing.assert_allclose(panel.lines[1].get_ydata(), 1 - fitted.candidates_["score"])
    with pytest.raises(ValueError, match="kind must be one of"):
        fitted.plot(kind="pie")


def test_tables():
    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (50, 2)), columns=["idle", r"$\bad{$"])
    y = 1.37 * X.iloc[:, 1] ** 2
    model = GraphEqRegressor(proposals="search").fit(X, y)
    [panel] = drawn(model, X, y)
    grid, curve = panel.lines[1].get_data()
    np.testing.assert_allclose(curve, 1.37 * grid**2)
    assert panel.get_xlabel() == X.columns[1]
    np.testing.assert_allclose(drawn(model, X, y + 1, kind="residuals")[0].lines[0].get_ydata(), 1)
    product = X.prod(axis=1)
    np.testing.assert_allclose(*drawn(model.fit(X, product), X, product)[0].lines[0].get_data())


def test_notebooks_typeset_a_fitted_model(fitted):
    assert fitted._repr_mimebundle_()["text/latex"] == f"$${fitted.latex()}$$"
    assert not hasattr(fitted, "_repr_html_")
    assert "text/html" in MIORegressor()._repr_mimebundle_()


def test_runs_are_named_by_the_constant_inputs_in_which_they_differ():
    t = np.linspace(0, 3, 10)
    runs = [pd.DataFrame({"time": t, "u": u, "same": 1.0, "x": np.exp(-u * t)}) for u in (0.5, 2.0)]
    model = MIORegressor(known="-k*u*same*x", constants=["k"], inputs=["u", "same"]).fit(runs)
    for kind in ("fit", "residuals", "observed", "phase"):
        [legend] = model.plot(runs, kind=kind).legends
        assert [text.get_text() for text in legend.texts] == ["run 0: u = 0.5", "run 1: u = 2"]


def test_a_curve_fills_its_axis_and_lies_beneath_its_dots():
    X = pd.DataFrame({"x": np.linspace(1, 10, 14)})
    y = 10 * X["x"] + np.random.default_rng(0).normal(0, 0.1, 14)
    [panel] = drawn(GraphEqRegressor(known="a*x", constants=["a"]).fit(X, y), X, y)
    assert panel.get_ylim() == pytest.approx((5.5, 104.5), abs=0.5)
    dots, curve = panel.lines
    assert dots.get_zorder() > curve.get_zorder()
