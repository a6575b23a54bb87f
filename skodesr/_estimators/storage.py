"""Estimators as JSON files. Loading builds plain values only, and runs no code from the file."""

import hashlib
import json
import math
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from skodesr._data.files import write_atomically
from skodesr._estimators.base import EquationEstimator
from skodesr._estimators.schema import STATE_VERSION
from skodesr._estimators.systems.estimator import MIORegressor
from skodesr._estimators.tables.estimator import GraphEqRegressor

_ESTIMATORS = {kind.__name__: kind for kind in (MIORegressor, GraphEqRegressor)}
_BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}


def save(model: EquationEstimator, path: str | os.PathLike[str]) -> None:
    """Write an MIORegressor or a GraphEqRegressor to a JSON file. An earlier file is replaced whole or not at all."""
    if type(model) not in _ESTIMATORS.values():
        raise TypeError(
            f"save takes one of {list(_ESTIMATORS)}, not {type(model).__name__}. Pickle anything else."
        )
    content = {
        "estimator": type(model).__name__,
        "state": {k: _encoded(v) for k, v in model.__getstate__().items()},
    }
    document = {"format": "skodesr-model", "version": STATE_VERSION, "sha256": _digest(content), **content}
    write_atomically(Path(path), json.dumps(document, allow_nan=False).encode() + b"\n")


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote to `path`."""
    text = Path(path).read_bytes()
    try:
        document = json.loads(text)
        ours, newer = document["format"] == "skodesr-model", document["version"] > STATE_VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        ours = newer = False
    if not ours:
        raise ValueError(f"{path} is damaged, or is not a model that skodesr.save wrote.")
    if newer:
        raise ValueError(
            f"{path} has model format version {document['version']}, which is newer than this release reads "
            f"({STATE_VERSION}). Upgrade skodesr."
        )
    try:
        if _digest({key: document[key] for key in ("estimator", "state")}) != document["sha256"]:
            raise ValueError("its content does not match its checksum")
        model = _ESTIMATORS[document["estimator"]]()
        model.__setstate__({key: _decoded(value) for key, value in document["state"].items()})
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged or was edited: {error}.") from error
    return model


def _digest(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _encoded(value: Any) -> Any:
    """What JSON lacks becomes an object whose one key names its kind."""
    if isinstance(value, np.generic | os.PathLike):
        value = value.item() if isinstance(value, np.generic) else os.fspath(value)
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return {"array": [value.dtype.str, list(value.shape), _encoded(value.ravel().tolist())]}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": _encoded(value.get_state(legacy=False))}
    if isinstance(value, np.random.Generator):
        return {"Generator": _encoded(value.bit_generator.state)}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {"object": {key: _encoded(item) for key, item in value.items()}}
    if isinstance(value, Mapping):
        return {"dict": [[_encoded(key), _encoded(item)] for key, item in value.items()]}
    if not isinstance(value, Iterable):
        raise TypeError(
            f"{value!r} cannot be saved as JSON. Set that parameter to a plain value, or use pickle."
        )
    items = list(map(_encoded, value))
    return (
        {"tuple": items} if isinstance(value, tuple) else {"set": items} if isinstance(value, set) else items
    )


def _random(kind: Callable[..., Any], state: dict[str, Any]) -> Any:
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    bits.state = state
    return kind(bits)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "array": lambda parts: np.array(parts[2], parts[0]).reshape(parts[1]),
    "RandomState": lambda state: _random(np.random.RandomState, state),
    "Generator": lambda state: _random(np.random.Generator, state),
}


def _decoded(value: Any) -> Any:
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        if kind == "object":
            return {key: _decoded(item) for key, item in content.items()}
        return _DECODERS[kind](_decoded(content))
    return list(map(_decoded, value)) if isinstance(value, list) else value
