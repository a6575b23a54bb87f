"""How much work the last step spends on each answer."""

from collections.abc import Sequence
from typing import NamedTuple

from skodesr._estimators.answers import Answer
from skodesr._estimators.posterior import likely
from skodesr._estimators.thresholds import Final


class Care(NamedTuple):
    """The limits of the last step for one answer."""

    tolerance: float  # A descent ends when it gains fewer nats than this.
    iterations: int
    work: float  # This much may go into tracing profiles, and as much into the search for other optima.

    @classmethod
    def for_each(cls, answers: Sequence[Answer], effort: float) -> list["Care"]:
        """Return the care that each answer is worth.

        Profiles are traced for the user's own models and for the likeliest. Any other answer is only polished,
        and linearised at its optimum.
        """
        work = Final.WORK * max(effort, 1.0)
        leaders = likely(answers)[: Final.TRACED]
        cares = []
        for row, answer in enumerate(answers):
            if answer.source == "given":
                care = cls(Final.TOLERANCE, Final.ITERATIONS, work)
            elif row in leaders:
                care = cls(Final.TOLERANCE, Final.ITERATIONS, Final.FOUND_SHARE * work)
            else:
                care = cls(Final.BRIEF_TOLERANCE, Final.BRIEF_ITERATIONS, work=0.0)
            cares.append(care)
        return cares
