import pytest
import sympy
from hypothesis import given
from hypothesis import strategies as st

from skodesr._expressions.parsing import parse

NAMES = ["x", "y", "lambda", "S", "I", "mass (kg)"]
TEXTS = st.recursive(
    st.sampled_from(["x", "y", "2", "0.37", "1e-3", "pi"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-*"), inner)
        | st.builds("{}*{} - {}/x".format, inner, inner, inner)
        | st.builds("{}({})".format, st.sampled_from(["sin", "cos", "-"]), inner)
        | st.builds("-({})**2".format, inner)
    ),
    max_leaves=8,
)


@given(TEXTS)
def test_agrees_with_sympy(text):
    point = {"x": 0.7, "y": -1.3}
    assert float(parse(text, NAMES).subs(point)) == pytest.approx(float(sympy.sympify(text).subs(point)))


def test_names_are_plain_symbols():
    keyword, s, i, mass = map(sympy.Symbol, NAMES[2:])
    assert parse("lambda*S^-2 + I/`mass (kg)`", NAMES) == keyword / s**2 + i / mass


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').getcwd()", "not a known function"),
        ("x.real", r"found '\.'"),
        ("z", "'z' is not among the names"),
        ("2 x", "expected an operator"),
        ("x +", "found the end"),
        ("(x", r"'\)'"),
        ("", "found the end"),
        ("1/0", "not a finite real"),
        ("sqrt(-1)*x", "not a finite real"),
        ("1e999", "not a finite real"),
        ("9**9**9**9", "exponent is beyond"),
        ("((2*x)**999)**999", "not a finite real"),
        pytest.param("(" * 60 + "x" + ")" * 60, "nested more than 50", id="deep"),
        pytest.param("x+" * 10_001, "limit is 20000", id="long"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text, NAMES)
