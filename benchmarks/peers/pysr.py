"""PySR, in a process of its own that stays alive, because its first fit compiles for minutes."""

import os
import sys
from functools import cache
from pathlib import Path

import sympy

from benchmarks.peers.base import TablePeer, in_search_units
from benchmarks.problems import Array, read
from benchmarks.process import Child

# The MIO paper's, and the exp, log and sqrt that some systems need and that skodesr has.
MIO_BINARY, MIO_UNARY = ("+", "*"), ("sin", "inv", "square", "exp", "log", "sqrt")


@cache
def _server(python: str) -> Child:
    """A conda build finds Julia and its packages through what activating its environment would set."""
    prefix, environment = Path(python).parents[1], {}
    if (depot := prefix / "share" / "julia").is_dir():
        environment = {
            "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "CONDA_PREFIX": str(prefix),
            "JULIA_DEPOT_PATH": os.pathsep.join([str(depot), str(prefix / "share" / "pysr" / "depot"), ""]),
            "JULIA_PROJECT": f"@{prefix.name}",
            "JULIA_LOAD_PATH": os.pathsep.join(["@", f"@{prefix.name}", "@stdlib"]),
        }
    return Child("benchmarks.peers.pysr_server", python=python, environment=environment)


class PySR(TablePeer):
    """Searches for `seconds` on one core. `python` is an interpreter that has PySR; by default, this one."""

    def __init__(
        self,
        seconds: float = 30,
        binary: tuple[str, ...] = ("+", "-", "*", "/"),
        unary: tuple[str, ...] = ("sqrt", "square", "exp", "log", "sin", "cos", "asin"),
        python: str | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.seconds, self.binary, self.unary = seconds, binary, unary
        self.python, self.random_state = python, random_state

    def _discover(self, X: Array, y: Array) -> sympy.Expr:
        return in_search_units(self._search, X, y)

    def _search(self, X: Array, y: Array) -> sympy.Expr:
        request = self.get_params() | {"X": X.tolist(), "y": y.tolist()}
        return read(_server(os.path.abspath(self.python or sys.executable)).ask(request), X.shape[1])
