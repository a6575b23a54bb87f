"""Where the search of an experiment begins: rough paths, the plainest rates, and ways for a hidden state to act."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, product

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.tree import (
    ONE,
    ZERO,
    Expr,
    add,
    constant,
    mul,
    power,
    substitute,
    variable,
    variables_of,
)
from skodesr._fitting.guessing import Guesses
from skodesr._fitting.mixed import FIRST_ROW, NEARLY_EMPTY, MixedShooting
from skodesr._fitting.trials import Trial
from skodesr._model.model import Model, Solution
from skodesr._model.population import Population
from skodesr._search.experiments.terms import Roles, rate_bodies

_FIRST_SPREAD = 0.3


def first_trial(shooting: MixedShooting, model: Model, solution: Solution) -> Trial:
    """On the rough path. A velocity starts as its state's slope, and a hidden state at 1."""
    data, grid, n = shooting.data, shooting.grid, len(model.equations)
    m, population = data.n_measured, Population.alike(model, 0)
    states = np.ones((len(grid.guess), n, grid.guess.shape[2]))
    states[:, :m] = grid.guess
    for k, (i, factor) in model.velocities.items():
        states[:, k] = (grid.guess[-1, i] - grid.guess[0, i]) / (factor * grid.sizes.sum(axis=0) + 1e-6)
    free = population.scatter > 0
    population.centres[:m] += (
        free[:m] * ~shooting.unseen_drugs * grid.guess[0][:, shooting.firsts].mean(axis=1)
    )
    population.scatter[:m][shooting.unseen_drugs] *= NEARLY_EMPTY
    onsets = [constant(1.0) if i >= m and free[i] and _has_level(model, data, i) else ZERO for i in range(n)]
    for i in np.flatnonzero(~free | (np.arange(n) >= m)).tolist():
        states[0, i, shooting.firsts] = population.centres[i] + population.lifts(model)[i]
    trial = Trial(model, solution, population._replace(onsets=tuple(onsets)), states, grid.rows)
    trial = trial._replace(population=trial.population._replace(loadings=np.zeros((len(trial.unknowns), 0))))
    return _with_named_effects(shooting, trial)


def _with_named_effects(shooting: MixedShooting, trial: Trial) -> Trial:
    for k, named in enumerate(trial.model.constants):
        if named.per_run and len(shooting.data) > 1:
            trial = trial.with_effect(np.eye(len(trial.unknowns))[k], _FIRST_SPREAD)
    return trial


def _has_level(model: Model, data: Dataset, state: int) -> bool:
    """Whether an unmeasured state is first taken to start above 0. With doses it is not, unless it is given."""
    return state not in model.velocities and (len(data.doses) == 1 or not model.is_whole(state))


def named_values(
    shooting: MixedShooting, model: Model, rng: np.random.Generator, count: int
) -> tuple[Guesses, Array]:
    """Starts for the named constants, the likeliest first."""
    data, n = shooting.data, len(model.equations)
    points = np.ones((n + data.u.shape[1], len(data.t)))
    points[: data.n_measured] = shooting.grid.guess[shooting.grid.where].T
    points[n:] = np.where(np.isin(np.arange(data.u.shape[1]), data.doses), 1.0, data.u).T
    both = replace(model, equations=(*model.equations, *model.onsets.values()))
    guesses = Guesses.of(both, points, np.ones(len(both.equations)))
    fastest = min(data.durations.mean() / data.step, 30.0)
    return guesses, np.vstack([guesses.first, guesses.draw(rng, count, max(fastest, 1.0))])


def plainest(model: Model, roles: Roles) -> tuple[Expr, ...]:
    """Each measured state decays, and each function is a line."""
    fillings = []
    for hole in model.holes:
        if hole.equation is None:
            filling = add(*[mul(constant(0.5), variable(k)) for k in range(len(hole.arguments))])
        else:
            filling = mul(constant(-1.0), variable(hole.equation)) if hole.equation in roles.states else ZERO
        fillings.append(hole.rule.completed(ZERO if hole.rule.bans(filling) else filling))
    return tuple(fillings)


def driven(trial: Trial, roles: Roles) -> Iterator[Trial]:
    """With the inputs and doses that no equation uses yet, acting on each searched state in turn."""
    used = {k for rate in trial.model.assembled(trial.solution)[0] for k in variables_of(rate)}
    unused = [variable(k) for k in (*roles.inputs, *roles.doses) if k not in used]
    holes = [k for k, hole in enumerate(trial.model.holes) if hole.equation in roles.states]
    doses = any(k not in used for k in roles.doses)
    volumes = [ONE, *(power(variable(w), -1) for w in roles.covariates[:3] if doses)]
    for k, volume in product(holes if unused else (), volumes):
        yield _with_terms(
            trial, {k: [(0.5, mul(x, volume) if x.value in roles.doses else x) for x in unused]}
        )
    if not (unused and holes):
        yield trial


def two_terms(trial: Trial, roles: Roles, points: Array) -> Iterator[Trial]:
    """A lone state's plainest rate, with each further term."""
    if len(roles.states) == len(trial.model.holes) == 1 and trial.model.holes[0].equation in roles.states:
        for body in rate_bodies(roles, roles.states[0], points, trial.model.holes[0].scales):
            if variables_of(body) <= {*roles.states}:
                yield _with_terms(trial, {0: [(-0.1, body)]})


def compartments(trial: Trial, state: int, roles: Roles) -> Iterator[Trial]:
    """All rates begin afresh, and the hidden `state` empties into another: fast, slowly, or with a flow back."""
    model, h = trial.model, variable(state)
    wholes = {hole.equation: k for k, hole in enumerate(model.holes)}
    plain = trial.with_parts((*plainest(model, roles), *trial.population.onsets))
    for i in (i for i in roles.measured if i in wholes and state in wholes):
        for own, other, back in ((15.0, 0.0, []), (1.0, 8.0, []), (2.0, 8.0, [(2.0, variable(i))])):
            terms = {wholes[state]: [(-own, h), *back], wholes[i]: [(own, h), (-other, variable(i))]}
            yield from driven(_with_terms(plain, terms), roles)


def widened(shooting: MixedShooting, trial: Trial, model: Model) -> Trial:
    """For a model with one more hidden state, which does nothing yet."""
    n = len(trial.model.equations)
    shifted = [variable(k + (k >= n)) for k in range(n + shooting.data.u.shape[1])]
    old = {hole.name: f for hole, f in zip(trial.model.holes, trial.solution.fillings, strict=True)}
    fillings = [
        old[hole.name] if hole.equation is None else substitute(old.get(hole.name, ZERO), shifted)
        for hole in model.holes
    ]
    wide = first_trial(shooting, model, Solution(tuple(fillings), trial.solution.constants))
    wide = wide.with_effects(np.zeros(len(wide.population.spreads), bool))
    onsets = (*(substitute(onset, shifted) for onset in trial.population.onsets), wide.population.onsets[n])
    wide = wide.with_parts((*fillings, *onsets))
    population = wide.population._replace(
        centres=np.append(trial.population.centres, 0.0), scatter=np.append(trial.population.scatter, 1.0)
    )
    states = np.concatenate([shooting.on_grid(trial).states[:, :n], wide.states[:, n:]], axis=1)
    wide = wide._replace(population=population, states=states)
    return _with_named_effects(shooting, wide)


def couplings(
    trial: Trial, state: int, roles: Roles, rng: np.random.Generator, afresh: bool = False
) -> Iterator[Trial]:
    """The hidden `state` acts on another as h or h·x. Its own rate has one or two of h, x, h·x, 1 and the inputs.

    The rate that it acts on may begin `afresh`, as the plainest.
    """
    model, h = trial.model, variable(state)
    wholes = {hole.equation: k for k, hole in enumerate(model.holes)}
    others = [i for i in roles.states if i != state and (i < state or i not in wholes)]
    acts = any(
        state in variables_of(e) for i, e in enumerate(model.equations) if i != state and i not in wholes
    )
    targets: list[int | None] = [i for i in others if i in wholes and not acts]
    drives = [variable(k) for k in (*roles.inputs, *roles.doses)]
    speed = lambda: 10 ** rng.uniform(0, 1.1)  # noqa: E731
    for target, source in product(targets or [None], others):
        x, base = variable(source), trial
        if afresh and target is not None:
            k = wholes[target]
            base = trial.with_parts((*trial.parts[:k], plainest(model, roles)[k], *trial.parts[k + 1 :]))
        own = [[h], [mul(h, x)], [x], *map(list, combinations([h, x, mul(h, x), ONE], 2)), [h, mul(h, h)]]
        own = [[*bodies, *drives] for bodies in own[:5] if drives] + own * (
            not roles.doses or len(others) > 1
        )
        actions = [None] if target is None else [h, mul(h, variable(target))]
        for action, bodies in product(actions, own if state in wholes else [[]]):
            for sign in (1, -1) if action is not None and action is not h else (1,):
                terms = {wholes[target]: [(sign * speed(), action)]} if action is not None else {}
                if bodies:
                    decays = [body is h or (len(bodies) == 1 and body is not x) for body in bodies]
                    terms[wholes[state]] = [
                        ((-1 if d else rng.choice([1, 1, -1])) * speed(), b)
                        for d, b in zip(decays, bodies, strict=True)
                    ]
                yield _with_terms(base, terms)


def _with_terms(trial: Trial, terms: dict[int, list[tuple[float, Expr]]]) -> Trial:
    parts = list(trial.parts)
    for k, own in terms.items():
        allowed = [
            mul(constant(value), body) for value, body in own if not trial.model.holes[k].rule.bans(body)
        ]
        parts[k] = add(parts[k], *allowed)
    return trial.with_parts(tuple(parts))


def first_rows(shooting: MixedShooting, trial: Trial) -> Array:
    """Each run's start and effects, `(runs, states + effects)`."""
    return np.asarray(shooting.path(trial).x[shooting.data.bounds[:-1] + FIRST_ROW])
