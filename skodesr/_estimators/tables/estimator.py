"""The estimator for tables."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.linalg import block_diag
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from skodesr._compiled import Array, numerics
from skodesr._data.arguments import check_number, check_weights
from skodesr._data.cells import as_numbers
from skodesr._data.tables import Table
from skodesr._estimators.base import Answer, EquationEstimator
from skodesr._estimators.tables.discovery import Discovery, Formula, Proposer
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import latex_name, quoted
from skodesr._expressions.tree import Expr, System, variables_of
from skodesr._fitting.uncertainty import interval
from skodesr._search.budget import Budget

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from skodesr._networks.grapheq.network import GraphEqNetwork

MOST_ROWS = 10_000_000
MOST_COLUMNS = 10_000
_PROPOSALS = 200


class GraphEqRegressor(MultiOutputMixin, RegressorMixin, EquationEstimator):
    """Find the formula y = f(X) behind a table.

    Bayesian optimisation in the latent space of a pretrained graph autoencoder (Graph-Eq) proposes forms,
    a search adds products and edits, constants are fitted and snapped to simple values, and the shortest
    description of the data wins.

    Parameters
    ----------
    proposals : {"both", "network", "search"}, default="both"
        Where forms come from.
    weights : str or path, default="grapheq"
        A bundled model's name, or a file that `python -m skodesr.pretrain grapheq` wrote.
    operators : list of str, default=None
        What an answer may contain besides sums, products and whole powers. None allows all of
        "div", "sqrt", "pow", "exp", "log", "sin", "cos", "tan", "asin" and "abs".
    parsimony : float, default=1.0
        Scales the price of complexity. Higher values give shorter formulas.
    effort : float, default=1.0
        Scales the work of the search, counted in evaluations.
    max_time : float, default=None
        Seconds after which the search ends with the best model so far, as it does on Ctrl-C.
    n_trials : int, default=10
        Independent runs of Bayesian optimisation.
    n_iter : int, default=10
        Iterations of each run.
    fit_constants : bool, default=True
        False gives formulas without fitted constants, as in the paper.
    n_jobs : int, default=None
        With 2 or more, the search of a hard table takes a second process. The answer is the same.
    device : str, default="cpu"
        Where the network runs.
    verbose : int, default=0
        1 shows progress.
    random_state : int, RandomState or Generator, default=None
        An integer fixes the answer.

    Attributes
    ----------
    equations_ : list of sympy.Expr
        One formula per target, in the units of the data.
    candidates_ : pandas.DataFrame
        The best model, its close rivals and the best smaller ones, with the columns `equations`,
        `size`, `score`, `cost` and `source`.
    constants_ : pandas.DataFrame
        Each fitted constant's `equation`, `term`, `value` and `std_error`. A constant inside a term is its "?".
    stop_reason_ : {"converged", "effort", "max_time", "interrupted"}
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if the columns had names.

    Examples
    --------
    >>> import numpy as np
    >>> from skodesr import GraphEqRegressor
    >>> X = np.random.default_rng(0).uniform(1, 3, (200, 2))
    >>> GraphEqRegressor(random_state=0).fit(X, 3 * X[:, 0] ** 2 / X[:, 1]).equations_
    [3*x0**2/x1]
    """

    _known_operators = ("div", "sqrt", "pow", "exp", "log", "sin", "cos", "tan", "asin", "abs")

    def __init__(
        self,
        *,
        proposals: str = "both",
        weights: str | os.PathLike[str] = "grapheq",
        operators: Iterable[str] | None = None,
        parsimony: float = 1.0,
        effort: float = 1.0,
        max_time: float | None = None,
        n_trials: int = 10,
        n_iter: int = 10,
        fit_constants: bool = True,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.proposals = proposals
        self.weights = weights
        self.operators = operators
        self.parsimony = parsimony
        self.effort = effort
        self.max_time = max_time
        self.n_trials = n_trials
        self.n_iter = n_iter
        self.fit_constants = fit_constants
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find a formula for `y` of shape `(rows,)`, or for each column of `y` of shape `(rows, targets)`.

        A weight in `sample_weight` is in proportion to the inverse of that row's noise variance.
        """
        operators, budget, rng = self._start()
        check_number("n_trials", self.n_trials, 1, whole=True)
        check_number("n_iter", self.n_iter, 0, whole=True)
        if not isinstance(self.fit_constants, bool | np.bool_):
            raise ValueError(f"fit_constants must be True or False, not {self.fit_constants!r}.")
        # Nothing is stored until the search is over, so a refused fit leaves an earlier model whole.
        given = type(self)()
        validate_data(given, X, y, skip_check_array=True)
        _refuse_huge(X)
        _refuse_unreadable(X, "X")
        _refuse_unreadable(y, "y")
        inputs, targets = check_X_y(X, y, dtype=np.float64, multi_output=True, y_numeric=True, estimator=self)
        if not isinstance(targets, np.ndarray):
            raise TypeError("y is sparse, but dense targets are required. Convert it with y.toarray().")
        weights = check_weights(sample_weight, len(inputs), "rows")
        names = [
            str(name)
            for name in getattr(given, "feature_names_in_", [f"x{i}" for i in range(inputs.shape[1])])
        ]
        columns = targets.astype(np.float64).reshape(len(inputs), -1)
        target_names = _target_names(y, columns.shape[1])

        propose = None
        with budget.stoppable():
            propose = None if self.proposals == "search" else self._proposer(operators, budget, rng)
        edit = self.proposals != "network"
        discover = Discovery(propose, edit, bool(self.fit_constants), operators, self.parsimony, budget, rng)
        with numerics():
            tables = (Table.of(inputs, column, weights, rng) for column in columns.T)
            found, notes = zip(*[budget.essential(partial(discover, t, names)) for t in tables], strict=True)
            means = np.average(columns, axis=0, weights=weights)
            answers = []
            for choice in _combinations(found):
                system = tuple(option.equation for option in choice)
                predicted = _predictions(system, inputs, means)[0]
                score = float(r2_score(columns, predicted, sample_weight=weights)) if len(inputs) > 1 else 1.0
                source = (
                    "search" if edit and any(option.source == "search" for option in choice) else "network"
                )
                covariance = block_diag(*[option.covariance for option in choice])
                answers.append(
                    Answer(system, score, sum(option.cost for option in choice), source, covariance)
                )

        validate_data(self, X, skip_check_array=True)
        self._means, self._flat, self._n_rows = means, targets.ndim == 1, len(inputs)
        self._notes = list(
            dict.fromkeys(
                f"{name}: {note}" if len(target_names) > 1 else note
                for name, own in zip(target_names, notes, strict=True)
                for note in own
            )
        )
        self.stop_reason_ = budget.stop_reason
        self._publish(answers, names, target_names)
        return self

    def _network(self) -> GraphEqNetwork:
        # Imported here, because torch takes seconds to import and only this step needs it.
        from skodesr._networks.grapheq.network import GraphEqNetwork
        from skodesr._networks.weights import load_network

        return load_network(GraphEqNetwork, self.weights, self.device)

    def _proposer(self, operators: Collection[str], budget: Budget, rng: np.random.Generator) -> Proposer:
        from skodesr._networks.grapheq.latent import LatentSpace, glance, optimise

        network = self._network()

        def propose(table: Table, variables: list[int]) -> Iterator[list[Expr]]:
            space = LatentSpace(network, table, operators, bool(self.fit_constants))
            glance(space, budget)
            yield space.equations(budget.scaled(_PROPOSALS // (1 if space.exact else 10)), variables)
            if not space.exact:
                optimise(space, self.n_trials, self.n_iter, budget, rng)
                yield space.equations(budget.scaled(_PROPOSALS), variables)

        return propose

    def predict(self, X: Any) -> Array:
        """The formulas' values. Where one is undefined, as for the log of a negative number, the result is
        that target's mean in training, with a warning.
        """
        check_is_fitted(self)
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        with numerics():
            predicted, undefined = _predictions(self._system, inputs, self._means)
        if undefined.any():
            warnings.warn(
                f"The formula is undefined for {undefined.sum()} of {len(inputs)} rows, first for row "
                f"{undefined.argmax()}. They get the mean of the training targets.",
                RuntimeWarning,
                stacklevel=2,
            )
        return predicted[:, 0] if self._flat else predicted

    def bands(self, X: Any, *, level: float = 0.95) -> tuple[Array, Array]:
        """Lower and upper bounds on `predict` that the uncertainty of the constants allows.

        They take the form as right, and leave out the noise of a new measurement.
        """
        systems = list(self._draws(level))
        lower, upper = _bands(systems, validate_data(self, X, dtype=np.float64, reset=False), level)
        return (lower[:, 0], upper[:, 0]) if self._flat else (lower, upper)

    def plot(self, X: Any = None, y: Any = None, *, kind: str = "fit") -> Figure:
        """Draw a table and the model as a "fit", or their "residuals".

        The "front" of size against error needs no data.
        """
        from skodesr._estimators.tables.plotting import plot_agreement, plot_curves

        if figure := self._plot_front(kind, ("fit", "residuals", "front")):
            return figure
        inputs, targets = validate_data(
            self, X, y, dtype=np.float64, reset=False, multi_output=True, y_numeric=True
        )
        targets, used = targets.reshape(len(inputs), -1), sorted(self._used_columns())
        if targets.shape[1] != len(self._outputs):
            raise ValueError(f"y has {targets.shape[1]} columns, but the targets are {self._outputs}.")
        if kind == "residuals" or len(used) != 1:
            predicted = _predictions(self._system, inputs, self._means)[0]
            return plot_agreement(predicted, targets, self._outputs, kind == "residuals")

        def curve(grid: Array) -> tuple[Array, ...]:
            rows = np.repeat(grid[:, None], inputs.shape[1], axis=1)
            return evaluate(self._system, rows.T).T, *_bands(list(self._draws(0.95)), rows, 0.95)

        return plot_curves(inputs[:, used[0]], targets, self._variables[used[0]], self._outputs, curve)

    def _used_columns(self) -> set[int]:
        return {i for equation in self._system for i in variables_of(equation)}

    def _left_sides(self) -> list[tuple[str, str]]:
        return [(quoted(name), latex_name(name)) for name in self._outputs]

    def _describe_data(self) -> list[str]:
        used = self._used_columns()
        idle = [quoted(name) for i, name in enumerate(self._variables) if i not in used]
        unused = f"Columns not used: {', '.join(idle) if len(idle) <= 20 else len(idle)}"
        return [
            f"Data: {self._n_rows} rows, {len(self._variables)} column{'s' * (len(self._variables) != 1)}",
            *[unused] * bool(idle),
        ]


def _predictions(system: System, inputs: Array, means: Array) -> tuple[Array, Array]:
    """Values `(rows, targets)`, and the rows in which a mean stands in."""
    values = evaluate(system, inputs.T).T
    return np.where(np.isfinite(values), values, means), np.asarray(~np.isfinite(values).all(axis=1))


def _bands(systems: list[System], inputs: Array, level: float) -> Array:
    """`(2, rows, targets)`. Rows go in blocks, since each is held once for every system."""
    with numerics():
        blocks = np.array_split(inputs, -(-len(inputs) // 20_000))
        return np.hstack(
            [interval(np.array([evaluate(s, rows.T).T for s in systems]), level) for rows in blocks]
        )


def _combinations(found: Iterable[list[Formula]]) -> list[list[Formula]]:
    """The best formula of every target, then each other formula beside the best of the other targets."""
    lists = list(found)
    best = [options[0] for options in lists]
    others = [
        [*best[:k], option, *best[k + 1 :]] for k, options in enumerate(lists) for option in options[1:]
    ]
    return [best, *sorted(others, key=lambda choice: sum(option.cost for option in choice))]


def _target_names(y: Any, count: int) -> list[str]:
    labels = (
        list(y.columns) if isinstance(y, pd.DataFrame) else [y.name] if isinstance(y, pd.Series) else [None]
    )
    if all(isinstance(label, str) for label in labels):
        return list(map(str, labels))
    return ["y"] if count == 1 else [f"y{k}" for k in range(count)]


def _refuse_huge(X: Any) -> None:
    shape = X.shape if hasattr(X, "shape") else np.shape(np.asarray(X, object))
    for count, most, what in zip(shape, (MOST_ROWS, MOST_COLUMNS), ("rows", "columns"), strict=False):
        if count > most:
            raise ValueError(f"X has {count:,} {what}, and the limit is {most:,}. Pass fewer of them.")


def _refuse_unreadable(data: Any, label: str) -> None:
    """Name the column and the row of a cell that is no finite number, which scikit-learn does not."""
    if isinstance(data, pd.DataFrame | pd.Series):
        for name, column in pd.DataFrame(data).items():
            values = as_numbers(column, f"{label}: column {name!r}")
            if not np.isfinite(values).all():
                row = np.argmin(np.isfinite(values))
                cause = "blank (NaN)" if np.isnan(values[row]) else "infinite (inf)"
                raise ValueError(f"{label}: column {name!r} is {cause} in row {row}. Mend or drop such rows.")
