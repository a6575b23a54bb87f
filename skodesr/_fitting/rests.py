"""The starts of states that begin at rest.

Such states settle under a run's first inputs, while all others are held at their starts. Integration finds the rest
that the system would really reach: a stable one, with the totals that it conserves.
"""

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import run
from skodesr._expressions.sharing import over_variables, shared_program
from skodesr._expressions.tree import ZERO, number, variables_of
from skodesr._fitting.integrator import Solver
from skodesr._model.model import Model


class RestingStarts:
    """For a model without holes, whose states have those typical `sizes`.

    A state for which the user has stated no origin settles from its size.
    """

    def __init__(self, model: Model, sizes: Array, rtol: float, n_inputs: int) -> None:
        n_states = len(model.equations)
        self._states = list(model.rests)
        self._doses = list(model.doses)
        rates = [rate if i in model.rests else ZERO for i, rate in enumerate(model.equations)]
        program, self._slots = shared_program(rates)
        self.solver = Solver(program, sizes, rtol)
        self._acting_inputs = sorted(
            {k - n_states for rate in rates for k in variables_of(rate) if k >= n_states}
        )

        origins = [rest.origin or number(sizes[i]) for i, rest in model.rests.items()]
        self._origins = over_variables(origins, 1 + n_inputs)
        self._starts = [over_variables([rest.start], 1 + n_inputs) for rest in model.rests.values()]
        self._last: tuple[bytes, Array] = b"", np.zeros(0)

    def __call__(self, constants: Array, starts: Array, inputs: Array) -> Array:
        """Return the `starts` `(states, lanes)` with those at rest filled in. They are NaN if there is no rest."""
        inputs = inputs.copy()
        inputs[self._doses] = 0.0
        n_lanes = starts.shape[1]
        points = np.vstack([np.full(n_lanes, np.nan), np.repeat(inputs[:, None], n_lanes, axis=1), constants])
        starts = starts.copy()

        # The formula of a start may not need the rest in this run.
        starts[self._states] = [run(program, points)[0] for program in self._starts]
        if np.isfinite(starts).all():
            return starts
        starts[self._states] = run(self._origins, points)
        settled = self._settled(constants, starts, inputs)
        for state, program in zip(self._states, self._starts, strict=True):
            points[0] = settled[state]
            starts[state] = run(program, points)[0]
        return starts

    def _settled(self, constants: Array, origins: Array, inputs: Array) -> Array:
        """Return the rest. Runs often share it, so the last one is kept."""
        own = constants[self._slots]
        key = b"".join(part.tobytes() for part in (own, origins, inputs[self._acting_inputs]))
        if key != self._last[0]:
            self._last = key, self.solver.at_rest(own, origins, inputs)
        return self._last[1]
