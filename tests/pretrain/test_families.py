import json

import numpy as np
import pytest
import torch

from skodesr._networks.grapheq.graphs import to_equation
from skodesr._networks.weights import load_network
from skodesr.pretrain.__main__ import _parser, main, task_from

SYSTEM = {
    "equations": {"u": "a*cos(w)*exp(-b*u) - u^3", "w": "u/(1 + b*w^2)"},
    "variables": {"u": [-1, 1], "w": [-2, 2]},
    "constants": {"a": [1, 3], "b": [0.3, 1]},
    "duration": 8,
}
LAW = {"formula": "a*p*exp(-b/T)/(K + p^n)", "variables": {"p": [0.1, 5], "T": [250, 900]}}
LAW["constants"] = {"a": [1e3, 1e5], "b": [500, 900], "K": [1, 2], "n": [1, 2]}


def flags(network, content, folder):
    path = folder / "family.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return [network, "--minutes", "9", "--start-from", network, "--family", str(path), "--out", str(folder)]


@pytest.mark.parametrize(("network", "member"), [("mio", SYSTEM), ("grapheq", LAW)])
def test_fine_tuning_makes_a_family_likelier(network, member, tmp_path):
    given = flags(network, [member], tmp_path)
    main([*given, "--max-steps", "25", "--batch-size", "8", "--learning-rate", "0.01"])
    task = task_from(_parser().parse_args([*given, "--family-share", "1"]))
    batch = task.draw_batch(16, np.random.default_rng(1))
    tuned = load_network(type(task.network), tmp_path / "weights.safetensors")
    with torch.no_grad():
        assert task.loss(tuned, batch) < 0.5 * task.loss(task.network, batch)


def test_a_formula_becomes_a_graph_without_its_constants(tmp_path):
    task = task_from(_parser().parse_args([*flags("grapheq", [LAW], tmp_path), "--family-share", "1"]))
    forms = {to_equation(graph).form for graph in task.draw_batch(9, np.random.default_rng(0)).graphs.numpy()}
    expected = "mul(exp(mul(-1,pow(x{1},-1))),pow(add(1,x{0}),-1),x{0})"
    assert forms == {expected.format(0, 1), expected.format(1, 0)}


def with_rate(text):
    return [SYSTEM | {"equations": {"u": text, "w": "u"}}]


@pytest.mark.parametrize(
    ("network", "content", "message"),
    [
        ("mio", "[{", "cannot be read as JSON"),
        ("mio", '[{"duration": 1, "duration": 2}]', "'duration' is given twice"),
        ("mio", SYSTEM, "must hold a list"),
        ("mio", [LAW], "must have the keys"),
        ("mio", [SYSTEM, SYSTEM | {"duration": -1}], "Model 2 of"),
        ("mio", [SYSTEM | {"constants": {"a": [3, 1]}}], "range of 'a'"),
        ("mio", [SYSTEM | {"constants": {"a": [1, float("nan")]}}], "range of 'a'"),
        ("mio", [SYSTEM | {"constants": {"u": [1, 2]}}], "both a variable and a constant"),
        ("mio", [SYSTEM | {"equations": {"u": "w"}}], "must map each"),
        ("mio", with_rate("__import__('os')"), "not a known function"),
        ("mio", with_rate("-k*u"), "'k' is not among"),
        ("mio", with_rate("-abs(u)*u"), "cannot write abs"),
        ("mio", with_rate("9 + u^2"), "diverges"),
        ("mio", with_rate("-u*(1 + u + w)^4"), "too long"),
        ("grapheq", [LAW | {"formula": "log(-p)"}], "constant or undefined"),
        ("grapheq", [LAW | {"formula": "abs(p - 1)"}], "is no graph"),
        ("grapheq", [LAW | {"variables": {name: [0, 1] for name in "pTcdef"}}], "1 to 5 variables, not 6"),
    ],
)
def test_a_bad_family_is_refused_before_training(network, content, message, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(flags(network, content, tmp_path))
    assert message in capsys.readouterr().err
    assert not (tmp_path / "checkpoint.pt").exists()
