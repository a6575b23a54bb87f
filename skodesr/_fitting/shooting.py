"""Fitting a model's unknowns and its runs' starts to the raw data, by multiple shooting.

Each run is cut into short segments, and segment j has a start s_j of its own. With x(t; s, c) the solution for
the constants c, the fit minimises

    E = Σ_points w (y - x(t; s_j, c))² + Σ_segments |s_j+1 - x(end of j; s_j, c)|² / (q² σ² τ_j) + priors

where w is a point's precision, σ² the noise variance and τ_j the segment's share of its run. This is Bock's
method (Bock and Plitt 1984; Peifer and Timmer 2007, IET Syst. Biol. 1), with the gaps as residuals rather than as
constraints. So q is *process noise*: how far a run may drift from the model over its length, in standard
deviations of the noise. With much of it, even a poor or chaotic model converges. With none, a run is one segment.

The *misfit* is minus the log likelihood, with the starts integrated out by Laplace's approximation:

    Σ_states ½ n log(E / n) + ½ log det(∂²E / 2 ∂s²) - Σ log(weights)

Without the determinant, a model could gain by amplifying the process noise.

The priors are those of the fit's `Population`, on each run's start and effects; see effects.py. A flat one has nothing
to estimate, so a plain model under it takes one compiled descent and no more.
"""

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.tree import System, forms_of, has_inner_constants
from skodesr._fitting import effects, empty_starts, scales
from skodesr._fitting.banded import Segments, eliminated
from skodesr._fitting.bounded_step import FREE, Freedom
from skodesr._fitting.discrepancy import smoothness_gain
from skodesr._fitting.fit import Fit
from skodesr._fitting.noise import STATE_RESOLUTION, Noise, independent_share, noise_around
from skodesr._fitting.problem import Problem
from skodesr._fitting.segmented import Arrangement, SegmentedRuns
from skodesr._fitting.stepping import Steps, hides_growth
from skodesr._fitting.sweeps import Sweep, sweep_for
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population
from skodesr._model.symmetries import Symmetries

WHOLE_RUNS = 0.02  # Under so little process noise, each run is as good as one piece.
SHORT_STRETCHES = 0.5  # Above this process noise, a fit says little about whole runs.
_OVERSHOOT = 1.0  # New spreads have overshot if they lose more nats than this.
_GAIN_PER_RUN = 2.0  # New spreads gain at most so many nats for each run.
_SETTLED_SPREADS = 0.2  # They have settled once they gain less than this.
_IMPLICIT_WORK = 4  # So many explicit steps take as long as an implicit one.


class Linearised(NamedTuple):
    """A fit's states, and their sensitivities by the starts and by the constants of its dynamics."""

    arranged: Arrangement
    states: Array
    sensitivities: Array
    uses: Array  # (constants of the dynamics, unknowns): which unknown each constant is

    def normal(self, lanes: slice = slice(0, None)) -> Array:
        """The normal equations of the unknowns, from the segments `lanes` of some whole runs.

        The right-hand side is the last column.
        """
        segments, prior, starts, _ = self.arranged

        def own(values: Array) -> Array:
            return np.ascontiguousarray(values[..., lanes])

        own_starts = own(starts)
        firsts = segments.firsts - lanes.start
        firsts = firsts[(firsts >= 0) & (firsts < own_starts.shape[1])]
        own_segments = Segments(*map(own, segments[:-1]), firsts)  # type: ignore[call-arg]
        normal = eliminated(own_segments, prior, own_starts, own(self.states), own(self.sensitivities))[1]
        ties = np.zeros(np.add(self.uses.shape, 1))
        ties[:-1, :-1] = self.uses
        ties[-1, -1] = 1.0
        return np.asarray(ties.T @ np.nan_to_num(normal, posinf=0, neginf=0) @ ties)


class Shooting(SegmentedRuns, Problem):
    """It serves any model of the same measured states."""

    def __init__(
        self,
        likelihoods: tuple[Likelihood, ...],
        data: Dataset,
        guess: Dataset,
        noise: Noise,
        process_noise: float,
        steps: Steps,
    ) -> None:
        super().__init__(likelihoods, data, guess, noise, process_noise, steps)
        self.is_censored = data.limits is not None
        self._symmetries: dict[tuple[object, ...], Symmetries] = {}

    @property
    def has_whole_runs(self) -> bool:
        return self.process_noise <= WHOLE_RUNS

    def is_plain(self, model: Model) -> bool:
        """Whether each state is measured as it is, and starts as a number; and no input is a dose or acts late."""
        has_parts = model.outputs or model.doses or model.lags or model.start_formulas
        return len(model.equations) == self.data.n_states and not has_parts

    def is_plain_form(self, fit: Fit) -> bool:
        """Whether a fit's model is plain, and all runs share its constants."""
        return self.is_plain(fit.model) and not len(fit.population.spreads)

    def start(self, model: Model, solution: Solution) -> Fit:
        """A plain model whose constants all runs share gets a flat prior on its starts, which is quickest to fit."""
        if self.is_plain(model) and not any(named.per_run for named in model.constants):
            return Fit(model, solution, Population.alike(model, solution))
        return effects.pooled_start(self, model, solution)

    def around(
        self,
        fit: Fit,
        process_noise: float,
        *,
        precise: bool = False,
        also: Iterable[System] = (),
        data: Dataset | None = None,
        stiff: bool = True,
    ) -> "Shooting":
        """With the path and the noise of a fit, and steps that suit it and the rates `also`.

        Other `data` must have the same points. Unless the fit may be `stiff`, the steps are explicit.
        """
        data = data or self.data
        whole_path = self.path(fit)
        path = data.with_states(whole_path.x[:, : data.n_states])
        likelihoods = fit.model.likelihoods
        noise = noise_around(data, path, likelihoods)

        rates = fit.dynamics[0].rates
        padded_noise = Noise(*(np.resize(part, whole_path.n_states) for part in noise))
        steps = Steps.enough([rates], whole_path, padded_noise, stiff)
        if also and not steps.implicit:
            steps = Steps.enough([rates, *also], whole_path, padded_noise)
        if self.has_hidden_states(fit):
            steps = steps._replace(counts=np.maximum(steps.counts, Steps.for_hidden(data).counts))
        if precise:
            steps = steps._replace(counts=np.where(data.jumps, 1, 2 * steps.counts))
        if precise and not fit.model.holes:
            likelihoods = tuple(likelihood.exact for likelihood in likelihoods)

        other = Shooting(likelihoods, data, path, noise, process_noise, steps)
        other._symmetries = self._symmetries
        return other

    def with_additive_noise(self, fit: Fit) -> "Shooting":
        """Return the problem around a fit, with noise of one size in each state whose noise is left to the data."""
        path = self.data.with_states(self.path(fit).x[:, : self.data.n_states])
        additive, relative = (part.copy() for part in self.noise)
        for i, likelihood in enumerate(self.likelihoods):
            if not likelihood.stated:
                additive[i] = np.nanmean((self.data.x[:, i] - path.x[:, i]) ** 2)
                relative[i] = 0.0
        return Shooting(
            self.likelihoods, self.data, path, Noise(additive, relative), self.process_noise, self.steps
        )

    def with_input_error(self, fit: Fit) -> Self:
        """With a floor raised by how far the fit would move if its inputs were curved between their rows.

        Nobody knows whether they were, so an error of that size is no evidence for another term.
        """
        data = self.data.with_curved_inputs()
        if np.array_equal(data.u, self.data.u):
            return self
        n = data.n_states
        fit = self.on_grid(fit)
        path = data.with_states(self.path(fit).x[:, :n])
        curved = Shooting(self.likelihoods, data, path, self.noise, self.process_noise, self.steps)
        moved = curved.fit(fit._replace(rows=curved.grid.rows))
        if moved.misfit == np.inf:
            return self
        shifts = (moved.states - fit.states)[self.grid.where][:, :n]
        squares = (self.observations.precision * shifts**2).sum(axis=0)
        squares *= np.resize([not likelihood.stated for likelihood in self.likelihoods], n)
        other = copy.copy(self)
        other.observations = self.observations.with_higher_floor(squares)
        return other

    def fit(
        self,
        start: Fit,
        iterations: int = 20,
        rounds: int = 1,
        hopeless: float = np.inf,
        tolerance: float = 0.1,
    ) -> Fit:
        start = self.on_grid(start)
        if start.model.doses:
            start = empty_starts.with_resting_starts(self, start, self._unsure_starts)
        fit = self._with_best_spreads(start, iterations, rounds, hopeless, tolerance)
        if fit.model.doses and fit.misfit < np.inf:
            is_negative = empty_starts.negative_starts(self, fit, self._unsure_starts)
            if is_negative.any():
                start = empty_starts.emptied(fit, is_negative)._replace(misfit=np.inf)
                fit = self._with_best_spreads(start, iterations, rounds, hopeless, tolerance)
        if fit.misfit < np.inf and self.has_hidden_states(fit):
            return scales.normalised(fit, self.symmetries(fit))
        return fit

    def fit_states(self, start: Fit, iterations: int = 20, tolerance: float = 0.1) -> Fit:
        """The path and the effects of each run, with all constants and the population as they are."""
        start = self.on_grid(start)
        dynamics = start.population.dynamics(start.model, start.solution, fixed=True)[0]
        sweep = sweep_for(self, dynamics, len(start.model.equations))
        arranged = self.arranged(start)
        descent = sweep.descend(sweep.constants, arranged, FREE, iterations, np.inf, tolerance)
        if not np.isfinite(descent.errors).all():
            return start._replace(misfit=np.inf)
        fit = self._scored(
            start, descent.states, descent.errors, descent.log_determinant - arranged.log_weights
        )
        return self._unless_growth_is_hidden(fit)

    @cached_property
    def _unsure_starts(self) -> Array:
        return empty_starts.unsure_starts(self.data)

    def _with_best_spreads(
        self, fit: Fit, iterations: int, rounds: int, hopeless: float, tolerance: float
    ) -> Fit:
        """Descents that alternate with new estimates of the population, for at most so many `rounds`."""
        dynamics, slots = fit.dynamics
        sweep = sweep_for(self, dynamics, len(fit.model.equations))
        freedom = self._freedom(fit, sweep, slots)
        hopeless_error = self._error_for_misfit(fit, hopeless)
        if fit.population.is_flat or not effects.estimable_spreads(self, fit).any():
            rounds = 1

        best = fit._replace(misfit=np.inf)
        for rounds_left in reversed(range(rounds)):
            arranged = self.arranged(fit)
            unknowns = fit.unknowns
            descent = sweep.descend(unknowns[slots], arranged, freedom, iterations, hopeless_error, tolerance)
            if not np.isfinite(descent.errors).all():
                break
            hopeless_error = np.inf
            unknowns[slots] = descent.constants
            integrated = descent.log_determinant - arranged.log_weights
            fit = self._scored(fit.with_unknowns(unknowns), descent.states, descent.errors, integrated)

            has_overshot = fit.misfit > best.misfit + _OVERSHOOT
            if fit.misfit <= best.misfit:
                best = fit
            if not rounds_left or fit.misfit > hopeless + _GAIN_PER_RUN * len(self.data):
                break
            if has_overshot:
                # Spreads that compete for the same differences may overshoot together.
                fit = effects.halfway(best, fit)
                continue
            best = fit
            fit, gain = self._with_new_spreads(
                fit, sweep, arranged._replace(starts=descent.starts), descent.constants
            )
            if gain < min(_SETTLED_SPREADS, 2 * tolerance):
                break
        return self._unless_growth_is_hidden(best)

    def _error_for_misfit(self, fit: Fit, misfit: float) -> float:
        """Return the squared error that would give that `misfit`, or infinity if the `fit` has none to go by."""
        if not np.isfinite(fit.misfit):
            return np.inf
        log_ratio = 2 * (misfit - fit.misfit) / self.count
        return float(fit.deviances.sum() * np.exp(min(log_ratio, 50)))

    def _with_new_spreads(
        self, fit: Fit, sweep: Sweep, arranged: Arrangement, constants: Array
    ) -> tuple[Fit, float]:
        """Return a fit with its population estimated anew, and the nats that this is expected to gain."""
        swept = sweep(constants, arranged.starts)
        band = eliminated(arranged.segments, arranged.prior, arranged.starts, *swept)[0]
        return effects.with_new_spreads(self, fit, arranged, band)

    def _unless_growth_is_hidden(self, fit: Fit) -> Fit:
        """Implicit steps can damp a mode that in truth explodes, and such a fit is no solution of its model."""
        if not self.steps.implicit or fit.misfit == np.inf:
            return fit
        if hides_growth(fit.dynamics[0].rates, self.path(fit), self.steps.counts):
            return fit._replace(misfit=np.inf)
        return fit

    def _freedom(self, fit: Fit, sweep: Sweep, slots: Array) -> Freedom:
        if not len(slots) or (fit.model.is_unconstrained and self.is_plain(fit.model)):
            return FREE
        limits = np.full((len(fit.unknowns), 2), (-np.inf, np.inf))
        bounds = fit.model.limits(fit.fillings)
        limits[: len(bounds)] = bounds
        return Freedom.of(sweep.programs.rates, slots, self.directions(fit), limits)

    def _scored(self, fit: Fit, states: Array, errors: Array, integrated: float) -> Fit:
        """`errors` holds the squared error of each state and effect, and `integrated` is Laplace's term."""
        observations = self.observations
        n_columns = self.data.n_states
        count = self.count

        # The gaps of a velocity count for its state. All states share those of hidden states and effects.
        squares = (errors[:n_columns] + observations.floor).reshape(-1, self.data.n_measured).sum(axis=0)
        deviances = squares + errors[n_columns:].sum() * self.counts / count

        misfit = integrated - self.log_weights
        level = 0.0
        for i, own_count in enumerate(self.counts.tolist()):
            own_misfit, deviances[i] = observations.misfit(i, states, deviances[i])
            misfit += own_misfit
            level += self.likelihoods[i].dispersion(deviances[i], max(own_count, 1)) * own_count / count
        return fit._replace(
            states=states,
            deviances=deviances,
            unexplained=deviances / observations.total_squares,
            level=max(float(level), 1e-12),
            misfit=np.inf if np.isnan(misfit) else float(misfit),
        )

    def symmetries(self, fit: Fit) -> Symmetries:
        key = fit.model.key, forms_of(fit.parts)
        if key not in self._symmetries:
            self._symmetries[key] = scales.symmetries_of(fit)
        return self._symmetries[key]

    def directions(self, fit: Fit) -> Array:
        """Those of the model, and one for each constant of a found start formula. The arbitrary scales are held."""
        tied = fit.model.directions(fit.fillings)
        n_further = sum(formula.n_constants for formula in fit.population.start_formulas)
        if not n_further and not self.has_hidden_states(fit):
            return tied
        n_unknowns, n_directions = tied.shape
        directions = np.eye(n_unknowns + n_further, n_directions + n_further, n_directions - n_unknowns)
        directions[:n_unknowns, :n_directions] = tied
        held = scales.held_unknowns(fit, self.symmetries(fit))
        return np.asarray(directions[:, ~directions[held].any(axis=0)])

    def has_one_optimum(self, fit: Fit) -> bool:
        is_linear_in_unknowns = fit.model.is_separable and not any(map(has_inner_constants, fit.fillings))
        return is_linear_in_unknowns and fit.population.is_flat

    def work(self, fit: Fit) -> float:
        """Steps times sensitivities."""
        n = len(fit.model.equations) + len(fit.population.spreads)
        steps = self.segments.sizes.size * (_IMPLICIT_WORK if self.steps.implicit else 1)
        return float(steps * n * (n + len(fit.population.loadings)))

    def is_stable(self, fit: Fit) -> bool:
        return self.steps.are_stable(fit.dynamics[0].rates, self.path(fit))

    def linearised(self, fit: Fit) -> Linearised:
        fit = self.on_grid(fit)
        dynamics, slots = fit.dynamics
        arranged = self.arranged(fit)
        sweep = sweep_for(self, dynamics, len(fit.model.equations))
        states, sensitivities = sweep(sweep.constants, arranged.starts)
        return Linearised(arranged, states, sensitivities, np.eye(len(fit.unknowns))[slots])

    def normal_equations(self, fit: Fit) -> Array:
        return self.linearised(fit).normal()

    def smoothness(self, fit: Fit) -> Array:
        observations = self.observations
        gains = []
        for i, runs in enumerate(observations.residuals(fit.states)):
            least_variance = STATE_RESOLUTION**2 * np.mean(
                1 / observations.variances[observations.seen[:, i], i]
            )
            gains.append(smoothness_gain(runs, least_variance))
        return np.array(gains)

    def variance_left(self, fit: Fit) -> float:
        """The share of a state's variance that the fit leaves, on average."""
        values = self.data.measured
        squares = np.nanmean((values - self.path(fit).measured) ** 2, axis=0)
        return float(np.mean(squares / (np.nanvar(values, axis=0) + 1e-6)))

    def effective_share(self, fit: Fit) -> float:
        path = self.data.with_states(self.path(fit).x[:, : self.data.n_states])
        noise = Noise(fit.level * self.noise.additive, fit.level * self.noise.relative)
        return independent_share(self.data, path, noise, self.guess)
