"""What every answer says about its fit, whatever the kind of data."""

from collections.abc import Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Answer
from skodesr._expressions.symbolic import quoted
from skodesr._fitting.discrepancy import streak_chance
from skodesr._fitting.fit import EXACT, Fit
from skodesr._fitting.problem import Problem
from skodesr._search.pool import Candidate
from skodesr._search.settings import Verdicts

_NOTABLE = 1.1  # times the plain standard errors


def source_of(candidate: Candidate, edit: bool) -> str:
    """Without an `edit`, every form is the network's."""
    if not candidate.fit.model.holes:
        return "standard" if candidate.sources else "given"
    return "search" if edit and set(candidate.sources) != {"network"} else "network"


def with_findings(
    answer: Answer, problem: Problem, fit: Fit, independence: float, names: Sequence[str], sizes: Array
) -> Answer:
    """The measured columns have those `names`, and were divided by those `sizes`."""
    likelihoods = problem.likelihoods
    spare = problem.degrees_of_freedom(fit)
    remarks = list(answer.findings.remarks)
    amended = [quoted(names[k]) for k in problem.amended() if fit.unexplained[k] > EXACT]
    if amended and len(answer.errors):
        remarks.append(
            f"The noise of {some_of(amended)} grows with its value, so the fit was weighted for relative noise. "
            "noise='additive' gives plain least squares."
        )
    if len(answer.errors) and (widening := np.sqrt(problem.widening(independence))) > _NOTABLE:
        remarks.append(
            f"Neighbouring residuals are correlated, so the standard errors were widened {widening:.2g} times."
        )
    terms = np.array(problem.noise_terms(fit)) * np.power.outer(sizes[: len(likelihoods)], [2, 1, 0])
    answer = answer.found(
        fraction=independence,
        streak=streak_chance(problem.ordered_residuals(fit)) < Verdicts.STREAK,
        spare=spare,
        remarks=tuple(remarks),
        noise=tuple(map(tuple, terms.tolist())),
        likelihoods=tuple(likelihood.name for likelihood in likelihoods),
    )
    if any(known := [likelihood.absolute for likelihood in likelihoods]):
        spare = max(round(spare * problem.counts[known].sum() / problem.count), 1)
        return answer.with_chi_square(float(fit.deviances[known].sum()), spare, all(known))
    return answer
