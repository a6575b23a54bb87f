"""The check that a start at rest is determined."""

import numpy as np

from skodesr._data.arguments import some_of
from skodesr._data.dataset import Dataset
from skodesr._data.layout import Layout
from skodesr._estimators.answers import Answer
from skodesr._expressions.symbolic import quoted

_SHAKE = 0.1  # The states settle once more, from values that are larger by about this share.
_REMEMBERED = 1e-4  # A rest depends on its origin if it then moves by this share of its state's size.


def refuse_open_totals(answer: Answer, data: Dataset, layout: Layout) -> None:
    """Refuse a rest that depends on where its states settle from, if the user has not stated that."""
    unstated = [state for state, rest in answer.model.rests.items() if rest.origin is None]
    if not unstated or (answer.model.holes and answer.model.holes[0].equation is not None):
        return
    n_states = len(answer.model.equations)
    start = answer.runs[data.numbers[0], :n_states]
    shaken = answer._replace(sizes=answer.sizes * (1 + _SHAKE * np.linspace(0.5, 1.5, len(answer.sizes))))
    moves = (
        np.abs(shaken.with_rests(start, data.u[0]) - answer.with_rests(start, data.u[0]))
        / answer.sizes[:n_states]
    )
    names = [quoted(layout.integrated[state]) for state in unstated if moves[state] > _REMEMBERED]
    if names:
        raise ValueError(
            f"starts: the steady state of {some_of(names)} depends on the values from which they settle, as it does "
            "when a total is conserved. Give that value for each state, as in 'steady(total)' and 'steady(0)'."
        )
