"""The one judgement of an answer's residuals. The verdict, the notes and the warnings all speak from it.

Each column is tested for a pattern: correlation between neighbours, lack of fit to replicates, or a bend. Where sigma
is known, a chi-square test says whether the residuals are too large. These tests and R² decide the `Adequacy`.
Residuals are in standard deviations of the likelihood, so nothing here depends on units.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import chi2
from scipy.stats import f as fisher

from skodesr._compiled import Array
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.final.noise import grows
from skodesr._estimators.final.study import Study
from skodesr._estimators.thresholds import Verdicts
from skodesr._expressions.tree import parameters_of
from skodesr._inference.measurements import Column, Measurements
from skodesr._inference.patterns import Pattern, bend, lack_of_fit

# A column with more values than this is not sorted into replicates.
_MOST_REPLICATED = 20_000
# A pattern with a smaller p-value than this is beyond doubt.
_BEYOND_DOUBT = Verdicts.CLEAR / 10


class Residuals(NamedTuple):
    """What a fit leaves of its measurements, value by value."""

    measurements: Measurements
    means: Array
    basis: Array  # A root of the hat matrix, as `Covariance.basis` gives it.
    spare: float  # The residual degrees of freedom.
    is_noise_known: bool
    n_local: int = 0  # This many first columns of the basis belong to each run or group alone.


class _Tests(NamedTuple):
    """The outcome of all tests of the residuals."""

    patterned: Array  # Whether each column has a pattern that matters.
    is_excessive: bool  # Whether the residuals are larger than a known sigma allows.
    is_clear: bool  # Whether either of those is beyond what chance gives now and then.


def judged(answer: Answer, study: Study, left: Residuals) -> Answer:
    """Return the answer with its adequacy, its chi-square and the widening of its errors. It needs its R² first."""
    columns = left.measurements.columns
    standardised = left.measurements.weighed(left.means).residuals
    patterns = [_clearest_pattern(answer, study, left, standardised, k) for k in range(len(columns))]

    is_excessive = False
    chi_square = _chi_square(answer, left)
    if chi_square is not None:
        answer = answer._replace(chi_square=chi_square)
        is_excessive = bool(chi2.sf(*chi_square) < Verdicts.EXCESS)

    widening = 1.0
    if answer.findings.may_widen:
        widening = _widening(columns, patterns)

    adequacy, column = _adequacy(answer, left, _tests(columns, patterns, is_excessive))
    return answer.found(
        adequacy=adequacy.value,
        column=column,
        widening=widening,
        spare=left.spare,
        known_noise=left.is_noise_known,
    )


def _clearest_pattern(answer: Answer, study: Study, left: Residuals, standardised: Array, k: int) -> Pattern:
    """Return the clearest pattern among the `standardised` residuals of column k."""
    if _is_exact(answer, study, left, k):
        return Pattern()
    among_neighbours = [
        neighbours.pattern(standardised[chosen], left.basis[chosen], left.n_local)
        for chosen, neighbours in study.neighbours(answer, k)
    ]
    best = max(among_neighbours, key=lambda pattern: pattern.score, default=Pattern())

    column = left.measurements.columns[k]
    places = column.places[column.plain]
    is_decided = best.chance < _BEYOND_DOUBT and best.correlation > Verdicts.CORRELATION
    if is_decided or len(places) > _MOST_REPLICATED:
        return best

    # The further tests count only where they are clear, so that they add few false alarms.
    further = _further_patterns(study, left, standardised, places)
    significant = [pattern for pattern in further if pattern.chance < Verdicts.CLEAR]
    if best.chance < Verdicts.CHANCE:
        significant.append(best)
    return max(significant, key=lambda pattern: pattern.correlation, default=best)


def _is_exact(answer: Answer, study: Study, left: Residuals, k: int) -> bool:
    """Return whether the residuals of column k are no more than rounding or a solver's error."""
    column = left.measurements.columns[k]
    places = column.places[column.plain]
    squares = (study.values.y[places] - left.means[places]) ** 2
    least_squares = study.values.resolutions[places] ** 2
    if grows(answer.findings, k):
        weights = 1 / column.variances[column.plain]
        squares = weights * squares
        least_squares = weights * least_squares
    return bool(squares.sum() <= least_squares.sum())


def _further_patterns(study: Study, left: Residuals, standardised: Array, places: Array) -> list[Pattern]:
    """Return the test for lack of fit, and that for a bend if the values lie along one dimension."""
    coordinates = study.coordinates(places)
    residuals = standardised[places]
    basis = left.basis[places]
    patterns = [lack_of_fit(coordinates, residuals, basis, left.n_local)]
    if len(coordinates) == 1:
        patterns.append(bend(coordinates[0], residuals, basis, left.n_local))
    return patterns


def _chi_square(answer: Answer, left: Residuals) -> tuple[float, int] | None:
    """Return the chi-square of the columns whose sigma is known and its degrees of freedom, or None without such."""
    is_fitted = {k for k, formula in answer.model.sigmas.items() if parameters_of(formula)}
    columns = enumerate(left.measurements.columns)
    known = [column for k, column in columns if column.likelihood.absolute and k not in is_fitted]
    if not known:
        return None
    value = sum(column.deviance(left.means[column.places]) for column in known)
    count = sum(column.count for column in known)
    freedom = round(left.spare * count / left.measurements.count)
    return value, max(freedom, 1)


def _is_significant(pattern: Pattern, n_columns: int) -> bool:
    """Return whether a pattern is significant, with Bonferroni's correction for the number of columns."""
    return pattern.chance < Verdicts.CHANCE / n_columns


def _widening(columns: Sequence[Column], patterns: Sequence[Pattern]) -> float:
    """Return the factor on each variance for residuals with the correlation r, which is (1 + r) / (1 - r).

    The correlation is the mean over all values, and counts as 0 in a column where it is not significant.
    """
    correlations = np.zeros(len(columns))
    for k, pattern in enumerate(patterns):
        if _is_significant(pattern, len(columns)):
            correlations[k] = pattern.correlation
    counts = [column.count for column in columns]
    correlation = float(np.average(correlations, weights=counts))
    return min((1 + correlation) / (1 - correlation), Verdicts.MOST_WIDENING)


def _tests(columns: Sequence[Column], patterns: Sequence[Pattern], is_excessive: bool) -> _Tests:
    patterned = np.zeros(len(columns), bool)
    is_clear = is_excessive
    for k, pattern in enumerate(patterns):
        patterned[k] = _matters(pattern, columns[k], len(columns))
        # A p-value above one half is that of alternating residuals, which matter only where they are clear.
        may_be_chance = _BEYOND_DOUBT < pattern.chance < 0.5
        if patterned[k] and not may_be_chance:
            is_clear = True
    return _Tests(patterned, is_excessive, is_clear)


def _matters(pattern: Pattern, column: Column, n_columns: int) -> bool:
    """Return whether a column's pattern is both significant and strong enough to count."""
    # Residuals that alternate are those of a wave that is sampled too rarely.
    if pattern.score < -Verdicts.ALTERNATION and pattern.correlation < -Verdicts.CORRELATION:
        return True
    # Proportions of few trials are so noisy that any significant pattern matters.
    holds_proportions = column.likelihood.is_share
    least_correlation = 0.0 if holds_proportions else Verdicts.CORRELATION
    return _is_significant(pattern, n_columns) and pattern.correlation > least_correlation


def _adequacy(answer: Answer, left: Residuals, tests: _Tests) -> tuple[Adequacy, int]:
    """Return what the residuals say of the model, and the column that decides it."""
    explained = np.array(answer.findings.explained)
    has_pattern = tests.patterned.any()
    worst = int(explained.argmin())
    if has_pattern:
        worst = int(np.where(tests.patterned, explained, np.inf).argmin())

    least_freedom = 1 if left.is_noise_known else Verdicts.LEAST_SPARE
    if left.spare < least_freedom:
        return Adequacy.TOO_FEW, worst
    if not has_pattern and not tests.is_excessive:
        best = int(explained.argmax())
        return _adequacy_with_white_residuals(answer, left, explained[best]), best

    least_explained = Verdicts.FOLLOWS
    if answer.source == "given" and not tests.is_clear:
        # What chance gives now and then must not condemn a model that explains little because the noise is large.
        least_explained = 0.0
    if explained[worst] < least_explained:
        return Adequacy.LOST, worst
    if has_pattern:
        return Adequacy.PATTERN, worst
    return Adequacy.EXCESS, worst


def _adequacy_with_white_residuals(answer: Answer, left: Residuals, explained: float) -> Adequacy:
    """Return the adequacy of a model whose residuals passed all tests. `explained` is the R² of its best column."""
    if left.is_noise_known or max(answer.score, explained) >= Verdicts.FOLLOWS:
        return Adequacy.NOISE

    # Noise of unknown size could hide anything. So a model that explains little must at least beat the mean.
    beats_mean = _beats_mean(left, explained)
    if answer.source != "given":
        return Adequacy.WEAK if beats_mean else Adequacy.LOST
    if explained < -Verdicts.FOLLOWS:
        return Adequacy.LOST
    return Adequacy.NOISE if beats_mean else Adequacy.WEAK


def _beats_mean(left: Residuals, explained: float) -> bool:
    """Return whether a model with that R² beats a constant in the overall F test."""
    model_freedom = max(left.measurements.count - left.spare - 1, 1)
    explained_variance = explained / model_freedom
    residual_variance = (1 - explained) / left.spare
    p_value = fisher.sf(explained_variance / residual_variance, model_freedom, left.spare)
    return bool(p_value < Verdicts.CHANCE)
