import ast
import logging
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import numba
import numpy as np
import pytest
import torch

from skodesr import GraphEqRegressor, MIORegressor, _compiled, demo

PACKAGE = Path(demo.__file__).parent


def test_importing_and_searching_need_neither_torch_nor_openpyxl():
    code = (
        "import sys, skodesr;"
        "skodesr.MIORegressor(proposals='search', effort=0.1).fit(skodesr.datasets.make_predator_prey());"
        "print('torch' in sys.modules or 'openpyxl' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def test_fits_print_nothing_and_leave_global_generators_alone(frames, capsys):
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), np.random.get_state()[2]  # noqa: NPY002
    MIORegressor(effort=0.1).fit(frames)
    GraphEqRegressor(effort=0.1).fit(frames[0][["prey"]], frames[0]["predator"])
    assert capsys.readouterr() == ("", "")
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_equal(np.random.get_state()[1:3], before[1:])  # noqa: NPY002


def test_verbose_shows_progress(frames, capsys):
    MIORegressor(effort=0.1, verbose=1).fit(frames)
    assert "Searching" in capsys.readouterr().err


def test_compilation_is_announced_once(caplog, monkeypatch):
    def double(x):
        return 2 * x

    double.__module__ = "skodesr.demo"
    monkeypatch.setattr(_compiled._NOTICE, "given", False)
    with caplog.at_level(logging.WARNING), _compiled.announcing_compilation():
        compiled = numba.njit(double)
        assert (compiled(1), compiled(1.5)) == (2, 3.0)
    assert caplog.text.count("compiling its numerical kernels") == 1


def test_demo(tmp_path, capsys):
    demo.main(["--plot", str(tmp_path / "demo.png")])
    found = capsys.readouterr().out.split("Found")[1]
    assert "prey' = a*prey - b*prey*predator" in found
    assert float(found.split("\n   b ")[1].split()[0]) == pytest.approx(0.5, rel=0.05)
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_data_that_a_standard_model_explains_load_no_network():
    code = (
        "import sys, numpy as np, skodesr; t = np.linspace(0, 5, 50); "
        "y = np.random.default_rng(1).normal(3.3 * np.exp(-0.73 * t), 0.02); "
        "skodesr.GraphEqRegressor(random_state=0).fit(t[:, None], y); skodesr.MIORegressor().fit((t, y)); "
        "print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


def imports_of(path):
    """The package's modules that one of them imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("skodesr"):
            place = PACKAGE.joinpath(*node.module.split(".")[1:])
            files = [place.with_suffix(".py"), *(place / f"{alias.name}.py" for alias in node.names)]
            yield from (file for file in files if file.is_file())


def test_no_modules_import_each_other_in_a_circle():
    imports = {path: set(imports_of(path)) for path in PACKAGE.rglob("*.py")}
    order = list(TopologicalSorter(imports).static_order())
    assert order.index(PACKAGE / "_model" / "model.py") < order.index(PACKAGE / "_fitting" / "fit.py")


def test_imports_point_toward_the_earlier_layers():
    layers = ["_expressions", "_model", "_fitting", "_inference", "_search", "_estimators"]
    for rank, layer in enumerate(layers):
        paths = (PACKAGE / layer).rglob("*.py")
        imported = {file.relative_to(PACKAGE).parts[0] for path in paths for file in imports_of(path)}
        assert imported.isdisjoint(layers[rank + 1 :]), layer
