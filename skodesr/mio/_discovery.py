"""From checked runs to ranked answers in the user's units: rescale, propose, search, convert back."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from skodesr._base import Answer
from skodesr._compiled import Array
from skodesr._data.runs import Runs, Scale
from skodesr._expressions.rewriting import in_units
from skodesr._expressions.tree import Expr
from skodesr._fitting.following import Follower
from skodesr._search.budget import Budget
from skodesr._search.contest import Contest
from skodesr._search.prior import Prior
from skodesr._search.systems import SystemSearch

Pairs = Sequence[tuple[Array, Array]]
Proposer = Callable[[Runs], list[list[Expr]]]

_SEARCHED_POINTS = 2400
_SEARCHED_RUNS = 150


class Discovery:
    """The outcome of a search on runs of sorted `(t, x)`, whose order does not matter."""

    def __init__(
        self,
        pairs: Pairs,
        propose: Proposer | None,
        edit: bool,
        operators: Collection[str],
        parsimony: float,
        budget: Budget,
        rng: np.random.Generator,
    ) -> None:
        pairs = sorted(
            pairs, key=lambda pair: (len(pair[0]), np.nan_to_num(pair[1]).ravel().tolist(), pair[0].tolist())
        )
        self.scale = Scale.of(Runs.join(pairs))
        everything, runs = (Runs.join(chosen).rescaled(self.scale) for chosen in (pairs, _thinned(pairs)))
        prior = Prior(self.scale.states, np.isfinite(runs.x).sum(), parsimony, operators)
        proposals = propose(runs) if propose else [[] for _ in range(runs.n_states)]
        contest = SystemSearch(runs, prior, budget, rng, proposals, edit).run()
        self.notes = []
        if len(runs.t) < len(everything.t):
            refit = not budget.cut_short
            contest = contest.on(everything) if refit else contest
            self.notes.append(
                f"{'Forms' if refit else 'Forms and constants'} were found on {len(runs.t)} of the points."
            )
        if contest.shooter.slack > 0.5:
            self.notes.append("No model followed whole runs, so candidates were ranked on short stretches.")
        if contest.trust < 0.3:
            self.notes.append(
                "The residuals follow a pattern, so the model misses something, perhaps an unmeasured state."
            )
        residuals = contest.shooter.runs.x - contest.path.x
        self.noise = np.sqrt(np.nanmean(residuals**2, axis=0)) * self.scale.states
        self.answers = self._answers(contest, pairs, edit)

    def _answers(self, contest: Contest, pairs: Pairs, edit: bool) -> list[Answer]:
        units = self.scale.states
        followers = [Follower(t, x, units) for t, x in pairs]
        answers: dict[tuple[str, ...], Answer] = {}
        for cost, fit, sources in contest.leaders(8):
            system = tuple(
                in_units(e, units.tolist(), u / self.scale.time)
                for e, u in zip(fit.system, units, strict=True)
            )
            if (key := tuple(equation.form for equation in system)) not in answers:
                score = float(np.mean([follower.score(system) for follower in followers]))
                answers[key] = Answer(
                    system, score, cost, "search" if edit and "search" in sources else "network"
                )
        return list(answers.values())


def _thinned(pairs: Pairs) -> Pairs:
    """Few enough runs and points to search quickly, evenly spread."""
    longest_first = sorted(pairs, key=lambda pair: -len(pair[0]))
    kept = longest_first[
        : max(4, min(_SEARCHED_RUNS, _SEARCHED_POINTS // min(len(longest_first[0][0]), 100)))
    ]
    if len(kept) == len(pairs):
        kept = list(pairs)
    stride = -(-sum(len(t) for t, _ in kept) // _SEARCHED_POINTS)
    thinned = []
    for t, x in kept:
        rows = {0, len(t) - 1}
        for column in x.T:  # per state, since sensors may take turns
            seen = np.flatnonzero(np.isfinite(column))
            rows.update(seen[:: min(stride, max(1, len(seen) // 16))].tolist())
        thinned.append((t[sorted(rows)], x[sorted(rows)]))
    everywhere = np.isfinite(np.vstack([x for _, x in thinned])).any(axis=0).all()
    return thinned if everywhere else pairs
