"""The docstrings and docs/api.md describe all that is public, and nothing else."""

import ast
import inspect
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpydoc.docscrape import NumpyDocString

import skodesr
from skodesr import GraphEqRegressor, MIORegressor

ESTIMATORS = [MIORegressor, GraphEqRegressor]
PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
# scikit-learn adds these methods to every estimator, and the reference leaves them out.
METADATA_ROUTING = re.compile(r"get_metadata_routing|set_\w+_request")


def public_methods(estimator):
    names = [name for name, _ in inspect.getmembers(estimator, inspect.isfunction)]
    return [name for name in names if not name.startswith("_") and not METADATA_ROUTING.fullmatch(name)]


def public_functions():
    everything = [getattr(module, name) for module in (skodesr, skodesr.datasets) for name in module.__all__]
    return [one for one in everything if inspect.isfunction(one)]


def own_methods():
    methods = [getattr(estimator, name) for estimator in ESTIMATORS for name in public_methods(estimator)]
    return [method for method in dict.fromkeys(methods) if method.__module__.startswith("skodesr")]


def parsed(documented):
    return NumpyDocString(inspect.getdoc(documented))


each_public_name = pytest.mark.parametrize(
    "documented", [*ESTIMATORS, *own_methods(), *public_functions()], ids=lambda one: one.__qualname__
)


@each_public_name
def test_each_parameter_is_documented_once_with_its_default(documented):
    parameters = dict(inspect.signature(documented).parameters)
    parameters.pop("self", None)
    entries = parsed(documented)["Parameters"]
    assert sorted(entry.name.lstrip("*") for entry in entries) == sorted(parameters)

    for entry in entries:
        assert entry.type and entry.desc, entry.name
        default = parameters[entry.name.lstrip("*")].default
        _, has_default, stated = entry.type.partition(", default=")
        if default is inspect.Parameter.empty:
            assert not has_default, entry.name
        elif entry.type != "None":  # That is how scikit-learn documents an ignored y.
            assert has_default and ast.literal_eval(stated) == default, entry.name


@each_public_name
def test_each_docstring_is_complete(documented):
    docstring = parsed(documented)
    (summary,) = docstring["Summary"]
    assert summary.endswith(".")
    assert not re.search(r"^ *\{\w+\}$", documented.__doc__, re.MULTILINE), "a shared text was not filled in"
    if inspect.isfunction(documented):
        returns_nothing = inspect.signature(documented).return_annotation in (None, "None")
        assert bool(docstring["Returns"]) != returns_nothing


def fitted(estimator):
    """Return a small fit that has every optional attribute."""
    t = np.tile(np.linspace(0, 5, 20), 2)
    y = np.random.default_rng(0).normal(np.repeat([1, 2], 20) * np.exp(-0.5 * t), 0.01)
    if estimator is MIORegressor:
        return MIORegressor(known="-k*y", constants=["k"]).fit(pd.DataFrame({"t": t, "y": y})[:20])
    X = pd.DataFrame({"t": t, "batch": np.repeat(["a", "b"], 20)})
    return GraphEqRegressor(known="A*exp(-k*t)", constants=["A", "k"], group="batch", per_group=["A"]).fit(
        X, y
    )


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_each_fitted_attribute_is_documented_once(estimator):
    attributes = [name for name in dir(fitted(estimator)) if name.endswith("_") and not name.startswith("_")]
    entries = parsed(estimator)["Attributes"]
    assert sorted(entry.name for entry in entries) == sorted(attributes)
    assert all(entry.type and entry.desc for entry in entries)


def test_the_page_has_every_public_name():
    on_page = re.findall(r"auto(?:class|function):: (?:\w+\.)*(\w+)", PAGE)
    assert sorted(on_page) == sorted(one.__name__ for one in [*ESTIMATORS, *public_functions()])


@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_the_page_has_every_public_method(estimator):
    members = re.search(rf"autoclass:: {estimator.__name__}\n +:members:([\w,\s]+)", PAGE)[1]
    assert sorted(re.findall(r"\w+", members)) == public_methods(estimator)
    assert sorted(re.findall(rf"~{estimator.__name__}\.(\w+)", PAGE)) == public_methods(estimator)


def test_shared_text_needs_no_docstrings():
    # Only this module is run, since Python would compile all dependencies anew for -OO.
    code = (
        "import runpy, sys\n"
        "with_shared_text = runpy.run_path(sys.argv[1])['with_shared_text']\n"
        "@with_shared_text({'key': 'Text.'})\n"
        "def function():\n"
        "    '{key}'\n"
        "sys.exit(function.__doc__ is not None)\n"
    )
    module = Path(skodesr.__file__).with_name("_docstrings.py")
    subprocess.run([sys.executable, "-OO", "-c", code, module], check=True)
