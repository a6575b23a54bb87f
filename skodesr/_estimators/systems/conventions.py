"""Fix each arbitrary scale of a hidden state as a scientist would fix it.

Where a term leaves one state and enters another, both get the same unit. Else one coefficient is 1, and preferably
that of a dose.

Multiplying the scales by exp(s) multiplies the unknowns c by exp(V s), where V holds the powers of the `Symmetries`.
Each convention asks that a weighted sum of the log|c| be 0. With those weights as the rows of R, the scales that meet
all conventions are s = -(R V)⁺ R log|c|.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import Expr, split, terms_of, variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.scales import symmetries_of
from skodesr._model.symmetries import Symmetries

# Conventions are tried from the lowest rank up. The first four numbers rank their kinds.
_DOSE_IS_ONE = 0
_FLOW_IS_WHOLE = 1
_ONE_IN_MEASURED_RATE = 2
_ONE_IN_HIDDEN_RATE = 3
_DIFFERS_BY_RUN = 4  # This is added for a coefficient that has an effect.
_PER_CHARACTER = 0.1  # This is added for each character of a term's form, so that simple terms come first.


class Rescaled(NamedTuple):
    """A fit whose scales follow the conventions."""

    fit: Fit
    scales: Array  # The factor by which each state was multiplied.
    jacobian: Array  # The derivatives of the new unknowns by the old.
    arbitrary: Array  # (unknowns, scales): the directions of the scales that are left to the user.
    unit_coefficients: list[int]  # The unknowns that a convention has made 1 or -1 in every run.
    remarks: list[str]


class _Term(NamedTuple):
    """A discovered term with a coefficient of its own."""

    state: int  # It stands in the rate of this state.
    body: Expr
    coefficient: int  # The place of its coefficient among the unknowns.


class _Convention(NamedTuple):
    rank: float
    weights: Array  # The sum of the unknowns' logarithms with these weights shall be 0.
    text: str


def with_conventional_scales(fit: Fit, names: Sequence[str], doses: Sequence[int]) -> Rescaled:
    """Return the fit with its arbitrary scales fixed. Its variables have those `names`, and some are `doses`."""
    model = fit.model
    n_states = len(model.equations)
    has_hidden_states = n_states > len(model.likelihoods) + len(model.velocities)
    if has_hidden_states:
        symmetries = symmetries_of(fit)
        if symmetries.count:
            rules, remarks = _chosen_rules(fit, symmetries, names, doses)
            return _rescaled(fit, symmetries, rules, remarks)

    n_unknowns = len(fit.unknowns)
    return Rescaled(
        fit=fit,
        scales=np.ones(n_states),
        jacobian=np.eye(n_unknowns),
        arbitrary=np.zeros((n_unknowns, 0)),
        unit_coefficients=[],
        remarks=[],
    )


def _rescaled(fit: Fit, symmetries: Symmetries, rules: Array, remarks: list[str]) -> Rescaled:
    """Return the fit at the scales that meet the `rules`, which are the matrix R of the module's docstring."""
    values = fit.unknowns
    powers = symmetries.unknowns
    inverse = np.linalg.pinv(rules @ powers)
    log_scales = -inverse @ rules @ np.log(np.abs(values) + 1e-300)
    factors = np.exp(powers @ log_scales)
    state_scales = np.exp(symmetries.states @ log_scales)
    new_values = values * factors

    # An unknown changes directly, and also through the scales, which depend on the unknowns in the rules.
    rules_by_value = rules / np.where(values == 0, 1.0, values)
    through_scales = (values[:, None] * powers) @ inverse @ rules_by_value
    jacobian = factors[:, None] * (np.eye(len(values)) - through_scales)

    old = fit.population
    population = old._replace(
        scatter=old.scatter * state_scales,
        loadings=old.loadings * np.where(old.additive, factors[:, None], 1.0),
    )
    is_left_to_user = ~rules.any(axis=1)
    # The weights of a flow sum to 0, and those that fix a single coefficient sum to 1.
    fixed = [int(weights.argmax()) for weights in rules if weights.sum() == 1]
    return Rescaled(
        fit=fit._replace(population=population).with_unknowns(new_values),
        scales=state_scales,
        jacobian=jacobian,
        arbitrary=new_values[:, None] * powers[:, is_left_to_user],
        unit_coefficients=[k for k in fixed if not old.loadings[k].any()],
        remarks=remarks,
    )


def _chosen_rules(
    fit: Fit, symmetries: Symmetries, names: Sequence[str], doses: Sequence[int]
) -> tuple[Array, list[str]]:
    """Return the weights `(scales, unknowns)` of the convention that fixes each scale, and remarks that name them.

    A scale that reaches a named constant is the user's to fix, so its weights stay 0.
    """
    conventions = _possible_conventions(fit, names, doses)
    n_named = len(fit.model.constants)
    rules = np.zeros((symmetries.count, len(fit.unknowns)))
    remarks = []
    for scale, powers in enumerate(symmetries.unknowns.T):
        owner = int(np.argmax(symmetries.states[:, scale] == 1))
        name = quoted(names[owner])
        if powers[:n_named].any():
            remarks.append(
                f"The scale of {name} is arbitrary. Give its initial value in starts=, or fix a constant."
            )
            continue
        for _, weights, text in conventions:
            depends_on_scale = weights @ powers != 0
            if depends_on_scale and _is_independent(weights, rules[:scale], symmetries):
                rules[scale] = weights
                remarks.append(f"The scale of {name} is arbitrary, and was chosen so that {text}.")
                break
    return rules, remarks


def _is_independent(weights: Array, earlier_rules: Array, symmetries: Symmetries) -> bool:
    """Return whether a convention fixes a combination of scales that the earlier ones leave free."""
    with_it = np.vstack([earlier_rules, weights]) @ symmetries.unknowns
    without_it = with_it.copy()
    without_it[-1] = 0.0
    return bool(np.linalg.matrix_rank(with_it) > np.linalg.matrix_rank(without_it))


def _possible_conventions(fit: Fit, names: Sequence[str], doses: Sequence[int]) -> list[_Convention]:
    """Return every convention that the discovered terms allow, with the most natural first."""
    values = fit.unknowns
    unit_vectors = np.eye(len(values))
    terms = _discovered_terms(fit)
    conventions = []
    for term in terms:
        name = quoted(names[term.state])
        weights = unit_vectors[term.coefficient]
        text = f"{to_text(to_sympy(term.body, names))} has the coefficient 1 in {name}'"
        conventions.append(_Convention(_rank_as_unit(fit, term, doses), weights, text))
        for other in terms:
            if _is_flow(term, other, values):
                text = f"all of the flow that leaves {name} enters {quoted(names[other.state])}"
                ratio = weights - unit_vectors[other.coefficient]
                conventions.append(_Convention(_FLOW_IS_WHOLE, ratio, text))
    return sorted(conventions, key=lambda convention: convention.rank)


def _discovered_terms(fit: Fit) -> list[_Term]:
    """Return the terms of the fillings that are whole equations."""
    terms = []
    for index, hole in enumerate(fit.model.holes):
        if hole.equation is None:
            continue
        for _, body in map(split, terms_of(fit.parts[index])):
            place = (index, body.form, 0)
            if place in fit.places:
                terms.append(_Term(hole.equation, body, fit.places[place]))
    return terms


def _rank_as_unit(fit: Fit, term: _Term, doses: Sequence[int]) -> float:
    """Return the rank of the convention that this term has the coefficient 1."""
    if variables_of(term.body) & set(doses):
        rank = _DOSE_IS_ONE
    elif term.state < len(fit.model.likelihoods):
        rank = _ONE_IN_MEASURED_RATE
    else:
        rank = _ONE_IN_HIDDEN_RATE
    if fit.population.loadings[term.coefficient].any():
        rank += _DIFFERS_BY_RUN
    return rank + _PER_CHARACTER * len(term.body.form)


def _is_flow(loss: _Term, gain: _Term, values: Array) -> bool:
    """Return whether one term drains a state that it depends on, and the other has the same form and feeds a state."""
    if loss.body.form != gain.body.form or loss.state not in variables_of(loss.body):
        return False
    return bool(values[loss.coefficient] < 0 < values[gain.coefficient])
