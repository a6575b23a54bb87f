import numpy as np
import pandas as pd

from benchmarks import suites
from benchmarks.blind import BlindRegressor, commonest_forms
from benchmarks.papers import aggregators, common, conditions
from benchmarks.problems import is_system, noisy_table, observe
from skodesr._networks.grapheq.graphs import to_equation
from skodesr.pretrain._systems import Mix


def test_small_models_are_compared_on_the_same_systems(tmp_path):
    mix = Mix.even(["polynomial"], [1], [2])
    models = {
        name: common.small_mio(mix, minutes, tmp_path / name) for name, minutes in (("a", 1e-6), ("b", 0.02))
    }
    rows = pd.DataFrame(common.losses(models, mix, 30, runs=2))
    assert rows["loss"][1] < rows["loss"][0]
    assert common.table(rows, "loss", "runs").splitlines()[-1].split()[1:4:2] == [
        "b",
        f"{rows['loss'][1]:.2f}",
    ]


def test_the_bundled_aggregators_are_compared_without_training(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(aggregators, "_SIZES", (1,))
    aggregators.main(["--bundled", "--count", "1", "--out", str(tmp_path)])
    rows = [line.split("|") for line in capsys.readouterr().out.split("\n\n")[0].splitlines()[2:]]
    losses = {row[1].strip(): float(row[2]) for row in rows}
    assert list(losses) == ["mean", "attentive", "time-agnostic", "time-aware", "default weights"]
    assert not list(tmp_path.rglob("*.safetensors"))


def test_test_equations_are_kept_out_of_the_corpus():
    examples = conditions.distinct_examples(300, np.random.default_rng(0))
    assert len({to_equation(graph).form for graph, _, _ in examples}) == 300


def test_the_conditions_experiment_prints_both_tables(tmp_path, capsys):
    conditions.main(["--sizes", "40", "--steps", "1", "--count", "1", "--out", str(tmp_path)])
    first, second = capsys.readouterr().out.strip().split("\n\n")
    assert [line.split()[3] for line in first.splitlines()[2:]] == list(conditions.CONDITIONS)
    assert [line.split()[1] for line in second.splitlines()[2:]] == list(conditions.CONDITIONS)


def test_the_blind_prior_is_fitted_like_the_networks_proposals():
    assert "mul(#,x0)" in [form.form for form in commonest_forms(1)[0][:5]]
    t = np.linspace(0, 5, 40)
    model = BlindRegressor(proposals="network", random_state=0).fit([(t, 3 * np.exp(-0.5 * t))])
    assert str(model.equations_[0].n(3)) == "-0.5*x0"


def test_every_held_out_problem_gives_data():
    for problem in suites.load("mechanisms") + suites.load("responses"):
        if is_system(problem):
            assert np.isfinite([x for _, x in observe(problem, 2, 0, 0, 0)]).all(), problem["name"]
        else:
            assert len(noisy_table(problem, 50, 0, 0)[1]) == 50, problem["name"]
