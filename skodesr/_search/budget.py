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

# Threads share one budget, so what differs between them is kept in context variables.
_stoppable = ContextVar("stoppable", default=False)  # Whether the present work ends when time runs out.
_in_task = ContextVar("in_task", default=False)  # Whether the present work is one of several parallel tasks.


class _OutOfTime(Exception):
    """Ends the work within `Budget.stoppable`."""


class Budget:
    """The limits of one fit. Work is counted in evaluations, scaled by `effort`. Only `max_time` looks at the clock."""

    def __init__(
        self,
        effort: float = 1.0,
        max_time: float | None = None,
        n_jobs: int | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.settings = settings or Settings()
        self.effort = effort
        self.cores = _cores_for(n_jobs)
        self.exhausted = False  # A search sets this if it would have gone on with more effort.
        self.was_hurried = False  # And this if it has ended early, to leave time for the last step.
        self._deadline: float | None = None
        if max_time is not None:
            self._deadline = time.monotonic() + max_time
        self._interrupted = False
        self.n_counted = 0

    def __getstate__(self) -> dict[str, Any]:
        """Return the state of a copy in another process, which starts no further process."""
        return vars(self) | {"cores": 1}

    def scaled(self, amount: float) -> int:
        """Return an amount of work times the effort. It is at least 1."""
        return max(1, round(amount * self.effort))

    def allows(self, seconds: float) -> bool:
        """Return whether there is time for a step of about this length that cannot be cut short."""
        if self._deadline is None:
            return True
        return time.monotonic() + seconds <= self._deadline

    def affordable(self, count: int, seconds_each: float) -> int:
        """Return how many of `count` items can be handled in half of the time that is left."""
        if self._deadline is None:
            return count
        seconds_left = self._deadline - time.monotonic()
        return min(count, int(0.5 * seconds_left / seconds_each))

    def share_of_time_left(self, share: float) -> float:
        """Return that share of the seconds that are left, or 0 if there is no deadline."""
        return 0.0 if self._deadline is None else share * max(self._deadline - time.monotonic(), 0.0)

    @property
    def cut_short(self) -> bool:
        """Whether time has run out, or the user has pressed Ctrl-C."""
        return not self.allows(0.0)

    @property
    def stop_reason(self) -> str:
        if self._interrupted:
            return "interrupted"
        if self.cut_short or self.was_hurried:
            return "max_time"
        if self.exhausted:
            return "effort"
        return "converged"

    def count(self) -> None:
        """Note one evaluation. Within `stoppable`, this is where a search that is out of time ends."""
        self.n_counted += 1
        if _stoppable.get() and self.cut_short:
            raise _OutOfTime

    def each(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        """Return the result of each task. They run on several cores if `n_jobs` allows."""
        if self.cores == 1 or len(tasks) < 2 or self.cut_short or _in_task.get():
            return [task() for task in tasks]
        # A process takes seconds to start, which no deadline can cut short. So threads work under a deadline.
        backend = "loky" if self._deadline is None else "threading"
        stoppable = _stoppable.get()
        jobs = [delayed(_run_task)(task, stoppable) for task in tasks]
        return list(Parallel(self.cores, backend)(jobs))

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Leave the block quietly when time runs out, or on Ctrl-C."""
        token = _stoppable.set(True)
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

    def essential(self, step: Callable[[], Result]) -> Result:
        """Return the result of a step without which there is no answer.

        After a first Ctrl-C, the step is repeated with no time left. A second Ctrl-C aborts the fit.
        """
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

    def _interrupt(self) -> None:
        """Treat Ctrl-C as a deadline that has just passed."""
        self._interrupted = True
        self._deadline = time.monotonic() - 1e-6


def _cores_for(n_jobs: int | None) -> int:
    """Return the number of cores that `n_jobs` asks for. As in scikit-learn, -1 means all, and -2 all but one.

    Joblib's `effective_n_jobs` will not do: under Dask it gives the size of the cluster, whatever was asked for.
    """
    if n_jobs is None:
        return 1
    if n_jobs > 0:
        return n_jobs
    return max(cpu_count() + 1 + n_jobs, 1)


def _run_task(task: Callable[[], Result], stoppable: bool) -> Result:
    """Run a task in a worker as it would run in the caller, except that it shares out no work of its own."""
    stoppable_token = _stoppable.set(stoppable)
    task_token = _in_task.set(True)
    try:
        with numerics():
            return task()
    finally:
        _stoppable.reset(stoppable_token)
        _in_task.reset(task_token)


@contextmanager
def _plain_interrupts() -> Iterator[None]:
    """Unwrap a Ctrl-C from the errors that it causes if it arrives while a kernel hands back its result."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, KeyboardInterrupt):
            cause = cause.__cause__
        if cause is None:
            raise
        raise KeyboardInterrupt(*cause.args) from None
