"""How kernels are compiled and run, and the notice that tells the user about compilation."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, Literal, TypeVar, cast

import numba
import numpy as np
from numba.core import event  # its documented Event API
from numba.core.cpu import CPUTargetOptions
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from skodesr._caching import is_cached, keep_on_disk
from skodesr._helper import after_helper, stop_waiting

Array = NDArray[Any]
Function = TypeVar("Function", bound=Callable[..., Any])
COMPILING = "while compiling"  # the argument of a KeyboardInterrupt after which nothing can be fitted
# Numba gives a literal such as 0 a type of its own, and would compile a kernel once more for it. This prevents that.
any_int = cast(Callable[[int], int], np.intp)


def kernel(
    function: Function,
    inline: Literal["never", "always"] = "never",
    reorder: bool = True,
    allocates: bool = True,
) -> Function:
    """Compile `function` on first use, and keep the machine code on disk.

    Sums may be reordered so that loops vectorise. NaN and infinity keep their meaning, because
    they are how a kernel reports that a form is undefined on the data.
    """
    fastmath = {"contract", "reassoc"} if reorder else {"contract"}
    options: Any = {"nogil": True, "error_model": "numpy", "fastmath": fastmath, "no_cfunc_wrapper": True}
    if hasattr(CPUTargetOptions, "_nrt"):
        # This option of Numba's is private. Without it, kernels are only slower.
        options["_nrt"] = allocates
    compiled: Any = numba.njit(inline=inline, **options)(function)
    if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
        keep_on_disk(compiled)
        compiled.compile = partial(_away_from_signals, partial(after_helper, compiled, compiled.compile))
    return cast(Function, compiled)


class _Abandon(event.Listener):
    """Ends the compilation in one thread at its next pass, once `wanted`."""

    def __init__(self, thread: threading.Thread) -> None:
        self.thread, self.wanted = thread, False

    def on_start(self, event: event.Event) -> None:
        if self.wanted and threading.current_thread() is self.thread:
            raise SystemExit

    def on_end(self, event: event.Event) -> None:
        pass


def _away_from_signals(compile: Callable[[Any], Any], signature: Any) -> Any:
    """Python raises Ctrl-C in the main thread. Within one of LLVM's callbacks, it would be lost and leave
    the kernel broken. So the main thread only waits.
    """
    if threading.current_thread() is not threading.main_thread():
        return compile(signature)
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(compile(signature))
        except BaseException as error:
            outcome.set_exception(error)

    abandon = _Abandon(threading.Thread(target=work, name="skodesr-compiler"))
    with event.install_listener("numba:run_pass", abandon):
        abandon.thread.start()
        try:
            while not outcome.done():  # an endless wait cannot be interrupted on Windows
                wait([outcome], timeout=0.2)
        except KeyboardInterrupt:
            abandon.wanted = True
            stop_waiting()
            if outcome.exception() is None:
                raise
            raise KeyboardInterrupt(COMPILING) from None
    return outcome.result()


def inlined(function: Function) -> Function:
    """A kernel so short that counting references to its arrays on each call would take longer than its work."""
    return kernel(function, "always")


def uncompiled(function: Function) -> Function:
    """Return a kernel as plain Python, which suits one that only makes arrays and calls other kernels.

    Numba compiles a kernel anew within each kernel that calls it, so every level of calls lengthens the first fit.
    """
    return cast(Function, getattr(function, "py_func", function))


def in_place(function: Function) -> Function:
    """A kernel that neither makes nor returns an array, and so need not count references to those that it is given.

    Each count is an atomic operation, for every row that a loop takes. With short rows, they take most of the time.
    """
    return kernel(function, allocates=False)


def ordered(function: Function) -> Function:
    """An `in_place` kernel whose accuracy depends on the order of its sums."""
    return kernel(function, reorder=False, allocates=False)


class _Notice(event.Listener):
    given = False

    def on_start(self, event: event.Event) -> None:
        if not self.given and event.data["dispatcher"].py_func.__module__.startswith("skodesr."):
            self.given = True
            often = "once per installation"
            if is_cached(event.data["dispatcher"]) is None:
                often = "in every process until NUMBA_CACHE_DIR names a folder that can be written"
            logging.getLogger("skodesr").warning(
                "skodesr is compiling its numerical kernels. This can take a minute, and happens %s.", often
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
    pools = _thread_pools("torch" in sys.modules)
    with announcing_compilation(), pools.limit(limits=1), np.errstate(all="ignore"):
        yield


@lru_cache(1)
def _thread_pools(with_torch: bool) -> ThreadpoolController:
    """Finding the libraries takes longer than a small fit. Only torch brings one after the package is imported."""
    return ThreadpoolController()
