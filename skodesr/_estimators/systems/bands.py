"""The bands around a simulation, from draws of the form, of its constants, and of a new run and its noise."""

import math
from collections.abc import Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.bands import DRAWS, band, drawn_values, is_bent, measured
from skodesr._estimators.systems.forecast import ROUGH, Forecast
from skodesr._estimators.systems.next_run import NextRun
from skodesr._fitting.integrator import integrate

_STEP = 1e-4  # A linearised draw takes its finite difference over this share of its distance.


def forecast_bands(
    forecast: Forecast, mixture: Sequence[tuple[Answer, int]], level: float, noise: bool
) -> tuple[Array, Array]:
    """Return the lower and the upper band. The `mixture` says how many draws come from each answer.

    A hidden state means something else in each rival, so its draws come from the forecast's own answer alone. So do
    those of all states, if the user has given the start of a hidden one.
    """
    draw = _drawn_measurements if noise else _drawn_states
    centre = forecast.typical_states()
    n_visible = len(forecast.start) - len(forecast.layout.hidden)
    if np.isfinite(forecast.start[n_visible:]).any():
        mixture = [(forecast.answer, DRAWS)]

    by_answer = [draw(_with_answer(forecast, answer), count) for answer, count in mixture]
    drawn = np.concatenate([states[..., :n_visible] for states in by_answer])
    if forecast.layout.hidden:
        hidden = draw(forecast, len(drawn))[..., n_visible:]
        drawn = np.concatenate([drawn, hidden], axis=2)
    return band(centre, drawn, level, forecast.answer.findings)


def _with_answer(forecast: Forecast, rival: Answer) -> Forecast:
    """Return the same forecast by a rival, whose hidden states start at their typical values."""
    if rival is forecast.answer:
        return forecast
    layout = forecast.layout.with_hidden(rival.model.label.hidden or ())
    n_hidden = len(layout.hidden)
    n_visible = len(layout.integrated) - n_hidden
    start = np.append(forecast.start[:n_visible], np.full(n_hidden, np.nan))
    return forecast._replace(layout=layout, answer=rival, start=start)


def _drawn_states(forecast: Forecast, count: int) -> Array:
    """Return `(count, times, states)`, for draws of the typical constants."""
    if _must_be_linearised(forecast):
        return _linearised_draws(forecast, count)
    return drawn_values(forecast.answer, lambda unknowns: forecast.states(unknowns, ROUGH), None, count)


def _drawn_measurements(forecast: Forecast, count: int) -> Array:
    """Return `(count, times, states)`, for draws of the typical constants, of a new run and of its noise."""
    answer = forecast.answer
    if answer.population is None:
        drawn = _drawn_states(forecast, count)
    elif _must_be_linearised(forecast):
        drawn = _linearised_draws(forecast, count)
        new_runs = _new_runs(forecast, answer.solution.unknowns[None], count)
        drawn += new_runs - forecast.typical_states()
    else:
        drawn = _new_runs(forecast, answer.drawn_unknowns(), count)
    if not answer.model.sigmas:
        return measured(drawn, answer.findings)
    sigma = answer.deviations(forecast.typical_states(), forecast.inputs.at(forecast.times))
    return measured(drawn, answer.findings, sigma)


def _linearised_draws(forecast: Forecast, count: int) -> Array:
    return drawn_values(forecast.answer, forecast.states, _STEP, count)


def _must_be_linearised(forecast: Forecast) -> bool:
    """Return whether plain draws of the constants leave the data, which shows on a run like those of the fit."""
    answer = forecast.answer
    run = NextRun.of(answer)
    n_measured = len(forecast.layout.states)

    def rescaled_states(unknowns: Array) -> Array:
        dynamics = answer.with_unknowns(unknowns).dynamics
        states, _ = integrate(
            dynamics, run.start, run.t, answer.sizes, rtol=1e-9, effort=0.1, inputs=run.schedule
        )
        return states[:, :n_measured] / answer.sizes[:n_measured]

    return is_bent(answer, rescaled_states, _STEP)


def _new_runs(forecast: Forecast, typical_rows: Array, count: int) -> Array:
    """Return `count` runs with starts and constants of their own, around those rows of typical constants.

    Each run stands twice, which halves the work.
    """
    population = forecast.answer.population
    assert population is not None
    rng = np.random.default_rng(0)
    # A start that the user has given does not scatter.
    scatter = population.scatter * np.isnan(forecast.start)
    n_distinct = math.ceil(count / 2)
    paths = []
    for typical in np.resize(typical_rows, (n_distinct, typical_rows.shape[1])):
        effects = population.spreads * rng.standard_normal(len(population.spreads))
        (own_values,) = forecast.answer.with_unknowns(typical).own_values(effects[None])
        shift = scatter * rng.standard_normal(len(forecast.start))
        paths.append(forecast.states(own_values, ROUGH, shift))
    return np.array(paths)[np.arange(count) % n_distinct]
