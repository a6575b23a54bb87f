"""One dispersion for all forms of a comparison, where the noise is known.

Counts may scatter more than chance makes them. While a search goes on, each form has the dispersion that suits it, so
a wrong one can call its misfit noise. The comparison takes the dispersion from the closest form, and holds all others
to that, as quasi-likelihood does (Burnham and Anderson 2002, Model Selection and Multimodel Inference, section 2.5).
"""

from collections.abc import Sequence

from scipy.stats import chi2

from skodesr._search.pool import Candidate, P, Pool

# Counts are overdispersed if chance alone would scatter them so much more rarely than this.
CLEAR_SCATTER = 0.01


def with_shared_dispersions(pool: Pool[P], others: Sequence[Candidate] = ()) -> Pool[P]:
    """Return the pool with one dispersion for each column of counts, and with 1 for each column that has a sigma.

    The closest form may be among the `others`, which are fitted to the same values.
    """
    candidates = [*pool.candidates.values(), *others]
    dispersions = {}
    for k, likelihood in enumerate(pool.problem.likelihoods):
        if not likelihood.has_level and pool.problem.counts[k]:
            dispersions[k] = min(_dispersion(candidate, k) for candidate in candidates)
    if not dispersions:
        return pool
    return pool.reweighed(pool.weighing._replace(dispersions=dispersions))


def _dispersion(candidate: Candidate, column: int) -> float:
    """Return the dispersion that a column has around a candidate, which is 1 unless it is clearly more."""
    problem, fit = candidate.problem, candidate.fit
    count = problem.counts[column]
    freedom = max(count * (1 - len(fit.unknowns) / problem.count), 1.0)
    deviance = fit.deviances[column]
    if chi2.sf(deviance, freedom) > CLEAR_SCATTER:
        return 1.0
    return float(problem.likelihoods[column].dispersion(deviance, freedom))
