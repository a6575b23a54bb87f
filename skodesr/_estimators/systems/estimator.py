"""The estimator for ODE systems. It checks its parameters, holds the fitted state, and delegates all other work."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skodesr._compiled import Array, numerics
from skodesr._data.arguments import check_number, check_weights, is_auto, listed
from skodesr._data.dataset import Dataset
from skodesr._data.inputs import checked_kinds
from skodesr._data.labels import plain_label
from skodesr._data.layout import Layout, check_width
from skodesr._data.times import ROWS, Timescale
from skodesr._data.trajectories import (
    Trajectory,
    fitted_timescale,
    on_timescale,
    read_runs,
    with_same_columns,
)
from skodesr._estimators.answers import Answer
from skodesr._estimators.base import EquationEstimator
from skodesr._estimators.design import Design
from skodesr._estimators.export.subjects import Subject, system_subject
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.shared_text import with_estimator_text
from skodesr._estimators.summary import MOST_RIVALS
from skodesr._estimators.systems import describing
from skodesr._estimators.systems.advice import options_to_try, suggested_start
from skodesr._estimators.systems.bands import forecast_bands
from skodesr._estimators.systems.design import can_set_whole_start, system_design
from skodesr._estimators.systems.direct.records import leaves_states_to_machines
from skodesr._estimators.systems.direct.routes import Task, outcome_by_route
from skodesr._estimators.systems.discovery import Discovery, Scope
from skodesr._estimators.systems.fingerprints import fingerprint_of, in_order_of_fit, run_fingerprints
from skodesr._estimators.systems.following import FittedSystem, follow
from skodesr._estimators.systems.forecast import Forecast
from skodesr._estimators.systems.inversion import times_to_reach
from skodesr._estimators.systems.next_run import NextRun
from skodesr._estimators.systems.outcome import Outcome
from skodesr._estimators.systems.preparing import Prepared, units_of_runs
from skodesr._estimators.systems.refitting import refitted
from skodesr._estimators.systems.rivals import agreement_notes
from skodesr._estimators.systems.undeclared import marked_doses, notes_on_covariates, refuse_doses_as_states
from skodesr._estimators.systems.vector_field import rates_at, shaped_like
from skodesr._expressions.tree import Expr
from skodesr._fitting import ahead
from skodesr._fitting.noise import Noise
from skodesr._fitting.scores import run_score
from skodesr._helper import compiling_ahead
from skodesr._model.catalogue.selection import Standard
from skodesr._search.budget import Budget
from skodesr._search.systems.prices import Preferences
from skodesr._search.systems.proposals import Proposer

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# It puts one result for each run into a container like the one that the runs came in.
Collector = Callable[[list[Any]], Any]


@with_estimator_text
class MIORegressor(EquationEstimator):
    """Find the system of differential equations x' = f(x) behind one or more time courses.

    The estimator takes noisy measurements over time, and returns equations with fitted constants, standard errors
    and a verdict. It can search for all of the equations, fill in the unknown parts of your model, or only fit the
    constants of a model that you give. A pretrained transformer (MIO, after Şahin, Kilbertus and Becker) proposes
    equations, a search edits them, and they compete with a catalogue of standard models.

    A *run* is one time course, such as one experiment or one subject. Each run is one sample, so cross-validation
    splits the data by run. A *state* is a variable that has a differential equation, a *constant* is a fitted
    parameter of the equations, and a *start* is an initial condition.

    Read more in the :doc:`user guide </docs/guide/time-courses>`.

    Parameters
    ----------
    time : column label, default=None
        The column of each DataFrame that holds the times. By default it is the column called ``t`` or ``time``, in
        any letter case, or else the index if that has a name. Durations are counted in days, and dates in days since
        the first date of the run.
    dt : float, default=None
        The time between rows, for data without times. If such data come without ``dt``, rates are per row, with a
        warning. If the data have times that contradict ``dt``, the fit raises an error.
    inputs : list of str or dict, default=()
        The columns that drive the system from outside. They get no equation, and are taken as free of error. A known
        property of a run, such as a body weight, is an input that needs a value in only one row. A dict gives each
        input a kind:

        - ``"linear"`` is interpolated linearly between rows and across blanks. All inputs in a list are of this kind.
        - ``"hold"`` keeps its value until the next row.
        - ``"dose"`` is an amount that is given at the time of its row, and a blank is no dose. A dose stands in a
          term of its own: ``amount/V`` in a state's equation makes that state jump by so much. A measurement in the
          same row is taken after the dose.

        Two further columns may accompany a dose called ``amount``. ``amount_duration`` makes it an infusion of that
        length. ``amount_interval``, at a run's first dose, says that the dose has been repeated at that interval for
        a long time, so that the run starts in the steady state.
    autonomous : bool, default=True
        If False, the equations may depend on time, which is called ``t``. The time of a switch, such as ``t0`` in
        ``sign(t - t0)``, is then fitted like any other constant.
    order : {1, 2}, default=1
        The order of the equations. With 2, they give second derivatives, and may use the velocity of each state,
        which is called ``<name>_dot``.
    known : str or dict, default=None
        {known}
    {constants}
    {functions}
    {define}

        A column that has the name of a definition is a measurement of that definition.
    {guesses}

        Guesses may differ in their hidden states.
    {standard}

        If the runs have doses and you name no field, the field is taken to be pharmacology.
    require : dict, default=None
        The terms that each state's equation must contain, such as ``{"I": ["+S*I", "-I"]}``. Their coefficients are
        fitted, and a leading ``+`` or ``-`` fixes the sign of a coefficient. If the data call for the other sign, the
        coefficient is held near 0, with a warning.
    forbid : dict, default=None
        What each state's equation may not contain, such as ``{"S": ["R", "S*I", "1"]}``. A single name may appear
        nowhere in that equation. Any other text is a term that the equation may not have.
    conserve : list of str, default=None
        Weighted sums of states that the equations must conserve exactly, such as ``["S + I + R", "A + 2*B"]``. This
        needs ``order=1``.
    {units}

        Name the states and the inputs, and give the unit of time as ``"time"``, ``"t"`` or the name of its column. A
        dose has the unit of its amount.
    starts : dict or "steady", default=None
        The initial conditions that you know, by state. They hold at the first time of every run, in :meth:`fit` and
        in :meth:`predict`, and the state's cell in that row may be blank. A value is one of these:

        - a number, as in ``{"product": 0}``;
        - equation text over constants and inputs, such as ``"Dose/V"``;
        - ``"steady"``, for the steady state under the inputs of the run's first row;
        - ``"steady(R0)"``, for the steady state that is reached from ``R0``, or a formula such as ``"2*steady(R0)"``.

        ``starts="steady"`` puts all states in the steady state. Other initial conditions are estimated for each run.
        The exception is a study with doses, where a state whose start was neither measured nor stated begins in the
        model's steady state without doses.
    start_time : float, default=None
        The time at which every run begins, if that is not the time of its first row. The ``starts`` hold at this
        time, and so does the initial condition that :meth:`simulate` uses for an empty ``x0``.
    hidden : list of str, int or "auto", default=None
        The states that are never measured: their names, their number, or ``"auto"`` for up to two if the data call
        for them. States that the search adds are called ``h0``, ``h1``, ... A state of ``known`` that is not a column
        is hidden without being named here. ``0`` allows none. By default this is ``"auto"`` where whole equations
        are searched for, unless the system is so large that this would take minutes.
    per_run : list of str or "auto", default=None
        The constants that differ between runs. With five or more runs they are random effects, with a log-normal
        distribution around a typical value. With fewer runs, each run gets a separate estimate, and the typical value
        is the mean of those estimates. ``"auto"`` chooses among both named and discovered constants, and prefers an
        input that explains the differences, such as a weight. ``[]`` allows none. The default is ``"auto"`` in the
        same cases as for ``hidden``.
    lags : dict, default=None
        The delay with which each input or dose acts, as a number or the name of one of the ``constants``. By default,
        a search for whole equations tries one delay if the residuals call for it. ``{}`` turns that off.
    observe : dict, default=None
        The measured columns that are functions of the states, and not states themselves. Each value is equation text
        over states, constants and inputs, as in ``{"total": "A + B"}``. :meth:`predict`, :meth:`simulate` and
        :meth:`bands` return these columns too.

        The text may use ``increase(x)`` for data such as weekly case counts. It is the rise of ``x`` since the
        column's previous value, or since a row that is entirely blank, and it has no value at the first time.
    noise : {"auto", "additive", "relative", "robust", "poisson"} or dict, default="auto"
        {noise}

        With ``"relative"``, a run may hold zeros up to its first dose, or at its first time if it has no doses. They
        show that the state starts at 0, and do not count in the likelihood, the AIC or the degrees of freedom.
    {sigma}
    {censored}
    {operators}
    {parsimony}
    {max_size}
    {effort}
    {max_time}
    {proposals}
    weights : str or path-like, default="mio"
        {weights}
    beam_size : int, default=20
        The number of forms that the network proposes for each state.
    temperature : float, default=0.1
        The randomness of the network's proposals. 0 gives a plain beam search.
    {n_jobs}

        The first fit after installation also compiles in a second process, unless ``n_jobs=1``.
    {device}
    {verbose}
    {random_state}

    Attributes
    ----------
    {equations_}

        Each is the derivative of the state at the same position in ``state_names_``.
    state_names_ : list of str
        The names of the measured states, followed by those of any hidden states.
    {forms_}
    {functions_}
    {constants_}
    {covariance_}
    runs_ : pandas.DataFrame
        One row for each run, with its label in the column ``run``, and the fitted value of each state at its first
        time. Each constant that differs between runs has a column with the run's value, and a column
        ``NAME_std_error`` with the standard error of that value.
    noise_ : ndarray of shape (n_measured,)
        The root mean square residual of each measured state or observed column.
    {candidates_}
    {verdict_}
    {stop_reason_}
    {n_features_in_}

        The time does not count.
    {feature_names_in_}

    See Also
    --------
    GraphEqRegressor : Find the formula behind a table.
    read_trajectories : Read runs from a file.
    read_sbml : Make an estimator from an SBML model.
    standard_models : List the standard models.

    Notes
    -----
    {equation_text}

    Examples
    --------
    Find the equation behind two runs of exponential decay:

    >>> import numpy as np
    >>> from skodesr import MIORegressor
    >>> t = np.linspace(0, 5, 50)
    >>> runs = [(t, start * np.exp(-0.5 * t)) for start in (1, 3)]
    >>> model = MIORegressor(random_state=0).fit(runs)
    >>> model.equations_[0].n(3)
    -0.5*x0
    >>> model.candidates_["name"][0]
    'first_order'

    Forecast from another initial condition:

    >>> model.simulate([2], [0, 1, 2])["x0"].round(2).tolist()
    [2.0, 1.21, 0.74]
    """

    _known_operators = ("div", "sqrt", "pow", "exp", "log", "sin", "cos", "abs")
    noise_: Array
    _is_system = True
    _stored: ClassVar = {
        "states": "state_names_",
        "residuals": "noise_",
        "layout": "_roles",
        "noise": "_noise",
        "time_name": "_time_name",
        "time_kind": "_time_kind",
        "counts": "_counts",
        "labels": "_labels",
        "run_fingerprints": "_run_fingerprints",
    }
    _run_fingerprints: Mapping[str, int] = {}  # An older stored model has none.

    def __init__(
        self,
        *,
        proposals: str = "both",
        weights: str | os.PathLike[str] = "mio",
        operators: Iterable[str] | None = None,
        parsimony: float = 1.0,
        effort: float = 1.0,
        max_time: float | None = None,
        time: Hashable | None = None,
        dt: float | None = None,
        inputs: Iterable[str] | Mapping[str, str] = (),
        autonomous: bool = True,
        order: int = 1,
        require: Mapping[str, Iterable[str]] | None = None,
        forbid: Mapping[str, Iterable[str]] | None = None,
        known: str | Mapping[str, str] | None = None,
        conserve: Iterable[str] | None = None,
        constants: Iterable[str] | Mapping[str, Any] | None = None,
        functions: Iterable[str] | None = None,
        define: Mapping[str, str | float] | None = None,
        guesses: Iterable[str | Mapping[str, str]] | None = None,
        standard: Standard = "all",
        noise: str | Mapping[str, str] = "auto",
        sigma: float | str | Mapping[str, float | str] | None = None,
        observe: Mapping[str, str] | None = None,
        lags: Mapping[str, float | str] | None = None,
        censored: float | str | Mapping[str, float | str] | None = None,
        units: Mapping[str, str] | None = None,
        starts: str | Mapping[str, float | str] | None = None,
        start_time: float | None = None,
        hidden: Iterable[str] | int | str | None = None,
        per_run: Iterable[str] | str | None = None,
        max_size: int | None = None,
        beam_size: int = 20,
        temperature: float = 0.1,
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
        self.time = time
        self.dt = dt
        self.inputs = inputs
        self.autonomous = autonomous
        self.order = order
        self.require = require
        self.forbid = forbid
        self.known = known
        self.conserve = conserve
        self.constants = constants
        self.functions = functions
        self.define = define
        self.guesses = guesses
        self.standard = standard
        self.noise = noise
        self.sigma = sigma
        self.observe = observe
        self.lags = lags
        self.censored = censored
        self.units = units
        self.starts = starts
        self.start_time = start_time
        self.hidden = hidden
        self.per_run = per_run
        self.max_size = max_size
        self.beam_size = beam_size
        self.temperature = temperature
        self.n_jobs = n_jobs
        self.device = device
        self.verbose = verbose
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Any, y: None = None) -> Self:
        """Find the equations and fit their constants.

        Parameters
        ----------
        X : run or list of runs
            The measurements. Each run is one of these:

            - a pandas or polars DataFrame with a column or an index of times (see the parameter ``time``);
            - a pair ``(t, x)``, with ``x`` of shape (n_points, n_states) or (n_points,);
            - an array of shape (n_points, n_states), whose rows are ``dt`` apart. A 3-D array holds several runs.

            Runs may differ in their length and their times. NaN marks a missing value. Rows are sorted by time, and
            rows at the same time are replicates. If an input differs between such rows, they describe a step in that
            input, in the order given. A run ends with its last measurement.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn.

        Returns
        -------
        self : MIORegressor
            The fitted estimator.

        Warns
        -----
        UserWarning
            If the fit is poor, or if the data have no times and ``dt`` is not given.
        """
        operators, budget, rng = self._start()
        check_number("beam_size", self.beam_size, 1, whole=True)
        check_number("temperature", self.temperature, 0)
        trajectories, _ = self._read(X)
        timescale = fitted_timescale(trajectories, self.dt)
        given_names = next((run.names for run in trajectories if run.names), None)
        runs = self._prepared(trajectories, given_names, operators, timescale, marked_doses(X))

        notes = [*runs.notes, *notes_on_covariates(runs.trajectories, runs.layout, self.known)]
        if listed(self.per_run) and len(runs.data) == 1:
            notes.append("per_run has no effect, because there is only one run.")
        if timescale.kind == ROWS:
            note = "No times were given, so rates are per sample (row). Pass dt=, the time between rows."
            notes.append(note)
            warnings.warn(note, stacklevel=2)

        with self._progress(budget):
            outcome = self._discover(runs, operators, budget, rng)
        for alarm in outcome.alarms:
            warnings.warn(alarm, stacklevel=2)

        self.__dict__.pop("feature_names_in_", None)
        if given_names:
            self.feature_names_in_ = np.array(runs.layout.columns, dtype=object)
        self._remember_runs(runs, timescale)
        self.stop_reason_ = budget.stop_reason
        self._notes = notes + outcome.notes
        self._noise = outcome.noise._asdict()
        self._publish(outcome.answers)
        return self

    def predict(self, X: Any) -> Any:
        """Compute the model's trajectory through each run.

        The initial condition of each run is estimated from all of its measurements, because a single noisy first
        row would mislead. The measurements are weighted as in the fit. The run's hidden initial conditions and its
        values of the ``per_run`` constants are estimated too, and are drawn toward the typical values. All other
        constants keep their fitted values. To start from an exact initial condition, use :meth:`simulate`.

        Parameters
        ----------
        X : run or list of runs
            Runs as :meth:`fit` takes them, with the same columns. Rows with blank measurements are predicted too, so
            you can forecast by adding blank rows.

        Returns
        -------
        predicted : same type as X
            The runs, with the model's values in place of the measured states and observed columns. A chaotic run is
            followed in pieces, with jumps of less than 0.01% between them.

        Raises
        ------
        ValueError
            If the times are of another kind than those of the fit, such as numbers after dates, or have another
            name, such as ``minute`` after ``hour``.

        Warns
        -----
        RuntimeWarning
            If the solution diverges. The rows after that point are NaN.
        """
        results = []
        with numerics():
            trajectories, collect = self._read_like_fit(X)
            system = self._fitted_system(self._answer)
            for run, followed in zip(trajectories, follow(system, trajectories), strict=True):
                t, rows = np.unique(system.layout.moments(run), return_inverse=True)
                states = followed.at(t)
                lost_times = t[np.isnan(states).any(axis=1)]
                if len(lost_times):
                    warnings.warn(
                        f"Run {followed.label}: the model has no solution at time {lost_times[0]:g}; "
                        "such rows are NaN.",
                        RuntimeWarning,
                        stacklevel=2,
                    )
                results.append(system.layout.with_states(run, states[rows]))
        return collect(results)

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """Return the mean R² of the model over the runs.

        Each value is predicted from the other values of its run, so that no value helps to fit the initial
        condition or the ``per_run`` constants that predict it. The score is therefore a little below the R² in the
        summary, and far below it if a run has hardly more values than unknowns.

        Parameters
        ----------
        X : run or list of runs
            Runs as :meth:`fit` takes them.
        y : None
            Ignored. It is accepted for compatibility with scikit-learn.
        sample_weight : array-like of shape (n_runs,), default=None
            The weight of each run in the mean.

        Returns
        -------
        score : float
            The mean over runs of R², with the states of a run weighted by their variances. A run scores at least -1.
        """
        with numerics():
            trajectories, _ = self._read_like_fit(X)
            runs = follow(self._fitted_system(self._answer), trajectories)
            for run in runs:
                if np.isnan(run.x).all():
                    raise ValueError(f"Run {run.label} holds no value, so it cannot be scored.")
            scores = [run_score(run.x, run.held_out()) for run in runs]
        weights = check_weights(sample_weight, len(scores), "runs")
        return float(np.average(scores, weights=weights))

    def simulate(
        self, x0: Any, t: Iterable[float], inputs: Any = None, *, constants: Mapping[str, float] | None = None
    ) -> pd.DataFrame:
        """Integrate the fitted equations from a given initial condition.

        Parameters
        ----------
        x0 : sequence or mapping
            The exact state at the first of the times ``t``, in the order of ``state_names_`` or by name. With
            ``order=2``, the velocities follow the measured states. You may leave out a state that is hidden, has an
            entry in ``starts`` or begins at rest. Such a state gets its typical initial condition.
        t : array-like of shape (n_times,)
            The times at which to report the solution, in rising or falling order. After a fit to dates or durations,
            ``t`` and the inputs may hold those too, and plain numbers count as days.
        inputs : DataFrame or dict, default=None
            The values of the inputs, if the model has any. Give a DataFrame with times, or map each name to a number,
            an array with one value for each time, a function of time, or a Series indexed by time. Two rows at the
            same time describe a step. For a dose, give a Series indexed by time, or one number for a single dose at
            the first time.

            Doses before the first time are simulated only if ``x0`` leaves out every state. Otherwise ``x0`` must
            already include their effect, and a warning says so.
        constants : dict, default=None
            Values by name that replace the fitted constants in this simulation. Constants that differ between runs
            otherwise have their typical values.

        Returns
        -------
        states : pandas.DataFrame
            The solution, indexed by time, with a column for each state, velocity and observed column.

        Warns
        -----
        RuntimeWarning
            If the solution diverges. The warning gives the time, and the rows after it are NaN.

        See Also
        --------
        bands : The uncertainty of this forecast.
        predict : Estimate the initial condition from measurements instead.
        """
        forecast = self._forecast(x0, t, inputs)
        with numerics():
            states, trouble = forecast.states_and_trouble(forecast.unknowns(constants))
        if trouble:
            warnings.warn(trouble, RuntimeWarning, stacklevel=2)
        return forecast.frame(states)

    @with_estimator_text
    def bands(
        self, x0: Any, t: Iterable[float], inputs: Any = None, *, level: float = 0.95, noise: bool = False
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Compute confidence or prediction bands around a forecast.

        {what_bands_mix}

        Parameters
        ----------
        x0 : sequence or mapping
            The initial condition, as for :meth:`simulate`.
        t : array-like of shape (n_times,)
            The times, as for :meth:`simulate`.
        inputs : DataFrame or dict, default=None
            The inputs, as for :meth:`simulate`.
        {level}
        noise : bool, default=False
            If False, the bands are confidence bands for the typical trajectory. If True, they are prediction bands
            for a new measurement of a new run. They then include the measurement noise, and the variation of
            constants and hidden initial conditions between runs.

        Returns
        -------
        lower, upper : pandas.DataFrame
            The bounds, each laid out like the result of :meth:`simulate`. A bound is infinite where too many of the
            plausible solutions diverge.

        Warns
        -----
        UserWarning
            If the data could not determine some of the constants.
        """
        forecast = self._forecast(x0, t, inputs)
        with numerics():
            self._check_band(level)
            lower, upper = forecast_bands(forecast, self._mixture, level, noise)
        return forecast.frame(lower), forecast.frame(upper)

    @with_estimator_text
    def invert(
        self, x0: Any, levels: Mapping[str, Any], inputs: Any = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Find the time at which a forecast first reaches a given value, with a confidence interval.

        The interval takes the form of the model as right. The forecast begins at time 0. If the model has inputs or
        depends on time, it begins at the first time of the longest run of the fit.

        Parameters
        ----------
        x0 : sequence or mapping
            The initial condition, as for :meth:`simulate`.
        levels : dict
            The values to reach, such as ``{"N": 1e6}``. It maps states or observed columns to a number or a list of
            numbers.
        inputs : DataFrame or dict, default=None
            The inputs, as for :meth:`simulate`.
        {level}

        Returns
        -------
        times : pandas.DataFrame
            One row for each value to reach, indexed by the name of the state. The column ``value`` holds the time,
            and ``lower`` and ``upper`` hold its interval. The time is NaN if the forecast never reaches the value.
            The upper end is infinite if the data allow that it never does.
        """
        self._check_band(level)
        layout = self._layout
        forecast_at = partial(self._forecast, x0, inputs=inputs)
        with numerics():
            return times_to_reach(layout, self._answer, forecast_at, levels, level)

    def suggest_start(self) -> pd.Series:
        """Suggest the initial condition of a further run that would best tell the model from its rivals.

        The new run is assumed to have the times and inputs of the longest run so far. Initial conditions are tried
        around the range that the states have had, and the closest rivals in ``candidates_`` are simulated from each.

        Returns
        -------
        start : pandas.Series
            The suggested value of each state. Hidden states have their typical initial conditions.
        """
        check_is_fitted(self)
        others = [self._fitted_system(answer) for answer in self._answers]
        selected = others.pop(self._selected)
        with numerics():
            return suggested_start(selected, others, Noise(**self._noise))

    def vector_field(self, x: Any) -> Any:
        """Evaluate the right-hand sides of the fitted equations at given points.

        Parameters
        ----------
        x : array-like of shape (n_variables,) or (n_points, n_variables), DataFrame or mapping
            One point or several. The variables are the states, followed by any velocities, inputs and ``t``. A
            DataFrame or a mapping gives them by name.

        Returns
        -------
        rates : ndarray, pandas.DataFrame or pandas.Series
            The values of ``equations_``. An array gives an array, a mapping of numbers gives a Series, and a
            DataFrame or a mapping of arrays gives a DataFrame.
        """
        layout = self._layout
        rates = rates_at(x, self._system, layout, self._time_name)
        return shaped_like(x, rates, self.state_names_)

    @with_estimator_text
    def plot(self, X: Any = None, *, kind: str = "fit") -> Figure:
        """Plot the model against the data.

        Parameters
        ----------
        X : run or list of runs, default=None
            Runs as :meth:`fit` takes them. Every kind of plot needs them, except ``"front"``.
        kind : {"fit", "residuals", "observed", "phase", "front"}, default="fit"
            What to draw:

            - ``"fit"``: the measurements and the model over time, with the close rivals on the first run.
            - ``"residuals"``: the residuals. Where the noise grows with the value, they are in standard deviations
              of that noise.
            - ``"observed"``: the observed values against the predicted values.
            - ``"phase"``: a phase portrait.
            - ``"front"``: the error of each candidate against its size.

        Returns
        -------
        {figure}
        """
        # This is imported here, because only plots need Matplotlib.
        from skodesr._estimators.systems.plotting import plot_system

        front = self._plot_front(kind, ("fit", "residuals", "observed", "phase", "front"))
        if front is not None:
            return front
        with numerics():
            trajectories, _ = self._read_like_fit(X)
            rows = self._rivals[:MOST_RIVALS]
            rivals = {self._row_name(row): self._fitted_system(self._answers[row]) for row in rows}
            return plot_system(
                kind,
                self._fitted_system(self._answer),
                rivals,
                trajectories,
                self._time_name,
                self._unit_texts,
            )

    # The steps of a fit.

    def _read(self, X: Any, usual_time_name: str | None = None) -> tuple[list[Trajectory], Collector]:
        if self.dt is not None:
            check_number("dt", self.dt, 0, above=True)
        runs, collect = read_runs(X, self.time, self.dt, usual_time_name, checked_kinds(self.inputs))
        if self.start_time is not None:
            check_number("start_time", self.start_time, -np.inf, above=True)
            runs = [run.starting_at(self.start_time, f"Run {k}") for k, run in enumerate(runs)]
        return runs, collect

    def _prepared(
        self,
        trajectories: list[Trajectory],
        given_names: Sequence[str] | None,
        operators: Collection[str],
        timescale: Timescale,
        doses: Collection[str] = (),
    ) -> Prepared:
        if given_names:
            names = list(given_names)
        else:
            n_columns = trajectories[0].x.shape[1]
            names = [f"x{i}" for i in range(n_columns)]
        layout = Layout.checked(
            names,
            inputs=self.inputs,
            autonomous=self.autonomous,
            order=self.order,
            sigma=self.sigma,
            starts=self.starts,
            hidden=self.hidden,
            censored=self.censored,
            observe=self.observe,
            known=self.known,
            define=self.define,
        )
        aligned = with_same_columns(trajectories, names)
        refuse_doses_as_states(aligned, layout, self.known, doses)
        units = units_of_runs(self.units, layout, timescale)
        return Prepared.of(aligned, layout, self._knowledge_settings() | {"units": units}, operators)

    def _discover(
        self, runs: Prepared, operators: frozenset[str], budget: Budget, rng: np.random.Generator
    ) -> Outcome:
        """Find the equations by the route that suits the runs, and return the finished answers with their notes."""
        preferences = Preferences(self.parsimony, operators, budget.settings)
        n_velocities = len(runs.layout.states) * (runs.layout.order - 1)
        task = Task(runs, preferences, budget, rng, partial(self._ranked, leading=n_velocities))
        outcome = outcome_by_route(task, self._search)
        return outcome._replace(notes=[*outcome.notes, *runs.knowledge.notes])

    def _search(self, task: Task) -> Outcome:
        """Search by multiple shooting."""
        runs, preferences, budget, rng, rank = task
        scope = Scope.of(self.get_params(), runs)
        if leaves_states_to_machines(runs):
            scope = scope._replace(most_found=0)
        has_holes = bool(runs.knowledge.model.holes)

        notes = []
        uses_network = self.proposals != "search" and has_holes
        if uses_network:
            reason_to_skip = self._skips_network(budget, "mio")
            if reason_to_skip:
                uses_network = False
                notes.append(reason_to_skip)

        with compiling_ahead(ahead.__name__, ahead.KERNELS, self.n_jobs != 1) as is_helped:
            propose = None
            with budget.stoppable():
                if uses_network:
                    propose = self._proposer(preferences.operators)

            def search_and_finish() -> Outcome:
                discovered = Discovery(runs, scope, preferences, budget).search(propose, rng)
                return budget.essential(lambda: Outcome.of(discovered, runs, rank))

            with numerics():
                if is_helped and has_holes:
                    ahead.compile_regression()
                outcome = budget.essential(search_and_finish)
                notes += outcome.notes
                notes += agreement_notes(outcome.answers, outcome.data)
        notes += self._untried_options(runs, scope, outcome)
        return outcome._replace(notes=notes)

    def _network(self) -> Any:
        # These are imported here, because torch takes seconds to import and only this step needs it.
        from skodesr._networks.mio.network import MIONetwork
        from skodesr._networks.mio.paper import PaperNetwork
        from skodesr._networks.weights import load_network

        return load_network((MIONetwork, PaperNetwork), self.weights, self.device)

    def _proposer(self, operators: Collection[str]) -> Proposer:
        """Return the function by which the search asks the network for forms."""
        if not self._has_usual_network("mio"):
            # Loading it at once reports any fault before the search begins.
            self._network()

        def propose(runs: Dataset, states: Sequence[int], rng: np.random.Generator) -> list[list[Expr]]:
            from skodesr._networks.mio import decoding

            # With torch imported, entering this block again holds torch to one core too.
            with numerics():
                beam = decoding.Beam(self.beam_size, self.temperature, rng)
                return decoding.propose(self._network(), runs, operators, beam, states)

        return propose

    def _untried_options(self, runs: Prepared, scope: Scope, outcome: Outcome) -> list[str]:
        """Return a note on the options that might find what the best answer lacks."""
        tried_hidden = bool(runs.layout.hidden) or is_auto(self.hidden)
        tried_effects = bool(listed(self.per_run))
        if not outcome.skipped_latent_search:
            tried_hidden = tried_hidden or scope.finds_states
            tried_effects = tried_effects or scope.chooses_effects
        return options_to_try(
            outcome.answers[0], runs, tried_hidden=tried_hidden, tried_effects=tried_effects
        )

    def _remember_runs(self, runs: Prepared, timescale: Timescale) -> None:
        """Keep what later calls must know of the runs. It is kept as plain values, since it is stored."""
        data = runs.data
        n_points = int(data.is_measured.any(axis=1).sum())
        self.n_features_in_ = len(runs.layout.columns)
        self._roles = runs.layout._asdict()
        self._time_name, self._time_kind = timescale
        self._counts = (len(data), n_points)
        self._labels = [plain_label(label) for label in runs.labels]
        self._reading = {}
        self._unit_texts = runs.parameters["units"]
        self._fingerprint = fingerprint_of(data)
        self._run_fingerprints = run_fingerprints(data)

    # The fitted state.

    @property
    def _layout(self) -> Layout:
        """The layout with the hidden states of the selected answer."""
        check_is_fitted(self)
        return self._layout_of(self._answer)

    def _layout_of(self, answer: Answer) -> Layout:
        return self._layout_with(answer.model.label.hidden).with_observed(answer.model.output_texts)

    def _layout_with(self, hidden: Sequence[str] | None) -> Layout:
        """Return the layout with those hidden states, or for None with the ones that the user named."""
        layout = Layout(**self._roles)
        if hidden is None:
            return layout
        return layout.with_hidden(hidden)

    @property
    def _timescale(self) -> Timescale:
        return Timescale(self._time_name, self._time_kind)

    def _fitted_system(self, answer: Answer) -> FittedSystem:
        return FittedSystem(answer, self._layout_of(answer), self._selected_noise())

    def _selected_noise(self) -> Noise:
        """Return the noise of the selected answer. Counts and older stored models have only that of the whole fit."""
        polynomials = self._answer.findings.noise
        if self._answer.starts is None or any(linear for _, linear, _ in polynomials):
            return Noise(**self._noise)
        additive, _, relative = np.transpose(polynomials)
        return Noise(additive, relative)

    def _longest_run(self) -> tuple[Array, Array]:
        """Return the fitted start of the longest run, and its first and last time."""
        run = NextRun.of(self._answer)
        return np.delete(run.start, self._answer.model.outputs), run.t[[0, -1]]

    def _forecast(self, x0: Any, t: Iterable[float], inputs: Any) -> Forecast:
        forecast = Forecast.checked(self._layout, self._answer, self._timescale, x0=x0, t=t, inputs=inputs)
        return forecast if self.start_time is None else forecast.begun_at(self.start_time)

    def _read_like_fit(self, X: Any) -> tuple[list[Trajectory], Collector]:
        """Return the runs of `X` with the columns and the kind of times that the fit had, and their collector."""
        layout = self._layout
        usual_time_name = None if self._time_name in layout.columns else self._time_name
        given_runs, collect = self._read(X, usual_time_name)
        runs = []
        for k, given in enumerate(given_runs):
            run = on_timescale(given, k, self._timescale, self.dt, layout.autonomous)
            has_fitted_names = set(run.names or ()) == set(layout.columns)
            if hasattr(self, "feature_names_in_") or has_fitted_names:
                run = run.with_blank(layout.annotations).aligned(layout.columns, f"Run {k}")
            check_width(run.x, layout.columns, f"Run {k}: X")
            runs.append(run)
        return runs, collect

    # What the base class asks for.

    def _show(self, row: int) -> None:
        super()._show(row)
        self.state_names_ = self._answer.model.of_states(self._outputs)
        self.noise_ = np.array(self._answer.findings.residuals or self.noise_)
        self.runs_ = describing.runs_table(self._answer, self._layout, self._labels)

    def _names(self, hidden: Sequence[str] | None) -> tuple[list[str], list[str]]:
        layout = self._layout_with(hidden)
        return layout.variables, layout.outputs

    def _refitted(
        self, X: Any, y: Any, sample_weight: Any, stop: Callable[[], bool]
    ) -> tuple[FinalFit | None, str]:
        if sample_weight is not None:
            raise ValueError("MIORegressor.estimate takes no sample_weight, because its fit takes none.")
        trajectories, _ = self._read_like_fit(X)
        ordered = in_order_of_fit(trajectories, self._layout, self._run_fingerprints)
        return refitted(self._fitted_system(self._answer), ordered, stop)

    def _subject(self) -> Subject:
        return system_subject(self._answer, self._layout, NextRun.of(self._answer), self.get_params())

    def _left_sides(self) -> list[tuple[str, str]]:
        return describing.left_sides(self._layout)

    def _start_lines(self) -> list[str]:
        return describing.start_lines(self._answer, self._layout)

    def _describe_data(self) -> list[str]:
        layout = self._layout
        n_runs, n_points = self._counts
        return [
            describing.size_line(n_runs, n_points),
            *describing.fitted_start_lines(self._answer, layout, self.runs_),
            describing.noise_line(layout, self.noise_),
        ]

    def _design(self) -> Design:
        n_runs, _ = self._counts
        # Hidden states that were only counted have no meaning yet, so nobody could measure them.
        named_hidden = [] if isinstance(self.hidden, int) else Layout(**self._roles).hidden
        return system_design(
            self._answer,
            [self._answers[row] for row in self._rivals],
            self._layout,
            named_hidden=named_hidden,
            n_runs=n_runs,
            has_sigma=self.sigma is not None,
        )

    def _advice(self) -> list[str]:
        n_runs, _ = self._counts
        # If the model misses the data, then it needs another form more than a contest with its rivals.
        is_contest_open = bool(self._rivals) and self.verdict_ in ("supported", "ambiguous")
        if is_contest_open and can_set_whole_start(self._answer, self._layout, n_runs):
            return [describing.next_run_line(self.suggest_start())]
        return []
