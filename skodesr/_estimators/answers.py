"""An `Answer`: one candidate model with its constants, their uncertainty, and what its residuals say of it.

answer_tables.py shows an answer to users, and answer_storage.py gives its stored form. The names of the fields of
`Findings` and `Starts` are keys of that form, so they must never change.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import System, constant, parameter
from skodesr._fitting.further_terms import parametrised
from skodesr._fitting.rests import RestingStarts
from skodesr._fitting.uncertainty import draws, root_of
from skodesr._inference.regions import Region
from skodesr._inference.traces import Optimum
from skodesr._model.assembly import write_out
from skodesr._model.dynamics import Dynamics
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population

# A model whose R² is within this of 1 meets its data exactly, and has no noise to speak of.
_EXACT = 1e-9
_RESTING_TOLERANCE = 1e-9


class Adequacy(StrEnum):
    """What the residuals say of a model."""

    NOISE = "noise"  # They are the stated or fitted noise.
    WEAK = "weak"  # They look like noise, but the model explains too little to be sure of that.
    PATTERN = "pattern"  # Neighbouring residuals are correlated.
    EXCESS = "excess"  # They are larger than a known sigma allows.
    STRETCHES = "stretches"  # The model follows only short stretches of its runs.
    NO_LAW = "no law"  # Every short law left a pattern, so this is an approximation.
    LOST = "lost"  # The model does not follow the data.
    TOO_FEW = "too few"  # There are too few to tell.


class Doubt(StrEnum):
    """Further reasons why an answer is ambiguous. These texts are stored, and verdicts.py knows a doubt by its text."""

    UNSETTLED = "independent starts have not agreed on this optimum, so a better one may exist"
    BENT_HIDDEN_STATE = "a curve in a hidden state can be traded for others by a change of variable"
    SPOILED_FORECASTS = "the constants are too uncertain to forecast a run as long as these"


class Findings(NamedTuple):
    """How an answer fits. A model that was stored without some of these has their defaults."""

    explained: tuple[float, ...] = ()  # The R² of each state or target.
    residuals: tuple[float, ...] = ()  # The root mean square of each one's residuals.
    # For a table, the same for rows that are held out: in the folds of `cv` if `in_folds`, and else one at a time.
    held_out: tuple[float, ...] = ()
    in_folds: bool = False
    adequacy: str = Adequacy.NOISE.value
    column: int = 0  # The state or target that decides the adequacy.
    spare: float = np.inf  # The residual degrees of freedom.
    # Whether the noise was known, so that few degrees of freedom widen no interval.
    known_noise: bool = False
    may_widen: bool = False  # Whether the noise was left to the data, so that it may be correlated.
    widening: float = 1.0  # The factor on each variance that allows for this correlation.
    loose: tuple[int, ...] = ()  # The unknowns that the data hardly determine.
    twin: bool = False  # Whether this is the first answer with its simple numbers set free.
    doubt: str = ""  # Any further reason why the answer is ambiguous.
    remarks: tuple[str, ...] = ()  # Notes that hold for this answer alone.
    # The variance of each measured column as a polynomial in |mean|, with the constant term first.
    noise: tuple[tuple[float, ...], ...] = ()
    likelihoods: tuple[str, ...] = ()  # The name of each measured column's likelihood.
    uneven_noise: bool = False  # Whether `noise` is only the mean of sigmas or weights that differ widely.
    outliers: tuple[int, ...] = ()  # How many values of each column were left out.
    # Whether the numbers come from segments, since the model cannot follow whole runs.
    in_segments: bool = False
    between_leaps: bool = False  # Whether the runs were cut where an input leaps.
    # Whether a system was fitted along whole runs from the outset, as its predictions then are.
    single_shooting: bool = False
    bent: bool = False  # Whether a table's bands are linearised; see bands.py.

    @property
    def freedom(self) -> float:
        """The degrees of freedom of Student's distribution for these residuals. Known noise has infinitely many."""
        return np.inf if self.known_noise else self.spare

    @property
    def holds_counts(self) -> bool:
        """Whether every measured column has the noise of counts, which their mean fixes."""
        return bool(self.likelihoods) and set(self.likelihoods) <= {"poisson", "binomial"}

    def variance(self, column: int, means: Array) -> Array:
        """Return the variance of a new value of that column at each of the means."""
        highest_power_first = self.noise[column][::-1]
        return np.asarray(np.polyval(highest_power_first, np.abs(means)))


class Starts(NamedTuple):
    """How a system's starts are fitted. Each array has an entry for each state."""

    spreads: (
        Array  # The spread between runs: 0 for one start in all, and infinite where each run has its own.
    )
    fitted: Array  # Whether the typical start is fitted.
    lowest: Array  # The lower bound of the start.
    # For each measured state of a study with doses: the size up to which a value before the first dose counts as 0.
    detection_limits: Array = np.zeros(0)


class Answer(NamedTuple):
    """One row of `candidates_`, in the user's units.

    The search gives a *draft*: a model with its values, cost and kind of noise. The last step adds all the rest.
    The *unknowns* are the model's named constants, and then the discovered ones. An *owner* is a run or a group.
    """

    model: Model
    solution: Solution
    covariance: Array  # That of the unknowns, in the directions that the data determine.
    errors: Array  # The standard errors of the unknowns.
    cost: float
    source: str  # "given", "standard", or the part of the search that proposed it.
    score: float = np.nan  # R².
    chi_square: tuple[float, int] | None = None  # Its value and degrees of freedom, where sigma is known.
    findings: Findings = Findings()
    # Present if runs have hidden states, doses, or constants of their own.
    population: Population | None = None
    runs: Array = np.zeros((0, 0))  # Each run's fitted start and then its effects, or each group's effects.
    starts: Starts | None = None
    owners: tuple[int, ...] = ()  # The rows of `runs` that took part in the fit.
    own_constants: tuple[int, ...] = ()  # The unknowns of which each owner has an estimate of its own.
    own_covariances: Array = np.zeros((0, 0, 0))  # The covariance of each owner's unknowns.
    own_links: Array = np.zeros((0, 0, 0))  # The covariance between those and the typical unknowns.
    # The directions in which the unknowns may move, as (unknowns, directions). It is empty if all are free.
    ties: Array = np.zeros((0, 0))
    # The directions that only rescale a hidden state, as (unknowns, scales).
    arbitrary: Array = np.zeros((0, 0))
    # The shape of the likelihood, over the constants that final/parameters.py reports.
    optima: tuple[Optimum, ...] = ()
    # The root of a covariance in the directions that the data do not determine.
    unresolved: Array = np.zeros((0, 0))
    log_likelihood: float = np.nan
    aic: float = np.nan
    probability: float = 1.0  # It is NaN for an approximation.
    # The share of a band's draws that come from this form, and the share in which it stands in for untried ones.
    own_share: float = 1.0
    stand_in_share: float = 0.0
    sizes: Array = np.zeros(0)  # The usual size of each variable of a system. A table has none.
    next_run: Mapping[str, Array] = {}  # The fields of a system's `Experiment`.

    @classmethod
    def draft(cls, model: Model, solution: Solution, cost: float, source: str) -> "Answer":
        """Return an answer whose errors and findings are not yet known."""
        count = len(solution.unknowns)
        return cls(model, solution, np.zeros((count, count)), np.zeros(count), cost, source)

    def found(self, **findings: Any) -> "Answer":
        """Return the answer with those fields of its findings replaced."""
        return self._replace(findings=self.findings._replace(**findings))

    def with_remark(self, remark: str) -> "Answer":
        return self.found(remarks=(*self.findings.remarks, remark))

    def with_unknowns(self, unknowns: Array) -> "Answer":
        return self._replace(solution=self.solution.with_unknowns(unknowns))

    @property
    def leaves_residuals(self) -> bool:
        """Whether the model misses its data by more than rounding."""
        return self.score < 1 - _EXACT

    # The equations.

    @property
    def system(self) -> System:
        """Every equation of the model, with numbers only."""
        numbers = [constant(value) for value in self.solution.constants]
        return self.model.written_out(self.solution.fillings, numbers)

    @property
    def is_written(self) -> bool:
        """Whether the user or the catalogue wrote down any of the equations."""
        return any(text is not None for text in self.model.label.texts)

    @property
    def written(self) -> System:
        """The equations with their named constants as symbols if somebody wrote them down, and else `system`."""
        if not self.is_written:
            return self.system
        symbols = [parameter(k) for k in range(len(self.model.constants))]
        return self.model.written_out(self.solution.fillings, symbols)

    @property
    def parametrised(self) -> Model:
        """The model with its holes filled, and with every unknown as a named constant."""
        return parametrised(self.model, self.solution)

    @property
    def dynamics(self) -> Dynamics:
        return self.model.dynamics(self.solution)

    def with_rests(self, start: Array, inputs: Array) -> Array:
        """Return a start with the value of each state that begins at rest, under those inputs."""
        if not self.model.rests:
            return start
        resting_starts = RestingStarts(self.parametrised, self.sizes, _RESTING_TOLERANCE, len(inputs))
        return resting_starts(self.solution.unknowns[:, None], start[:, None], inputs)[:, 0]

    def deviations(self, means: Array, inputs: Array) -> Array:
        """Return σ where a formula gives it, and else NaN. `means` are `(rows, columns)`, and `inputs` likewise."""
        sigma = np.full(means.shape, np.nan)
        values = [constant(value) for value in self.solution.constants]
        for column, formula in self.model.sigmas.items():
            points = np.vstack([means[:, column], inputs.T])
            sigma[:, column] = evaluate([write_out(formula, (), values)], points)[0]
        return np.maximum(sigma, 0.0)

    @property
    def lags(self) -> dict[int, float]:
        """The time by which each late input acts late, by its place among the inputs."""
        return {k: lag.value for k, lag in self.dynamics.lags.items()}

    # The unknowns and their uncertainty.

    @property
    def n_unknowns(self) -> int:
        return len(self.errors)

    @property
    def constant_names(self) -> list[str]:
        """The names of the named constants."""
        return [named.name for named in self.model.constants]

    def names(self, taken: Sequence[str]) -> list[str]:
        """Return the name of each unknown.

        A discovered one is c0, c1, ... by its row, with underscores after it if that name is `taken`.
        """
        names = self.constant_names
        function_names = [hole.name for hole in self.model.holes]
        used = {*taken, *names, *function_names}
        for row in range(len(names), self.n_unknowns):
            name = f"c{row}"
            while name in used:
                name += "_"
            names.append(name)
        return names

    @property
    def first_guesses(self) -> Array:
        """The first guess of each named constant, or NaN where it has none."""
        guesses = np.full(len(self.model.constants), np.nan)
        for k, named in enumerate(self.model.constants):
            if named.guess is not None:
                guesses[k] = named.guess
        return guesses

    @property
    def limits(self) -> Array:
        """The bounds of the unknowns, as `(unknowns, 2)`."""
        limits = _unbounded(self.n_unknowns)
        for k, named in enumerate(self.model.constants):
            limits[k] = named.low, named.high
        return limits

    @property
    def region(self) -> Region:
        """The confidence region of the unknowns, then of any starts, and then of each owner's own constants.

        An answer without optima of its own is taken to be linear in its unknowns.
        """
        optima = self.optima
        if not optima:
            optima = (Optimum(0.0, self.solution.unknowns, root_of(self.covariance)),)
        count = len(optima[0].values)

        own_limits = np.tile(self.limits[list(self.own_constants)], (len(self.owners), 1))
        n_starts = count - self.n_unknowns - len(own_limits)
        limits = np.vstack([self.limits, _unbounded(n_starts), own_limits])
        unresolved = self.unresolved
        if not unresolved.size:
            unresolved = np.zeros((count, 0))
        return Region(optima, unresolved, limits, logged=np.zeros(count, bool))

    def drawn_unknowns(self, bounded: bool = True) -> Array:
        """Return rows of unknowns drawn from their distribution, clipped to their bounds if `bounded`."""
        rows = draws(self.solution.unknowns, self.covariance, self.findings.freedom)
        if bounded:
            for k, named in enumerate(self.model.constants):
                rows[:, k] = np.clip(rows[:, k], named.low, named.high)
        return rows

    # What differs between runs or groups.

    @property
    def varies(self) -> Array:
        """Whether each unknown differs between owners."""
        if self.population is None:
            return np.zeros(self.n_unknowns, bool)
        return np.asarray(self.population.loadings.any(axis=1))

    @property
    def effects(self) -> Array:
        """The effects of each owner, which are the last columns of `runs`."""
        n_effects = 0 if self.population is None else len(self.population.spreads)
        return self.runs[:, self.runs.shape[1] - n_effects :]

    @property
    def spreads(self) -> Array:
        """The standard deviation of each unknown between owners."""
        if self.population is None or not len(self.population.spreads):
            return np.zeros(self.n_unknowns)
        variances = self.population.spreads**2
        drawn_effects = draws(np.zeros(len(variances)), np.diag(variances))
        spreads = self.own_values(drawn_effects).std(axis=0) * self.varies

        # Own constants follow no distribution, so theirs is the sample's standard deviation.
        own = list(self.own_constants)
        if own:
            fitted = self.own_values(self.effects[list(self.owners)])
            spreads[own] = fitted[:, own].std(axis=0, ddof=1)
        return np.asarray(spreads)

    def own_values(self, effects: Array) -> Array:
        """Return the unknowns of owners with those `effects`, as `(owners, unknowns)`."""
        if self.population is None:
            return np.tile(self.solution.unknowns, (len(effects), 1))
        return self.population.own_values(self.model, self.solution.unknowns, effects)

    @property
    def own_errors(self) -> Array:
        """The standard errors of each owner's unknowns. A model that was stored without them has an empty array."""
        variances = self.own_covariances.diagonal(axis1=1, axis2=2)
        return np.sqrt(np.abs(variances))

    def own_table(self, names: Sequence[str]) -> dict[str, Array]:
        """Return a column for each constant that differs between owners, and then one for its standard errors."""
        values = self.own_values(self.effects)
        errors = self.own_errors
        if not errors.size:
            errors = np.full(values.shape, np.nan)
        errors = np.where(np.isinf(self.errors), np.inf, errors)

        varying = np.flatnonzero(self.varies).tolist()
        table = {names[k]: values[:, k] for k in varying}
        for k in varying:
            table.setdefault(f"{names[k]}_std_error", errors[:, k])
        return table

    def own_dynamics(self, effects: Array) -> Dynamics:
        """Return the dynamics of one run with those `effects`."""
        (unknowns,) = self.own_values(effects[None])
        return self.with_unknowns(unknowns).dynamics

    def of_group(self, group: int) -> "Answer":
        """Return the answer with that group's constants and their covariance. A new group, -1, has the typical ones."""
        if self.population is None or group < 0:
            return self
        unknowns = self.solution.unknowns + self.population.loadings @ self.runs[group]
        return self.with_unknowns(unknowns)._replace(covariance=self.own_covariances[group])

    def widened(self, factor: float) -> "Answer":
        """Return the answer with all its standard errors multiplied, for the draws of a band."""
        return self._replace(
            covariance=factor**2 * self.covariance, own_covariances=factor**2 * self.own_covariances
        ).found(bent=True)

    def with_scatter(self) -> "Answer":
        """Return the answer for a new group, whose own constants scatter around the typical ones."""
        if self.population is None:
            return self
        root = self.population.loadings * self.population.spreads
        return self._replace(covariance=self.covariance + root @ root.T)


def _unbounded(count: int) -> Array:
    return np.full((count, 2), (-np.inf, np.inf))
