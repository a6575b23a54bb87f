"""PEtab problems around x' = kin*u - kout*x, whose likelihood has a closed form."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import norm

import skodesr
from tests.mechanisms.networks import document, problem

TIMES = np.array([0.5, 1, 2, 3, 5, 8, np.inf])
NOMINAL = {"kin": 2.0, "kout": 0.5, "gain": 3.0, "sd": 0.05}


def course(kin, kout):
    """The input steps from 1 to 4."""
    return kin / kout * (4 - 3 * np.exp(-kout * TIMES))


MEASURED = 3 * course(2, 0.5) * np.random.default_rng(0).lognormal(0, 0.05, len(TIMES))


def turnover(folder, **changes):
    made = document(
        species={"x": ("cell", 0.0)},
        reactions={"make": ({}, {"x": 1}, "kin*u"), "lose": ({"x": 1}, {}, "kout*x")},
        parameters={"kin": 1.0, "kout": 1.0, "u": 0.0},
    )
    tables = {
        "condition": {"conditionId": ["low", "high"], "u": [1, 4]},
        "measurement": {
            "observableId": "signal",
            "preequilibrationConditionId": "low",
            "simulationConditionId": "high",
            "time": TIMES,
            "measurement": MEASURED,
            "observableParameters": "gain",
            "noiseParameters": "sd",
        },
        "observable": {
            "observableId": ["signal"],
            "observableFormula": "observableParameter1_signal*x",
            "noiseFormula": "noiseParameter1_signal",
        },
        "parameter": {
            "parameterId": list(NOMINAL),
            "parameterScale": "log10",
            "lowerBound": 1e-3,
            "upperBound": 1e3,
            "nominalValue": list(NOMINAL.values()),
            "estimate": [1, 1, 0, 1],
        },
    }
    return problem(made, folder, **{kind: table | changes.get(kind, {}) for kind, table in tables.items()})


def exact_log_likelihood(scale, kin, kout, sd):
    mean = 3 * course(kin, kout)
    if scale == "lin":
        return norm.logpdf(MEASURED, mean, sd).sum()
    base = {"log": 1.0, "log10": np.log(10)}[scale]
    return (norm.logpdf(np.log(MEASURED) / base, np.log(mean) / base, sd) - np.log(MEASURED * base)).sum()


@pytest.mark.parametrize("scale", ["lin", "log", "log10"])
def test_the_likelihood_at_the_nominal_values(tmp_path, scale):
    path = turnover(tmp_path, observable={"observableTransformation": scale})
    model, runs = skodesr.read_petab(path, estimate=[])
    assert [run.attrs["run"] for run in runs] == ["high after low", "high after low at rest"]
    found = model.fit(runs).candidates_["log_likelihood"][0]
    assert found == pytest.approx(exact_log_likelihood(scale, 2, 0.5, 0.05), rel=1e-5)


def test_a_fit_reaches_the_optimum_and_names_each_parameter(tmp_path):
    model, runs = skodesr.read_petab(turnover(tmp_path, observable={"observableTransformation": "log10"}))
    model.set_params(random_state=0).fit(runs)
    exact = minimize(lambda u: -exact_log_likelihood("log10", *np.exp(u)), np.log([2, 0.5, 0.02]))
    assert model.constants_["name"].tolist() == ["kin", "kout", "sd"]
    np.testing.assert_allclose(model.constants_["value"], np.exp(exact.x), rtol=2e-3)
    assert model.candidates_["log_likelihood"][0] == pytest.approx(-exact.fun, abs=1e-3)


def test_noise_may_repeat_its_observable(tmp_path):
    noise = "0.1 + noiseParameter1_signal*(observableParameter1_signal*x + 1)"
    observable = {"observableFormula": "observableParameter1_signal*x + 1", "noiseFormula": noise}
    model, runs = skodesr.read_petab(turnover(tmp_path, observable=observable), estimate=[])
    mean = 3 * course(2, 0.5) + 1
    exact = norm.logpdf(MEASURED, mean, 0.1 + 0.05 * mean).sum()
    assert model.fit(runs).candidates_["log_likelihood"][0] == pytest.approx(exact, rel=1e-5)


def test_each_way_of_overriding_gets_a_column(tmp_path):
    gains = ["gain"] * 4 + ["2"] * 3
    model, _ = skodesr.read_petab(turnover(tmp_path, measurement={"observableParameters": gains}))
    assert model.observe == {"signal_1": "gain*x", "signal_2": "2*x"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observable": {"noiseDistribution": "laplace"}}, "'laplace'"),
        ({"observable": {"observableFormula": "observableParameter1_signal*y"}}, "'y' is not defined"),
        ({"observable": {"noiseFormula": 1}}, "'sd' under noiseParameters"),
        ({"parameter": {"parameterId": ["kin", "Kout", "gain", "sd"], "estimate": 0}}, "'Kout'"),
        ({"parameter": {"objectivePriorType": "normal", "objectivePriorParameters": "0;1"}}, "Priors.*'kin'"),
        ({"parameter": {"estimate": "yes"}}, "0 or 1"),
        ({"condition": {"v": 1}}, "'v'"),
        ({"measurement": {"simulationConditionId": "hihg"}}, "'hihg'"),
        ({"measurement": {"measurement": "1,5"}}, "'1,5'"),
        ({"measurement": {"observableParameters": ""}}, "observableParameter1_signal"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(ValueError, match=message):
        skodesr.read_petab(turnover(tmp_path, **changes))


def test_version_2_is_refused(tmp_path):
    path = turnover(tmp_path)
    path.write_text(path.read_text().replace("format_version: 1", "format_version: 2.0.0"))
    with pytest.raises(ValueError, match="only version 1"):
        skodesr.read_petab(path)
