"""An answer's kind of noise as `Measurements`, and what a fit then says of its size.

The variance of a value is a polynomial in its mean m, whose *terms* are: additive + linear |m| + relative m².
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls
from scipy.stats import chi2

from skodesr._compiled import Array
from skodesr._estimators.answers import Findings
from skodesr._estimators.final.study import Study
from skodesr._inference.measurements import Column, Measurements
from skodesr._model.likelihood import LIKELIHOODS, Automatic, Bernoulli, Likelihood, Terms
from skodesr._search.dispersion import CLEAR_SCATTER

# Noise that grows with the value must beat constant noise by this many nats.
_CLEAR_GROWTH = 3.0
# A count that is expected next to never has a huge kurtosis. It is capped, or it would silence all the others.
_MOST_KURTOSIS = 10.0
# A formula describes the variances if it misses few of the standard deviations by more than this factor,
_UNEVEN = 2.0
# where few is at most this fraction.
_MOST_UNEVEN = 0.1
# A polynomial replaces a constant variance only if it leaves less than this fraction of the constant's misfit.
_POLYNOMIAL_GAIN = 0.5


def kind_of(findings: Findings, column: int) -> type[Likelihood]:
    """Return the class of a column's likelihood. A model that was stored without one left its noise to the data."""
    if not findings.likelihoods:
        return Automatic
    return LIKELIHOODS[findings.likelihoods[column]]


def grows(findings: Findings, column: int) -> bool:
    """Return whether a column's noise was left to the data, and was found to grow with the mean."""
    if kind_of(findings, column) is not Automatic or not findings.noise:
        return False
    _, _, relative = findings.noise[column]
    return relative > 0


def _growth(findings: Findings, column: int, means: Array) -> Array:
    """Return the factor by which the variance of growing noise at each mean exceeds that at 0."""
    additive, _, relative = findings.noise[column]
    growth = 1 + relative / additive * means**2
    return np.minimum(growth, 1e250)


def _size_of(values: Array) -> float:
    """Return the root mean square of the values, or 1 if they are all 0."""
    return float(np.sqrt(np.mean(values**2))) or 1.0


def measurements_of(
    study: Study, findings: Findings, means: Array, with_formula: Collection[int] = ()
) -> Measurements:
    """Return the study's values with their likelihoods. Noise that grows gets its weights from the `means`.

    The variances of the columns `with_formula` are left to a `NoiseFormula`.
    """
    columns = [_column(study, findings, means, k, k in with_formula) for k in range(len(study.names))]
    return Measurements(columns, study.values.bounds)


def _column(study: Study, findings: Findings, means: Array, k: int, has_formula: bool = False) -> Column:
    values = study.values
    places = np.flatnonzero(values.columns == k)
    y = values.y[places]
    sigma = np.ones(len(places)) if has_formula else values.sigma[places]
    weights = values.weights[places]
    has_sigma = bool(np.isfinite(sigma).any())
    likelihood = kind_of(findings, k).of(y, has_sigma).exact

    variances = 1.0 / weights
    if likelihood.absolute:
        variances = sigma**2 / weights
    if grows(findings, k):
        variances = variances * _growth(findings, k, means[places])
    numerical_error = study.precision * _size_of(y)
    return Column(likelihood, places, y, values.sides[places], variances, weights, numerical_error)


def with_free_noise(measurements: Measurements) -> Measurements:
    """Return the measurements with no column's level of noise held, so that each takes its likeliest."""
    return measurements.holding([None] * len(measurements.columns))


def largest_log_change(before: Measurements, after: Measurements) -> float:
    """Return the largest change in the logarithm of any value's variance."""
    changes = []
    for old, new in zip(before.columns, after.columns, strict=True):
        old_variances = old.variances * (old.held or 1.0)
        new_variances = new.variances * (new.held or 1.0)
        log_ratios = np.log(new_variances / old_variances)
        changes.append(np.abs(log_ratios).max())
    return float(max(changes))


def without_unclear_growth(study: Study, findings: Findings, means: Array) -> Findings:
    """Return the findings with constant noise in each column whose noise does not clearly grow with its value.

    The search weighs values on slight evidence, which a reported number should not rest on.
    """
    growing = [k for k in range(len(findings.noise)) if grows(findings, k)]
    if not growing:
        return findings
    constant_noise = tuple((additive, linear, 0.0) for additive, linear, _ in findings.noise)
    without_growth = findings._replace(noise=constant_noise)

    noise = list(findings.noise)
    for k in growing:
        misfit_with = _least_misfit(_column(study, findings, means, k), means)
        misfit_without = _least_misfit(_column(study, without_growth, means, k), means)
        if misfit_with > misfit_without - _CLEAR_GROWTH:
            noise[k] = constant_noise[k]
    return findings._replace(noise=tuple(noise))


def _least_misfit(column: Column, all_means: Array) -> float:
    """Return the misfit of a column at its likeliest level of noise."""
    means = all_means[column.places]
    return column.misfit(means, column.factor(means))


def with_least_noise(measurements: Measurements, means: Array, n_acting: Sequence[int]) -> Measurements:
    """Return the measurements with a floor on the noise of each column that could be met exactly.

    `n_acting` counts the unknowns that act on each column. A column with hardly more values than that could be met
    at the expense of the others. So where its noise was left to the data, its residuals count as no smaller than
    a part of those of all columns.
    """
    relative_residuals = []
    for column in measurements.columns:
        residuals = column.y - means[column.places]
        relative_residuals.append(residuals[column.plain] / _size_of(column.y))
    pooled_variance = float(np.mean(np.concatenate(relative_residuals) ** 2))

    columns = []
    for column, n_unknowns in zip(measurements.columns, n_acting, strict=True):
        if not column.likelihood.stated and column.count <= n_unknowns + 1:
            floor = _size_of(column.y) * np.sqrt(pooled_variance / max(column.count, 1))
            column = replace(column, error=max(column.error, floor))
        columns.append(column)
    return replace(measurements, columns=columns)


def dispersion(column: Column, means: Array, freedom: float) -> float:
    """Return the overdispersion of counts or proportions, which is 1 unless they clearly scatter too much.

    It is Pearson's χ² over its degrees of `freedom`. Small counts make that sum vary more than χ² does, so the test
    matches its variance (McCullagh and Nelder 1989).
    """
    likelihood = column.likelihood
    if isinstance(likelihood, Bernoulli) or freedom < 1:
        return 1.0
    y = column.y[column.plain]
    mean = means[column.plain]
    weights = column.weights[column.plain]
    _, precisions = likelihood.working(mean, mean, 1.0, weights)
    variances = 1 / precisions
    pearson = float(((y - mean) ** 2 / variances).sum())

    is_binomial = likelihood.is_share
    if is_binomial:
        kurtosis = (1 - 6 * variances * weights) / (variances * weights**2)
    else:
        kurtosis = 1 / (variances * weights**2)
    mean_kurtosis = float(np.minimum(kurtosis, _MOST_KURTOSIS).mean())
    variance_ratio = max(1 + 0.5 * mean_kurtosis, 0.1)
    p_value = chi2.sf(pearson / variance_ratio, freedom / variance_ratio)
    if p_value < CLEAR_SCATTER:
        return pearson / freedom
    return 1.0


def noise_terms(
    findings: Findings, k: int, column: Column, means: Array, factor: float
) -> tuple[Terms, bool]:
    """Return the terms of the variance of a new value of column k, and whether they describe the fitted values.

    They do not if they are only the mean of sigmas or weights that differ widely. `means` are those of this
    column, and `factor` is the fitted factor on its variances.
    """
    likelihood = column.likelihood
    is_growing = grows(findings, k)
    variances = factor * column.variances
    if is_growing:
        variances = variances / _growth(findings, k, means)
    additive, linear, relative = likelihood.terms(float(variances.mean()))
    if is_growing:
        old_additive, _, old_relative = findings.noise[k]
        relative = additive * old_relative / old_additive
    terms = (additive, linear, relative)

    follows_from_mean = not likelihood.has_level and not likelihood.absolute
    are_equal = np.ptp(variances) <= 1e-9 * variances.max()
    if follows_from_mean or are_equal or _describes(variances.mean(), variances):
        return terms, True
    if likelihood.is_gaussian and not is_growing:
        polynomial = _variance_polynomial(means, variances)
        if polynomial is not None:
            return polynomial, True
    return terms, False


def _variance_polynomial(means: Array, variances: Array) -> Terms | None:
    """Return the terms that give those variances from the means, or None if none do.

    Weights or sigmas often follow the value, as 1/y² does. The terms are fitted by non-negative least squares
    on the relative error.
    """
    powers = np.abs(means[:, None]) ** np.arange(3)
    design = powers / variances[:, None]
    lengths = np.linalg.norm(design, axis=0) + 1e-300
    scaled_design = design / lengths
    coefficients, misfit = nnls(scaled_design, np.ones(len(means)))

    misfit_of_constant = np.linalg.norm(variances.mean() / variances - 1)
    fitted = scaled_design @ coefficients * variances
    if misfit < _POLYNOMIAL_GAIN * misfit_of_constant and _describes(fitted, variances):
        additive, linear, relative = (coefficients / lengths).tolist()
        return additive, linear, relative
    return None


def _describes(fitted: Array | float, variances: Array) -> bool:
    """Return whether nearly all the `fitted` variances are near the true ones."""
    log_ratios = np.log(fitted / variances)
    is_far = np.abs(log_ratios) > 2 * np.log(_UNEVEN)
    return bool(np.mean(is_far) <= _MOST_UNEVEN)
