"""Whether to believe an answer, in one word and one sentence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.identifiability import with_loose_constants as with_loose_constants
from skodesr._estimators.posterior import chance_of_none, likely
from skodesr._estimators.thresholds import Verdicts

# A verdict lists at most this many rival rows.
_MOST_ROWS = 5


class Verdict(NamedTuple):
    word: str  # "supported", "ambiguous", "approximate" or "poor".
    reason: str  # It ends with what to try next.

    @property
    def sentence(self) -> str:
        return f"{self.word.capitalize()}: {self.reason}"


class _Advice(NamedTuple):
    """The phrases of a verdict that depend on the kind of data."""

    missing: str  # What a model may lack.
    more_data: str  # How to get data that tell more.
    new_data: str  # What to test a model on.


_FOR_SYSTEMS = _Advice(
    missing="an input, a hidden state or a constant that differs by run",
    more_data="add a run from another start",
    new_data="a run",
)
_FOR_TABLES = _Advice(missing="another column", more_data="measure over a wider range", new_data="a range")

# The verdict for each adequacy but that of plain noise. Each reason is a template.
_ON_RESIDUALS: dict[str, Verdict] = {
    Adequacy.TOO_FEW: Verdict("poor", "the data are too few to test a form; measure more points."),
    Adequacy.LOST: Verdict(
        "poor",
        "the model explains only {explained}, so it does not follow the data; look for something that it "
        "lacks, such as {missing}.",
    ),
    Adequacy.PATTERN: Verdict(
        "approximate",
        "the model follows the data, but its residuals leave a pattern, so do not extrapolate it; "
        "plot them for something that it lacks, such as {missing}.",
    ),
    Adequacy.EXCESS: Verdict(
        "approximate",
        "the model follows the data, but the residuals are larger than sigma allows, so the model or "
        "sigma is wrong.",
    ),
    Adequacy.STRETCHES: Verdict(
        "approximate",
        "the model follows short stretches of the runs, but not whole ones, so do not forecast far "
        "with it; look for something that it lacks, such as {missing}.",
    ),
    Adequacy.NO_LAW: Verdict(
        "approximate",
        "no short law explains the data, so this formula was chosen by its held-out error; do not "
        "extrapolate it.",
    ),
    Adequacy.WEAK: Verdict(
        "ambiguous",
        "the residuals look like noise, but the model explains only {explained}, and so much noise "
        "could hide something that it lacks; measure more precisely, or give the noise as sigma.",
    ),
}


def judge(
    answers: Sequence[Answer], row: int, outputs: Sequence[str], stopped: bool, system: bool
) -> Verdict:
    """Return the verdict on the answer in that row.

    `stopped` says whether the search was cut short, and `system` whether the answers are ODEs.
    """
    verdict = on_residuals(answers[row], outputs, system)
    if verdict is not None:
        return verdict

    advice = _FOR_SYSTEMS if system else _FOR_TABLES
    was_searched = any(answer.source != "given" for answer in answers)
    least = Verdicts.LIKELY if was_searched else Verdicts.LIKELY_AMONG_GIVEN
    ambiguity = _ambiguity(answers, row, advice, least)
    if ambiguity is not None:
        return Verdict("ambiguous", ambiguity)
    if not was_searched:
        return Verdict(
            "supported",
            "your model explains the data down to the noise, and they determine its constants; pass it in "
            "guesses to compare it.",
        )
    if stopped:
        return Verdict(
            "ambiguous", "the search was cut short, so a better form may exist; give it more effort or time."
        )
    return Verdict(
        "supported",
        "this form explains the data down to the noise, and is far likelier than any other; "
        f"test it on {advice.new_data} that the fit has not seen.",
    )


def on_residuals(answer: Answer, outputs: Sequence[str], system: bool) -> Verdict | None:
    """Return the verdict that the residuals alone decide, or None if they are noise."""
    findings = answer.findings
    if findings.adequacy not in _ON_RESIDUALS:
        return None
    r_squared = min(max(findings.explained[findings.column], 0.0), 1.0)
    explained = f"{r_squared:.0%} of the variation"
    if len(findings.explained) > 1:
        explained += f" in {outputs[findings.column]}"

    advice = _FOR_SYSTEMS if system else _FOR_TABLES
    word, template = _ON_RESIDUALS[findings.adequacy]
    return Verdict(word, template.format(explained=explained, missing=advice.missing))


def _ambiguity(answers: Sequence[Answer], row: int, advice: _Advice, least: float) -> str | None:
    """Return why the data do not single out the form or the constants in that row, or None if they do.

    The form must have at `least` that probability.
    """
    answer = answers[row]
    if _probability_of_form(answers, row) < least:
        reason = _why_unlikely(answers, row)
        return f"this form has a probability of {answer.probability:.2f}, since {reason}; {advice.more_data}."
    if answer.findings.doubt:
        return f"{answer.findings.doubt}; {advice.more_data}."
    if len(answer.optima) > 1:
        return (
            "other values of the constants fit about as well, and the intervals cover both; "
            "if you know which are meant, give bounds that rule out the others."
        )
    if np.isinf(answer.errors).any() or answer.findings.loose:
        return f"the data cannot determine every constant; {advice.more_data}."
    return None


def _probability_of_form(answers: Sequence[Answer], row: int) -> float:
    """Return the probability of the form in that row. The best form with its simple numbers set free counts too."""
    if row > 0:
        return answers[row].probability
    of_twins = sum(answer.probability for answer in answers[1:] if answer.findings.twin)
    return answers[0].probability + of_twins


def _why_unlikely(answers: Sequence[Answer], row: int) -> str:
    """Return what takes the probability from the form in that row: the listed rivals, or the untried forms."""
    others = [k for k in likely(answers) if k != row]
    of_others = sum(answer.probability for k, answer in enumerate(answers) if k != row)
    if not others or (row == 0 and chance_of_none(answers) > of_others):
        return "the data leave room for forms that were not tried"
    word = "row" if len(others) == 1 else "rows"
    return f"others fit about as well ({word} {some_of(others, _MOST_ROWS)} of candidates_)"
