import math

import pytest

from benchmarks import ablation, record
from benchmarks.cases import cases_of
from skodesr._search.settings import Settings


def test_a_gain_is_the_sum_of_the_paired_losses():
    gain, error = ablation.effect_of([1.0, -0.5, 0.0])
    assert gain == pytest.approx(0.5)
    assert error == pytest.approx(math.sqrt(1.25))


def test_a_row_is_switched_off_and_a_price_is_set_to_zero():
    assert ablation.settings_without("prune").without == {"prune"}
    free = ablation.settings_without("prices.nesting")
    assert free.prices.nesting == 0
    assert free.prices.term == Settings().prices.term
    assert not free.without


def test_each_seed_of_a_thinned_suite_begins_at_another_problem():
    everything = [case.problem["name"] for case in cases_of("laws", [0])]
    halves = list(cases_of("laws:rows=8,every=2", [5, 6]))
    assert [case.problem["name"] for case in halves if case.seed == 5] == everything[0::2]
    assert [case.problem["name"] for case in halves if case.seed == 6] == everything[1::2]
    assert {case.design["rows"] for case in halves} == {8}


def test_a_misspelt_design_is_refused():
    with pytest.raises(ValueError, match="'row' is not among the options"):
        list(cases_of("laws:row=8", [0]))


def test_a_misspelt_rule_is_refused(capsys):
    with pytest.raises(SystemExit):
        ablation.main(["restrat"])
    assert "'restrat' is no setting" in capsys.readouterr().err


def test_an_ablation_pairs_the_decisive_cases_and_goes_on_from_its_log(tmp_path, monkeypatch, capsys):
    log = tmp_path / "fits.jsonl"
    arguments = ["network", "--suite", "laws:rows=30,every=6", "--seeds", "0", "--log", str(log)]
    (effect,) = ablation.main(arguments)
    assert effect.paired == effect.decisive >= 1
    assert f"| tables | network | {effect.decisive} |" in capsys.readouterr().out

    monkeypatch.setattr(ablation, "outcome_of", None)
    assert ablation.main(arguments) == [effect]


def test_the_record_names_the_fits_that_differ(tmp_path):
    file = tmp_path / "record.json"
    arguments = [str(file), "--only", "tables", "--every", "100"]
    assert record.main(arguments) == []
    assert record.main(arguments) == []

    file.write_text(file.read_text().replace("probability", "chance"))
    assert len(record.main(arguments)) == 1
