"""The starts that a finished answer reports: those of its runs, that of a new run, and those of hidden states."""

from collections.abc import Iterator

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer
from skodesr._estimators.systems.preparing import Prepared
from skodesr._estimators.systems.starts import HeldStarts, steady_start
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import ZERO, add, number
from skodesr._fitting.integrator import integrate
from skodesr._fitting.openings import steady_runs
from skodesr._model.population import Population

_NOTABLE_SPREAD = 0.01  # A remark names the spread of a start if it exceeds this share of the state's size.
_FEW_RUNS = 3  # The variance of a new run's start is widened by this number over the count of runs.


def with_start_of_next_run(answer: Answer, data: Dataset) -> Answer:
    """Return the answer with the fitted start of its longest run as that of its `NextRun`."""
    longest = data.numbers[data.durations.argmax()]
    start = answer.runs[longest, : len(answer.model.equations)]
    if not np.isfinite(start).all():
        return answer
    return answer._replace(next_run={**answer.next_run, "start": start.copy()})


def with_reported_starts(answer: Answer, runs: Prepared, data: Dataset) -> Answer:
    """Return the answer with each run's state at the first time that the user gave, and with a new run's scatter."""
    rows = _at_first_times(answer, data, runs.first_times)
    if answer.population is None:
        return answer._replace(runs=rows)

    layout = runs.layout_of(answer.model)
    remarks = [*answer.findings.remarks, *_remarks_on_hidden_starts(answer, layout, data)]
    if answer.model.holes and len(layout.hidden) > len(runs.layout.hidden):
        remarks.append(
            "A hidden state is defined only up to a change of variable, so other forms can fit as well."
        )
    rows = _with_steady_states(answer, data, rows)
    population = _population_of_new_runs(answer, len(data))
    return answer._replace(runs=rows, population=population).found(remarks=tuple(remarks))


def _at_first_times(answer: Answer, data: Dataset, first_times: Array) -> Array:
    """Return the answer's `runs`, with each start integrated back from the run's first value to its first time."""
    rows = answer.runs.copy()
    n_states = len(answer.model.equations)
    begins_blank = first_times[data.numbers] < data.origins
    for run in np.flatnonzero(begins_blank).tolist():
        row = data.numbers[run]
        start = rows[row, :n_states]
        if not np.isfinite(start).all():
            continue
        times = np.array([data.origins[run], first_times[row]])
        states, _ = integrate(
            answer.dynamics, start, times, answer.sizes, rtol=1e-9, effort=0.2, inputs=data.schedule(run)
        )
        rows[row, :n_states] = states[-1]
    return rows


def _with_steady_states(answer: Answer, data: Dataset, rows: Array) -> Array:
    """Return the `rows` of starts and effects, with its steady state as the start of each run that is in one."""
    rows = rows.copy()
    n_states = len(answer.model.equations)
    true_states = answer.model.of_states(range(n_states))
    for run in np.flatnonzero(steady_runs(data)).tolist():
        row = data.numbers[run]
        if not np.isfinite(rows[row]).all():
            continue
        start, effects = np.split(rows[row], [n_states])
        (own_values,) = answer.own_values(effects[None])
        steady = steady_start(answer.with_unknowns(own_values), data, run, start)
        rows[row, true_states] = steady[true_states]
    return rows


def _population_of_new_runs(answer: Answer, n_runs: int) -> Population:
    """Return the population with a wider scatter, since a few runs say little about where the next one may start."""
    population = answer.population
    starts = answer.starts
    assert population is not None and starts is not None
    widened = population.scatter * np.sqrt(1 + _FEW_RUNS / n_runs)
    least = answer.sizes[: len(answer.model.equations)] / n_runs**2
    may_differ = starts.fitted | (starts.spreads > 0)
    return population._replace(scatter=np.hypot(widened, least) * may_differ)


def _remarks_on_hidden_starts(answer: Answer, layout: Layout, data: Dataset) -> Iterator[str]:
    """Yield a remark on where each hidden state starts, unless that is known or has no effect."""
    assert answer.population is not None
    model = answer.model
    names = layout.variables
    n_states = len(model.equations)
    is_forgotten = np.asarray(HeldStarts.of(answer, data).forgotten.all(axis=0))
    for state in range(n_states - len(layout.hidden), n_states):
        if state in model.starts or is_forgotten[state]:
            continue
        formula = add(model.start_formulas.get(state, ZERO), number(answer.population.centres[state]))
        remark = f"{quoted(names[state])} starts at {to_text(to_sympy(formula, names), 3)}"
        if formula.is_scalar and len(data) > 1:
            spread = np.nanstd(answer.runs[:, state])
            if spread > _NOTABLE_SPREAD * answer.sizes[state]:
                remark += f", with a spread of {spread:.2g} between runs"
        yield f"{remark}."
