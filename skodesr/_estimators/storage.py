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
    """Save an estimator to a JSON file.

    The file holds the estimator's parameters and its fitted model with all candidates. It does not hold the data or
    the network. Its format has a version number, so that later releases can read it. Estimators can also be pickled.

    Parameters
    ----------
    model : MIORegressor or GraphEqRegressor
        The estimator to save.
    path : str or path-like
        The file to write. Saving is atomic: an existing file is replaced either completely or not at all.

    Raises
    ------
    TypeError
        If ``model`` is anything else, such as a pipeline or an instance of a subclass.

    See Also
    --------
    load : Read the file back.
    """
    name = type(model).__name__
    if type(model) not in _ESTIMATORS.values():
        raise TypeError(f"save takes one of {list(_ESTIMATORS)}, not {name}. Use pickle for other objects.")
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
    """Load an estimator from a JSON file.

    Unlike unpickling, loading runs no code from the file.

    Parameters
    ----------
    path : str or path-like
        A file that :func:`save` or the command line's ``--save`` wrote.

    Returns
    -------
    model : MIORegressor or GraphEqRegressor
        The estimator as it was saved.

    Raises
    ------
    ValueError
        If the file is not a saved model, is damaged or was edited, or has the format of a newer release.

    See Also
    --------
    save : Write such a file.
    """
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
