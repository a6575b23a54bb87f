"""How a model depends on one of its holes, as the screening of tables and that of runs both need to know.

screening.py has the maths.
"""

from collections.abc import Collection

import numpy as np
from scipy import linalg

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate, run_with_slopes, to_program
from skodesr._expressions.tree import ZERO, Expr, add, parameter, split, terms_of, variables_of
from skodesr._model.model import Model, Solution

_RANK_TOLERANCE = 1e-6  # A direction in which the other unknowns act more weakly than this does not count.
# Other unknowns can rescale a filling if they imitate that to within this relative error.
_SAME_EFFECT = 1e-5


def finite_or_zero(values: Array) -> Array:
    return np.nan_to_num(values, posinf=0, neginf=0)


def arguments_of(model: Model, solution: Solution, hole: int, points: Array) -> Array:
    """Return the values of a hole's arguments `(arguments, calls × points)`, at `points` of the variables."""
    if model.holes[hole].equation is not None:
        return points
    named_constants = Solution((), solution.constants)
    values = []
    for call in model.calls(hole):
        arguments, _ = Model(call.args, ()).assembled(named_constants)
        values.append(evaluate(arguments, points))
    return np.hstack(values)


def jacobian_by_unknowns(model: Model, solution: Solution, points: Array) -> Array:
    """Return the derivatives of the model's equations by its unknowns, `(unknowns, equations, points)`."""
    system, slots = model.assembled(solution)
    _, jacobians = run_with_slopes(to_program(system), points, slots, solution.unknowns[None])
    return np.asarray(jacobians[0])


def influences(model: Model, solution: Solution, hole: int, points: Array) -> Array:
    """Return the derivative ∂F/∂h of the equations by each call of a hole, `(calls, equations, points)`.

    It is the derivative by a further constant of value 0 that is added to the call.
    """
    first = len(solution.constants)
    probes = {call.form: first + k for k, call in enumerate(model.calls(hole))}

    def with_probe(node: Expr) -> Expr:
        if node.form in probes:
            return add(node, parameter(probes[node.form]))
        return node

    probed_model = Model(model.rewritten(with_probe), ())
    zeros = [0.0] * len(probes)
    probed_solution = solution._replace(constants=(*solution.constants, *zeros))
    jacobian = jacobian_by_unknowns(probed_model, probed_solution, points)
    return finite_or_zero(jacobian[first : first + len(probes)])


def _is_dosed(term: Expr, doses: Collection[int]) -> bool:
    return bool(doses) and not variables_of(term).isdisjoint(doses)


def parted(filling: Expr, doses: Collection[int]) -> tuple[Expr, Expr]:
    """Return a `filling` as its rate and the sum of its terms with `doses`.

    Those act in an instant, so screening leaves their forms alone.
    """
    if not doses:
        return filling, ZERO
    rate_terms = []
    dose_terms = []
    for term in terms_of(filling):
        if _is_dosed(term, doses):
            dose_terms.append(term)
        else:
            rate_terms.append(term)
    return add(*rate_terms), add(*dose_terms)


def adapting_basis(jacobian: Array, solution: Solution, hole: int, doses: Collection[int] = ()) -> Array:
    """Return an orthonormal basis of what all unknowns can do to the residuals, except those of one hole's rate.

    The `jacobian` is `(residuals, unknowns)`. A constant that can rescale the whole filling is left out, or no filling
    could be told from zero.
    """
    jacobian = finite_or_zero(jacobian).clip(-1e150, 1e150)
    is_own, scaling = _own_unknowns(solution, hole, doses, jacobian.shape[1])
    others = jacobian[:, ~is_own]
    if not others.size:
        return others
    others = others / (np.linalg.norm(others, axis=0) + 1e-300)
    if len(solution.constants):
        others = _without_imitator(others, jacobian[:, is_own] @ scaling)
    if not others.size:
        return others
    return np.asarray(linalg.orth(others, rcond=_RANK_TOLERANCE))


def _own_unknowns(
    solution: Solution, hole: int, doses: Collection[int], n_unknowns: int
) -> tuple[Array, Array]:
    """Return a mask of the unknowns of one hole's rate, and the direction among them that rescales it as a whole."""
    is_own = np.zeros(n_unknowns, bool)
    scaling = np.zeros(n_unknowns)
    first = len(solution.constants) + sum(filling.n_constants for filling in solution.fillings[:hole])
    for term in terms_of(solution.fillings[hole]):
        if not _is_dosed(term, doses):
            is_own[first : first + term.n_constants] = True
            coefficient, _ = split(term)
            if coefficient.n_constants:
                scaling[first] = coefficient.value
        first += term.n_constants
    return is_own, scaling[is_own]


def _without_imitator(columns: Array, effect: Array) -> Array:
    """Return the `columns`, less the one that contributes most if together they can produce that `effect`."""
    contributions, *_ = np.linalg.lstsq(columns, effect, rcond=1e-9)
    left_over = effect - columns @ contributions
    if np.linalg.norm(left_over) < _SAME_EFFECT * np.linalg.norm(effect):
        return np.delete(columns, np.abs(contributions).argmax(), axis=1)
    return columns
