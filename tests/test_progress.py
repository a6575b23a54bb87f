"""The line of progress. Each block waits until the line has been redrawn twice, so no test depends on speed."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from skodesr._search import progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def shown(monkeypatch, stream, verbose, patience=0.0):
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr(progress, "PATIENCE", patience)
    asked = threading.Semaphore(0)

    def n_forms():
        asked.release()
        return 1234

    threads = set(threading.enumerate())
    with progress.showing_progress(verbose, n_forms):
        if set(threading.enumerate()) != threads:
            assert asked.acquire(timeout=60)
            assert asked.acquire(timeout=60)
    return stream.getvalue()


@pytest.mark.parametrize(("stream", "verbose"), [(Terminal, None), (Notebook, None), (io.StringIO, 1)])
def test_it_is_shown_and_then_erased(monkeypatch, stream, verbose):
    text = shown(monkeypatch, stream(), verbose)
    assert "1,234 forms" in text
    assert text.endswith(" \r")


@pytest.mark.parametrize(("stream", "verbose"), [(io.StringIO, None), (Terminal, 0)])
def test_a_pipe_and_verbose_0_are_silent(monkeypatch, stream, verbose):
    assert shown(monkeypatch, stream(), verbose) == ""


def test_a_short_fit_is_silent(monkeypatch):
    assert shown(monkeypatch, Terminal(), None, patience=1e6) == ""


def test_a_worker_is_silent(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(shown, monkeypatch, Terminal(), None).result() == ""
