"""First values for named constants, where the user gave none.

The first start gives each constant its natural size, which natural_sizes.py finds by dimensional analysis. Further
starts are drawn around those sizes.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skodesr._compiled import Array
from skodesr._fitting.natural_sizes import natural_sizes
from skodesr._model.model import Model

CLOSE = 10.0  # Another optimum may trail the best by so many nats, and still be worth a precise fit.
SAME_OPTIMUM = 0.5  # Two starts that end within so many nats of each other have reached one optimum.
_MOST_OPTIMA = 5  # No more distinct optima are kept.
_DISTINCT = 0.05  # Two optima are distinct if the size of some constant differs by this fraction.

# Each start picks one of these standard deviations, in decades. Exponents always vary little.
_SPREADS = np.array([0.4, 1.0, 1.0, 2.0])
_EXPONENT_SPREAD = 0.3
# People write their models so that most constants are positive. On average, this fraction of draws is negative.
_CHANCE_OF_NEGATIVE = 0.25
_CHANCE_OF_PLACE = 0.7  # So often is a constant that marks a place drawn from the range of its variable.
_CHANCE_OF_GIVEN = 0.4  # This fraction of the starts stays near the user's guesses.

# In the oddness of a solution, no constant counts as further from its first value than this logarithm.
_FARTHEST = 20.0
_ODDNESS_OF_OTHER_SIGN = 10.0


@dataclass(frozen=True, eq=False)
class Guesses:
    """What is known of a model's named constants before any fit. Each array has a row for each constant."""

    sizes: Array  # These are the logarithms of the natural sizes.
    speed: Array  # This is their derivative by the logarithm of a common factor on all rates.
    exponents: Array  # It marks the constants that stand in an exponent.
    places: Array  # For a constant that is subtracted from a variable, a row holds that variable's range; else NaN.
    limits: Array  # A row holds the lower and the upper bound.
    given: Array  # These are the user's guesses, or NaN where there is none.

    @classmethod
    def of(cls, model: Model, points: Array, outputs: Array, levels: Sequence[float] = ()) -> Guesses:
        """Return the guesses at the `points`, `(variables, points)`, if the equations have the sizes `outputs`.

        `levels` holds the mean value of each measured column. For a logarithm, that says how large its argument is.
        """
        natural = natural_sizes(model, points, outputs, levels)
        given = np.full(len(model.constants), np.nan)
        limits = np.empty((len(model.constants), 2))
        for k, named in enumerate(model.constants):
            limits[k] = (named.low, named.high)
            if named.guess is not None:
                given[k] = named.guess
        return cls(
            sizes=natural.log_sizes,
            speed=natural.speed,
            exponents=natural.exponents,
            places=natural.places,
            limits=limits,
            given=given,
        )

    @classmethod
    def for_table(cls, model: Model, x: Array, y: Array) -> Guesses:
        """Return the guesses for a table with the columns `x` and the targets `y`, each `(columns, rows)`."""
        root_mean_squares = np.sqrt((y**2).mean(axis=1))
        return cls.of(model, x, root_mean_squares, levels=y.mean(axis=1).tolist())

    @cached_property
    def first(self) -> Array:
        """The first start: the user's guess of each constant, or else its natural value within its bounds."""
        lowest_places, _ = self.places.T
        natural = np.where(np.isnan(lowest_places), np.exp(self.sizes), self.places.mean(axis=1))
        (bounded,) = self._within_limits(natural[None], positions=0.5)
        return np.where(np.isnan(self.given), bounded, self.given)

    def draw(self, rng: np.random.Generator, count: int, fastest: float = 1.0) -> Array:
        """Return random starts `(count, constants)`, for rates that may be up to `fastest` times as large as said."""
        values = self._draw_sizes(rng, count, fastest)
        shape = values.shape

        # A third of the starts are all positive, and another third have twice the usual chance of a minus sign.
        lots = rng.random(shape)
        chance_of_negative = _CHANCE_OF_NEGATIVE * rng.integers(3, size=(count, 1))
        values = np.where(lots < chance_of_negative, -values, values)

        lowest_places, highest_places = self.places.T
        places = lowest_places + rng.random(shape) * (highest_places - lowest_places)
        takes_place = rng.random(shape) < _CHANCE_OF_PLACE
        values = np.where(takes_place & np.isfinite(places), places, values)

        near_given = self.given * np.exp(rng.standard_normal(shape))
        is_usable = np.isfinite(near_given) & (near_given != 0)
        takes_given = rng.random((count, 1)) < _CHANCE_OF_GIVEN
        values = np.where(takes_given & is_usable, near_given, values)
        return self._within_limits(values, positions=rng.random(shape))

    def _draw_sizes(self, rng: np.random.Generator, count: int, fastest: float) -> Array:
        """Return positive values `(count, constants)`, which are log-normal around the natural sizes."""
        picked = rng.integers(len(_SPREADS), size=(count, 1))
        decades = np.where(self.exponents, _EXPONENT_SPREAD, _SPREADS[picked])
        log_rate_factors = rng.uniform(0, np.log(fastest), (count, 1))
        centres = self.sizes + self.speed * log_rate_factors
        deviations = np.log(10) * decades * rng.standard_normal(centres.shape)
        return np.asarray(np.exp(centres + deviations))

    def _within_limits(self, values: Array, positions: Array | float) -> Array:
        """Return the `values`, with those that break their bounds moved inside.

        Where there is only one bound, the value's size is taken as its distance from that. Between two bounds, it
        goes to its one of the `positions`, from 0 to 1, which are on a logarithmic scale if both bounds are positive.
        """
        low, high = self.limits.T
        is_allowed = (low < values) & (values < high)
        if is_allowed.all():
            return values
        on_log_scale = low * (high / low) ** positions
        on_linear_scale = low + positions * (high - low)
        between_bounds = np.where(low > 0, on_log_scale, on_linear_scale)
        beside_bound = np.where(np.isfinite(low), low + np.abs(values), high - np.abs(values))
        moved = np.where(np.isfinite(high - low), between_bounds, beside_bound)
        return np.where(is_allowed, values, moved)

    def oddness(self, values: Array) -> Array:
        """Return how far each solution `(..., constants)` lies from the first start.

        Of several solutions that fit equally well, the user will have meant the least odd.
        """
        first = self.first
        usual_sizes = np.where(first == 0, np.exp(self.sizes), np.abs(first))
        ratios = (np.abs(values) + 1e-300) / usual_sizes
        distances = np.minimum(np.abs(np.log(ratios)), _FARTHEST)
        for_signs = np.where(values * first < 0, _ODDNESS_OF_OTHER_SIGN, 0.0)
        return np.asarray((distances + for_signs).sum(axis=-1))


def apart(optima: Iterable[Array]) -> list[Array]:
    """Return the first few `optima` that differ from all that are kept before them by more than their signs."""
    kept: list[Array] = []
    for values in optima:
        if all(_differ_in_size(values, other) for other in kept):
            kept.append(values)
        if len(kept) == _MOST_OPTIMA:
            break
    return kept


def _differ_in_size(values: Array, other: Array) -> bool:
    sizes = np.abs(values)
    differences = np.abs(sizes - np.abs(other))
    return bool((differences > _DISTINCT * sizes).any())
