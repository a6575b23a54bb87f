"""Seeds for the search of an experiment: the plainest rates, and ways for a hidden state to act.

Coefficients are in the search's units, in which the states and the length of a run are about 1.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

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
from skodesr._model.model import Hole, Model, Solution
from skodesr._search.systems.latent.terms import VariableRoles, rate_bodies

_MOST_VOLUMES = 3  # This many covariates are tried as the volume that a dose spreads in.
_DECADES_OF_SPEED = 1.1  # A random coefficient's size is drawn from this many decades above 1.


class _Term(NamedTuple):
    """A term to add to the filling of a hole."""

    hole: int
    coefficient: float
    body: Expr


class _Exchange(NamedTuple):
    """The rate constants with which a hidden compartment empties into a measured one."""

    transfer: float
    elimination: float  # The measured state loses this, beyond its plainest decay.
    backflow: float = 0.0


_EXCHANGES = (
    _Exchange(transfer=15.0, elimination=0.0),
    _Exchange(transfer=1.0, elimination=8.0),
    _Exchange(transfer=2.0, elimination=8.0, backflow=2.0),
)


def _with_terms(fit: Fit, terms: list[_Term]) -> Fit:
    """Return the fit with these terms added, except for those that the user has banned."""
    parts = list(fit.parts)
    for k, hole in enumerate(fit.model.holes):
        own = [term for term in terms if term.hole == k]
        if own:
            allowed = [term for term in own if not hole.rule.bans(term.body)]
            summands = [mul(constant(term.coefficient), term.body) for term in allowed]
            parts[k] = add(parts[k], *summands)
    return fit.with_parts(tuple(parts))


def _holes_of_rates(model: Model) -> dict[int, int]:
    """Return the index of the hole for each state whose whole rate is searched."""
    return {hole.equation: k for k, hole in enumerate(model.holes) if hole.equation is not None}


def plainest(model: Model, roles: VariableRoles) -> tuple[Expr, ...]:
    """Return the fillings with which each changing state decays, and each unknown function is linear."""
    return tuple(_plainest_filling(hole, roles) for hole in model.holes)


def _plainest_filling(hole: Hole, roles: VariableRoles) -> Expr:
    if hole.equation is None:
        terms = [mul(constant(0.5), variable(k)) for k in range(len(hole.arguments))]
        filling = add(*terms)
    elif hole.equation in roles.states:
        filling = mul(constant(-1.0), variable(hole.equation))
    else:
        filling = ZERO
    if hole.rule.bans(filling):
        filling = ZERO
    return hole.rule.completed(filling)


def driven(fit: Fit, roles: VariableRoles) -> Iterator[Fit]:
    """Yield the fit with the inputs and doses that no equation uses yet, acting on each searched state in turn.

    Doses act as they are, or divided by a covariate. If there is nothing to add, the fit is yielded as it is.
    """
    used = {k for equation in fit.system for k in variables_of(equation)}
    inputs = [variable(k) for k in roles.inputs if k not in used]
    doses = [variable(k) for k in roles.doses if k not in used]
    holes = [k for k, hole in enumerate(fit.model.holes) if hole.equation in roles.states]
    if not holes or not (inputs or doses):
        yield fit
        return

    dilutions = [ONE]
    if doses:
        dilutions += [power(variable(k), -1) for k in roles.covariates[:_MOST_VOLUMES]]
    for hole, dilution in product(holes, dilutions):
        diluted_doses = [mul(dose, dilution) for dose in doses]
        terms = [_Term(hole, 0.5, body) for body in inputs + diluted_doses]
        yield _with_terms(fit, terms)


def two_terms(fit: Fit, roles: VariableRoles, points: Array) -> Iterator[Fit]:
    """Yield the fit with each further term of its own state, if it has only one state and that rate is searched."""
    if len(roles.states) != 1 or len(fit.model.holes) != 1:
        return
    (state,) = roles.states
    (hole,) = fit.model.holes
    if hole.equation != state:
        return
    for body in rate_bodies(roles, state, points, hole.scales):
        if variables_of(body) <= {state}:
            yield _with_terms(fit, [_Term(0, -0.1, body)])


def compartments(fit: Fit, state: int, roles: VariableRoles) -> Iterator[Fit]:
    """Yield fits in which all rates begin afresh, and the hidden `state` empties into a measured one.

    It does so fast, slowly, or with a flow back.
    """
    holes = _holes_of_rates(fit.model)
    if state not in holes:
        return
    plain = fit.with_fillings(plainest(fit.model, roles))
    h = variable(state)
    receivers = [i for i in roles.measured if i in holes]
    for receiver, exchange in product(receivers, _EXCHANGES):
        x = variable(receiver)
        terms = [
            _Term(holes[state], -exchange.transfer, h),
            _Term(holes[receiver], exchange.transfer, h),
            _Term(holes[receiver], -exchange.elimination, x),
        ]
        if exchange.backflow:
            terms.append(_Term(holes[state], exchange.backflow, x))
        yield from driven(_with_terms(plain, terms), roles)


def widened(shooting: Shooting, fit: Fit, model: Model) -> Fit:
    """Return the fit as a start for a `model` with one more hidden state, which does nothing yet."""
    n_old = len(fit.model.equations)
    # The new state comes after the old ones, so each input moves up by one.
    n_inputs = shooting.data.u.shape[1]
    renumbered = [variable(k) for k in range(n_old + 1 + n_inputs) if k != n_old]
    fillings = _carried_fillings(fit, model, renumbered)

    wide = pooled_start(shooting, model, Solution(fillings, fit.solution.constants))
    wide = wide.with_effects(np.zeros(len(wide.population.spreads), bool))
    old_formulas = [substitute(formula, renumbered) for formula in fit.population.start_formulas]
    new_formula = wide.population.start_formulas[n_old]
    wide = wide.with_parts((*fillings, *old_formulas, new_formula))

    population = wide.population._replace(
        centres=np.append(fit.population.centres, 0.0),
        scatter=np.append(fit.population.scatter, 1.0),
    )
    old_states = shooting.on_grid(fit).states[:, :n_old]
    states = np.concatenate([old_states, wide.states[:, n_old:]], axis=1)
    wide = wide._replace(population=population, states=states)
    if len(shooting.data) > 1:
        return with_named_effects(wide)
    return wide


def _carried_fillings(fit: Fit, model: Model, renumbered: list[Expr]) -> tuple[Expr, ...]:
    """Return the fit's fillings for the holes of a wider model. The rate of a new state is zero."""
    by_name = {hole.name: filling for hole, filling in zip(fit.model.holes, fit.fillings, strict=True)}
    fillings = []
    for hole in model.holes:
        if hole.equation is None:  # An unknown function has its own arguments, which keep their numbers.
            fillings.append(by_name[hole.name])
        else:
            fillings.append(substitute(by_name.get(hole.name, ZERO), renumbered))
    return tuple(fillings)


def couplings(
    fit: Fit, state: int, roles: VariableRoles, rng: np.random.Generator, afresh: bool = False
) -> Iterator[Fit]:
    """Yield fits in which the hidden `state` h is coupled to the others, with random coefficients.

    It acts in the rate of a *target* y, as h or as ±h·y. Its own rate depends on a *source* x, as `_own_rates` lists.
    Each other state is tried in both roles. With `afresh`, the rate of the target begins again as the plainest.
    """
    holes = _holes_of_rates(fit.model)
    # A later hidden state is no partner, unless its rate is given. It gets its own turn afterwards.
    partners = [i for i in roles.states if i != state and (i < state or i not in holes)]
    targets = [i for i in partners if i in holes]
    coupler = _Coupler(state, holes, roles, len(partners), rng)

    if not targets or _acts_in_given_rate(fit.model, state):
        for source in partners:
            for terms in coupler.rates_alone(source):
                yield _with_terms(fit, terms)
        return

    for target, source in product(targets, partners):
        base = fit
        if afresh:
            k = holes[target]
            base = fit.with_filling(k, _plainest_filling(fit.model.holes[k], roles))
        for terms in coupler.rates_with_actions(source, target):
            yield _with_terms(base, terms)


def _acts_in_given_rate(model: Model, state: int) -> bool:
    """Return whether the user has written the state into the equation of another."""
    searched = _holes_of_rates(model)
    for i, equation in enumerate(model.equations):
        if i != state and i not in searched and state in variables_of(equation):
            return True
    return False


class _Coupler:
    """The terms that couple one hidden state to its `n_partners` other states. Each set has new random coefficients."""

    def __init__(
        self,
        state: int,
        holes: dict[int, int],
        roles: VariableRoles,
        n_partners: int,
        rng: np.random.Generator,
    ) -> None:
        self._state = state
        self._h = variable(state)
        self._holes = holes
        self._rng = rng
        self._drives = [variable(k) for k in roles.inputs + roles.doses]
        # Beside a lone other state, a hidden one must take the doses, if there are any.
        self._may_be_undriven = not roles.doses or n_partners > 1

    def rates_alone(self, source: int) -> Iterator[list[_Term]]:
        """Yield the terms of each rate that the hidden state may have."""
        for bodies in self._own_rates(source):
            yield self._own_terms(bodies, source)

    def rates_with_actions(self, source: int, target: int) -> Iterator[list[_Term]]:
        """Yield the terms of each rate of the hidden state, with each term by which it may act on the target."""
        h = self._h
        # The sign of a hidden state is arbitrary, so the term h is tried with one sign only.
        actions = [(h, [1]), (mul(h, variable(target)), [1, -1])]
        for action, signs in actions:
            for bodies, sign in product(self._own_rates(source), signs):
                on_target = _Term(self._holes[target], sign * self._speed(), action)
                yield [on_target, *self._own_terms(bodies, source)]

    def _own_rates(self, source: int) -> list[list[Expr]]:
        """Return the bodies of each rate that the hidden state h may have, given the source x.

        A rate has one or two of h, x, h·x, h² and 1. The five simplest are also tried with all the inputs and doses.
        """
        if self._state not in self._holes:  # The rate is given, so it gains nothing.
            return [[]]
        h = self._h
        x = variable(source)
        hx = mul(h, x)
        simplest = [[h], [hx], [x], [h, x], [h, hx]]
        others = [[h, ONE], [x, hx], [x, ONE], [hx, ONE], [h, mul(h, h)]]

        rates = []
        if self._drives:
            rates += [bodies + self._drives for bodies in simplest]
        if self._may_be_undriven:
            rates += simplest + others
        return rates

    def _own_terms(self, bodies: list[Expr], source: int) -> list[_Term]:
        """Return the bodies as terms of the hidden state's rate.

        The term h is a decay, and so is a lone h·x. Any other term is positive two times out of three.
        """
        terms = []
        for body in bodies:
            is_lone_product = len(bodies) == 1 and body.form != variable(source).form
            is_decay = body.form == self._h.form or is_lone_product
            sign = -1 if is_decay else self._rng.choice([1, 1, -1])
            terms.append(_Term(self._holes[self._state], sign * self._speed(), body))
        return terms

    def _speed(self) -> float:
        return 10 ** self._rng.uniform(0, _DECADES_OF_SPEED)
