"""Columns that would be fitted as states, although the data show that they are inputs.

A dose that is fitted as a state spoils every equation, so it is refused. A covariate is harmless as a state, since its
rate is 0, so it only gets a note. A column for which the user has written an equation is a state in any case.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from skodesr._data.arguments import some_of
from skodesr._data.inputs import dosing_columns
from skodesr._data.layout import Layout
from skodesr._data.trajectories import Trajectory
from skodesr._expressions.symbolic import quoted


def marked_doses(X: Any) -> set[str]:
    """Return the columns in which the reader of an event table has put doses."""
    runs = X if isinstance(X, list | tuple) else [X]
    frames = [run for run in runs if isinstance(run, pd.DataFrame)]
    return {name for frame in frames for name in frame.attrs.get("doses", ())}


def refuse_doses_as_states(
    trajectories: Sequence[Trajectory], layout: Layout, known: Any, doses: Collection[str]
) -> None:
    """Raise an error if any of the `doses` is a state. It gives the whole option that the runs need."""
    undeclared = [name for name in _unwritten_states(layout, known) if name in doses]
    if not undeclared:
        return
    kinds = {**layout.kinds, **dict.fromkeys(undeclared, "dose")}
    of_doses = {column for name in undeclared for column in dosing_columns(name)}
    for name in _covariates(trajectories, layout, known):
        if name not in of_doses:
            kinds.setdefault(name, "hold")
    flags = " ".join(f"{name}={kind}" for name, kind in kinds.items())
    raise ValueError(
        f"The event table has doses in {some_of([repr(name) for name in undeclared])}, which cannot be fitted as "
        f"a state. Set inputs to {kinds}, or on the command line pass --inputs {flags}."
    )


def notes_on_covariates(trajectories: Sequence[Trajectory], layout: Layout, known: Any) -> list[str]:
    """Return a note on the states that look like covariates, if there are any."""
    names = [quoted(name) for name in _covariates(trajectories, layout, known)]
    if not names:
        return []
    return [
        f"The values of {some_of(names)} never change within a run, but were fitted like those of a state. "
        "Name a condition or a covariate in inputs, so that it gets no equation and does not count in R²."
    ]


def _unwritten_states(layout: Layout, known: Any) -> list[str]:
    """Return the measured columns for which the user has written no equation."""
    written = set(layout.observe)
    if isinstance(known, Mapping):
        written.update(known)
    elif known is not None and len(layout.states) == 1:
        return []
    return [name for name in layout.states if name not in written]


def _covariates(trajectories: Sequence[Trajectory], layout: Layout, known: Any) -> list[str]:
    """Return the states that keep one value throughout each run. Some run must repeat its value to show that."""
    names = []
    for name in _unwritten_states(layout, known):
        columns = [run.x[:, layout.columns.index(name)] for run in trajectories]
        seen = [column[np.isfinite(column)] for column in columns]
        repeated = [values for values in seen if len(values) > 1]
        if repeated and not any(np.ptp(values) for values in repeated):
            names.append(name)
    return names
