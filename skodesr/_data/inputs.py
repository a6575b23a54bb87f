"""The three kinds of input, in a fit and in a simulation.

A *linear* input runs straight between rows. A *held* one keeps its value until the next row, so it gets a second row
wherever it steps. A *dose* is an impulse: three rows at one time, on which it is 0, its amount, and 0 again.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.arguments import listed
from skodesr._data.cells import as_numbers, as_pandas
from skodesr._data.dataset import Dataset
from skodesr._data.labels import name_key
from skodesr._data.schedule import Schedule
from skodesr._data.times import DATES, NUMBERS, TIME_NAMES, Timescale, counted, restarts, typed_times

KINDS = ("linear", "hold", "dose")
_SAMPLES, _MOST_SAMPLES = 2049, 50_000  # of a function of time, at first and after refining
_BEND = 1e-5  # of its range: how far such a function may stray from the line between two samples


def checked_kinds(inputs: Any) -> dict[str, str]:
    """The kind of each input, by name."""
    if not isinstance(inputs, Mapping):
        return dict.fromkeys(map(str, listed(inputs)), "linear")
    for name, kind in inputs.items():
        if not isinstance(kind, str) or kind not in KINDS:
            raise ValueError(f"inputs[{name!r}] must be one of {list(KINDS)}, not {kind!r}.")
    return {str(name): kind for name, kind in inputs.items()}


def across_blanks(kind: str, t: Array, values: Array, run: Array) -> Array:
    """An input on every row. It is constant beyond a run's values, and NaN in a run with none, unless it is a dose."""
    if kind == "dose":
        return np.nan_to_num(values)
    rows, seen = np.arange(len(t)), np.isfinite(values)
    before = np.maximum.accumulate(np.where(seen, rows, 0))
    after = np.minimum.accumulate(np.where(seen, rows, len(t) - 1)[::-1])[::-1]
    has_before, has_after = (seen[other] & (run[other] == run) for other in (before, after))
    before, after = np.where(has_before, before, after), np.where(has_after, after, before)
    span = (t[after] - t[before]) * (kind == "linear")
    share = (t - t[before]) / np.where(span > 0, span, np.inf)
    return np.where(has_before | has_after, values[before] + share * (values[after] - values[before]), np.nan)


def with_events(data: Dataset, held: Sequence[int], doses: Sequence[int]) -> Dataset:
    """With blank rows for the steps of the `held` inputs and for the `doses`. A row's measurements follow both."""
    held, doses = list(held), list(doses)
    previous = np.roll(data.u[:, held], 1, axis=0)
    steps = (previous != data.u[:, held]).any(axis=1) & (data.gaps > 0)
    dosed = data.u[:, doses].any(axis=1)
    counts = 1 + steps + 2 * dosed
    ends = np.cumsum(counts)
    t, u = np.repeat(data.t, counts), np.repeat(data.u, counts, axis=0)
    spread: dict[str, Any] = {}
    for name in ("x", "sigma", "limits"):
        if (part := getattr(data, name)) is not None:
            spread[name] = np.full((len(t), *part.shape[1:]), np.nan)
            spread[name][ends - 1] = part
    if data.collected is not None:
        spread["collected"] = np.repeat(data.collected, counts, axis=0)
    u[:, doses] = 0.0
    if data.dosing is not None:  # which stays beside its amount
        spread["dosing"] = np.zeros((len(t), 2, u.shape[1]))
        spread["dosing"][ends - 1 - dosed, :, : data.dosing.shape[2]] = data.dosing
    u[np.ix_((ends - counts)[steps], held)] = previous[steps]
    u[np.ix_(ends[dosed] - 2, doses)] = data.u[dosed][:, doses]
    bounds = np.append(0, ends)[data.bounds]
    return replace(data, t=t, u=u, bounds=bounds, doses=(*data.doses, *doses), **spread)


def dosing_columns(dose: str) -> list[str]:
    """The names of the columns that say how long each dose runs in, and at what interval it reached a steady state."""
    return [f"{dose}_duration", f"{dose}_interval"]


def checked_dosing(values: Array, name: str) -> Array:
    """A blank is 0."""
    if (odd := (values < 0) | np.isinf(values)).any():
        raise ValueError(
            f"The column {name!r} has {values[odd][0]:g}, which is no length of time. It must be finite and at least 0."
        )
    return np.nan_to_num(values)


def with_times(inputs: Any, kinds: Mapping[str, str], t: pd.Series, scale: Timescale) -> dict[str, Any]:
    """Each input of a simulation over `t`. One that has times of its own becomes a pair of numbers and values."""
    given = {name: _paired(inputs, name, kinds, t, scale.name) for name in kinds}
    timed = {name: typed_times(pair[0]) for name, pair in given.items() if _is_pair(pair)}
    for name, (_, kind) in timed.items():
        if kind != NUMBERS or t.dtype.kind == "M":
            scale.check(kind, f"the input {name!r}")
    firsts = {name: times.min() for name, (times, kind) in timed.items() if kind == DATES}
    if t.dtype.kind != "M" and firsts:
        # The rows of a run begin at its day 0, but a list of doses need not.
        only_doses = not isinstance(inputs, pd.DataFrame) and all(kinds[name] == "dose" for name in firsts)
        if only_doses or len(set(firsts.values())) > 1:
            raise ValueError(
                f"The input {next(iter(firsts))!r} has dates, and t does not say which of them is day 0. "
                "Give t as dates too, or the input's times as durations."
            )
    origin = t.min() if t.dtype.kind == "M" else None
    return given | {name: (counted(times, origin), given[name][1]) for name, (times, _) in timed.items()}


def _is_pair(given: Any) -> bool:
    return isinstance(given, tuple) and np.ndim(given[0]) > 0


def _paired(inputs: Any, name: str, kinds: Mapping[str, str], t: pd.Series, time_name: str) -> Any:
    """An input as it was given, or as a pair if its frame or its index has times."""
    given = as_pandas(inputs[name])
    if isinstance(inputs, pd.DataFrame):
        for clock in (name_key(time_name), *TIME_NAMES):
            if found := [c for c in inputs if name_key(c) == clock and c not in kinds]:
                return inputs[found[0]], given
    if not isinstance(given, pd.Series):
        return given
    index = given.index
    # An index without a name numbers the rows, if it is that of t, or a plain count.
    counts = (
        isinstance(index, pd.RangeIndex) and index.step == 1 and (index.start == 0 or len(index) == len(t))
    )
    shared = index.dtype.kind == "i" and index.equals(t.index)
    return given if index.name is None and (counts or shared) else (index, given)


def course(given: Any, name: str, kind: str, t: Array, dosing: Sequence[Any] = (0.0, 0.0)) -> Schedule:
    """One input of a simulation over the times `t`, as `with_times` gives it; and likewise its `dosing_columns`."""
    if callable(given):
        if kind == "dose":
            raise ValueError(f"The input {name!r} is a dose, not a function. Give a Series indexed by time.")
        return _sampled(given, name, t)
    if not _is_pair(given):
        if np.ndim(given) > 1 or np.size(given) not in (1, len(t)):
            raise ValueError(
                f"The input {name!r} has shape {np.shape(given)} and no times. Give one number, one for each "
                f"of the {len(t)} times, a function of time, or a Series whose index is named for time."
            )
        rows = (
            slice(1)
            if kind == "dose" and np.size(given) == 1
            else slice(None, None, -1 if t[-1] < t[0] else 1)
        )
        given = (t[rows], np.broadcast_to(given, len(t))[rows])
    times, values = given[0], as_numbers(pd.Series(as_pandas(given[1])), f"the input {name!r}")
    if len(times) != len(values) or np.isinf(values).any():
        raise ValueError(f"The input {name!r} must have one finite value or blank for each of its times.")
    if (again := restarts(times).rows).size and kind != "dose":
        raise ValueError(
            f"The times of the input {name!r} start again in row {again[0]}. Give those of one run."
        )
    known = np.flatnonzero(np.isfinite(values))
    known = known[np.argsort(times[known], kind="stable")]
    if kind == "dose":
        further = []
        for column, own in zip(dosing_columns(name), dosing, strict=True):
            own = as_numbers(pd.Series(np.ravel(own[1] if _is_pair(own) else own)), f"the input {column!r}")
            if len(own) not in (1, len(values)):
                raise ValueError(f"The input {column!r} must have one value, or one for each of {name!r}.")
            further.append(np.broadcast_to(checked_dosing(own, column), len(values)))
        if not len(known := known[values[known] != 0]):
            return Schedule(t[:1], np.zeros((1, 1)))
        return Schedule.of_doses(*(part[known] for part in (times, values, *further)))
    times, values = times[known], values[known]
    if not len(times):
        raise ValueError(f"The input {name!r} is blank in every row.")
    slack = 1e-9 * np.ptp(t)
    if t.min() < times[0] - slack or (kind == "linear" and t.max() > times[-1] + slack):
        raise ValueError(
            f"The input {name!r} is known from time {times[0]:g} to {times[-1]:g}, but t runs beyond that "
            f"range, from {t.min():g} to {t.max():g}."
        )
    if kind == "hold":
        times, values = np.repeat(times, 2)[1:], np.repeat(values, 2)[:-1]
    return Schedule(times, values[:, None])


def _sampled(function: Callable[[float], Any], name: str, t: Array) -> Schedule:
    """Densely, and then by halving each interval on which it bends or steps."""

    def at(times: Array) -> Array:
        values = as_numbers(pd.Series([function(time) for time in times.tolist()]), f"the input {name!r}")
        if not np.isfinite(values).all():
            raise ValueError(f"The input {name!r} has no value at time {times[~np.isfinite(values)][0]:g}.")
        return values

    times = np.union1d(t, np.linspace(t.min(), t.max(), _SAMPLES))
    values, rough = at(times), np.arange(len(times) - 1)
    for _ in range(24):
        middles = 0.5 * (times[rough] + times[rough + 1])
        if not len(rough) or len(times) + len(rough) > _MOST_SAMPLES + 2 * len(t):
            break
        found = at(middles)
        bent = np.abs(found - 0.5 * (values[rough] + values[rough + 1])) > _BEND * np.ptp(values)
        rough = rough[bent] + 1
        times, values = np.insert(times, rough, middles[bent]), np.insert(values, rough, found[bent])
        rough = (rough[:, None] + np.arange(len(rough))[:, None] + [-1, 0]).ravel()
    if (times[rough + 1] - times[rough]).sum() > 1e-6 * np.ptp(t):
        warnings.warn(f"The input {name!r} changes too fast to follow, so it is only sampled.", stacklevel=6)
    return Schedule(times, values[:, None])
