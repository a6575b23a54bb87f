"""The estimator for tables."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted, check_X_y, validate_data

from skodesr._compiled import Array, numerics
from skodesr._data.arguments import check_number, check_weights, checked_sigma, is_auto, some_of
from skodesr._data.cells import as_numbers, as_pandas
from skodesr._data.labels import label_finder
from skodesr._data.limits import within_limits
from skodesr._estimators.answers import Answer
from skodesr._estimators.base import EquationEstimator
from skodesr._estimators.design import Design
from skodesr._estimators.export.subjects import Subject, table_subject
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.summary import MOST_RIVALS
from skodesr._estimators.tables.annotations import annotated
from skodesr._estimators.tables.columns import group_numbers, names_of_columns, split_labels
from skodesr._estimators.tables.design import table_design
from skodesr._estimators.tables.discovery import agreement_notes, discover
from skodesr._estimators.tables.forecast import Forecaster, values_of
from skodesr._estimators.tables.inversion import Calibration
from skodesr._estimators.tables.proposing import NetworkProposer
from skodesr._estimators.tables.shaping import remark_on_shape
from skodesr._estimators.tables.study import TableStudy, fingerprint_of
from skodesr._estimators.tables.training import TrainingTable, training_table
from skodesr._expressions.symbolic import latex_name, quoted
from skodesr._expressions.tree import variables_of
from skodesr._fitting.rows import Rows
from skodesr._model.catalogue.selection import Standard
from skodesr._model.knowledge import Knowledge
from skodesr._model.refinements import sigma_formulas
from skodesr._model.shapes import Shape
from skodesr._search.budget import Budget
from skodesr._search.tables.options import Proposer, TableOptions

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from skodesr._networks.grapheq.network import GraphEqNetwork

Range = tuple[float | None, float | None]

_BUNDLED_WEIGHTS = "grapheq"
# A summary names at most this many unused columns, and otherwise counts them.
_MOST_NAMED_COLUMNS = 20


class GraphEqRegressor(MultiOutputMixin, RegressorMixin, EquationEstimator):
    """Find the formula y = f(X) behind a table.

    A pretrained graph autoencoder (Graph-Eq) proposes forms by beam search around a latent point that it
    predicts. A search adds products and edits, constants are fitted and snapped to simple values, and the
    shortest description of the data wins. Where no law is exact, held-out error decides.

    Parameters
    ----------
    proposals : {"both", "network", "search"}, default="both"
        Where forms come from.
    weights : str or path, default="grapheq"
        A bundled model's name, or a file that `python -m skodesr.pretrain grapheq` wrote.
    operators : list of str, default=None
        What an answer may contain besides sums, products and whole powers. None allows all of
        "div", "sqrt", "pow", "exp", "log", "sin", "cos", "tan", "asin" and "abs". "tanh", "atan", "erf", "sign",
        "min" and "max" are used only if they are named.
    parsimony : float, default=1.0
        Scales the price of complexity. Higher values give shorter formulas.
    effort : float, default=1.0
        Scales the work of the search, counted in evaluations.
    max_time : float, default=None
        Seconds after which the search ends with the best model so far, as it does on Ctrl-C.
    known : str or dict, default=None
        The formula, or a dict of them by target. It is taken as given, but for `constants` and `functions`.
        Or a standard model's name.
    constants : list or dict, default=None
        Names in `known` and `guesses` to fit. A dict maps each to None, a first guess, `(low, high)` or
        `(low, guess, high)`, where a bound may be None.
    functions : list of str, default=None
        Names of unknown functions in `known`, which the search fills in.
    define : dict, default=None
        Named parts that any text may use, other definitions too: `{"Re": "rho*v*D/mu"}`.
    guesses : list, default=None
        Whole models, each written like `known`. They are fitted, seed the search, and appear in `candidates_`.
    standard : str, path, list of those, or None, default="all"
        The standard models that compete with the search: "all", your field, such as "pharmacology", a model's name, or
        a TOML file of your own models. `skodesr.standard_models()` lists the models and their fields.
    noise : {"auto", "additive", "relative", "poisson", "binomial", "robust"} or dict, default="auto"
        The kind of noise, for all or by target. "binomial" is for shares, whose trials are the `sample_weight`.
    sigma : float, str or dict, default=None
        Standard deviations, for all or by target: a number, a column's name, or a formula of constants, columns and
        the target's own name, which stands for the model's value: `"s0 + s1*y"`.
    censored : float, str or dict, default=None
        A limit at or below which a value says only that; or a column with 1 where the truth is below the value, -1
        where it is above, and else 0. For all or by target. A column `NAME_censored` is used without being named.
    units : dict, default=None
        The units of columns and targets as Pint reads them, such as {"v": "m/s", "T": "degC"}. Some may be left out.
        They guide the search, check and convert a given formula, and label the constants and the plots.
    monotonic_cst : list or dict, default=None
        For each column, or by name: 1 if the target never falls as it rises, -1 if it never rises, and else 0.
        That holds over the data's range, and half as far again on each side that the column can take.
    y_range : (low, high) or dict, default=None
        What the target can be over that same range, for all or by target. Either end may be None.
    cv : str, int or splitter, default=None
        What is held out in choosing an approximation and in stating its error: a column whose values are held out
        in turn, a number of folds, or a scikit-learn splitter.
    require, forbid : list of str or dict, default=None
        Terms that the formula must hold, with a sign if it is known; and columns or terms that it may not.
    max_size : int, default=None
        The most nodes that an answer may have.
    group : str, default=None
        A column of labels, text or numbers. The groups share one formula.
    per_group : list of str or "auto", default="auto"
        The `constants` that differ between groups. "auto" chooses among named and discovered ones.
    n_trials : int, default=10
        Independent runs of Bayesian optimisation.
    n_iter : int, default=None
        Iterations of each run. None is 10 with `proposals="network"`, and otherwise 0.
    fit_constants : bool, default=True
        False gives formulas without fitted constants, as in the paper.
    n_jobs : int, default=None
        With 2 or more, the search of a hard table takes two processes. The answer is the same.
    device : str, default="cpu"
        Where the network runs.
    verbose : int, default=None
        None shows progress after a few seconds, in a terminal or a notebook only. 1 always shows it, and 0 never.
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
        The best model, its close rivals and the front of size against error, with the columns `equations`,
        `size`, `score`, `cost`, `source`, `name`, `probability`, `log_likelihood` and `aic`.
    constants_ : pandas.DataFrame
        Each fitted constant's `equation`, `term`, `value`, `std_error`, `name`, `spread` and `unit`. A constant
        inside a term is its "?".
    covariance_ : pandas.DataFrame
        Of those constants, by name.
    groups_ : pandas.DataFrame
        Each group's label and own constants, with their standard errors. Only with `group`.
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
        "flat": "_flat",
        "n_rows": "_n_rows",
        "sigma_columns": "_annotations",
        "ranges": "_ranges",
        "group_column": "_group_column",
        "labels": "_labels",
        "cv_column": "_cv_column",
        "shape": "_shape_fields",
    }
    _flat: bool  # Whether the y of the fit had one dimension.
    _n_rows: int
    _group_column: int | None = None
    _annotations: Sequence[str] = ()  # The columns that only say how the targets were measured or held out.
    _cv_column: int | None = None  # The place of that among them which holds the labels of `cv`.
    _shape_fields: Mapping[str, Any] | None = None  # Those of the `Shape` that the bands keep to.
    _ranges: Array | None = None  # The lowest and the highest value of each variable, as (variables, 2).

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
        define: Mapping[str, str | float] | None = None,
        guesses: Iterable[str | Mapping[str, str]] | None = None,
        standard: Standard = "all",
        noise: str | Mapping[str, str] = "auto",
        sigma: float | str | Mapping[str, float | str] | None = None,
        censored: float | str | Mapping[str, float | str] | None = None,
        units: Mapping[str, str] | None = None,
        monotonic_cst: Mapping[str, int] | Sequence[int] | None = None,
        y_range: Range | Mapping[str, Range] | None = None,
        cv: Any = None,
        require: Iterable[str] | Mapping[str, Iterable[str]] | None = None,
        forbid: Iterable[str] | Mapping[str, Iterable[str]] | None = None,
        max_size: int | None = None,
        group: str | int | None = None,
        per_group: Iterable[str] | str | None = "auto",
        n_trials: int = 10,
        n_iter: int | None = None,
        fit_constants: bool = True,
        n_jobs: int | None = None,
        device: str = "cpu",
        verbose: int | None = None,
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
        self.define = define
        self.guesses = guesses
        self.standard = standard
        self.noise = noise
        self.sigma = sigma
        self.censored = censored
        self.units = units
        self.monotonic_cst = monotonic_cst
        self.y_range = y_range
        self.cv = cv
        self.require = require
        self.forbid = forbid
        self.max_size = max_size
        self.group = group
        self.per_group = per_group
        self.n_trials = n_trials
        self.n_iter = n_iter
        self.fit_constants = fit_constants
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    # Fitting.

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Find a formula for `y` of shape `(rows,)`, or for each column of `y` of shape `(rows, targets)`.

        A weight in `sample_weight` is in proportion to the inverse of that row's noise variance.
        """
        operators, budget, rng = self._start()
        self._check_own_parameters()
        X = as_pandas(X)
        table = training_table(self, X, as_pandas(y), sample_weight)
        knowledge = self._knowledge_of(table, operators)
        searched = table.affordable(budget, rng)
        notes = _notes_on_rows(table, searched)

        propose = None
        if self.proposals != "search" and knowledge.model.holes:
            skipped = self._skips_network(budget, _BUNDLED_WEIGHTS)
            if skipped:
                notes.append(skipped)
            else:
                with budget.stoppable():
                    propose = self._proposer(operators, budget, rng)
        edit = self.proposals != "network"
        options = TableOptions(
            propose, edit, bool(self.fit_constants), operators, self.parsimony, budget, rng
        )
        with self._progress(budget):
            answers, search_notes = self._discover(knowledge, searched, options)

        # Nothing was stored so far, so a refused fit leaves an earlier model whole.
        validate_data(self, X, skip_check_array=True)
        self._remember(table)
        self._notes = [*notes, *search_notes, *knowledge.notes]
        self.stop_reason_ = budget.stop_reason
        self._publish(answers)
        self._warn_of_shape()
        return self

    @property
    def _shape(self) -> Shape | None:
        return None if self._shape_fields is None else Shape(**self._shape_fields)

    def _warn_of_shape(self) -> None:
        """Warn if the model breaks the user's shape, as one that was given whole may."""
        if self._shape is not None:
            with numerics():
                remark = remark_on_shape(self._answer, self._shape, self._variables, self._outputs)
            if remark:
                warnings.warn(remark, stacklevel=3)

    def _check_own_parameters(self) -> None:
        check_number("n_trials", self.n_trials, 1, whole=True)
        check_number("n_iter", self.n_iter or 0, 0, whole=True)
        if not isinstance(self.fit_constants, bool | np.bool_):
            raise ValueError(f"fit_constants must be True or False, not {self.fit_constants!r}.")

    def _knowledge_of(self, table: TrainingTable, operators: frozenset[str]) -> Knowledge:
        """Return what the parameters say of the model for that table."""
        names_constants = self.per_group is not None and not is_auto(self.per_group)
        if names_constants and self.group is None:
            raise ValueError("per_group needs group=, the column of labels.")
        lowest = table.ranges()[:, 0]
        return Knowledge.read(
            self._knowledge_settings(),
            table.variables,
            table.targets,
            table.likelihoods,
            operators,
            what="targets",
            lowest=dict(enumerate(lowest)),
            units=table.units,
            sigma=sigma_formulas(self.sigma, table.targets, [*table.variables, *table.annotations]),
        )

    def _network(self) -> GraphEqNetwork:
        # These are imported here, because torch takes seconds to import and only this step needs it.
        from skodesr._networks.grapheq.network import GraphEqNetwork
        from skodesr._networks.weights import load_network

        return load_network(GraphEqNetwork, self.weights, self.device)

    def _proposer(self, operators: Collection[str], budget: Budget, rng: np.random.Generator) -> Proposer:
        """Return the network as a source of forms. An unusual one is loaded at once, so that it fails early."""
        if not self._has_usual_network(_BUNDLED_WEIGHTS):
            self._network()
        n_iter = self.n_iter
        if n_iter is None:
            n_iter = budget.settings.tables.iterations if self.proposals == "network" else 0
        return NetworkProposer(
            load_network=self._network,
            operators=operators,
            fit_constants=bool(self.fit_constants),
            n_trials=self.n_trials,
            n_iter=n_iter,
            budget=budget,
            rng=rng,
        )

    def _discover(
        self, knowledge: Knowledge, table: TrainingTable, options: TableOptions
    ) -> tuple[list[Answer], list[str]]:
        """Run the search and the last step, and return the ranked answers and the notes on them."""
        rows = table.rows
        chooses_effects = is_auto(self.per_group)

        def run() -> tuple[list[Answer], list[str]]:
            return discover(knowledge, table, options, chooses_effects, self._ranked)

        with numerics():
            answers, notes = options.budget.essential(run)
            notes += agreement_notes(answers, rows.taken(rows.weights > 0), table.variables)
        return answers, notes

    def _remember(self, table: TrainingTable) -> None:
        """Store what later calls must know of the table of the fit."""
        self._variables = table.variables
        self._outputs = table.targets
        self._annotations = table.annotations
        self._group_column = table.group_column
        self._labels = table.labels
        self._unit_texts = table.units
        self._cv_column = table.cv_column
        shape = table.shape(is_searched=False)
        self._shape_fields = None if shape is None else shape._asdict()
        self._flat = table.is_flat
        self._n_rows = len(table.index)
        self._ranges = table.ranges()
        self._fingerprint = fingerprint_of(table.rows)
        self._reading = {}

    def _show(self, row: int) -> None:
        super()._show(row)
        self._forget("groups_")
        answer = self._answer
        if answer.population is None:
            return
        own = answer.own_table(answer.names(self._variables))
        heading = "group_" if "group" in own else "group"
        self.groups_ = pd.DataFrame({heading: list(self._labels), **own})

    # Reading later tables, which must be like that of the fit.

    @staticmethod
    def _column_names(estimator: Any) -> list[str]:
        return names_of_columns(estimator)

    def _matches_by_name(self, X: Any) -> bool:
        """Return whether both `X` and the table of the fit have names for their columns."""
        return isinstance(X, pd.DataFrame) and hasattr(self, "feature_names_in_")

    def _all_columns(self, X: Any) -> tuple[Array, Array]:
        """Return all columns of `X` as numbers, and the number of each row's group."""
        check_is_fitted(self)
        X = as_pandas(X)
        if self._annotations and self._matches_by_name(X):
            X = self._with_annotations(X)
        X, labels = split_labels(X, self._group_column)
        X, _ = split_labels(X, self._cv_column)
        inputs = validate_data(self, X, dtype=np.float64, reset=False)
        groups = group_numbers(labels, self._labels, len(inputs))
        if labels is not None and (groups < 0).any():
            unseen = labels[groups < 0].unique().tolist()
            listed = some_of([repr(label) for label in unseen])
            warnings.warn(
                f"The fit saw no group {listed}, so such rows get the typical constants.", stacklevel=4
            )
        return inputs, groups

    def _with_annotations(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return a frame with zeros wherever it lacks the columns or the cells of `sigma`, `censored` and `cv`."""
        filled = {}
        for name in self._annotations:
            is_label = self._cv_column is not None and name == names_of_columns(self)[self._cv_column]
            filled[name] = X[name].fillna(0.0) if name in X and not is_label else 0.0
        X = X.assign(**filled)
        names = names_of_columns(self)
        if set(X.columns) == set(names):
            return X[names]
        return X

    def _variables_in(self, inputs: Array) -> Array:
        """Return those of all columns that are variables."""
        names = names_of_columns(self)
        if len(names) <= len(self._variables):
            return inputs
        return inputs[:, np.isin(names, self._variables)]

    def _checked(self, X: Any) -> tuple[Array, Array]:
        """Return the values of the variables, and the number of each row's group."""
        inputs, groups = self._all_columns(X)
        return self._variables_in(inputs), groups

    def _rows(self, X: Any, y: Any, sample_weight: Any = None) -> Rows:
        """Return measurements as the fitter holds them."""
        inputs, groups = self._all_columns(X)
        _, values = check_X_y(inputs, as_pandas(y), multi_output=True, y_numeric=True, estimator=self)
        values = values.reshape(len(inputs), -1)
        if values.shape[1] != len(self._outputs):
            raise ValueError(f"y has {values.shape[1]} columns, but the targets are {self._outputs}.")
        targets = annotated(self, inputs, values.astype(float), names_of_columns(self), self._outputs)
        weights = check_weights(sample_weight, len(inputs), "rows")
        return targets.as_rows(self._variables_in(inputs), weights, groups)

    def _refitted(
        self, X: Any, y: Any, sample_weight: Any, stop: Callable[[], bool]
    ) -> tuple[FinalFit | None, str]:
        if y is None:
            raise ValueError("A profile needs y too, as fit took it.")
        rows = self._rows(X, y, sample_weight)
        has_new_group = bool(self._labels) and (rows.groups < 0).any()
        if len(rows.weights) != self._n_rows or has_new_group:
            raise ValueError(
                f"These are not the data of the fit, which had {self._n_rows} rows. Pass the same ones."
            )
        study = TableStudy.like(self._answer, rows, self._outputs)
        fit = FinalFit(self._answer, study, stop)
        if not fit.begin(is_draft=False):
            return None, fingerprint_of(rows)
        return fit, fingerprint_of(rows)

    # Using the model.

    def predict(self, X: Any) -> Array:
        """The formulas' values: NaN where one is undefined, as for the log of a negative number, and infinite
        where it overflows.
        """
        inputs, groups = self._checked(X)
        with numerics():
            values = values_of(self._answer, inputs, groups)
        is_undefined = ~np.isfinite(values).all(axis=1)
        if is_undefined.any():
            warnings.warn(
                f"The formula is undefined or infinite for {is_undefined.sum()} of {len(inputs)} rows, first for "
                f"row {is_undefined.argmax()}.",
                RuntimeWarning,
                stacklevel=2,
            )
        return self._shaped_like_y(values)

    def _shaped_like_y(self, values: Array) -> Array:
        """Return values `(rows, targets)` with one dimension if the `y` of the fit had one."""
        return values[:, 0] if self._flat else values

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R² of `predict`, as a mean over the targets. It is minus infinity if a row that counts has no value."""
        predicted = self.predict(X)
        if self.censored is not None or self._annotations:
            # A prediction beyond the limit of a censored value is no error.
            rows = self._rows(X, y)
            by_target = predicted.reshape(len(predicted), -1).T
            predicted = within_limits(by_target, rows.y, rows.sides).T
            y = rows.y.T
        is_finite = np.isfinite(predicted)
        is_counted = check_weights(sample_weight, len(predicted), "rows") > 0
        with np.errstate(over="ignore"):
            score = r2_score(y, np.where(is_finite, predicted, 0.0), sample_weight=sample_weight)
        if not is_finite[is_counted].all():
            return -np.inf
        return float(score)

    def bands(self, X: Any, *, level: float = 0.95, noise: bool = False) -> tuple[Array, Array]:
        """Lower and upper bounds on `predict` that the doubt about the form and its constants allows.

        After `select`, they take that form as right. With `noise`, they cover a new measurement, and a new group's
        own constants.
        A column of `sigma` then gives each row's noise; without it, a row has the mean variance of the fit.
        """
        self._check_band(level)
        inputs, groups = self._checked(X)
        sigma = self._sigma_in(as_pandas(X)) if noise else None
        lower, upper = Forecaster(self._answer, self._mixture, sigma, self._shape).bands(
            inputs, groups, level
        )
        return self._shaped_like_y(lower), self._shaped_like_y(upper)

    def _sigma_in(self, X: Any) -> Array:
        """Return the standard deviations that columns of `X` give, as `(rows, targets)`, and NaN where none does."""
        names = names_of_columns(self)
        table = pd.DataFrame(X)
        table.columns = table.columns.astype(str) if self._matches_by_name(X) else names
        sigma = np.full((len(table), len(self._outputs)), np.nan)
        if self._annotations:
            for target, column in checked_sigma(self.sigma, self._outputs, names).items():
                if column in table:
                    sigma[:, self._outputs.index(target)] = table[column]
        return sigma

    def invert(
        self, y: Any, level: float = 0.95, *, noise: bool | float | None = None, group: Any = None
    ) -> pd.DataFrame:
        """For a curve of one column: the x that gives each `y`, as `value`, `lower` and `upper`.

        The form is taken as right, and the interval holds the x around that one which the data and that y allow. With
        `noise`, y is one new measurement, and a number gives its standard deviation. Without, y is a level of the
        curve, as for an LD50. None is True, unless the noise is binomial. `group` names whose curve it is.
        A y that the curve never reaches gives NaN, and one that it has twice within the data is refused.
        """
        self._check_band(level)
        span = self._span_of_only_column()
        y = as_pandas(y)
        if np.ndim(y) > 1:
            raise ValueError(f"y must be a number or a list of them, but has shape {np.shape(y)}.")
        targets = as_numbers(pd.Series(np.atleast_1d(y)), "y")
        group_number = self._number_of_group(group)
        if noise is None:
            noise = "binomial" not in self._answer.findings.likelihoods
        with numerics():
            calibration = Calibration(self._answer, len(self._variables), group_number, level, noise)
            rows = calibration.inverted(span, targets)
        index = pd.Index(targets, name=self._outputs[0])
        return pd.DataFrame(rows, index, ["value", "lower", "upper"])

    def _span_of_only_column(self) -> Array:
        """Return the range that the model's one variable had in the fit, and refuse any model without one."""
        used = sorted(self._used_columns()) or [0]
        if len(self._outputs) > 1 or len(used) > 1:
            names = [self._variables[k] for k in used]
            raise ValueError(
                f"invert needs one target and one column, but {self._outputs} depend on {names}."
            )
        if self._ranges is None:
            raise ValueError(
                "This model was stored without the range of its data. Fit it again to invert it."
            )
        return np.asarray(self._ranges[used[0]])

    def _number_of_group(self, label: Any) -> int:
        """Return the number of the group with that label, or -1 for None, which stands for a new group."""
        if label is None:
            return -1
        number = label_finder(self._labels)(label)
        if number < 0:
            known = some_of([repr(one) for one in self._labels]) or "none"
            raise ValueError(f"The fit has no group {label!r}, but {known}.")
        return number

    def plot(self, X: Any = None, y: Any = None, *, kind: str = "fit") -> Figure:
        """Draw a table and the model as a "fit", their "residuals", or the formula along each of its "columns".

        "curves" are the target along one column, for each level of another. A "fit" is drawn so where that suits.
        The "front" of size against error needs no data.
        """
        from skodesr._estimators.tables.curve_family import has_levels, plot_curves
        from skodesr._estimators.tables.plotting import Shown, plot_agreement, plot_columns, plot_residuals

        front = self._plot_front(kind, ("fit", "curves", "residuals", "columns", "front"))
        if front is not None:
            return front
        rows = self._rows(X, y)
        shown = Shown(
            answer=self._answer,
            x=rows.x.T,
            groups=rows.groups,
            y=rows.y.T,
            sides=rows.sides.T if rows.sides.size else np.zeros(rows.y.T.shape),
            column_names=self._variables,
            target_names=self._outputs,
            units=self._unit_texts,
            labels=self._labels,
            mixture=self._mixture,
            rivals={self._row_name(row): self._answers[row] for row in self._rivals[:MOST_RIVALS]},
            shape=self._shape,
        )
        used = sorted(self._used_columns())
        with numerics():
            if kind == "residuals":
                return plot_residuals(shown)
            if kind == "columns" or len(used) == 1 or (kind == "curves" and not used):
                return plot_columns(shown, used or [0])
            if kind == "curves" or has_levels(shown, used):
                return plot_curves(shown, used)
            return plot_agreement(shown)

    def _used_columns(self, in_bands: bool = False) -> set[int]:
        """Return the variables that the model uses, and if `in_bands` those of every form that bands draw from."""
        used = _variables_used_by(self._answer)
        if in_bands:
            for answer, _ in self._mixture:
                used |= _variables_used_by(answer)
        return used

    def _without_column(self, column: int) -> Self:
        """Return a copy in which no candidate that uses that variable has any share in the bands."""
        other = copy.copy(self)
        other._answers = []
        for answer in self._answers:
            if column in _variables_used_by(answer):
                answer = answer._replace(own_share=0.0, stand_in_share=0.0)
            other._answers.append(answer)
        return other

    # What the base class asks for its texts.

    def _subject(self) -> Subject:
        columns = names_of_columns(self)
        return table_subject(
            self._answer, columns, self._variables, self._outputs, self._group_column, self._labels
        )

    def _left_sides(self) -> list[tuple[str, str]]:
        return [(quoted(name), latex_name(name)) for name in self._outputs]

    def _design(self) -> Design:
        used = self._used_columns()
        for row in self._rivals:
            used |= _variables_used_by(self._answers[row])
        return table_design(
            self._answer,
            self._variables,
            used,
            self._ranges,
            n_groups=len(self._labels),
            has_sigma=self.sigma is not None,
        )

    def _describe_data(self) -> list[str]:
        count = len(self._variables)
        word = "column" if count == 1 else "columns"
        lines = [f"Data: {self._n_rows} rows, {count} {word}"]

        used = self._used_columns()
        unused = [quoted(name) for i, name in enumerate(self._variables) if i not in used]
        if len(unused) > _MOST_NAMED_COLUMNS:
            lines.append(f"Columns not used: {len(unused)}")
        elif unused:
            lines.append(f"Columns not used: {', '.join(unused)}")

        if self._labels:
            groups = self.groups_.to_string(index=False, max_rows=12, float_format="{:.5g}".format)
            lines += ["", groups, ""]
        return lines


def _variables_used_by(answer: Answer) -> set[int]:
    return {i for equation in answer.system for i in variables_of(equation)}


def _notes_on_rows(given: TrainingTable, searched: TrainingTable) -> list[str]:
    """Return notes on censored values, and on rows for which the search had no time."""
    notes = []
    if given.rows.sides.size:
        notes.append(
            f"{np.count_nonzero(given.rows.sides):,} value(s) count as lying beyond their limit (they are censored)."
        )
    if searched is not given:
        notes.append(
            f"max_time allowed only {len(searched.index):,} of the rows, which were drawn at random."
        )
    return notes
