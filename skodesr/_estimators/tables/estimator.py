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
from skodesr._estimators.notes import note_on_censored
from skodesr._estimators.shared_text import with_estimator_text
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


@with_estimator_text
class GraphEqRegressor(MultiOutputMixin, RegressorMixin, EquationEstimator):
    """Find the formula y = f(X) behind a table.

    This is an ordinary scikit-learn regressor whose fitted model is a formula, with fitted constants, standard
    errors and a verdict. It can search for the whole formula, fill in the unknown parts of yours, or only fit the
    constants of a formula that you give. A pretrained graph autoencoder (Graph-Eq, after Ranasinghe, Senanayake and
    Halgamuge) proposes formulas, a search edits them, and they compete with a catalogue of standard models. If no
    short law explains the data, the result is a plain approximation, chosen by its error on held-out rows.

    A *target* is a column of ``y``, and a *constant* is a fitted parameter of the formula.

    Read more in the :doc:`user guide </docs/guide/tables>`.

    Parameters
    ----------
    known : str or dict, default=None
        {known}
    {constants}
    {functions}
    {define}
    {guesses}
    {standard}
    require : list of str or dict, default=None
        The terms that the formula must contain, such as ``["+x*z", "1"]``, or a dict of such lists by target. Their
        coefficients are fitted, and a leading ``+`` or ``-`` fixes the sign of a coefficient.
    forbid : list of str or dict, default=None
        What the formula may not contain, or a dict of such lists by target. The name of a column may appear nowhere
        in the formula. Any other text is a term that the formula may not have.
    monotonic_cst : array-like of int of shape (n_features,) or dict, default=None
        Monotonicity constraints, as a list for all columns of ``X`` or as a dict by name. 1 means that the target
        never falls as the column rises, -1 that it never rises, and 0 that there is no constraint.

        The constraints hold over each column's range in the data, and half as far again on each side. A column does
        not cross 0 in that extension, unless the data do or its unit is a scale such as Celsius. A formula that you
        give in full is fitted as it stands, with a warning if it breaks a constraint.
    y_range : tuple of (low, high) or dict, default=None
        The lowest and the highest value that the target can have, or a dict of such pairs by target. Either end may
        be ``None``. The range holds over the same region as ``monotonic_cst``. Counts are never negative, and
        proportions stay between 0 and 1, without this parameter.
    {units}

        Name the columns and the targets. A target without a name is called ``"y"``.
    group : str or int, default=None
        The name or position of a column of ``X`` that holds group labels, as text or numbers. All groups share one
        formula, but some of its constants may differ between them. ``3`` and ``"3"`` are the same label.
    per_group : list of str or "auto", default="auto"
        The constants that differ between groups. With five or more groups they are random effects, with a normal
        distribution around a typical value. With fewer groups, each group gets a separate estimate, and the typical
        value is the mean of those estimates. ``"auto"`` chooses among both named and discovered constants.
    noise : {"auto", "additive", "relative", "robust", "poisson", "binomial"} or dict, default="auto"
        {noise}
        - ``"binomial"`` is for proportions. Pass the number of trials of each row as ``sample_weight``.
    {sigma}
    {censored}
    cv : str, int or cross-validation generator, default=None
        The rows that are held out to choose an approximation and to state its error:

        - The name of a column holds out the rows with each of its values in turn. A column of text or categories
          only labels the rows, and :meth:`predict` does not need it. A column of numbers remains a variable, unless
          you list it in ``forbid``.
        - An integer is a number of folds.
        - A scikit-learn splitter may have up to 1,000 splits. If it needs groups, it gets the labels of ``group``.

        By default, small blocks of neighbouring rows are held out to choose, and each single row to state the error.
        With ``cv``, an approximation replaces a law if it predicts the held-out rows clearly better.
    {operators}

        For a table, the default also includes ``"tan"`` and ``"asin"``.
    {parsimony}
    {max_size}
    {effort}
    {max_time}
    {proposals}
    weights : str or path-like, default="grapheq"
        {weights}
    n_trials : int, default=10
        The number of independent runs of Bayesian optimisation in the network's latent space.
    n_iter : int, default=None
        The number of iterations in each of those runs. The default is 10 with ``proposals="network"``, and otherwise
        0, which skips the optimisation.
    fit_constants : bool, default=True
        If False, formulas have no fitted constants, and no standard model competes. Together with
        ``proposals="network"``, that is the method of the Graph-Eq paper.
    {n_jobs}

        The fit of a table uses at most two cores.
    {device}
    {verbose}
    {random_state}

    Attributes
    ----------
    {equations_}
    {forms_}
    {functions_}
    {constants_}
    {covariance_}
    groups_ : pandas.DataFrame
        One row for each group, with its label in the column ``group``. Each constant that differs between groups has
        a column with the group's value, and a column ``NAME_std_error`` with the standard error of that value. It is
        defined only if ``group`` was given.
    {candidates_}

        For a table, the rows include the whole Pareto front of size against error.
    {verdict_}
    {stop_reason_}
    {n_features_in_}
    {feature_names_in_}

    See Also
    --------
    MIORegressor : Find the differential equations behind time courses.
    read_table : Read a table from a file.
    standard_models : List the standard models.

    Notes
    -----
    {equation_text}

    Examples
    --------
    Find a formula:

    >>> import numpy as np
    >>> from skodesr import GraphEqRegressor
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(1, 3, (200, 2))
    >>> y = 3 * X[:, 0] ** 2 / X[:, 1]
    >>> GraphEqRegressor(random_state=0).fit(X, y).equations_
    [3*x0**2/x1]

    Fit the constants of your own formula to noisy data:

    >>> model = GraphEqRegressor(known="a*x0**n/x1", constants=["a", "n"], random_state=0)
    >>> model.fit(X, rng.normal(y, 0.1)).estimate()["value"].round(1).to_dict()
    {'a': 3.0, 'n': 2.0}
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
        """Find a formula for each target and fit its constants.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The input columns, together with any columns that ``group``, ``sigma``, ``censored`` or ``cv`` name. The
            formula uses the column names of a DataFrame. Missing values are not accepted.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets. A Series that has the name of a column of ``X`` is called ``y``, unless a parameter such as
            ``sigma`` has that name as a key.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row, in proportion to the inverse of its noise variance. With ``noise="poisson"``, a
            weight is an exposure, and ``y`` is the count divided by it. With ``noise="binomial"``, a weight is the
            number of trials.

        Returns
        -------
        self : GraphEqRegressor
            The fitted estimator.

        Warns
        -----
        UserWarning
            If a formula that you gave in full breaks ``monotonic_cst`` or ``y_range``.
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
            raise ValueError("per_group needs group=, the name of the column that holds the group labels.")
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
                f"The fit saw no group {listed}, so those rows get the typical values of the constants.",
                stacklevel=4,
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
            raise ValueError("estimate got X without y. Pass the same data as to fit, or none.")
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
        """Evaluate the fitted formula.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The same columns as in :meth:`fit`. A DataFrame may leave out the columns of ``sigma`` and ``censored``,
            and the labels of ``cv``.

        Returns
        -------
        y : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions. They are NaN where the formula is undefined, as for the logarithm of a negative number,
            and infinite where it overflows.

        Raises
        ------
        ValueError
            If a group label differs from a known label only in letter case or in zeros, which is probably a mistake.

        Warns
        -----
        RuntimeWarning
            If some predictions are NaN or infinite.
        UserWarning
            If the fit has not seen a group. The rows of that group get the typical values of the constants.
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
        """Return the coefficient of determination, R², of the predictions.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The input columns, as for :meth:`predict`.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The measured targets. A prediction beyond the limit of a censored value counts as correct.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        score : float
            R², averaged over the targets. It is minus infinity if the prediction is NaN or infinite in any row with
            a positive weight.
        """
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

    @with_estimator_text
    def bands(self, X: Any, *, level: float = 0.95, noise: bool = False) -> tuple[Array, Array]:
        """Compute confidence or prediction bands around the predictions.

        {what_bands_mix}

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features)
            The input columns, as for :meth:`predict`.
        {level}
        noise : bool, default=False
            If False, the bands are confidence bands for the curve. If True, they are prediction bands for a new
            measurement. They then include the measurement noise and, for a new group, the variation of constants
            between groups. If ``X`` has the column that ``sigma`` names, that column gives the noise of each row.
            Otherwise each row has the mean variance of the fit.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The bounds.

        Warns
        -----
        UserWarning
            If the data could not determine some of the constants.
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

    @with_estimator_text
    def invert(
        self, y: Any, level: float = 0.95, *, noise: bool | float | None = None, group: Any = None
    ) -> pd.DataFrame:
        """Find the x at which the fitted curve has a given y, with a confidence interval.

        This is inverse prediction, as with a calibration curve. It needs a model with one target that depends on one
        column. The result lies on the same branch of the curve as the data, and the interval takes the form of the
        model as right.

        Parameters
        ----------
        y : float or array-like of shape (n_values,)
            The values of the target.
        {level}
        noise : bool or float, default=None
            How precisely ``y`` is known:

            - True takes each ``y`` as one new measurement, with the noise of the fit.
            - False takes each ``y`` as an exact level of the curve, as for an LD50.
            - A number is the standard deviation of ``y``. Give a number if the rows of the fit differed widely in
              their ``sigma`` or weight.

            The default is False for a fit with ``noise="binomial"``, and True for any other.
        group : label, default=None
            The group whose curve to use. By default it is a new group, with the typical values of the constants.

        Returns
        -------
        x : pandas.DataFrame
            One row for each ``y``, indexed by it. The column ``value`` holds x, and ``lower`` and ``upper`` hold its
            interval. The value is NaN if the curve never reaches that ``y``.

        Raises
        ------
        ValueError
            If the model has several targets or uses several columns, or if the curve has one of the values twice
            within the range of the data.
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
                f"invert needs a model with one target that depends on one column. This model has the targets "
                f"{self._outputs}, and uses the columns {names}."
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
            raise ValueError(f"The fit has no group {label!r}. Its groups are: {known}.")
        return number

    @with_estimator_text
    def plot(self, X: Any = None, y: Any = None, *, kind: str = "fit") -> Figure:
        """Plot the model against the data.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_samples, n_features), default=None
            The input columns. Every kind of plot needs them, except ``"front"``.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            The measured targets, which are needed together with ``X``.
        kind : {"fit", "curves", "residuals", "columns", "front"}, default="fit"
            What to draw:

            - ``"fit"``: for a formula of one column, the curve through the data, with the close rivals and where they
              part. For several columns it is ``"curves"`` if the rows lie on up to 12 curves, and otherwise a plot
              of measured and predicted values against each other.
            - ``"curves"``: the target along the column with the most values, with one curve for each level of the
              other columns.
            - ``"residuals"``: the residuals. Where the noise grows with the value, they are in standard deviations
              of that noise.
            - ``"columns"``: the formula along each of its columns, with partial residuals.
            - ``"front"``: the error of each candidate against its size.

        Returns
        -------
        {figure}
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
        sides = []
        for name in self._outputs:
            # With a column's name on both sides, the equation would be false.
            while name in self._variables:
                name += "_predicted"
            sides.append((quoted(name), latex_name(name)))
        return sides

    def _design(self) -> Design:
        used = self._used_columns()
        for row in self._rivals:
            used |= _variables_used_by(self._answers[row])
        return table_design(
            self._answer,
            [self._answers[row] for row in self._rivals],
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
        notes.append(note_on_censored(int(np.count_nonzero(given.rows.sides))))
    if searched is not given:
        notes.append(
            f"To keep within max_time, the fit used only a random sample of {len(searched.index):,} rows."
        )
    return notes
