"""What the experimenter behind some runs can change: doses, inputs, initial conditions, times and measured states.

Doses and inputs are conditions by their nature. An initial condition counts as one only if the runs already differ in
it: a single run may be an epidemic as well as a pendulum, and nobody chooses how an epidemic begins.
"""

from collections.abc import Sequence

import numpy as np

from skodesr._data.layout import MOST_VARIABLES, Layout
from skodesr._estimators.answers import Answer
from skodesr._estimators.design import Design, any_of
from skodesr._expressions.tree import variables_of

# Runs start differently if their starts span more than this share of the state's size,
_DISTINCT_SHARE = 0.1
# and more than so many standard deviations of its noise.
_DISTINCT_DEVIATIONS = 3.0


def system_design(
    answer: Answer,
    rivals: Sequence[Answer],
    layout: Layout,
    *,
    named_hidden: Sequence[str],
    n_runs: int,
    has_sigma: bool,
) -> Design:
    """Return the design of a study. `named_hidden` are the hidden states to which the user has given a meaning."""
    doses = layout.of_kind("dose")
    acting = set().union(*map(_acting_inputs, [answer, *rivals]))
    inputs = [name for k, name in enumerate(layout.inputs) if k in acting and k not in doses]
    conditions = []
    if doses:
        conditions.append("at other doses")
    if inputs:
        conditions.append(f"at other values of {any_of(inputs)}")
    if has_chosen_starts(answer, layout, n_runs):
        conditions.append("from another initial condition")

    may_lack = [
        "a term",
        "a further input" if layout.inputs else "an input",
        "a further hidden state" if layout.hidden else "a hidden state",
    ]
    if n_runs > 1 and not answer.varies.any():
        may_lack.append("a constant that differs by run")
    is_searchable = not layout.observe and not answer.model.rests and len(layout.variables) <= MOST_VARIABLES
    return Design(
        conditions=conditions,
        further="over a longer time",
        denser="of more runs" if answer.varies.any() else "at more times",
        unmeasured=_worth_measuring(answer, layout, named_hidden),
        may_lack=may_lack,
        can_search=is_searchable,
        takes_sigma=not has_sigma and not answer.findings.holds_counts,
    )


def has_chosen_starts(answer: Answer, layout: Layout, n_runs: int) -> bool:
    """Return whether the runs show that the experimenter can choose the start of some measured state.

    In a study with doses, a run starts from its subject's baseline, which nobody has chosen.
    """
    if n_runs < 2 or layout.of_kind("dose"):
        return False
    model = answer.model
    determined = {*model.starts, *model.outputs}
    free_states = [state for state in range(len(layout.states)) if state not in determined]
    if not answer.runs.size:
        # An older stored model has not kept its starts.
        return bool(free_states)

    for state in free_states:
        starts = answer.runs[:, state]
        span = np.fmax.reduce(starts) - np.fmin.reduce(starts)
        least_span = _DISTINCT_SHARE * answer.sizes[state]
        if answer.findings.residuals:
            least_span = max(least_span, _DISTINCT_DEVIATIONS * answer.findings.residuals[state])
        if span > least_span:
            return True
    return False


def can_set_whole_start(answer: Answer, layout: Layout, n_runs: int) -> bool:
    """Return whether a suggested start, which has a value for every state, is one that the experimenter could set."""
    if answer.model.starts or layout.hidden:
        return False
    return has_chosen_starts(answer, layout, n_runs)


def _acting_inputs(answer: Answer) -> set[int]:
    """Return the inputs on which a rate or a start depends, by their places among the inputs."""
    model = answer.model
    rates = [equation for i, equation in enumerate(answer.system) if i not in model.outputs]
    n_states = len(model.equations)
    used = {k for formula in [*rates, *model.start_formulas.values()] for k in variables_of(formula)}
    return {k - n_states for k in used if k >= n_states}


def _worth_measuring(answer: Answer, layout: Layout, named_hidden: Sequence[str]) -> list[str]:
    """Return the hidden states, except the sites of doses and those that an observed column follows on its own."""
    if not named_hidden:
        return []
    n_states = len(layout.integrated)
    doses = {n_states + k for k in layout.of_kind("dose")}
    excepted = set()
    for i, equation in enumerate(answer.system):
        used = set(variables_of(equation))
        states = {k for k in used if k < n_states}
        if i in answer.model.outputs:
            if len(states) == 1:
                excepted |= states
        elif used & doses:
            excepted.add(i)
    return [name for k, name in enumerate(layout.integrated) if name in named_hidden and k not in excepted]
