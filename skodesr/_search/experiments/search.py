"""The course of the search: first without found states, and then with one more for as long as that pays.

Each stage fits many seeds on short stretches, lets the best of them grow and shed terms and effects, and then does
the same on whole runs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._fitting.mixed import TIGHT, MixedShooting, least_steps, rough_path
from skodesr._fitting.trials import Trial
from skodesr._model.model import Model, Solution
from skodesr._search.edits import loosen
from skodesr._search.experiments import seeds
from skodesr._search.experiments.costs import path_points
from skodesr._search.experiments.pool import Pool, Task, bodies_of
from skodesr._search.settings import Experiments, Ranking, Systems
from skodesr._search.systems.pool import cannot_integrate

_LOOSEST, _LOOSE, _CLOSE = Experiments.PROCESS_NOISES


class ExperimentSearch:
    """`pooled` holds the best solutions that take all runs alike, if they were sought. `most` states may be found."""

    def __init__(self, task: Task, rng: np.random.Generator, pooled: Sequence[Solution], most: int) -> None:
        self.task, self.rng, self.pooled, self.most, self.budget = task, rng, pooled, most, task.budget
        data, self.model = task.models.data, task.models.with_found(0)
        path, noise = rough_path(data)
        plain = tuple(
            likelihood._replace(kind="auto", absolute=False) for likelihood in self.model.likelihoods
        )
        self.rough = MixedShooting(plain, data, path, noise, _LOOSE, least_steps(data))
        self.runner_up: float = np.inf  # how much dearer the best with another count of states is

    def run(self, settled: bool, guesses: list[Trial]) -> Pool:
        """If the pooled answer has `settled` all but the effects, no other terms are tried unless one is found."""
        pools = [self._first_stage(settled, guesses)]
        with self.budget.stoppable():
            for count in range(1, self.most + 1):
                if self._needs_no_more(pools[-1], settled, count):
                    break
                if not (seeded := self._with_another(pools[-1], count)).entries:
                    break
                pool = self._stage(seeded)
                rival = Pool(self.task, pool.shooting, pool.fraction)
                for _, trial in pools[-1].leaders(2, smaller=False):
                    rival.enter(replace(trial, level=1.0), None, 4)
                lead = rival.best.cost - pool.best.cost if rival.entries else np.inf
                self.runner_up = abs(lead)
                if lead < 0:
                    break
                pools.append(pool)
        return pools[-1]

    def _needs_no_more(self, pool: Pool, settled: bool, count: int) -> bool:
        """Few points may leave no pattern even under a wrong model, and an elaborate one can hide it."""
        shooting, best = pool.shooting, pool.best.trial
        if len(best.model.equations) + shooting.data.u.shape[1] > Experiments.MOST_VARIABLES:
            return True
        if not self._is_short(best) or (
            count == 1 and (shooting.count <= Experiments.MANY or len(shooting.data.doses) > 1)
        ):
            return False
        if settled and not len(best.population.spreads):
            return True
        looser = shooting.with_process_noise(_LOOSE).fit(best)
        return (
            shooting.independence(best) > Ranking.WHITE and best.misfit - looser.misfit < Ranking.JOSTLED_GAIN
        )

    def _is_short(self, trial: Trial) -> bool:
        prior, fillings = self.task.models.prior(trial.model), trial.solution.fillings
        prices = (prior.of_hole[k].price(filling, prior.context(k, ())) for k, filling in enumerate(fillings))
        return max(prices, default=0.0) < Experiments.ELABORATE

    def _first_stage(self, settled: bool, guesses: list[Trial]) -> Pool:
        model = self.model
        if not self.pooled:
            return self._stage(self._seeded(model, guesses))
        trials = [
            seeds.first_trial(
                self.rough, model, solution._replace(fillings=tuple(map(loosen, solution.fillings)))
            )
            for solution in self.pooled
        ]
        for k in range(len(model.holes)):
            bodies = (body for solution in self.pooled[:4] for body in bodies_of(solution.fillings[k]))
            self.task.offers[len(model.equations), k] = list({body.form: body for body in bodies}.values())
        if settled:
            pool = self._fitted(trials[:1], self.rough)
            pool = self._tightened(pool, 1)
            with self.budget.stoppable():
                pool.descend(pool.best, terms=False)
            if not len(pool.best.trial.population.spreads):
                return pool
        return self._stage(self._fitted([*trials, *guesses, *self._structures(model)], self.rough))

    def _structures(self, model: Model) -> list[Trial]:
        """The plainest rates, with each way in which a hidden state that is left to the search may act."""
        values = seeds.named_values(self.rough, model, self.rng, 0)[1][0]
        roles = seeds.Roles.of(model, self.rough.data)
        trials = [
            seeds.first_trial(
                self.rough, model, Solution(seeds.plainest(model, roles), tuple(values.tolist()))
            )
        ]
        for state in roles.unmeasured:
            if state not in model.velocities and model.holes:
                trials = [
                    other for trial in trials for other in seeds.couplings(trial, state, roles, self.rng)
                ] or trials
                trials = self._some(trials)
        trials = [other for trial in trials for other in seeds.driven(trial, roles)]
        return [*trials, *seeds.two_terms(trials[0], roles, path_points(self.rough, trials[0]))]

    def _some(self, trials: list[Trial]) -> list[Trial]:
        return [trials[k] for k in self.rng.permutation(len(trials))[: self.budget.scaled(Experiments.SEEDS)]]

    def _seeded(self, model: Model, guesses: Sequence[Trial] = ()) -> Pool:
        """With many starts for the named constants. Those of a given model end once several agree."""
        structures = self._structures(model)
        count = self.budget.scaled(Experiments.DRAWS) if model.constants else 0
        natural, values = seeds.named_values(self.rough, model, self.rng, max(count, len(structures)))
        trials = [
            trial._replace(solution=trial.solution._replace(constants=tuple(row.tolist())))
            for trial, row in zip(
                islice(cycle(structures), max(count, len(structures))), values, strict=False
            )
        ]
        if model.holes:
            return self._fitted([*guesses, *trials], self.rough)
        optima: list[tuple[float, Pool]] = []
        for done, trial in enumerate(trials, 1):
            stable = self.rough.is_stable(trial)
            with self.budget.unstoppable():
                pool = self._fitted(
                    [trial], self.rough if stable or done % 4 else self.rough.with_implicit_steps(), False
                )
                if pool.entries and pool.best.cost < min((c for c, _ in optima), default=np.inf) + 30:
                    close = Pool(self.task, pool.shooting.with_process_noise(_CLOSE), 1.0)
                    if entry := close.enter(pool.best.trial):
                        oddness = float(natural.oddness(np.array(entry.trial.solution.constants)))
                        given = any(named.guess is not None for named in model.constants)
                        optima.append((entry.cost + (0.5 if given else 0.05) * oddness, close))
            lowest = min((cost for cost, _ in optima), default=np.inf)
            agreeing = sum(cost < lowest + 2 for cost, _ in optima)
            if optima and (
                self.budget.cut_short
                or (agreeing >= 3 and done >= self.budget.scaled(Experiments.LEAST_DRAWS))
            ):
                break
        if not optima:
            raise cannot_integrate("known: no solution")
        return min(optima, key=lambda pair: pair[0])[1]

    def _fitted(self, trials: Sequence[Trial], shooting: MixedShooting, needed: bool = True) -> Pool:
        pool = Pool(
            self.task,
            shooting.with_process_noise(_LOOSE),
            min(max(0.5, Experiments.LEAST_COUNT / shooting.count), 1),
        )
        loosest = shooting.with_process_noise(_LOOSEST)
        for trial in trials:
            if pool.entries and self.budget.cut_short:
                break
            with self.budget.unstoppable():
                if np.isfinite(
                    (fitted := loosest.fit(trial, Experiments.FIRST_ITERATIONS, tolerance=1.0)).misfit
                ):
                    pool.enter(fitted, None, 2, 0.5)
        if needed and not pool.entries:
            raise cannot_integrate()
        return pool

    def _with_another(self, pool: Pool, count: int) -> Pool:
        """Without a hidden state the leaders may be contorted, so the first one also acts on the plainest rates."""
        model = self.task.models.with_found(count)
        shooting = self.rough if count == 1 else pool.shooting.around(pool.best.trial, _LOOSE)
        roles, state = seeds.Roles.of(model, shooting.data), len(model.equations) - 1
        bases = [seeds.widened(shooting, trial, model) for _, trial in pool.leaders(1)[:count]]
        trials = self._some(
            [trial for base in bases for trial in seeds.couplings(base, state, roles, self.rng)]
        )
        if count == 1:
            afresh = seeds.couplings(bases[0], state, roles, self.rng, True)
            trials = [
                *self._some([t for one in afresh for t in seeds.driven(one, roles)]),
                *trials[: len(trials) // 3],
                *self._some(list(seeds.compartments(bases[0], state, roles))),
            ]
            trials += self._structures(model)[: len(trials) // 3] if len(roles.measured) > 1 else []
        return self._fitted(trials, shooting, needed=False)

    def _stage(self, pool: Pool) -> Pool:
        with self.budget.stoppable():
            if pool.best.trial.model.holes:
                for entry in pool.leaders(self.budget.scaled(Experiments.DESCENTS), smaller=False):
                    pool.descend(entry)
        pool = self._tightened(pool, Experiments.RENEWED)
        with self.budget.stoppable():
            for entry in pool.linear(2):
                if entry.cost < pool.best.cost + 0.5 * pool.shooting.count:
                    pool.descend(entry, terms=False)
            for _ in range(Experiments.ROUNDS):
                before = pool.best
                pool.explore(
                    self.budget.scaled(Experiments.PATIENCE), self.budget.scaled(Experiments.EXPANSIONS)
                )
                gain = before.cost - pool.best.cost
                pool = pool.renewed(TIGHT, Experiments.RENEWED, Systems.LEAST_FRACTION)
                if gain < 3:
                    break
        return pool

    def _tightened(self, pool: Pool, close: int) -> Pool:
        for process_noise in (_CLOSE, TIGHT):
            pool = pool.renewed(process_noise, close, Systems.LEAST_FRACTION)
        return pool

    def given(self, model: Model) -> Pool:
        """A model without holes, fitted."""
        return self._stage(self._seeded(model))

    def on(self, data: Dataset, pool: Pool, guesses: list[Trial]) -> tuple[Pool, list[Trial]]:
        """The leaders and the guesses, refitted on more runs or points than the search saw."""
        path, noise = rough_path(data)
        rough = MixedShooting(self.rough.likelihoods, data, path, noise, _LOOSE, least_steps(data))

        def moved(trial: Trial) -> Trial:
            shooting = (
                rough
                if pool.shooting.is_stable(trial) and not pool.shooting.base.steps.implicit
                else rough.with_implicit_steps()
            )
            states = seeds.first_trial(rough, trial.model, trial.solution).states[
                :, : len(trial.model.equations)
            ]
            states = np.pad(states, ((0, 0), (0, len(trial.population.spreads)), (0, 0)))
            trial = replace(trial, states=states, rows=rough.grid.rows)
            shooting = shooting.around(trial, _LOOSE) if not shooting.is_stable(trial) else shooting
            for process_noise in Experiments.PROCESS_NOISES:
                fitted = shooting.with_process_noise(process_noise).fit(
                    replace(trial, level=1.0), tolerance=1.0, fixed=True
                )
                trial = fitted if np.isfinite(fitted.misfit) else trial
            return trial

        trials = [moved(trial) for _, trial in pool.leaders(Experiments.REFITTED, smaller=False)]
        larger = Pool(self.task, rough.around(trials[0], TIGHT), pool.fraction)
        for trial in trials:
            larger.enter(replace(trial, level=1.0))
        if not larger.entries:
            return pool, guesses
        return larger.renewed(TIGHT, Experiments.REFITTED, 0.0, precise=True), list(map(moved, guesses))

    def finished(self, pool: Pool) -> Pool:
        """With residuals that hang together counted as few, totals conserved, and precise fits."""
        if pool.fraction <= Systems.LEAST_FRACTION:
            pool = pool.renewed(TIGHT, Experiments.RENEWED, 0.0)
            with self.budget.stoppable():
                pool.descend(pool.best)
        best = pool.best.trial
        if (
            laws := self.task.models.read(len(best.model.equations) - len(self.model.equations)).laws
        ) is not None:
            loose, pool = pool, Pool(self.task, pool.shooting, pool.fraction)
            for _, trial in loose.leaders(6):
                for conserving in self._conserving(trial, laws):
                    pool.enter(conserving)
            if not pool.entries:
                raise cannot_integrate()
        for _ in range(1 + 2 * any(not likelihood.is_gaussian for likelihood in self.model.likelihoods)):
            pool = pool.renewed(TIGHT, Systems.REPORTED, 0.0, precise=True)
        return pool

    def _conserving(self, trial: Trial, laws: np.ndarray) -> Iterator[Trial]:
        model = self.task.models.conserving(trial.model, laws)
        for completed in model.completions(trial.solution.fillings):
            if (fillings := model.admitted(completed)) is not None:
                other = trial._replace(model=model).with_parts((*fillings, *trial.population.onsets))
                loadings = other.population.loadings
                for (_, form, inner), k in other.places.items():
                    alike = [
                        j
                        for place, j in other.places.items()
                        if place[1:] == (form, inner) and 0 <= place[0] < len(fillings)
                    ]
                    loadings[k] = loadings[alike].max(axis=0) if k in alike else loadings[k]
                yield other
