"""From checked runs to ranked answers in the user's units: rescale, propose, search, convert back."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.runs import Pairs, Runs, Scale
from skodesr._estimators.base import Answer
from skodesr._estimators.systems.advice import Experiment, constant_totals
from skodesr._estimators.systems.knowledge import Knowledge
from skodesr._estimators.systems.layout import Layout
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.symbolic import quoted, to_sympy, to_text
from skodesr._expressions.tree import Expr, System, forms_of, mul, number, variable
from skodesr._fitting.following import Follower
from skodesr._fitting.noise import Noise, denoise, independent_share, noise_around
from skodesr._fitting.outliers import find_outliers
from skodesr._fitting.shooting import SHORT_STRETCHES
from skodesr._fitting.uncertainty import converted
from skodesr._search.budget import Budget
from skodesr._search.prior import Prior
from skodesr._search.rules import Rule
from skodesr._search.systems.contest import Contest
from skodesr._search.systems.search import SystemSearch

Proposer = Callable[[Runs], list[list[Expr]]]

_SEARCHED_POINTS = 2400
_SEARCHED_RUNS = 150


class Outcome(NamedTuple):
    """In the user's units."""

    answers: list[Answer]
    units: Array  # the size of each variable
    noise: Noise  # around the best answer
    residuals: Array  # (states,): their root mean square
    experiment: Experiment
    notes: list[str]
    alarms: list[str]  # notes that deserve a warning too


@dataclass
class Discovery:
    layout: Layout
    knowledge: Knowledge
    propose: Proposer | None
    edit: bool
    operators: Collection[str]
    parsimony: float
    budget: Budget
    rng: np.random.Generator

    def __call__(self, pairs: Pairs) -> Outcome:
        """Search runs as `Layout.table` gives them. Their order does not matter."""
        pairs = sorted(
            pairs, key=lambda pair: (len(pair[0]), np.nan_to_num(pair[1]).tobytes(), pair[0].tobytes())
        )
        kept, notes = self._without_outliers(pairs)
        scale = self._scale(kept)
        everything, runs = (self._join(chosen).rescaled(scale) for chosen in (kept, _thinned(kept)))
        size = np.isfinite(runs.x).sum()
        prior = Prior(scale.units, size, self.parsimony, self.operators, self._rules(runs, scale))
        contest = SystemSearch(runs, prior, self.budget, self.rng, self._proposals(runs), self.edit).run()
        if len(runs.t) < len(everything.t):
            with self.budget.stoppable():
                contest = contest.on(everything, self.budget.count)
            found = "Forms" if contest.shooter.runs is everything else "Forms and constants"
            notes.append(f"{found} were found on {len(runs.t)} of the points.")
        return self.budget.essential(lambda: self._outcome(contest, pairs, scale, list(notes)))

    def _join(self, pairs: Pairs) -> Runs:
        return Runs.join(pairs, len(self.layout.driven), self.layout.order)

    def _without_outliers(self, pairs: Pairs) -> tuple[Pairs, list[str]]:
        runs, n = self._join(pairs), len(self.layout.states)
        if len(runs.t) > 5 * _SEARCHED_POINTS and not self.budget.allows(60):
            return pairs, []
        outliers = find_outliers(runs.rescaled(Scale.of(runs)))[:, :n]
        rows, states = np.nonzero(outliers)
        times = np.concatenate([t for t, _ in pairs])[rows]
        places = [
            f"{quoted(self.layout.states[i])} at time {t:g}" for t, i in zip(times[:5], states, strict=False)
        ]
        note = f"{len(rows)} outlier(s) were left out of the fit: {', '.join(places)}{', ...' * (len(rows) > 5)}."
        table = np.hstack([np.where(outliers, np.nan, runs.measured), runs.u])
        return [(t, table[part]) for (t, _), part in zip(pairs, runs.parts, strict=True)], [note] * bool(
            places
        )

    def _scale(self, pairs: Pairs) -> Scale:
        scale = Scale.of(self._join(pairs))
        if self.layout.order == 2:  # velocities get their size from the smoothed states
            n = len(self.layout.states)
            velocities = denoise(self._join(_thinned(pairs)).rescaled(scale))[0].x[:, n:]
            scale.units[n : 2 * n] *= np.maximum(np.sqrt((velocities**2).mean(axis=0)), 0.1)
        return scale

    def _rules(self, runs: Runs, scale: Scale) -> list[Rule]:
        k, units = len(runs.gearing), scale.units.tolist()
        moving = [Rule(mul(number(gearing), variable(k + i))) for i, gearing in enumerate(runs.gearing)]
        return moving + [
            rule.rescaled(units, units[k + i] / scale.time) for i, rule in enumerate(self.knowledge.rules)
        ]

    def _proposals(self, runs: Runs) -> list[list[Expr]]:
        """The network knows only measured states, so it sees velocities and inputs as further ones."""
        if self.propose is None:
            return [[] for _ in range(runs.n_states)]
        velocities = denoise(runs)[0].x[:, len(runs.gearing) :] if len(runs.gearing) else runs.x[:, :0]
        seen = runs.with_states(np.hstack([runs.measured, velocities, runs.u]))
        return self.propose(replace(seen, u=runs.u[:, :0], gearing=runs.gearing[:0]))

    def _outcome(self, contest: Contest, pairs: Pairs, scale: Scale, notes: list[str]) -> Outcome:
        layout, n = self.layout, len(self.layout.states)
        units, runs = scale.units[:n], contest.shooter.runs
        if len(self.knowledge.laws):
            laws = self.knowledge.laws * units
            contest = contest.conserving(laws / np.abs(laws).max(axis=1, keepdims=True))
        followers = [layout.follower(t, table, scale.units) for t, table in pairs]
        answers, path = self._answers(contest, followers, scale), contest.path
        noise, longest = noise_around(runs, path), max(followers, key=lambda run: np.ptp(run.t))
        remarks = list(self._remarks(contest, noise, units, poor=answers[0].score < 0.9))
        alarms = [text for text, alarming in remarks if alarming]
        return Outcome(
            answers,
            scale.units,
            Noise(noise.additive[:n] * units**2, noise.relative[:n]),
            np.sqrt(np.nanmean((runs.measured - path.measured) ** 2, axis=0)) * units,
            Experiment.like(path, scale, longest, layout.first_order(answers[0].system)),
            notes + [text for text, alarming in remarks if not alarming] + alarms,
            alarms,
        )

    def _remarks(
        self, contest: Contest, noise: Noise, units: Array, poor: bool
    ) -> Iterator[tuple[str, bool]]:
        """Reasons not to trust the best answer, and whether each deserves a warning."""
        layout, runs, path = self.layout, contest.shooter.runs, contest.path
        if not len(self.knowledge.laws) and (totals := constant_totals(runs, path, units, layout.states)):
            fact = (
                f"{' and '.join(totals)} {'is' if len(totals) == 1 else 'are each'} constant within every run"
            )
            yield f"{fact}, so other forms fit as well. If that is a law, pass conserve={totals}.", False
        if loose := contest.shooter.slack > SHORT_STRETCHES:
            yield "The model cannot follow whole runs, so its constants come from short stretches.", False
        if (poor and loose) or independent_share(runs, path, noise) < (0.6 if poor else 0.3):
            text = (
                "The fit is poor: the residuals follow a pattern, so the model misses something. That may be a "
                f"missing state{' (try order=2)' * (layout.order == 1)}, an input, or a difference between the runs."
            )
            yield text, poor and not self.budget.cut_short
        given = zip(map(quoted, layout.states), self.knowledge.rules, strict=True)
        for i, (name, rule) in enumerate(given, len(runs.gearing)):
            for k in contest.prior.rule(i).opposed(contest.best.fit.system[i]):
                term = to_text(to_sympy(rule.required[k][1], layout.variables))
                yield f"The data oppose the required sign of {term} for {name}, so it is held near 0.", True

    def _answers(self, contest: Contest, followers: list[Follower], scale: Scale) -> list[Answer]:
        layout, units, first = self.layout, scale.units.tolist(), len(contest.shooter.runs.gearing)

        def convert(i: int, equation: Expr) -> Expr:
            return self.knowledge.rules[i].known or in_units(equation, units, units[first + i] / scale.time)

        answers: dict[tuple[str, ...], Answer] = {}
        for cost, fit, sources, shooter in contest.leaders(8):
            covariance = shooter.covariance(fit, contest.ties(fit.system))
            system, covariance = converted(fit.system[first:], covariance, convert)
            searched = self.edit and ("search" in sources or "network" not in sources)
            answer = Answer(system, np.nan, cost, "search" if searched else "network", covariance)
            answers.setdefault(forms_of(system), answer)
        tasks = [
            partial(_score, layout.first_order(answer.system), rank, followers, self.budget)
            for rank, answer in enumerate(answers.values())
        ]
        scored = zip(answers.values(), self.budget.each(tasks), strict=True)
        return [answer._replace(score=score) for answer, score in scored if score is not None]


def _score(system: System, rank: int, followers: list[Follower], budget: Budget) -> float | None:
    """None for a lesser answer on long runs, once time is up."""
    if budget.cut_short and rank * sum(len(run.t) + 2000 for run in followers) > 1e5:
        return None
    return float(np.mean([follower.score(system) for follower in followers]))


def _thinned(pairs: Pairs) -> Pairs:
    """Few enough runs and points to search quickly, evenly spread."""
    longest_first = sorted(pairs, key=lambda pair: -len(pair[0]))
    kept = longest_first[
        : max(4, min(_SEARCHED_RUNS, _SEARCHED_POINTS // min(len(longest_first[0][0]), 100)))
    ]
    if len(kept) == len(pairs):
        kept = list(pairs)
    stride = -(-sum(len(t) for t, _ in kept) // _SEARCHED_POINTS)
    if stride == 1:
        return kept if np.isfinite(np.vstack([x for _, x in kept])).any(axis=0).all() else pairs
    thinned = []
    for t, x in kept:
        rows = {0, len(t) - 1}
        for column in x.T:  # per state, since sensors may take turns
            seen = np.flatnonzero(np.isfinite(column))
            rows.update(seen[:: min(stride, max(1, len(seen) // 16))].tolist())
        thinned.append((t[sorted(rows)], x[sorted(rows)]))
    everywhere = np.isfinite(np.vstack([x for _, x in thinned])).any(axis=0).all()
    return thinned if everywhere else pairs
