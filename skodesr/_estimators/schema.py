"""The stored form of an estimator, for pickles and for JSON: plain values under names that never change.

    parameters   as `get_params` gives them
    requests     scikit-learn's metadata requests by method, if any were set
    fit          None; or the fields of `COMMON` and of the estimator's own `_stored`, and `answers`
    extra        any other attribute, such as a subclass's

A field that an older file lacks has its default, so only a change of meaning needs a new version, and a function
in migrations.py.
"""

from typing import Any

from skodesr._data.layout import Layout
from skodesr._estimators.answer_storage import restored_answer, stored_answer
from skodesr._estimators.migrations import State, migrated

STATE_VERSION = 7
# The name of each field that both estimators store, and the attribute that holds it.
COMMON = {
    "variables": "_variables",
    "outputs": "_outputs",
    "selected": "_selected",
    "chosen": "_chosen",
    "notes": "_notes",
    "reading": "_reading",
    "units": "_unit_texts",
    "fingerprint": "_fingerprint",
    "stop_reason": "stop_reason_",
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
}
# These attributes are rebuilt from the stored fields, so they do not count as extra.
_DERIVED = (
    "_answers",
    "candidates_",
    "equations_",
    "forms_",
    "functions_",
    "constants_",
    "covariance_",
    "runs_",
    "groups_",
    "verdict_",
    "_verdict",
    "_metadata_request",
)
_METHODS_WITH_REQUESTS = ("fit", "predict", "score")


def _fields_of(estimator: Any) -> dict[str, str]:
    """Return the name of each field of the estimator's fit, with the attribute that holds it."""
    return {**COMMON, **estimator._stored}


def state_of(estimator: Any) -> State:
    """Return the stored form of an estimator."""
    parameters = estimator.get_params(deep=False)
    known = {*parameters, *_fields_of(estimator).values(), *_DERIVED}
    extra = {name: value for name, value in vars(estimator).items() if name not in known}
    return {
        "_state_version": STATE_VERSION,
        "parameters": parameters,
        "requests": _stored_requests(estimator),
        "fit": _stored_fit(estimator),
        "extra": extra,
    }


def _stored_requests(estimator: Any) -> dict[str, Any]:
    request = vars(estimator).get("_metadata_request")
    if request is None:
        return {}
    return {method: dict(getattr(request, method).requests) for method in _METHODS_WITH_REQUESTS}


def _stored_fit(estimator: Any) -> dict[str, Any] | None:
    attributes = vars(estimator)
    if "_answers" not in attributes:
        return None
    fit = {}
    for field, attribute in _fields_of(estimator).items():
        if attribute in attributes:
            fit[field] = attributes[attribute]
    fit["answers"] = [stored_answer(answer) for answer in attributes["_answers"]]
    return fit


def restore(estimator: Any, state: State) -> None:
    """Set an estimator's attributes from a stored form of this version or an older one."""
    version = state["_state_version"]
    if version > STATE_VERSION:
        raise ValueError(
            f"This model has format {version}, and this release reads up to {STATE_VERSION}. Upgrade skodesr."
        )
    state = migrated(state, version)

    # A parameter that is newer than the file keeps its default.
    with_defaults = type(estimator)()
    vars(estimator).update(vars(with_defaults))
    vars(estimator).update(state["parameters"])
    vars(estimator).update(state["extra"])
    if state["requests"]:
        _restore_requests(estimator, state["requests"])
    if state["fit"]:
        _restore_fit(estimator, state["fit"])


def _restore_requests(estimator: Any, stored: dict[str, Any]) -> None:
    request = estimator._get_metadata_request()
    for method, requests in stored.items():
        getattr(request, method).requests.update(requests)
    estimator._metadata_request = request


def _restore_fit(estimator: Any, fit: dict[str, Any]) -> None:
    for field, attribute in _fields_of(estimator).items():
        if field in fit:
            vars(estimator)[attribute] = fit[field]
    doses = []
    if "layout" in fit:
        doses = Layout(**fit["layout"]).of_kind("dose")
    answers = []
    for stored in fit["answers"]:
        variables, _ = estimator._names(stored["label"]["hidden"])
        answers.append(restored_answer(stored, variables, doses))
    estimator._publish(answers, fit["selected"], fit["chosen"])
