"""How much work a fit may do, on how many cores, and how it ends early."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from joblib import Parallel, delayed, effective_n_jobs
from tqdm.auto import tqdm

from skodesr._compiled import numerics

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
        self._verbose, self._n_jobs, self._stoppable = verbose, n_jobs, False
        self._bar: tqdm | None = None

    def start_clock(self) -> None:
        """Called again once the network is loaded, or importing torch could use up a short `max_time`."""
        self._deadline = None if self._max_time is None else time.monotonic() + self._max_time

    def __getstate__(self) -> dict[str, Any]:
        """In another process there is no bar, and no further process."""
        return vars(self) | {"_bar": None, "_n_jobs": None}

    def scaled(self, amount: float) -> int:
        return max(1, round(amount * self.effort))

    @property
    def hurried(self) -> bool:
        """Whether there is a `max_time`, which a long step that cannot be cut short would overrun."""
        return self._deadline is not None

    @property
    def cut_short(self) -> bool:
        return self._interrupted or (self._deadline is not None and time.monotonic() > self._deadline)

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

    @property
    def _cores(self) -> int:
        return 1 if self._n_jobs is None else int(effective_n_jobs(self._n_jobs))

    def _in_processes(self, tasks: Iterable[Callable[[], Result]]) -> Iterator[Result]:
        """They start at once, and their results wait to be fetched."""
        # Arrays that joblib maps from disk are read-only, for which every kernel would compile again.
        parallel = Parallel(
            self._cores, prefer="processes", max_nbytes=None, return_as="generator", batch_size=1
        )
        return iter(parallel(map(delayed(_in_worker), tasks)))

    def each(self, tasks: Sequence[Callable[[], Result]]) -> list[Result]:
        """The result of each task, from several processes if `n_jobs` allows."""
        alone = self._cores == 1 or len(tasks) < 2
        return [task() for task in tasks] if alone else list(self._in_processes(tasks))

    def beside(self, here: Callable[[], None], there: Callable[[], Result]) -> Result:
        """Call both, `there` in another process if `n_jobs` allows, and return its result."""
        results = (there() for _ in range(1)) if self._cores == 1 else self._in_processes([there])
        here()
        (result,) = results
        return result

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


def _in_worker(task: Callable[[], Result]) -> Result:
    with numerics():
        return task()
