"""What the summary of a fit says about the search, the data and the best answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skodesr._data.arguments import some_of
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.systems.drafts import Draft
from skodesr._estimators.systems.preparing import place_of
from skodesr._estimators.systems.totals import noisy_totals
from skodesr._estimators.verdicts import on_residuals
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._search.systems.search import SystemSearch

_MOST_NAMED_OUTLIERS = 6


def notes_on_data(search: SystemSearch, best: Draft, labels: Sequence[Any]) -> list[str]:
    """Return notes on the data that the search has left out, and on totals that stay constant."""
    has_searched = bool(search.pool.best.fit.model.holes)
    on_outliers = _on_outliers(search, best, labels)
    if not has_searched:
        return on_outliers
    return [*_on_thinning(search), *on_outliers, *_on_totals(search, best)]


def on_opposed_signs(best: Draft) -> list[str]:
    """Return a note for each required term whose sign the data oppose."""
    fit = best.candidate.fit
    notes = []
    for hole, stated_hole, filling in zip(
        fit.model.holes, best.answer.model.holes, fit.fillings, strict=True
    ):
        for k in hole.rule.opposed(filling):
            _, body = stated_hole.rule.required[k]
            term = to_text(to_sympy(body, best.layout.variables))
            notes.append(
                f"The data oppose the required sign of {term} for {quoted(hole.name)}, "
                "so its coefficient is held near 0."
            )
    return notes


def on_lost_fit(answer: Answer, outputs: Sequence[str]) -> list[str]:
    """Return the verdict as a warning, if the answer does not follow the data."""
    if answer.findings.adequacy != Adequacy.LOST:
        return []
    verdict = on_residuals(answer, outputs)
    if not verdict:
        return []
    return [f"The fit is {verdict.word}: {verdict.reason} The summary says what to try."]


def _on_thinning(search: SystemSearch) -> list[str]:
    searched = search.workspace.data
    if len(searched.t) >= len(search.workspace.all_data.t):
        return []
    if search.is_latent:
        return [f"To save time, the search for the equations used only {len(searched)} of the runs."]
    return [f"To save time, the search for the equations used only {len(searched.t)} of the points."]


def _on_outliers(search: SystemSearch, best: Draft, labels: Sequence[Any]) -> list[str]:
    data = best.problem.data
    time_unit = search.workspace.scale.time
    places = [
        f"{quoted(best.layout.states[state])} {place_of(data, row, labels, time_unit)}"
        for row, state in np.argwhere(data.outliers)
    ]
    if not places:
        return []
    return [f"{len(places)} outlier(s) were left out of the fit: {some_of(places, _MOST_NAMED_OUTLIERS)}."]


def _on_totals(search: SystemSearch, best: Draft) -> list[str]:
    problem = best.problem
    fit = best.candidate.fit
    if not problem.is_plain_form(fit) or search.workspace.knowledge[0].conserves:
        return []
    sizes = best.answer.sizes[: problem.data.n_measured]
    totals = noisy_totals(problem.data, problem.path(fit), sizes, best.layout.states)
    if not totals:
        return []
    verb = "is" if len(totals) == 1 else "are each"
    return [
        f"{' and '.join(totals)} {verb} constant within every run, so other forms fit as well. "
        f"If that is a law, pass conserve={totals}."
    ]
