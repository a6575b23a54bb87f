"""What runs have in common: the distribution of their starts, and of the constants that differ between them.

Hidden states and effects are further states of shooting.py's problem, so the normal equations stay banded, and the
work is linear in the runs. Their distributions are priors on each run's first node: one more residual, (offset -
centre) / scatter or η / spread. Laplace's term then integrates them out, which gives the marginal likelihood as in
FOCE. Fits alternate with new estimates of the spreads (Lindstrom and Bates 1990, Biometrics 46).
"""

import numpy as np
from scipy.linalg.lapack import dtbtrs

from skodesr._compiled import Array
from skodesr._expressions.tree import ZERO, constant
from skodesr._fitting.empty_starts import NEARLY_EMPTY, starts_empty, unseen_drugs
from skodesr._fitting.fit import Fit
from skodesr._fitting.segmented import Arrangement, SegmentedRuns
from skodesr._fitting.variation import Estimates
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population

_FIRST_SPREAD = 0.3
_LEAST_FIRST_SCATTER = 0.02
_WIDEST_EFFECT = 1.5
_WIDEST_START = 10.0


def pooled_start(runs: SegmentedRuns, model: Model, solution: Solution) -> Fit:
    """A start on the guessed path, whose runs draw their starts from one distribution. A hidden state begins at 1."""
    data = runs.data
    n = len(model.equations)
    m = data.n_measured
    population = Population.alike(model, solution, scatter=1.0)
    is_free = population.scatter > 0
    is_empty = unseen_drugs(data)
    first_values = runs.grid.guess[0][:m, runs.firsts].mean(axis=1)
    population.centres[:m] += np.where(is_free[:m] & ~is_empty, first_values, 0.0)
    population.scatter[:m][is_empty] *= NEARLY_EMPTY

    # An unmeasured state has a typical start of its own, unless it is a velocity or is sought beside a dose.
    unmeasured = [i for i in range(m, n) if is_free[i] and i not in model.velocities]
    levelled = [i for i in unmeasured if not (model.doses and model.is_whole(i))]
    formulas = [constant(1.0) if i in levelled else ZERO for i in range(n)]

    states = _first_states(runs, model)
    for i in range(n):
        if not is_free[i] or i >= data.n_states:
            states[0, i, runs.firsts] = population.centres[i] + (i in levelled)
    fit = Fit(model, solution, population, states, runs.grid.rows).with_parts((*solution.fillings, *formulas))
    return with_named_effects(fit) if len(data) > 1 else fit


def pooled(fit: Fit) -> Fit:
    """Return a fit whose runs draw their starts from one distribution, with a first guess of that from its states."""
    if not fit.population.is_flat:
        return fit
    # Within a run, each segment begins at the row at which the one before it ends.
    is_first = np.append(True, fit.rows[0, 1:] > fit.rows[-1, :-1] + 0.5)
    starts = fit.states[0][:, is_first]
    is_free = fit.population.scatter > 0
    centres = np.where(is_free, starts.mean(axis=1), fit.population.centres)
    scatter = np.maximum(starts.std(axis=1), _LEAST_FIRST_SCATTER) if is_first.sum() > 2 else 1.0
    population = fit.population._replace(
        centres=centres, scatter=np.where(is_free, scatter, 0.0), is_flat=False
    )
    return fit._replace(population=population)


def _first_states(runs: SegmentedRuns, model: Model) -> Array:
    """A hidden state that is a velocity begins as the slope of its state, and any other at 1."""
    guess = runs.grid.guess
    nodes, n_columns, lanes = guess.shape
    states = np.ones((nodes, len(model.equations), lanes))
    states[:, :n_columns] = guess
    lengths = runs.grid.sizes.sum(axis=0)
    for k, (i, factor) in model.velocities.items():
        if k >= n_columns:
            states[:, k] = (guess[-1, i] - guess[0, i]) / (factor * lengths + 1e-6)
    return states


def with_named_effects(fit: Fit) -> Fit:
    """With an effect on each constant that the user has said to differ by run."""
    for k, named in enumerate(fit.model.constants):
        if named.per_run:
            fit = fit.with_effect(np.eye(len(fit.unknowns))[k], _FIRST_SPREAD)
    return fit


def _posterior_precisions(band: Array, firsts: Array, width: int) -> Array:
    """Of each state and effect at each run's first node, from the banded Cholesky factor of all starts."""
    factor = band.T[::-1].copy()
    factor[-1] = 1 / factor[-1]
    units = np.zeros((len(band), width))
    units[(firsts[:, None] * width + np.arange(width)), np.arange(width)] = 1.0
    # Over the rows of one run, the inner products of these columns are the covariance of its first node.
    roots = dtbtrs(factor, units, uplo="U", trans="T")[0]
    return np.asarray(1 / np.add.reduceat(roots**2, firsts * width).T)


def _spread_limits(runs: SegmentedRuns, fit: Fit, is_centred: Array) -> Array:
    """The widest that the scatter of each start, and then the spread of each effect, may become."""
    n = len(fit.model.equations)
    m = runs.data.n_measured
    widest = np.full(len(is_centred), _WIDEST_START)
    widest[n:] = _WIDEST_EFFECT
    widest[:m][starts_empty(fit, m)] = NEARLY_EMPTY
    if fit.model.doses:
        # A hidden state without a typical start of its own waits for a dose.
        waiting = [i for i in range(m, n) if not is_centred[i] and i not in fit.model.velocities]
        widest[waiting] = NEARLY_EMPTY
    return widest


def with_new_spreads(runs: SegmentedRuns, fit: Fit, arranged: Arrangement, band: Array) -> tuple[Fit, float]:
    """The fit with the likeliest centres and spreads, and the nats that those promise to gain.

    `arranged` holds the fitted starts, and `band` the Cholesky factor of their precision.
    """
    population = fit.population
    n = len(population.centres)
    m = runs.data.n_measured
    width = fit.states.shape[1]

    # Dividing the posterior of a run's first node by its prior leaves what that run alone says.
    posterior = _posterior_precisions(band, runs.firsts, width)
    precisions = np.maximum(posterior - arranged.prior.weights[:, None] ** 2, 1e-7 * posterior)
    values = (arranged.starts[:, runs.firsts] - arranged.prior.centres[:, None]) * posterior / precisions

    spreads = np.append(population.scatter, population.spreads)
    is_free = estimable_spreads(runs, fit)
    if not np.isfinite(values[is_free]).all():
        return fit, 0.0
    is_centred = np.ones(width, bool)
    is_centred[:n] = [formula.form != "0" for formula in population.start_formulas]
    is_centred[:m] = ~starts_empty(fit, m)
    is_effect = np.arange(width) >= n
    estimates = Estimates(
        values[is_free], precisions[is_free] / fit.level, is_centred[is_free], is_effect[is_free]
    )
    widest = _spread_limits(runs, fit, is_centred)
    moves, spreads[is_free], gains = estimates.likeliest(spreads[is_free], widest[is_free])

    centres = population.centres.copy()
    centres[:m][is_free[:m]] += moves[: is_free[:m].sum()]
    shifts = 0.5 * len(runs.data) * ((centres - population.centres) / (spreads[:n] + 1e-9)) ** 2
    population = population._replace(centres=centres, scatter=spreads[:n], spreads=spreads[n:])
    return fit._replace(population=population), float(gains.sum() + np.minimum(shifts, 1).sum())


def estimable_spreads(runs: SegmentedRuns, fit: Fit) -> Array:
    """A mask over the starts and the effects. Two runs cannot show how measured starts scatter."""
    spreads = np.append(fit.population.scatter, fit.population.spreads)
    is_free = (spreads > 0) & (spreads < np.inf)
    is_free[: runs.data.n_measured] &= len(runs.data) > 2
    return np.asarray(is_free)


def halfway(best: Fit, other: Fit) -> Fit:
    """The `best`, with spreads between its own and those of the `other`."""
    scatter = np.sqrt(best.population.scatter * other.population.scatter)
    spreads = np.sqrt(best.population.spreads * other.population.spreads)
    return best._replace(population=best.population._replace(scatter=scatter, spreads=spreads))


def with_free_centres(fit: Fit, n_measured: int) -> tuple[Fit, Array]:
    """With the typical start of each measured state as a further unknown, since it was estimated too.

    Also returns the matrix that picks the fit's own unknowns from those.
    """
    scatter = fit.population.scatter[:n_measured]
    formulas = list(fit.population.start_formulas)
    for i in np.flatnonzero((scatter > 0) & (scatter < np.inf) & ~starts_empty(fit, n_measured)):
        formulas[i] = constant(0.0)
    wide = fit.with_parts((*fit.fillings, *formulas))
    return wide, np.eye(len(wide.unknowns))[[wide.places[place] for place in fit.places]]
