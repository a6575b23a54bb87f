"""What hidden states and constants that differ by run add to the price of a system."""

import math

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import Expr, factors_of, split, terms_of, variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.shooting import Shooting
from skodesr._model.model import Model
from skodesr._search.settings import Settings
from skodesr._search.systems.settings import Latent


def start_price(body: Expr, prices: Latent) -> float:
    """Return the price of one term in the start formula of a hidden state."""
    return prices.start_term + prices.start_variable * len(variables_of(body))


def _hidden_states(model: Model) -> set[int]:
    return set(range(len(model.likelihoods), len(model.equations))) - set(model.velocities)


def bends(model: Model, filling: Expr) -> int:
    """Count the different functions and powers of hidden states in a filling. A change of variable can buy any."""
    hidden = _hidden_states(model)
    if not hidden:
        return 0
    curves = (factor for term in terms_of(filling) for factor in factors_of(term) if factor.args)
    return len({curve.form for curve in curves if variables_of(curve) & hidden})


def latent_price(problem: Shooting, fit: Fit, settings: Settings) -> float:
    """Return the price of a form's effects, hidden states and found start formulas."""
    model = fit.model
    population = fit.population
    prices = settings.latent
    total = 0.0
    if len(population.spreads):
        total += prices.effect * len(population.spreads)
        total += prices.further_loading * (np.count_nonzero(population.loadings) + population.additive.sum())
    if not problem.has_hidden_states(fit):
        return total

    if not model.label.name:
        # The catalogue's weights already allow for the hidden states of a standard model.
        total += prices.hidden * (len(model.equations) - problem.data.n_states)
    for formula in population.start_formulas:
        total += sum(start_price(split(term)[1], prices) for term in terms_of(formula))
    total += prices.bent * sum(bends(model, filling) for filling in fit.fillings)
    # A constant that only fixes the scale of a hidden state is free.
    constant_price = 0.5 * math.log(max(problem.count, settings.prices.least_observations))
    return float(total - constant_price * problem.symmetries(fit).count)


def has_idle_state(fit: Fit) -> bool:
    """Say whether a searched hidden state acts on no measured column, or is a mere constant or a clock."""
    system = fit.system
    reached = set(range(len(fit.model.likelihoods)))
    for _ in system[len(reached) :]:
        reached |= {k for i in reached if i < len(system) for k in variables_of(system[i])}
    searched = _hidden_states(fit.model) & {hole.equation for hole in fit.model.holes}
    return any(i not in reached or not variables_of(system[i]) for i in searched)


def path_points(problem: Shooting, fit: Fit, most: int = 41) -> Array:
    """Return the states and the inputs at some evenly spread points of a fit, as `(variables, points)`."""
    data = problem.data
    states = problem.path(fit).x[:, : len(fit.model.equations)]
    points = np.vstack([states.T, data.u.T])[:, data.gaps > 0]
    count = points.shape[1]
    return points[:, np.linspace(0, count - 1, min(count, most)).astype(int)]
