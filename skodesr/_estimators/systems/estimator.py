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


class MIORegressor(EquationEstimator):
    """Find the ODE system x' = f(x) behind one or more noisy trajectories.

    A pretrained transformer (MIO; Şahin, Kilbertus and Becker) proposes forms, a search edits them,
    shooting fits their constants, and the shortest description of the data wins. One trajectory is one
    sample, so cross-validation splits by run.

    Parameters
    ----------
    proposals : {"both", "network", "search"}, default="both"
        Where forms come from.
    weights : str or path, default="mio"
        A bundled model's name, or a file that `python -m skodesr.pretrain mio` wrote.
    operators : list of str, default=None
        What an answer may contain besides sums, products and whole powers. None allows all of
        "div", "sqrt", "pow", "exp", "log", "sin", "cos" and "abs". "tanh", "atan", "erf", "sign", "min" and
        "max" are used only if they are named.
    parsimony : float, default=1.0
        Scales the price of complexity. Higher values give shorter equations.
    effort : float, default=1.0
        Scales the work of the search, counted in evaluations.
    max_time : float, default=None
        Seconds after which the search ends with the best model so far, as it does on Ctrl-C.
    time : column label, default=None
        The time column of DataFrames. By default it is the one called "t" or "time", else a named index.
    dt : float, default=None
        The time between rows, for data without times. Times of another step beside it are refused.
    inputs : list of str or dict, default=()
        Columns that drive the system, or hold a known parameter of each run. They get no equation. A dict
        gives each a kind: "linear" between rows, "hold" until the next row, or "dose", an amount at that time.
    autonomous : bool, default=True
        False lets time appear in the equations, as `t`.
    order : {1, 2}, default=1
        With 2, equations give second derivatives, and may use each state's velocity, `<name>_dot`.
    require : dict, default=None
        Terms that a state's equation must hold, with a sign if it is known: `{"I": ["+S*I", "-I"]}`.
    forbid : dict, default=None
        Variables that a state's equation may not mention, or terms that it may not hold: `{"S": ["R"]}`.
    known : dict, default=None
        Whole equations that are taken as given, but for `constants` and `functions`: `{"R": "k*I"}`.
        Or a standard model's name.
    conserve : list of str, default=None
        Weighted sums of states that the equations must keep constant: `["S + I + R"]`.
    constants : list or dict, default=None
        Names in `known` and `guesses` to fit. A dict maps each to None, a first guess, `(low, high)` or
        `(low, guess, high)`, where a bound may be None.
    functions : list of str, default=None
        Names of unknown functions in `known`, which the search fills in.
    define : dict, default=None
        Named parts that any text may use, other definitions too: `{"uptake": "q*S/(K + S)"}`.
    guesses : list, default=None
        Whole models, each written like `known`. They are fitted, seed the search, and appear in `candidates_`.
    standard : str, path, list of those, or None, default="all"
        The standard models that compete with the search: "all", your field, such as "pharmacology", a model's name, or
        a TOML file of your own models. `skodesr.standard_models()` lists the models and their fields.
    noise : {"auto", "additive", "relative", "poisson", "robust"} or dict, default="auto"
        The kind of noise, for all or by state.
    sigma : float, str or dict, default=None
        Standard deviations, for all or by state: a number, a column's name, or a formula of constants, inputs and
        the state's own name, which stands for the model's value: `"s0 + s1*conc"`.
    observe : dict, default=None
        Measured columns that are no states, as text over states, constants and inputs: `{"total": "A + B"}`.
        `increase(x)` is the rise of x since that column's previous value, or since a wholly blank row.
    lags : dict, default=None
        For an input or a dose, the time by which it acts late: a number, or one of the `constants`. With None, a
        search for whole equations tries a lag where the residuals call for one.
    censored : float, str or dict, default=None
        A limit at or below which a value says only that; or a column with 1 where the truth is below the value, -1
        where it is above, and else 0. For all or by state. A column `NAME_censored` is used without being named.
    units : dict, default=None
        The units of states, inputs and time as Pint reads them, such as {"x": "mm", "time": "s"}. Some may be left
        out. They guide the search, check and convert given equations, and label the constants and the plots.
    starts : dict or "steady", default=None
        States whose value at each run's first time is known: `{"product": 0}`. Text may use constants and
        inputs: `{"conc": "Dose/V"}`. "steady", for all or by name, is the rest under the inputs of the first row.
    start_time : float, default=None
        The time at which every run begins, and at which `starts` hold. None is the time of each run's first row.
    hidden : list of str, int or "auto", default=None
        States that are never measured: their names, their count, or "auto" for up to two, if the data call
        for them. Found ones are "h0", "h1", ... None is "auto" where whole equations are searched for, and else 0.
    per_run : list of str or "auto", default=None
        Constants that differ between runs around a typical value. "auto" chooses among named and
        discovered ones. None is "auto" where whole equations are searched for, and else [].
    max_size : int, default=None
        The most nodes that all equations together may have.
    beam_size : int, default=20
        How many forms the network proposes for each state.
    temperature : float, default=0.1
        The randomness of those proposals. 0 is plain beam search.
    n_jobs : int, default=None
        Cores that share the screening of the states, and the first fits of hidden ones.
        None is one core, and -1 all. The answer is the same.
    device : str, default="cpu"
        Where the network runs.
    verbose : int, default=None
        None shows progress after a few seconds, in a terminal or a notebook only. 1 always shows it, and 0 never.
    random_state : int, RandomState or Generator, default=None
        An integer fixes the answer.

    Attributes
    ----------
    equations_ : list of sympy.Expr
        The derivative of each state, in the units of the data.
    forms_ : list of sympy.Expr
        The same with a symbol for each constant.
    functions_ : dict
        A `sympy.Lambda` for each of `functions`.
    candidates_ : pandas.DataFrame
        The best system, its close rivals and the best smaller ones, with the columns `equations`,
        `size`, `score`, `cost`, `source`, `name`, `probability`, `log_likelihood` and `aic`.
    constants_ : pandas.DataFrame
        Each fitted constant's `equation`, `term`, `value`, `std_error`, `name`, `spread` and `unit`. A constant
        inside a term is its "?".
    covariance_ : pandas.DataFrame
        Of those constants, by name.
    state_names_ : list of str
        The column names, else "x0", "x1", ..., and then any hidden states.
    runs_ : pandas.DataFrame
        Each run's label, fitted start and own constants, with their standard errors.
    noise_ : ndarray of shape (n_states,)
        The root mean square residual of `predict` for each state.
    verdict_ : {"supported", "ambiguous", "approximate", "poor"}
        Whether to believe the model. `summary` begins with the reason.
    stop_reason_ : {"converged", "effort", "max_time", "interrupted"}
    n_features_in_ : int
        The number of states and inputs.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if the states had names.

    Examples
    --------
    >>> import numpy as np
    >>> from skodesr import MIORegressor
    >>> t = np.linspace(0, 5, 50)
    >>> model = MIORegressor(random_state=0).fit([(t, x0 * np.exp(-0.5 * t)) for x0 in (1, 3)])
    >>> model.candidates_["name"][0], model.equations_[0].n(3)
    ('first_order', -0.5*x0)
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
        """Find the equations.

        `X` is a list of runs, or one run. A run is a `(t, x)` pair with `x` of shape `(points, states)`
        or `(points,)`, a DataFrame with a time column, or an array `(points, states)` with `dt`.
        NaN marks a missing value. `y` is ignored.
        """
        operators, budget, rng = self._start()
        check_number("beam_size", self.beam_size, 1, whole=True)
        check_number("temperature", self.temperature, 0)
        trajectories, _ = self._read(X)
        timescale = fitted_timescale(trajectories, self.dt)
        given_names = next((run.names for run in trajectories if run.names), None)
        runs = self._prepared(trajectories, given_names, operators, timescale)

        notes = list(runs.notes)
        if listed(self.per_run) and len(runs.data) == 1:
            notes.append("There is only one run, so no constant can differ by run.")
        if timescale.kind == ROWS:
            note = "No times were given, so rates are per sample. Pass dt= for other units."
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
        """The model's trajectory through each run of `X`, in a container like `X`.

        Each start is estimated from its whole run, since a noisy first row misleads. So are hidden starts and
        a run's own constants, which are drawn toward the typical ones. Blank rows are filled. After a point where
        the solution diverges, values are NaN.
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
        """The mean over runs of the variance-weighted R², each floored at -1.

        Each value is predicted from the others of its run, so that no start or own constant is scored by a value
        that it was fitted to. `sample_weight` has one entry per run.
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
        """Integrate from exactly `x0` at the first of the times `t`, which may rise or fall.

        If the fit had dates or durations, so may `t` and the inputs, and plain numbers are days.

        `x0` is a sequence in the order of `state_names_`, or a mapping by name; at order 2 the velocities
        follow the measured states. It may leave out known or resting starts and hidden states, which get their
        typical ones. `inputs` is a DataFrame with times, or maps each input to a number, one value per time, a
        function of time, or a Series indexed by time. `constants` replaces typical values, by name. A
        solution that diverges keeps its valid part, is NaN after it, and warns with the time.
        """
        forecast = self._forecast(x0, t, inputs)
        with numerics():
            states, trouble = forecast.states_and_trouble(forecast.unknowns(constants))
        if trouble:
            warnings.warn(trouble, RuntimeWarning, stacklevel=2)
        return forecast.frame(states)

    def bands(
        self, x0: Any, t: Iterable[float], inputs: Any = None, *, level: float = 0.95, noise: bool = False
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Lower and upper bounds on `simulate` that the doubt about the form and its constants allows.

        After `select`, they take that form as right. With `noise`, they cover a new measurement, and a new run's own
        constants and hidden starts. A bound is infinite where too many plausible solutions diverge.
        """
        forecast = self._forecast(x0, t, inputs)
        with numerics():
            self._check_band(level)
            lower, upper = forecast_bands(forecast, self._mixture, level, noise)
        return forecast.frame(lower), forecast.frame(upper)

    def invert(
        self, x0: Any, levels: Mapping[str, Any], inputs: Any = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """The time at which `simulate` from `x0` first reaches each of the `levels`, as `value`, `lower` and `upper`.

        `levels` maps states or observed columns to a number or a list of them. The form is taken as right. Time counts
        from 0, or with inputs or `autonomous=False` from the first time of the fit's longest run. A level that is never
        reached gives NaN.
        """
        self._check_band(level)
        layout = self._layout
        forecast_at = partial(self._forecast, x0, inputs=inputs)
        with numerics():
            return times_to_reach(layout, self._answer, forecast_at, levels, level)

    def suggest_start(self) -> pd.Series:
        """The start from which one more run would best tell the model from its closest rivals in `candidates_`.

        The run is taken to be like the longest so far, and starts are tried around the states that were seen.
        """
        check_is_fitted(self)
        others = [self._fitted_system(answer) for answer in self._answers]
        selected = others.pop(self._selected)
        with numerics():
            return suggested_start(selected, others, Noise(**self._noise))

    def vector_field(self, x: Any) -> Any:
        """The values of `equations_` at `x`: one point or an array `(points, variables)`, or by name.

        The variables are the states, then any velocities, inputs and `t`. A DataFrame gives a DataFrame,
        a mapping of numbers gives a Series, and an array gives an array.
        """
        layout = self._layout
        rates = rates_at(x, self._system, layout, self._time_name)
        return shaped_like(x, rates, self.state_names_)

    def plot(self, X: Any = None, *, kind: str = "fit") -> Figure:
        """Draw the runs of `X` and the model as a "fit", their "residuals", the "observed" values against the
        predicted ones, or a "phase" portrait. The "front" of size against error needs no `X`.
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
        runs, collect = read_runs(X, self.time, self.dt, usual_time_name)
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
        n_points = int(np.isfinite(data.measured).any(axis=1).sum())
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
            raise ValueError("A fit to runs takes no sample_weight, and so neither does its profile.")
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
