"""An answer's constants, effects and starts as the flat vector z of an `Objective`.

The vector holds the *shared* unknowns, and then the *local* ones of each owner, which is a run or a group. From it,
each owner gets its *arguments*: the answer's unknowns, and then the offsets of its starts. writing.py goes back
from a vector to an answer.

A few owners cannot show a spread. So each gets an *own constant* wherever they differ, as in a parallel-line assay,
and the typical value is the mean of those. Among more owners, the differences are random effects.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer, Starts
from skodesr._estimators.final.study import Study
from skodesr._inference.objective import Unknowns
from skodesr._inference.traces import Report
from skodesr._model.population import FEW_OWNERS

# A relative entry of a tie that is smaller than this is rounding.
_NEGLIGIBLE = 1e-5
# A discovered constant with a required sign may shrink to this fraction of its first value.
_NEAREST_TO_ZERO = 1e-6


def echelon(directions: Array, values: Array) -> Array:
    """Return the `directions` `(unknowns, any)` in which unknowns may move, in reduced column echelon form.

    Each column of the result is a *tie*: it moves one free unknown by 1, and perhaps others that follow that one.
    If all unknowns are free, the result is empty. `values` give the unknowns' sizes.
    """
    no_ties = np.zeros((0, 0))
    sizes = np.abs(values) + 1e-300
    relative = directions / sizes[:, None]
    largest = np.abs(relative).max(axis=0, initial=0.0)
    relative = relative / (largest + 1e-300)
    if not relative.size:
        return no_ties
    if np.linalg.matrix_rank(directions != 0) == len(values) == directions.shape[1]:
        return no_ties

    triangle, pivots = qr(relative.T, mode="r", pivoting=True)
    rank = np.count_nonzero(np.abs(triangle.diagonal()) > _NEGLIGIBLE)
    if rank == len(values):
        return no_ties
    free = np.sort(pivots[:rank])
    ties = relative @ np.linalg.pinv(relative[free])
    ties[np.abs(ties) < _NEGLIGIBLE] = 0.0
    ties = ties * sizes[:, None] / sizes[free]

    # Ties are mostly whole numbers, such as those of a conserved total, which must hold to the last digit.
    rounded = ties.round()
    is_whole = np.abs(ties - rounded) < _NEGLIGIBLE * np.abs(ties)
    return np.where(is_whole, rounded, ties)


def _limits(answer: Answer) -> Array:
    """Return the bounds of the answer's unknowns, as `(unknowns, 2)`.

    A discovered constant with a required sign may come near 0, in whatever units, but not reach it.
    """
    limits = answer.model.limits(answer.solution.fillings)
    discovered = slice(len(answer.model.constants), None)
    near_zero = _NEAREST_TO_ZERO * answer.solution.unknowns[discovered, None]
    is_bounded = np.isfinite(limits[discovered])
    limits[discovered] = np.where(is_bounded, near_zero, limits[discovered])
    return limits


class _Shared(NamedTuple):
    """One unknown that stands in the vector once."""

    moves: Array  # The derivatives of the arguments by it: `(owners, arguments)`, or one row for all owners.
    first: float
    low: float
    high: float


class _Local(NamedTuple):
    """One unknown that stands in the vector once for each owner."""

    moves: Array  # The derivatives of an owner's arguments by it.
    prior: float  # One over the standard deviation of its normal prior, or 0 if it has none.
    first: Array  # Its first value for each owner.
    low: float = -np.inf


class Parameters:
    """The layout of an answer's unknowns in the vector z, for one study.

    Attributes
    ----------
    unknowns : Unknowns
        The map from z to the arguments of each owner.
    first : array
        The z that the answer itself stands for.
    count, width : int
        The number of owners, and the number of arguments that each has.
    own_effects : array of bool
        Which effects of the answer's population become own constants.
    own : array of int
        The unknown that each of those effects moves.
    """

    def __init__(self, answer: Answer, study: Study) -> None:
        self.answer = answer
        self.owners = study.owners
        self.typical = answer.solution.unknowns
        self.limits = _limits(answer)
        effects = study.effects(answer)
        self.typical_offsets, offsets = study.offsets(answer)
        self.count = len(self.owners)
        self.width = len(self.typical) + offsets.shape[1]

        ties = answer.ties
        if not ties.size:
            ties = np.eye(len(self.typical))
        self.own_effects = self._effects_of_their_own(ties)
        self.own = np.zeros(0, int)
        if self.own_effects.any():
            self.own = self._loadings[:, self.own_effects].argmax(axis=0)

        typical_constants = np.tile(self.typical, (self.count, 1))
        self._base = np.hstack([typical_constants, self.typical_offsets])
        self._shared: list[_Shared] = []
        self._local: list[_Local] = []
        self._is_factor = np.zeros(0, bool)
        self._add_constants(ties, answer.own_values(effects))
        self._add_random_effects(effects)
        if answer.starts is not None:
            self._add_starts(answer.starts, offsets)
        self.unknowns = self._assembled_unknowns()
        self.first = self._first_vector()

    @property
    def n_random(self) -> int:
        """The number of random effects, which stand first among the local unknowns."""
        return int(np.count_nonzero(~self.own_effects))

    @property
    def _loadings(self) -> Array:
        """How strongly each effect moves each unknown, as `(unknowns, effects)`."""
        population = self.answer.population
        if population is None:
            return np.zeros((len(self.typical), 0))
        return np.abs(population.loadings)

    def _effects_of_their_own(self, ties: Array) -> Array:
        """Return which effects become a constant for each owner.

        Such an effect moves just one constant, which is tied to no other constant and has no other effect.
        """
        moved = self._loadings != 0
        if self.count > FEW_OWNERS or not moved.size:
            return np.zeros(moved.shape[1], bool)
        tie_moves_one = np.count_nonzero(ties, axis=0) == 1
        is_in_one_tie = np.count_nonzero(ties, axis=1) == 1
        is_untied = (ties[:, tie_moves_one] != 0).any(axis=1) & is_in_one_tie
        has_one_effect = moved.sum(axis=1) == 1
        effect_moves_one = moved.sum(axis=0) == 1
        moves_suitable_constant = moved[is_untied & has_one_effect].any(axis=0)
        return np.asarray(effect_moves_one & moves_suitable_constant)

    # Laying out the unknowns.

    def _add_shared(self, unknown: _Shared) -> None:
        """Add a shared unknown, and take its first value out of the base, so that the arguments stay as they are."""
        self._base = self._base - unknown.moves * unknown.first
        self._shared.append(unknown)

    def _add_own(self, argument: int, values: Array, low: float, high: float, owners: Array) -> None:
        """Let each of the `owners` fit its own value of that argument. Any other keeps its entry of `values`."""
        self._base[:, argument] = values
        for owner in owners.tolist():
            moves = np.zeros(self._base.shape)
            moves[owner, argument] = 1.0
            self._add_shared(_Shared(moves, values[owner], low, high))

    def _add_constants(self, ties: Array, own_values: Array) -> None:
        """Add the free constant of each tie."""
        is_in_one_tie = np.count_nonzero(ties, axis=1) == 1
        for tie in ties.T:
            free = int(np.argmax(is_in_one_tie & (tie == 1)))
            low, high = self.limits[free]
            if free in self.own:
                self._add_own(free, own_values[:, free], low, high, np.arange(self.count))
            else:
                moves = np.zeros(self.width)
                moves[: len(tie)] = tie
                self._add_shared(_Shared(moves, self.typical[free], low, high))

    def _add_random_effects(self, effects: Array) -> None:
        """Add each random effect. An additive one moves the arguments directly, and a factor does so by `_link`."""
        population = self.answer.population
        if population is None:
            return
        self._random = population.with_effects(~self.own_effects)
        self._is_factor = ~self._random.additive
        for j, values in enumerate(effects.T[~self.own_effects]):
            moves = np.zeros(self.width)
            if self._random.additive[j]:
                moves[: len(self.typical)] = self._random.loadings[:, j]
            self._local.append(_Local(moves, prior=1 / self._random.spreads[j], first=values))

    def _add_starts(self, starts: Starts, offsets: Array) -> None:
        """Add the starts of each state, by the rule that `starts` has for it."""
        for state, spread in enumerate(starts.spreads):
            if spread == np.inf:
                self._add_free_starts(state, starts, offsets[:, state])
            else:
                self._add_pooled_starts(state, starts, offsets[:, state])

    def _add_free_starts(self, state: int, starts: Starts, offsets: Array) -> None:
        """Let each run fit its own start of a state. A run whose offset is NaN has no start to fit."""
        argument = len(self.typical) + state
        lowest = starts.lowest[state]
        is_held = np.isnan(offsets)
        first = np.where(is_held, self.typical_offsets[:, state], offsets)
        if self.count <= FEW_OWNERS or is_held.any():
            self._add_own(argument, first, lowest, np.inf, np.flatnonzero(~is_held))
        else:
            self._base[:, argument] = 0.0
            moves = np.eye(self.width)[argument]
            self._local.append(_Local(moves, prior=0.0, first=first, low=lowest))

    def _add_pooled_starts(self, state: int, starts: Starts, offsets: Array) -> None:
        """Add a state's typical start if that is fitted, and each run's departure from it if they may differ."""
        moves = np.eye(self.width)[len(self.typical) + state]
        typical = self.typical_offsets[:, state]
        if starts.fitted[state]:
            mean = typical.mean()
            # A start that follows an input keeps its proportion to that.
            proportions = typical / mean if mean else np.ones(self.count)
            self._add_shared(_Shared(np.outer(proportions, moves), mean, starts.lowest[state], np.inf))
        spread = starts.spreads[state]
        if spread > 0:
            first = np.where(np.isnan(offsets), typical, offsets)
            self._local.append(_Local(moves, prior=1 / spread, first=first - typical))

    def _assembled_unknowns(self) -> Unknowns:
        by_shared = np.zeros((self.count, self.width, len(self._shared)))
        for k, shared in enumerate(self._shared):
            by_shared[:, :, k] = shared.moves
        local_moves = np.zeros((len(self._local), self.width))
        for k, local in enumerate(self._local):
            local_moves[k] = local.moves

        shared_low = [shared.low for shared in self._shared]
        shared_high = [shared.high for shared in self._shared]
        local_low = np.tile([local.low for local in self._local], self.count)
        local_high = np.full(len(local_low), np.inf)
        return Unknowns(
            base=self._base,
            by_shared=by_shared,
            by_local=local_moves.T,
            link=self._link if self._is_factor.any() else None,
            priors=np.array([local.prior for local in self._local]),
            low=np.append(shared_low, local_low),
            high=np.append(shared_high, local_high),
        )

    def _first_vector(self) -> Array:
        shared_first = [shared.first for shared in self._shared]
        local_first = np.transpose([local.first for local in self._local])
        z = np.append(shared_first, local_first.ravel())
        return np.asarray(np.clip(z, self.unknowns.low, self.unknowns.high))

    def _link(self, arguments: Array, local: Array) -> tuple[Array, Array, Array]:
        """Apply the random effects that are factors to the arguments. This is the `Link` of the `unknowns`."""
        factors = np.flatnonzero(self._is_factor)
        constants = slice(len(self.typical))
        loadings = self._random.loadings[:, factors]
        exponents = local[:, factors] @ loadings.T
        values, by_typical, by_exponents = self._random.multiplied(
            self.answer.model, arguments[:, constants], exponents
        )

        linked = arguments.copy()
        linked[:, constants] = values
        by_arguments = np.ones(arguments.shape)
        by_arguments[:, constants] = by_typical
        by_local = np.zeros((*arguments.shape, local.shape[1]))
        by_local[:, constants, factors] = by_exponents[:, :, None] * loadings
        return linked, by_arguments, by_local

    # The constants that users see.

    @cached_property
    def report(self) -> Report:
        """The reported constants as a function of z: the typical arguments, and then each owner's own constants."""
        base = self.unknowns.base
        by_shared = self.unknowns.by_shared
        own_offset = base[:, self.own].ravel()
        own_matrix = by_shared[:, self.own].reshape(len(own_offset), self.unknowns.n_shared)
        offset = np.append(base.mean(axis=0), own_offset)
        matrix = np.vstack([by_shared.mean(axis=0), own_matrix])

        # A start gets no traced profile, and neither does a constant that is fixed or only sets an arbitrary scale.
        constants = [*range(len(self.typical)), *range(self.width, len(matrix))]
        arbitrary = np.flatnonzero(self.answer.arbitrary.any(axis=1))
        traced = [k for k in constants if matrix[k].any() and k not in arbitrary]
        return Report(offset, matrix, traced)

    def nearest(self, z: Array, constants: Array) -> Array:
        """Return the vector nearest to `z`, within the bounds, whose first reported constants have those values."""
        matrix = self.report.matrix[: len(constants)]
        offset = self.report.offset[: len(constants)]
        inverse = np.linalg.pinv(matrix)
        n_shared = len(inverse)
        # The old values may be far larger than the new ones, so no rounding error of theirs may stay.
        null_projection = (np.eye(n_shared) - inverse @ matrix).round(12)
        kept = null_projection @ z[:n_shared]
        replaced = inverse.round(12) @ (constants - offset)

        moved = z.copy()
        moved[:n_shared] = kept + replaced
        return np.asarray(np.clip(moved, self.unknowns.low, self.unknowns.high))
