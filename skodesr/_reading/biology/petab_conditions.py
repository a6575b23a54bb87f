"""PEtab's conditions as the inputs of runs.

A quantity that conditions set to numbers becomes an input. Where some set it to a parameter p instead, it becomes
`NAME_value + NAME_is_p*p`, with one input for the numbers and one that is 1 in those runs.

A run with a pre-equilibration begins with a row of that condition's inputs, under which its states settle. A second row
at time 0 then steps to the inputs of its own condition.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._model.refinements import STEADY
from skodesr._reading.biology.mathematics import ZERO, Text
from skodesr._reading.biology.petab_tables import number_in
from skodesr._reading.biology.sbml import Network, as_start

FAR_TIME = 1e9  # This stands in for an infinite time, where a rest cannot.


class Experiment(NamedTuple):
    """The measurements of one run share these."""

    before: str  # The condition of its pre-equilibration, or else nothing.
    condition: str
    is_endless: bool  # Whether they were taken at an infinite time.

    @property
    def label(self) -> str:
        label = f"{self.condition} after {self.before}" if self.before else self.condition
        return f"{label} at rest" if self.is_endless else label

    @property
    def settles(self) -> bool:
        return bool(self.before) or self.is_endless


class Conditions:
    """It puts the conditions into the `network`. `inputs` then has each input's values, as `(runs, 2)`.

    Those are its values in a run's first row, and in all later ones. `parameter` gives the text of an entry of the
    parameter table.
    """

    def __init__(
        self,
        table: pd.DataFrame,
        experiments: Sequence[Experiment],
        network: Network,
        parameter: Callable[[str], Text],
    ) -> None:
        self._table = table.drop(columns="conditionName", errors="ignore")
        self._experiments = experiments
        self._network = network
        self._parameter = parameter
        self.inputs: dict[str, Array] = {}

        for identifier in self._table:
            if identifier not in network.quantities or identifier in network.assigned:
                raise ValueError(
                    f"The condition table has the column {identifier!r}, which is no quantity that a condition can set."
                )
        # A first value may refer to another, so each is made when it is first needed.
        pairs = [(one.before or one.condition, one.condition) for one in experiments]
        for identifier in self._table:
            network.values[identifier] = Text(network.new_name(f"{identifier}_start"))
        self.definitions = {}
        for identifier in self._table:
            is_state = identifier in network.states
            name = network.values[identifier].text if is_state else network.name(identifier)
            self.definitions[name] = self._set_by_conditions(identifier, name, pairs).text
            if not is_state:
                network.free.add(identifier)
        self.definitions = {name: text for name, text in self.definitions.items() if name not in self.inputs}

        settles = np.array([one.settles for one in experiments], float)
        if settles.any():
            settling = np.column_stack([settles, [one.is_endless and not one.before for one in experiments]])
            self._settling = network.new_name("settling")
            network.time = Text.of_formula(f"t + {FAR_TIME:g}*{self._settling}")
            self._settling_values = settling

    def _set_by_conditions(self, identifier: str, name: str, pairs: Sequence[tuple[str, str]]) -> Text:
        """Return the text of a quantity whose value in each run steps between those of a pair of conditions."""
        cells = np.array([[self._cell(identifier, condition) for condition in pair] for pair in pairs])
        distinct = list(dict.fromkeys(cells.ravel().tolist()))
        if len(distinct) == 1:
            return Text.of_formula(distinct[0])
        formulas = [text for text in distinct if number_in(text) is None]
        numbers = np.array([[number_in(text) or 0.0 for text in pair] for pair in cells])
        if not formulas:
            self.inputs[name] = numbers
            return Text(name)
        terms = [self._input(f"{name}_value", numbers)] if numbers.any() else []
        for text in formulas:
            flag = self._input(f"{name}_is_{text if text.isidentifier() else 'default'}", cells == text)
            terms.append(flag.times(Text.of_formula(text)))
        return reduce(Text.plus, terms, ZERO)

    def _cell(self, identifier: str, condition: str) -> str:
        cell = self._table.at[condition, identifier]
        if not cell:
            return self._network.stated_first_value(identifier).text
        number = number_in(cell)
        return (self._parameter(cell) if number is None else Text.of_number(number)).text

    def _input(self, wanted: str, values: Array) -> Text:
        name = self._network.new_name(wanted)
        self.inputs[name] = values.astype(float)
        return Text(name)

    def start(self, state: str) -> float | str:
        """Return the start of a state in all runs."""
        first = self._network.first_value(state)
        experiments = self._experiments
        is_set = [
            state in self._table and bool(one.before and self._table.at[one.condition, state])
            for one in experiments
        ]
        rests = np.array([one.settles for one in experiments]) & ~np.array(is_set)
        if not any(one.settles for one in experiments):
            return as_start(first)
        if rests.all():
            return f"{STEADY}({first})"

        otherwise = first
        if any(is_set):
            name = self._network.new_name(f"{state}_reset")
            otherwise = self._set_by_conditions(state, name, [(one.condition,) * 2 for one in experiments])
        return f"where({self._flag(rests)} > 0, {STEADY}({first}), {otherwise})"

    def _flag(self, runs: Array) -> str:
        """Return an input that is 1 throughout those runs. States that rest in the same runs share it."""
        values = np.column_stack([runs, runs])
        for name, other in self.inputs.items():
            if name.startswith("from_rest") and np.array_equal(other, values):
                return name
        return self._input("from_rest", values).text

    def finish(self) -> None:
        """Add the input by which time stands far ahead while a run settles, if the model has turned out to need it."""
        if self._network.uses_time and any(one.settles for one in self._experiments):
            self.inputs[self._settling] = self._settling_values
