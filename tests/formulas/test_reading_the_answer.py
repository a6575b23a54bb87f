import re

import numpy as np
import pandas as pd
import pytest

import skodesr
from skodesr import GraphEqRegressor
from skodesr._estimators.differences import _difference
from skodesr._estimators.report import html_report
from skodesr._model.text import Names
from skodesr.cli import main


@pytest.fixture(scope="module")
def family():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.uniform(1, 2, 90), "z": rng.choice([1.0, 3.0, 9.0], 90)})
    y = (2.37 * X["x"] * X["z"] + 1.29 + rng.normal(0, 0.05, 90)).rename("y")
    units = {"x": "m", "z": "kPa", "y": "N"}
    return GraphEqRegressor(proposals="search", units=units, random_state=0).fit(X, y), X, y


def test_a_discovered_formula_stands_once_with_named_constants(family):
    model, _, _ = family
    summary = model.summary()
    assert "y = c0 + c1*x*z\n" in summary
    assert summary.split("Rival")[0].count("x*z") == 1
    assert re.search(r"c1 +2\.3\d+ .* N/m/kPa\n", summary)

    page = html_report(model, "Title", [])
    assert "<mi>c1</mi>" in page
    assert "<td>c1</td>" in page


@pytest.mark.parametrize(
    ("rival", "expected"),
    [
        ("x + z + 3*x*z + x^2", "the same terms, and x**2"),
        ("x + z", "the same terms, without 2*x*z"),
        ("x + z + exp(x)", "the same terms, with exp(x) in place of 2*x*z"),
        ("x + exp(z)", "x + exp(z)"),
    ],
)
def test_a_rival_shows_what_differs(rival, expected):
    names = Names(["x", "z"])
    assert _difference(names.read(rival), names.read("x + z + 2*x*z"), names.variables) == expected


def test_the_default_plot_has_a_curve_for_each_level_and_the_measurements_as_they_are(family):
    model, X, y = family
    (panel,) = model.plot(X, y).axes
    assert [text.get_text() for text in panel.get_legend().get_texts()] == [
        "z = 1 kPa",
        "z = 3 kPa",
        "z = 9 kPa",
    ]
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("x [m]", "y [N]")
    dots = [line for line in panel.lines if line.get_linestyle() == "None"]
    assert sorted(np.concatenate([line.get_ydata() for line in dots])) == sorted(y)
    last = [line for line in panel.lines if line not in dots][-1]
    np.testing.assert_allclose(
        last.get_ydata(), model.predict(pd.DataFrame({"x": last.get_xdata(), "z": 9.0}))
    )


def test_curves_are_drawn_at_quantiles_where_a_column_has_no_levels(family):
    model, X, _ = family
    spread = X.assign(z=np.linspace(1, 9, len(X)))
    y = model.predict(spread)
    (panel,) = model.plot(spread, y, kind="curves").axes
    assert len(panel.lines) == 5
    assert panel.collections[0].get_offsets()[:, 1].tolist() == y.tolist()


def test_moved_points_are_not_called_measurements(family):
    model, X, y = family
    figure = model.plot(X, y, kind="columns")
    assert "measurement" not in figure.get_suptitle().lower()
    assert figure.axes[0].get_ylabel() == "y [N], adjusted"


def test_the_command_line_takes_units_shapes_and_folds(family, tmp_path, capsys):
    _, X, y = family
    data, saved = str(tmp_path / "data.csv"), str(tmp_path / "model.json")
    X.assign(rig=list("abc") * 30, y=y).to_csv(data, index=False)
    flags = "--known a*x*z+b --constants a b --units x=m y=N --monotonic-cst x=1 --y-range 0: --cv rig"
    assert not main(["table", data, "--target", "y", "--save", saved, *flags.split()])
    assert "N on rows held out by cv" in capsys.readouterr().out
    parameters = skodesr.load(saved).get_params()
    assert [parameters[name] for name in ("monotonic_cst", "y_range", "cv")] == [{"x": 1}, (0, None), "rig"]

    assert not main(["predict", saved, data, "--level", "0.9"])
    assert capsys.readouterr().out.startswith("x,z,rig,y,y_predicted,y_lower")
    assert not main(["estimate", saved, "--data", data])
    assert capsys.readouterr().out.splitlines()[1].startswith("a,2.3")
