"""The stored form of an estimator, for pickles and for JSON: plain values under names that never change.

    parameters   as `get_params` gives them
    requests     scikit-learn's metadata requests by method, if any were set
    fit          None; or the fields of `COMMON` and of the estimator's own `_stored`, and `answers`
    extra        any other attribute, such as a subclass's

A field that an older file lacks has its default, so only a change of meaning needs a new version.
"""

from typing import Any

import numpy as np
from scipy.linalg import qr
from scipy.special import softmax

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._data.times import DATES, NUMBERS, ROWS
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._expressions.storage import from_plain
from skodesr._expressions.tree import constants_of
from skodesr._fitting.uncertainty import root_of
from skodesr._model.model import Label

STATE_VERSION = 5
# Each field's name, and the attribute that holds it.
COMMON = {
    "variables": "_variables",
    "outputs": "_outputs",
    "selected": "_selected",
    "chosen": "_chosen",
    "notes": "_notes",
    "reading": "_reading",
    "fingerprint": "_fingerprint",
    "stop_reason": "stop_reason_",
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
}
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
_METHODS = ("fit", "predict", "score")
_ATTRIBUTES_OF_VERSION_1 = COMMON | {
    "states": "state_names_",
    "residuals": "noise_",
    "sizes": "_units",
    "layout": "_roles",
    "noise": "_noise",
    "next_run": "_next_run",
    "time_name": "_time_name",
    "counts": "_counts",
    "flat": "_flat",
    "n_rows": "_n_rows",
}


def state_of(estimator: Any) -> dict[str, Any]:
    attributes, fields = vars(estimator), COMMON | estimator._stored
    parameters, fit, request = estimator.get_params(deep=False), None, attributes.get("_metadata_request")
    if "_answers" in attributes:
        fit = {name: attributes[attribute] for name, attribute in fields.items() if attribute in attributes}
        fit["answers"] = [answer.stored() for answer in attributes["_answers"]]
    known = {*parameters, *fields.values(), *_DERIVED}
    return {
        "_state_version": STATE_VERSION,
        "parameters": parameters,
        "requests": {
            method: dict(getattr(request, method).requests) for method in _METHODS if request is not None
        },
        "fit": fit,
        "extra": {name: value for name, value in attributes.items() if name not in known},
    }


def restore(estimator: Any, state: dict[str, Any]) -> None:
    if (version := state["_state_version"]) > STATE_VERSION:
        raise ValueError(
            f"This model has format {version}, and this release reads up to {STATE_VERSION}. Upgrade skodesr."
        )
    if version == 1:
        state = _from_version_1(state)
    if version <= 2:
        state = _from_version_2(state)
    if version <= 3:
        state = _from_version_3(state)
    if version <= 4:
        state = _from_version_4(state)
    vars(estimator).update(vars(type(estimator)()) | state["parameters"] | state["extra"])
    if state["requests"]:
        request = estimator._metadata_request = estimator._get_metadata_request()
        for method, requests in state["requests"].items():
            getattr(request, method).requests.update(requests)
    if fit := state["fit"]:
        fields = COMMON | estimator._stored
        vars(estimator).update({attribute: fit[name] for name, attribute in fields.items() if name in fit})
        doses = Layout(**fit["layout"]).of_kind("dose") if "layout" in fit else []
        answers = [
            Answer.restored(one, estimator._names(one["label"]["hidden"])[0], doses) for one in fit["answers"]
        ]
        estimator._publish(answers, fit["selected"], fit["chosen"])


def _from_version_4(state: dict[str, Any]) -> dict[str, Any]:
    """It kept no traces, so its intervals are those of a linear model. It held what its verdict was drawn from, the
    unresolved directions as a covariance, and ties only as directions without variance.
    """
    if not (fit := state["fit"]):
        return state
    answers = []
    for answer in fit["answers"]:
        findings, errors = dict(answer["findings"]), np.asarray(answer["errors"])
        adequacy = _adequacy_in_version_4(findings, answer["score"])
        for name in ("fraction", "streak", "too_large"):
            findings.pop(name, None)
        findings |= {
            "adequacy": adequacy.value,
            "column": int(np.argmin(findings["explained"])),
            "may_widen": "auto" in (findings.get("likelihoods") or ["auto"]),
        }
        unresolved = answer.get("unresolved", np.zeros(0))
        # A file without those directions says only which constants they move.
        root = root_of(unresolved) if unresolved.size else np.diag(1e100 * np.isinf(errors))
        ties = _ties_in_version_4(answer["covariance"], errors) if answer["holes"] else np.zeros((0, 0))
        answers.append(answer | {"findings": findings, "unresolved": root, "ties": ties})
    return state | {"fit": fit | {"answers": answers}}


def _adequacy_in_version_4(findings: dict[str, Any], score: float) -> Adequacy:
    """By the rules of that version, so that a model keeps its verdict."""
    patterned = findings.get("fraction", 1.0) < 0.6 or findings.get("streak", False)
    too_large, worst = findings.get("too_large", False), min(findings["explained"])
    if findings.get("spare", np.inf) < 3:
        return Adequacy.TOO_FEW
    if max(score, worst) < 0.5 or ((patterned or too_large) and worst < 0.5):
        return Adequacy.LOST
    if too_large:
        return Adequacy.EXCESS
    return Adequacy.PATTERN if patterned else Adequacy.NOISE


def _ties_in_version_4(covariance: Array, errors: Array) -> Array:
    known = np.flatnonzero(np.isfinite(errors) & (errors > 0))
    correlations = covariance[np.ix_(known, known)] / errors[known] / errors[known, None]
    if not len(known) or not np.isfinite(correlations).all():
        return np.zeros((0, 0))
    factor, order = qr(correlations, mode="r", pivoting=True)
    if len(free := order[np.abs(factor.diagonal()) > 1e-13]) == len(known):
        return np.zeros((0, 0))
    tied = np.linalg.solve(correlations[np.ix_(free, free)], correlations[free]).T.round(6)
    basis = np.eye(len(errors))
    return np.hstack(
        [basis[:, known] @ (tied * errors[known, None] / errors[known][free]), basis[:, np.isinf(errors)]]
    )


def _from_version_3(state: dict[str, Any]) -> dict[str, Any]:
    """It had no probabilities, so its bands took the selected form as right. A system held its sizes, its next run
    and, at first, its starts and noise for all answers alike.
    """
    if not (fit := state["fit"]):
        return state
    patterned, answers = any("pattern" in note for note in fit["notes"]), []
    shares = softmax(-np.nan_to_num([answer["cost"] for answer in fit["answers"]]))
    for answer, share in zip(fit["answers"], shares.tolist(), strict=True):
        findings = dict(
            answer.get("findings", {"explained": (answer["score"],), "fraction": 1.0 - patterned})
        )
        findings.pop("distance", None)
        values = [one["value"] for one in answer["constants"]]
        values += [c for one in answer["holes"] for c in constants_of(from_plain(one["filling"]))]
        errors = np.asarray(answer["errors"])
        findings["loose"] = tuple(
            np.flatnonzero(np.isfinite(errors) & (2 * errors > np.abs(values))).tolist()
        )
        added = {"label": Label()._asdict(), "probability": share, "findings": findings}
        added |= {"sizes": fit.get("sizes", np.zeros(0)), "next_run": fit.get("next_run", {})}
        if "layout" in fit:
            terms = zip(fit["noise"]["additive"], fit["noise"]["relative"], strict=True)
            findings["noise"] = findings.get("noise") or tuple((a, 0.0, b) for a, b in terms)
            added["starts"] = answer.get("starts") or Layout(**fit["layout"]).known_starts
        answers.append(answer | added)
    return state | {"fit": fit | {"answers": answers, "chosen": True}}


def _from_version_2(state: dict[str, Any]) -> dict[str, Any]:
    """It told the kind of its times only in a note. Its durations counted from a run's first, as dates do."""
    if not (fit := state["fit"]):
        return state
    kinds = {"Times were dates": DATES, "No times were given": ROWS}
    noted = (kind for text, kind in kinds.items() if any(note.startswith(text) for note in fit["notes"]))
    return state | {"fit": fit | {"time_kind": next(noted, NUMBERS)}}


def _from_version_1(attributes: dict[str, Any]) -> dict[str, Any]:
    """It held the estimator's attributes. An answer was a tuple, with each equation whole, and none for velocities."""
    attributes, fit = {name: value for name, value in attributes.items() if name != "_state_version"}, None
    if answers := attributes.pop("_answers", None):
        fit = {
            name: attributes.pop(old) for name, old in _ATTRIBUTES_OF_VERSION_1.items() if old in attributes
        }
        attributes.pop("_means", None)  # nothing uses the targets' means
        n = len(fit["outputs"])
        moving = [["variable", n + i] for i in range(n)] if fit.get("layout", {}).get("order") == 2 else []
        fit["answers"] = [
            {
                "equations": [*moving, *[None] * n],
                "constants": [],
                "holes": [
                    {"name": name, "equation": i, "arguments": None, "filling": equation}
                    for i, (name, equation) in enumerate(
                        zip(fit["outputs"], system, strict=True), len(moving)
                    )
                ],
                "covariance": covariance,
                "errors": np.sqrt(np.abs(covariance.diagonal())),
                "cost": cost,
                "source": source,
                "score": score,
                "chi_square": None,
            }
            for system, score, cost, source, covariance in answers
        ]
    return {"parameters": {}, "requests": {}, "fit": fit, "extra": attributes}
