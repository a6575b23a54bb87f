"""Trials that are fitted on one common footing, and the best-first search among their neighbours."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import Expr, split, terms_of
from skodesr._fitting.mixed import TIGHT, MixedShooting
from skodesr._fitting.trials import Trial
from skodesr._search.budget import Budget
from skodesr._search.experiments.costs import evidence_of, implausibility, instability, is_linear, price_of
from skodesr._search.experiments.models import Models
from skodesr._search.experiments.moves import TermMoves, flipped, new_effects, other_effects
from skodesr._search.experiments.seeds import first_rows
from skodesr._search.experiments.terms import Roles
from skodesr._search.prior import front
from skodesr._search.settings import Experiments


class Entry(NamedTuple):
    cost: float
    trial: Trial


@dataclass
class Task:
    """What all pools of one search share."""

    models: Models
    budget: Budget
    choose_effects: bool
    tied: bool  # whether totals will be conserved
    offers: dict[tuple[int, int], list[Expr]] = field(
        default_factory=dict
    )  # bodies, by count of states and hole
    _roles: dict[int, Roles] = field(default_factory=dict)

    def roles(self, trial: Trial) -> Roles:
        if (n := len(trial.model.equations)) not in self._roles:
            self._roles[n] = Roles.of(trial.model, self.models.data)
        return self._roles[n]


class Pool:
    """`fraction` of the points count as independent."""

    def __init__(self, task: Task, shooting: MixedShooting, fraction: float) -> None:
        self.task, self.shooting, self.fraction = task, shooting, fraction
        self.entries: dict[object, Entry] = {}
        self._tried: dict[object, float] = {}  # the cost of the parent from which each was last fitted
        self._expanded: dict[object, float] = {}
        self._flipped: set[object] = set()

    @property
    def best(self) -> Entry:
        return min(self.entries.values(), key=lambda entry: entry.cost)

    def leaders(self, close: int, smaller: bool = True) -> list[Entry]:
        """The best few, and those that no `smaller` one beats."""
        ranked = sorted(self.entries.values(), key=lambda entry: entry.cost)
        sizes = [len(trial.unknowns) + len(trial.population.spreads) for _, trial in ranked]
        if not smaller:
            return ranked[:close]
        chosen = front(ranked, sizes, close)
        return chosen + [entry for entry in self.linear(2) if all(entry is not other for other in chosen)]

    def linear(self, count: int) -> list[Entry]:
        """The best with first-order terms alone."""
        ranked = sorted(self.entries.values(), key=lambda entry: entry.cost)
        return list(islice((e for e in ranked if e.trial.model.holes and is_linear(e.trial)), count))

    def _price(self, trial: Trial) -> float:
        models = self.task.models
        return price_of(self.shooting, trial, models.prior(trial.model), models.parsimony)

    def enter(
        self, trial: Trial, parent: Entry | None = None, rounds: int = 3, tolerance: float = 0.1
    ) -> Entry | None:
        """Fit a trial and keep it. The neighbour of a `parent` is dropped early if it cannot come near that."""
        self.task.budget.count()
        if parent and self._tried.get(trial.key, math.inf) < parent.cost + Experiments.RETRY:
            return self.entries.get(trial.key)
        if trial.model.admitted(trial.solution.fillings) is None or (price := self._price(trial)) == math.inf:
            return None
        hopeless, iterations = math.inf, Experiments.ITERATIONS
        if parent:
            self._tried[trial.key] = parent.cost
            spare = Experiments.MARGIN + self._price(parent.trial) - price
            hopeless, iterations = parent.trial.misfit + spare / self.fraction, Experiments.NEAR_ITERATIONS
        trial = self.shooting.fit(trial, iterations, rounds, hopeless, tolerance)
        if not math.isfinite(trial.misfit):
            return None
        trial = self._normalised(trial)
        if self.task.choose_effects and (idle := trial.population.spreads < Experiments.LEAST_EFFECT).any():
            return self.enter(trial.with_effects(~idle), None, 1, tolerance)
        cost = evidence_of(self.shooting, trial, self.fraction) + price
        if parent and cost > parent.cost + 3 * Experiments.MARGIN:
            return None
        cost += self.task.models.parsimony * implausibility(self.shooting, trial, self.task.roles(trial))
        if trial.model.holes and self.shooting.base.process_noise == TIGHT and cost < math.inf:
            cost += instability(self.shooting, trial, self.fraction)
        if cost < (known.cost if (known := self.entries.get(trial.key)) else math.inf):
            self.entries[trial.key] = Entry(cost, trial)
        return self.entries.get(trial.key)

    def _normalised(self, trial: Trial) -> Trial:
        """With each found state positive and of size 1, as far as that is arbitrary."""
        symmetries = self.shooting.symmetries(trial)
        if not symmetries.count:
            return trial
        owned = trial.states[-1, np.argmax(symmetries.states == 1, axis=0)]
        whole = (symmetries.unknowns % 1 == 0).all(axis=0)
        factors = np.where(whole & (owned.mean(axis=1) < 0), -1, 1) / np.sqrt((owned**2).mean(axis=1) + 1e-12)
        factors[symmetries.unknowns[: len(trial.model.constants)].any(axis=0)] = 1.0
        return trial.rescaled(symmetries, factors, self.shooting.firsts)

    def _neighbours(self, trial: Trial, terms: bool) -> Iterator[Trial]:
        task, shooting = self.task, self.shooting
        if task.choose_effects:
            yield from new_effects(shooting, trial, task.tied, self.fraction, Experiments.NEW_EFFECTS)
            yield from self._explained(trial)
        yield from other_effects(trial, task.tied, task.choose_effects)
        if terms and (trial.model.holes or len(trial.model.equations) > shooting.data.n_measured):
            offers = [
                task.offers.get((len(trial.model.equations), k), []) for k in range(len(trial.model.holes))
            ]
            prior, weight = task.models.prior(trial.model), 0.5 * self.fraction / trial.level
            digit = (evidence_of(shooting, trial, self.fraction) - self.fraction * trial.misfit) / max(
                len(trial.unknowns), 1
            )
            yield from TermMoves(shooting, trial, prior, task.roles(trial), offers, weight).best(
                Experiments.MOVES, digit
            )

    def _explained(self, trial: Trial) -> Iterator[Trial]:
        """With a named constant in proportion to a power of a covariate that its effect follows."""
        models, model, n = self.task.models, trial.model, len(trial.model.equations)
        rows = first_rows(self.shooting, trial)
        variables = np.hstack([rows[:, :n], self.shooting.data.u[self.shooting.data.bounds[:-1]]])
        for j, k in np.argwhere(trial.population.loadings[: len(model.constants)].T == 1).tolist():
            for w in self.task.roles(trial).covariates:
                bounds = [bound for bound in (model.constants[k].low, model.constants[k].high) if bound]
                if variables[:, w].min() > 0 and not np.isfinite(bounds).any():
                    slope = np.polyfit(np.log(variables[:, w]), rows[:, n + j], 1)[0]
                    for exponent in sorted(Experiments.EXPONENTS, key=lambda p: abs(p - 1.2 * slope))[
                        : 2 * (abs(slope) > 0.1)
                    ]:
                        unknowns = trial.unknowns
                        unknowns[k] /= models.sizes[model][w] ** exponent
                        other = trial.with_unknowns(unknowns)._replace(
                            model=models.with_covariate(model, k, w, exponent)
                        )
                        yield other
                        yield other.with_effects(np.arange(len(trial.population.spreads)) != j)

    def expand(self, entry: Entry, terms: bool = True) -> Entry:
        """The best of an entry and its neighbours."""
        self._expanded[entry.trial.key] = entry.cost
        found = [self.enter(trial, entry) for trial in self._neighbours(entry.trial, terms)]
        roles, chosen = self.task.roles(entry.trial), self.task.choose_effects
        if entry.trial.key not in self._flipped and self.shooting.base.process_noise == TIGHT:
            self._flipped.add(entry.trial.key)
            found += map(self.enter, flipped(self.shooting, entry.trial, roles, chosen))
        return min([entry, *filter(None, found)], key=lambda one: one.cost)

    def _is_fresh(self, entry: Entry) -> bool:
        return entry.cost < self._expanded.get(entry.trial.key, math.inf) - Experiments.RETRY

    def descend(self, entry: Entry, terms: bool = True) -> None:
        """Greedily, for as long as that gains."""
        for _ in range(Experiments.DEPTH):
            if not self._is_fresh(entry):
                return
            entry = self.expand(entry, terms)

    def explore(self, patience: int, most: int) -> None:
        """Expand the best that has not been, until so many in a row gain nothing."""
        left = patience
        for _ in range(most):
            before = self.best.cost
            waiting = [
                e for e in self.entries.values() if self._is_fresh(e) and e.cost < before + Experiments.MARGIN
            ]
            if not waiting or not left:
                return
            self.expand(min(waiting, key=lambda entry: entry.cost))
            left = patience if self.best.cost < before - 0.5 else left - 1

    def renewed(
        self,
        process_noise: float,
        close: int,
        least_fraction: float,
        also: Iterable[Trial] = (),
        precise: bool = False,
    ) -> "Pool":
        """The leaders, refitted with the noise around the best."""
        best = self.best.trial
        shooting = self.shooting.around(best, process_noise, 1 + precise)
        fraction = max(
            self.shooting.independence(best), least_fraction, Experiments.LEAST_COUNT / shooting.count
        )
        pool = Pool(self.task, shooting, min(fraction, 1.0))
        for rank, trial in enumerate([*(entry.trial for entry in self.leaders(close)), *also]):
            if rank < 2 or not self.task.budget.cut_short:
                with self.task.budget.unstoppable():
                    pool.enter(
                        replace(trial, level=trial.level / best.level, misfit=math.inf),
                        None,
                        4 + 6 * precise,
                        1e-3 if precise else 0.1,
                    )
        return pool if pool.entries else self


def bodies_of(filling: Expr) -> list[Expr]:
    return [split(term)[1] for term in terms_of(tidy(filling))]
