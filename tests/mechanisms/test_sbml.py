"""SBML files as other programs write them, against the equations that they stand for."""

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp

import skodesr
from tests.mechanisms.networks import document, with_formula, written


def transport():
    """A moves into a smaller compartment, where two of it make one B."""
    return document(
        species={"A": ("outer", 4.0), "Ain": ("inner", 0.0), "B": ("inner", 0.0)},
        reactions={"move": ({"A": 1}, {"Ain": 1}, "k1*A"), "join": ({"Ain": 2}, {"B": 1}, "inner*k2*Ain^2")},
        parameters={"k1": 1.0, "k2": 0.3},
        compartments={"outer": 2.0, "inner": 0.5},
    )


def test_compartments_functions_rules_assignments_and_pieces(tmp_path):
    made = transport()
    model = made.getModel()
    with_formula(model.createFunctionDefinition(), "lambda(k, x, k*x)", Id="linear")
    with_formula(model.getReaction("move").getKineticLaw(), "piecewise(linear(k1, A), time < 2, 0)")
    with_formula(model.createInitialAssignment(), "A/8", Symbol="B")
    total = model.createParameter()
    total.setId("total")
    total.setConstant(False)
    with_formula(model.createAssignmentRule(), "Ain + 2*B", Variable="total")

    def rates(t, x):
        move, join = 0.7 * x[0] * (t < 2), 0.5 * 0.2 * x[1] ** 2
        return [-move / 2, (move - 2 * join) / 0.5, join / 0.5]

    t = np.linspace(0, 5, 21)
    _, inner, B = solve_ivp(rates, (0, 5), [4, 0, 0.5], t_eval=t, rtol=1e-11, atol=1e-12).y
    estimator = skodesr.read_sbml(written(made, tmp_path))
    assert {"move", "join", "total"} <= estimator.define.keys()
    assert estimator.constants == {"k1": 1.0, "k2": 0.3}
    estimator.set_params(random_state=0).fit([pd.DataFrame({"t": t, "B": B, "total": inner + 2 * B})])
    np.testing.assert_allclose(estimator.constants_["value"], [0.7, 0.2], rtol=1e-4)


def test_initial_values_hold_at_time_0_even_if_the_data_begin_later(tmp_path):
    made = document({"A": ("cell", 4.0)}, {"lose": ({"A": 1}, {}, "k*A")}, {"k": 1.0})
    t = np.arange(2.0, 9)
    run = pd.DataFrame({"t": t, "A": 4 * np.exp(-0.3 * t)})
    model = skodesr.read_sbml(written(made, tmp_path)).fit([run])
    assert model.constants_["value"][0] == pytest.approx(0.3, rel=1e-5)
    pd.testing.assert_frame_equal(model.predict([run])[0], run, rtol=1e-4)
    np.testing.assert_allclose(model.simulate({}, t)["A"], run["A"], rtol=1e-4)
    np.testing.assert_allclose(model.simulate({"A": 4}, t)["A"], 4 * np.exp(-0.3 * (t - 2)), rtol=1e-4)
    with pytest.raises(ValueError, match="before start_time=0"):
        model.predict([run.assign(t=t - 3)])


def test_a_constant_species_keeps_its_amount_as_its_compartment_grows(tmp_path):
    made = document({"F": ("cell", 3.0)}, {}, {"k": 1.0})
    made.getModel().getSpecies("F").setConstant(True)
    made.getModel().getCompartment("cell").setConstant(False)
    with_formula(made.getModel().createRateRule(), "k*cell", Variable="cell")
    t = np.arange(6.0)
    model = skodesr.read_sbml(written(made, tmp_path)).fit(
        [pd.DataFrame({"t": t, "F": 3 * np.exp(-0.2 * t)})]
    )
    assert model.constants_["value"][0] == pytest.approx(0.2, rel=1e-5)


def add_event(model):
    event = model.createEvent()
    event.setId("pulse")
    event.setUseValuesFromTriggerTime(True)
    with_formula(event.createTrigger(), "time > 1", Persistent=True, InitialValue=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (add_event, "events.*'pulse'"),
        (lambda model: with_formula(model.createAlgebraicRule(), "k1 - A"), "algebraic rules"),
        (lambda model: with_formula(model.getReaction(0).getKineticLaw(), "delay(A, 1)"), "'move'.*delay"),
        (lambda model: model.getReaction(0).setFast(True), "fast reactions.*'move'"),
        (lambda model: with_formula(model.getReaction(0).getKineticLaw(), "floor(A)"), "'floor'"),
        (lambda model: with_formula(model.getReaction(0).getKineticLaw(), "k9*A"), "'k9' is not defined"),
        (lambda model: model.getSpecies(0).unsetInitialConcentration(), "'A'.*no initial"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, change, message):
    made = transport()
    change(made.getModel())
    with pytest.raises(ValueError, match=message):
        skodesr.read_sbml(written(made, tmp_path))


def test_a_file_that_is_cut_off_is_refused(tmp_path):
    path = written(transport(), tmp_path)
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(ValueError, match="no valid SBML"):
        skodesr.read_sbml(path)


def test_a_leading_minus_gets_no_brackets(tmp_path):
    made = document({"A": ("cell", 4.0)}, {"lose": ({"A": 1}, {}, "-k*A/2 + 2^(-k*A) - (-k)*A")}, {"k": 1.0})
    estimator = skodesr.read_sbml(written(made, tmp_path))
    assert estimator.known == {"A": "-lose/cell"}
    assert estimator.define["lose"] == "-k*A/2 + 2^(-k*A) - (-k*A)"
