import doctest
import re
from pathlib import Path

import pytest

from tests.support import assert_same_terms

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page", ["docs/tutorial-odes.md", "docs/tutorial-tables.md", "docs/tutorial-drugs.md"]
)
def test_examples_run_as_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testfile(str(ROOT / page), False, optionflags=doctest.ELLIPSIS, encoding="utf-8")
    assert result.attempted > 0
    assert result.failed == 0


def test_the_readme_example_finds_what_it_shows():
    text = (ROOT / "README.md").read_text("utf-8")
    exec(
        re.search("```python\n(.*?)```", text, re.DOTALL)[1].replace(
            "Regressor()", "Regressor(random_state=0)"
        ),
        names := {},
    )
    assert_same_terms(names["model"].equations_, re.findall("' = (.*)", text))


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("pretrained/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"]\(([^)#]+)", page.read_text("utf-8"))]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
