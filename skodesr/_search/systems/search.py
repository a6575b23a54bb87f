"""Attempts at a model of runs: screen each hole's fillings, then let shooting judge the best of them."""

import copy
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from skodesr._data.dataset import Dataset
from skodesr._expressions.rewriting import tidy
from skodesr._expressions.tree import ZERO, combination, forms_of
from skodesr._fitting.noise import Noise, denoise, noise_around
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.screening import Regressions, arguments_of, around, integral_form
from skodesr._fitting.shooting import WHOLE_RUNS, Fit, Shooting
from skodesr._fitting.stepping import Steps
from skodesr._model.model import Model
from skodesr._search.budget import Budget
from skodesr._search.edits import loosen
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.holes import HoleSearch, Offer
from skodesr._search.library import Library, monomials
from skodesr._search.prior import ModelPrior
from skodesr._search.settings import Forms, Systems
from skodesr._search.systems.beginning import first_solution, is_sparse, scattered
from skodesr._search.systems.costs import Weighing, cost_of
from skodesr._search.systems.forcing import forcing_waves
from skodesr._search.systems.pool import Candidate, Pool
from skodesr._search.systems.processes import exchanges
from skodesr._search.systems.ranking import ranked

_LADDER = Systems.LADDER
Lists = dict[int, list[Found]]  # by hole


class _Plan(NamedTuple):
    """How to start again when the first attempt does not explain the data."""

    raw: bool  # a smoother takes fast turns and sudden starts for noise, and very short segments need none
    rung: int
    polynomial: bool  # at first, since elaborate forms lead into dead ends
    scattered: bool = False  # from random systems, where the points are too far apart to show a path


_FURTHER_PLANS = (
    _Plan(True, 0, False),
    _Plan(True, 0, True),
    _Plan(False, 1, True),
    _Plan(True, 1, False),
    _Plan(False, 0, False),
)


class SystemSearch:
    """Works on a rescaled model and data. `offers` holds forms for each hole, such as the network's.

    Without `edit`, those are the only forms that are tried for a whole equation.
    """

    def __init__(
        self,
        model: Model,
        data: Dataset,
        prior: ModelPrior,
        budget: Budget,
        rng: np.random.Generator,
        offers: Sequence[Sequence[Offer]],
        edit: bool,
    ) -> None:
        self.model, self.data, self.prior, self.budget, self.rng = model, data, prior, budget, rng
        self.offers, self.edit = offers, edit
        self.smoothed, self.noise = denoise(data, model.velocities)
        self.start = first_solution(model, data, self.smoothed, self.noise, prior, budget, rng)
        self.pool = self._first_pool(self.smoothed, self.noise, _LADDER[1], Steps.least(data), 1.0)
        self.history: dict[tuple[str, ...], Candidate] = {}
        self.remembered: list[list[Found]] = [[] for _ in model.holes]
        self._spent, self._share = 0.0, 1.0  # work so far; and of the usual screening
        self._screened: dict[int, str] = {}  # by hole, the form around which it last was

    def run(self) -> Pool:
        """The finalists, fitted to whole runs where that is possible."""
        pool = self._search()
        with self.budget.stoppable():
            self.budget.count()
            self._note(pool, 6)
            pool = ranked(pool, self.history.values(), self.budget, self.edit)
        return pool

    def _note(self, pool: Pool, close: int) -> None:
        self.history |= {forms_of(c.fit.fillings): c for c in pool.leaders(close)}

    def _search(self) -> Pool:
        plans = _FURTHER_PLANS[: 1 + self.budget.scaled(1) if self.edit else 1]
        if self.edit and is_sparse(self.model, self.data):
            plans = (_Plan(True, 0, False, scattered=True), *plans)
        seeds = self.rng.integers(2**63, size=len(plans))
        further = [partial(self._fresh(seed)._follow, plan) for plan, seed in zip(plans, seeds, strict=True)]
        with self.budget.stoppable():
            if self.data.n_states > Forms.FEW_VARIABLES and self._may_be_polynomial():
                self._polynomial_first(self.smoothed, self.noise, 1)
            elif not self._follows_network():
                self._attempt(self.smoothed, self.noise, 1, self.prior)
            if self.edit and is_sparse(self.model, self.data):
                self._shoot_offers()
        pools = [self.budget.essential(self._final)]
        quiet = self.noise.variance(np.ones(1)).max() < Systems.QUIET**2
        if self.budget.cut_short or (quiet and self._adequate()):
            return pools[0]
        if self._spent > self.budget.effort * Systems.WORK:  # then it is the only attempt
            self.budget.exhausted = True
            return pools[0]
        with self.budget.stoppable():
            for pool, history, exhausted in self.budget.each(further):
                pools += [pool] if pool.candidates else []
                self.history |= history
                self.budget.exhausted |= exhausted
        fraction = max(pool.fraction for pool in pools)
        return min(
            pools, key=lambda pool: cost_of(pool.shooting, pool.best.fit, self.prior, Weighing(fraction))
        )

    def _follows_network(self) -> bool:
        """If its forms and plain sums are short and leave only noise, a brief search around them is enough."""
        if not self.edit or not any(offer.source == "network" for own in self.offers for offer in own):
            return False
        self._use(self.smoothed, self.prior)
        self._share = 0.0
        self._begin(self.smoothed, self.noise, _LADDER[1])
        settled = self._tighten(_LADDER[-1]) and self._adequate() and self.pool.fraction > Systems.SETTLED
        if settled := settled and self._is_short(*range(len(self.model.holes))):
            self._share = Systems.SHORT_SHARE
            self._descend(len(_LADDER) - 1)
        else:
            self._note(self.pool, 2)
            self.remembered = [[] for _ in self.remembered]
        self._share = 1.0
        return settled

    def _is_short(self, *holes: int) -> bool:
        fillings, prior = self.pool.best.fit.fillings, self.prior
        return all(prior.of_hole[k].price(fillings[k], prior.context(k, ())) < Systems.SHORT for k in holes)

    def _shoot_offers(self) -> None:
        """With few points, screening is rough and a real fit is quick, so each gets one."""
        for k in (k for k, offers in enumerate(self.offers) if offers):
            _, fit, sources, _ = self.pool.best
            problem = self._around(self.pool.shooting, fit)(k)
            for filling, source, guessed in self.offers[k]:
                self.budget.count()
                filling, error = fit_equation(
                    problem, tidy(loosen(filling)), rng=self.rng if guessed else None
                )
                if error < np.inf:
                    self.pool.enter(
                        fit.solution.with_filling(k, filling), (*sources[:k], source, *sources[k + 1 :])
                    )

    def _fresh(self, seed: int) -> "SystemSearch":
        """A copy that shares nothing that an attempt changes."""
        fresh = copy.copy(self)
        fresh.rng, fresh.history, fresh.remembered = np.random.default_rng(seed), {}, list(self.remembered)
        return fresh

    def _follow(self, plan: _Plan) -> tuple[Pool, dict[tuple[str, ...], Candidate], bool]:
        """One more attempt, perhaps in another process. Returns all that it changes."""
        path, noise, prior = self.smoothed, self.noise, self.prior
        if self.budget.cut_short:
            return self.pool, {}, False
        if plan.raw:
            path = self.data.with_states(np.where(np.isnan(self.data.x), path.x, self.data.x))
            noise = Noise(*np.full((2, self.data.n_states), Systems.RAW_NOISE))
        with self.budget.stoppable():
            if plan.scattered:
                self._use(path, prior)
                shooting = self._shooting(path, noise, _LADDER[0], Steps.least(self.data))
                self.pool = scattered(shooting, prior, self.offers, self.budget, self.rng)
                self._use(self.pool.path, prior)
                self._shoot_offers()
                self._improve()
                self._descend(1)
            elif plan.polynomial and self._may_be_polynomial():
                self._polynomial_first(path, noise, plan.rung)
            else:
                self._attempt(path, noise, plan.rung, prior)
        return self.budget.essential(self._final), self.history, self.budget.exhausted

    def _may_be_polynomial(self) -> bool:
        return not any(hole.rule.required for hole in self.model.holes)

    def _polynomial_first(self, path: Dataset, noise: Noise, rung: int) -> None:
        """Among many states, some curve always fits by chance, and hides the plain term that belongs there."""
        prior = self.prior
        self._attempt(path, noise, rung, prior.restricted(()))
        self._use(path, prior)
        self._screened = {}
        self.pool = self.pool.renewed(self.pool.shooting.process_noise, self.budget, prior=prior)
        for _ in range(Systems.ROUNDS):
            if self._improve() < Systems.FAST or self._spent > self.budget.effort * Systems.WORK:
                return
            self._tighten(self.pool.shooting.process_noise)

    def _use(self, path: Dataset, prior: ModelPrior) -> None:
        """Whole equations share one library."""
        self.prior, self.libraries = prior, list[Library]()
        for k, hole in enumerate(self.model.holes):
            self.budget.count()
            if k and hole.equation is not None:
                self.libraries.append(self.libraries[0])
            else:
                points = arguments_of(self.model, self.start, k, path.variables)
                waves = [] if hole.equation is None else forcing_waves(self.data, path, prior.of_hole[k])
                self.libraries.append(Library.for_states(np.nan_to_num(points), prior.of_hole[k], waves))

    def _attempt(self, path: Dataset, noise: Noise, rung: int, prior: ModelPrior) -> None:
        self._use(path, prior)
        self._screened = {}
        self._begin(path, noise, _LADDER[rung])
        self._descend(rung)

    def _descend(self, rung: int) -> None:
        """Rounds of screening, with ever less process noise."""
        last, restarted = len(_LADDER) - 1, False
        for turn in range(Systems.ROUNDS + self.budget.scaled(Systems.ROUNDS)):
            self.budget.count()
            if self._spent > self.budget.effort * Systems.WORK:
                break
            if self._adequate():
                rung = last if rung else 1
            if not self._tighten(_LADDER[rung]):
                return
            gain = self._improve()
            if gain < Systems.STALLED and rung == last:
                if restarted or self._restart() < Systems.STALLED:
                    return
                restarted = True
            elif turn == Systems.RESTART_ROUND:  # a dead end may keep gaining a little for long
                self._restart()
            rung = min(last, rung + (gain < Systems.FAST))
        self.budget.exhausted = True

    def _shooting(self, path: Dataset, noise: Noise, process_noise: float, steps: Steps) -> Shooting:
        """With steps that suit the given equations too, and noise of the kinds that the user named."""
        if not self.model.is_separable or len(self.model.holes) < self.data.n_measured:
            needed = Steps.enough([self.model.assembled(self.start)[0]], path, noise, stiff=True)
            steps = needed if needed.implicit else Steps(np.maximum(steps.counts, needed.counts))
        if any(stated := [likelihood.kind != "auto" for likelihood in self.model.likelihoods]):
            kinds = noise_around(self.data, self.smoothed, self.model.likelihoods)
            noise = Noise(*np.where(np.resize(stated, self.data.n_states), kinds, noise))
        return Shooting(self.model, self.data, path, noise, process_noise, steps)

    def _first_pool(
        self, path: Dataset, noise: Noise, process_noise: float, steps: Steps, fraction: float
    ) -> Pool:
        pool = Pool(
            self._shooting(path, noise, process_noise, steps),
            self.prior,
            self.start.constants,
            Weighing(fraction),
        )
        if not self.model.is_separable:
            pool.enter(self.start, ("search",) * len(self.model.holes))
        return pool

    def _around(self, shooting: Shooting, fit: Fit) -> Regressions:
        return around(shooting, fit, lambda hole: self.libraries[hole].span)

    def _begin(self, path: Dataset, noise: Noise, process_noise: float) -> None:
        """First models: from the integral form, where a hole is a measured state's rate, and else around the start."""
        model, steps = self.model, Steps.least(self.data).times(2 if len(self.data.t) < 1000 else 1)
        shooting = self._shooting(path, noise, process_noise, steps)
        plain = [k for k, hole in enumerate(model.holes) if hole.equation in range(self.data.n_measured)]
        lists: Lists = {}
        if plain:
            lists |= self._screen(
                integral_form(shooting, self.libraries[0].span), Systems.FIRST_FRACTION, None, plain
            )
        if others := [k for k in range(len(model.holes)) if k not in plain]:
            start = shooting.at_guess(self.start)
            if not model.is_separable and np.isfinite((fitted := shooting.fit(self.start)).errors).all():
                start = fitted
            lists |= self._screen(self._around(shooting, start), Systems.FIRST_FRACTION, None, others)
        choices = [
            [min(lists[k], key=lambda found: found.cost + weight * found.price) for k in sorted(lists)]
            for weight in Systems.PRICE_WEIGHTS
        ]
        solutions = [
            self.start._replace(fillings=tuple(found.equation for found in choice)) for choice in choices
        ]
        steps = Steps.enough([model.assembled(solution)[0] for solution in solutions], path, noise)
        pool = self._first_pool(path, noise, process_noise, steps, Systems.FIRST_FRACTION)
        for solution, choice in zip(solutions, choices, strict=True):
            pool.enter(solution, tuple(found.source for found in choice))
        self.pool = pool
        self._swap(lists)

    def _improve(self) -> float:
        """Screen around the best candidate, and return how many nats that gained."""
        best, shooting = self.pool.best, self.pool.shooting
        problems = cache(self._around(shooting, best.fit))
        lists = self._screen(problems, self.pool.fraction, best, range(len(self.model.holes)))
        fillings, sources = zip(
            *((found[0].equation, found[0].source) for found in lists.values()), strict=True
        )
        solution = best.fit.solution._replace(fillings=fillings)
        system = self.model.assembled(solution)[0]
        needed = Steps.enough([system], self.pool.path, shooting.noise)
        if not shooting.steps.implicit and (needed.counts > 2 * shooting.steps.counts).any():
            self.pool = self.pool.renewed(shooting.process_noise, self.budget, also=[system])
        before = self.pool.best
        self.pool.enter(solution, sources, before.fit)
        self._swap(lists)
        if self.edit and self.pool.best.cost > before.cost - Systems.EXCHANGE_BELOW:
            self._exchange(problems)
        return before.cost - self.pool.best.cost

    def _exchange(self, problems: Regressions) -> None:
        _, fit, sources, _ = self.pool.best
        count = self.budget.scaled(Systems.EXCHANGES)
        for fillings in exchanges(fit.fillings, self.remembered, problems, self.model.holes, count):
            self.budget.count()
            self.pool.enter(fit.solution._replace(fillings=fillings), ("search",) * len(sources), fit)

    def _restart(self) -> float:
        """Screen around a full quadratic in place of each elaborate filling, and return the gain.

        Such a one often marks a dead end: it mimics the data along a path that is itself wrong.
        """
        pool, before = self.pool, self.pool.best
        for k, (hole, filling) in enumerate(zip(self.model.holes, before.fit.fillings, strict=True)):
            price = self.prior.of_hole[k].price(filling, self.prior.context(k, ()))
            few = len(hole.scales) <= Forms.FEW_VARIABLES
            if self.edit and few and price > Systems.ELABORATE * self.libraries[k].term_price:
                self.budget.count()
                problem = self._around(pool.shooting, pool.best.fit)(k)
                quadratic, _ = fit_equation(problem, combination(monomials(len(hole.scales), 2)))
                solution = pool.best.fit.solution.with_filling(k, quadratic)
                fit = pool.shooting.fit(solution, pool.best.fit, Systems.ITERATIONS)
                if np.isfinite(fit.errors).all():
                    problems = self._around(pool.shooting, fit)
                    self._swap(self._screen(problems, pool.fraction, before._replace(fit=fit), [k]))
        return before.cost - pool.best.cost

    def _screen(
        self, problems: Regressions, fraction: float, best: Candidate | None, holes: Iterable[int]
    ) -> Lists:
        """The most promising forms for each of the `holes`."""
        tasks = {}
        for k in holes:
            self.budget.count()
            problem, hole = problems(k), self.model.holes[k]
            fillings = () if best is None else (*best.fit.fillings[:k], ZERO, *best.fit.fillings[k + 1 :])
            counted = problem._replace(observations=fraction * problem.observations)
            offers = [] if best is None else [Offer(best.fit.fillings[k], best.sources[k])]
            offers += [Offer(found.equation, found.source) for found in self.remembered[k]]
            share = self._share * min(1.0, Forms.FEW_VARIABLES / len(hole.scales))
            if best is not None:  # a filling that a screening has left alone is seldom beaten in the next
                if self._screened.get(k) == best.fit.fillings[k].form and (
                    share < self._share or self._is_short(k)
                ):
                    share *= Systems.CALM_SHARE
                self._screened = self._screened | {k: best.fit.fillings[k].form}
            self._spent += Systems.SCREENING_WORK * self.budget.effort * (0.3 + share)
            tasks[k] = HoleSearch(
                EquationSearch(counted, self.prior.of_hole[k], self.budget, self.prior.context(k, fillings)),
                [*offers, *self.offers[k]],
                self.libraries[k] if self.edit or hole.equation is None else None,
                share,
                int(self.rng.integers(2**63)),
            )
        lists = {}
        for k, result in zip(tasks, self.budget.each([task.run for task in tasks.values()]), strict=True):
            self.remembered[k], lists[k] = result
        return lists

    def _swap(self, lists: Lists) -> None:
        """Try each listed form in the best solution so far, one hole at a time.

        Where a fit is dear, only the first few are.
        """
        for k, options in lists.items():
            _, fit, sources, _ = self.pool.best
            for found in options[: max(self.pool.affordable(self.budget) // len(lists), 2)]:
                self.budget.count()
                self._spent += self.pool.shooting.work(fit.solution)
                solution = fit.solution.with_filling(k, found.equation)
                self.pool.enter(solution, (*sources[:k], found.source, *sources[k + 1 :]), fit)

    def _tighten(self, process_noise: float, close: int = Systems.RENEWED, precise: bool = False) -> bool:
        """Move to another process noise, unless models that follow short stretches well lose the runs there.

        That is the fate of a nearly right model of a chaotic system, which is still the better answer.
        """
        self._note(self.pool, 2)
        self._spent += 2 * close * self.pool.shooting.work(self.pool.best.fit.solution)
        renewed = self.pool.renewed(process_noise, self.budget, close, precise=precise)
        before, after = (pool.shooting.unexplained(pool.best.fit) for pool in (self.pool, renewed))
        lost = after > Systems.LOST[0] + Systems.LOST[1] * before
        if (
            lost
            and process_noise < self.pool.shooting.process_noise
            and self.pool.lead > Systems.CHAOTIC_LEAD
        ):
            return False
        self.pool = renewed
        return True

    def _final(self) -> Pool:
        if self.pool.shooting.process_noise > _LADDER[-1] and not self.budget.cut_short:
            self._tighten(_LADDER[-1], Systems.FINALISTS)
        self._tighten(WHOLE_RUNS, Systems.FINALISTS, precise=not self.budget.cut_short)
        with self.budget.stoppable():
            if self.edit:  # some terms may only have made up for coarser steps
                self.pool.prune(self.budget)
        return self.pool

    def _adequate(self) -> bool:
        """Whether the best model is about as close to the data as the smoother is, and that is close."""
        path = self.pool.path.x
        variance = np.minimum(self.noise.variance(path), Systems.NOISIEST**2 * (1 + path**2)) + 1e-6
        surprises = self.data.with_states((self.data.x - path) ** 2 / variance).measured
        return bool((np.nanmean(surprises, axis=0) < Systems.ADEQUATE).all())
