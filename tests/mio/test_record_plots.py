"""Plots of long records, of runs over unlike times, and of models with many columns."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.signal import lsim

from skodesr import MIORegressor
from skodesr._estimators.systems.following import follow
from skodesr._estimators.systems.plotting import plot_system
from skodesr._estimators.systems.zoom import NOISY_TURN, crowded_stretch

KINDS = ["fit", "residuals", "observed", "phase"]


@pytest.fixture(autouse=True)
def closing():
    yield
    pyplot.close("all")


def drawn(model, runs, kind="fit"):
    figure = model.plot(runs, kind=kind)
    figure.canvas.draw()
    return figure


def with_rival(model, runs):
    """Draw the fit with the model as its own rival, which brings a forecast."""
    system = model._fitted_system(model._answer)
    trajectories, _ = model._read_like_fit(runs)
    return plot_system("fit", system, {"rival": system}, trajectories, "t", {})


def curves(panel):
    return [line for line in panel.lines if line.get_linestyle() == "-"]


def labelled(frame, label):
    frame.attrs["run"] = label
    return frame


def vibration(count, seed=0):
    rng = np.random.default_rng(seed)
    t = 0.7 * np.arange(count)
    u = rng.normal(size=count)
    _, y, _ = lsim(([1], [1, 0.1, 1]), u, t, interp=False)
    return pd.DataFrame({"t": t, "u": u, "y": y + rng.normal(0, 0.03, count)})


def growth(t, rate=1.0):
    """The solution of a' = rate*a**2 that starts at 1, with a little noise."""
    noise = np.random.default_rng(0).normal(0, 0.01, len(t))
    return pd.DataFrame({"t": t, "a": 1 / (1 - rate * (t - t[0])) + noise})


@pytest.fixture(scope="module")
def machine():
    known = "-c*y_dot - k*y + g*u"
    model = MIORegressor(
        order=2, inputs={"u": "hold"}, known=known, constants=["c", "k", "g"], random_state=0
    )
    return model.fit(vibration(300))


@pytest.fixture(scope="module")
def explosive():
    return MIORegressor(known="k*a**2", constants=["k"], random_state=0).fit(growth(np.linspace(0, 0.7, 15)))


@pytest.fixture(scope="module")
def wide():
    """A model with eight observed columns, and twelve runs that each measure two of them."""
    rng = np.random.default_rng(0)
    t = np.linspace(0, 4, 9)
    observe = {f"y{k}": f"{k + 1}*x" for k in range(8)}
    runs = []
    for number in range(12):
        run = pd.DataFrame({"t": t} | dict.fromkeys(observe, np.nan))
        for k in (number % 8, (number + 1) % 8):
            run[f"y{k}"] = (k + 1) * np.exp(-0.5 * t) + rng.normal(0, 0.02, len(t))
        runs.append(labelled(run, rf"$\bad{{{number}$"))
    model = MIORegressor(
        known={"x": "-k*x"}, constants=["k"], hidden=["x"], starts={"x": 1}, observe=observe, random_state=0
    )
    return model.fit(runs), runs


def test_the_curve_passes_through_the_model_at_every_sample(machine):
    run = vibration(2000)
    panel = drawn(machine, run).axes[0]
    (curve,) = curves(panel)
    assert np.isin(run["t"], curve.get_xdata()).all()
    np.testing.assert_allclose(np.interp(run["t"], *curve.get_data()), machine.predict(run)["y"], atol=1e-4)

    dots = panel.lines[0]
    assert dots.get_rasterized()
    assert dots.get_markersize() < 4
    assert dots.get_zorder() < curve.get_zorder()

    path = drawn(machine, run, "phase").axes[0].lines[0]
    assert len(path.get_xdata()) >= len(run)


def test_the_outline_of_a_long_band_holds_the_measurements(machine):
    run = vibration(6000)
    (band,) = machine.plot(run).axes[0].collections[0].get_paths()
    assert len(band.vertices) < 2 * len(run)
    inner = run[["t", "y"]].iloc[1:-1:10]
    assert band.contains_points(inner).mean() > 0.85


def test_a_held_input_is_drawn_as_steps_on_the_same_time_axis(machine):
    run = vibration(40)
    top, below = drawn(machine, run).axes
    assert below.get_ylabel() == "u"
    assert below.get_shared_x_axes().joined(top, below)
    t, u = below.lines[0].get_data()
    assert ((np.diff(t) == 0) | (np.diff(u) == 0)).all()
    np.testing.assert_allclose(np.interp(run["t"][:-1] + 0.6, t, u), run["u"][:-1])


def test_an_input_that_is_constant_after_the_first_time_has_no_panel(machine):
    constant = vibration(40).assign(u=1.0)
    stepped = pd.concat([constant[:1].assign(u=0.0), constant])
    assert len(drawn(machine, [constant.assign(u=2.0), stepped]).axes) == 1


def test_doses_have_no_panel():
    t = np.arange(12.0)
    level = np.exp(-0.3 * t) + (t >= 6) * np.exp(-0.3 * (t - 6))
    noise = np.random.default_rng(0).normal(0, 0.01, len(t))
    run = pd.DataFrame({"t": t, "dose": 1.0 * (t % 6 == 0), "c": level + noise})
    model = MIORegressor(known="-k*c + dose", constants=["k"], inputs={"dose": "dose"}, random_state=0)
    assert len(drawn(model.fit(run), run).axes) == 1


def test_a_dense_record_gets_a_zoom_whose_stretch_is_marked(machine):
    full, full_input, zoom, zoom_input = drawn(machine, vibration(2000)).axes
    start, end = zoom.get_xlim()
    assert 4 < (end - start) / (2 * np.pi) < 15
    assert zoom_input.get_xlim() == (start, end)
    for panel in (full, full_input):
        (mark,) = panel.patches
        corners = mark.get_patch_transform().transform(mark.get_path().vertices)
        np.testing.assert_allclose([corners[:, 0].min(), corners[:, 0].max()], [start, end])
    assert len(curves(zoom)[0].get_xdata()) >= 500


def test_long_driven_records_do_not_hide_each_other(machine):
    t = np.linspace(0, 20, 500)
    runs = [pd.DataFrame({"t": t, "u": np.sin(rate * t), "y": np.sin(rate * t)}) for rate in (0.2, 0.3)]
    axes = drawn(machine, runs).axes
    assert [panel.get_title() for panel in axes] == ["run 0", "", "run 1", ""]


def test_only_crowded_swings_get_a_zoom():
    t = np.linspace(0, 100, 20_000)
    noise = np.random.default_rng(0).normal(0, 0.02, len(t))
    assert crowded_stretch(t, [(np.sin(t) + noise, NOISY_TURN)]) is None
    assert crowded_stretch(t, [(np.zeros(len(t)), NOISY_TURN), (np.full(len(t), np.nan), NOISY_TURN)]) is None
    burst = np.sin(40 * t) * (np.abs(t - 70) < 1)
    start, end = crowded_stretch(t, [(burst + noise, NOISY_TURN)])
    assert 68.5 < start < end < 71.5


def test_a_forecast_that_blows_up_runs_off_the_axis(explosive):
    run = growth(np.linspace(0, 0.7, 15))
    (panel,) = with_rival(explosive, run).axes
    low, high = panel.get_ylim()
    assert np.nanmax(curves(panel)[0].get_ydata()) > 5 * high
    assert low < run["a"].min() < run["a"].max() < high
    assert np.ptp(run["a"]) > 0.4 * (high - low)


@pytest.mark.parametrize("kind", KINDS)
def test_a_model_that_blows_up_within_a_run_does_not_set_the_axes(explosive, kind, monkeypatch):
    def follow_with_higher_rate(system, trajectories):
        (run,) = follow(system, trajectories)
        return [run._replace(at=lambda t: 1 / (1 - 1.428 * t[:, None]))]

    monkeypatch.setattr("skodesr._estimators.systems.plotting.follow", follow_with_higher_rate)
    (panel,) = drawn(explosive, growth(np.linspace(0, 0.7, 15)), kind).axes
    assert np.abs(panel.get_xlim()).max() < 10
    if kind != "residuals":
        assert np.abs(panel.get_ylim()).max() < (60 if kind == "phase" else 10)
    if kind in ("residuals", "observed"):
        assert np.ptp(panel.get_ylim()) < 0.2 * np.abs(panel.lines[0].get_xydata()).max()
        assert panel.texts[0].get_text().endswith("off the axis")


@pytest.mark.parametrize("kind", ["fit", "residuals"])
@pytest.mark.parametrize("times", [(1000, 1000.7), (0, 0.02)])
def test_runs_over_unlike_times_have_their_own_axes_and_labels(explosive, kind, times):
    runs = [labelled(growth(np.linspace(0, 0.7, 15)), "A"), labelled(growth(np.linspace(*times, 15)), "$B{$")]
    axes = drawn(explosive, runs, kind).axes
    assert [panel.get_title() for panel in axes] == ["run A", "run $B{$"]
    for panel, run in zip(axes, runs, strict=True):
        np.testing.assert_allclose(panel.get_xlim(), run["t"].iloc[[0, -1]], atol=0.1 * np.ptp(run["t"]))


def test_a_forecast_stays_out_of_the_times_of_other_runs(explosive):
    short = labelled(growth(np.linspace(0, 0.5, 15)), "short")
    long = labelled(growth(np.linspace(0, 0.7, 15)), "long")
    figure = with_rival(explosive, [short, long])
    assert [line.get_xdata().max() for line in curves(figure.axes[0])] == [0.5, 0.7]
    assert [text.get_text() for text in figure.legends[0].texts] == ["run short", "run long", "rival"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_with_a_single_time_is_drawn(explosive, kind):
    point = growth(np.array([0.3]))
    assert len(drawn(explosive, [growth(np.linspace(0, 0.7, 15)), point], kind).axes) == 1
    (panel,) = drawn(explosive, [point], kind).axes
    if kind == "fit":
        assert curves(panel)[0].get_marker() == "_"


def test_a_phase_portrait_shows_an_increase_from_row_to_row():
    t = np.arange(10.0)
    noise = np.random.default_rng(0).normal(0, 0.01, len(t))
    run = pd.DataFrame({"t": t, "cases": np.diff(np.exp(0.3 * t), prepend=np.nan) + noise})
    observe = {"cases": "increase(x)"}
    model = MIORegressor(known={"x": "k*x"}, constants=["k"], hidden=["x"], starts={"x": 1}, observe=observe)
    path = drawn(model.fit(run), run, "phase").axes[0].lines[0]
    np.testing.assert_allclose(path.get_xdata()[1:], run["cases"][1:], atol=0.05)


def test_each_of_many_columns_shows_the_runs_that_measure_it(wide):
    model, runs = wide
    axes = drawn(model, runs).axes
    assert [panel.get_ylabel() for panel in axes] == [*(f"y{k}" for k in range(8)), "x\n(hidden)"]
    for k, panel in enumerate(axes[:8]):
        measuring = [f"run {run.attrs['run']}" for run in runs if run[f"y{k}"].notna().any()]
        assert [text.get_text() for text in panel.get_legend().texts] == measuring
    for kind in ("residuals", "observed"):
        assert len(model.plot(runs[:1], kind=kind).axes) == 2


def test_the_title_says_what_is_left_out(wide, monkeypatch):
    model, runs = wide
    monkeypatch.setattr("skodesr._estimators.systems.fit_plot._MOST_HIDDEN", 0)
    figure = model.plot(runs[:1])
    assert len(figure.axes) == 2
    assert figure.get_suptitle().endswith("(2 of 8 columns, 0 of 1 hidden states)")
