"""The estimator for ODE systems."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from skodesr._base import EquationEstimator, check_number, check_weights, numerics
from skodesr._compiled import Array
from skodesr._data.trajectories import Trajectory, read_runs, usable_runs
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import latex_name, quoted
from skodesr._fitting.following import Follower
from skodesr._fitting.integrator import DIVERGED, FINISHED, integrate
from skodesr.mio._discovery import Discovery, Proposer
from skodesr.mio._tokens import MAX_STATES

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_STATES = 12


class MIORegressor(EquationEstimator):
    """Find the ODE system x' = f(x) behind one or more noisy trajectories.

    A pretrained transformer (MIO; Şahin, Kilbertus and Becker) proposes forms, a search edits them,
    shooting fits their constants, and the shortest description of the data wins. One trajectory is one
    sample, so cross-validation splits by run.

    Parameters
    ----------
    proposals : {"both", "network", "search"}, default="both"
        Where forms come from. Systems of 5 to 12 states are always left to the search.
    weights : str or path, default="mio"
        A bundled model's name, or a file that `python -m skodesr.pretrain mio` wrote.
    operators : list of str, default=None
        What an answer may contain besides sums, products and whole powers. None allows all of
        "div", "sqrt", "pow", "exp", "log", "sin", "cos" and "abs".
    parsimony : float, default=1.0
        Scales the price of complexity. Higher values give shorter equations.
    effort : float, default=1.0
        Scales the work of the search, counted in evaluations.
    max_time : float, default=None
        Seconds after which the search ends with the best model so far, as it does on Ctrl-C.
    time : column label, default=None
        The time column of DataFrames. By default it is the one called "t" or "time", else a named index.
    dt : float, default=None
        The time between rows, for data without times.
    beam_size : int, default=20
        How many forms the network proposes for each state.
    temperature : float, default=0.1
        The randomness of those proposals. 0 is plain beam search.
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
    candidates_ : pandas.DataFrame
        The best system, its close rivals and the best smaller ones, with the columns `equations`,
        `size`, `score`, `cost` and `source`.
    state_names_ : list of str
        The column names, else "x0", "x1", ...
    noise_ : ndarray of shape (n_states,)
        The root mean square of each state's noise, estimated around the best candidate.
    stop_reason_ : {"converged", "effort", "max_time", "interrupted"}
    n_features_in_ : int
        The number of states.
    feature_names_in_ : ndarray of shape (n_states,)
        Only if the states had names.

    Examples
    --------
    >>> import numpy as np
    >>> from skodesr import MIORegressor
    >>> t = np.linspace(0, 5, 50)
    >>> model = MIORegressor(random_state=0).fit([(t, x0 * np.exp(-0.5 * t)) for x0 in (1, 3)])
    >>> print(model.summary().splitlines()[0])
    x0' = -0.5000*x0
    """

    _known_operators = ("div", "sqrt", "pow", "exp", "log", "sin", "cos", "abs")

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
        beam_size: int = 20,
        temperature: float = 0.1,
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
        self.beam_size = beam_size
        self.temperature = temperature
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
        n_states = trajectories[0].x.shape[1]
        if n_states > MOST_STATES:
            raise ValueError(
                f"Run 0 has shape {trajectories[0].x.shape}, that is {n_states} states, and the limit is "
                f"{MOST_STATES}. A run has one row per time and one column per state."
            )
        given_names = next((run.names for run in trajectories if run.names), None)
        names = list(given_names or (f"x{i}" for i in range(n_states)))
        pairs, notes = usable_runs(trajectories, names)
        if self.dt is None and any(run.time_name is None for run in trajectories):
            notes.append("No times were given, so rates are per sample. Pass dt= for other units.")
            warnings.warn(notes[-1], stacklevel=2)
        use_network = self.proposals != "search" and n_states <= MAX_STATES
        if self.proposals != "search" and not use_network:
            notes.append(
                f"The network takes up to {MAX_STATES} states, so these {n_states} were left to the search."
            )
            if self.proposals == "network":
                warnings.warn(notes[-1], stacklevel=2)

        propose = self._proposer(operators, rng) if use_network else None
        edit = self.proposals != "network" or not use_network
        with numerics():
            found = Discovery(pairs, propose, edit, operators, self.parsimony, budget, rng)

        self.__dict__.pop("feature_names_in_", None)
        if given_names:
            self.feature_names_in_ = np.array(names, dtype=object)
        self.n_features_in_, self.state_names_, self.noise_ = n_states, names, found.noise
        self.stop_reason_, self._notes, self._units = (
            budget.stop_reason,
            notes + found.notes,
            found.scale.states,
        )
        self._time_name = trajectories[0].time_name or "t"
        self._counts = (len(pairs), sum(len(t) for t, _ in pairs))
        self._publish(found.answers, names)
        return self

    def _proposer(self, operators: Collection[str], rng: np.random.Generator) -> Proposer:
        # Imported here, because torch takes seconds to import and only this step needs it.
        from skodesr._networks.weights import load_network
        from skodesr.mio._decoding import propose
        from skodesr.mio._network import MIONetwork

        network = load_network(MIONetwork, self.weights, self.device)
        return partial(
            propose,
            network,
            operators=operators,
            beam_size=self.beam_size,
            temperature=self.temperature,
            rng=rng,
        )

    def _read(self, X: Any) -> tuple[list[Trajectory], Callable[[list[Any]], Any]]:
        if self.dt is not None:
            check_number("dt", self.dt, 0, above=True)
        return read_runs(X, self.time, self.dt)

    def _follow(self, X: Any) -> tuple[list[Trajectory], list[Follower], Callable[[list[Any]], Any]]:
        check_is_fitted(self)
        trajectories, collect = self._read(X)
        followers = []
        for k, run in enumerate(trajectories):
            if hasattr(self, "feature_names_in_") or set(run.names or ()) == set(self.state_names_):
                run = trajectories[k] = run.aligned(self.state_names_, f"Run {k}")
            self._check_width(run.x, f"Run {k}: X")
            if np.isnan(run.x).all():
                raise ValueError(f"Run {k} holds no value, so its start cannot be estimated.")
            followers.append(Follower(*run.observed(), self._units))
        return trajectories, followers, collect

    def _check_width(self, x: Array, label: str) -> None:
        if x.shape[1] != self.n_features_in_:
            raise ValueError(
                f"{label} has {x.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input: the states {self.state_names_}."
            )

    def predict(self, X: Any) -> Any:
        """The model's trajectory through each run of `X`, in a container like `X`.

        Each start is estimated from its whole run, since a noisy first row misleads. After a point where
        the solution diverges, values are NaN.
        """
        results = []
        with numerics():
            trajectories, followers, collect = self._follow(X)
            for k, (run, follower) in enumerate(zip(trajectories, followers, strict=True)):
                t, rows = np.unique(run.t, return_inverse=True)
                states = follower.trajectory(self._system, t)
                if np.isnan(states).any():
                    lost = t[np.isnan(states).any(axis=1)][0]
                    warnings.warn(
                        f"Run {k}: the model has no solution at time {lost:g}; such rows are NaN.",
                        RuntimeWarning,
                        2,
                    )
                results.append(run.wrap(states[rows]))
        return collect(results)

    def score(self, X: Any, y: None = None, sample_weight: Any = None) -> float:
        """The mean over runs of the variance-weighted R² of `predict`, each floored at -1.

        `sample_weight` has one entry per run.
        """
        with numerics():
            scores = [follower.score(self._system) for follower in self._follow(X)[1]]
        return float(np.average(scores, weights=check_weights(sample_weight, len(scores), "runs")))

    def simulate(self, x0: Any, t: Iterable[float]) -> pd.DataFrame:
        """Integrate from exactly `x0` at the first of the times `t`, which may rise or fall.

        `x0` is a sequence in the order of `state_names_`, or a mapping by name. A solution that diverges
        keeps its valid part, is NaN after it, and warns with the time.
        """
        starts = self._points(x0, "x0")
        if len(starts) != 1 or np.isnan(starts).any():
            raise ValueError(f"x0 must be one number for each of the states {self.state_names_}, not {x0!r}.")
        times = np.asarray(t if isinstance(t, np.ndarray) or not isinstance(t, Iterable) else list(t))
        if times.ndim != 1 or not len(times) or times.dtype.kind not in "iuf" or not np.isfinite(times).all():
            raise ValueError("t must be a sequence of finite numbers, such as numpy.linspace(0, 10, 101).")
        steps = np.diff(times.astype(float))
        if (steps > 0).any() and (steps < 0).any():
            raise ValueError("t must be sorted, since x0 is the state at its first entry.")
        with numerics():
            states, status = integrate(self._system, starts[0], times, self._units)
        if status != FINISHED:
            last = int(np.isfinite(states[:, 0]).sum()) - 1
            cause = (
                "diverges or leaves the equations' domain" if status == DIVERGED else "needs too many steps"
            )
            message = f"The solution {cause} between times {times[last]:g} and {times[last + 1]:g}; later rows are NaN."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        return pd.DataFrame(states, pd.Index(times, name=self._time_name), self.state_names_)

    def vector_field(self, x: Any) -> Any:
        """The derivatives at the states `x`: one state or an array `(points, states)`, or by name.

        A DataFrame gives a DataFrame, a mapping of numbers gives a Series, and an array gives one of its shape.
        """
        points = self._points(x, "x")
        with numerics():
            rates = evaluate(self._system, points.T).T
        if isinstance(x, Mapping | pd.Series) and all(np.ndim(value) == 0 for value in dict(x).values()):
            return pd.Series(rates[0], self.state_names_) if len(rates) == 1 else rates[:, 0]
        if isinstance(x, Mapping | pd.DataFrame):
            return pd.DataFrame(rates, x.index if isinstance(x, pd.DataFrame) else None, self.state_names_)
        return rates.reshape(np.shape(x))

    def _points(self, x: Any, label: str) -> Array:
        """States given by position or by name, as `(points, states)`."""
        check_is_fitted(self)
        names = self.state_names_
        labelled = isinstance(x, pd.DataFrame | pd.Series) and any(isinstance(key, str) for key in x.keys())  # noqa: SIM118
        if isinstance(x, Mapping) or labelled:
            given = {str(key): value for key, value in x.items()}
            if missing := [name for name in names if name not in given]:
                raise ValueError(f"{label} lacks the states {missing}; it has {list(given)}.")
            if unknown := [key for key in given if key not in (*names, self._time_name)]:
                raise ValueError(f"{label} has {unknown}, which are not among the states {names}.")
            x = np.column_stack(np.broadcast_arrays(*[np.atleast_1d(given[name]) for name in names]))
        elif np.ndim(x) < 2:
            x = np.reshape(x, (-1, 1) if len(names) == 1 else (1, -1))
        points = check_array(x, dtype=np.float64, ensure_all_finite="allow-nan", input_name=label)
        self._check_width(points, label)
        return np.asarray(points)

    def plot(self, X: Any) -> Figure:
        """Draw the runs of `X` against the model, one panel per state."""
        from skodesr.mio._plotting import plot_runs

        with numerics():
            return plot_runs(self._system, self._follow(X)[1], self.state_names_, self._time_name)

    def _left_sides(self) -> list[tuple[str, str]]:
        return [(f"{quoted(name)}'", rf"\frac{{d\,{latex_name(name)}}}{{dt}}") for name in self.state_names_]

    def _describe_data(self) -> list[str]:
        noise = ", ".join(
            f"{quoted(name)} {level:.3g}" for name, level in zip(self.state_names_, self.noise_, strict=True)
        )
        runs, points = self._counts
        return [f"Data: {runs} run{'s' * (runs != 1)}, {points} points", f"Noise (root mean square): {noise}"]
