"""From runs with hidden states, doses or constants of their own to ranked fits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import is_auto
from skodesr._data.dataset import Dataset, Scale
from skodesr._data.layout import MOST_FOUND, Layout
from skodesr._estimators.systems.discovery import Discovery
from skodesr._estimators.systems.outcome import Outcome
from skodesr._estimators.systems.populations import PopulationReporter
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import constant
from skodesr._fitting.mixed import TIGHT, MixedShooting, anchored
from skodesr._fitting.outliers import explained_by
from skodesr._fitting.trials import Trial
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model, Solution
from skodesr._search.experiments import seeds
from skodesr._search.experiments.models import Models
from skodesr._search.experiments.pool import Entry, Pool, Task
from skodesr._search.experiments.search import ExperimentSearch
from skodesr._search.settings import Clock, Experiments, Ranking
from skodesr._search.systems.sampling import in_canonical_order, thinned


@dataclass
class ExperimentDiscovery:
    """`read` gives the layout and the knowledge with so many found states."""

    plain: Discovery
    read: Callable[[int], tuple[Layout, Knowledge]]
    hidden: object
    per_run: object

    def __call__(self, given: Dataset) -> Outcome:
        plain, model, notes = self.plain, self.plain.knowledge.model, list[str]()
        simple = not (plain.layout.hidden or given.doses or model.onsets)
        pooled = plain.pooled(given) if simple and model.holes else None
        data = anchored(in_canonical_order(given))
        if self.per_run is not None and len(data) == 1:
            notes.append("There is only one run, so no constant can differ by run.")
        likelihoods, suspects = model.likelihoods, np.zeros(data.x.shape, bool)
        if not given.doses:
            likelihoods, suspects = plain.noise(data, notes)
        kept = data.with_states(np.where(suspects, np.nan, data.x))
        scale, preset = Scale.of(kept), {}
        if pooled:
            unmeasured = range(data.n_measured, given.n_states)
            preset = {k: pooled.scale.sizes[k] for k in unmeasured}
            scale = Scale(pooled.scale.time, np.append(np.delete(pooled.scale.sizes, unmeasured), 1.0))
        scale.sizes[-1] = 1 / scale.time
        sample = thinned(kept, Experiments.RUNS).rescaled(scale)

        def read(count: int) -> Model:
            return replace(self.read(count)[1].model, likelihoods=likelihoods)

        models = Models(read, sample, scale, preset, plain.parsimony, plain.operators)
        task = Task(models, plain.budget, is_auto(self.per_run) and len(data) > 1, model.laws is not None)
        solutions = [candidate.fit.solution for candidate in pooled.candidates] if pooled else []
        search = ExperimentSearch(task, plain.rng, solutions, MOST_FOUND * is_auto(self.hidden))

        def guessed(count: int) -> list[Pool]:
            guesses = (replace(guess, likelihoods=likelihoods) for guess in self.read(count)[1].guesses)
            return [search.given(models.rescaled(guess)) for guess in guesses]

        pool = search.run(bool(pooled and pooled.is_settled), self._as_seeds(guessed(0), models))
        if pooled and not self._beats(pool, search, solutions[0]):
            return pooled.report()
        pool = search.finished(pool)
        count = len(pool.best.trial.model.equations) - len(model.equations)
        guesses = [other.best.trial for other in guessed(count)]
        everything = self._reprieved(data, suspects, scale, pool)
        if np.isfinite(everything.x).sum() > pool.shooting.count and plain.budget.allows(
            10 * Clock.REFIT_PER_VALUE * everything.x.size
        ):
            pool, guesses = search.on(everything, pool, guesses)
        if len(sample.t) < len(data.t):
            whole = len(pool.shooting.data.t) == len(data.t)
            notes.append(
                f"{'Forms' if whole else 'Forms and constants'} were found on {len(sample)} of the runs."
            )
        notes += plain.outlier_notes(data, suspects)
        layout, _ = self.read(count)
        reporter = PopulationReporter(layout, models, pool, given, plain.budget, count, search.runner_up)
        return plain.budget.essential(lambda: reporter(guesses, list(notes)))

    @staticmethod
    def _as_seeds(guesses: list[Pool], models: Models) -> list[Trial]:
        """The guesses, as fillings of a model that is searched for whole."""
        model, trials = models.with_found(0), []
        for pool in guesses if model.is_separable and model.holes else ():
            trial = pool.best.trial
            written = trial.model.written_out((), list(map(constant, trial.solution.constants)))
            fillings = tuple(expand(written[hole.equation or 0]) for hole in model.holes)
            trials.append(seeds.first_trial(pool.shooting, model, Solution(fillings)))
        return trials

    @staticmethod
    def _beats(pool: Pool, search: ExperimentSearch, pooled: Solution) -> bool:
        """Whether runs differ or a state is hidden. Process noise must not explain as much, as it does in chaos."""
        best = pool.best.trial
        if not len(best.population.spreads) and len(best.model.equations) == len(search.model.equations):
            return False
        if any(named.per_run for named in best.model.constants) or pool.shooting.count < Experiments.MANY / 2:
            return True
        costs = []
        for trial in (best, seeds.first_trial(pool.shooting, search.model, pooled)):
            entries: list[Entry | None] = []
            for process_noise in (*Ranking.PROCESS_NOISES, TIGHT):
                shooting = pool.shooting.with_process_noise(process_noise)
                entries.append(entry := Pool(pool.task, shooting, pool.fraction).enter(trial))
                trial = entry.trial if entry and trial is not best else trial
            costs.append(min((entry.cost for entry in entries if entry), default=np.inf))
        return costs[0] < costs[1]

    @staticmethod
    def _reprieved(data: Dataset, suspects: Array, scale: Scale, pool: Pool) -> Dataset:
        """All runs, rescaled. The `suspects` that the best fit explains are cleared, and the others left out."""
        shooting: MixedShooting = pool.shooting
        rescaled = data.rescaled(scale)
        if suspects.any() and len(shooting.data.t) == len(data.t):
            path = shooting.data.with_states(shooting.path(pool.best.trial).measured)
            suspects &= ~explained_by(rescaled, path, shooting.base.noise)
        return rescaled.with_states(np.where(suspects, np.nan, rescaled.x))
