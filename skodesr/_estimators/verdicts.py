"""Whether to believe an answer, in one word and one sentence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Answer
from skodesr._expressions.program import evaluate
from skodesr._search.settings import Verdicts


class Verdict(NamedTuple):
    word: str
    sentence: str


def nearby(points: Array) -> Array:
    """Points around the data `(variables, points)`, where a user would trust a model next. Signs are kept."""
    rng = np.random.default_rng(0)
    chosen = points[:, rng.integers(points.shape[1], size=Verdicts.PROBES)]
    width = np.ptp(points, axis=1)[:, None]
    moved = chosen + Verdicts.REACH * width * rng.standard_normal(chosen.shape)
    low, high = points.min(axis=1)[:, None], points.max(axis=1)[:, None]
    moved = np.where(low >= -0.02 * width, np.maximum(moved, 0.5 * np.abs(chosen)), moved)
    return np.where(high <= 0, np.minimum(moved, 0.5 * chosen), moved)


def with_distances(answers: Sequence[Answer], points: Array) -> list[Answer]:
    """How differently each predicts near the data `points`. For the best, how far its own constants leave that open."""
    probes, best = nearby(points), answers[0]
    expected = evaluate(best.system, probes)
    usable = np.isfinite(expected).all(axis=0)
    probes, expected = probes[:, usable], expected[:, usable]
    if not usable.any():
        return list(answers)
    sizes = np.abs(expected) + Verdicts.SMALL * np.median(np.abs(expected), axis=1, keepdims=True) + 1e-300

    def distance(values: Array) -> float:
        gaps = np.nan_to_num(np.abs(values - expected) / sizes, nan=1e6, posinf=1e6)
        return float(np.quantile(gaps, Verdicts.QUANTILE, axis=-1).max())

    varied = best.draws(Verdicts.DRAWS)
    distances = [float(np.mean([distance(evaluate(system, probes)) for system in varied]))]
    distances += [distance(evaluate(answer.system, probes)) for answer in answers[1:]]
    return [
        a._replace(findings=a.findings._replace(distance=d)) for a, d in zip(answers, distances, strict=True)
    ]


def rivals(answers: Sequence[Answer], tolerance: float) -> list[int]:
    """The rows that cost little more than the best, and predict differently nearby."""
    return [
        k
        for k, other in enumerate(answers)
        if k and other.cost < answers[0].cost + Verdicts.RIVALRY and not other.findings.distance < tolerance
    ]


def judge(
    answers: Sequence[Answer], row: int, outputs: Sequence[str], stopped: bool, system: bool
) -> Verdict:
    """`stopped` says whether the search was cut short, and `system` whether the answers are ODEs."""
    answer, findings = answers[row], answers[row].findings
    more = "add a run from another start" if system else "measure over a wider range"
    missing = "an input, a hidden state or a constant that differs by run" if system else "another column"
    worst = int(np.argmin(findings.explained))
    share, where = findings.explained[worst], f" in {outputs[worst]}" if len(findings.explained) > 1 else ""
    patterned = findings.fraction < Verdicts.WHITE or findings.too_large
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
    tolerance = Verdicts.SYSTEM_TOLERANCE if system else Verdicts.TABLE_TOLERANCE
    reason = None
    if row and (answer.cost > answers[0].cost or not findings.distance < tolerance):
        reason = "row 0 of candidates_ describes the data as well or better"
    elif others := rivals(answers, tolerance):
        reason = f"other forms fit about as well and predict differently (rows {some_of(others, 5)} of candidates_)"
    elif findings.doubt:
        reason = findings.doubt
    elif np.isinf(answer.errors).any():
        reason = "the data cannot determine every constant"
    elif not answers[0].findings.distance < Verdicts.LOOSE * tolerance:
        reason = "the constants are too loose to forecast well beyond the data"
    elif stopped and answer.model.holes:
        reason, more = "the search was cut short, so a better form may exist", "give it more effort or time"
    if reason:
        return Verdict("ambiguous", f"Ambiguous: {reason}; {more}.")
    if not answer.model.holes and len(answers) == 1:
        return Verdict(
            "supported",
            "Supported: your model explains the data down to the noise; pass it in guesses to compare it.",
        )
    return Verdict(
        "supported",
        "Supported: this form explains the data down to the noise, and no really different one that was tried does as "
        f"well; test it on {'a run' if system else 'a range'} that the fit has not seen.",
    )
