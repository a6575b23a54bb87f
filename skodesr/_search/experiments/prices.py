"""What a population adds to the prior of a system: its hidden states, effects and start_formulas, and what they do."""

import math
from itertools import product

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import COS, SIN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, System, factors_of, split, terms_of, variables_of, walk
from skodesr._fitting.fit import Fit
from skodesr._fitting.shooting import Shooting
from skodesr._model.model import Model
from skodesr._search.experiments.terms import Roles
from skodesr._search.settings import Experiments, Settings


def start_price(body: Expr, prices: Experiments) -> float:
    return prices.formula + prices.start_variable * len(variables_of(body))


def bends(model: Model, filling: Expr) -> int:
    """How many different functions and powers of hidden states it holds. A change of variable can buy any of them."""
    hidden = {*range(len(model.likelihoods), len(model.equations))} - {*model.velocities}
    factors = (factor for term in terms_of(filling) for factor in factors_of(term) if hidden and factor.args)
    return len({factor.form for factor in factors if variables_of(factor) & hidden})


def choices(shooting: Shooting, fit: Fit, settings: Settings) -> float:
    """Of the form alone. A constant that only fixes a scale is free. The catalogue has priced its own hidden states."""
    model, population, prices = fit.model, fit.population, settings.experiments
    terms = [term for formula in population.start_formulas for term in terms_of(formula)]
    constant = 0.5 * math.log(max(shooting.count, settings.prices.least_observations))
    return float(
        prices.hidden * (len(model.equations) - len(model.likelihoods)) * (not model.label.name)
        + prices.effect * len(population.spreads)
        + prices.further_loading * (np.count_nonzero(population.loadings) + population.additive.sum())
        + sum(start_price(split(term)[1], prices) for term in terms)
        + prices.bent * sum(bends(model, filling) for filling in fit.fillings)
        - constant * shooting.symmetries(fit).count
    )


def is_linear(fit: Fit) -> bool:
    """Whether each term is in proportion to one state, or to an input."""
    states = set(range(len(fit.model.equations)))
    for term in (t for rate in fit.rates for t in terms_of(rate)):
        moving = [factor for factor in factors_of(term) if variables_of(factor) & states]
        if len(moving) > 1 or not variables_of(term) or any(factor.args for factor in moving):
            return False
    return True


def path_points(shooting: Shooting, fit: Fit, most: int = 41) -> Array:
    """Some states and inputs along the fit, `(variables, points)`."""
    data, path = shooting.data, shooting.path(fit)
    points = np.vstack([path.x[:, : len(fit.model.equations)].T, data.u.T])[:, data.gaps > 0]
    return points[:, np.linspace(0, points.shape[1] - 1, min(points.shape[1], most)).astype(int)]


def _own_rates(system: System, points: Array, factor: float) -> Array:
    """Each state's rate, with that state alone multiplied by a factor."""
    n = len(system)
    moved = np.repeat(points[:, None], n, axis=1)
    moved[np.arange(n), np.arange(n)] *= factor
    return evaluate(system, moved.reshape(len(points), -1)).reshape(n, n, -1)[np.arange(n), np.arange(n)]


def losses_of(fit: Fit, points: Array) -> Array:
    """The rate constant with which each state removes itself."""
    system = fit.rates
    x, removed = points[: len(system)], _own_rates(system, points, 0.0) - evaluate(system, points)
    return np.asarray((removed * x).sum(axis=1) / ((x**2).sum(axis=1) + 1e-300))


def slow_links(fit: Fit, points: Array, roles: Roles) -> list[tuple[int, int]]:
    """Each hidden state that empties more slowly than a measured one that it feeds, with that one."""
    system, losses = fit.rates, losses_of(fit, points)
    pairs = product(sorted({*roles.unmeasured} - {*fit.model.velocities}), roles.measured)
    return [(h, i) for h, i in pairs if h in variables_of(system[i]) and 0 < losses[h] < losses[i]]


def implausibility(
    shooting: Shooting, fit: Fit, roles: Roles, settings: Settings, searching: bool
) -> dict[str, float]:
    """What a scientist would not write. A standard model has been written, so only its population counts."""
    prices = settings.experiments
    model, data, points = fit.model, shooting.data, path_points(shooting, fit)
    system, n, m = fit.rates, len(model.equations), data.n_measured
    hidden = [i for i in roles.unmeasured if i not in model.velocities]
    scattered = fit.population.scatter[m:] > 0.02 * np.abs(points[m:n]).mean(axis=1)
    found = {"scattered hidden start": prices.effect * scattered.sum()}
    found["slow hidden state"] = prices.slow_hidden * len(slow_links(fit, points, roles)) if hidden else 0.0
    if not model.holes and (model.label.name or not searching):
        return found
    if model.holes and _idle(fit.system, m, hidden):
        return {"idle hidden state": math.inf}

    amounts = (
        np.append(data.never_negative, [data.never_negative.all() and i in hidden for i in range(m, n)]) > 0
    )
    usual, (empty, more, far) = evaluate(system, points), (_own_rates(system, points, k) for k in (0, 1.1, 5))
    sizes = np.abs(usual).mean(axis=1, keepdims=True)
    found["draining"] = settings.prices.from_nothing * np.sum(
        ((empty < -0.02 * sizes).mean(axis=1) > 0.2) & amounts
    )
    found["negative hidden state"] = prices.negative * sum(
        amounts[i] and points[i].min() < -0.1 * points[i].max() for i in hidden
    )
    alone = np.array([variables_of(rate) & {*roles.states} == {i} for i, rate in enumerate(system)])
    endless = (
        alone
        & ((more < usual) & (usual > 0)).any(axis=1)
        & (far > 0)[np.arange(n), points[:n].argmax(axis=1)]
    )
    found["endless growth"] = 2 * prices.unfounded * np.sum(endless & amounts)
    waves = (node for filling in fit.solution.fillings for node in walk(filling) if node.op in (SIN, COS))
    found["wave of an amount"] = prices.unfounded * sum(
        all(i < n and amounts[i] for i in variables_of(wave)) for wave in waves
    )
    # A state that was empty and then rose has a source.
    firsts, peaks = data.bounds[:-1], np.fmax.reduceat(data.measured, data.bounds[:-1])
    rose = ((data.measured[firsts] == 0) & (peaks > 0.3)).mean(axis=0) > 0.3
    found["no source"] = 2 * prices.unfounded * np.sum(rose & (np.abs(empty) <= 0.05 * sizes).all(axis=1)[:m])
    # No fit is good enough to make a drug from nothing, so that price grows with the data.
    drugs = _unfounded_drugs(shooting, fit, roles, points)
    found["drug without a dose"] = drugs * (prices.unfounded + prices.unfounded_per_point * shooting.count)
    return found


def _unfounded_drugs(shooting: Shooting, fit: Fit, roles: Roles, points: Array) -> int:
    """The states that are empty before a dose or an infusion but arise without one, and doses that go nowhere."""
    if not roles.doses and not roles.supplies:
        return 0
    system, data = fit.rates, shooting.data
    starts = np.abs(shooting.path(fit).x[data.bounds[:-1]]).mean(axis=0)
    drug = [i for i in roles.states if starts[i] < 0.05 * np.abs(points[i]).mean() or i in roles.drugs]
    emptied = points.copy()
    emptied[[*drug, *roles.supplies]] = 0.0
    sizes = np.abs(evaluate(system, points)).mean(axis=1, keepdims=True)
    arising = ~(np.abs(evaluate(system, emptied)) <= 1e-3 * sizes).all(axis=1)
    return int(arising[drug].sum()) + len({*roles.doses} - {i for rate in system for i in variables_of(rate)})


def _idle(system: System, n_measured: int, hidden: list[int]) -> bool:
    """Whether some hidden state acts on no measured one, or is a mere constant or a clock."""
    reached = set(range(n_measured))
    for _ in system[n_measured:]:
        reached |= {k for i in reached if i < len(system) for k in variables_of(system[i])}
    return any(i not in reached or not variables_of(system[i]) for i in hidden)
