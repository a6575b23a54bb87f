"""The criterion by which formulas compare where none is a law: held-out error, and a penalty for each node.

Unless the user has given folds, rows are held out in blocks of neighbours, since a form could otherwise score by
following errors that they share. The constants are refitted without each block, to first order. Let E be the held-out
error on n rows, w the share by which each node must lower that error, and v the same for an ornament. A formula costs

    ½ n (log E + w × length + v × ornaments)

plainness.py has the length and the ornaments. A wave counts as one too, unless the data show it repeat.
"""

from collections.abc import Sequence, Set
from functools import cached_property

import numpy as np
from scipy.linalg import orth
from scipy.special import ndtr, stdtrit
from scipy.stats import rankdata

from skodesr._compiled import Array
from skodesr._data.folds import FITTED, HELD_OUT, refitted_changes
from skodesr._data.tables import Table
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import Expr, constants_of
from skodesr._fitting.regression import Regression, tangent
from skodesr._search.settings import Settings
from skodesr._search.tables.plainness import count_ornaments, reading_length, unreadable_nodes
from skodesr._search.tables.probes import Probes
from skodesr._search.tables.problems import regression_for
from skodesr._search.tables.settings import Tables

# However many columns there are, blocks are made for at most so many.
_MOST_BLOCK_DIMENSIONS = 4
# There are at most so many blocks, and on average each has at least so many rows.
_MOST_BLOCKS = 300
_LEAST_BLOCK_ROWS = 4
# A direction in which the constants act more weakly than this is not refitted.
_RANK_TOLERANCE = 1e-6


def length_penalty(equation: Expr, rows: int, parsimony: float, settings: Tables) -> float:
    """Return by how much a formula must lower the logarithm of the error on so many rows, to be worth its length."""
    node_worth = settings.node_worth + settings.chance_gain / rows
    penalty = node_worth * reading_length(equation, settings)
    penalty += settings.unreadable_worth * unreadable_nodes(equation, settings)
    return parsimony * penalty


class HeldOutCriterion:
    """The criterion for formulas of one target, in the user's units. Neighbours are sought in the `columns`."""

    def __init__(
        self,
        table: Table,
        folds: Array,
        columns: Sequence[int],
        switches: Set[int],
        parsimony: float,
        settings: Settings,
    ) -> None:
        self.rows = table.head(settings.tables.ranked_rows)
        self._given_folds = folds[:, : len(self.rows.y)]
        self._columns = list(columns)
        self._switches = switches
        self._parsimony = parsimony
        self._settings = settings
        self._line_forms: set[str] = set()
        self._best_line_error = np.inf
        self._errors: dict[object, Array] = {}

    @cached_property
    def problem(self) -> Regression:
        return regression_for(self.rows)

    @cached_property
    def _blocks(self) -> list[tuple[Array, Array]]:
        """The fitted rows and the held-out ones of each fold."""
        if self._given_folds.size:
            pairs = [(fold == FITTED, fold == HELD_OUT) for fold in self._given_folds]
        else:
            labels = _block_labels(self.rows.x[self._columns], self._settings.tables.held_out_blocks)
            pairs = [(labels != label, labels == label) for label in np.unique(labels)]
        return [
            (np.flatnonzero(fitted), np.flatnonzero(held_out)) for fitted, held_out in pairs if held_out.any()
        ]

    @cached_property
    def _probes(self) -> Probes:
        return Probes(self.rows, self._settings.evidence)

    def hold_to_lines(self, lines: Sequence[Expr]) -> None:
        """Take these fitted straight lines as the baseline. No small size excuses losing to the best of them."""
        self._line_forms = {line.form for line in lines}
        self._best_line_error = min(map(self.error, lines), default=np.inf)

    def cost(self, equation: Expr, is_customary: bool = False) -> float:
        """Return the cost of a fitted formula, in nats. One that the catalogue or the user wrote has no ornaments."""
        settings = self._settings.tables
        error = self.error(equation)
        if not error < np.inf:
            return np.inf
        slack = settings.line_slack if equation.form in self._line_forms else settings.curve_slack
        excess = np.log(max(error / (slack * self._best_line_error), 1.0))
        size_penalty = length_penalty(equation, len(self.rows.y), self._parsimony, settings)
        if not is_customary:
            size_penalty += self._parsimony * settings.ornament_worth * self.ornaments(equation)
        per_row = np.log(error) + settings.excess_weight * excess + size_penalty
        return float(0.5 * len(self.rows.y) * per_row + self._probes.wildness(equation))

    def ornaments(self, equation: Expr) -> float:
        """Return the count of a formula's ornaments, in which each wave counts as much as it is in doubt."""
        return count_ornaments(equation, self._switches) + self._probes.doubt_of_waves(equation)

    def error(self, equation: Expr) -> float:
        """Return the held-out squared error of all rows, which is never below that of their rounding."""
        return float(self.block_errors(equation).sum()) + self.problem.rest

    def clearly_beats(self, equation: Expr, other: Expr) -> bool:
        """Return whether a formula's gain over the `other` stands out from its scatter among the blocks.

        The threshold suits the search's own blocks. The user's folds may be far fewer, and then their scatter is
        itself uncertain. So there the test is Student's, and it is also enough to leave much less error.
        """
        settings = self._settings.tables
        gains = self.block_errors(other) - self.block_errors(equation)
        if not self._given_folds.size:
            return bool(gains.mean() > settings.clear_gain * gains.std() / np.sqrt(len(gains)))
        if self.error(equation) < settings.clear_share * self.error(other):
            return True
        if len(gains) < 2:
            return False
        threshold = stdtrit(len(gains) - 1, ndtr(settings.clear_gain))
        return bool(gains.mean() > threshold * gains.std(ddof=1) / np.sqrt(len(gains)))

    def block_errors(self, equation: Expr) -> Array:
        """Return each block's squared error when the formula is refitted without that block."""
        # A formula comes back after fits that change only the last digits of its constants.
        key = equation.form, tuple(f"{value:.2e}" for value in constants_of(equation))
        if key not in self._errors:
            self._errors[key] = self._computed_block_errors(equation)
        return self._errors[key]

    def _computed_block_errors(self, equation: Expr) -> Array:
        problem = self.problem
        errors = np.full(len(self._blocks), np.inf)
        residuals = problem.target - problem.mixing[0] * evaluate([equation], problem.points)[0]
        if not np.isfinite(residuals).all():
            return errors
        jacobian, _ = tangent(problem, equation)
        jacobian /= np.linalg.norm(jacobian, axis=1, keepdims=True) + 1e-300
        basis = orth(jacobian.T, _RANK_TOLERANCE) if len(jacobian) else jacobian.T
        for k, (fitted, held_out) in enumerate(self._blocks):
            changes, is_open = refitted_changes(basis, residuals, fitted, held_out)
            errors[k] = ((residuals[held_out] - changes) ** 2).sum()
            if self._given_folds.size:
                # A formula that needs the held-out rows to fix its constants predicts them no better than the mean.
                errors[k] += is_open.sum() * problem.spread / len(residuals)
        return errors


def _block_labels(x: Array, count: int) -> Array:
    """Return the number of each row's block, with about `count` blocks along each column of `x`."""
    n_columns, n_rows = x.shape
    ranks = rankdata(x, axis=1).T
    if n_columns == 1:
        return np.asarray((ranks[:, 0] - 1) * count // n_rows, int)
    # The rows are in random order, so the first ones serve as centres. Each row joins the nearest.
    n_blocks = min(count ** min(n_columns, _MOST_BLOCK_DIMENSIONS), n_rows // _LEAST_BLOCK_ROWS, _MOST_BLOCKS)
    centres = ranks[: max(n_blocks, 1)]
    distances = (centres**2).sum(axis=1) - 2 * ranks @ centres.T
    return np.asarray(distances.argmin(axis=1))
