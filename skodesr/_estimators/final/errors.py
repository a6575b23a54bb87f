"""The covariances of an answer's constants: of the typical ones, and of each run's or group's own."""

import numpy as np

from skodesr._estimators.answers import Answer
from skodesr._estimators.final.fitting import FinalFit
from skodesr._fitting.uncertainty import Uncertainty
from skodesr._fitting.variation import unshrunk
from skodesr._inference.covariance import Covariance
from skodesr._inference.traces import Optimum

# A direction in which the constants are arbitrary counts as an unresolved one of this length.
ENDLESS = 1e6


def with_errors(answer: Answer, fit: FinalFit, best: Optimum, factor: float) -> Answer:
    """Return the answer with its `best` optimum and the covariances there. `factor` scales all standard errors.

    Any scale that the equations leave arbitrary was held in the fit, and joins the unresolved directions here.
    """
    unresolved = factor * fit.parameters.report.matrix @ fit.covariance.unresolved
    n_rows, n_scales = answer.arbitrary.shape
    arbitrary = np.zeros((len(unresolved), n_scales))
    arbitrary[:n_rows] = ENDLESS * answer.arbitrary
    unresolved = np.hstack([unresolved, arbitrary])

    resolved_root = best.root[: answer.n_unknowns]
    unresolved_root = unresolved[: answer.n_unknowns]
    uncertainty = Uncertainty(resolved_root @ resolved_root.T, unresolved_root @ unresolved_root.T)
    answer = answer._replace(
        covariance=uncertainty.covariance,
        errors=uncertainty.errors,
        unresolved=unresolved,
        optima=(best,),
        own_constants=tuple(fit.parameters.own.tolist()),
    )
    if answer.population is None:
        return answer
    return _with_own_errors(answer, fit, best, factor)


def _with_own_errors(answer: Answer, fit: FinalFit, best: Optimum, factor: float) -> Answer:
    """Return the answer with the covariance of each owner's constants, and that between them and the typical ones.

    An owner's error has two independent parts: that of the shared unknowns, and that of its local ones given those.
    """
    count = answer.n_unknowns
    unknowns = fit.objective.unknowns
    n_local = len(unknowns.priors)
    _, jacobians = unknowns.arguments(fit.point.z)
    by_local = jacobians[:, :count, :n_local]
    by_shared = jacobians[:, :count, n_local:]

    local_root = by_local
    if n_local:
        conditional = _with_wider_spreads(fit)
        by_shared = by_shared + by_local @ conditional.leaning
        local_root = factor * by_local @ conditional.local_root
    shared_root = factor * by_shared @ fit.covariance.root
    shared_part = shared_root @ shared_root.swapaxes(1, 2)
    local_part = local_root @ local_root.swapaxes(1, 2)

    # A run or a group that took no part in the fit keeps NaN.
    owners = fit.parameters.owners
    shape = (len(answer.runs), count, count)
    covariances = np.full(shape, np.nan)
    covariances[owners] = shared_part + local_part
    links = np.full(shape, np.nan)
    links[owners] = shared_root @ best.root[:count].T
    return answer._replace(own_covariances=covariances, own_links=links, owners=tuple(owners.tolist()))


def _with_wider_spreads(fit: FinalFit) -> Covariance:
    """Return the covariance that the fit would have with wider spreads, since its own are only estimates."""
    priors = fit.objective.unknowns.priors
    is_random = priors > 0
    if not is_random.any():
        return fit.covariance
    spreads = 1 / priors[is_random]
    own_variances = (fit.covariance.local_root**2).sum(axis=2)
    variances = own_variances.mean(axis=0)[is_random]
    information = (spreads**2 - variances) / spreads**4
    wider = unshrunk(spreads, information, fit.parameters.count)

    # The last rows of each owner's block hold its priors.
    prior_rows = np.flatnonzero(is_random) - len(priors)
    blocks = fit.point.blocks.copy()
    blocks[:, prior_rows] *= (spreads / wider)[:, None]
    return Covariance.at(fit.objective, fit.point._replace(blocks=blocks))
