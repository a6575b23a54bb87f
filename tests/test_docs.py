import doctest
import re
import runpy
from pathlib import Path

import pytest

from skodesr._estimators.systems import discovery

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize(
    "page",
    [
        "physics.md",
        "mechanisms.md",
        "machines.md",
        *sorted(path.name for path in ROOT.glob("docs/tutorial-*.md")),
    ],
)
def test_examples_run_as_shown(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = doctest.testfile(
        str(ROOT / "docs" / page),
        False,
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
        encoding="utf-8",
    )
    assert result.attempted > 0
    assert result.failed == 0


def test_the_readme_example_prints_what_it_shows(capsys):
    text = (ROOT / "README.md").read_text("utf-8")
    code, shown = (re.search(f"```{kind}\n(.*?)```", text, re.DOTALL)[1] for kind in ("python", "text"))
    exec(code.replace("Regressor()", "Regressor(random_state=0)"), names := {})
    printed = capsys.readouterr().out
    assert [line for line in shown.splitlines() if line not in printed] == []
    model, far = names["model"], names["pd"].DataFrame({"p": [2000]})
    lower, upper = model.bands(far)
    assert all(lower < model.select(row).predict(far) < upper for row in (0, 1))


def test_the_examples_for_developers_run(capsys, monkeypatch):
    text = (ROOT / "docs" / "development.md").read_text("utf-8")
    tracing, move = re.findall("```python\n(.*?)```", text, re.DOTALL)
    exec(move, names := {})
    tried = []
    spying = names["ROW"]._replace(wanted=lambda attempt: tried.append(attempt) or True)
    monkeypatch.setattr(discovery, "PLAN", discovery.PLAN._replace(plain_moves=[spying]))
    exec(tracing, {})
    assert tried
    assert "standard models" in capsys.readouterr().out


def test_the_page_of_standard_models_is_the_catalogue():
    page = runpy.run_path(str(ROOT / "docs" / "standard_models.py"))["page"]()
    assert page == (ROOT / "docs" / "standard-models.md").read_text("utf-8"), "run docs/standard_models.py"


def test_links_lead_to_files():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("pretrained/*.md")]
    links = [(page, link) for page in pages for link in re.findall(r"]\(([^)#]+)", page.read_text("utf-8"))]
    assert links
    assert [link for page, link in links if not (page.parent / link).exists()] == []
