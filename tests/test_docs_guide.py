"""The guide's examples, in a file of their own so that another worker can run them beside the tutorials."""

from pathlib import Path

import pytest
from matplotlib import pyplot

from docs.figures import run_doctests

PAGES = sorted(Path(__file__).parents[1].glob("docs/guide/*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_of_the_guide_runs_as_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_doctests(page)
    pyplot.close("all")
    assert result.failed == 0
    assert result.attempted > 0 or ">>>" not in page.read_text("utf-8")
