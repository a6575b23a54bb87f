"""The estimator for tables."""

from __future__ import annotations

import os
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from skodesr._compiled import Array, numerics
from skodesr._data.arguments import check_number, check_weights, checked_sigma, some_of
from skodesr._data.cells import as_numbers
from skodesr._data.tables import Table
from skodesr._estimators.answers import Answer
from skodesr._estimators.base import EquationEstimator
from skodesr._estimators.tables.discovery import Discovery
from skodesr._estimators.verdicts import with_distances
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import latex_name, quoted
from skodesr._expressions.tree import Expr, System, variables_of
from skodesr._fitting.curves import Rows
from skodesr._fitting.uncertainty import interval
from skodesr._model.knowledge import Knowledge, impossible, read_likelihoods
from skodesr._search.budget import Budget
from skodesr._search.settings import Clock, Tables
from skodesr._search.tables.formulas import FormulaSearch, Proposer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from skodesr._networks.grapheq.network import GraphEqNetwork

MOST_ROWS = 10_000_000
MOST_COLUMNS = 10_000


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
        "div", "sqrt", "pow", "exp", "log", "sin", "cos", "tan", "asin" and "abs". "tanh", "atan", "sign",
        "min" and "max" are used only if they are named.
    parsimony : float, default=1.0
        Scales the price of complexity. Higher values give shorter formulas.
    effort : float, default=1.0
        Scales the work of the search, counted in evaluations.
    max_time : float, default=None
        Seconds after which the search ends with the best model so far, as it does on Ctrl-C.
    known : str or dict, default=None
        The formula, or a dict of them by target. It is taken as given, but for `constants` and `functions`.
    constants : list or dict, default=None
        Names in `known` and `guesses` to fit. A dict maps each to None, a first guess, `(low, high)` or
        `(low, guess, high)`, where a bound may be None.
    functions : list of str, default=None
        Names of unknown functions in `known`, which the search fills in.
    guesses : list, default=None
        Whole models, each written like `known`. They are fitted, seed the search, and appear in `candidates_`.
    noise : {"auto", "additive", "relative", "poisson", "robust"} or dict, default="auto"
        The kind of noise, for all or by target.
    sigma : float, str or dict, default=None
        Known standard deviations: a number or a column's name, for all or by target.
    n_trials : int, default=10
        Independent runs of Bayesian optimisation.
    n_iter : int, default=10
        Iterations of each run.
    fit_constants : bool, default=True
        False gives formulas without fitted constants, as in the paper.
    n_jobs : int, default=None
        With 2 or more, the search of a hard table takes two processes. The answer is the same.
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
    forms_ : list of sympy.Expr
        The same with a symbol for each constant.
    functions_ : dict
        A `sympy.Lambda` for each of `functions`.
    candidates_ : pandas.DataFrame
        The best model, its close rivals and the best smaller ones, with the columns `equations`,
        `size`, `score`, `cost` and `source`.
    constants_ : pandas.DataFrame
        Each fitted constant's `equation`, `term`, `value` and `std_error`. A constant inside a term is its "?".
    verdict_ : {"supported", "ambiguous", "approximate", "poor"}
        Whether to believe the model. `summary` begins with the reason.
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
    _is_system = False
    _stored: ClassVar = {
        "means": "_means",
        "flat": "_flat",
        "n_rows": "_n_rows",
        "sigma_columns": "_sigma_columns",
    }
    _sigma_columns: Sequence[str] = ()

    def __init__(
        self,
        *,
        proposals: str = "both",
        weights: str | os.PathLike[str] = "grapheq",
        operators: Iterable[str] | None = None,
        parsimony: float = 1.0,
        effort: float = 1.0,
        max_time: float | None = None,
        known: str | Mapping[str, str] | None = None,
        constants: Iterable[str] | Mapping[str, Any] | None = None,
        functions: Iterable[str] | None = None,
        guesses: Iterable[str | Mapping[str, str]] | None = None,
        noise: str | Mapping[str, str] = "auto",
        sigma: float | str | Mapping[str, float | str] | None = None,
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
        self.known = known
        self.constants = constants
        self.functions = functions
        self.guesses = guesses
        self.noise = noise
        self.sigma = sigma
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
        sigma = checked_sigma(self.sigma, target_names, names)
        deviations = np.full(columns.shape, np.nan) if sigma else np.broadcast_to(np.nan, columns.shape)
        for name, value in sigma.items():
            deviations[:, target_names.index(name)] = (
                inputs[:, names.index(value)] if isinstance(value, str) else value
            )
        sigma_columns = sorted({value for value in sigma.values() if isinstance(value, str)})
        likelihoods = read_likelihoods(self.noise, sigma, target_names, columns, "targets")
        for name, likelihood, values, known in zip(
            target_names, likelihoods, columns.T, deviations.T, strict=True
        ):
            wrong, cause = impossible(likelihood, np.where(weights > 0, values, np.nan), known)
            if wrong.any():
                raise ValueError(f"{name!r} {cause}: rows {some_of(np.flatnonzero(wrong).tolist())}.")
        usable = [i for i, name in enumerate(names) if name not in sigma_columns]
        if not usable:
            raise ValueError("X has no column besides sigma.")
        variables = [names[i] for i in usable]
        knowledge = Knowledge.read(
            self.get_params(), variables, target_names, likelihoods, operators, what="targets"
        )

        notes, rows = (
            [],
            Rows((inputs[:, usable] if sigma_columns else inputs).T, columns.T, weights, deviations.T),
        )
        count = budget.affordable(
            len(inputs), Clock.TABLE_PER_ROW * len(target_names) + Clock.TABLE_PER_CELL * len(names)
        )
        if (count := max(count, Tables.ROWS)) < np.count_nonzero(weights):
            chosen = rng.choice(np.flatnonzero(weights), count, replace=False)
            rows = Rows(*(part[..., chosen] for part in rows))
            notes.append(f"max_time allowed only {count:,} of the rows, which were drawn at random.")
        propose, wanted = None, self.proposals != "search" and bool(knowledge.model.holes)
        if wanted and (skipped := self._skips_network(budget, "grapheq")):
            notes.append(skipped)
        elif wanted:
            with budget.stoppable():
                propose = self._proposer(operators, budget, rng)
        edit = self.proposals != "network"
        search = FormulaSearch(
            propose, edit, bool(self.fit_constants), operators, self.parsimony, budget, rng
        )
        with numerics():
            answers, remarks = budget.essential(Discovery(knowledge, rows, search))
            means = np.average(columns, axis=0, weights=weights)
            answers = with_distances([_scored(answer, rows, means) for answer in answers], rows.head(3000).x)

        validate_data(self, X, skip_check_array=True)
        self._means, self._flat, self._n_rows = means, targets.ndim == 1, len(inputs)
        self._notes, self._named, self._sigma_columns = (
            notes + remarks,
            self.constants is not None,
            sigma_columns,
        )
        self.stop_reason_ = budget.stop_reason
        self._publish(answers, variables, target_names)
        return self

    def _with_sigma(self, X: Any) -> Any:
        """A column of standard deviations is needed only for fitting."""
        if (
            not self._sigma_columns
            or not isinstance(X, pd.DataFrame)
            or not hasattr(self, "feature_names_in_")
        ):
            return X
        X = X.assign(**dict.fromkeys(self._sigma_columns, 1.0))
        return X[self.feature_names_in_] if set(X.columns) == set(self.feature_names_in_) else X

    def _without_sigma(self, inputs: Array) -> Array:
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)])
        return inputs[:, ~np.isin(names, self._sigma_columns)] if self._sigma_columns else inputs

    def _checked(self, X: Any) -> Array:
        """The values of the variables."""
        return self._without_sigma(validate_data(self, self._with_sigma(X), dtype=np.float64, reset=False))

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
            yield space.equations(budget.scaled(Tables.PROPOSALS // (1 if space.exact else 10)), variables)
            if not space.exact:
                optimise(space, self.n_trials, self.n_iter, budget, rng)
                yield space.equations(budget.scaled(Tables.PROPOSALS), variables)

        return propose

    def predict(self, X: Any) -> Array:
        """The formulas' values. Where one is undefined, as for the log of a negative number, the result is
        that target's mean in training, with a warning.
        """
        check_is_fitted(self)
        inputs = self._checked(X)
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
        lower, upper = _bands(self._answer, self._draws(level), self._checked(X), level)
        return (lower[:, 0], upper[:, 0]) if self._flat else (lower, upper)

    def plot(self, X: Any = None, y: Any = None, *, kind: str = "fit") -> Figure:
        """Draw a table and the model as a "fit", or their "residuals".

        The "front" of size against error needs no data.
        """
        from skodesr._estimators.tables.plotting import plot_agreement, plot_curves

        if figure := self._plot_front(kind, ("fit", "residuals", "front")):
            return figure
        inputs, targets = validate_data(
            self, self._with_sigma(X), y, dtype=np.float64, reset=False, multi_output=True, y_numeric=True
        )
        inputs = self._without_sigma(inputs)
        targets, used = targets.reshape(len(inputs), -1), sorted(self._used_columns())
        if targets.shape[1] != len(self._outputs):
            raise ValueError(f"y has {targets.shape[1]} columns, but the targets are {self._outputs}.")
        if kind == "residuals" or len(used) != 1:
            predicted = _predictions(self._system, inputs, self._means)[0]
            return plot_agreement(predicted, targets, self._outputs, kind == "residuals")

        def curve(grid: Array) -> tuple[Array, ...]:
            rows = np.repeat(grid[:, None], inputs.shape[1], axis=1)
            return evaluate(self._system, rows.T).T, *_bands(self._answer, self._draws(0.95), rows, 0.95)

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
            *([unused] if idle else []),
        ]


def _predictions(system: System, inputs: Array, means: Array) -> tuple[Array, Array]:
    """Values `(rows, targets)`, and the rows in which a mean stands in."""
    values = evaluate(system, inputs.T).T
    return np.where(np.isfinite(values), values, means), np.asarray(~np.isfinite(values).all(axis=1))


def _bands(answer: Answer, draws: Array, inputs: Array, level: float) -> Array:
    """`(2, rows, targets)`. Rows go in blocks, since each is held once for every system."""
    with numerics():
        systems = [answer.with_unknowns(row).system for row in draws]
        blocks = np.array_split(inputs, -(-len(inputs) // 20_000))
        return np.hstack(
            [interval(np.array([evaluate(s, rows.T).T for s in systems]), level) for rows in blocks]
        )


def _scored(answer: Answer, rows: Rows, means: Array) -> Answer:
    predicted, explained = _predictions(answer.system, rows.x.T, means)[0], np.ones(len(means))
    if len(predicted) > 1:
        explained = r2_score(rows.y.T, predicted, sample_weight=rows.weights, multioutput="raw_values")
    return answer._replace(score=float(explained.mean())).found(explained=tuple(explained.tolist()))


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
        if (values := data.to_numpy()).dtype.kind in "iuf" and np.isfinite(values).all():
            return
        for name, column in pd.DataFrame(data).items():
            values = as_numbers(column, f"{label}: column {name!r}")
            if not np.isfinite(values).all():
                row = np.argmin(np.isfinite(values))
                cause = "blank (NaN)" if np.isnan(values[row]) else "infinite (inf)"
                raise ValueError(f"{label}: column {name!r} is {cause} in row {row}. Mend or drop such rows.")
