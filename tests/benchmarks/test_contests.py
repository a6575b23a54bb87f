import json

import numpy as np
import pandas as pd
import pytest
import sympy

from benchmarks import contests, run
from benchmarks.peers.base import TablePeer


class Line(TablePeer):
    def _discover(self, X, y):
        slope, intercept = np.polyfit(X[:, 0], y, 1)
        return slope * sympy.Symbol("x0") + intercept


@pytest.fixture
def folder(tmp_path):
    x = np.linspace(1, 5, 40)
    frame = pd.DataFrame({"x": x, "target": 3 * x + 1 + 0.01 * (-1) ** np.arange(40)})
    frame.to_csv(tmp_path / "random.csv.gz", index=False)
    frame.assign(target=x**2, split=np.where(x < 4, "train", "test")).to_csv(
        tmp_path / "fixed.csv.gz", index=False
    )
    index = {"random": {"peers": {"Operon": [0.9, 50]}}, "fixed": {"peers": {"Operon": -0.3}}}
    (tmp_path / "index.json").write_text(json.dumps(index))
    return tmp_path


def test_each_table_is_judged_by_its_own_split(folder):
    random, fixed = contests.load(folder)
    assert contests.judged(Line(), random, seed=0)["r2"] > 0.9999
    assert contests.judged(Line(), fixed, seed=0)["r2"] == 0


def test_the_harness_prints_its_figure_beside_the_published_ones(folder, capsys):
    run.main(
        ["--suite", str(folder), "--methods", "skodesr-search", "--out", str(folder / "out"), "--jobs", "1"]
    )
    printed = capsys.readouterr().out
    assert "| 1.000 |" in printed
    assert "Published r2: Operon 0.450" in printed


def test_an_entry_without_peers_is_refused(folder):
    (folder / "index.json").write_text(json.dumps({"random": {}}))
    with pytest.raises(ValueError, match="it needs 'peers'"):
        contests.load(folder)
