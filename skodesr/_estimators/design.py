"""The design of a study: what its experimenter can change, and the advice that follows from that.

Advice proposes only what the data show to be under the experimenter's control, and only options that are not in use.
Each estimator reads a `Design` from its fit, and verdicts.py picks the advice that answers the reason for a verdict.
"""

from collections.abc import Sequence
from typing import NamedTuple

from skodesr._expressions.symbolic import quoted

# Advice names at most this many columns or states.
_MOST_NAMES = 3
_TO_FINISH = {
    "effort": "Raise effort, so that the search can finish.",
    "max_time": "Raise max_time, so that the search can finish.",
    "interrupted": "Fit again, and let the search finish.",
}


class Design(NamedTuple):
    """What could be changed in a study or in its fit. The phrases are worded to fit the sentences below."""

    # Each of these completes "add measurements ...". The conditions are those that the experimenter can choose.
    conditions: Sequence[str]
    further: str  # How to reach beyond the data if no condition can be chosen.
    denser: str  # How to get more data under the same conditions.
    unmeasured: Sequence[str]  # The named states of which no column tells directly.
    may_lack: Sequence[str]  # What the model may lack. Each completes "such as ...".
    can_search: bool  # Whether a search could compete with a given model.
    takes_sigma: bool  # Whether `sigma` is still to be given, and the kind of noise allows it.

    @property
    def _new_conditions(self) -> str:
        return either(self.conditions or [self.further])

    def to_test(self) -> str:
        return f"Test it on new measurements {self._new_conditions}."

    def to_tell_forms_apart(self) -> str:
        return f"To narrow the choice, add measurements {self._new_conditions}{self._or_measure_states()}."

    def to_determine_constants(self, can_fix: bool) -> str:
        """Return the advice for constants that no amount of the same data would determine."""
        measuring = f"measurements {self._new_conditions}{self._or_measure_states()}"
        if can_fix:
            return f"Fix one of the undetermined constants at a known value, or add {measuring}."
        return f"Add {measuring}."

    def to_narrow_intervals(self) -> str:
        ways = either([*self.conditions, self.denser])
        return f"To narrow the intervals, add measurements {ways}{self._or_measure_states()}."

    def to_complete_model(self) -> str:
        return f"Plot the residuals, and look for something that the model lacks, such as {either(self.may_lack)}."

    def to_find_untried_form(self) -> str:
        """Return the advice for a search that probably missed the form, which may need nothing new."""
        return (
            "The right form was probably not tried, so add one of your own to guesses, or raise effort. "
            f"If the pattern stays, look for something that the model lacks, such as {either(self.may_lack)}."
        )

    def to_see_through_noise(self) -> str:
        if self.takes_sigma:
            return f"Add measurements {self.denser}, or pass the noise's standard deviation as sigma if you know it."
        return f"Add measurements {self.denser}."

    def _or_measure_states(self) -> str:
        if not self.unmeasured:
            return ""
        return f", or also measure {any_of(self.unmeasured)}"


def to_finish_search(stop_reason: str) -> str:
    return _TO_FINISH[stop_reason]


def either(phrases: Sequence[str]) -> str:
    """Return the phrases as alternatives: "a, b or c"."""
    *leading, last = phrases
    if not leading:
        return last
    return f"{', '.join(leading)} or {last}"


def any_of(names: Sequence[str]) -> str:
    """Return the first few names as alternatives."""
    shown = [quoted(name) for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        shown.append("others")
    return either(shown)
