"""Processes and threads that take tasks off the caller, which goes on working too.

Many tasks last only milliseconds. joblib's `Parallel` polls for results, leaves the caller idle and
waits for every worker to start, so this uses its executor directly.
"""

import contextvars
import io
import os
import pickle
import signal
import sys
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, TypeVar

import numpy as np
from joblib.externals.loky import ProcessPoolExecutor

from skodesr._compiled import numerics
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import ONE
from skodesr._search.library import Library
from skodesr._search.prior import Prior

Result = TypeVar("Result")

_IDLE_SECONDS = 300  # after which a worker ends, as joblib's do
_TURN_SECONDS = 2e-4
_lease: str | None = None  # in a worker: a file that exists for as long as its task is wanted
_pickles: weakref.WeakKeyDictionary[Library | Prior, bytes] = weakref.WeakKeyDictionary()


class Workers:
    """`count` processes, and as many threads. The caller takes back each task that none of them has begun."""

    def __init__(self, count: int) -> None:
        self._count, self._threads = count, ThreadPoolExecutor(count, "skodesr")
        self._processes = ProcessPoolExecutor(count, timeout=_IDLE_SECONDS, initializer=_prepare)
        self._couriers = ThreadPoolExecutor(count, "skodesr-courier")  # each hands over one task at a time

    def wake(self) -> None:
        """Start the processes. That takes seconds, during which tasks stay with the caller."""
        for _ in range(self._count):
            self._couriers.submit(self._call, os.getpid)

    def in_threads(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        futures = [self._threads.submit(contextvars.copy_context().run, task) for task in tasks]
        try:
            with _prompt_threads():
                own = _taken_back(tasks, futures)
                return [own[k] if k in own else future.result() for k, future in enumerate(futures)]
        finally:
            _cancel(futures)

    @contextmanager
    def started(
        self, tasks: Sequence[Callable[[], Result]], interrupted: Callable[[], bool]
    ) -> Iterator[Callable[[], list[Result]]]:
        """Gives a function for the results. Tasks are `abandoned` after the block, or once `interrupted`."""

        def fetched(k: int) -> Any:
            try:
                return pickle.loads(futures[k].result())
            except BrokenExecutor:  # the worker was killed, perhaps for want of memory
                return tasks[k]()

        def results() -> list[Result]:
            own = _taken_back(tasks, futures)
            if interrupted():
                lease.close()
            return [own[k] if k in own else fetched(k) for k in range(len(tasks))]

        with tempfile.NamedTemporaryFile(prefix="skodesr-") as lease, _prompt_threads():
            futures = [self._couriers.submit(self._call, _work, _packed(task), lease.name) for task in tasks]
            try:
                yield results
            finally:
                _cancel(futures)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return self._processes.submit(function, *args).result()
        except BrokenExecutor:
            _workers_of.cache_clear()
            raise


@cache
def _workers_of(process: int, count: int) -> Workers:
    """By process, since a fork inherits neither threads nor workers."""
    return Workers(count)


def hire(count: int) -> Workers:
    """Workers outlive a fit, so that the next one need not wait for them."""
    workers = _workers_of(os.getpid(), count)
    workers.wake()
    return workers


def _taken_back(tasks: Sequence[Callable[[], Result]], futures: list[Future[Any]]) -> dict[int, Result]:
    return {k: tasks[k]() for k, future in enumerate(futures) if future.cancel()}


def _cancel(futures: list[Future[Any]]) -> None:
    for future in futures:
        future.cancel()


@contextmanager
def _prompt_threads() -> Iterator[None]:
    """A task passes several threads, and by default each waits 5 ms for its turn while the caller works."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(min(before, _TURN_SECONDS))
    try:
        yield
    finally:
        if before > 2 * _TURN_SECONDS:  # or an outer block, perhaps in another thread, restores it
            sys.setswitchinterval(before)


def abandoned() -> bool:
    """Whether this is a worker whose task is no longer wanted."""
    return _lease is not None and not os.path.exists(_lease)


def _prepare() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process decides what Ctrl-C ends
    evaluate([ONE], np.ones((1, 1)))  # the first kernel is slow to load


def _work(task: bytes, lease: str) -> bytes:
    global _lease
    _lease = lease
    with numerics():
        return _packed(pickle.loads(task)())


def _packed(content: Any) -> bytes:
    """A pickle. Libraries and priors are large and never change, so each is pickled and unpickled only once."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
    pickler.dispatch_table = {Library: _remembered, Prior: _remembered}
    pickler.dump(content)
    return buffer.getvalue()


def _remembered(large: Library | Prior) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
    if large not in _pickles:
        _pickles[large] = pickle.dumps(large)
    return _recalled, (_pickles[large],)


@lru_cache(8)
def _recalled(data: bytes) -> Any:
    _pickles[large := pickle.loads(data)] = data
    return large
