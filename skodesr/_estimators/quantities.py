"""A formula of the constants as a `Quantity`, and the confidence region over which it is estimated."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._expressions.operators import COS, PARAMETER, POW, TAN
from skodesr._expressions.program import run_with_slopes, to_program
from skodesr._expressions.tree import Expr, constant, parameters_of, replaced, walk
from skodesr._fitting.uncertainty import root_of
from skodesr._inference.regions import Region
from skodesr._inference.traces import Optimum


def divisors_in(expr: Expr) -> list[Expr]:
    """Return all that an expression divides by. Their signs tell the two sides of each pole apart."""
    divisors = []
    for node in walk(expr):
        if node.op == TAN:
            divisors.append(Expr(COS, node.args))
        elif node.op == POW:
            base, exponent = node.args
            if exponent.is_scalar and exponent.value < 0:
                divisors.append(base)
    return divisors


class FormulaQuantity:
    """An expression at one `point` of its variables, as a `Quantity` of a region's constants.

    Parameter k of the expression is the region's constant `places[k]`.
    """

    def __init__(self, expr: Expr, places: Sequence[int]) -> None:
        slots = []

        def as_free_constant(node: Expr) -> Expr | None:
            if node.op != PARAMETER:
                return None
            slots.append(places[int(node.value)])
            return constant()

        # The program's first output is the formula, and the others are its divisors.
        outputs = [expr, *divisors_in(expr)]
        self._program = to_program([replaced(output, as_free_constant) for output in outputs])
        self._slots = np.array(slots, np.int64)
        self.used = sorted({places[k] for k in parameters_of(expr)})
        self.point = np.zeros((1, 1))

    def _run(self, rows: Array) -> tuple[Array, Array]:
        """Return the values `(rows, outputs, 1)` and their derivatives `(rows, constants, outputs, 1)`."""
        constants = np.array(rows, np.float64, order="C")
        return run_with_slopes(self._program, self.point, self._slots, constants)

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        """Return the formula's value and its gradient for each row of constants."""
        values, derivatives = self._run(rows)
        return values[:, 0, 0], derivatives[:, :, 0, 0]

    def at(self, constants: Array) -> tuple[float, Array]:
        """Return the formula's value and its gradient at one set of constants."""
        (value,), (gradient,) = self(constants[None])
        return value, gradient

    def branches(self, rows: Array) -> Array:
        """Return the sign of each divisor for each row of constants."""
        values, _ = self._run(rows)
        return np.asarray(np.sign(values[:, 1:, 0]))


class View(NamedTuple):
    """A region that holds the typical constants, and the own ones of some groups or runs."""

    region: Region
    places: list[int]  # Where the typical unknowns stand in the region, and then where each owner's do.
    is_reported: bool  # Whether this is the answer's own region, in which a profile can be followed.

    @classmethod
    def of(cls, answer: Answer, owners: Sequence[int] = ()) -> "View":
        """Return the view of an answer that holds the unknowns of those owners."""
        typical = list(range(answer.n_unknowns))
        n_copies = 1 + len(owners)
        if not owners or answer.population is None:
            return cls(answer.region, typical * n_copies, is_reported=True)

        varying = np.flatnonzero(answer.varies).tolist()
        has_random_effects = any(k not in answer.own_constants for k in varying)
        if has_random_effects or not answer.optima:
            places = list(range(answer.n_unknowns * n_copies))
            return cls(_joint_region(answer, owners), places, is_reported=False)

        places = typical
        for owner in owners:
            places = places + _places_of(answer, owner)
        return cls(answer.region, places, is_reported=True)


def _places_of(answer: Answer, owner: int) -> list[int]:
    """Return where an owner's unknowns stand in the answer's region, which ends with all own constants."""
    n_own = len(answer.own_constants)
    first_of_all = len(answer.region.limits) - n_own * len(answer.owners)
    first = first_of_all + n_own * answer.owners.index(owner)
    places = list(range(answer.n_unknowns))
    for position, k in enumerate(answer.own_constants):
        places[k] = first + position
    return places


def _joint_region(answer: Answer, owners: Sequence[int]) -> Region:
    """Return a normal region over the typical unknowns, and then over those of each owner."""
    assert answer.population is not None
    own_values = answer.own_values(answer.effects[owners])
    values = np.concatenate([answer.solution.unknowns, *own_values])
    optimum = Optimum(0.0, values, root_of(_joint_covariance(answer, owners)))

    n_copies = 1 + len(owners)
    unresolved = answer.region.unresolved[: answer.n_unknowns]
    is_factor = ~answer.population.additive
    is_log_normal = answer.population.loadings[:, is_factor].any(axis=1)
    return Region(
        optima=[optimum],
        unresolved=np.tile(unresolved, (n_copies, 1)),
        limits=np.tile(answer.limits, (n_copies, 1)),
        logged=np.tile(is_log_normal, n_copies) & (values != 0),
    )


def _joint_covariance(answer: Answer, owners: Sequence[int]) -> Array:
    """Return the covariance of the typical unknowns and those of the owners.

    Two owners are correlated only through the typical unknowns. If those have the covariance C, and L holds an
    owner's covariance with them, then that between the owners a and b is L_a C⁻¹ L_bᵀ.
    """
    typical = answer.covariance
    errors = np.sqrt(np.abs(typical.diagonal())) + 1e-150
    correlations = typical / errors / errors[:, None]
    inverse = np.linalg.pinv(correlations, 1e-13, hermitian=True)
    own_links = np.zeros((len(owners), *typical.shape))
    if answer.own_links.size:
        own_links = answer.own_links[owners]
    links = np.vstack([typical, *own_links]) / errors
    covariance = links @ inverse @ links.T

    count = answer.n_unknowns
    for position, own in enumerate([typical, *answer.own_covariances[owners]]):
        block = slice(position * count, (position + 1) * count)
        covariance[block, block] = own
    return np.asarray(covariance)
