"""The line that shows a fit to be alive: its time so far, and the number of forms that it has tried."""

import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

PATIENCE = 3.0  # By default, the line appears after so many seconds.
_TICK = 0.5  # It is then redrawn at this interval.


def _is_watched() -> bool:
    """Return whether somebody may be waiting for this fit, at a terminal or in a notebook."""
    is_worker = multiprocessing.parent_process() is not None
    if is_worker or threading.current_thread() is not threading.main_thread() or sys.stderr is None:
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")


@contextmanager
def showing_progress(verbose: int | None, n_forms: Callable[[], int]) -> Iterator[None]:
    """Show the line during the block, as the parameter `verbose` asks, and then erase it."""
    if not (_is_watched() if verbose is None else verbose):
        yield
        return

    from tqdm import tqdm  # It is slow to import.

    delay = PATIENCE if verbose is None else 0.0
    line = tqdm(bar_format="Searching: {elapsed}, {n:,} forms", leave=False, delay=delay, miniters=0)
    has_ended = threading.Event()

    # A thread redraws the line, since the last step of a fit may try no new form for a long time.
    def redraw() -> None:
        while not has_ended.wait(_TICK):
            line.update(n_forms() - line.n)

    ticker = threading.Thread(target=redraw, daemon=True)
    ticker.start()
    try:
        yield
    finally:
        has_ended.set()
        ticker.join()
        line.close()
