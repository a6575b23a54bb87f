"""How much work a fit may do, on how many cores, and how it ends early."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from joblib import Parallel, cpu_count, delayed

from skodesr._compiled import COMPILING, numerics
from skodesr._search.settings import Settings

Result = TypeVar("Result")
_stoppable = ContextVar("stoppable", default=False)  # by thread, since threads share a budget


class _OutOfTime(Exception):
    pass


class Budget:
    """Work is counted in evaluations, scaled by `effort`. Only `max_time` looks at the clock."""

    def __init__(
        self,
        effort: float = 1.0,
        max_time: float | None = None,
        verbose: bool = False,
        n_jobs: int | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.settings = settings or Settings()
        self.effort, self._interrupted = effort, False
        self.exhausted = False  # set by a search that would have gone on with more effort
        self._deadline = None if max_time is None else time.monotonic() + max_time
        self._verbose = verbose
        # Not `effective_n_jobs`, which under Dask is the size of the cluster whatever was asked for.
        self.cores = 1 if n_jobs is None else n_jobs if n_jobs > 0 else max(cpu_count() + 1 + n_jobs, 1)
        self._bar: Any = None

    def __getstate__(self) -> dict[str, Any]:
        """In another process there is no bar, and no further process."""
        return vars(self) | {"_bar": None, "_verbose": False, "cores": 1}

    def _interrupt(self) -> None:
        """Ctrl-C is a deadline that has just passed."""
        self._interrupted, self._deadline = True, time.monotonic() - 1e-6

    def scaled(self, amount: float) -> int:
        return max(1, round(amount * self.effort))

    def allows(self, seconds: float) -> bool:
        """Whether there is time for a step of about this length that cannot be cut short."""
        return self._deadline is None or time.monotonic() + seconds <= self._deadline

    def affordable(self, count: int, seconds_each: float) -> int:
        """How many of `count` items can be handled in half of the time that is left."""
        if self._deadline is None:
            return count
        return min(count, int(0.5 * (self._deadline - time.monotonic()) / seconds_each))

    @property
    def cut_short(self) -> bool:
        return not self.allows(0.0)

    @property
    def stop_reason(self) -> str:
        if self._interrupted:
            return "interrupted"
        return "max_time" if self.cut_short else "effort" if self.exhausted else "converged"

    def count(self) -> None:
        """Note one evaluation. Within `stoppable`, this is where a search that is out of time ends."""
        if self._bar is not None:
            self._bar.update()
        if _stoppable.get() and self.cut_short:
            raise _OutOfTime

    def each(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        """The result of each task, from several cores if `n_jobs` allows."""
        if self.cores == 1 or len(tasks) < 2 or self.cut_short or _in_task.get():
            return [task() for task in tasks]
        # A process takes seconds to start, which no deadline can cut short.
        backend = "loky" if self._deadline is None else "threading"
        return list(Parallel(self.cores, backend)(delayed(_run)(task, _stoppable.get()) for task in tasks))

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Leave the block quietly when time runs out or on Ctrl-C."""
        outermost, token = not _stoppable.get(), _stoppable.set(True)
        if shows := outermost and self._verbose and self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(desc="Searching", unit=" forms", leave=False)
        try:
            with _plain_interrupts():
                yield
        except _OutOfTime:
            pass
        except KeyboardInterrupt as interrupt:
            if COMPILING in interrupt.args:
                raise
            self._interrupt()
        finally:
            _stoppable.reset(token)
            if shows and self._bar is not None:
                self._bar.close()
                self._bar = None

    def essential(self, step: Callable[[], Result]) -> Result:
        """A step without which there is no answer. A first Ctrl-C repeats it cut short; a second one aborts."""
        token = _stoppable.set(False)
        try:
            with _plain_interrupts():
                return step()
        except KeyboardInterrupt as interrupt:
            if self._interrupted or COMPILING in interrupt.args:
                raise
            self._interrupt()
            return step()
        finally:
            _stoppable.reset(token)


_in_task = ContextVar("in_task", default=False)


def _run(task: Callable[[], Result], stoppable: bool) -> Result:
    """In a worker, as it would run in the caller. A task shares out no work of its own."""
    tokens = _stoppable.set(stoppable), _in_task.set(True)
    try:
        with numerics():
            return task()
    finally:
        _stoppable.reset(tokens[0])
        _in_task.reset(tokens[1])


@contextmanager
def _plain_interrupts() -> Iterator[None]:
    """A Ctrl-C that arrives while a kernel hands back its result comes wrapped in other errors."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__cause__
        if cause is None:
            raise
        raise KeyboardInterrupt(*cause.args) from None
