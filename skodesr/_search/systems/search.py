"""Attempts at a system: screen each state's forms, then let shooting judge the best of them."""

import copy
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple, TypeVar

import numpy as np

from skodesr._data.runs import Runs
from skodesr._expressions.tree import ONE, ZERO, Expr, combination, forms_of, mul, variable
from skodesr._fitting.noise import Noise, denoise
from skodesr._fitting.regression import fit_equation
from skodesr._fitting.screening import Regressions, around, integral_form
from skodesr._fitting.shooting import WHOLE_RUNS, Shooter, least_substeps, substeps_for
from skodesr._search.budget import Budget
from skodesr._search.equations import EquationSearch, Found
from skodesr._search.library import Library, monomials
from skodesr._search.prior import Context, Prior
from skodesr._search.selection import Selector
from skodesr._search.systems.approximations import is_rough, ranked_roughly
from skodesr._search.systems.contest import Candidate, Contest
from skodesr._search.systems.processes import exchanges

# Slacks, as defined in shooting.py. A search moves down this ladder as its model improves.
_LADDER = (30.0, 4.0, 1.0, 0.2)
_FIRST_TRUST = 0.5

Item = TypeVar("Item")


class _Plan(NamedTuple):
    """How to start again when the first attempt does not explain the data."""

    raw: bool  # a smoother takes fast turns and sudden starts for noise, and very short segments need none
    rung: int
    polynomial: bool  # at first, since elaborate forms lead into dead ends


_FURTHER_PLANS = (
    _Plan(True, 0, False),
    _Plan(True, 0, True),
    _Plan(False, 1, True),
    _Plan(True, 1, False),
    _Plan(False, 0, False),
)


class _Screening(NamedTuple):
    """The search for one state's equation. It needs nothing of the others, so it may run in another process."""

    search: EquationSearch
    offers: list[tuple[Expr, str, bool]]  # forms, their source, and whether their inner constants are guesses
    library: Library | None  # None if no edits are allowed
    share: float  # of the usual work
    seed: int

    def run(self) -> tuple[list[Found], list[Found]]:
        """The forms to remember, and those for shooting to judge."""
        search, budget, rng = self.search, self.search.budget, np.random.default_rng(self.seed)
        for equation, source, guessed in self.offers:
            search.offer(equation, source, rng if guessed else None)
        if self.library is not None:
            library = self.library.without(search.rule.banned_variables, search.prior)
            selector = Selector(search.problem, library, search.prior, search.context)
            search.offer_all(selector.sums(width=24, depth=8, plain=True))
            search.offer_all(selector.sums(width=10, depth=5, plain=False))
            own = variable(search.context.state or 0)
            for beside in ([own], [ONE, own], [own, mul(own, own)]):
                search.offer_all(selector.curves(beside, budget.scaled(16 * self.share)))
            edit = partial(search.edit, selector=selector)
            search.explore(edit, budget.scaled(500 * self.share), budget.scaled(8 * self.share))
        if self.library is not None or not search.found:
            search.offer(ZERO)
        least = Found(0.0, 0.0, 0.0, search.rule.completed(ZERO), "search")  # if even that is undefined here
        return search.shortlist(20, 6), search.shortlist(budget.scaled(5), 4) or [least]


class SystemSearch:
    """Works on rescaled runs. `proposals` holds the network's forms for each state, if there are any.

    Without `edit`, those are the only forms that are tried.
    """

    def __init__(
        self,
        runs: Runs,
        prior: Prior,
        budget: Budget,
        rng: np.random.Generator,
        proposals: Sequence[Sequence[Expr]],
        edit: bool,
    ) -> None:
        self.runs, self.prior, self.budget, self.rng = runs, prior, budget, rng
        self.proposals, self.edit = proposals, edit
        self.smoothed, self.noise = denoise(runs)
        self.contest = Contest(
            Shooter(runs, self.smoothed, self.noise, _LADDER[1], least_substeps(runs)), prior
        )
        self.history: dict[tuple[str, ...], Candidate] = {}
        self.remembered: list[list[Found]] = [[] for _ in range(runs.n_states)]

    def run(self) -> Contest:
        """The finalists, fitted to whole runs where that is possible."""
        contest = self._search()
        with self.budget.stoppable():
            if not self.budget.cut_short and is_rough(contest):
                self._note(contest, 6)
                contest = ranked_roughly(contest, self.history.values(), self.budget)
        return contest

    def _note(self, contest: Contest, close: int) -> None:
        self.history |= {forms_of(c.fit.system): c for c in contest.leaders(close)}

    def _search(self) -> Contest:
        plans = _FURTHER_PLANS[: 1 + self.budget.scaled(1) if self.edit else 1]
        seeds = self.rng.integers(2**63, size=len(plans))
        further = [partial(self._fresh(seed)._follow, plan) for plan, seed in zip(plans, seeds, strict=True)]
        with self.budget.stoppable():
            self._attempt(self.smoothed, self.noise, 1, self.prior)
        contests = [self.budget.essential(self._final)]
        quiet = self.noise.variance(np.ones(1)).max() < 0.1**2
        if self.budget.cut_short or (quiet and self._adequate()):
            return contests[0]
        with self.budget.stoppable():
            for contest, history, exhausted in self.budget.each(further):
                contests.append(contest)
                self.history |= history
                self.budget.exhausted |= exhausted
        trust = max(contest.trust for contest in contests)
        return min(
            contests,
            key=lambda c: trust * c.shooter.misfit(c.best.fit) + self.prior.system_price(c.best.fit.system),
        )

    def _fresh(self, seed: int) -> "SystemSearch":
        """A copy that shares nothing that an attempt changes."""
        fresh = copy.copy(self)
        fresh.rng, fresh.history, fresh.remembered = np.random.default_rng(seed), {}, list(self.remembered)
        return fresh

    def _follow(self, plan: _Plan) -> tuple[Contest, dict[tuple[str, ...], Candidate], bool]:
        """One more attempt, perhaps in another process. Returns all that it changes."""
        path, noise, prior = self.smoothed, self.noise, self.prior
        if self.budget.cut_short:
            return self.contest, {}, False
        if plan.raw:
            path = self.runs.with_states(np.where(np.isnan(self.runs.x), path.x, self.runs.x))
            noise = Noise(*np.full((2, self.runs.n_states), 1e-3))
        with self.budget.stoppable():
            if plan.polynomial and not any(rule.required for rule in prior.rules):
                self._attempt(path, noise, plan.rung, prior.restricted(()))
                self._use(path, prior)
                self.contest = self.contest.renewed(self.contest.shooter.slack, self.budget, prior=prior)
                self._improve()
            else:
                self._attempt(path, noise, plan.rung, prior)
        return self.budget.essential(self._final), self.history, self.budget.exhausted

    def _use(self, path: Runs, prior: Prior) -> None:
        self.prior, self.library = prior, Library.for_states(path.variables, prior)

    def _attempt(self, path: Runs, noise: Noise, rung: int, prior: Prior) -> None:
        self._use(path, prior)
        self._begin(path, noise, _LADDER[rung])
        last, restarted = len(_LADDER) - 1, False
        for turn in range(4 + self.budget.scaled(4)):
            if self._adequate():
                rung = last if rung else 1
            if not self._tighten(_LADDER[rung]):
                return
            gain = self._improve()
            if gain < 1 and rung == last:
                if restarted or self._restart() < 1:
                    return
                restarted = True
            elif turn == 3:  # a dead end may keep gaining a little for long
                self._restart()
            rung = min(last, rung + (gain < 10))
        self.budget.exhausted = True

    def _begin(self, path: Runs, noise: Noise, slack: float) -> None:
        """First models, from the integral form."""
        runs = self.runs
        substeps = least_substeps(runs) * (2 if len(runs.t) < 1000 else 1)
        problems = integral_form(Shooter(runs, path, noise, slack, substeps), self.library.span)
        lists = self._screen(problems, _FIRST_TRUST, None)
        # Smoothing errors look like signal to the integral form, so simpler systems are entered too.
        choices = [[min(found, key=lambda f: f.cost + w * f.price) for found in lists] for w in (0, 2, 8, 40)]
        systems = [tuple(found.equation for found in choice) for choice in choices]
        substeps = np.max([substeps_for(system, path, noise) for system in systems], axis=0)
        contest = Contest(Shooter(runs, path, noise, slack, substeps), self.prior, _FIRST_TRUST)
        for system, choice in zip(systems, choices, strict=True):
            contest.enter(system, tuple(found.source for found in choice))
        self.contest = contest
        self._swap(lists)

    def _improve(self) -> float:
        """Screen around the best model, and return how many nats that gained."""
        model, shooter = self.contest.best, self.contest.shooter
        problems = cache(around(shooter, model.fit, self.library.span))
        lists = self._screen(problems, self.contest.trust, model)
        system, sources = zip(*((found[0].equation, found[0].source) for found in lists), strict=True)
        if (substeps_for(system, self.contest.path, shooter.noise) > 2 * shooter.substeps).any():
            self.contest = self.contest.renewed(shooter.slack, self.budget, also=[system])
        before = self.contest.best
        self.contest.enter(system, sources, before.fit)
        self._swap(lists)
        if self.edit and self.contest.best.cost > before.cost - 3:
            self._exchange(problems)
        return before.cost - self.contest.best.cost

    def _exchange(self, problems: Regressions) -> None:
        self.budget.count()
        _, fit, sources, _ = self.contest.best
        systems = exchanges(fit.system, self.remembered, problems, self.prior, self.budget.scaled(3))
        self.contest.enter_all([(system, ("search",) * len(sources)) for system in systems], self.budget, fit)

    def _restart(self) -> float:
        """Screen around a full quadratic in place of each elaborate equation, and return the gain.

        Such an equation often marks a dead end: it mimics the data along a path that is itself wrong.
        """
        contest, before, width = self.contest, self.contest.best, len(self.prior.units)
        for i, equation in enumerate(before.fit.system if self.edit and width <= 4 else ()):
            if self.prior.price(equation, Context(i)) > 6 * self.library.term_price:
                problem = around(contest.shooter, contest.best.fit, self.library.span)(i)
                quadratic, _ = fit_equation(problem, combination(monomials(width, 2)))
                system = _with(contest.best.fit.system, i, quadratic)
                fit = contest.shooter.fit(system, contest.best.fit, iterations=30)
                if np.isfinite(fit.errors).all():
                    problems = around(contest.shooter, fit, self.library.span)
                    self._swap(self._screen(problems, contest.trust, before._replace(fit=fit), only=i))
        return before.cost - contest.best.cost

    def _screen(
        self, problems: Regressions, trust: float, model: Candidate | None, only: int | None = None
    ) -> list[list[Found]]:
        """The most promising forms for each state, or `only` one. A known equation is its state's only form."""
        lists: list[list[Found]] = [[] for _ in self.remembered]
        unknown, tasks = [], {}
        for state in range(len(lists)) if only is None else [only]:
            if (known := self.prior.rule(state).known) is None:
                unknown.append(state)
            else:
                lists[state] = [Found(0.0, 0.0, 0.0, known, "known")]
        built = [problems(state) for state in unknown]
        for state, problem in zip(unknown, built, strict=True):
            others = [] if model is None else [e for i, e in enumerate(model.fit.system) if i != state]
            trusted = problem._replace(observations=trust * problem.observations)
            offers = [] if model is None else [(model.fit.system[state], model.sources[state], False)]
            offers += [(found.equation, found.source, False) for found in self.remembered[state]]
            offers += [(equation, "network", True) for equation in self.proposals[state]]
            tasks[state] = _Screening(
                EquationSearch(trusted, self.prior, self.budget, Context.of(state, others)),
                offers,
                self.library if self.edit else None,
                min(1.0, 4 / len(self.prior.units)),
                int(self.rng.integers(2**63)),
            )
        results = self.budget.each([task.run for task in tasks.values()])
        for state, result in zip(tasks, results, strict=True):
            self.remembered[state], lists[state] = result
        return lists

    def _swap(self, lists: list[list[Found]]) -> None:
        """Try each listed form in the best system so far, one state at a time."""
        for i, options in enumerate(lists):
            self.budget.count()
            _, fit, sources, _ = self.contest.best
            entries = [(_with(fit.system, i, o.equation), _with(sources, i, o.source)) for o in options]
            self.contest.enter_all(entries, self.budget, fit)

    def _tighten(self, slack: float, close: int = 5, precise: bool = False) -> bool:
        """Move to another slack, unless models that follow short stretches well lose the runs there.

        That is the fate of a nearly right model of a chaotic system, which is still the better answer.
        """
        self._note(self.contest, 2)
        renewed = self.contest.renewed(slack, self.budget, close, precise=precise)
        before, after = (c.shooter.unexplained(c.best.fit) for c in (self.contest, renewed))
        lost = after > 0.3 + 3 * before
        if lost and slack < self.contest.shooter.slack and self.contest.lead > 0.7:
            return False
        self.contest = renewed
        return True

    def _final(self) -> Contest:
        if self.contest.shooter.slack > _LADDER[-1]:
            self._tighten(_LADDER[-1], close=10)
        self._tighten(WHOLE_RUNS, close=10, precise=True)
        with self.budget.stoppable():
            if self.edit:  # some terms may only have made up for coarser steps
                self.contest.prune(self.budget.count)
        return self.contest

    def _adequate(self) -> bool:
        """Whether the best model is about as close to the data as the smoother is, and that is close."""
        path = self.contest.path.x
        variance = np.minimum(self.noise.variance(path), 0.15**2 * (1 + path**2)) + 1e-6
        surprises = self.runs.with_states((self.runs.x - path) ** 2 / variance).measured
        return bool((np.nanmean(surprises, axis=0) < 1.3).all())


def _with(items: tuple[Item, ...], place: int, item: Item) -> tuple[Item, ...]:
    return (*items[:place], item, *items[place + 1 :])
