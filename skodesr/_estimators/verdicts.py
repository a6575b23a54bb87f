"""Whether to believe an answer, in one word, with the reason for that word and what to do next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Adequacy, Answer, Doubt
from skodesr._estimators.design import Design, to_finish_search
from skodesr._estimators.identifiability import with_loose_constants as with_loose_constants
from skodesr._estimators.posterior import chance_of_none, likely
from skodesr._estimators.thresholds import Verdicts
from skodesr._estimators.twins import is_twin

# A verdict lists at most this many rival rows.
_MOST_ROWS = 5


class Verdict(NamedTuple):
    word: str  # "supported", "ambiguous", "approximate" or "poor".
    reason: str  # It ends with what to try next.

    @property
    def sentence(self) -> str:
        return f"{self.word.capitalize()}: {self.reason}"

    def with_advice(self, advice: str) -> "Verdict":
        return self._replace(reason=f"{self.reason} {advice}")


# The verdict for each adequacy but that of plain noise. Each reason is a template, and still lacks its advice.
_ON_RESIDUALS: dict[str, Verdict] = {
    Adequacy.TOO_FEW: Verdict("poor", "the data are too few to test a model with this many constants."),
    Adequacy.LOST: Verdict("poor", "the model explains only {explained}, so it does not follow the data."),
    Adequacy.PATTERN: Verdict(
        "approximate",
        "the model follows the data, but its residuals leave a pattern, so do not extrapolate it.",
    ),
    Adequacy.EXCESS: Verdict(
        "approximate",
        "the model follows the data, but the residuals are larger than sigma allows, so the model or "
        "sigma is wrong.",
    ),
    Adequacy.STRETCHES: Verdict(
        "approximate",
        "the model follows short stretches of the runs, but not whole runs, so do not forecast far with it.",
    ),
    Adequacy.NO_LAW: Verdict(
        "approximate",
        "no short law explains the data, so this formula was chosen by its held-out error; do not "
        "extrapolate it.",
    ),
    Adequacy.WEAK: Verdict(
        "ambiguous",
        "the residuals look like noise, but the model explains only {explained}, and so much noise "
        "could hide something that it lacks.",
    ),
}

# The words for those doubts whose stored text is not shown as it is.
_ON_DOUBTS: dict[str, str] = {
    Doubt.UNSETTLED: "fits from different first guesses did not reach the same optimum, so a better one may exist",
    Doubt.BENT_HIDDEN_STATE: (
        "the equations are nonlinear in a hidden state, and a change of variable would give other equations "
        "that fit equally well"
    ),
}


def judge(
    answers: Sequence[Answer], row: int, outputs: Sequence[str], design: Design, cut_short_by: str | None
) -> Verdict:
    """Return the verdict on the answer in that row, with the advice that suits its reason and the `design`.

    `cut_short_by` is the stop reason of a search that did not finish.
    """
    answer = answers[row]
    was_searched = any(one.source != "given" for one in answers)
    # Nobody should be sent to measure more, or to rethink a model, while the search has not had its say.
    to_finish = to_finish_search(cut_short_by) if cut_short_by and was_searched else None

    verdict = on_residuals(answer, outputs)
    if verdict is not None:
        is_form_missing = was_searched and chance_of_none(answers) >= Verdicts.LIKELY
        return verdict.with_advice(_advice_on_residuals(answer, design, to_finish, is_form_missing))

    least = Verdicts.LIKELY if was_searched else Verdicts.LIKELY_AMONG_GIVEN
    if _probability_of_form(answers, row) < least:
        probability = _text_below(answer.probability, least)
        reason = f"this form has a probability of {probability}, since {_why_unlikely(answers, row)}."
        return Verdict("ambiguous", reason).with_advice(to_finish or design.to_tell_forms_apart())

    verdict = _on_doubt(answer, design, cut_short_by) or _on_constants(answer, design)
    if verdict is not None:
        return verdict
    if not was_searched:
        return _on_given_model(design)
    if to_finish:
        return Verdict("ambiguous", "the search was cut short, so a better form may exist.").with_advice(
            to_finish
        )
    reason = "this form explains the data down to the noise, and is far likelier than any other."
    return Verdict("supported", reason).with_advice(design.to_test())


def on_residuals(answer: Answer, outputs: Sequence[str]) -> Verdict | None:
    """Return the verdict that the residuals alone decide, without advice, or None if they are noise."""
    findings = answer.findings
    if findings.adequacy not in _ON_RESIDUALS:
        return None
    r_squared = min(max(findings.explained[findings.column], 0.0), 1.0)
    explained = f"{r_squared:.0%} of the variation"
    if len(findings.explained) > 1:
        explained += f" in {outputs[findings.column]}"

    word, template = _ON_RESIDUALS[findings.adequacy]
    return Verdict(word, template.format(explained=explained))


def _advice_on_residuals(answer: Answer, design: Design, to_finish: str | None, is_form_missing: bool) -> str:
    adequacy = answer.findings.adequacy
    if adequacy == Adequacy.TOO_FEW:
        return "Measure more points."
    if adequacy == Adequacy.WEAK:
        return design.to_see_through_noise()
    if to_finish:
        return to_finish
    if adequacy == Adequacy.NO_LAW:
        return "Use it only within the range of the data."
    if adequacy == Adequacy.EXCESS:
        return "Check that sigma is the standard deviation of one value, and plot the residuals."
    if adequacy == Adequacy.PATTERN and is_form_missing:
        return design.to_find_untried_form()
    return design.to_complete_model()


def _on_doubt(answer: Answer, design: Design, cut_short_by: str | None) -> Verdict | None:
    """Return the verdict on an answer that the fit has marked with a doubt, or None if it has none."""
    doubt = answer.findings.doubt
    if not doubt:
        return None
    if doubt == Doubt.UNSETTLED:
        advice = f"{to_finish_search(cut_short_by or 'effort')} Narrower bounds on the constants help too."
    elif doubt == Doubt.BENT_HIDDEN_STATE:
        advice = "If you know what the hidden state is, measure it, or give its equation in known."
    elif doubt == Doubt.SPOILED_FORECASTS:
        advice = design.to_narrow_intervals()
    else:
        advice = design.to_tell_forms_apart()
    return Verdict("ambiguous", f"{_ON_DOUBTS.get(doubt, doubt)}.").with_advice(advice)


def _on_constants(answer: Answer, design: Design) -> Verdict | None:
    """Return the verdict on an answer whose constants the data do not single out, or None if they do."""
    if len(answer.optima) > 1:
        reason = "other values of the constants fit about as well, and the intervals cover both."
        advice = design.to_tell_forms_apart()
        if answer.is_written:
            advice = "If you know which values are plausible, give bounds that rule out the others."
        return Verdict("ambiguous", reason).with_advice(advice)

    is_undetermined = np.isinf(answer.errors)
    if is_undetermined.any():
        # Only a constant with a name is the user's to fix.
        can_fix = bool(is_undetermined[: len(answer.model.constants)].any())
        advice = design.to_determine_constants(can_fix)
        return Verdict("ambiguous", "the data cannot determine every constant.").with_advice(advice)
    if answer.findings.loose:
        reason = "the data cannot determine every constant precisely."
        return Verdict("ambiguous", reason).with_advice(design.to_narrow_intervals())
    return None


def _on_given_model(design: Design) -> Verdict:
    reason = "your model explains the data down to the noise, and they determine its constants."
    advice = design.to_test()
    if design.can_search:
        advice = "To compare it with the models that a search finds, pass it in guesses instead of known."
    return Verdict("supported", reason).with_advice(advice)


def _probability_of_form(answers: Sequence[Answer], row: int) -> float:
    """Return the probability of the form in that row. The best form with its simple numbers set free counts too."""
    return sum(answers[k].probability for k in _rows_of_form(answers, row))


def _rows_of_form(answers: Sequence[Answer], row: int) -> list[int]:
    """Return that row, and if it is the first, those of its twins."""
    if row > 0:
        return [row]
    return [0, *(k for k in range(1, len(answers)) if is_twin(answers[k], answers[0]))]


def _text_below(probability: float, threshold: float) -> str:
    """Return a probability with two decimals, or with as many more as show that it is below the threshold."""
    if round(probability, 2) == 0:
        return "less than 0.01"
    decimals = 2
    while probability < threshold <= round(probability, decimals):
        decimals += 1
    return f"{probability:.{decimals}f}"


def _why_unlikely(answers: Sequence[Answer], row: int) -> str:
    """Return what takes the probability from the form in that row: the listed rivals, or the untried forms."""
    own = _rows_of_form(answers, row)
    likely_rows = likely(answers)
    if not set(own) & set(likely_rows):
        best = max(likely_rows, key=lambda k: answers[k].probability)
        return f"row {best} of candidates_ is far likelier"
    others = [k for k in likely_rows if k not in own]
    of_others = sum(answer.probability for k, answer in enumerate(answers) if k not in own)
    if not others or (row == 0 and chance_of_none(answers) > of_others):
        return "the data leave room for forms that were not tried"
    word = "row" if len(others) == 1 else "rows"
    return f"others fit about as well ({word} {some_of(others, _MOST_ROWS)} of candidates_)"
