"""What no discovered system may do, however well it fits. docs/development.md says what each refusal is worth."""

import numpy as np

from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.run_statistics import departure
from skodesr._fitting.shooting import Shooting
from skodesr._search.cost import Refusal
from skodesr._search.systems.latent.prices import path_points
from skodesr._search.systems.latent.terms import VariableRoles

_STEERED = 10.0  # In one piece, a run may have this many times the squared error that it has in segments.
_EMPTY = 0.05  # A state below this share of its usual size is as good as empty.


def _is_steered(problem: Shooting, fit: Fit) -> bool:
    """Say whether a model with a hidden state follows its runs only because its segments restart it."""
    if not problem.has_whole_runs or not problem.has_hidden_states(fit):
        return False
    is_offered = bool(fit.model.holes or fit.model.label.name)
    return is_offered and departure(problem, fit) > _STEERED


def _makes_drug_from_nothing(problem: Shooting, fit: Fit) -> bool:
    """Say whether a state that is empty before a dose arises without one, or a dose goes nowhere."""
    model = fit.model
    if not model.holes or not problem.data.u.size or not (model.doses or model.starts):
        return False
    roles = VariableRoles.of(model, problem.data)
    if not roles.doses and not roles.supplies:
        return False
    rates = fit.rates
    points = path_points(problem, fit)
    starts = np.abs(problem.first_rows(fit)).mean(axis=0)
    drugs = [i for i in roles.states if i in roles.drugs or starts[i] < _EMPTY * np.abs(points[i]).mean()]
    without_drug = points.copy()
    without_drug[[*drugs, *roles.supplies]] = 0.0
    usual = np.abs(evaluate(rates, points)).mean(axis=1, keepdims=True)
    stays_empty = (np.abs(evaluate(rates, without_drug)) <= 1e-3 * usual).all(axis=1)
    used = {k for rate in rates for k in variables_of(rate)}
    return not stays_empty[drugs].all() or not used.issuperset(roles.doses)


REFUSALS = (
    Refusal("drug from nothing", _makes_drug_from_nothing),
    Refusal("steered", _is_steered),
)
