"""The disk cache of compiled kernels, which is never stale and never fatal.

Numba keys a kernel on its own file alone, although its machine code holds that of every kernel that it
calls, and the constants that it reads. Here the key covers all the package's sources that its module imports.

Numba has no public way to do that. If a release of it changes the private classes that this builds on, kernels
are compiled in every process, and nothing else is lost.
"""

import hashlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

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


@cache
def _cache_class() -> type:
    from numba.core.caching import FunctionCache, IndexDataCacheFile

    class Files(IndexDataCacheFile):
        """Machine code is checked before it is run. What is damaged, or belongs to another key, counts as absent."""

        def _load_index(self) -> Any:
            with suppress(Exception):  # a damaged pickle can raise anything
                return dict(super()._load_index())
            return {}

        def save(self, key: Any, data: Any) -> None:
            content = self._dump((self._source_stamp, key, data))
            super().save(key, (hashlib.sha256(content).digest(), content))

        def load(self, key: Any) -> Any:
            digest, content = super().load(key)
            if hashlib.sha256(content).digest() != digest:
                return None
            *owner, data = pickle.loads(content)
            return data if owner == [self._source_stamp, key] else None

    class Cache(FunctionCache):
        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            stamp = fingerprint(Path(function.__code__.co_filename))
            if not isinstance(self._cache_file, IndexDataCacheFile):
                raise TypeError("Numba would use a key of its own, which can be stale.")
            self._cache_file = Files(self._cache_path, self._impl.filename_base, stamp)

        def load_overload(self, sig: Any, target_context: Any) -> Any:
            with suppress(Exception):
                return super().load_overload(sig, target_context)
            return None

        def save_overload(self, sig: Any, data: Any) -> None:
            with suppress(Exception):  # such as a full disk, which costs only time
                super().save_overload(sig, data)

        def is_filled(self) -> bool:
            return bool(self._cache_file._load_index())

    return Cache


def keep_on_disk(kernel: Any) -> None:
    """Call it on import, so that the key is that of the sources that this process runs."""
    with suppress(Exception):  # no folder can be written, there are no sources, or Numba has changed
        kernel._cache = _cache_class()(kernel.py_func)


def is_cached(kernel: Any) -> bool | None:
    """None if it cannot be."""
    is_filled = getattr(getattr(kernel, "_cache", None), "is_filled", None)
    return None if is_filled is None else bool(is_filled())
