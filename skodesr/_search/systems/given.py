"""The rows that fit whole models that the user wrote: the one in `known`, and the guesses."""

from functools import partial

import numpy as np

from skodesr._fitting.multistart import Fitted, best_optimum
from skodesr._fitting.rough import LOOSE
from skodesr._fitting.shooting import WHOLE_RUNS
from skodesr._model.model import Model, Solution
from skodesr._search.cost import Weighing
from skodesr._search.pool import Candidate, Pool
from skodesr._search.standard.mirrors import refitted_in_order
from skodesr._search.systems.attempt import Attempt
from skodesr._search.systems.search import SystemSearch, cannot_integrate

_CLEAR_GAIN = 0.5  # An optimum on whole runs must be better by so many nats to replace the first.


def _maximum_likelihood(search: SystemSearch, model: Model, rng: np.random.Generator) -> Fitted | None:
    """Fit a model without holes from many first values. None means that it has no solution."""
    budget = search.budget
    rough = search.workspace.first_problem(LOOSE)
    start = search.workspace.start(rough, model, Solution((), (1.0,) * len(model.constants)))
    optimum_of = partial(
        best_optimum, start=start, rng=rng, effort=budget.effort, stop=lambda: budget.cut_short
    )
    best = optimum_of(rough)
    if best is None:
        return None
    if not search.is_latent and not budget.cut_short and not best.problem.is_white(best.fit):
        # A model that leaves a pattern may have other optima on whole runs than on short stretches.
        other = optimum_of(rough.with_process_noise(WHOLE_RUNS))
        if other is not None and other.fit.misfit < best.fit.misfit - _CLEAR_GAIN:
            best = other
    return Fitted(*refitted_in_order(rough, best.problem, best.fit, settles=True))


def _with_best_effects(search: SystemSearch, model: Model, attempt: Attempt) -> None:
    """Start an attempt with a given model. Its moves then choose any effects and the starts of hidden states."""
    best = _maximum_likelihood(search, model, attempt.rng)
    if best is None:
        return
    attempt.pool = Pool(best.problem, search.workspace.pricing, Weighing())
    attempt.pool.keep(best.fit, ())
    has_choices = best.problem.has_hidden_states(best.fit) or len(best.fit.population.spreads)
    if search.is_latent and (has_choices or search.workspace.pricing.chooses_effects):
        attempt.ladder = (WHOLE_RUNS,)


def _new_attempt(search: SystemSearch) -> Attempt:
    return search.new_latent_attempt() if search.is_latent else search.new_plain_attempt()


def is_given(search: SystemSearch) -> bool:
    return not search.workspace.model().holes


def fit_known(search: SystemSearch) -> None:
    search.run(_new_attempt(search), partial(_with_best_effects, search, search.workspace.model()))


def fit_guesses(search: SystemSearch) -> None:
    """Shelve each guess that the workspace can hold. One with a hidden state waits for the latent workspace."""
    workspace = search.workspace
    guesses = workspace.knowledge[0].guesses
    solved = {workspace.model().label.name}
    for k, guess in enumerate(guesses):
        if not search.is_latent and len(guess.equations) > workspace.data.n_states:
            continue
        candidate = _fitted_guess(search, workspace.rescaled(guess))
        if candidate is not None:
            search.shelve([candidate])
            solved.add(guess.label.name)
        elif not guess.label.name:
            raise cannot_integrate(f"guesses[{k}]: no solution")

    # A standard model needs a solution in only one of its placements.
    if search.is_latent or not search.must_go_latent:
        for guess in guesses:
            if guess.label.name and guess.label.name not in solved:
                raise cannot_integrate(f"guesses: no solution of {guess.label.name!r}")


def _fitted_guess(search: SystemSearch, model: Model) -> Candidate | None:
    # A search of its own keeps the guess from shifting the random draws of the others.
    own = SystemSearch(search.request, search.plan, search.budget, search.rng.spawn(1)[0])
    own.workspace = search.workspace
    own.run(_new_attempt(own), partial(_with_best_effects, own, model))
    return None if own.attempt is None else own.pool.best._replace(sources=())
