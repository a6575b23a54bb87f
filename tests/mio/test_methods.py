import copy
import re

import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score

from skodesr import MIORegressor
from tests.support import observe, size_of, solve

RENAMED = {sympy.Symbol("prey"): sympy.Symbol("x0"), sympy.Symbol("predator"): sympy.Symbol("x1")}


def plain(equations):
    return [equation.xreplace(RENAMED) for equation in equations]


@pytest.fixture(scope="module")
def explosive():
    return MIORegressor(proposals="search").fit(observe(["x0**2"], [0.3, 0.8, -1], end=1, noise=0))


def test_simulate_agrees_with_the_equations(fitted):
    t = np.linspace(2, 9, 30)
    result = fitted.simulate({"predator": 1.5, "prey": 3}, t)
    assert (result.index.name, list(result.columns)) == ("time", ["prey", "predator"])
    np.testing.assert_allclose(result, solve(plain(fitted.equations_), [3, 1.5], t), rtol=1e-6)
    pd.testing.assert_frame_equal(fitted.simulate([3, 1.5], t), result)
    assert fitted.simulate(result.iloc[0], range(3)).iloc[0].tolist() == [3, 1.5]


@pytest.mark.parametrize(
    ("x0", "t", "message"),
    [
        ({"prey": 1}, [0, 1], r"lacks the states \['predator'\]"),
        ({"prey": 1, "predator": 1, "fox": 1}, [0, 1], "'fox'"),
        ([1, 2, 3], [0, 1], "has 3 features"),
        ([1, np.nan], [0, 1], "one number for each"),
        ([1, 2], [0, 2, 1], "sorted"),
        ([1, 2], 10, "sequence of finite numbers"),
    ],
)
def test_simulate_refuses(fitted, x0, t, message):
    with pytest.raises(ValueError, match=message):
        fitted.simulate(x0, t)


def test_divergence_keeps_the_valid_part_and_warns(explosive):
    with pytest.warns(RuntimeWarning, match=r"diverges .* between times 0\.9 and 1\.2"):
        result = explosive.simulate([1], [0, 0.5, 0.9, 1.2, 5])
    np.testing.assert_allclose(result["x0"], [1, 2, 10, np.nan, np.nan], rtol=1e-2)


def test_a_diverging_model_has_a_bad_but_finite_score(explosive):
    assert -1 <= explosive.score((np.linspace(0, 50, 20), np.linspace(30, 40, 20))) < 0.1


def test_vector_field_agrees_with_the_equations(fitted):
    expected = [float(e.subs({"prey": 2, "predator": 3})) for e in fitted.equations_]
    np.testing.assert_allclose(fitted.vector_field([2, 3]), expected)
    np.testing.assert_allclose(fitted.vector_field([[2, 3], [0, 0]]), [expected, [0, 0]])
    by_name = fitted.vector_field(pd.DataFrame({"predator": [3], "prey": [2]}, index=["p"]))
    np.testing.assert_allclose(by_name.loc["p", ["prey", "predator"]], expected)
    assert fitted.vector_field({"predator": 3, "prey": 2})["prey"] == pytest.approx(expected[0])


def test_a_misleading_first_row_does_not_mislead(fitted):
    t = np.linspace(0, 10, 200)
    clean = solve(plain(fitted.equations_), [2, 1], t)
    data = clean.copy()
    data[0] = [3, np.nan]
    np.testing.assert_allclose(fitted.predict((t, data))[1], clean, atol=0.05)


def test_the_score_of_dense_runs_is_just_below_the_mean_r2_of_predict(fitted, frames):
    states = ["prey", "predator"]
    pairs = zip(frames, fitted.predict(frames), strict=True)
    each = [r2_score(run[states], model[states], multioutput="variance_weighted") for run, model in pairs]
    assert fitted.candidates_["score"][0] == pytest.approx(np.mean(each), abs=2e-5)
    assert 0 < np.mean(each) - (score := fitted.score(frames)) < 0.1 * (1 - score)
    assert fitted.score(frames, sample_weight=[0, 1, 0]) == pytest.approx(fitted.score(frames[1]))
    assert fitted.score([run[["predator", "time", "prey"]] for run in frames]) == pytest.approx(score)
    with pytest.raises(ValueError, match="3 runs"):
        fitted.score(frames, sample_weight=[1, 1])


def test_every_candidate_can_become_the_model(fitted, frames):
    model, table = copy.deepcopy(fitted), fitted.candidates_
    assert " ".join(table) == "equations size score cost source name probability log_likelihood aic varying"
    assert table["cost"].is_monotonic_increasing
    assert table["size"].min() < table["size"][0]
    for row in table.itertuples():
        assert model.select(row.Index).equations_ == row.equations
        assert model.score(frames) == pytest.approx(row.score, abs=0.1 * (1 - row.score))
        assert sum(map(size_of, row.equations)) == row.size
    with pytest.raises(IndexError, match="no row 99"):
        model.select(99)


def test_text_and_latex_show_the_constants(fitted):
    value = fitted.constants_.set_index("name")["value"]["c"]
    assert "predator' = c*prey*predator - d*predator\n" in fitted.summary()
    assert re.search(rf"c +{value:.4f} ", fitted.summary())
    assert r"\frac{d\,\text{predator}}{dt} &= c" in fitted.latex()
    assert f"{value:.4g}" in fitted.latex(digits=4)


def test_plot_draws_each_run_and_takes_names_as_text(frames):
    renamed = [run.rename(columns={"prey": r"$\bad{$"}) for run in frames]
    figure = MIORegressor(proposals="search", effort=0.1).fit(renamed).plot(renamed)
    figure.canvas.draw()
    assert [len(panel.lines) for panel in figure.axes] == [6, 6]
    np.testing.assert_array_equal(figure.axes[1].lines[0].get_ydata(), frames[0]["predator"])


@pytest.mark.parametrize(
    "call", [lambda m: m.summary(), lambda m: m.latex(), lambda m: m.simulate([1], [0, 1])]
)
def test_before_fit(call):
    with pytest.raises(NotFittedError):
        call(MIORegressor())


def test_a_fit_to_short_stretches_states_no_likelihood():
    t = np.linspace(0, 10, 60)
    x = np.cos(2 * t) * np.exp(-0.1 * t) + np.random.default_rng(0).normal(0, 0.02, 60)
    model = MIORegressor(hidden=0, proposals="search", random_state=0).fit((t, x))
    assert "come from short stretches" in model.summary()
    assert "Log likelihood" not in model.summary()
    assert model.candidates_.loc[0, ["log_likelihood", "aic"]].isna().all()
