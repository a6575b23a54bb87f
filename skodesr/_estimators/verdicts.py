"""Whether to believe an answer, in one word and one sentence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Answer
from skodesr._estimators.posterior import likely
from skodesr._expressions.operators import ADD, MAX, MIN, PARAMETER
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import split, walk
from skodesr._search.settings import Verdicts


class Verdict(NamedTuple):
    word: str
    sentence: str


def with_loose_constants(answer: Answer, points: Array) -> Answer:
    """Those that the data `points` hardly determine: 0 lies within two standard errors.

    For a baseline or a place, 0 is a value like any other. So that is loose only if its error moves the model much.
    A few groups or runs say little of a typical value, so it is enough that each one's own is determined.
    """
    values, errors = answer.solution.unknowns, answer.errors
    determined = ~np.isfinite(errors) | (2 * errors <= np.abs(values))
    if answer.own_covariances.size and not determined.all():
        own_errors = np.sqrt(np.abs(answer.own_covariances.diagonal(axis1=1, axis2=2)))
        determined |= (answer.spreads > 0) & ~(
            2 * own_errors > np.abs(answer.own_values(answer.effects))
        ).any(axis=0)
    if not (loose := np.flatnonzero(~determined).tolist()):
        return answer
    sums = (node for e in answer.parametrised.equations for node in walk(e) if node.op in (ADD, MIN, MAX))
    added = {int(body.value) for node in sums for _, body in map(split, node.args) if body.op == PARAMETER}
    usual = evaluate(answer.system, points)

    def matters(k: int) -> bool:
        moved = evaluate(answer.with_unknowns(values + errors[k] * np.eye(len(values))[k]).system, points)
        return not (np.sqrt(((moved - usual) ** 2).mean(axis=1)) <= Verdicts.LOOSE * usual.std(axis=1)).all()

    return answer.found(loose=tuple(k for k in loose if k not in added or matters(k)))


def judge(
    answers: Sequence[Answer], row: int, outputs: Sequence[str], stopped: bool, system: bool
) -> Verdict:
    """`stopped` says whether the search was cut short, and `system` whether the answers are ODEs."""
    answer, findings = answers[row], answers[row].findings
    more = "add a run from another start" if system else "measure over a wider range"
    missing = "an input, a hidden state or a constant that differs by run" if system else "another column"
    worst = int(np.argmin(findings.explained))
    share, where = findings.explained[worst], f" in {outputs[worst]}" if len(findings.explained) > 1 else ""
    patterned = findings.fraction < Verdicts.WHITE or findings.too_large or findings.streak
    if findings.spare < Verdicts.LEAST_SPARE:
        return Verdict("poor", "Poor: the data are too few to test a form; measure more points.")
    # The R² of a flat run, or of a subject's two or three points, says little.
    score = max(answer.score, share)
    if score < Verdicts.FOLLOWS or (patterned and share < Verdicts.FOLLOWS):
        explained = max(min(share, 1.0) if patterned else score, 0.0)
        return Verdict(
            "poor",
            f"Poor: the model explains only {explained:.0%} of the variation{where if patterned else ''}, so it does "
            f"not follow the data; look for something that it lacks, such as {missing}.",
        )
    if patterned:
        return Verdict(
            "approximate",
            "Approximate: the model follows the data, but its residuals leave a pattern, so do not extrapolate it; "
            f"plot them for something that it lacks, such as {missing}.",
        )
    searched, reason = any(other.source != "given" for other in answers), None
    # The best form with its simple numbers set free is still that form.
    twins = [other for other in answers[1:] if other.findings.twin and not row]
    if answer.probability + sum(twin.probability for twin in twins) < Verdicts.LIKELY:
        others = [k for k in likely(answers) if k != row]
        rows = f" (row{'s' * (len(others) > 1)} {some_of(others, 5)} of candidates_)" if others else ""
        reason = (
            f"this form has a probability of {answer.probability:.2f}, since others fit about as well{rows}"
        )
    elif findings.doubt:
        reason = findings.doubt
    elif np.isinf(answer.errors).any() or findings.loose:
        reason = "the data cannot determine every constant"
    elif stopped and searched:
        reason, more = "the search was cut short, so a better form may exist", "give it more effort or time"
    if reason:
        return Verdict("ambiguous", f"Ambiguous: {reason}; {more}.")
    if not searched:
        return Verdict(
            "supported",
            "Supported: your model explains the data down to the noise, and they determine its constants; pass it in "
            "guesses to compare it.",
        )
    return Verdict(
        "supported",
        "Supported: this form explains the data down to the noise, and is far likelier than any other that was "
        f"tried; test it on {'a run' if system else 'a range'} that the fit has not seen.",
    )
