"""From a finished search to the answers of a fit, with the reasons to doubt them."""

from typing import NamedTuple

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._estimators.answers import Adequacy, Answer
from skodesr._estimators.posterior import concluded
from skodesr._estimators.systems.discovery import Discovered
from skodesr._estimators.systems.drafts import Draft
from skodesr._estimators.systems.finishing import Finisher
from skodesr._estimators.systems.listing import Ranker, listed_drafts
from skodesr._estimators.systems.notes import notes_on_data, on_lost_fit, on_opposed_signs
from skodesr._estimators.systems.preparing import Prepared
from skodesr._estimators.systems.rests import refuse_open_totals
from skodesr._estimators.systems.sensitivity import with_doubt_on_forecasts
from skodesr._fitting.noise import Noise


class Outcome(NamedTuple):
    """All that a fit has found, in the user's units."""

    answers: list[Answer]
    data: Dataset  # All runs, as they were fitted.
    noise: Noise  # The noise around the best answer.
    notes: list[str]
    alarms: list[str]  # Each of these texts deserves a warning.
    skipped_latent_search: bool  # Whether hidden states and constants by run were too dear to try unasked.

    @classmethod
    def of(cls, discovered: Discovered, runs: Prepared, rank: Ranker) -> "Outcome":
        search = discovered.search
        drafts = listed_drafts(discovered, runs, rank)
        finisher = Finisher(discovered, runs)
        was_searched = bool(runs.knowledge.model.holes)
        drafts = finisher.finish(drafts)
        answers = concluded([draft.answer for draft in drafts], was_searched)
        refuse_open_totals(answers[0], discovered.data, drafts[0].layout)
        if was_searched and answers[0].findings.adequacy == Adequacy.NOISE and not search.budget.cut_short:
            answers[0] = with_doubt_on_forecasts(answers[0], drafts[0].path)
        best = drafts[0]._replace(answer=answers[0])

        # Several answers may have given the same note.
        notes = list(dict.fromkeys([*discovered.notes, *finisher.notes]))
        notes += notes_on_data(search, best, runs.labels)
        alarms = on_opposed_signs(best)
        notes += alarms
        if not search.budget.cut_short:
            # This is no note, since the summary begins with the verdict.
            alarms += on_lost_fit(best.answer, best.layout.outputs)
        return cls(
            answers=answers,
            data=discovered.data,
            noise=_prediction_noise(best),
            notes=notes,
            alarms=alarms,
            skipped_latent_search=search.spares_latent_search,
        )


def _prediction_noise(finished: Draft) -> Noise:
    """Return the noise by which `predict` weighs a run's values.

    The variance of counts is linear in their mean, which a `Noise` cannot say. So they get the search's approximation.
    """
    additive, linear, relative = np.transpose(finished.answer.findings.noise)
    holds_counts = linear > 0
    approximation = finished.search_noise
    return Noise(
        additive=np.where(holds_counts, approximation.additive, additive),
        relative=np.where(holds_counts, approximation.relative, relative),
    )
