"""The table `candidates_`, and the limit on the size of its answers. A size is a count of SymPy's nodes."""

import math
from collections.abc import Sequence
from functools import cache

import pandas as pd
import sympy

from skodesr._estimators.answer_tables import varying_constants
from skodesr._estimators.answers import Answer
from skodesr._estimators.printing import NamedAnswer
from skodesr._expressions.symbolic import to_sympy
from skodesr._expressions.tree import Expr, variables_of


def _count_nodes(equation: sympy.Expr) -> int:
    return sum(1 for _ in sympy.preorder_traversal(equation))


def candidates_table(candidates: Sequence[NamedAnswer]) -> pd.DataFrame:
    """Return a row for each candidate."""

    # Candidates share most of their equations, and SymPy is slow.
    @cache
    def symbolic(equation: Expr, variables: tuple[str, ...]) -> sympy.Expr:
        return to_sympy(equation, variables)

    rows = []
    for answer, variables, outputs, _ in candidates:
        shown = answer.model.of_states(answer.system[-len(outputs) :])
        equations = [symbolic(equation, tuple(variables)) for equation in shown]
        # A fit in segments follows the data by leaps that the model lacks, so its likelihood is not the model's.
        has_likelihood = not answer.findings.in_segments
        row = {
            "equations": equations,
            "size": sum(map(_count_nodes, equations)),
            "score": answer.score,
            "cost": answer.cost,
            "source": answer.source,
            "name": answer.model.label.title,
            "probability": answer.probability,
            "log_likelihood": answer.log_likelihood if has_likelihood else math.nan,
            "aic": answer.aic if has_likelihood else math.nan,
            "varying": ", ".join(varying_constants(answer)),
        }
        rows.append(row)
    return pd.DataFrame(rows)


def split_by_size(
    answers: Sequence[Answer], max_size: int, leading: int
) -> tuple[list[Answer], list[Answer]]:
    """Return the answers that are within `max_size`, and those that are not. The `leading` equations do not count."""
    sizes = [_size_of(answer.system[leading:]) for answer in answers]
    if min(sizes) > max_size:
        raise ValueError(f"max_size is {max_size}, but the smallest model has {min(sizes)} nodes.")
    small = []
    large = []
    for answer, size in zip(answers, sizes, strict=True):
        if size <= max_size:
            small.append(answer)
        else:
            large.append(answer)
    return small, large


def _size_of(equations: Sequence[Expr]) -> int:
    size = 0
    for equation in equations:
        n_variables = max(variables_of(equation), default=0) + 1
        names = [f"x{k}" for k in range(n_variables)]
        size += _count_nodes(to_sympy(equation, names))
    return size
