"""An answer's constants, effects and starts as the flat vector of an `Objective`, and back.

A few runs or groups cannot show a spread. So each gets a constant of its own wherever they differ, as in a
parallel-line assay, and the typical value is the mean of those. Among more of them, the differences are random effects.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import qr

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer, Starts
from skodesr._estimators.final.study import Study
from skodesr._expressions.tree import mul, number
from skodesr._inference.objective import Unknowns
from skodesr._inference.traces import Report
from skodesr._model.population import FEW_OWNERS, Population


def echelon(directions: Array, values: Array) -> Array:
    """Directions `(unknowns, any)` as ties: each moves one unknown of its own by 1, and perhaps some that follow it.

    Where all unknowns are free, there are none.
    """
    sizes = np.abs(values) + 1e-300
    relative = directions / sizes[:, None]
    relative = relative / (np.abs(relative).max(axis=0, initial=0.0) + 1e-300)
    if not relative.size or np.linalg.matrix_rank(directions != 0) == len(values) == directions.shape[1]:
        return np.zeros((0, 0))
    factor, order = qr(relative.T, mode="r", pivoting=True)
    free = np.sort(order[: np.count_nonzero(np.abs(factor.diagonal()) > 1e-5)])
    if len(free) == len(values):
        return np.zeros((0, 0))
    ties = relative @ np.linalg.pinv(relative[free])
    ties[np.abs(ties) < 1e-5] = 0.0
    ties = ties * sizes[:, None] / sizes[free]
    # Ties are mostly whole numbers, such as those of a conserved total, which must hold to the last digit.
    return np.where(np.abs(ties - ties.round()) < 1e-5 * np.abs(ties), ties.round(), ties)


def _limits(answer: Answer) -> Array:
    """A discovered constant with a required sign may come near 0, in whatever units, but not reach it."""
    limits = answer.model.limits(answer.solution.fillings)
    found = slice(len(answer.model.constants), None)
    limits[found] = np.where(
        np.isfinite(limits[found]), 1e-6 * answer.solution.unknowns[found, None], limits[found]
    )
    return limits


class Parameters:
    """The arguments of each run or group are the answer's unknowns, and then the offsets of its starts.

    The reported constants are the typical arguments, and then any own constants, owner by owner.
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

        self._base = np.hstack([np.tile(self.typical, (self.count, 1)), self.typical_offsets])
        self._shared: list[tuple[Array, float, float, float]] = []  # each one's moves, first value and bounds
        self._local: list[
            tuple[Array, float, Array, float]
        ] = []  # its moves, prior, first values and lower bound
        ties = answer.ties if answer.ties.size else np.eye(len(self.typical))
        self.own_effects = self._effects_of_their_own(ties)
        self.own = (
            self._loadings[:, self.own_effects].argmax(axis=0) if self.own_effects.any() else np.zeros(0, int)
        )
        self._add_constants(ties, answer.own_values(effects))
        self._add_effects(effects)
        if answer.starts is not None:
            self._add_starts(answer.starts, offsets)

        by_shared = np.zeros((self.count, self.width, len(self._shared)))
        for k, (moves, *_) in enumerate(self._shared):
            by_shared[:, :, k] = moves
        first, low, high = np.reshape([entry[1:] for entry in self._shared], (-1, 3)).T
        local_first = np.transpose([entry[2] for entry in self._local]).ravel()
        local_low = np.tile([entry[3] for entry in self._local], self.count)
        self.unknowns = Unknowns(
            self._base,
            by_shared,
            np.reshape([entry[0] for entry in self._local], (-1, self.width or 1))[:, : self.width].T,
            self._link if self._is_factor.any() else None,
            np.array([entry[1] for entry in self._local]),
            np.append(low, local_low),
            np.append(high, np.full(len(local_low), np.inf)),
        )
        self.first = np.clip(np.append(first, local_first), self.unknowns.low, self.unknowns.high)

    @property
    def n_random(self) -> int:
        """The random effects, which stand first among the local unknowns."""
        return int(np.count_nonzero(~self.own_effects))

    @property
    def _loadings(self) -> Array:
        population = self.answer.population
        return np.zeros((len(self.typical), 0)) if population is None else np.abs(population.loadings)

    def _effects_of_their_own(self, ties: Array) -> Array:
        """Those that become a constant for each owner. Such an effect moves one free constant, and is its only one."""
        moved = self._loadings != 0
        if self.count > FEW_OWNERS or not moved.size:
            return np.zeros(moved.shape[1], bool)
        lone_ties = np.count_nonzero(ties, axis=0) == 1
        is_free = (ties[:, lone_ties] != 0).any(axis=1) & (np.count_nonzero(ties, axis=1) == 1)
        return np.asarray((moved.sum(axis=0) == 1) & moved[is_free & (moved.sum(axis=1) == 1)].any(axis=0))

    def _add_shared(self, moves: Array, first: float, low: float, high: float) -> None:
        self._base = self._base - moves * first
        self._shared.append((moves, first, low, high))

    def _add_own(self, argument: int, values: Array, low: float, high: float, owners: Array) -> None:
        """The `owners` fit their value of that argument, and the others keep it."""
        self._base[:, argument] = values
        for owner in owners.tolist():
            moves = np.zeros(self._base.shape)
            moves[owner, argument] = 1.0
            self._add_shared(moves, values[owner], low, high)

    def _add_constants(self, ties: Array, own_values: Array) -> None:
        alone = np.count_nonzero(ties, axis=1) == 1
        for tie in ties.T:
            k = int(np.argmax(alone & (tie == 1)))
            if k in self.own:
                low, high = self.limits[k]
                self._add_own(k, own_values[:, k], low, high, np.arange(self.count))
            else:
                moves = np.append(tie, np.zeros(self.width - len(tie)))
                self._add_shared(moves, self.typical[k], *self.limits[k])

    def _add_effects(self, effects: Array) -> None:
        self._is_factor = np.zeros(0, bool)
        if (population := self.answer.population) is None:
            return
        self._random = population.with_effects(~self.own_effects)
        self._is_factor = ~self._random.additive
        for j, values in enumerate(effects.T[~self.own_effects]):
            moves = np.zeros(self.width)
            moves[: len(self.typical)] = self._random.loadings[:, j] * self._random.additive[j]
            self._local.append((moves, 1 / self._random.spreads[j], values, -np.inf))

    def _add_starts(self, starts: Starts, offsets: Array) -> None:
        """A run whose offset is NaN has no start to fit."""
        rules = zip(starts.spreads, starts.fitted, starts.lowest, strict=True)
        for i, (spread, is_fitted, lowest) in enumerate(rules):
            argument = len(self.typical) + i
            alone = np.eye(self.width)[argument]
            usual = self.typical_offsets[:, i]
            is_held = np.isnan(offsets[:, i])
            first = np.where(is_held, usual, offsets[:, i])
            if spread == np.inf and (self.count <= FEW_OWNERS or is_held.any()):
                self._add_own(argument, first, lowest, np.inf, np.flatnonzero(~is_held))
            elif spread == np.inf:
                self._base[:, argument] = 0.0
                self._local.append((alone, 0.0, first, lowest))
            else:
                if is_fitted:  # a start that follows an input keeps its proportion to that
                    shape = usual / usual.mean() if usual.mean() else np.ones(self.count)
                    self._add_shared(np.outer(shape, alone), usual.mean(), lowest, np.inf)
                if spread > 0:
                    self._local.append((alone, 1 / spread, first - usual, -np.inf))

    def _link(self, arguments: Array, local: Array) -> tuple[Array, Array, Array]:
        """The effects that are factors. They stand first among the local unknowns."""
        factors = np.flatnonzero(self._is_factor)
        constants = slice(len(self.typical))
        linked = arguments.copy()
        stretch = np.ones(arguments.shape)
        by_local = np.zeros((*arguments.shape, local.shape[1]))
        loadings = self._random.loadings[:, factors]
        linked[:, constants], stretch[:, constants], by_total = self._random.multiplied(
            self.answer.model, arguments[:, constants], local[:, factors] @ loadings.T
        )
        by_local[:, constants, factors] = by_total[:, :, None] * loadings
        return linked, stretch, by_local

    @cached_property
    def report(self) -> Report:
        base, by_shared = self.unknowns.base, self.unknowns.by_shared
        own_offset = base[:, self.own].ravel()
        own_matrix = by_shared[:, self.own].reshape(len(own_offset), by_shared.shape[2])
        matrix = np.vstack([by_shared.mean(axis=0), own_matrix])
        constants = [*range(len(self.typical)), *range(self.width, len(matrix))]
        arbitrary = np.flatnonzero(self.answer.arbitrary.any(axis=1))
        traced = [k for k in constants if matrix[k].any() and k not in arbitrary]
        return Report(np.append(base.mean(axis=0), own_offset), matrix, traced)

    def nearest(self, z: Array, constants: Array) -> Array:
        """`z`, with its first reported constants moved to those values."""
        report = self.report
        rows = slice(len(constants))
        matrix = report.matrix[rows]
        inverse = np.linalg.pinv(matrix)
        # The old values may be far larger than the new ones, so no rounding error of theirs may stay.
        untouched = (np.eye(len(inverse)) - inverse @ matrix).round(12)
        moved, shared = z.copy(), slice(len(inverse))
        moved[shared] = untouched @ z[shared] + inverse.round(12) @ (constants - report.offset[rows])
        return np.asarray(np.clip(moved, self.unknowns.low, self.unknowns.high))

    def written(self, z: Array) -> Answer:
        """The answer with those constants, and those effects in `runs`."""
        p = len(self.typical)
        shared = self.unknowns.base + self.unknowns.by_shared @ z[: self.unknowns.n_shared]
        # The mean of equal numbers could leave a bound by its rounding.
        typical = np.where(np.ptp(shared, axis=0) == 0, shared[0], shared.mean(axis=0))
        answer = self.answer.with_unknowns(typical[:p])
        if (population := answer.population) is None:
            return answer

        effects = np.zeros((self.count, len(population.spreads)))
        effects[:, ~self.own_effects] = self.unknowns.local(z)[:, : self.n_random]
        loadings, spreads, additive = (
            a.copy() for a in (population.loadings, population.spreads, population.additive)
        )
        spreads[~self.own_effects] = 1 / self.unknowns.priors[: self.n_random]
        for j, k in zip(np.flatnonzero(self.own_effects), self.own, strict=True):
            effects[:, j], additive[j] = self._as_effects(k, shared[:, k], typical[k], bool(additive[j]))
            loadings[k, j] = 1.0
            spreads[j] = max(np.sqrt((effects[:, j] ** 2).sum() / max(self.count - 1, 1)), 1e-6 * spreads[j])
        runs = answer.runs.copy()
        runs[self.owners, runs.shape[1] - len(spreads) :] = effects
        population = population._replace(loadings=loadings, spreads=spreads, additive=additive)
        answer = answer._replace(population=population, runs=runs)
        return answer if answer.starts is None else self._with_typical_starts(answer, z, typical[p:])

    def _as_effects(self, k: int, own: Array, typical: float, additive: bool) -> tuple[Array, bool]:
        """Those that give each owner's own value, as `Population.own` does; and whether they must be additive."""
        effects = Population.exponents(self.answer.model, k, typical, own)
        if additive or not np.isfinite(effects).all():
            return own - typical, True
        return effects, False

    def _with_typical_starts(self, answer: Answer, z: Array, typical: Array) -> Answer:
        """That of a hidden state stands in its formula, if it has one."""
        assert answer.population is not None and answer.starts is not None
        own = self.unknowns.arguments(z)[0][:, len(self.typical) :]
        typical = np.where(answer.starts.spreads == np.inf, own.mean(axis=0), typical)
        before = self.typical_offsets.mean(axis=0)
        centres, start_formulas = answer.population.centres.copy(), dict(answer.model.start_formulas)
        for i in np.flatnonzero(answer.starts.fitted).tolist():
            if i not in start_formulas:
                centres[i] = typical[i]
            elif before[i]:
                start_formulas[i] = mul(number(typical[i] / before[i]), start_formulas[i])
            else:
                centres[i] += typical[i] - before[i]
        population = answer.population._replace(centres=centres)
        return answer._replace(
            model=replace(answer.model, start_formulas=start_formulas), population=population
        )
