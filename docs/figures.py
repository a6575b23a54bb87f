"""Run the README's examples and the tutorials, and copy the figures that they save into docs/images.

`python docs/figures.py` refreshes every figure, and `python docs/figures.py odes README` those of the named pages.
A page whose output differs from what it shows is reported, and its figures are refreshed all the same.
"""

import contextlib
import doctest
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib
from matplotlib import pyplot
from PIL import Image

DOCS = Path(__file__).resolve().parent
README = DOCS.parent / "README.md"
TUTORIALS = sorted(page for page in DOCS.glob("tutorials/*.md") if page.stem != "index")
DOTS_PER_INCH = 130
# A palette of this many colours makes the file of a plot much smaller.
COLOURS = 256


def shown_figures(page: Path) -> list[str]:
    """Return the file names of the images that a page shows."""
    return re.findall(r"!\[[^]]*]\([^)]*images/([^)]+)\)", page.read_text("utf-8"))


def run_doctests(page: Path) -> doctest.TestResults:
    """Run a page's examples in the current folder, and print those that fail."""
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.testfile(str(page), module_relative=False, optionflags=flags, encoding="utf-8")


def run_readme(names: dict) -> list[str]:
    """Run the README's Python blocks in `names`, and return the lines that it shows but they did not print."""
    missing = []
    printed = io.StringIO()
    for language, block in re.findall(r"```(\w+)\n(.*?)```", README.read_text("utf-8"), re.DOTALL):
        if language == "python":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(block, names)
        elif language == "text":
            missing += [line for line in block.splitlines() if line not in printed.getvalue()]
    return missing


def refresh(page: Path) -> bool:
    """Replace a page's figures by those that its code saves. Return whether its output is as shown."""
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if page == README:
            faults = run_readme({})
            for line in faults:
                print(f"The README's code did not print: {line}")
        else:
            faults = run_doctests(page).failed
        pyplot.close("all")
        for name in shown_figures(page):
            with Image.open(name) as image:
                small = image.convert("RGB").quantize(COLOURS, Image.Quantize.MAXCOVERAGE)
            small.save(DOCS / "images" / name, optimize=True)
    return not faults


def main(wanted: list[str]) -> int:
    pages = {page.stem: page for page in [README, *TUTORIALS]}
    if unknown := sorted(set(wanted) - set(pages)):
        sys.exit(f"There is no page {', '.join(unknown)}. Choose from {', '.join(pages)}.")
    matplotlib.use("Agg")
    matplotlib.rcParams["savefig.dpi"] = DOTS_PER_INCH
    as_shown = [refresh(pages[name]) for name in wanted or pages]
    return 0 if all(as_shown) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
