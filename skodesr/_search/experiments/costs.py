"""The cost of a fitted trial, as in evidence.py. Effects and starts are integrated out within its misfit."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import COS, SIN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, System, factors_of, split, terms_of, variables_of, walk
from skodesr._fitting.integrator import integrate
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


def instability(shooting: MixedShooting, trial: Trial, fraction: float) -> float:
    """What the longest run's misfit grows by if it is integrated in one piece, as `predict` will.

    However little process noise there is, an unstable model can be steered along any data by it.
    """
    data, path = shooting.data, shooting.path(trial)
    part, m = data.parts[run := int(data.durations.argmax())], data.n_measured
    flow = trial.population.flow(trial.model, trial.solution, data.u.shape[1], fixed=True)[0]
    inputs = replace(data, origins=np.zeros(len(data))).schedule(run)
    inputs.doses[:, -1] = 0.0  # the first row is past the onsets
    whole = integrate(flow, path.x[part][FIRST_ROW], data.t[part], np.ones(len(flow)), 1e-4, 0.02, inputs)[0]
    seen = np.isfinite(data.measured[part]) & (data.t[part] > 0)[:, None]
    pieces, one = (((x[:, :m] - data.measured[part])[seen] ** 2).sum() for x in (path.x[part], whole))
    growth = np.nan_to_num(one / (Experiments.STEERED * pieces + 1e-3 * seen.sum() + 1e-300), nan=1e3)
    return 0.5 * fraction * shooting.count * math.log(np.clip(growth, 1, 1e3))


def is_linear(trial: Trial) -> bool:
    """Whether each term is in proportion to one state, or to an input."""
    states = set(range(len(trial.model.equations)))
    for term in (t for rate in trial.model.assembled(trial.solution)[0] for t in terms_of(rate)):
        moving = [factor for factor in factors_of(term) if variables_of(factor) & states]
        if len(moving) > 1 or not variables_of(term) or any(factor.args for factor in moving):
            return False
    return True


def path_points(shooting: MixedShooting, trial: Trial) -> Array:
    """Some states and inputs along the fit, `(variables, points)`."""
    data, path = shooting.data, shooting.path(trial)
    points = np.vstack([path.x[:, : len(trial.model.equations)].T, data.u.T])[:, data.gaps > 0]
    return points[:, np.linspace(0, points.shape[1] - 1, min(points.shape[1], 41)).astype(int)]


def _own_rates(system: System, points: Array, factor: float) -> Array:
    """Each state's rate, with that state alone multiplied by a factor."""
    n = len(system)
    moved = np.repeat(points[:, None], n, axis=1)
    moved[np.arange(n), np.arange(n)] *= factor
    return evaluate(system, moved.reshape(len(points), -1)).reshape(n, n, -1)[np.arange(n), np.arange(n)]


def losses_of(trial: Trial, points: Array) -> Array:
    """The rate constant with which each state removes itself."""
    system = trial.model.assembled(trial.solution)[0]
    x, removed = points[: len(system)], _own_rates(system, points, 0.0) - evaluate(system, points)
    return np.asarray((removed * x).sum(axis=1) / ((x**2).sum(axis=1) + 1e-300))


def slow_links(trial: Trial, points: Array, roles: Roles) -> list[tuple[int, int]]:
    """Each hidden state that empties more slowly than a measured one that it feeds, with that one."""
    system, losses = trial.model.assembled(trial.solution)[0], losses_of(trial, points)
    pairs = product(sorted({*roles.unmeasured} - {*trial.model.velocities}), roles.measured)
    return [(h, i) for h, i in pairs if h in variables_of(system[i]) and 0 < losses[h] < losses[i]]


def implausibility(shooting: MixedShooting, trial: Trial, roles: Roles) -> float:
    """What a scientist would not write. Among forms that fit alike, this picks compartments and flows."""
    model, data, points = trial.model, shooting.data, path_points(shooting, trial)
    system, n, m = model.assembled(trial.solution)[0], len(model.equations), data.n_measured
    hidden = [i for i in roles.unmeasured if i not in model.velocities]
    scattered = trial.population.scatter[m:] > 0.02 * np.abs(points[m:n]).mean(axis=1)
    total = Experiments.EFFECT * scattered.sum()
    total += Experiments.SLOW_HIDDEN * len(slow_links(trial, points, roles)) if hidden else 0.0
    if not model.holes:
        return float(total)
    if _idle(system, m, hidden):
        return math.inf

    amounts = (
        np.append(data.never_negative, [data.never_negative.all() and i in hidden for i in range(m, n)]) > 0
    )
    usual, (empty, more, far) = evaluate(system, points), (_own_rates(system, points, k) for k in (0, 1.1, 5))
    sizes = np.abs(usual).mean(axis=1, keepdims=True)
    total += Prices.FROM_NOTHING * np.sum(((empty < -0.02 * sizes).mean(axis=1) > 0.2) & amounts)
    total += Experiments.NEGATIVE * sum(
        amounts[i] and points[i].min() < -0.1 * points[i].max() for i in hidden
    )
    alone = np.array([variables_of(rate) & {*roles.states} == {i} for i, rate in enumerate(system)])
    endless = (
        alone
        & ((more < usual) & (usual > 0)).any(axis=1)
        & (far > 0)[np.arange(n), points[:n].argmax(axis=1)]
    )
    total += 2 * Experiments.UNFOUNDED * np.sum(endless & amounts)
    waves = (node for filling in trial.solution.fillings for node in walk(filling) if node.op in (SIN, COS))
    total += Experiments.UNFOUNDED * sum(
        all(i < n and amounts[i] for i in variables_of(wave)) for wave in waves
    )
    if amounts.all() and not (is_linear(trial) and (losses_of(trial, points)[roles.states] > 0).all()):
        total += Experiments.NO_COMPARTMENTS
    # A state that was empty and then rose has a source.
    firsts, peaks = data.bounds[:-1] + FIRST_ROW, np.fmax.reduceat(data.x, data.bounds[:-1])
    rose = ((data.x[firsts] == 0) & (peaks > 0.3)).mean(axis=0) > 0.3
    total += 2 * Experiments.UNFOUNDED * np.sum(rose & (np.abs(empty) <= 0.05 * sizes).all(axis=1)[:m])
    # No fit is good enough to make a drug from nothing, so that price grows with the data.
    drugs = _unfounded_drugs(shooting, trial, roles, points)
    return float(total + drugs * (Experiments.UNFOUNDED + Experiments.UNFOUNDED_PER_POINT * shooting.count))


def _unfounded_drugs(shooting: MixedShooting, trial: Trial, roles: Roles, points: Array) -> int:
    """The states that are empty before a dose but arise without one, and the doses that go nowhere."""
    if not roles.doses:
        return 0
    system, data = trial.model.assembled(trial.solution)[0], shooting.data
    starts = np.abs(shooting.path(trial).x[data.bounds[:-1] + FIRST_ROW]).mean(axis=0)
    drug = [i for i in roles.states if starts[i] < 0.05 * np.abs(points[i]).mean() or i in roles.drugs]
    emptied = points.copy()
    emptied[drug] = 0.0
    sizes = np.abs(evaluate(system, points)).mean(axis=1, keepdims=True)
    arising = ~(np.abs(evaluate(system, emptied)) <= 1e-3 * sizes).all(axis=1)
    return int(arising[drug].sum()) + len({*roles.doses} - {i for rate in system for i in variables_of(rate)})


def _idle(system: System, n_measured: int, hidden: list[int]) -> bool:
    """Whether some hidden state acts on no measured one, or is a mere constant or a clock."""
    reached = set(range(n_measured))
    for _ in system[n_measured:]:
        reached |= {k for i in reached if i < len(system) for k in variables_of(system[i])}
    return any(i not in reached or not variables_of(system[i]) for i in hidden)
