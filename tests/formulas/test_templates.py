import numpy as np
import pandas as pd
import pytest
import sympy

from skodesr import GraphEqRegressor

a, b, x = sympy.symbols("a b x")


def filled(known, X, y, functions, constants=None):
    model = GraphEqRegressor(
        known=known, functions=functions, constants=constants, proposals="search", random_state=0
    )
    return model.fit(X, np.asarray(y))


def table(names, rows=80):
    return pd.DataFrame(np.random.default_rng(0).uniform(-3, 3, (rows, len(names))), columns=list(names))


def test_a_function_inside_a_wave_is_its_bare_argument():
    X = table("x")
    model = filled("A*cos(f(x))", X, 2.5 * np.cos(X["x"]), ["f"], ["A"])
    assert "f(x) = x\n" in model.summary()
    assert model.constants_["value"].tolist() == [pytest.approx(2.5)]


def test_a_fast_wave_is_found_in_noise():
    X = table("x")
    y = 40 * np.cos(3.7 * X["x"] + 0.8) + np.random.default_rng(1).normal(0, 1, 80)
    model = filled("A*cos(f(x))", X, y, ["f"], ["A"])
    assert abs(model.functions_["f"](x).diff(x)) == pytest.approx(3.7, abs=0.02)
    assert len(model.constants_) == 3


@pytest.mark.parametrize(("factor", "n_constants"), [(1.0, 0), (2.7, 1)])
def test_two_factors_share_no_idle_constant(factor, n_constants):
    X = table("ab")
    model = filled("f(a)*g(b)", X, factor * np.sin(X["a"]) * X["b"] ** 2, ["f", "g"])
    assert len(model.constants_) == n_constants
    assert np.isfinite(model.constants_["std_error"]).all()
    assert float(model.equations_[0] / (sympy.sin(a) * b**2)) == pytest.approx(factor)


def test_a_squared_function_leaves_the_offset_alone():
    X = table("ab")
    model = filled(
        "A*cos(f(a)) + g(b)^2 + B", X, 2.5 * np.cos(X["a"]) + X["b"] ** 2 - 0.5, ["f", "g"], ["A", "B"]
    )
    assert (model.functions_["f"](a), model.functions_["g"](b)) == (a, b)
    assert model.constants_["value"].tolist() == pytest.approx([2.5, -0.5])


def test_each_rival_shows_its_own_function():
    values = np.linspace(1, 4, 15)
    y = values ** (1 + 0.3 * np.log(values)) + np.random.default_rng(0).normal(0, 0.1, 15)
    lines = filled("x^e(x)", pd.DataFrame({"x": values}), y, ["e"]).summary().splitlines()
    rivals = [line.split(": ", 1)[1] for line in lines if line.startswith("Rival")]
    assert len(set(rivals)) == len(rivals) > 1
    assert all(rival.startswith("e(x) = ") for rival in rivals)


def test_a_chirp_is_found_inside_a_wave():
    X = table("x").abs()
    y = 2 * np.cos(2.3 * X["x"] ** 2) + np.random.default_rng(1).normal(0, 0.05, 80)
    assert abs(float(filled("A*cos(f(x))", X, y, ["f"], ["A"]).functions_["f"](x) / x**2)) == pytest.approx(
        2.3, rel=0.01
    )


def test_two_curves_with_constants_of_their_own_have_one_scale_between_them():
    X = table("ab").abs() + 0.5
    y = 3 * X["a"] / (2 + X["a"]) * (1 + 0.4 * X["b"]) * np.random.default_rng(1).normal(1, 0.005, 80)
    errors = filled("f(a)*g(b)", X, y, ["f", "g"]).constants_["std_error"]
    assert len(errors) <= 3
    assert np.isfinite(errors).all()


def noisy(law, deviation, seed=0):
    values = np.linspace(0.5, 10, 30)
    return pd.DataFrame({"x": values}), law(values) + np.random.default_rng(seed).normal(0, deviation, 30)


def test_no_filling_repeats_a_named_factor():
    model = filled("A*f(x)", *noisy(lambda x: 3.3 * np.exp(-0.37 * x), 0.01), ["f"], ["A"])
    assert model.constants_["value"].tolist() == pytest.approx([3.3, -0.37], rel=0.01)
    for row in range(3):
        assert np.isfinite(model.select(row).constants_["std_error"]).all()


@pytest.mark.parametrize(
    ("known", "law", "filling", "values"),
    [
        ("a + b*x + f(x)", lambda x: 1.3 + 2.7 * x, 0, [1.3, 2.7]),
        ("a*x^b*f(x)", lambda x: 1.3 * x**1.7, 1, [1.3, 1.7]),
    ],
)
def test_a_function_leaves_the_work_to_the_named_constants(known, law, filling, values):
    model = filled(known, *noisy(law, 0.1), ["f"], ["a", "b"])
    assert model.functions_["f"](x) == filling
    assert model.constants_["value"].tolist() == pytest.approx(values, abs=0.05)
