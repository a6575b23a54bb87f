"""The README, the tutorials and the manual's links. The guide's examples run in test_docs_guide.py."""

import re
import runpy
from pathlib import Path

import pytest
from matplotlib import pyplot

from docs.figures import README, TUTORIALS, run_doctests, run_readme, shown_figures
from skodesr._estimators.systems import discovery

ROOT = Path(__file__).parents[1]
GALLERY = ROOT / "docs" / "tutorials" / "index.md"
PAGES_WITH_EXAMPLES = sorted([*ROOT.glob("docs/guide/*.md"), *TUTORIALS])


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_runs_as_shown_and_saves_its_figure(page):
    assert run_doctests(page).failed == 0
    figure = f"{page.stem}.png"
    assert shown_figures(page) == [figure]
    assert Path(figure).exists()


def test_the_gallery_shows_each_tutorial_by_its_figure():
    cards = re.findall(r"\[!\[.*?]\(\.\./images/(.*?)\)]\((.*?)\)", GALLERY.read_text("utf-8"))
    assert sorted(cards) == sorted((f"{page.stem}.png", page.name) for page in TUTORIALS)


def test_every_stored_figure_comes_from_a_page():
    shown = {name for page in [README, *TUTORIALS] for name in shown_figures(page)}
    assert {path.name for path in ROOT.glob("docs/images/*")} == shown


def test_no_page_has_python_that_is_not_run():
    untested = []
    for page in PAGES_WITH_EXAMPLES:
        blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
        for language, block in blocks:
            lacks_prompt = language == "pycon" and not block.lstrip().startswith(">>> ")
            if language in ("python", "python3", "py") or lacks_prompt or "+SKIP" in block:
                untested.append((page.name, block))
    assert untested == []


def test_the_readme_examples_print_and_save_what_it_shows():
    names = {}
    assert run_readme(names) == []
    assert [name for name in shown_figures(README) if not Path(name).exists()] == []

    far = names["pd"].DataFrame({"p": [2000]})
    for row in (0, 1):
        assert names["lower"] < names["model"].select(row).predict(far) < names["upper"]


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
    pages = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("pretrained/*.md")]
    links = []
    for page in pages:
        prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
        links += [(page, link) for link in re.findall(r"]\((?!https?:)([^)#]+)", prose)]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
