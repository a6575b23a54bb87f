"""One line of search for a system: what it works on, how it moves down the ladder, and how it screens fillings."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.tree import ZERO, Expr, System, add, variables_of
from skodesr._fitting.fit import Fit
from skodesr._fitting.screening import Regressions, arguments_of, around, parted
from skodesr._fitting.shooting import WHOLE_RUNS, Shooting
from skodesr._model.model import Solution
from skodesr._model.population import Population
from skodesr._search.budget import Budget
from skodesr._search.cost import Weighing, cost
from skodesr._search.edits import loosen
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.experiments.prices import is_linear
from skodesr._search.holes import HoleSearch, Offer
from skodesr._search.library import Library
from skodesr._search.loop import Attempt, Plan
from skodesr._search.pool import Candidate, Pool, Sources
from skodesr._search.prior import ModelPrior
from skodesr._search.systems.forcing import forcing_waves
from skodesr._search.systems.models import Models
from skodesr._search.systems.prices import SystemPricing
from skodesr._search.systems.proposals import Proposer

Lists = dict[int, list[Found]]  # by hole


@dataclass
class Task:
    """What all attempts share. The runs are laid out in one way or in both."""

    alike: Models | None  # where every state is measured, and all runs have the same constants
    varied: Models | None  # for hidden states, doses, starts that are formulas, and constants by run
    edit: bool = True  # or else the offers are the only forms that are tried for a whole equation
    most_found: int = 0  # hidden states
    asked: bool = False  # whether the user has asked for hidden states or constants by run to be tried
    offers: Sequence[Sequence[Offer]] = ()  # forms for each hole, such as the network's
    propose: Proposer | None = None
    guesses: list[Candidate] = field(default_factory=list)  # fitted to the first layout
    delayable: Sequence[int] = ()  # the inputs for which the search may find a lag
    names: Collection[str] = ()  # of the variables

    @property
    def seeds(self) -> list[Fit]:
        """Whole models from which the search may begin."""
        return [one.fit for one in (*self.guesses, *(self.first.standard or ())[:2])]

    @property
    def must_vary(self) -> bool:
        """Whether the user has named a constant that differs by run, or a guess with a hidden state."""
        model, guesses = self.first.knowledge[0][:2]
        wider = any(len(guess.equations) > len(model.equations) for guess in guesses)
        return wider or any(one.per_run for each in (model, *guesses) for one in each.constants)

    @property
    def first(self) -> Models:
        models = self.alike or self.varied
        assert models is not None
        return models


class SystemAttempt(Attempt[Shooting]):
    def __init__(self, task: Task, plan: Plan, budget: Budget, rng: np.random.Generator) -> None:
        super().__init__(plan, budget, rng)
        self.task = task
        self.use(task.first)
        self.rivals: list[Candidate] = []  # the best with another count of hidden states
        self.alike: SystemAttempt | None = None  # the attempt on alike runs that this one goes on from
        self.bodies: dict[tuple[int, int], list[Expr]] = {}  # its terms, by the count of states and the hole
        self.guesses: list[Candidate] = []  # as they compare with the pool
        self.standard: list[Candidate] = []  # likewise, by cost
        self.standard_beside: Pool[Shooting] | None = None  # the pool with which they compare
        self.jostled: Pool[Shooting] | None = None  # the one that was ranked under process noise, if any

    def _begin(self) -> None:
        super()._begin()
        self.libraries: list[Library] = []
        self.remembered: Lists = {}
        self.proposed: Sequence[Sequence[Offer]] = ()  # by the network, from the path of an experiment
        self.screened: dict[int, str] = {}  # by hole, the form around which it last was
        self.screening = 1.0  # of the usual work
        self.restarted = False
        self.refills = False  # whether an experiment is screened too
        self.settled: Shooting | None = None  # a problem to which a given model needs no further fit

    def use(self, models: Models) -> None:
        self.models = models
        self.pricing: SystemPricing = models.pricing

    @property
    def anchored(self) -> bool:
        return self.models is self.task.varied

    @property
    def searches(self) -> bool:
        return bool((self.pool.best.fit.model if self.has_pool else self.models.with_found(0)).holes)

    @property
    def is_jostled(self) -> bool:
        return self.jostled is self.pool

    @property
    def leader(self) -> Candidate:
        """The best of the pool and of the standard models that were last weighed."""
        return min([self.pool.best, *self.standard[:1]], key=lambda candidate: candidate.cost)

    @property
    def leading_form(self) -> object:
        if not self.has_pool:
            return None
        return min([self.leader, *self.rivals], key=lambda candidate: candidate.cost).fit.key

    @property
    def is_explained(self) -> bool:
        """Whether a standard model leaves only noise, so that a brief search is enough.

        That must be low, since turns that the points are too few to show look like noise too.
        """
        if not self.models.standard:
            return False
        _, fit, problem, _ = best = self.models.standard[0]
        return problem.variance_left(fit) < self.settings.experiments.close and self.leaves_noise(best)

    def _is_plain(self, candidate: Candidate) -> bool:
        """Whether it follows whole runs with a form too short to hide a pattern. Larger systems have longer ones."""
        _, fit, problem, _ = candidate
        prior = self.pricing.prior(fit.model)
        prices = (prior.of_hole[k].price(one, prior.context(k, ())) for k, one in enumerate(fit.fillings))
        short = max(prices, default=0.0) < self.settings.experiments.elaborate * max(
            problem.data.n_measured / 2, 1
        )
        return short and problem.process_noise <= WHOLE_RUNS

    def leaves_noise(self, candidate: Candidate) -> bool:
        """Few values cannot show a pattern, so there a discovered form must also be close."""
        settings, (_, fit, problem, _) = self.settings.experiments, candidate
        close = (
            problem.count > settings.few or not fit.fillings or problem.variance_left(fit) < settings.close
        )
        return close and self._is_plain(candidate) and problem.is_white(fit)

    def is_enough(self, candidate: Candidate) -> bool:
        """Whether what it leaves is noise, or too slight to tell a hidden state from a drift or a solver's error."""
        slight = candidate.fit.unexplained.max() < self.settings.experiments.slight
        return (slight and self._is_plain(candidate)) or self.leaves_noise(candidate)

    @property
    def spares_experiments(self) -> bool:
        """Whether runs are taken as alike and wholly measured, because to try anything else would take minutes."""
        if self.anchored or self.task.asked or self.task.must_vary:
            return False
        _, fit, problem, _ = self.leader
        return problem.work(fit) > self.budget.effort * self.settings.experiments.unasked_work

    @property
    def found(self) -> int:
        """How many hidden states the best candidate has beyond those that were named."""
        return len(self.pool.best.fit.model.equations) - len(self.models.with_found(0).equations)

    @property
    def prior(self) -> ModelPrior:
        return self.pricing.prior(self.pool.best.fit.model if self.has_pool else self.models.with_found(0))

    @property
    def has_work_left(self) -> bool:
        return self.spent <= self.budget.effort * self.settings.systems.work

    def price_of(self, hole: int) -> float:
        """Of the best filling."""
        return self.prior.of_hole[hole].price(self.pool.best.fit.fillings[hole], self.prior.context(hole, ()))

    def enter(
        self,
        fillings: System,
        sources: Sources | None = None,
        parent: Candidate | None = None,
        tolerance: float = 0.1,
    ) -> None:
        """With a free coefficient on each term; from the `parent`, or else from the best path."""
        start = (parent.fit if parent else self.pool.best.fit.unfitted()).with_fillings(
            tuple(map(loosen, fillings))
        )
        self.pool.enter(start, sources, parent, tolerance=tolerance)

    def leaders(self, close: int) -> list[Candidate]:
        """Among experiments, the best with first-order terms alone stay in the running too."""
        chosen = self.pool.leaders(close)
        return chosen + [one for one in self.linear(2) if all(one is not other for other in chosen)]

    def linear(self, count: int) -> list[Candidate]:
        ranked = self.pool.ranked() if self.anchored and self.searches else []
        return [candidate for candidate in ranked if is_linear(candidate.fit)][:count]

    def note(self, close: int) -> None:
        if not self.anchored:
            self.history |= {candidate.fit.key: candidate for candidate in self.pool.leaders(close)}

    def renew(self) -> bool:
        if not self.anchored and not self.is_last_rung and self.is_adequate():
            self.rung = (
                len(self.ladder) - 1 if self.ladder[self.rung] < self.settings.systems.ladder[0] else 1
            )
        return self.tighten(self.ladder[self.rung])

    def tighten(self, process_noise: float, close: int | None = None, precise: bool = False) -> bool:
        """Move to another process noise, unless models that follow short stretches well lose the runs there.

        That is the fate of a nearly right model of a chaotic system, which is still the better answer.
        """
        systems, pool = self.settings.systems, self.pool
        close = close or (self.settings.experiments.renewed if self.anchored else systems.renewed)
        self.note(2)
        self.spent += 0 if self.anchored else 2 * close * pool.problem.work(pool.best.fit)
        renewed = self.renewed(process_noise, close, precise)
        is_tighter = process_noise < pool.problem.process_noise
        if not self.anchored and is_tighter and "short stretches" not in self.settings.without:
            before, after = (one.problem.variance_left(one.best.fit) for one in (pool, renewed))
            if after > systems.lost[0] + systems.lost[1] * before and self._lead() > systems.chaotic_lead:
                self.settings.on_decisive("short stretches")
                return False
        self.pool = renewed
        return True

    def renewed(
        self,
        process_noise: float,
        close: int,
        precise: bool = False,
        also: Iterable[System] = (),
        least: float | None = None,
    ) -> Pool[Shooting]:
        """The leaders, refitted with the path and the noise of the best. The `least` share of the values counts."""
        pool, best = self.pool, self.pool.best
        problem = best.problem.around(best.fit, process_noise, precise=precise, also=also)
        least = self.settings.systems.least_fraction if least is None else least
        if self.anchored:
            least = min(max(least, self.settings.experiments.least_count / problem.count), 1.0)
        share = max(problem.independence(best.fit._replace(level=1.0).unfitted()), least)
        rounds, tolerance = (10, 1e-3) if precise else (4, 0.1)
        return pool.on(problem, Weighing(share), self.leaders(close), self.budget, rounds, tolerance)

    def _lead(self) -> float:
        """By how many nats per value the best model fits better than standing still."""
        problem, best = self.pool.problem, self.pool.best.fit
        still = replace(best.model, equations=(ZERO,) * len(best.model.equations), constants=(), holes=())
        return (
            problem.fit(Fit(still, Solution(), Population.alike(still, Solution()))).misfit - best.misfit
        ) / problem.count

    def is_adequate(self) -> bool:
        """Whether the best model is about as close to the data as the smoother is, and that is close."""
        systems, data = self.settings.systems, self.pool.problem.data
        path = self.pool.problem.path(self.pool.best.fit).x
        variance = (
            np.minimum(self.models.smoothed[1].variance(path), systems.noisiest**2 * (1 + path**2)) + 1e-6
        )
        surprises = ((data.x - path) ** 2 / variance)[:, : data.n_measured]
        return bool((np.nanmean(surprises, axis=0) < systems.adequate).all())

    def likeliest(self, others: Sequence[Self]) -> Self:
        """The first attempt on experiments goes on in any case. A later step compares it with those on alike runs."""
        if not self.has_pool or others[0].anchored != self.anchored:
            return others[0]
        if not self.anchored:
            weighing = Weighing(max(one.pool.weighing.share for one in (self, *others)))
            return min(
                (self, *others),
                key=lambda one: cost(one.pool.problem, one.pool.best.fit, self.models.pricing, weighing),
            )
        (other,) = others
        rival = self.pool.on(other.pool.problem, other.pool.weighing, self.pool.ranked()[:2], self.budget)
        if rival is not self.pool and rival.best.cost < other.pool.best.cost:
            self.rivals = other.pool.ranked()[:2]
            return self
        other.rivals = self.pool.ranked()[:2]
        return other

    def stock(self, fit: Fit, points: Array) -> None:
        """The blocks for each hole, suited to those `points` of the variables. Whole equations share theirs."""
        prior, data = self.pricing.prior(fit.model), self.models.data
        self.libraries, self.screened = [], {}
        for k, hole in enumerate(fit.model.holes):
            self.budget.count()
            if k and hole.equation is not None:
                self.libraries.append(self.libraries[0])
                continue
            arguments = np.nan_to_num(arguments_of(fit.model, fit.solution, k, points))
            waves = [] if hole.equation is None else forcing_waves(data, points, prior.of_hole[k])
            self.libraries.append(Library.for_states(arguments, prior.of_hole[k], waves))

    def around(self, fit: Fit, problem: Shooting | None = None) -> Regressions:
        return around(problem or self.pool.problem, fit, lambda hole: self.libraries[hole].span)

    def screen(
        self, problems: Regressions, share: float, best: Candidate | None, holes: Iterable[int]
    ) -> Lists:
        """The most promising forms for each of the `holes`, if that `share` of the values counts."""
        model, prior = best.fit.model if best else self.models.with_found(0), self.prior
        systems, tasks, dosed = self.settings.systems, {}, {}
        brief = self.settings.standard.brief if self.is_explained else 1.0
        for k in holes:
            self.budget.count()
            problem, hole = problems(k), model.holes[k]
            doses = {len(model.equations) + j for j in self.models.data.doses if hole.equation is not None}
            offers = [Offer(found.equation, found.source) for found in self.remembered.get(k, ())]
            for listed in (self.task.offers, self.proposed):
                offers += listed[k] if len(listed) == len(model.holes) else ()
            offers += [Offer(law, "search", guessed=True) for law, _ in hole.curves]
            work = brief * self.screening * min(1.0, self.settings.forms.few_variables / len(hole.scales))
            others, dosed[k] = (), ZERO
            if best is not None:
                filling = best.fit.fillings[k]
                rate, dosed[k] = parted(filling, doses)
                offers.insert(0, Offer(rate, best.sources[k]))
                others = best.fit.solution.with_filling(k, ZERO).fillings  # type: ignore[assignment]
                # A filling that a screening has left alone is seldom beaten in the next.
                if self.screened.get(k) == filling.form and (
                    work < brief * self.screening or self.price_of(k) < systems.short
                ):
                    work *= systems.calm_share
                self.screened[k] = filling.form
            self.spent += systems.screening_work * self.budget.effort * (0.3 + work)
            context = prior.context(k, others)
            if doses:
                required = tuple(term for term in hole.rule.required if not variables_of(term[1]) & doses)
                rule = hole.rule._replace(
                    required=required, banned_variables=hole.rule.banned_variables | doses
                )
                context = context._replace(rule=rule)
            counted = problem._replace(observations=share * problem.observations)
            tasks[k] = HoleSearch(
                EquationSearch(counted, prior.of_hole[k], self.budget, context),
                offers,
                self.libraries[k] if self.task.edit or hole.equation is None else None,
                work,
                int(self.rng.integers(2**63)),
            )
        lists = {}
        for k, (remembered, judged) in zip(
            tasks, self.budget.each([task.run for task in tasks.values()]), strict=True
        ):
            self.remembered[k] = remembered
            lists[k] = [found._replace(equation=add(found.equation, dosed[k])) for found in judged]
        return lists

    def swap(self, lists: Lists) -> None:
        """Try each listed form in the best candidate so far, one hole at a time. Where a fit is dear, only a few."""
        for k, options in lists.items():
            best = self.pool.best
            for found in options[: max(self.pool.affordable(self.budget) // len(lists), 2)]:
                self.budget.count()
                self.spent += self.pool.problem.work(best.fit)
                sources = (*best.sources[:k], found.source, *best.sources[k + 1 :])
                self.enter(best.fit.solution.with_filling(k, found.equation).fillings, sources, best)


def cannot_integrate(what: str = "No model that obeys known=, require=, forbid= and conserve=") -> ValueError:
    return ValueError(
        f"{what} can be integrated along the data. Check that their terms are defined there, and that known "
        "constants are in the data's units."
    )
