"""The search for the global optimum of a formula's named constants, by descents from many starts.

The starts come in rounds. Those of the first round are random. Later ones are *mutants*, which take some constants
from one of the best optima so far, and draw the others anew.
"""

from collections.abc import Callable

import numpy as np

from skodesr._compiled import Array
from skodesr._fitting.aliasing import ALIAS_PRICE, Waves, has_waves
from skodesr._fitting.guessing import CLOSE, Guesses, apart
from skodesr._fitting.squares import EQUALLY_GOOD, Optima, Squares

_STARTS_PER_ROUND = 48
# At an effort of 1, so many rounds of mutants may follow the first. Waves have many optima, so they get more.
_MOST_ROUNDS = 14
_MOST_ROUNDS_FOR_WAVES = 28
# The search ends after so many rounds in a row without a gain.
_PATIENCE = 3
_PATIENCE_FOR_WAVES = 9
_LEAST_GAIN = 0.1  # Optima within so many nats count as one, so a smaller gain is none.

_PARENTS = 3  # Mutants come from so many of the best optima.
# Each mutant picks how many constants it draws anew on average. Most change only a few, and some change all.
_MUTATION_COUNTS = (1.0, 1.5, 2.5, 99)
_FINALISTS = 12  # So many of the best optima are fitted precisely at the end.


class Multistart:
    """One search for the least `squares`, from any values of the named constants.

    The named constants are the first unknowns of `start`, and `guesses` describes them.
    """

    def __init__(self, squares: Squares, start: Array, guesses: Guesses, rng: np.random.Generator) -> None:
        self.squares = squares
        self.start = start
        self.guesses = guesses
        self.rng = rng
        self.n_named = len(guesses.sizes)
        self.nonlinear = np.flatnonzero(~squares.linear[: self.n_named])
        self.has_waves = has_waves(squares.system)
        self.charged_waves = self._waves_to_charge()

    def optima(self, effort: float, stop: Callable[[], bool]) -> list[Array]:
        """Return the unknowns with the least squares, followed by a few other optima that come close.

        Of equal optima, the first is the likeliest meant. There are none if the formula is undefined.
        """
        found = self._descend(self.start[None], iterations=200, tolerance=1e-6)
        if len(self.nonlinear):
            found = self._after_rounds(found, effort, stop)
        if found.errors.min() == np.inf:
            return []
        misfits = self._misfits(found)
        n_close = int(np.count_nonzero(misfits < misfits.min() + CLOSE))
        return apart([self._likeliest_meant(found), *found.best(n_close)])

    def _after_rounds(self, found: Optima, effort: float, stop: Callable[[], bool]) -> Optima:
        """Return the optima that are already `found`, followed by those of all rounds."""
        most_rounds = _MOST_ROUNDS
        patience = _PATIENCE
        if self.has_waves:
            most_rounds = _MOST_ROUNDS_FOR_WAVES
            patience = _PATIENCE_FOR_WAVES

        idle_rounds = 0
        for turn in range(1 + round(most_rounds * effort)):
            if stop() and found.errors.min() < np.inf:
                break
            starts = self._random_starts()
            if turn > 0:
                starts = self._mutants(found, starts)
            new = self._descend(starts, iterations=50, tolerance=1e-4)
            if self._misfits(new).min() < self._misfits(found).min() - _LEAST_GAIN:
                idle_rounds = 0
            else:
                idle_rounds += 1
            found = Optima(np.vstack([found.unknowns, new.unknowns]), np.append(found.errors, new.errors))
            if idle_rounds >= patience * max(effort, 1):
                break
            if turn == 0 and not self.has_waves and self._most_reach_best(new, found):
                break
        return found

    def _most_reach_best(self, new: Optima, found: Optima) -> bool:
        """Return whether most of the `new` optima are as good as the best of all that are `found`."""
        is_best = self._misfits(new) < self._misfits(found).min() + _LEAST_GAIN
        return bool(is_best.mean() > 0.5)

    def _random_starts(self) -> Array:
        """Return a round of starts with random named constants."""
        starts = np.tile(self.start, (_STARTS_PER_ROUND, 1))
        starts[:, : self.n_named] = self.guesses.draw(self.rng, _STARTS_PER_ROUND)
        return starts

    def _mutants(self, found: Optima, random_starts: Array) -> Array:
        """Return copies of the best optima, with at least one nonlinear constant from the `random_starts` in each."""
        count = len(random_starts)
        _, distinct = np.unique(self._misfits(found).round(1), return_index=True)
        parents = found.unknowns[self.rng.choice(distinct[:_PARENTS], count)]

        lots = self.rng.random(random_starts.shape)
        mutation_rates = self.rng.choice(_MUTATION_COUNTS, (count, 1)) / len(self.nonlinear)
        is_mutated = lots <= mutation_rates
        surely_mutated = self.rng.choice(self.nonlinear, count)
        is_mutated[np.arange(count), surely_mutated] = True
        return np.where(is_mutated, random_starts, parents)

    def _likeliest_meant(self, found: Optima) -> Array:
        """Return the optimum that the user will have meant, among those that are the best after a precise fit."""
        from_given_start = found.unknowns[0]
        finalists = found.best(_FINALISTS)
        best = finalists[0]
        # A constant that only stands squared may as well be positive.
        one_positive = np.tile(best, (self.n_named, 1))
        np.fill_diagonal(one_positive, np.abs(best))
        all_positive = np.abs(best)

        starts = np.vstack([from_given_start, finalists, one_positive, all_positive])
        starts = np.clip(starts, self.squares.low, self.squares.high)
        refined = self._descend(starts, iterations=100, tolerance=1e-7)
        misfits = self._misfits(refined)
        equal = refined.unknowns[misfits < misfits.min() + EQUALLY_GOOD]
        oddness = self.guesses.oddness(equal[:, : self.n_named])
        return np.asarray(equal[oddness.argmin()])

    def _misfits(self, optima: Optima) -> Array:
        """Return the negative log likelihood of each optimum in nats, up to a constant."""
        squares = self.squares
        return np.asarray(0.5 * squares.targets.size * np.log(optima.errors + squares.floor))

    def _waves_to_charge(self) -> Waves | None:
        """Return the formula's waves, if an optimum is to be charged for making them too fast for the rows to show.

        A start that is itself so fast comes from the user's guesses or bounds, and then no optimum is charged.
        """
        if not self.has_waves:
            return None
        waves = Waves(self.squares.system, self.squares.slots, self.squares.x)
        if waves.are_aliased(self.start[None]).any():
            return None
        return waves

    def _descend(self, starts: Array, iterations: int, tolerance: float) -> Optima:
        """Return the optimum from each start. The error of one with aliased waves includes their price."""
        optima = self.squares.descend(starts, iterations, tolerance)
        if self.charged_waves is None:
            return optima
        factor = np.exp(2 * ALIAS_PRICE / self.squares.targets.size)
        charged = factor * (optima.errors + self.squares.floor)
        is_aliased = self.charged_waves.are_aliased(optima.unknowns)
        return optima._replace(errors=np.where(is_aliased, charged, optima.errors))
