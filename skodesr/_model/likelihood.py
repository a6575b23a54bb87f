"""The kinds of noise that a measured column can have. Each is a class, and `LIKELIHOODS` at the end lists them.

A likelihood gives its true value, which ranks models, and a *working* target and precision, with which a step
of least squares is a step toward its maximum. That is iteratively reweighted least squares (Green 1984,
J. R. Stat. Soc. B 46), so the kernels know only sums of squares. For a value y with the mean m:

    class       deviance                                             working target     working precision
    Likelihood  (y - m)² / v                                         y                  1 / v
    LogNormal   (log y - log m)² / v                                 m + m log(y / m)   1 / (v m²)
    Poisson     2 (y log(y / m) - y + m)                             y                  1 / m
    Binomial    2 (y log(y / m) + (1 - y) log((1 - y) / (1 - m)))    y                  1 / (m (1 - m))
    Student     (ν + 1) log(1 + (y - m)² / ν v)                      y                  (ν + 1) / (ν v + (y - m)²)

How to add a likelihood
-----------------------
1. Write a subclass of `Likelihood`, or of `_Counts` if the mean alone fixes the variance. Give it a `name`, which
   users pass as `noise=` and saved models store, and set `is_gaussian = False`.
2. Write these methods. `Likelihood` is Gaussian, so one that you leave out gives the Gaussian answer, without an error.

       deviance        ranks fits                      working     steers the optimiser
       log_weights     compares kinds of noise         normaliser  completes the reported log likelihood
       normal_scores   handles censored values         quantile    draws the bands of new measurements

3. Write these only where the default is wrong for your noise.

       level, dispersion, has_level          if v is not estimated as a mean square, or not at all
       terms, variance                       if the variance depends on the mean
       impossible, positive, highest,        if not every value or mean can occur
       least_mean
       of                                    if the likelihood depends on the column's values, or refuses a sigma
       has_heavy_tails                       if the deviance is not proportional to 1 / v, as Student's is not
       inefficiency                          if the working precision is on average more than Fisher's information

4. Mind two limits, which tests/model/test_likelihoods.py checks for every listed class.

   - v is a scale. The density of a value is exp(-deviance / 2) / √v, times a factor that does not depend on v. Where
     that is only nearly so, as for the gamma distribution, the log likelihood is its saddlepoint approximation.
   - Standard errors and bands come from the working precision. So it must be bounded where a value meets its mean,
     and on average be `inefficiency` times Fisher's information. Laplace's 1 / |y - m| is not, unless it is smoothed.

5. Add the class to `LIKELIHOODS`. Then name it in the `noise` parameter of both estimators' docstrings, in the help
   of `--noise` and in the docstring of `noise`, and add it to tests/test_features.py.

The arguments of the methods
----------------------------
A method sees one column at a time. Its arrays have one shape, with an entry for each value, and hold no missing values.

    y           the measured values
    mean        the model's prediction of each
    variance    the v of each value, or one number for all. It includes any sample weights.
    weights     the sample weights, or one number for all. Only counts use them, since those have no v.

The *level* is the v of a value whose weight is 1. The *dispersion* is a further factor on all variances of a column.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy import stats
from scipy.special import gammaln, ndtri, xlogy

from skodesr._compiled import Array

# The `reach` of a likelihood in the last steps of a fit, which is too large to hold any mean back.
_EXACT_REACH = 1e6
# Student's t is as good as normal at so many degrees of freedom. They stand in for infinitely many.
_MOST_FREEDOM = 1e6

# The terms (a, b, c) give a measurement with the mean m the variance a + b·|m| + c·m².
Terms = tuple[float, float, float]


@dataclass(frozen=True)
class Likelihood:
    """Gaussian noise of the variance v. It is also the base class of all other kinds."""

    # Whether v is known, because the user gave a sigma.
    absolute: bool = False
    # The size of one count, or under relative noise the size below which a value is as good as zero. Rescaling a
    # model divides it by the size of the column.
    unit: float = 1.0
    # A mean that is further than this factor from its value is linearised nearer to it, which keeps early steps tame.
    reach: float = 30.0

    name: ClassVar[str] = "additive"
    # Whether the user chose this noise, so that the data may not amend it.
    stated: ClassVar[bool] = True
    # Whether the working sum of squares is the deviance itself, so that no reweighting is needed.
    is_gaussian: ClassVar[bool] = True
    # Whether far values count for less. The deviance is then not proportional to 1 / v, and may have several minima.
    has_heavy_tails: ClassVar[bool] = False
    # Whether the mean must be positive, and the highest value that it can have.
    positive: ClassVar[bool] = False
    highest: ClassVar[float] = np.inf
    # Whether the values are shares of a number of trials.
    is_share: ClassVar[bool] = False
    # The working information divided by Fisher's. Covariances are multiplied by it.
    inefficiency: ClassVar[float] = 1.0

    # What a subclass must write

    def deviance(self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0) -> float:
        """Return twice the log likelihood that the values lose against means that meet them exactly."""
        squares = (y - mean) ** 2
        return float((squares / variance).sum())

    def working(
        self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0
    ) -> tuple[Array, Array]:
        """Return the working target and the working precision of each value, as two arrays of the shape of `y`.

        At the given `mean`, Σ precision·(target - mean)² must have the same gradient as the deviance.
        """
        return y, np.ones(y.shape) / variance

    def log_weights(self, y: Array, variance: Array | float) -> float:
        """Return the log of the density of values that meet their means, summed over the values.

        A constant may be left out, as the factor 1 / √(2π) is here. It is the same for all models of these values.
        """
        variances = variance * np.ones(y.shape)
        return float(-0.5 * np.log(variances).sum())

    def normaliser(self, y: Array, variance: Array, weights: Array) -> float:
        """Return what must be added to half the deviance to give the negative log likelihood with all its constants.

        That sum is what other programs report.
        """
        return 0.5 * len(y) * np.log(2 * np.pi) - self.log_weights(y, variance)

    def normal_scores(
        self, limits: Array, sides: Array, mean: Array, variance: Array, weights: Array | float
    ) -> Array:
        """Return for each limit the z for which Φ(z) is the probability of a value beyond it.

        Beyond means below where the side is 1, and above where it is -1. `_scores_of_tails` gets z from a CDF.
        """
        return np.asarray(sides * (limits - mean) / np.sqrt(variance))

    @classmethod
    def quantile(cls, probabilities: Array, mean: Array, variance: Array, freedom: float) -> Array:
        """Return the quantiles of a new measurement. The three arrays are broadcast against each other.

        Here `variance` is that of the measurement itself, as `terms` gives it. It was estimated with so many degrees
        of `freedom`, which are infinite if it is known.
        """
        t = stats.t.ppf(probabilities, min(freedom, _MOST_FREEDOM))
        return np.asarray(mean + t * np.sqrt(variance))

    # What a subclass may write

    @classmethod
    def of(cls, values: Array, absolute: bool) -> "Likelihood":
        """Return the likelihood for a column of `values`, which may hold NaN. `absolute` says that it has a sigma."""
        return cls(absolute)

    def impossible(self, values: Array, starts: Array | bool) -> tuple[Array, str]:
        """Return a mask of the values that this noise rules out, and the words that follow a column's name to say why.

        `starts` marks the values at the beginning of a run.
        """
        return np.zeros(values.shape, bool), ""

    @property
    def least_mean(self) -> float:
        """The floor on a mean from which a working precision is taken, where that mean is another model's."""
        return -np.inf

    @property
    def has_level(self) -> bool:
        """Whether the level is estimated from the data."""
        return not self.absolute

    def level(self, y: Array, mean: Array, weights: Array | float = 1.0) -> float:
        """Return the most likely level, where each value's v is the level divided by its weight."""
        squares = weights * (y - mean) ** 2
        return float(squares.sum() / y.size)

    def dispersion(self, deviance: float, count: float) -> float:
        """Return the dispersion that a `deviance` of `count` values calls for."""
        if self.absolute:
            return 1.0
        return deviance / count

    def terms(self, level: float) -> Terms:
        """Return the terms of a measurement's variance at a `level`. For counts, pass the dispersion."""
        return level, 0.0, 0.0

    def variance(self, additive: float, relative: float, mean: Array) -> Array:
        """Return the v of each value, for measurements whose variance is about `additive + relative * mean**2`."""
        return np.asarray(additive + relative * mean**2)

    # What all kinds share

    @property
    def exact(self) -> "Likelihood":
        """This likelihood for the last steps of a fit, which must reach the maximum however far off values lie."""
        return replace(self, reach=_EXACT_REACH)

    def misfit(self, deviance: float, count: float) -> float:
        """Return the part of the negative log likelihood that the deviance decides, at the most likely dispersion.

        Subtracting `log_weights` gives the whole of it in nats, up to a constant.
        """
        if deviance == 0:
            return 0.0
        if not 0 < deviance < np.inf:
            return np.inf
        dispersion = self.dispersion(deviance, count)
        return float(0.5 * (count * np.log(dispersion) + deviance / dispersion - count))


def _scores_of_tails(below: Array, above: Array, sides: Array) -> Array:
    """Return the normal scores of limits, from the probabilities of a value `below` and `above` each.

    The smaller of the two is used, since the larger one may be rounded to 1.
    """
    from_below = ndtri(np.maximum(below, 1e-300))
    from_above = -ndtri(np.maximum(above, 1e-300))
    return np.asarray(sides * np.where(below < above, from_below, from_above))


class Automatic(Likelihood):
    """Gaussian noise that the data may amend: its variance may grow with the mean, and gross values may be left out."""

    name = "auto"
    stated = False

    @classmethod
    def of(cls, values: Array, absolute: bool) -> Likelihood:
        if absolute:  # A sigma leaves nothing to amend.
            return Likelihood(absolute)
        return cls()


class LogNormal(Likelihood):
    """Relative noise, which is Gaussian in the logarithm. Its v is the variance of that logarithm."""

    name = "relative"
    is_gaussian = False
    positive = True

    # The `unit` is this fraction of the column's smallest positive value.
    _UNIT_FRACTION = 1e-3
    # In a band, the logarithm's standard deviation is at most this, however near to zero the mean is.
    _WIDEST_SPREAD = 3

    def _log(self, values: Array) -> Array:
        """Return the logarithm up to a constant, but linear through zero, where a run may start."""
        return np.asarray(np.arcsinh(values / self.unit))

    def deviance(self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0) -> float:
        return super().deviance(self._log(y), self._log(mean), variance)

    def working(
        self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0
    ) -> tuple[Array, Array]:
        lowest = y / self.reach - self.unit
        highest = y * self.reach + self.unit
        near_mean = np.clip(mean, lowest, highest)
        size = np.hypot(near_mean, self.unit)  # The derivative of `_log` is 1 / size.
        log_ratio = self._log(y) - self._log(near_mean)
        target = near_mean + size * log_ratio
        precision = 1 / (variance * size**2)
        return target, precision

    def log_weights(self, y: Array, variance: Array | float) -> float:
        log_jacobian = -float(np.log(np.hypot(y, self.unit)).sum())
        return super().log_weights(y, variance) + log_jacobian

    def normal_scores(
        self, limits: Array, sides: Array, mean: Array, variance: Array, weights: Array | float
    ) -> Array:
        return super().normal_scores(self._log(limits), sides, self._log(mean), variance, weights)

    @classmethod
    def quantile(cls, probabilities: Array, mean: Array, variance: Array, freedom: float) -> Array:
        median = np.maximum(mean, 0.0)
        deviation = np.sqrt(variance)
        spread = deviation / np.maximum(median, deviation / cls._WIDEST_SPREAD + 1e-300)
        t = stats.t.ppf(probabilities, min(freedom, _MOST_FREEDOM))
        return np.asarray(median * np.exp(t * spread))

    @classmethod
    def of(cls, values: Array, absolute: bool) -> Likelihood:
        smallest = values[values > 0].min(initial=np.inf)
        return cls(absolute, unit=float(cls._UNIT_FRACTION * smallest))

    def impossible(self, values: Array, starts: Array | bool) -> tuple[Array, str]:
        is_later_zero = (values == 0) & ~np.asarray(starts)
        return (values < 0) | is_later_zero, "is not above 0, as noise='relative' needs"

    def level(self, y: Array, mean: Array, weights: Array | float = 1.0) -> float:
        return super().level(self._log(y), self._log(mean), weights)

    def terms(self, level: float) -> Terms:
        return level * self.unit**2, 0.0, level

    def variance(self, additive: float, relative: float, mean: Array) -> Array:
        return np.full(mean.shape, relative)


class AutomaticLogNormal(LogNormal):
    """Relative noise that the data chose, where the user left the noise to them."""

    stated = False


class _Counts(Likelihood):
    """The base class of counts, which may scatter more than chance alone makes them, but never less.

    A censored count may equal its limit.
    """

    is_gaussian = False
    positive = True

    @classmethod
    def of(cls, values: Array, absolute: bool) -> Likelihood:
        if absolute:
            raise ValueError(f"noise={cls.name!r} fixes the variance, so it takes no sigma.")
        return cls()

    @property
    def has_level(self) -> bool:
        return False

    def level(self, y: Array, mean: Array, weights: Array | float = 1.0) -> float:
        return 1.0

    def dispersion(self, deviance: float, count: float) -> float:
        return max(deviance / count, 1.0)


def _last_count_below(limits: Array, sides: Array) -> Array:
    """Return the highest whole number on the lower side of each limit. A limit itself belongs to the censored side."""
    at_or_below = np.floor(limits + 1e-9)
    strictly_below = np.ceil(limits - 1e-9) - 1
    return np.where(sides > 0, at_or_below, strictly_below)


class Poisson(_Counts):
    """Counts of events. A weight is an exposure, and the value is then the count divided by that exposure."""

    name = "poisson"

    # A mean is taken as at least this many counts, divided by the `reach`, so that its logarithm is finite.
    _LEAST_RATE = 0.03
    # Another model's mean is taken as at least this many counts. Otherwise a path that dies out would get such
    # weights that it forced every other model to die out too.
    _LEAST_BORROWED_RATE = 0.2
    # Quantiles are exact where the mean is below this many times the dispersion.
    _FEW_COUNTS = 10

    def _rate(self, mean: Array) -> Array:
        """Return the mean, kept above zero."""
        return np.asarray(np.maximum(mean, self._LEAST_RATE * self.unit / self.reach))

    def deviance(self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0) -> float:
        rate = self._rate(mean)
        # A negative mean pays for its distance from zero, so that the deviance still leads back from there.
        below_zero = np.maximum(-mean, 0)
        halves = xlogy(y, y / rate) - y + rate + below_zero
        return float(2 * (weights * halves).sum() / self.unit)

    def working(
        self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0
    ) -> tuple[Array, Array]:
        near_rate = np.maximum(self._rate(mean), y / self.reach)
        return y, weights / (self.unit * near_rate)

    def log_weights(self, y: Array, variance: Array | float) -> float:
        # By Stirling's formula in Gosper's form, a count k at the mean k has the probability 1 / √(2π (k + 1/6)).
        variances = self.unit * (y + self.unit / 6)
        return float(-0.5 * np.log(variances).sum())

    def normaliser(self, y: Array, variance: Array, weights: Array) -> float:
        counts = weights * y / self.unit
        log_probabilities = xlogy(counts, counts) - counts - gammaln(counts + 1)
        return float(len(y) * np.log(self.unit) - log_probabilities.sum())

    def normal_scores(
        self, limits: Array, sides: Array, mean: Array, variance: Array, weights: Array | float
    ) -> Array:
        expected = weights * self._rate(mean) / self.unit
        last = _last_count_below(weights * limits / self.unit, sides)
        below = stats.poisson.cdf(last, expected)
        above = stats.poisson.sf(last, expected)
        return _scores_of_tails(below, above, sides)

    @classmethod
    def quantile(cls, probabilities: Array, mean: Array, variance: Array, freedom: float) -> Array:
        """Return the quantiles of the negative binomial distribution with that mean and variance."""
        rate = np.maximum(mean, 1e-9)
        dispersion = np.maximum(variance / rate, 1 + 1e-6)
        probabilities, rate, dispersion = np.broadcast_arrays(probabilities, rate, dispersion)

        # Large counts are about gamma-distributed, so their cube root is about normal (Wilson and Hilferty).
        spread = np.sqrt(dispersion / rate) / 3
        cube_root = 1 - spread**2 + stats.norm.ppf(probabilities) * spread
        counts = np.round(rate * np.maximum(cube_root, 0.0) ** 3)

        few = rate < cls._FEW_COUNTS * dispersion
        successes = rate[few] / (dispersion[few] - 1)
        counts[few] = stats.nbinom.ppf(probabilities[few], successes, 1 / dispersion[few])
        return np.asarray(counts)

    def impossible(self, values: Array, starts: Array | bool) -> tuple[Array, str]:
        return values < 0, "is negative, and noise='poisson' needs counts"

    @property
    def least_mean(self) -> float:
        return self._LEAST_BORROWED_RATE * self.unit

    def terms(self, level: float) -> Terms:
        return 0.0, level * self.unit, 0.0


# The probability of a success is kept so far from 0 and from 1, so that its logarithms are finite.
_LEAST_CHANCE = 1e-9


def _chance(mean: Array) -> Array:
    """Return the mean as the probability of a success."""
    return np.asarray(np.clip(mean, _LEAST_CHANCE, 1 - _LEAST_CHANCE))


class Binomial(_Counts):
    """Proportions of successes. The weight of each is its number of trials."""

    name = "binomial"
    highest = 1.0
    is_share = True

    def deviance(self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0) -> float:
        chance = _chance(mean)
        of_successes = xlogy(y, y / chance)
        of_failures = xlogy(1 - y, (1 - y) / (1 - chance))
        # A mean outside of 0 to 1 pays for its distance, so that the deviance still leads back from there.
        outside = np.abs(mean - np.clip(mean, 0, 1))
        halves = of_successes + of_failures + outside
        return float(2 * (weights * halves).sum())

    def working(
        self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0
    ) -> tuple[Array, Array]:
        # A mean that meets its value, as it does before any fit, gets half a trial on each side.
        meets_value = mean == np.maximum(y, _LEAST_CHANCE)
        smoothed = (weights * y + 0.5) / (weights + 1)
        chance = np.where(meets_value, smoothed, _chance(mean))
        near_chance = np.clip(chance, y / self.reach, 1 - (1 - y) / self.reach)
        return y, weights / (near_chance * (1 - near_chance))

    def log_weights(self, y: Array, variance: Array | float) -> float:
        # Here v is one over the number of trials. The sixths come from Stirling's formula, as for Poisson's counts.
        successes = y + variance / 6
        failures = 1 - y + variance / 6
        return float(-0.5 * np.log(variance * successes * failures).sum())

    def normaliser(self, y: Array, variance: Array, weights: Array) -> float:
        successes = weights * y
        failures = weights * (1 - y)
        log_ways = gammaln(successes + failures + 1) - gammaln(successes + 1) - gammaln(failures + 1)
        log_probabilities = log_ways + xlogy(successes, y) + xlogy(failures, 1 - y)
        return -float(log_probabilities.sum())

    def normal_scores(
        self, limits: Array, sides: Array, mean: Array, variance: Array, weights: Array | float
    ) -> Array:
        trials = np.maximum(np.round(weights), 1)
        last = _last_count_below(trials * limits, sides)
        successes = stats.binom(trials, _chance(mean))
        return _scores_of_tails(successes.cdf(last), successes.sf(last), sides)

    @classmethod
    def quantile(cls, probabilities: Array, mean: Array, variance: Array, freedom: float) -> Array:
        """Return the quantiles of the proportion among as many trials as give that variance."""
        chance = _chance(mean)
        positive_variance = np.where(variance > 0, variance, np.inf)
        trials = np.round(chance * (1 - chance) / positive_variance)
        trials = np.maximum(trials, 1)
        return np.asarray(stats.binom.ppf(probabilities, trials, chance) / trials)

    @classmethod
    def of(cls, values: Array, absolute: bool) -> Likelihood:
        likelihood = super().of(values, absolute)
        if np.isin(values, (0, 1)).all():
            return Bernoulli()
        return likelihood

    def impossible(self, values: Array, starts: Array | bool) -> tuple[Array, str]:
        cause = (
            "is not between 0 and 1. noise='binomial' needs proportions, with their trials as sample_weight"
        )
        return (values < 0) | (values > 1), cause

    @property
    def least_mean(self) -> float:
        return _LEAST_CHANCE

    def terms(self, level: float) -> Terms:
        return 0.0, level, -level


class Bernoulli(Binomial):
    """Outcomes of 0 or 1, which cannot show more scatter than chance gives them."""

    def dispersion(self, deviance: float, count: float) -> float:
        return 1.0


# Student's degrees of freedom ν. Lange, Little and Taylor (1989) found 4 to serve widely.
_NU = 4.0


class Student(Likelihood):
    """Noise with the heavy tails of Student's t, under which gross values have little say. Its scale is √v."""

    name = "robust"
    is_gaussian = False
    has_heavy_tails = True
    inefficiency = (_NU + 3) / (_NU + 1)

    # The steps of the EM algorithm for the level: a few in a search, and enough to converge for the `exact` likelihood.
    _ROUGH_STEPS = 8
    _EXACT_STEPS = 30

    def deviance(self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0) -> float:
        squares = (y - mean) ** 2 / variance
        return float((_NU + 1) * np.log1p(squares / _NU).sum())

    def working(
        self, y: Array, mean: Array, variance: Array | float, weights: Array | float = 1.0
    ) -> tuple[Array, Array]:
        squares = (y - mean) ** 2
        return y, (_NU + 1) / (_NU * variance + squares)

    def normaliser(self, y: Array, variance: Array, weights: Array) -> float:
        log_peak = stats.t.logpdf(0, _NU)
        return float(-len(y) * log_peak) - self.log_weights(y, variance)

    def normal_scores(
        self, limits: Array, sides: Array, mean: Array, variance: Array, weights: Array | float
    ) -> Array:
        t = (limits - mean) / np.sqrt(variance)
        return _scores_of_tails(stats.t.cdf(t, _NU), stats.t.sf(t, _NU), sides)

    @classmethod
    def quantile(cls, probabilities: Array, mean: Array, variance: Array, freedom: float) -> Array:
        return super().quantile(probabilities, mean, variance, min(freedom, _NU))

    def level(self, y: Array, mean: Array, weights: Array | float = 1.0) -> float:
        """Return the most likely level, by the EM algorithm from the median square."""
        squares = weights * (y - mean) ** 2
        level = float(np.median(squares)) + 1e-300
        n_steps = self._ROUGH_STEPS if self.reach < _EXACT_REACH else self._EXACT_STEPS
        for _ in range(n_steps):
            damped_squares = (_NU + 1) * squares / (_NU + squares / level)
            level = float(np.mean(damped_squares)) + 1e-300
        return level

    def dispersion(self, deviance: float, count: float) -> float:
        return 1.0


# The kinds of noise that a user can name, in the order in which messages list them.
LIKELIHOODS = {kind.name: kind for kind in (Automatic, Likelihood, LogNormal, Poisson, Binomial, Student)}
