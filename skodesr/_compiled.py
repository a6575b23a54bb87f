"""How kernels are compiled and run, and the notice that tells the user about compilation."""

import gc
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
_YOUNG_OBJECTS = 200_000


def kernel(
    function: Function, inline: Literal["never", "always"] = "never", reorder: bool = True
) -> Function:
    """Compile `function` on first use, and keep the machine code on disk.

    Sums may be reordered so that loops vectorise. NaN and infinity keep their meaning, because
    they are how a kernel reports that a form is undefined on the data.
    """
    fastmath = {"contract", "reassoc"} if reorder else {"contract"}
    compiler = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=fastmath, inline=inline)
    return cast(Function, compiler(function))


def inlined(function: Function) -> Function:
    """A kernel so short that counting references to its arrays on each call would take longer than its work."""
    return kernel(function, "always")


def ordered(function: Function) -> Function:
    """A kernel whose accuracy depends on the order of its sums."""
    return kernel(function, reorder=False)


class _Notice(event.Listener):
    given = False

    def on_start(self, event: event.Event) -> None:
        if not self.given and event.data["dispatcher"].py_func.__module__.startswith("skodesr."):
            self.given = True
            logging.getLogger("skodesr").warning(
                "skodesr is compiling its numerical kernels. This can take a minute, "
                "and happens once per installation."
            )

    def on_end(self, event: event.Event) -> None:
        pass


_NOTICE = _Notice()


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Log one line per process if a kernel is compiled here, rather than read from the disk."""
    with event.install_listener("numba:compile", _NOTICE):
        yield


@contextmanager
def numerics() -> Iterator[None]:
    """One core, which is fastest for such small matrices and keeps results the same on every run.

    Overflow is an expected result for a bad candidate, so NumPy stays quiet about it.
    """
    with announcing_compilation(), threadpool_limits(1), np.errstate(all="ignore"), _rare_collections():
        yield


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A search builds millions of short-lived trees, for which Python would scan all memory again and again."""
    before = gc.get_threshold()
    if not 0 < before[0] < _YOUNG_OBJECTS:  # the user's choice, or that of a fit in another thread
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
