"""What is particular to a system in the summary and the tables of a fitted model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer
from skodesr._expressions.symbolic import latex_name, quoted, to_sympy, to_text


def runs_table(answer: Answer, layout: Layout, labels: Sequence[Any]) -> pd.DataFrame:
    """Return each run's label, start and own constants. A run that took no part in the fit has blanks."""
    n_states = len(layout.integrated)
    fitted_starts = answer.runs[:, :n_states]
    n_rows, n_columns = fitted_starts.shape
    starts = np.full((len(labels), n_states), np.nan)
    starts[:n_rows, :n_columns] = fitted_starts
    table = pd.DataFrame(starts, columns=layout.integrated)[layout.true_states]
    if answer.effects.size:
        for name, column in answer.own_table(answer.names(layout.variables)).items():
            table[name] = pd.Series(column)

    label_name = "run_" if "run" in table else "run"
    table.insert(0, label_name, pd.Series(list(labels), dtype=object).infer_objects())
    return table


def left_sides(layout: Layout) -> list[tuple[str, str]]:
    """Return what each equation equals, as text and as LaTeX."""
    sides = []
    for name in layout.outputs:
        text = quoted(name)
        latex = latex_name(name)
        if name in layout.observe:
            sides.append((text, latex))
        elif layout.order == 1 or name in layout.hidden:
            sides.append((f"{text}'", rf"\frac{{d\,{latex}}}{{dt}}"))
        else:
            sides.append((f"{text}''", rf"\frac{{d^2\,{latex}}}{{dt^2}}"))
    return sides


def start_lines(answer: Answer, layout: Layout) -> list[str]:
    """Return a line for each start formula of a standard model, or of a state at rest."""
    model = answer.model
    names = layout.variables
    constant_names = [constant.name for constant in model.constants]
    lines = []
    for state, formula in model.start_formulas.items():
        is_at_rest = state in model.starts and names[state] not in layout.starts
        if model.label.name or is_at_rest:
            lines.append(f"{quoted(names[state])}(0) = {to_text(to_sympy(formula, names, constant_names))}")
    if model.rests:
        lines.append(f"At rest at the start: {', '.join(quoted(names[state]) for state in model.rests)}")
    return lines


def size_line(n_runs: int, n_points: int) -> str:
    noun = "run" if n_runs == 1 else "runs"
    return f"Data: {n_runs} {noun}, {n_points} points"


def fitted_start_lines(answer: Answer, layout: Layout, runs: pd.DataFrame) -> list[str]:
    """Return a line with the range of each fitted start in the table of `runs`. Hidden states have their own notes."""
    if answer.starts is None:
        return []
    ranges = []
    for state, name in enumerate(layout.integrated):
        if not answer.starts.fitted[state] or name in layout.hidden:
            continue
        lowest = f"{runs[name].min():.4g}"
        highest = f"{runs[name].max():.4g}"
        if lowest == highest:
            ranges.append(f"{quoted(name)} {lowest}")
        else:
            ranges.append(f"{quoted(name)} {lowest} to {highest}")
    if not ranges:
        return []
    return [f"Fitted starts: {', '.join(ranges)}"]


def noise_line(layout: Layout, residuals: Array) -> str:
    levels = [f"{quoted(name)} {level:.3g}" for name, level in zip(layout.outputs, residuals, strict=False)]
    return f"Noise (root mean square): {', '.join(levels)}"


def next_run_line(start: pd.Series) -> str:
    values = [f"{quoted(str(name))} = {value:g}" for name, value in start.items()]
    return f"Next run: a start from {', '.join(values)} would best tell the rival models apart."
