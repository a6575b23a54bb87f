"""Writing files."""

import io
import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any


def write_atomically(path: Path, content: bytes) -> None:
    """Leave either the old file or the whole new one, whenever the process is killed.

    A file keeps its mode, and its owner if that is allowed. A pipe or a device is written to, not replaced.
    """
    try:
        old = path.stat() if path.exists() else None
        if old and not stat.S_ISREG(old.st_mode):
            path.write_bytes(content)
        else:
            _replace(path.resolve(), content, old)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from error


def _replace(target: Path, content: bytes, old: os.stat_result | None) -> None:
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.touch(0o600 if old else 0o666)  # nobody may read a private file's content on its way
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if old:
            with suppress(OSError, AttributeError):  # Windows has no owners of this kind
                os.chown(partial, -1, old.st_gid)
                os.chown(partial, old.st_uid, -1)
            partial.chmod(stat.S_IMODE(old.st_mode))
        os.replace(partial, target)
    finally:
        partial.unlink(missing_ok=True)


def write_figure(path: Path, figure: Any, dpi: int) -> None:
    """In the format that the suffix names, else as PNG."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format=path.suffix[1:].lower() or "png", dpi=dpi)
    write_atomically(path, buffer.getvalue())
