"""One system on one grid: its states and their sensitivities at every node, and a descent with those."""

import numpy as np

from skodesr._compiled import Array, uncompiled
from skodesr._expressions.program import to_program
from skodesr._expressions.tree import ZERO, constants_of
from skodesr._fitting.bounded_step import Freedom
from skodesr._fitting.events import EventSweeper, has_events
from skodesr._fitting.initial import chained, initial_states
from skodesr._fitting.nodes import at_nodes
from skodesr._fitting.segmented import Arrangement, SegmentedRuns
from skodesr._fitting.segments import Descent, Programs, descend, with_values
from skodesr._fitting.steppers import sweep
from skodesr._model.dynamics import Dynamics

_NO_FORMULAS = to_program([])
_MOST_CORRECTIONS = 2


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
    def _most_corrections(self) -> int:
        """How often a trial has its gaps closed. Only hidden states and effects need that, since no data hold them.

        A plain form converges without it, and a hopeless one would only find ways to be steered by its gaps.
        """
        has_unmeasured = len(self.dynamics.equations) > self.runs.data.n_states
        return _MOST_CORRECTIONS if has_unmeasured else 0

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
        rates, formulas = self.programs
        if not self.dynamics.start_formulas:
            return self._from_true_starts(constants, starts)
        firsts = self.runs.firsts
        formulas = with_values(formulas, constants, len(rates.free))
        true_starts, jacobian = initial_states(formulas, starts, self.runs.segments.inputs, firsts)
        states, sensitivities = self._from_true_starts(constants, true_starts)
        return states, self._chained(sensitivities, jacobian)

    def _from_true_starts(self, constants: Array, starts: Array) -> tuple[Array, Array]:
        """Return the states and their sensitivities, from `starts` to which any start formulas have been added."""
        segments = self.runs.segments
        rates = with_values(self.programs.rates, constants, 0)
        return sweep(rates, segments.sizes, starts, segments.inputs, self.runs.newton)

    def _chained(self, sensitivities: Array, jacobian: Array) -> Array:
        """Return the sensitivities by the offsets and by all constants, given the start formulas' `jacobian`."""
        return chained(sensitivities, jacobian, self.runs.firsts)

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
        limits = iterations, hopeless, tolerance, self._most_corrections
        return descend(
            self.programs, constants, segments, prior, starts, freedom, *limits, self.runs.newton, None
        )


class SweepWithInfusions(Sweep):
    """It also serves infusions that act on time. Their beginnings and ends are further nodes, without values."""

    def _from_true_starts(self, constants: Array, starts: Array) -> tuple[Array, Array]:
        sizes, inputs, places = self.runs.dosing.with_infusions
        rates = with_values(self.programs.rates, constants, 0)
        states, sensitivities = sweep(rates, sizes, starts, inputs, self.runs.newton)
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

    def _from_true_starts(self, constants: Array, starts: Array) -> tuple[Array, Array]:
        swept = self.events.swept(constants, starts)
        return swept.states, swept.sensitivities

    def _chained(self, sensitivities: Array, jacobian: Array) -> Array:
        # The sweep has left the columns of the formulas' constants at 0, and `chained` adds them at the end.
        rates, formulas = self.programs
        _, n_states, width, _ = sensitivities.shape
        wide = super()._chained(np.ascontiguousarray(sensitivities), jacobian)
        first = n_states + len(rates.free)
        wide[:, :, first : first + len(formulas.free)] = wide[:, :, width:]
        return np.ascontiguousarray(wide[:, :, :width])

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
        limits = iterations, hopeless, tolerance, self._most_corrections
        in_python = uncompiled(descend)
        return in_python(self.programs, constants, segments, prior, starts, freedom, *limits, None, self)


def sweep_for(runs: SegmentedRuns, dynamics: Dynamics, n_states: int) -> Sweep:
    """The first `n_states` of the `dynamics` are the model's, and the others are effects."""
    if has_events(dynamics, n_states) or len(runs.dosing.steady_runs):
        return SweepWithEvents(runs, dynamics, n_states)
    if runs.dosing.infused:
        return SweepWithInfusions(runs, dynamics)
    return Sweep(runs, dynamics)
