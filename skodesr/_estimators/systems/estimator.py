"""The estimator for ODE systems."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from skodesr._compiled import Array, numerics
from skodesr._data.arguments import check_number, check_weights, listed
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
from skodesr._estimators.export.subjects import Subject, system_subject
from skodesr._estimators.final.fitting import FinalFit
from skodesr._estimators.summary import MOST_RIVALS
from skodesr._estimators.systems.advice import Experiment, Rival, options_to_try
from skodesr._estimators.systems.discovery import Discovery, Scope
from skodesr._estimators.systems.forecast import Forecast
from skodesr._estimators.systems.inversion import times_to_reach
from skodesr._estimators.systems.outcome import Outcome, Reporter
from skodesr._estimators.systems.preparing import (
    Prepared,
)
from skodesr._estimators.systems.refitting import in_order_of_fit, refitted, run_fingerprints
from skodesr._estimators.systems.rivals import agreement_notes
from skodesr._estimators.systems.runs import Followed, follow, runs_table
from skodesr._estimators.systems.study import fingerprint_of
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import latex_name, quoted, to_sympy, to_text
from skodesr._expressions.tree import Expr
from skodesr._fitting import ahead
from skodesr._fitting.noise import Noise
from skodesr._fitting.scores import run_score
from skodesr._helper import compiling_ahead
from skodesr._search.systems.prices import Preferences
from skodesr._search.systems.proposals import Proposer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    guesses : list, default=None
        Whole models, each written like `known`. They are fitted, seed the search, and appear in `candidates_`.
    standard : "all", list of str or None, default="all"
        The standard models that compete with the search; `skodesr.standard_models()` lists them.
    noise : {"auto", "additive", "relative", "poisson", "robust"} or dict, default="auto"
        The kind of noise, for all or by state.
    sigma : float, str or dict, default=None
        Known standard deviations: a number or a column's name, for all or by state.
    observe : dict, default=None
        Measured columns that are no states, as text over states, constants and inputs: `{"total": "A + B"}`.
        `increase(x)` is the rise of x since that column's previous value, or since a wholly blank row.
    lags : dict, default=None
        For an input or a dose, the time by which it acts late: a number, or one of the `constants`. With None, a
        search for whole equations tries a lag where the residuals call for one.
    censored : float, str or dict, default=None
        A limit at or below which a value says only that; or a column with 1 where the truth is below the value, -1
        where it is above, and else 0. For all or by state. A column `NAME_censored` is used without being named.
    starts : dict, default=None
        States whose value at each run's first time is known: `{"product": 0}`. Text may use constants and
        inputs: `{"conc": "Dose/V"}`.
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
        Cores that share the states, and the further attempts on a hard problem.
        None is one core, and -1 all. The answer is the same.
    device : str, default="cpu"
        Where the network runs.
    verbose : int, default=0
        1 shows progress.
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
        Each fitted constant's `equation`, `term`, `value`, `std_error`, `name` and `spread`. A constant inside
        a term is its "?".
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
    _run_fingerprints: Mapping[str, int] = {}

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
        guesses: Iterable[str | Mapping[str, str]] | None = None,
        standard: Iterable[str] | str | None = "all",
        noise: str | Mapping[str, str] = "auto",
        sigma: float | str | Mapping[str, float | str] | None = None,
        observe: Mapping[str, str] | None = None,
        lags: Mapping[str, float | str] | None = None,
        censored: float | str | Mapping[str, float | str] | None = None,
        starts: Mapping[str, float | str] | None = None,
        hidden: Iterable[str] | int | str | None = None,
        per_run: Iterable[str] | str | None = None,
        max_size: int | None = None,
        beam_size: int = 20,
        temperature: float = 0.1,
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
        self.guesses = guesses
        self.standard = standard
        self.noise = noise
        self.sigma = sigma
        self.observe = observe
        self.lags = lags
        self.censored = censored
        self.starts = starts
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
        names = list(given_names or (f"x{i}" for i in range(trajectories[0].x.shape[1])))
        layout = Layout.checked(
            names,
            self.inputs,
            self.autonomous,
            self.order,
            self.sigma,
            self.starts,
            self.hidden,
            self.censored,
            self.observe,
        )
        runs = Prepared.of(
            with_same_columns(trajectories, names), layout, self._knowledge_settings(), operators
        )
        layout, data, labels = runs.layout, runs.data, runs.labels
        scope = Scope.of(self.get_params(), runs)
        notes = list(runs.notes)
        if listed(self.per_run) and len(data) == 1:
            notes.append("There is only one run, so no constant can differ by run.")
        if timescale.kind == ROWS:
            notes.append("No times were given, so rates are per sample. Pass dt= for other units.")
            warnings.warn(notes[-1], stacklevel=2)
        has_holes = bool(runs.knowledge.model.holes)
        wants_network = self.proposals != "search" and has_holes
        if wants_network and (skipped := self._skips_network(budget, "mio")):
            wants_network = False
            notes.append(skipped)

        with compiling_ahead(ahead.__name__, ahead.KERNELS, self.n_jobs != 1) as helped:
            propose = None
            with budget.stoppable():
                propose = self._proposer(operators) if wants_network else None
            preferences = Preferences(self.parsimony, operators, budget.settings)
            ranked = partial(self._ranked, leading=len(layout.states) * (layout.order - 1))

            def discover() -> Outcome:
                discovered = Discovery(runs, scope, preferences, budget).search(propose, rng)
                return budget.essential(lambda: Reporter(discovered, runs)(ranked))

            with numerics():
                if helped and has_holes:
                    ahead.compile_regression()
                found = budget.essential(discover)
                answers = found.answers
                notes += [*found.notes, *agreement_notes(answers, found.data)]
        tried_hidden = bool(layout.hidden) or (scope.finds_states and not found.spared)
        tried_effects = bool(listed(self.per_run)) or (scope.chooses_effects and not found.spared)
        notes += options_to_try(answers[0], tried_hidden, tried_effects, len(data))
        for alarm in found.alarms:
            warnings.warn(alarm, stacklevel=2)

        self.__dict__.pop("feature_names_in_", None)
        if given_names:
            self.feature_names_in_ = np.array(names, dtype=object)
        self.n_features_in_, self.stop_reason_, self._notes = len(names), budget.stop_reason, notes
        self._roles, self._noise = (
            layout._asdict(),
            found.noise._asdict(),
        )  # a stored model names no private class
        self._time_name, self._time_kind = timescale
        self._counts = len(data), int(np.isfinite(data.measured).any(axis=1).sum())
        self._labels, self._reading = list(map(plain_label, labels)), {}
        self._fingerprint, self._run_fingerprints = fingerprint_of(data), run_fingerprints(data)
        self._publish(answers)
        return self

    def _show(self, row: int) -> None:
        super()._show(row)
        self.state_names_ = self._answer.of_states(self._outputs)
        self.noise_ = np.array(self._answer.findings.residuals or self.noise_)
        self.runs_ = runs_table(self._answer, self._layout, self._labels)

    def _layout_with(self, hidden: Sequence[str] | None) -> Layout:
        layout = Layout(**self._roles)
        return layout if hidden is None else layout.with_hidden(hidden)

    def _names(self, hidden: Sequence[str] | None) -> tuple[list[str], list[str]]:
        layout = self._layout_with(hidden)
        return layout.variables, layout.outputs

    @property
    def _layout(self) -> Layout:
        check_is_fitted(self)
        return self._layout_with(self._answer.model.label.hidden)

    @property
    def _timescale(self) -> Timescale:
        return Timescale(self._time_name, self._time_kind)

    def _noise_of(self, answer: Answer) -> Noise:
        """By which a run's values are weighed: as in that answer's fit, or for counts as in the search."""
        if answer.starts is None or any(linear for _, linear, _ in answer.findings.noise):
            return Noise(**self._noise)
        additive, _, relative = np.transpose(answer.findings.noise)
        return Noise(additive, relative)

    def _network(self) -> Any:
        # Imported here, because torch takes seconds to import and only this step needs it.
        from skodesr._networks.mio.network import MIONetwork
        from skodesr._networks.mio.paper import PaperNetwork
        from skodesr._networks.weights import load_network

        return load_network((MIONetwork, PaperNetwork), self.weights, self.device)

    def _proposer(self, operators: Collection[str]) -> Proposer:
        if not self._has_usual_network("mio"):
            self._network()

        def propose(runs: Dataset, states: Sequence[int], rng: np.random.Generator) -> list[list[Expr]]:
            from skodesr._networks.mio import decoding

            with numerics():  # which now holds torch to one core too
                return decoding.propose(
                    self._network(),
                    runs,
                    operators,
                    decoding.Beam(self.beam_size, self.temperature, rng),
                    states,
                )

        return propose

    def _read(self, X: Any, usual: str | None = None) -> tuple[list[Trajectory], Callable[[list[Any]], Any]]:
        if self.dt is not None:
            check_number("dt", self.dt, 0, above=True)
        return read_runs(X, self.time, self.dt, usual)

    def _like_fit(self, X: Any) -> tuple[list[Trajectory], Callable[[list[Any]], Any]]:
        layout = self._layout
        usual = None if self._time_name in layout.columns else self._time_name
        trajectories, collect = self._read(X, usual)
        for k, run in enumerate(trajectories):
            run = trajectories[k] = on_timescale(run, k, self._timescale, self.dt, layout.autonomous)
            if hasattr(self, "feature_names_in_") or set(run.names or ()) == set(layout.columns):
                run = trajectories[k] = run.with_blank(layout.annotations).aligned(layout.columns, f"Run {k}")
            check_width(run.x, layout.columns, f"Run {k}: X")
        return trajectories, collect

    def _followed(self, X: Any) -> tuple[list[Trajectory], list[Followed], Callable[[list[Any]], Any]]:
        trajectories, collect = self._like_fit(X)
        return (
            trajectories,
            follow(self._answer, self._layout, trajectories, self._noise_of(self._answer)),
            collect,
        )

    def _refitted(
        self, X: Any, y: Any, sample_weight: Any, stop: Callable[[], bool]
    ) -> tuple[FinalFit | None, str]:
        if sample_weight is not None:
            raise ValueError("A fit to runs takes no sample_weight, and so neither does its profile.")
        runs = in_order_of_fit(self._like_fit(X)[0], self._layout, self._run_fingerprints)
        return refitted(self._answer, self._layout, runs, self._noise_of(self._answer), stop)

    def predict(self, X: Any) -> Any:
        """The model's trajectory through each run of `X`, in a container like `X`.

        Each start is estimated from its whole run, since a noisy first row misleads. So are hidden starts and
        a run's own constants, which are drawn toward the typical ones. Blank rows are filled. After a point where
        the solution diverges, values are NaN.
        """
        results = []
        with numerics():
            trajectories, runs, collect = self._followed(X)
            for run, followed in zip(trajectories, runs, strict=True):
                t, rows = np.unique(self._layout.moments(run), return_inverse=True)
                states = followed.at(t)
                if np.isnan(states).any():
                    lost = t[np.isnan(states).any(axis=1)][0]
                    warnings.warn(
                        f"Run {followed.label}: the model has no solution at time {lost:g}; such rows are NaN.",
                        RuntimeWarning,
                        2,
                    )
                results.append(self._layout.with_states(run, states[rows]))
        return collect(results)

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """The mean over runs of the variance-weighted R², each floored at -1.

        Each value is predicted from the others of its run, so that no start or own constant is scored by a value
        that it was fitted to. `sample_weight` has one entry per run.
        """
        with numerics():
            runs = self._followed(X)[1]
            if blank := [run.label for run in runs if np.isnan(run.x).all()]:
                raise ValueError(f"Run {blank[0]} holds no value, so it cannot be scored.")
            scores = [run_score(run.x, run.held_out()) for run in runs]
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores), "runs")))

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
        forecast = Forecast.checked(self._layout, self._answer, x0, t, inputs, self._timescale)
        with numerics():
            states, trouble = forecast.run(forecast.unknowns(constants))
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
        forecast = Forecast.checked(self._layout, self._answer, x0, t, inputs, self._timescale)
        with numerics():
            self._check_band(level)
            lower, upper = forecast.bands(self._mixture, level, noise)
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
        with numerics():
            return times_to_reach(self._layout, self._answer, self._timescale, x0, levels, inputs, level)

    def suggest_start(self) -> pd.Series:
        """The start from which one more run would best tell the model from its closest rivals in `candidates_`.

        The run is taken to be like the longest so far, and starts are tried around the states that were seen.
        """
        layout = self._layout
        others = [answer for k, answer in enumerate(self._answers) if k != self._selected][:5]
        costs = np.array([answer.cost for answer in others])

        def rival(answer: Answer) -> Rival:
            n, count = len(answer.model.equations), len(self._layout_with(answer.model.label.hidden).hidden)
            return Rival(
                answer.dynamics,
                np.nanmean(answer.runs[:, n - count : n], axis=0) if count else np.zeros(0),
                answer.sizes,
            )

        with numerics():
            start = Experiment(**self._answer.next_run).telling_start(
                rival(self._answer),
                list(map(rival, others)),
                np.exp((costs.min(initial=np.inf) - costs) / 3),
                Noise(**self._noise),
            )
        return pd.Series(start, layout.integrated)[layout.true_states]

    def _longest_run(self) -> tuple[Array, Array]:
        """Its fitted start, and its first and last time."""
        return np.delete(self._answer.next_run["start"], self._answer.model.outputs), self._answer.next_run[
            "t"
        ][[0, -1]]

    def vector_field(self, x: Any) -> Any:
        """The values of `equations_` at `x`: one point or an array `(points, variables)`, or by name.

        The variables are the states, then any velocities, inputs and `t`. A DataFrame gives a DataFrame,
        a mapping of numbers gives a Series, and an array gives an array.
        """
        layout = self._layout
        given = layout.points(x, names := layout.true_states + layout.driven, "x", self._time_name)
        points = np.zeros((len(given), len(layout.variables)))
        points[:, np.isin(layout.variables, names)] = given
        with numerics():
            rates = evaluate(self._system, points.T).T
        if isinstance(x, Mapping | pd.Series) and all(np.ndim(value) == 0 for value in dict(x).values()):
            return pd.Series(rates[0], self.state_names_) if len(rates) == 1 else rates[:, 0]
        if isinstance(x, Mapping | pd.DataFrame):
            return pd.DataFrame(rates, x.index if isinstance(x, pd.DataFrame) else None, self.state_names_)
        return rates if np.ndim(x) == 2 else rates.ravel() if np.ndim(x) else rates.reshape(())

    def plot(self, X: Any = None, *, kind: str = "fit") -> Figure:
        """Draw the runs of `X` and the model as a "fit", their "residuals", the "observed" values against the
        predicted ones, or a "phase" portrait. The "front" of size against error needs no `X`.
        """
        from skodesr._estimators.systems.plotting import plot_observed, plot_phase, plot_residuals, plot_runs

        if figure := self._plot_front(kind, ("fit", "residuals", "observed", "phase", "front")):
            return figure
        with numerics():
            layout, (trajectories, runs, _) = self._layout, self._followed(X)
            if kind == "phase":
                return plot_phase(runs, layout.integrated, partial(evaluate, self._answer.dynamics.rates))
            if kind == "observed":
                return plot_observed(runs, layout.states)
            if kind == "residuals":
                return plot_residuals(runs, layout.states, self._time_name, self._answer.findings)
            noise, rivals = self._noise_of(self._answer), {}
            for k in self._rivals[:MOST_RIVALS]:
                own = self._layout_with(self._answers[k].model.label.hidden)
                (rivals[self._row_name(k)],) = follow(self._answers[k], own, trajectories[:1], noise)
            return plot_runs(runs, layout, self._time_name, noise, rivals)

    def _subject(self) -> Subject:
        return system_subject(self._answer, self._layout, Experiment(**self._answer.next_run))

    def _left_sides(self) -> list[tuple[str, str]]:
        layout, sides = self._layout, []
        for name in self._outputs:
            if name in layout.observe:
                sides.append((quoted(name), latex_name(name)))
                continue
            order = 1 if name in layout.hidden else layout.order
            raised = "^2" * (order - 1)
            sides.append(
                (quoted(name) + "'" * order, rf"\frac{{d{raised}\,{latex_name(name)}}}{{dt{raised}}}")
            )
        return sides

    def _start_lines(self) -> list[str]:
        """Of a standard model's hidden states and of states at rest, where they are not 0."""
        model, layout = self._answer.model, self._layout
        named, names = [one.name for one in model.constants], layout.variables
        return [
            f"{quoted(names[i])}(0) = {to_text(to_sympy(formula, names, named))}"
            for i, formula in model.start_formulas.items()
            if model.label.name or (i in model.starts and names[i] not in layout.starts)
        ]

    def _fitted_starts(self) -> Iterator[str]:
        """Of the measured states and their velocities. Those of hidden states have notes of their own."""
        layout, starts = self._layout, self._answer.starts
        for i, name in enumerate(layout.integrated):
            if starts is not None and starts.fitted[i] and name not in layout.hidden:
                lowest, highest = (f"{value:.4g}" for value in self.runs_[name].agg(["min", "max"]))
                yield f"{quoted(name)} {lowest}" + f" to {highest}" * (lowest != highest)

    def _advice(self) -> list[str]:
        if (
            len(self._answers) < 2
            or self._layout.starts
            or self._layout.hidden
            or self._layout.of_kind("dose")
        ):
            return []
        start = ", ".join(f"{quoted(str(name))} = {value:g}" for name, value in self.suggest_start().items())
        return [f"Next run: a start from {start} would best tell the rival models apart."]

    def _describe_data(self) -> list[str]:
        noise = ", ".join(
            f"{quoted(name)} {level:.3g}" for name, level in zip(self._outputs, self.noise_, strict=False)
        )
        runs, points = self._counts
        lines = [f"Data: {runs} run{'s' * (runs != 1)}, {points} points"]
        if starts := ", ".join(self._fitted_starts()):
            lines.append(f"Fitted starts: {starts}")
        return [*lines, f"Noise (root mean square): {noise}"]
