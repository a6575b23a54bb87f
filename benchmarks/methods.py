"""The rows of a comparison: how to build each method, and what it needs."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

from benchmarks.blind import BlindRegressor
from benchmarks.peers.base import OnSlopes, WithIndicators
from benchmarks.peers.courses import OnCourses
from benchmarks.peers.ffx import FFX
from benchmarks.peers.odeformer import ODEFormer
from benchmarks.peers.operon import Operon
from benchmarks.peers.pysr import MIO_BINARY, MIO_UNARY, PySR
from benchmarks.peers.sindy import SINDy, TunedSINDy
from benchmarks.peers.textbook import TextbookCurve, TextbookSystem
from skodesr import GraphEqRegressor, MIORegressor

Options = dict[str, Any]

_EXTRA = "pip install -e '.[benchmarks]'"
_INSTALL = {
    "pysindy": _EXTRA,
    "ffx": f"{_EXTRA} (its licence is non-commercial)",
    "pyoperon": "pip install -e '.[peers]'",
    "pysr": "pip install -e '.[peers]', or pass --pysr-python",
    "odeformer": "pip install --no-deps odeformer==0.1.7 numexpr regex",
}


class Method(NamedTuple):
    build: Callable[..., Any]  # takes the values of `options`
    options: tuple[str, ...] = ()  # the flags that bear on it
    package: str | None = None
    hindsight: Callable[..., Any] | None = None  # picks among the judged answers of single runs


def _ours(estimator: Callable[..., Any]) -> dict[str, Method]:
    def method(proposals: str) -> Method:
        return Method(lambda parameters: estimator(**{"proposals": proposals} | parameters), ("set",))

    return {f"skodesr-{proposals}": method(proposals) for proposals in ("both", "network", "search")}


def _pysr_on_slopes(smooth: bool) -> Method:
    return Method(
        lambda seconds, python: OnSlopes(PySR(seconds, MIO_BINARY, MIO_UNARY, python), smooth),
        ("peer_seconds", "pysr_python"),
        "pysr",
    )


_ODEFORMER = Method(ODEFormer, ("odeformer_weights",), "odeformer")
METHODS = {
    "systems": _ours(MIORegressor)
    | {
        "skodesr-blind": _ours(BlindRegressor)["skodesr-network"],
        "sindy": Method(SINDy, package="pysindy"),
        "sindy-tuned": Method(TunedSINDy, package="pysindy"),
        "ffx": Method(lambda: OnSlopes(FFX(nonlinear=False, hinges=False)), package="ffx"),
        "pysr": _pysr_on_slopes(False),
        "pysr-smoothed": _pysr_on_slopes(True),
        "odeformer": _ODEFORMER,
        "odeformer-max-hindsight": _ODEFORMER._replace(hindsight=max),
        "odeformer-min-hindsight": _ODEFORMER._replace(hindsight=min),
    },
    "experiments": {
        "skodesr-both": _ours(MIORegressor)["skodesr-both"],
        "skodesr-alike": _ours(partial(MIORegressor, hidden=0, per_run=[]))["skodesr-both"],
    },
    "tables": _ours(GraphEqRegressor)
    | {
        "ffx": Method(FFX, package="ffx"),
        "operon": Method(Operon, ("peer_seconds",), "pyoperon"),
        "pysr": Method(lambda s, python: PySR(s, python=python), ("peer_seconds", "pysr_python"), "pysr"),
    },
}


def _adapted(task: str, adapter: Callable[[Any], Any]) -> dict[str, Method]:
    """The peers of a simulated task, on measured files."""

    def adapted(method: Method) -> Method:
        return method._replace(build=lambda *options: adapter(method.build(*options)))

    return {name: adapted(one) for name, one in METHODS[task].items() if one.package and not one.hindsight}


METHODS["curves"] = {
    **_ours(GraphEqRegressor),
    "scipy-aic": Method(TextbookCurve),
    **_adapted("tables", WithIndicators),
}
METHODS["contests"] = METHODS["tables"]
METHODS["courses"] = {
    **_ours(MIORegressor),
    "scipy-aic": Method(TextbookSystem),
    **_adapted("systems", OnCourses),
}
NAMES = list(dict.fromkeys(name for methods in METHODS.values() for name in methods))


def missing_extra() -> str | None:
    """The harness itself needs one package of the extra."""
    return None if find_spec("psutil") else f"The harness needs the benchmarks extra: {_EXTRA}"


def why_not(method: Method, options: Options) -> str | None:
    """Why a method cannot run here, and how to mend that."""
    if method.package is None or (method.package == "pysr" and options["pysr_python"]):
        return None
    if find_spec(method.package) is None:
        return f"{method.package} is not installed: {_INSTALL[method.package]}"
    if method.package == "odeformer" and not options["odeformer_weights"]:
        return "no weights: get odeformer.pt from its authors, and pass --odeformer-weights"
    return None
