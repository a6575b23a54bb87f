"""How much work a fit may do, and how it ends early."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm.auto import tqdm


class _OutOfTime(Exception):
    pass


class Budget:
    """Work is counted in evaluations, scaled by `effort`. Only `max_time` looks at the clock."""

    def __init__(self, effort: float = 1.0, max_time: float | None = None, verbose: bool = False) -> None:
        self.effort, self.stop_reason = effort, "converged"
        self._deadline = None if max_time is None else time.monotonic() + max_time
        self._verbose = verbose
        self._bar: tqdm | None = None

    def scaled(self, amount: float) -> int:
        return max(1, round(amount * self.effort))

    @property
    def cut_short(self) -> bool:
        return self.stop_reason in ("max_time", "interrupted")

    def count(self) -> None:
        """Note one evaluation. Within `stoppable`, this is where a search that is out of time ends."""
        if self._bar is not None:
            self._bar.update()
            if self.cut_short or (self._deadline is not None and time.monotonic() > self._deadline):
                raise _OutOfTime

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Leave the block quietly when time runs out or on Ctrl-C, and record which it was."""
        outer = self._bar
        self._bar = (
            outer
            if outer is not None
            else tqdm(desc="Searching", unit=" forms", disable=not self._verbose, leave=False)
        )
        try:
            yield
        except _OutOfTime:
            self.stop_reason = self.stop_reason if self.cut_short else "max_time"
        except KeyboardInterrupt:
            self.stop_reason = "interrupted"
        finally:
            if outer is None:
                self._bar.close()
            self._bar = outer
