"""The Graph-Eq network as a source of forms for the search of a table."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from skodesr._compiled import numerics
from skodesr._data.tables import Table
from skodesr._expressions.tree import Expr
from skodesr._search.budget import Budget

# If the first look finds no exact form, it hands over only one in this many of the usual proposals.
_FIRST_BATCH_DIVISOR = 10


@dataclass(frozen=True, kw_only=True)
class NetworkProposer:
    """A `Proposer` that searches the network's latent space."""

    load_network: Callable[[], Any]
    operators: Collection[str]
    fit_constants: bool
    n_trials: int  # Independent runs of Bayesian optimisation.
    n_iter: int  # Iterations of each run.
    budget: Budget
    rng: np.random.Generator

    def __call__(self, table: Table, variables: list[int]) -> Iterator[list[Expr]]:
        """Yield the forms of a quick first look. Unless one is exact, yield those of a longer search next."""
        # This is imported here, because torch takes seconds to import and only this step needs it.
        from skodesr._networks.grapheq.latent import LatentSpace, optimise, score_likeliest

        budget = self.budget
        count = budget.settings.tables.proposals
        # With torch imported, entering `numerics` again holds it to one core too.
        with numerics():
            space = LatentSpace(self.load_network(), table, self.operators, self.fit_constants)
            score_likeliest(space, budget)
        first_count = count if space.exact else count // _FIRST_BATCH_DIVISOR
        yield space.equations(budget.scaled(first_count), variables)

        if not space.exact:
            with numerics():
                optimise(space, self.n_trials, self.n_iter, budget, self.rng)
            yield space.equations(budget.scaled(count), variables)
