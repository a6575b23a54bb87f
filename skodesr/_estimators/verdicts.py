"""Whether to believe an answer, in one word and one sentence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.estimates import USUAL_LEVEL, intervals, quantile
from skodesr._estimators.posterior import likely
from skodesr._expressions.operators import ADD, MAX, MIN, PARAMETER
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import split, walk
from skodesr._search.settings import Verdicts


class Verdict(NamedTuple):
    word: str
    reason: str  # with what to try next

    @property
    def sentence(self) -> str:
        return f"{self.word.capitalize()}: {self.reason}"


def _holds_zero(lower: Array, upper: Array) -> Array:
    return np.asarray((lower <= Verdicts.NEAR_ZERO * upper) & (upper >= Verdicts.NEAR_ZERO * lower))


def _may_be_loose(answer: Answer) -> Array:
    """A quick look at the traces, or else at the errors, which spares most constants their interval."""
    values = answer.solution.unknowns
    freedom = min(answer.findings.spare, len(answer.owners) - 1 if answer.population else np.inf)
    margins = quantile(USUAL_LEVEL, max(freedom, 1.0)) * answer.errors
    doubtful = margins > 0.5 * np.abs(values)
    for trace in answer.region.optima[0].traces:
        if trace.constant < len(values):
            ends = trace.values[[0, -1], trace.constant] / (values[trace.constant] or np.nan)
            doubtful[trace.constant] |= any(trace.ended) or not ((ends > 0.2) & (ends < 5)).all()
    return np.asarray(doubtful)


def with_loose_constants(answer: Answer, points: Array) -> Answer:
    """Those that the data `points` hardly determine: their interval holds 0, or all but does, or is open.

    For a baseline or a place, 0 is a value like any other. So that is loose only if its error moves the model much.
    A typical value may be near 0, or be known from few groups or runs, so it is enough that each one's own is not.
    """
    values, errors = answer.solution.unknowns, answer.errors
    doubtful = np.flatnonzero(np.isfinite(errors) & (errors > 0) & _may_be_loose(answer))
    if not len(doubtful):
        return answer
    is_open, determined = np.zeros(len(values), bool), np.ones(len(values), bool)
    lower, upper = intervals(answer, doubtful.tolist(), first_optimum=True).T
    is_open[doubtful] = np.isinf(lower) | np.isinf(upper)
    determined[doubtful] = ~is_open[doubtful] & ~_holds_zero(lower, upper)
    if answer.own_covariances.size and not determined.all():
        own_errors = np.sqrt(np.abs(answer.own_covariances.diagonal(axis1=1, axis2=2)))
        own_values = answer.own_values(answer.effects)
        determined |= (answer.spreads > 0) & ~(2 * own_errors > np.abs(own_values)).any(axis=0)
    if not (loose := np.flatnonzero(~determined).tolist()):
        return answer
    sums = (node for e in answer.parametrised.equations for node in walk(e) if node.op in (ADD, MIN, MAX))
    added = {int(body.value) for node in sums for _, body in map(split, node.args) if body.op == PARAMETER}
    usual = evaluate(answer.dynamics.rates, points)

    def matters(k: int) -> bool:
        moved = evaluate(
            answer.with_unknowns(values + errors[k] * np.eye(len(values))[k]).dynamics.rates, points
        )
        return not (np.sqrt(((moved - usual) ** 2).mean(axis=1)) <= Verdicts.LOOSE * usual.std(axis=1)).all()

    return answer.found(loose=tuple(k for k in loose if is_open[k] or k not in added or matters(k)))


def on_residuals(answer: Answer, outputs: Sequence[str], system: bool) -> Verdict | None:
    """What the residuals alone decide, if they are not noise."""
    findings = answer.findings
    missing = "an input, a hidden state or a constant that differs by run" if system else "another column"
    where = f" in {outputs[findings.column]}" if len(findings.explained) > 1 else ""
    explained = f"{min(max(findings.explained[findings.column], 0.0), 1.0):.0%} of the variation{where}"
    verdicts = {
        Adequacy.TOO_FEW: ("poor", "the data are too few to test a form; measure more points."),
        Adequacy.LOST: (
            "poor",
            f"the model explains only {explained}, so it does not follow the data; look for something that it "
            f"lacks, such as {missing}.",
        ),
        Adequacy.PATTERN: (
            "approximate",
            "the model follows the data, but its residuals leave a pattern, so do not extrapolate it; "
            f"plot them for something that it lacks, such as {missing}.",
        ),
        Adequacy.EXCESS: (
            "approximate",
            "the model follows the data, but the residuals are larger than sigma allows, so the model or "
            "sigma is wrong.",
        ),
        Adequacy.STRETCHES: (
            "approximate",
            "the model follows short stretches of the runs, but not whole ones, so do not forecast far "
            f"with it; look for something that it lacks, such as {missing}.",
        ),
        Adequacy.NO_LAW: (
            "approximate",
            "no short law explains the data, so this formula was chosen by its held-out error; do not "
            "extrapolate it.",
        ),
        Adequacy.WEAK: (
            "ambiguous",
            f"the residuals look like noise, but the model explains only {explained}, and so much noise "
            "could hide something that it lacks; measure more precisely, or give the noise as sigma.",
        ),
    }
    if findings.adequacy not in verdicts:
        return None
    return Verdict(*verdicts[Adequacy(findings.adequacy)])


def judge(
    answers: Sequence[Answer], row: int, outputs: Sequence[str], stopped: bool, system: bool
) -> Verdict:
    """`stopped` says whether the search was cut short, and `system` whether the answers are ODEs."""
    answer, findings = answers[row], answers[row].findings
    if verdict := on_residuals(answer, outputs, system):
        return verdict
    more = "add a run from another start" if system else "measure over a wider range"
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
    elif len(answer.optima) > 1:
        reason = "other values of the constants fit about as well, and the intervals cover both"
        more = "if you know which are meant, give bounds that rule out the others"
    elif np.isinf(answer.errors).any() or findings.loose:
        reason = "the data cannot determine every constant"
    elif stopped and searched:
        reason, more = "the search was cut short, so a better form may exist", "give it more effort or time"
    if reason:
        return Verdict("ambiguous", f"{reason}; {more}.")
    if not searched:
        return Verdict(
            "supported",
            "your model explains the data down to the noise, and they determine its constants; pass it in "
            "guesses to compare it.",
        )
    return Verdict(
        "supported",
        "this form explains the data down to the noise, and is far likelier than any other that was "
        f"tried; test it on {'a run' if system else 'a range'} that the fit has not seen.",
    )
