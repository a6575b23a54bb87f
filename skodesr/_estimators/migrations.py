"""Older versions of an estimator's stored form, each brought to the next. schema.py describes the present one.

The numbers and the texts in here are those of the releases that wrote the files, so they must never change.
"""

from typing import Any

import numpy as np
from scipy.linalg import qr
from scipy.special import softmax

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._data.times import DATES, NUMBERS, ROWS
from skodesr._estimators.answer_storage import stored_label
from skodesr._estimators.answers import Adequacy
from skodesr._expressions.storage import from_plain
from skodesr._expressions.tree import constants_of
from skodesr._fitting.uncertainty import root_of
from skodesr._model.model import EXTENSION_TITLE, Label

State = dict[str, Any]

# The fields of a fit, and the attributes that held them in version 1.
_ATTRIBUTES_OF_VERSION_1 = {
    "variables": "_variables",
    "outputs": "_outputs",
    "selected": "_selected",
    "notes": "_notes",
    "stop_reason": "stop_reason_",
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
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
# How a note of version 2 began, for each kind of times but plain numbers.
_TIME_NOTES_OF_VERSION_2 = {"Times were dates": DATES, "No times were given": ROWS}


def migrated(state: State, version: int) -> State:
    """Return a state of that version in the present format."""
    if version == 1:
        state = _from_version_1(state)
    if version > 5 or not state["fit"]:
        return state
    fit = state["fit"]
    if version <= 2:
        fit = _from_version_2(fit)
    if version <= 3:
        fit = _from_version_3(fit)
    if version <= 4:
        fit = _from_version_4(fit)
    return state | {"fit": _from_version_5(fit)}


def _from_version_1(state: State) -> State:
    """Return a state in version 2. Version 1 held the estimator's attributes as they were."""
    attributes = dict(state)
    del attributes["_state_version"]
    answers = attributes.pop("_answers", None)
    if not answers:
        return {"parameters": {}, "requests": {}, "fit": None, "extra": attributes}

    fit = {}
    for field, attribute in _ATTRIBUTES_OF_VERSION_1.items():
        if attribute in attributes:
            fit[field] = attributes.pop(attribute)
    # Nothing uses the means of the targets.
    attributes.pop("_means", None)
    fit["answers"] = [_answer_from_version_1(answer, fit) for answer in answers]
    return {"parameters": {}, "requests": {}, "fit": fit, "extra": attributes}


def _answer_from_version_1(answer: tuple[Any, ...], fit: State) -> State:
    """Return an answer in version 2. It was a tuple with each equation whole, and with none for the velocities."""
    system, score, cost, source, covariance = answer
    n_outputs = len(fit["outputs"])
    equations: list[Any] = []
    if fit.get("layout", {}).get("order") == 2:
        # At order 2, the first equations say that each state's rate is its velocity.
        equations = [["variable", n_outputs + i] for i in range(n_outputs)]
    holes = []
    for name, filling in zip(fit["outputs"], system, strict=True):
        holes.append({"name": name, "equation": len(equations), "arguments": None, "filling": filling})
        equations.append(None)
    return {
        "equations": equations,
        "constants": [],
        "holes": holes,
        "covariance": covariance,
        "errors": np.sqrt(np.abs(covariance.diagonal())),
        "cost": cost,
        "source": source,
        "score": score,
        "chi_square": None,
    }


def _from_version_2(fit: State) -> State:
    """Return a fit in version 3. Version 2 told the kind of its times only in a note.

    Its durations counted from a run's first, as dates do.
    """
    for beginning, kind in _TIME_NOTES_OF_VERSION_2.items():
        if any(note.startswith(beginning) for note in fit["notes"]):
            return fit | {"time_kind": kind}
    return fit | {"time_kind": NUMBERS}


def _from_version_3(fit: State) -> State:
    """Return a fit in version 4. Version 3 had no probabilities, so its bands took the selected form as right."""
    costs = np.nan_to_num([answer["cost"] for answer in fit["answers"]])
    probabilities = softmax(-costs).tolist()
    answers = []
    for answer, probability in zip(fit["answers"], probabilities, strict=True):
        answers.append(_answer_from_version_3(answer, fit) | {"probability": probability})
    return fit | {"answers": answers, "chosen": True}


def _answer_from_version_3(answer: State, fit: State) -> State:
    """Return an answer in version 4.

    A system held its sizes, its next run and, at first, its starts and its noise for all answers alike.
    """
    findings = _findings_in_version_3(answer, fit)
    added = {
        "label": stored_label(Label()),
        "findings": findings,
        "sizes": fit.get("sizes", np.zeros(0)),
        "next_run": fit.get("next_run", {}),
    }
    is_system = "layout" in fit
    if is_system:
        added["starts"] = answer.get("starts") or Layout(**fit["layout"]).known_starts
        if not findings.get("noise"):
            terms = zip(fit["noise"]["additive"], fit["noise"]["relative"], strict=True)
            findings["noise"] = tuple((additive, 0.0, relative) for additive, relative in terms)
    return answer | added


def _findings_in_version_3(answer: State, fit: State) -> State:
    """Return an answer's findings. The oldest files have none, and tell of a pattern only in a note."""
    if "findings" in answer:
        findings = dict(answer["findings"])
        findings.pop("distance", None)
    else:
        has_pattern = any("pattern" in note for note in fit["notes"])
        findings = {"explained": (answer["score"],), "fraction": 0.0 if has_pattern else 1.0}

    values = [named["value"] for named in answer["constants"]]
    for hole in answer["holes"]:
        values.extend(constants_of(from_plain(hole["filling"])))
    errors = np.asarray(answer["errors"])
    is_loose = np.isfinite(errors) & (2 * errors > np.abs(values))
    findings["loose"] = tuple(np.flatnonzero(is_loose).tolist())
    return findings


def _from_version_4(fit: State) -> State:
    """Return a fit in version 5. Version 4 kept no traces, so its intervals are those of a linear model."""
    return fit | {"answers": [_answer_from_version_4(answer) for answer in fit["answers"]]}


def _answer_from_version_4(answer: State) -> State:
    """Return an answer in version 5.

    It held the statistics that its verdict was drawn from, the unresolved directions as a covariance, and its ties
    only as directions without variance.
    """
    findings = dict(answer["findings"])
    adequacy = _adequacy_in_version_4(findings, answer["score"])
    for name in ("fraction", "streak", "too_large"):
        findings.pop(name, None)
    findings["adequacy"] = adequacy.value
    findings["column"] = int(np.argmin(findings["explained"]))
    likelihoods = findings.get("likelihoods") or ["auto"]
    findings["may_widen"] = "auto" in likelihoods

    errors = np.asarray(answer["errors"])
    unresolved = _unresolved_in_version_4(answer.get("unresolved", np.zeros(0)), errors)
    ties = np.zeros((0, 0))
    if answer["holes"]:
        ties = _ties_in_version_4(answer["covariance"], errors)
    return answer | {"findings": findings, "unresolved": unresolved, "ties": ties}


def _unresolved_in_version_4(covariance: Array, errors: Array) -> Array:
    """Return the root of the covariance in the unresolved directions."""
    if covariance.size:
        return root_of(covariance)
    # A file without those directions says only which constants they move.
    return np.diag(np.where(np.isinf(errors), 1e100, 0.0))


def _adequacy_in_version_4(findings: State, score: float) -> Adequacy:
    """Return the adequacy by the rules of version 4, so that a model keeps its verdict."""
    has_pattern = findings.get("fraction", 1.0) < 0.6 or findings.get("streak", False)
    is_too_large = findings.get("too_large", False)
    worst = min(findings["explained"])
    if findings.get("spare", np.inf) < 3:
        return Adequacy.TOO_FEW
    if max(score, worst) < 0.5:
        return Adequacy.LOST
    if (has_pattern or is_too_large) and worst < 0.5:
        return Adequacy.LOST
    if is_too_large:
        return Adequacy.EXCESS
    if has_pattern:
        return Adequacy.PATTERN
    return Adequacy.NOISE


def _ties_in_version_4(covariance: Array, errors: Array) -> Array:
    """Return the ties between unknowns, which show as a loss of rank in their correlations."""
    no_ties = np.zeros((0, 0))
    known = np.flatnonzero(np.isfinite(errors) & (errors > 0))
    known_errors = errors[known]
    correlations = covariance[np.ix_(known, known)] / known_errors / known_errors[:, None]
    if not len(known) or not np.isfinite(correlations).all():
        return no_ties
    triangle, pivots = qr(correlations, mode="r", pivoting=True)
    free = pivots[np.abs(triangle.diagonal()) > 1e-13]
    if len(free) == len(known):
        return no_ties

    # Each unknown is regressed on the free ones. An unknown with an infinite error is free too.
    regression = np.linalg.solve(correlations[np.ix_(free, free)], correlations[free])
    ties = regression.T.round(6) * known_errors[:, None] / known_errors[free]
    identity = np.eye(len(errors))
    return np.hstack([identity[:, known] @ ties, identity[:, np.isinf(errors)]])


def _from_version_5(fit: State) -> State:
    """Return a fit in version 6, with the bands and the verdicts that it had.

    Version 5 gave untried forms no probability. Its bands drew from discovered rivals by their odds to the power 0.4,
    and it called no form supported below a probability of 0.9.
    """
    highest = max(answer["probability"] for answer in fit["answers"])
    of_twins = sum(answer["probability"] for answer in fit["answers"][1:] if answer["findings"].get("twin"))
    answers = []
    for row, answer in enumerate(fit["answers"]):
        name = answer["label"]["name"]
        is_plain_standard = bool(name) and not name.endswith(EXTENSION_TITLE)
        own_share = (answer["probability"] / highest) ** (1.0 if is_plain_standard else 0.4)
        findings = dict(answer["findings"])
        probability = answer["probability"] + (0.0 if row else of_twins)
        if probability < 0.9 and not findings.get("doubt"):
            findings["doubt"] = f"this form has a probability of {answer['probability']:.2f}"
        answers.append(answer | {"own_share": own_share, "findings": findings})
    return fit | {"answers": answers}
