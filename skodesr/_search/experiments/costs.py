"""The cost of a fitted trial, as in evidence.py. Effects and starts are integrated out within its misfit."""

import math

import numpy as np

from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, System, factors_of, split, terms_of, variables_of
from skodesr._fitting.mixed import FIRST_ROW, MixedShooting
from skodesr._fitting.trials import Trial
from skodesr._model.model import Model
from skodesr._search.evidence import digits_price
from skodesr._search.experiments.terms import Roles
from skodesr._search.prior import ModelPrior
from skodesr._search.settings import Experiments, Prices


def onset_price(body: Expr) -> float:
    return Experiments.ONSET + Experiments.ONSET_VARIABLE * len(variables_of(body))


def bends(model: Model, filling: Expr) -> int:
    """How many different functions and powers of hidden states it holds. A change of variable can buy any of them."""
    hidden = {*range(len(model.likelihoods), len(model.equations))} - {*model.velocities}
    factors = (factor for term in terms_of(filling) for factor in factors_of(term) if hidden and factor.args)
    return len({factor.form for factor in factors if variables_of(factor) & hidden})


def price_of(shooting: MixedShooting, trial: Trial, prior: ModelPrior, parsimony: float) -> float:
    """Of the form alone. A constant that only fixes a scale is free."""
    model, population = trial.model, trial.population
    terms = [term for onset in population.onsets for term in terms_of(onset)]
    fillings = prior.price(model, trial.solution.fillings) if model.holes else 0.0
    choices = (
        Experiments.HIDDEN * (len(model.equations) - len(model.likelihoods))
        + Experiments.EFFECT * len(population.spreads)
        + Experiments.FURTHER_LOADING * (np.count_nonzero(population.loadings) + population.additive.sum())
        + sum(onset_price(split(term)[1]) for term in terms)
        + Experiments.BENT * sum(bends(model, filling) for filling in trial.solution.fillings)
        - 0.5 * math.log(max(shooting.count, Prices.LEAST_OBSERVATIONS)) * shooting.symmetries(trial).count
    )
    return float(fillings + parsimony * choices)


def evidence_of(shooting: MixedShooting, trial: Trial, fraction: float) -> float:
    assert trial.deviances is not None
    logs = np.log(np.maximum(trial.deviances, 1e-300) / shooting.base.spreads).clip(max=0)
    spent = len(trial.solution.unknowns) - shooting.symmetries(trial).count
    unexplained = math.exp(logs @ shooting.base.counts / shooting.count)
    return fraction * trial.misfit + digits_price(spent, fraction * shooting.count, unexplained)


def implausibility(shooting: MixedShooting, trial: Trial, roles: Roles) -> float:
    """What a scientist would not write. Among forms that fit alike, this picks compartments and flows."""
    model, data, path = trial.model, shooting.data, shooting.path(trial)
    system, n, m = model.assembled(trial.solution)[0], len(model.equations), data.n_measured
    points = np.vstack([path.x[:, :n].T, data.u.T])[:, data.gaps > 0]
    points = points[:, :: max(points.shape[1] // 30, 1)]
    hidden = [i for i in roles.unmeasured if i not in model.velocities]
    amounts = (
        np.append(data.never_negative, [data.never_negative.all() and i in hidden for i in range(m, n)]) > 0
    )
    used = {i for rate in system for i in variables_of(rate)}
    starts = np.abs(path.x[data.bounds[:-1] + FIRST_ROW, :n]).mean(axis=0)
    drug = [i for i in roles.states if roles.doses and starts[i] < 0.05 * np.abs(points[i]).mean()]

    emptied = np.repeat(points[:, None], n + 2, axis=1)
    emptied[np.arange(n), np.arange(n)] = emptied[drug, n + 1] = 0.0
    rates = evaluate(system, emptied.reshape(len(points), -1)).reshape(n, n + 2, -1)
    empty, usual = rates[np.arange(n), np.arange(n)], rates[:, n]
    sizes = np.abs(usual).mean(axis=1, keepdims=True)
    losses = ((empty - usual) * points[:n]).sum(axis=1) / ((points[:n] ** 2).sum(axis=1) + 1e-300)
    total = Experiments.SLOW_HIDDEN * sum(
        0 < losses[i] < losses[roles.measured].max(initial=0) for i in hidden
    )
    total += Experiments.EFFECT * np.sum(
        trial.population.scatter[m:] > 0.02 * np.abs(points[m:n]).mean(axis=1)
    )
    if not model.holes:
        return float(total)
    total += Prices.FROM_NOTHING * np.sum(((empty < -0.02 * sizes).mean(axis=1) > 0.2) & amounts)
    total += Experiments.NEGATIVE * sum(
        amounts[i] and points[i].min() < -0.1 * points[i].max() for i in hidden
    )
    unfounded = np.sum(~(np.abs(rates[drug, n + 1]) <= 1e-3 * sizes[drug]).all(axis=1)) + len(
        {*roles.doses} - used
    )
    return float(total + Experiments.UNFOUNDED * unfounded + (math.inf if _idle(system, m, hidden) else 0.0))


def _idle(system: System, n_measured: int, hidden: list[int]) -> bool:
    """Whether some hidden state acts on no measured one, or is a mere constant."""
    reached = set(range(n_measured))
    for _ in system[n_measured:]:
        reached |= {k for i in reached if i < len(system) for k in variables_of(system[i])}
    return any(i not in reached or not terms_of(system[i]) for i in hidden)
