"""Estimators as JSON files. Loading builds plain values only, and runs no code from the file."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from skodesr._data.files import write_atomically
from skodesr._estimators.base import EquationEstimator
from skodesr._estimators.json_values import decoded, encoded
from skodesr._estimators.schema import STATE_VERSION
from skodesr._estimators.systems.estimator import MIORegressor
from skodesr._estimators.tables.estimator import GraphEqRegressor

_FORMAT = "skodesr-model"
_ESTIMATORS = {kind.__name__: kind for kind in (MIORegressor, GraphEqRegressor)}


def save(model: EquationEstimator, path: str | os.PathLike[str]) -> None:
    """Write an MIORegressor or a GraphEqRegressor to a JSON file. An earlier file is replaced whole or not at all."""
    name = type(model).__name__
    if type(model) not in _ESTIMATORS.values():
        raise TypeError(f"save takes one of {list(_ESTIMATORS)}, not {name}. Pickle anything else.")
    state = {key: encoded(value) for key, value in model.__getstate__().items()}
    document = {
        "format": _FORMAT,
        "version": STATE_VERSION,
        "sha256": _checksum(name, state),
        "estimator": name,
        "state": state,
    }
    text = json.dumps(document, allow_nan=False) + "\n"
    write_atomically(Path(path), text.encode())


def load(path: str | os.PathLike[str]) -> Any:
    """The estimator that `save` wrote to `path`."""
    document = _read_document(path)
    try:
        if _checksum(document["estimator"], document["state"]) != document["sha256"]:
            raise ValueError("its content does not match its checksum")
        model = _ESTIMATORS[document["estimator"]]()
        state = {key: decoded(value) for key, value in document["state"].items()}
        model.__setstate__(state)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged or was edited: {error}.") from error
    return model


def _read_document(path: str | os.PathLike[str]) -> Any:
    """Return the JSON of a file, and refuse it unless it is a model in a version that this release reads."""
    text = Path(path).read_bytes()
    try:
        document = json.loads(text)
        is_model = document["format"] == _FORMAT
        is_newer = document["version"] > STATE_VERSION
    except (ValueError, KeyError, TypeError, RecursionError):
        is_model = False
    if not is_model:
        raise ValueError(f"{path} is damaged, or is not a model that skodesr.save wrote.")
    if is_newer:
        raise ValueError(
            f"{path} has model format version {document['version']}, which is newer than this release reads "
            f"({STATE_VERSION}). Upgrade skodesr."
        )
    return document


def _checksum(estimator: str, state: Any) -> str:
    text = json.dumps({"estimator": estimator, "state": state}, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
