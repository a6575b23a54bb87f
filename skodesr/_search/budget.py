"""How much work a fit may do, on how many cores, and how it ends early."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from joblib import effective_n_jobs
from tqdm.auto import tqdm

from skodesr._search.workers import abandoned, hire

Result = TypeVar("Result")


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
    ) -> None:
        self.effort, self._interrupted = effort, False
        self.exhausted = False  # set by a search that would have gone on with more effort
        self._max_time = max_time
        self.start_clock()
        self._verbose, self._stoppable = verbose, False
        cores = 1 if n_jobs is None else int(effective_n_jobs(n_jobs))
        self._workers = hire(cores - 1) if cores > 1 else None
        self._bar: tqdm | None = None

    def start_clock(self) -> None:
        """Called again once the network is loaded, or importing torch could use up a short `max_time`."""
        self._deadline = None if self._max_time is None else time.monotonic() + self._max_time

    def __getstate__(self) -> dict[str, Any]:
        """In another process there is no bar, and no further process."""
        return vars(self) | {"_bar": None, "_workers": None}

    def scaled(self, amount: float) -> int:
        return max(1, round(amount * self.effort))

    @property
    def hurried(self) -> bool:
        """Whether there is a `max_time`, which a long step that cannot be cut short would overrun."""
        return self._deadline is not None

    @property
    def cut_short(self) -> bool:
        late = self._deadline is not None and time.monotonic() > self._deadline
        return self._interrupted or late or abandoned()

    @property
    def stop_reason(self) -> str:
        if self._interrupted:
            return "interrupted"
        return "max_time" if self.cut_short else "effort" if self.exhausted else "converged"

    def count(self) -> None:
        """Note one evaluation. Within `stoppable`, this is where a search that is out of time ends."""
        if self._bar is not None:
            self._bar.update()
        if self._stoppable and self.cut_short:
            raise _OutOfTime

    def each(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        """The result of each task, from several processes if `n_jobs` allows."""
        with self.started(tasks, share=len(tasks) > 1) as results:
            return results()

    def in_threads(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        """As `each`, for short tasks that spend their time in kernels and change nothing."""
        return [task() for task in tasks] if self._workers is None else self._workers.in_threads(tasks)

    @contextmanager
    def started(
        self, tasks: Sequence[Callable[[], Result]], share: bool = True
    ) -> Iterator[Callable[[], list[Result]]]:
        """Let any other cores begin on tasks. Gives a function for their results, which need not be called."""
        if self._workers is None or not share:
            yield lambda: [task() for task in tasks]
            return
        with self._workers.started(tasks, lambda: self._interrupted) as results:
            yield results

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Leave the block quietly when time runs out or on Ctrl-C."""
        outermost, self._stoppable = not self._stoppable, True
        if outermost and self._verbose:
            self._bar = tqdm(desc="Searching", unit=" forms", leave=False)
        try:
            with _plain_interrupts():
                yield
        except _OutOfTime:
            pass
        except KeyboardInterrupt:
            self._interrupted = True
        finally:
            if outermost:
                if self._bar is not None:
                    self._bar.close()
                self._bar, self._stoppable = None, False

    def insisting(self, step: Callable[[], Result]) -> Result:
        """A step without which there is no answer. A first Ctrl-C repeats it cut short; a second one aborts."""
        try:
            with _plain_interrupts():
                return step()
        except KeyboardInterrupt:
            if self._interrupted:
                raise
            self._interrupted = True
            return step()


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
        raise KeyboardInterrupt from None
