"""The state of the search for a table's model, on which the rows of `plan.WHOLE_MODEL` work."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skodesr._fitting.curves import Curves
from skodesr._fitting.fit import EXACT, Fit
from skodesr._fitting.whiteness import is_white
from skodesr._model.knowledge import Knowledge
from skodesr._model.model import Model
from skodesr._search.cost import Weighing, cost
from skodesr._search.plan import Search
from skodesr._search.pool import Candidate, Pool
from skodesr._search.tables.fitter import Fitter
from skodesr._search.tables.options import Design, TableOptions
from skodesr._search.tables.prices import TablePricing
from skodesr._search.tables.problems import counted_rows
from skodesr._search.tables.proposing import Proposals


class Undefined(Exception):
    """A model has no value in some rows, whatever its constants. The user gave it as that `parameter`."""

    def __init__(self, parameter: str, model: Model) -> None:
        self.parameter = parameter
        self.model = model


class Ranking(NamedTuple):
    """The result of the search. All its costs are on one scale."""

    problem: Curves  # It holds all rows, and knows which are outliers.
    listed: list[Candidate]  # These go to the user. They are sorted by cost, and the guesses follow.
    unlisted_costs: list[float]
    untried_odds: float  # These are the odds that the truth is none of the forms that were compared.
    twin: object  # This is the key of the best form with its simple numbers set free, if it has any.
    by_held_out_error: bool


class TableSearch(Search):
    """The forms that have been proposed for a table's model, and at the end their comparison."""

    def __init__(
        self,
        knowledge: Knowledge,
        problem: Curves,
        design: Design,
        options: TableOptions,
        chooses_effects: bool,
    ) -> None:
        super().__init__(options.budget)
        self.knowledge = knowledge
        self.model = knowledge.model
        self.design = design
        self.options = options
        self.rng = np.random.default_rng(int(options.rng.integers(2**63)))

        tables = self.settings.tables
        self._sample_size = max(tables.ranked_rows, tables.rows_per_group * problem.n_groups)
        # The problem holds all rows, under the noise as it has been judged so far. The sample holds its first rows.
        self.problem = problem
        self.sample = problem.head(self._sample_size)
        self.pricing = TablePricing(knowledge, self.sample.rows, design, options, chooses_effects)
        self.fitter = Fitter(self.pricing, self._sample_size)

        # The pool holds the forms that have been fitted to the sample. Their costs only decide which survive.
        self.pool = Pool(self.sample, self.pricing, Weighing())
        # These are the standard models that did best in the screening, with the best first.
        self.standard_finalists: list[Fit] = []
        # The first few of them have been fitted to the sample too.
        self.standard_leaders: list[Candidate] = []
        # These are starts for standard models with one more term.
        self.extensions: list[Fit] = []
        self.guesses: list[Fit] = []
        # By the number of each hole, this is what its last search found.
        self.proposals: dict[int, Proposals] = {}
        # The holes were last searched around this fit.
        self.linearised: Fit | None = None
        self.ranking: Ranking | None = None

    @property
    def leading_form(self) -> object:
        """The leader, and the counts of the forms and the weights that could yet change it."""
        if self.ranking is not None:
            return self.ranking.listed[0].fit.key
        leader = self.pool.best.fit.key if self.pool.candidates else None
        weights = [(weighting.floor, weighting.outliers.sum()) for weighting in self.problem.weightings]
        return leader, weights, len(self.standard_finalists), len(self.extensions)

    @property
    def is_linear(self) -> bool:
        """Whether each hole is a regression of its own, which does not depend on the fit that it is made around."""
        return self.model.is_separable and self.problem.is_gaussian and not self.problem.n_groups

    def adopt_noise(self, problem: Curves) -> None:
        """Go on with other weights or outliers. The pool is emptied, since its costs no longer compare."""
        self.problem = problem
        self.sample = problem.head(self._sample_size)
        self.pool = Pool(self.sample, self.pricing, self.pool.weighing)

    def survivors_of_pool(self) -> list[Candidate]:
        """Return the candidates that deserve another fit, with the best first.

        In a linear problem all do, since those fits are cheap, and the user is shown the front of size against error.
        """
        if self.is_linear:
            return self.pool.ranked()
        return self.pool.leaders(self.settings.loop.reported)


def is_exact(fit: Fit) -> bool:
    """Return whether a fit leaves no noise, of whatever kind."""
    return bool(fit.unexplained.max() <= EXACT)


def with_effective_share(pool: Pool[Curves], others: Sequence[Candidate] = ()) -> Pool[Curves]:
    """Return the pool with its rows counted as fewer, if even the closest of it and the `others` leaves a pattern."""
    settings = pool.pricing.settings.tables

    def lenient_cost(candidate: Candidate) -> float:
        full_cost = cost(candidate.problem, candidate.fit, pool.pricing, Weighing())
        return full_cost - 0.5 * pool.pricing.price(candidate.problem, candidate.fit)

    closest = min([*pool.ranked(), *others], key=lenient_cost)
    problem = closest.problem
    effective_share = problem.effective_share(problem.with_means(closest.fit))
    rows = len(problem.rows.weights)
    ranked_rows = min(rows, settings.ranked_rows)
    counted = counted_rows(effective_share, ranked_rows, settings.least_count)
    if is_white(effective_share):
        return pool.reweighed(Weighing(counted / ranked_rows))
    # Rows beyond the ranked ones would only show the same pattern again, so they are no further evidence.
    return pool.reweighed(Weighing(counted / rows))
