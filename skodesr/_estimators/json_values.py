"""Python values as JSON, and back. What JSON lacks becomes an object whose one key names its kind."""

import inspect
import math
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from sklearn import model_selection

_BIT_GENERATORS = {
    "MT19937": np.random.MT19937,
    "PCG64": np.random.PCG64,
    "PCG64DXSM": np.random.PCG64DXSM,
    "Philox": np.random.Philox,
    "SFC64": np.random.SFC64,
}
# These of scikit-learn's splitters can be saved, as their name and their arguments.
_SPLITTERS = {
    kind.__name__: kind
    for kind in (
        model_selection.GroupKFold,
        model_selection.GroupShuffleSplit,
        model_selection.KFold,
        model_selection.LeaveOneGroupOut,
        model_selection.LeaveOneOut,
        model_selection.LeavePGroupsOut,
        model_selection.LeavePOut,
        model_selection.PredefinedSplit,
        model_selection.RepeatedKFold,
        model_selection.ShuffleSplit,
        model_selection.TimeSeriesSplit,
    )
}


def encoded(value: Any) -> Any:
    """Return a value in the types that JSON has."""
    if isinstance(value, np.generic):
        value = value.item()
    elif isinstance(value, os.PathLike):
        value = os.fspath(value)

    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        items = encoded(value.ravel().tolist())
        return {"array": [value.dtype.str, list(value.shape), items]}
    if isinstance(value, np.random.RandomState):
        return {"RandomState": encoded(value.get_state(legacy=False))}
    if isinstance(value, np.random.Generator):
        return {"Generator": encoded(value.bit_generator.state)}
    if _SPLITTERS.get(type(value).__name__) is type(value):
        return {"splitter": encoded([type(value).__name__, _arguments_of(value)])}
    if isinstance(value, Mapping):
        return _encoded_mapping(value)
    if isinstance(value, Iterable):
        return _encoded_collection(value)
    raise TypeError(f"{value!r} cannot be saved as JSON. Set that parameter to a plain value, or use pickle.")


def _arguments_of(splitter: Any) -> dict[str, Any]:
    """Return the arguments from which a splitter was made. A repeated one keeps some of them apart."""
    attributes = vars(splitter) | getattr(splitter, "cvargs", {})
    return {name: attributes[name] for name in inspect.signature(type(splitter)).parameters}


def _encoded_mapping(mapping: Mapping[Any, Any]) -> dict[str, Any]:
    """Return a mapping as an object if all its keys are text, and else as a list of pairs."""
    if all(isinstance(key, str) for key in mapping):
        return {"object": {key: encoded(item) for key, item in mapping.items()}}
    return {"dict": [[encoded(key), encoded(item)] for key, item in mapping.items()]}


def _encoded_collection(collection: Iterable[Any]) -> Any:
    items = [encoded(item) for item in collection]
    if isinstance(collection, tuple):
        return {"tuple": items}
    if isinstance(collection, set):
        return {"set": items}
    return items


def _array(parts: list[Any]) -> Any:
    dtype, shape, items = parts
    return np.array(items, dtype).reshape(shape)


def _bit_generator(state: dict[str, Any]) -> Any:
    bits = _BIT_GENERATORS[state["bit_generator"]]()
    bits.state = state
    return bits


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "array": _array,
    "splitter": lambda parts: _SPLITTERS[parts[0]](**parts[1]),
    "RandomState": lambda state: np.random.RandomState(_bit_generator(state)),
    "Generator": lambda state: np.random.Generator(_bit_generator(state)),
}


def decoded(value: Any) -> Any:
    """Return the value that `encoded` was given. Only plain values are built, and no code from a file is run."""
    if isinstance(value, list):
        return [decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    ((kind, content),) = value.items()
    if kind == "object":
        return {key: decoded(item) for key, item in content.items()}
    return _DECODERS[kind](decoded(content))
