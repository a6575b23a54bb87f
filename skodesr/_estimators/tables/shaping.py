"""The user's shape as a last test of the answers, since their final fit may have moved their constants."""

from collections.abc import Sequence

import numpy as np

from skodesr._estimators.answers import Answer
from skodesr._expressions.symbolic import quoted
from skodesr._model.shapes import Shape

# The own constants of at most so many groups are tested.
_MOST_GROUPS = 30


def within_shape(
    answers: Sequence[Answer], shape: Shape, variables: Sequence[str], targets: Sequence[str]
) -> list[Answer]:
    """Return the answers that keep the shape, and those that the user gave.

    If a search has none left, all stay. Any that stays although it breaks the shape says so in a remark.
    """
    remarks = [remark_on_shape(answer, shape, variables, targets) for answer in answers]
    has_choice = any(
        not remark and answer.source != "given" for answer, remark in zip(answers, remarks, strict=True)
    )
    kept = []
    for answer, remark in zip(answers, remarks, strict=True):
        if not remark:
            kept.append(answer)
        elif answer.source == "given" or not has_choice:
            kept.append(answer.with_remark(remark))
    return kept


def remark_on_shape(answer: Answer, shape: Shape, variables: Sequence[str], targets: Sequence[str]) -> str:
    """Return a sentence on how an answer breaks the shape. It is empty if the answer keeps that."""
    n_groups = 0 if answer.population is None else min(len(answer.runs), _MOST_GROUPS)
    for group in range(-1, n_groups):
        for k, equation in enumerate(answer.of_group(group).system):
            breach = shape.breach(equation, k)
            if breach is None:
                continue
            whose = "" if group < 0 else " of some group"
            if isinstance(breach, int):
                way = "falls" if shape.signs[breach] > 0 else "rises"
                fault = f"{way} along {quoted(variables[breach])}, against monotonic_cst"
            elif breach == "undefined":
                fault = "is undefined in places, so it cannot keep the shape that was asked for"
            else:
                low, high = (f"{end:g}" if np.isfinite(end) else "None" for end in shape.limits[k])
                fault = f"leaves the range ({low}, {high})"
            return f"Within the data or near them, the formula for {quoted(targets[k])}{whose} {fault}."
    return ""
