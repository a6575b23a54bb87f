"""A child process that answers requests, each within a time limit.

Requests and answers are lines of JSON. This file needs nothing but the standard library on the child's
side, so the child may be another Python installation.
"""

import contextlib
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL", "NUMBA", "JULIA")}
_STARTING_SECONDS = 300


class Crashed(Exception):
    """The process ended without an answer."""


class Failed(Exception):
    """The request raised an exception, and the process lives on."""


class Child:
    """Starts `python -m module arguments` at the first request, and again after a time-out or a crash."""

    def __init__(
        self,
        module: str,
        *arguments: str,
        python: str = sys.executable,
        environment: dict[str, str] | None = None,
    ) -> None:
        self.command: Sequence[str] = (python, "-m", module, *arguments)
        self.environment = environment or {}
        self._process: subprocess.Popen[str] | None = None

    def ask(self, request: Any, seconds: float | None = None) -> Any:
        """Starting the process is not counted in `seconds`."""
        if self._process is None:
            self._start()
        assert self._process is not None and self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # reading then reports the crash
            print(json.dumps(request), file=self._process.stdin, flush=True)
        return self._receive(seconds)

    def _start(self) -> None:
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            self.command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            env=os.environ | _ONE_THREAD | {"PYTHONPATH": path} | self.environment,
        )
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=_forward, args=(self._process.stdout, self._lines), daemon=True).start()
        self._receive(_STARTING_SECONDS)

    def _receive(self, seconds: float | None) -> Any:
        try:
            line = self._lines.get(timeout=seconds)
        except queue.Empty:
            self.close()
            raise TimeoutError(f"no answer in {seconds:g} s") from None
        if not line.endswith("\n"):
            code = self._process and self._process.wait()
            self._log.seek(0)
            last = self._log.read().decode(errors="replace").strip().splitlines()[-1:]
            self.close()
            raise Crashed(f"exit code {code}: {''.join(last)}")
        answer = json.loads(line)
        if "error" in answer:
            raise Failed(answer["error"])
        return answer["result"]

    def close(self) -> None:
        """End the process, and those that it started."""
        import psutil

        if self._process is not None:
            process, self._process = self._process, None
            with contextlib.suppress(psutil.NoSuchProcess):
                for descendant in (
                    psutil.Process(process.pid).children(True) if process.poll() is None else ()
                ):
                    descendant.kill()
            process.kill()
            process.wait()
            with contextlib.suppress(BrokenPipeError):
                process.stdin and process.stdin.close()
            self._log.close()


def _forward(stream: Any, lines: "queue.SimpleQueue[str]") -> None:
    with stream:
        for line in stream:
            lines.put(line)
    lines.put("")


def serve(respond: Callable[[Any], Any]) -> None:
    """The child's side: answer each request until the parent has gone."""
    # Peers print from other languages too, and Julia makes the standard input non-blocking.
    requests, answers = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    print(json.dumps({"result": "ready"}), file=answers, flush=True)
    for line in requests:
        try:
            answer = {"result": respond(json.loads(line))}
        except (Exception, SystemExit) as error:  # FFX exits on errors
            answer = {"error": f"{type(error).__name__}: {error}"[:300]}
        print(json.dumps(answer), file=answers, flush=True)
