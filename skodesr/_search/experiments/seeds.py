"""Seeds for the search of an experiment: the plainest rates, and ways for a hidden state to act."""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from skodesr._compiled import Array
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
from skodesr._fitting.effects import pooled_start, with_named_effects
from skodesr._fitting.fit import Fit
from skodesr._fitting.shooting import Shooting
from skodesr._model.model import Model, Solution
from skodesr._search.experiments.terms import Roles, rate_bodies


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


def driven(fit: Fit, roles: Roles) -> Iterator[Fit]:
    """With the inputs and doses that no equation uses yet, acting on each searched state in turn."""
    used = {k for rate in fit.model.assembled(fit.solution)[0] for k in variables_of(rate)}
    unused = [variable(k) for k in (*roles.inputs, *roles.doses) if k not in used]
    holes = [k for k, hole in enumerate(fit.model.holes) if hole.equation in roles.states]
    doses = any(k not in used for k in roles.doses)
    volumes = [ONE, *(power(variable(w), -1) for w in roles.covariates[:3] if doses)]
    for k, volume in product(holes if unused else (), volumes):
        yield _with_terms(fit, {k: [(0.5, mul(x, volume) if x.value in roles.doses else x) for x in unused]})
    if not (unused and holes):
        yield fit


def two_terms(fit: Fit, roles: Roles, points: Array) -> Iterator[Fit]:
    """A lone state's plainest rate, with each further term."""
    if len(roles.states) == len(fit.model.holes) == 1 and fit.model.holes[0].equation in roles.states:
        for body in rate_bodies(roles, roles.states[0], points, fit.model.holes[0].scales):
            if variables_of(body) <= {*roles.states}:
                yield _with_terms(fit, {0: [(-0.1, body)]})


def compartments(fit: Fit, state: int, roles: Roles) -> Iterator[Fit]:
    """All rates begin afresh, and the hidden `state` empties into another: fast, slowly, or with a flow back."""
    model, h = fit.model, variable(state)
    wholes = {hole.equation: k for k, hole in enumerate(model.holes)}
    plain = fit.with_parts((*plainest(model, roles), *fit.population.start_formulas))
    for i in (i for i in roles.measured if i in wholes and state in wholes):
        for own, other, back in ((15.0, 0.0, []), (1.0, 8.0, []), (2.0, 8.0, [(2.0, variable(i))])):
            terms = {wholes[state]: [(-own, h), *back], wholes[i]: [(own, h), (-other, variable(i))]}
            yield from driven(_with_terms(plain, terms), roles)


def widened(shooting: Shooting, fit: Fit, model: Model) -> Fit:
    """For a model with one more hidden state, which does nothing yet."""
    n = len(fit.model.equations)
    shifted = [variable(k + (k >= n)) for k in range(n + shooting.data.u.shape[1])]
    old = {hole.name: f for hole, f in zip(fit.model.holes, fit.solution.fillings, strict=True)}
    fillings = [
        old[hole.name] if hole.equation is None else substitute(old.get(hole.name, ZERO), shifted)
        for hole in model.holes
    ]
    wide = pooled_start(shooting, model, Solution(tuple(fillings), fit.solution.constants))
    wide = wide.with_effects(np.zeros(len(wide.population.spreads), bool))
    start_formulas = (
        *(substitute(formula, shifted) for formula in fit.population.start_formulas),
        wide.population.start_formulas[n],
    )
    wide = wide.with_parts((*fillings, *start_formulas))
    population = wide.population._replace(
        centres=np.append(fit.population.centres, 0.0), scatter=np.append(fit.population.scatter, 1.0)
    )
    states = np.concatenate([shooting.on_grid(fit).states[:, :n], wide.states[:, n:]], axis=1)
    wide = wide._replace(population=population, states=states)
    return with_named_effects(wide) if len(shooting.data) > 1 else wide


def couplings(
    fit: Fit, state: int, roles: Roles, rng: np.random.Generator, afresh: bool = False
) -> Iterator[Fit]:
    """The hidden `state` acts on another as h or h·x. Its own rate has one or two of h, x, h·x, 1 and the inputs.

    The rate that it acts on may begin `afresh`, as the plainest.
    """
    model, h = fit.model, variable(state)
    wholes = {hole.equation: k for k, hole in enumerate(model.holes)}
    others = [i for i in roles.states if i != state and (i < state or i not in wholes)]
    acts = any(
        state in variables_of(e) for i, e in enumerate(model.equations) if i != state and i not in wholes
    )
    targets: list[int | None] = [i for i in others if i in wholes and not acts]
    drives = [variable(k) for k in (*roles.inputs, *roles.doses)]
    speed = lambda: 10 ** rng.uniform(0, 1.1)  # noqa: E731
    for target, source in product(targets or [None], others):
        x, base = variable(source), fit
        if afresh and target is not None:
            k = wholes[target]
            base = fit.with_parts((*fit.parts[:k], plainest(model, roles)[k], *fit.parts[k + 1 :]))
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


def _with_terms(fit: Fit, terms: dict[int, list[tuple[float, Expr]]]) -> Fit:
    parts = list(fit.parts)
    for k, own in terms.items():
        allowed = [
            mul(constant(value), body) for value, body in own if not fit.model.holes[k].rule.bans(body)
        ]
        parts[k] = add(parts[k], *allowed)
    return fit.with_parts(tuple(parts))
