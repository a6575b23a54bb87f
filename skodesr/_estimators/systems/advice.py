"""What the user could try next: a run that would tell rival models apart, or another option of the fit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import qmc

from skodesr._compiled import Array
from skodesr._data.layout import MOST_VARIABLES
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.systems.following import FittedSystem, floored_variance
from skodesr._estimators.systems.next_run import NextRun
from skodesr._estimators.systems.preparing import Prepared
from skodesr._estimators.systems.totals import total_text as total_text
from skodesr._fitting.integrator import integrate
from skodesr._fitting.noise import Noise
from skodesr._model.dynamics import Dynamics

Experiment = NextRun  # The exports import it by this name.

_TRIED_STARTS = 64
_MOST_RIVALS = 5
_REFUTED = 1e4  # Beyond this chi-square a rival is refuted anyway, so a wider gap is worth no more.


class _Contender(NamedTuple):
    """A model as an experimenter meets it, who can set the start of any state but a hidden one."""

    dynamics: Dynamics
    hidden_starts: Array  # They are the typical ones of the fit.
    sizes: Array

    @classmethod
    def of(cls, system: FittedSystem) -> "_Contender":
        answer = system.answer
        n_states = len(answer.model.equations)
        n_hidden = len(system.layout.hidden)
        hidden_starts = np.zeros(0)
        if n_hidden:
            hidden_starts = np.nanmean(answer.runs[:, n_states - n_hidden : n_states], axis=0)
        return cls(answer.dynamics, hidden_starts, answer.sizes)

    def path(self, run: NextRun, settable_start: Array) -> Array:
        """Return the states along the `run`, from a start of all states but the hidden ones."""
        start = np.append(settable_start, self.hidden_starts)
        states, _ = integrate(
            self.dynamics, start, run.t, self.sizes, rtol=1e-5, effort=0.005, inputs=run.schedule
        )
        return states


def suggested_start(system: FittedSystem, others: Sequence[FittedSystem], noise: Noise) -> pd.Series:
    """Return the start from which the first of the `others` stray furthest from the `system`, given the noise."""
    run = NextRun.of(system.answer)
    model = _Contender.of(system)
    closest = others[:_MOST_RIVALS]
    rivals = [_Contender.of(other) for other in closest]
    # A rival counts as it does in the bands: by its probability, and as a stand-in for untried forms.
    odds = np.array([other.answer.own_share + other.answer.stand_in_share for other in closest]) + 1e-300
    n_measured = len(noise.additive)

    def merit(start: Array) -> float:
        expected = model.path(run, start)[:, :n_measured]
        if not np.isfinite(expected).all():
            return -np.inf
        variance = floored_variance(noise, expected, model.sizes)
        chi_squares = []
        for rival in rivals:
            gaps = rival.path(run, start)[:, :n_measured] - expected
            chi_squares.append((gaps**2 / variance).sum())
        return float(odds @ np.log1p(np.fmin(chi_squares, _REFUTED)))

    n_states = len(run.low)
    n_settable = n_states - len(model.hidden_starts)
    starts = run.low + (run.high - run.low) * qmc.Sobol(n_states, seed=0).random(_TRIED_STARTS)
    best = max(starts[:, :n_settable], key=merit)
    rounded = [float(f"{value:.3g}") for value in np.append(best, model.hidden_starts)]
    return pd.Series(rounded, system.layout.integrated)[system.layout.true_states]


def options_to_try(answer: Answer, runs: Prepared, *, tried_hidden: bool, tried_effects: bool) -> list[str]:
    """Return a note that names the untried options, if the residuals show that the model lacks something."""
    if answer.findings.adequacy not in (Adequacy.PATTERN, Adequacy.STRETCHES, Adequacy.LOST):
        return []
    layout = runs.layout
    n_searched = sum(hole.equation is not None for hole in runs.knowledge.model.holes)
    n_free_variables = MOST_VARIABLES - len(layout.variables)

    options = []
    if not tried_effects and len(runs.data) > 1:
        options.append('per_run="auto", for constants that differ by run')
    # A hidden state can enter only an equation that is searched for.
    if not tried_hidden and n_searched and n_free_variables:
        options.append('hidden="auto", for a state that was not measured')
        # Equations of second order would change the meaning of a given rate, and of a dose.
        is_all_open = n_searched == len(layout.states) and not layout.of_kind("dose")
        if layout.order == 1 and is_all_open and len(layout.states) <= n_free_variables:
            options.append("order=2, if the states are positions whose velocities were not measured")
    if not options:
        return []
    return [f"To find what the model lacks, try {'; or '.join(options)}."]
