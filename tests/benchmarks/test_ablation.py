from benchmarks import ablation


def test_a_row_that_is_switched_off_is_measured(capsys):
    ablation.main(["prune", "--suite", "systems", "--every", "12"])
    assert capsys.readouterr().out.startswith("with every row: 1 of 1 forms\nwithout prune: 1 forms, in ")
