"""Where a state starts that nobody measured or stated, in a study with doses: at rest.

A drug's state is one that only doses fill, so it rests at 0, unless a value before the first dose is clearly not 0.
A state with a turnover of its own rests where its rate vanishes once the drug's states are empty, as
R' = kin - kout·R does at kin/kout. Any other start is fitted. openings.py says what the data show before a dose.
"""

from dataclasses import replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.dataset import Dataset
from skodesr._expressions.operators import POW
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import (
    ONE,
    ZERO,
    Expr,
    add,
    build,
    constant,
    factors_of,
    mul,
    number,
    power,
    substitute,
    terms_of,
    variable,
    variables_of,
)
from skodesr._fitting.openings import (
    Openings,
    has_doses,
)
from skodesr._model.model import Model


def at_rest(model: Model, data: Dataset) -> Model:
    """Return the `model`, which has the user's units, with its resting starts as known ones.

    A model with holes is returned as it is.
    """
    if model.holes or not has_doses(data):
        return model
    # No term vanishes by chance at these values of the constants.
    generic_constants = [constant(1.1 + 0.1 * k) for k in range(len(model.constants))]
    openings = Openings(model, model.written_out((), generic_constants), data)
    is_fitted = _fitted_starts(openings)
    drugs = np.flatnonzero(openings.drugs).tolist()

    starts = dict(model.starts)
    start_formulas = dict(model.start_formulas)
    for i, level in _resting_levels(model, drugs, data).items():
        if is_fitted[i] or i in model.starts:
            continue
        starts[i] = 0.0  # This is the offset from the formula, if there is one.
        if level.form != ZERO.form:
            start_formulas[i] = level
    return replace(model, starts=starts, start_formulas=start_formulas)


def _fitted_starts(openings: Openings) -> Array:
    """Return a mask of the states whose starts the openings show, directly or by a course before each first dose."""
    limits = openings.detection_limits()
    is_fitted_drug = openings.shown_drugs(limits).any(axis=0)
    is_fitted_drug |= openings.has_drug_course(limits)[openings.is_dosed].all()

    is_fitted_other = np.zeros(len(openings.drugs), bool)
    is_fitted_other[: openings.data.n_measured] = openings.own_baselines().any(axis=0)
    is_fitted_other |= openings.has_course(limits)[openings.is_dosed].all()
    return np.where(openings.drugs, is_fitted_drug, is_fitted_other)


def _resting_levels(model: Model, drugs: list[int], data: Dataset) -> dict[int, Expr]:
    """Return the formula of each state that has a resting level, beginning with the 0 of the `drugs`."""
    n_states = len(model.equations)
    width = n_states + data.u.shape[1]
    is_within_run = np.diff(data.run_of_point) == 0
    is_changing = np.diff(data.u, axis=0)[is_within_run].any(axis=0)
    steady_inputs = {n_states + k for k in np.flatnonzero(~is_changing).tolist()}

    # One state's level may follow from another's, so each pass can find more of them.
    levels: dict[int, Expr] = dict.fromkeys([*drugs, *model.dose_variables], ZERO)
    for _ in range(n_states):
        for i, rate in enumerate(model.equations):
            if i in levels or i in model.starts:
                continue
            resting_rate = substitute(rate, [levels.get(k, variable(k)) for k in range(width)])
            level = _turnover_level(expand(_without_powers_of_zero(resting_rate)), i, width, steady_inputs)
            if level is not None:
                levels[i] = level
    return {i: level for i, level in levels.items() if i < n_states}


def _turnover_level(rate: Expr, state: int, width: int, steady_inputs: set[int]) -> Expr | None:
    """Return the level at which an expanded `rate` vanishes if it is `source + coefficient·state`, and otherwise None.

    Of the `width` variables, the source and the coefficient may read only the `steady_inputs`. A source that an input
    switches on may have begun with the run, so it shows no rest.
    """
    if not variables_of(rate) <= {state, *steady_inputs}:
        return None
    without_state = [variable(k) for k in range(width)]
    without_state[state] = ONE
    sources = []
    coefficients = []
    for term in terms_of(rate):
        factors_with_state = [factor.form for factor in factors_of(term) if state in variables_of(factor)]
        if not factors_with_state:
            sources.append(term)
        elif factors_with_state == [variable(state).form]:
            coefficients.append(substitute(term, without_state))
        else:
            return None
    if not coefficients or all(variables_of(source) for source in sources):
        return None
    return mul(number(-1), add(*sources), power(add(*coefficients), -1))


def _without_powers_of_zero(expr: Expr) -> Expr:
    """Return `expr` with 0 for each power of 0. Its exponent is a constant such as Hill's, and taken as positive."""
    if not expr.args:
        return expr
    args = [_without_powers_of_zero(arg) for arg in expr.args]
    if expr.op == POW and args[0].form == ZERO.form:
        return ZERO
    return build(expr.op, args)
