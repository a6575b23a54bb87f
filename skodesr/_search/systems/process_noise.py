"""Process noise as a model of the residuals: real systems are disturbed, and real runs differ.

Ranked on whole runs alone, a contorted form that threads the points would beat the plain law that is right on
average. So each form is judged mostly at the process noise that suits it best. But process noise also lets a rate of
zero wander after any data, so it counts only where the leader does not follow whole runs.
"""

from typing import NamedTuple

import numpy as np

from skodesr._fitting.fit import Fit
from skodesr._fitting.multistart import Fitted
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._search.systems.settings import Comparison


class Disturbed(NamedTuple):
    """A form as it is judged under process noise."""

    misfit: float
    suited: Fitted  # Its fit at the process noise that suits it best.
    reported: Fitted  # The fit whose constants users get.


def needs_process_noise(leader: Fitted, settings: Comparison) -> bool:
    problem, fit = leader
    if not problem.has_whole_runs:
        return True
    if problem.variance_left(fit) <= settings.follows_closely:
        return False
    if not problem.is_white(fit):
        return True
    looser = problem.with_process_noise(settings.process_noises[1]).fit(fit)
    return fit.misfit - looser.misfit > settings.process_noise_gain


def _down_the_ladder(problem: Shooting, start: Fit, settings: Comparison) -> list[Fitted]:
    """Return a form's fit at each process noise and then on whole runs, with the noise that it leaves itself."""
    may_be_stiff = problem.steps.implicit
    fit = start
    stages = []
    # The first pass only frees the noise from that of the problem that the form comes from.
    for process_noise in (settings.process_noises[0], *settings.process_noises, WHOLE_RUNS):
        problem = problem.around(fit, process_noise, stiff=may_be_stiff)
        fit = problem.fit(fit.unfitted(), 30, tolerance=0.01)
        if fit.misfit == np.inf:
            break
        stages.append(Fitted(problem, fit))
    return stages[1:]


def under_process_noise(
    problem: Shooting, start: Fit, is_whole: bool, settings: Comparison
) -> Disturbed | None:
    """Judge a form. `is_whole` says whether the `start` is a fit to whole runs. None means that it cannot be fitted."""
    stages = _down_the_ladder(problem, start, settings)
    if not stages:
        return None
    if is_whole and stages[-1].problem.has_whole_runs:
        # On whole runs the optima are many, and the form may have come with a better one.
        own = problem.around(start, WHOLE_RUNS, stiff=problem.steps.implicit)
        refitted = Fitted(own, own.fit(start.unfitted(), 30, tolerance=0.01))
        stages[-1] = min(stages[-1], refitted, key=lambda stage: stage.fit.misfit)

    def misfit(stage: Fitted) -> float:
        return stage.fit.misfit + (0.0 if stage.problem.has_whole_runs else settings.process_noise_price)

    suited = min(stages, key=misfit)
    tightest = stages[-1]
    on_whole_runs = misfit(tightest)
    if not tightest.problem.has_whole_runs:
        # A form that cannot be fitted to whole runs at all loses one nat for each value.
        on_whole_runs += problem.count
    blend = (1 - settings.whole_share) * misfit(suited) + settings.whole_share * on_whole_runs

    # Users simulate whole runs, so the constants come from those wherever the form can follow them.
    follows_whole_runs = tightest.problem.variance_left(tightest.fit) < settings.follows
    return Disturbed(blend, suited, tightest if follows_whole_runs else suited)
