"""One system on one grid: its states and their sensitivities at every node, and a descent with those."""

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import to_program
from skodesr._expressions.tree import ZERO, constants_of
from skodesr._fitting.bounded_step import Freedom
from skodesr._fitting.events import EventSweeper, has_events
from skodesr._fitting.initial import chained, initial_states
from skodesr._fitting.nodes import at_nodes
from skodesr._fitting.segmented import Arrangement, SegmentedRuns
from skodesr._fitting.segments import Descent, Programs, compiled_sweep, descend, with_values
from skodesr._model.dynamics import Dynamics

_NO_FORMULAS = to_program([])


class Sweep:
    """Wholly in compiled code. It serves rates, start formulas and doses that are given in an instant."""

    def __init__(self, runs: SegmentedRuns, dynamics: Dynamics) -> None:
        self.runs = runs
        formulas = _NO_FORMULAS
        if dynamics.start_formulas:
            formulas = to_program(
                [dynamics.start_formulas.get(i, ZERO) for i in range(len(dynamics.equations))]
            )
        self.programs = Programs(to_program(dynamics.equations), formulas)
        self.dynamics = dynamics

    @property
    def constants(self) -> Array:
        """The present values, in the order of the dynamics' expressions."""
        return np.array(
            [value for expression in self.dynamics.expressions for value in constants_of(expression)]
        )

    def __call__(self, constants: Array, starts: Array) -> tuple[Array, Array]:
        """The states `(nodes, states, segments)`, and their sensitivities `(nodes, states, columns, segments)`.

        The columns are the `starts`, and then the `constants`.
        """
        return compiled_sweep(self.programs, constants, self.runs.segments, starts, self.runs.newton)

    def descend(
        self,
        constants: Array,
        arranged: Arrangement,
        freedom: Freedom,
        iterations: int,
        hopeless: float,
        tolerance: float,
    ) -> Descent:
        segments, prior, starts, _ = arranged
        limits = iterations, hopeless, tolerance
        return descend(
            self.programs, constants, segments, prior, starts, freedom, *limits, self.runs.newton, None
        )


class SweepWithInfusions(Sweep):
    """It also serves infusions that act on time. Their beginnings and ends are further nodes, without values."""

    def __call__(self, constants: Array, starts: Array) -> tuple[Array, Array]:
        dosing = self.runs.dosing
        segments = dosing.widened(self.runs.segments)
        states, sensitivities = compiled_sweep(self.programs, constants, segments, starts, self.runs.newton)
        places = dosing.with_infusions.places
        return at_nodes(states, places), at_nodes(sensitivities, places)

    def descend(
        self,
        constants: Array,
        arranged: Arrangement,
        freedom: Freedom,
        iterations: int,
        hopeless: float,
        tolerance: float,
    ) -> Descent:
        dosing = self.runs.dosing
        widened = arranged._replace(segments=dosing.widened(arranged.segments))
        descent = super().descend(constants, widened, freedom, iterations, hopeless, tolerance)
        if not descent.states.size:
            return descent
        return descent._replace(states=at_nodes(descent.states, dosing.with_infusions.places))


class SweepWithEvents(Sweep):
    """It also serves outputs, lags, switches and steady states, by way of events.py."""

    def __init__(self, runs: SegmentedRuns, dynamics: Dynamics, n_states: int) -> None:
        super().__init__(runs, dynamics)
        self.events = EventSweeper(dynamics, n_states, runs.dosing, runs.newton)

    def __call__(self, constants: Array, starts: Array) -> tuple[Array, Array]:
        if not self.dynamics.start_formulas:
            return self.events.swept(constants, starts)[:2]
        rates, formulas = self.programs
        firsts = self.runs.firsts
        formulas = with_values(formulas, constants, len(rates.free))
        true_starts, jacobian = initial_states(formulas, starts, self.runs.segments.inputs, firsts)
        states, sensitivities = self.events.swept(constants, true_starts)[:2]

        # The sweep has left the columns of the formulas' constants at 0, and `chained` adds them at the end.
        width = sensitivities.shape[2]
        wide = chained(np.ascontiguousarray(sensitivities), jacobian, firsts)
        first = len(starts) + len(rates.free)
        wide[:, :, first : first + len(formulas.free)] = wide[:, :, width:]
        return states, np.ascontiguousarray(wide[:, :, :width])

    def descend(
        self,
        constants: Array,
        arranged: Arrangement,
        freedom: Freedom,
        iterations: int,
        hopeless: float,
        tolerance: float,
    ) -> Descent:
        segments, prior, starts, _ = arranged
        limits = iterations, hopeless, tolerance
        in_python = getattr(descend, "py_func", descend)
        return in_python(self.programs, constants, segments, prior, starts, freedom, *limits, None, self)


def sweep_for(runs: SegmentedRuns, dynamics: Dynamics, n_states: int) -> Sweep:
    """The first `n_states` of the `dynamics` are the model's, and the others are effects."""
    if has_events(dynamics, n_states) or len(runs.dosing.steady_runs):
        return SweepWithEvents(runs, dynamics, n_states)
    if runs.dosing.infused:
        return SweepWithInfusions(runs, dynamics)
    return Sweep(runs, dynamics)
