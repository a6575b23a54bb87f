"""The disk cache of compiled kernels, which is never stale and never fatal.

Numba keys a kernel on its own file alone, although its machine code holds that of every kernel that it
calls, and the constants that it reads. Here the key covers all the package's sources that its module imports.
"""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

NO_CACHE = NullCache()
_PACKAGE = Path(__file__).parent
_IMPORT = re.compile(rb"^from skodesr\.([\w.]+) import (\([^)]*|.*)", re.MULTILINE)


@cache
def _source(path: Path) -> tuple[bytes, list[Path]]:
    """A file's digest, and the package's modules that it imports."""
    text, imported = path.read_bytes(), []
    for module, names in _IMPORT.findall(text):
        place = _PACKAGE.joinpath(*module.decode().split("."))
        imported += (
            [place / name.decode() for name in re.findall(rb"\w+", names)] if place.is_dir() else [place]
        )
    return hashlib.sha256(text).digest(), [file for p in imported if (file := p.with_suffix(".py")).is_file()]


@cache
def fingerprint(path: Path) -> str:
    """Of a module and of all that it imports from the package, directly or not."""
    seen, waiting = set(), [path]
    while waiting:
        if (file := waiting.pop()) not in seen:
            seen.add(file)
            waiting += _source(file)[1]
    return hashlib.sha256(b"".join(sorted(_source(file)[0] for file in seen))).hexdigest()


class _Files(IndexDataCacheFile):
    """Machine code is checked before it is run. What is damaged, or belongs to another key, counts as absent."""

    def _load_index(self) -> Any:
        with suppress(Exception):  # a damaged pickle can raise anything
            return dict(super()._load_index())
        return {}

    def save(self, key: Any, data: Any) -> None:
        content = self._dump((self._source_stamp, key, data))
        super().save(key, (hashlib.sha256(content).digest(), content))

    def load(self, key: Any) -> Any:
        with suppress(Exception):
            digest, content = super().load(key)
            if hashlib.sha256(content).digest() == digest:
                *owner, data = pickle.loads(content)
                return data if owner == [self._source_stamp, key] else None
        return None


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        stamp = fingerprint(Path(function.__code__.co_filename))
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, stamp)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # a full disk costs only time
            super().save_overload(sig, data)


def cache_for(function: Callable[..., Any]) -> Any:
    """Call it on import, so that the key is that of the sources that this process runs."""
    try:
        return _Cache(function)
    except (RuntimeError, OSError):  # no folder can be written, or there are no sources
        return NO_CACHE


def is_cached(kernel: Any) -> bool | None:
    """None if it cannot be."""
    return None if kernel._cache is NO_CACHE else bool(kernel._cache._cache_file._load_index())
