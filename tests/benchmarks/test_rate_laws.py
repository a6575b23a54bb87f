import numpy as np
import pytest
import sympy

from benchmarks import rate_laws
from tests.mechanisms.networks import document, problem


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("2*x/(3 + x)", "0.6*x/(1 + 0.3*x)", True),
        ("1/(1 + (x/2)**2.3)", "4/(3 + x**1.9)", True),
        ("2*x/(3 + x)", "2*x", False),
        ("x*P", "x*P + 0.1*x", False),
        ("x**2", "x**2.1", False),
    ],
)
def test_forms_are_compared_without_their_constants(first, second, is_same):
    assert (rate_laws.form(sympy.sympify(first)) == rate_laws.form(sympy.sympify(second))) == is_same


def test_a_saturating_law_is_found_again_behind_a_hidden_state(tmp_path):
    made = document(
        species={"S": ("cell", 10.0), "P": ("cell", 0.0)},
        reactions={"convert": ({"S": 1}, {"P": 1}, "V*S/(K + S)"), "lose": ({"P": 1}, {}, "k*P")},
        parameters={"V": 2.0, "K": 3.0, "k": 0.3},
    )
    path = problem(
        made,
        tmp_path,
        condition={"conditionId": ["low", "high"], "S": [2, 15]},
        measurement={
            "observableId": "product",
            "simulationConditionId": np.repeat(["low", "high"], 12),
            "time": np.tile(np.arange(1, 13), 2),
            "measurement": 1,
        },
        observable={"observableId": ["product"], "observableFormula": "P", "noiseFormula": 1},
        parameter={"parameterId": ["k"], "nominalValue": 0.3, "estimate": 0},
    )
    table = rate_laws.main([str(path)])
    assert table[["law", "row"]].to_numpy().tolist() == [["convert", 0]]
