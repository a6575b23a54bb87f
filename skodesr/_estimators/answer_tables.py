"""An answer as the fitted attributes show it: `forms_`, `functions_`, `constants_` and `covariance_`."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._expressions.symbolic import BLANK, to_sympy, to_text
from skodesr._expressions.tree import (
    Expr,
    constants_of,
    mul,
    parameter,
    parameters_of,
    power,
    split,
    terms_of,
    variable,
    with_leaves,
)
from skodesr._model.model import Hole, Model


class _Place(NamedTuple):
    """Where a constant stands. In the term, a constant that is not its coefficient is a question mark."""

    equation: str
    term: str


def symbolic_forms(answer: Answer, variables: Sequence[str]) -> list[sympy.Expr]:
    """Return every equation with a symbol for each unknown."""
    names = answer.names(variables)
    return [to_sympy(form, variables, names) for form in answer.parametrised.equations]


def symbolic_functions(answer: Answer) -> dict[str, sympy.Lambda]:
    """Return each of the user's unknown functions, as the search has filled it in."""
    functions = {}
    for hole, filling in zip(answer.model.holes, answer.solution.fillings, strict=True):
        if hole.equation is None:
            arguments = tuple(map(sympy.Symbol, hole.arguments))
            functions[hole.name] = sympy.Lambda(arguments, to_sympy(filling, hole.arguments))
    return functions


def covariance_table(answer: Answer, variables: Sequence[str]) -> pd.DataFrame:
    """Return the covariance of the unknowns by name. An undetermined one has infinite variance, and NaN elsewhere."""
    is_undetermined = np.isinf(answer.errors)
    in_its_row_or_column = is_undetermined | is_undetermined[:, None]
    matrix = np.where(in_its_row_or_column, np.nan, answer.covariance)
    matrix[is_undetermined, is_undetermined] = np.inf
    names = answer.names(variables)
    return pd.DataFrame(matrix, index=names, columns=names)


def constants_table(answer: Answer, variables: Sequence[str], outputs: Sequence[str]) -> pd.DataFrame:
    """Return a row for each unknown. `outputs` are the names of the model's last equations."""
    model = answer.model
    places = [_place_of_named(model, k, variables, outputs) for k in range(len(model.constants))]
    for hole, filling in zip(model.holes, answer.solution.fillings, strict=True):
        places.extend(_places_in(hole, filling))
    table = pd.DataFrame(places, columns=list(_Place._fields))
    return table.assign(
        value=answer.solution.unknowns.astype(float),
        std_error=answer.errors,
        name=answer.names(variables),
        spread=answer.spreads,
    )


def varying_constants(answer: Answer) -> list[str]:
    """Return the constants that differ between runs or groups. One without a name is told by its place."""
    if not answer.varies.any():
        return []
    holes = answer.model.holes
    labels = answer.constant_names
    for hole, filling in zip(holes, answer.solution.fillings, strict=True):
        where = f" in {hole.name}" if len(holes) > 1 else ""
        for term in terms_of(filling):
            coefficient, body = split(term)
            for _ in constants_of(coefficient):
                labels.append(f"the coefficient of {_term_text(body, hole.arguments)}{where}")
            for k in range(body.n_constants):
                labels.append(f"the ? of {_term_text(body, hole.arguments, blank=k)}{where}")
    return [label for label, varies in zip(labels, answer.varies, strict=False) if varies]


def coefficients_of_variation(answer: Answer) -> Array:
    """Return sqrt(exp(ω²) - 1) for each unknown whose logarithm is normal with the variance ω², and else NaN."""
    population = answer.population
    if population is None or not len(population.spreads):
        return np.full(answer.n_unknowns, np.nan)
    loadings = population.loadings[: answer.n_unknowns]
    log_variances = (loadings**2 * ~population.additive) @ population.spreads**2

    # Bounds other than 0 shift the distribution, and two finite ones make it logit-normal.
    low, high = answer.limits.T
    is_log_normal = (low <= 0) & (high >= 0) & np.isinf(high - low)
    is_log_normal &= (log_variances > 0) & ~loadings[:, population.additive].any(axis=1)
    is_log_normal[list(answer.own_constants)] = False
    with np.errstate(over="ignore"):
        return np.where(is_log_normal, np.sqrt(np.expm1(log_variances)), np.nan)


def _places_in(hole: Hole, filling: Expr) -> Iterator[_Place]:
    """Yield the place of each discovered constant of a filling, in the order of the unknowns."""
    for term in terms_of(filling):
        coefficient, body = split(term)
        for _ in constants_of(coefficient):
            yield _Place(hole.name, _term_text(body, hole.arguments))
        for k in range(body.n_constants):
            yield _Place(hole.name, _term_text(body, hole.arguments, blank=k))


def _term_text(body: Expr, variables: Sequence[str], blank: int | None = None) -> str:
    """Return a term as text, with a question mark in the place of its constant with the number `blank`."""
    leaves: list[Expr | None] = [None] * body.n_constants
    if blank is not None:
        leaves[blank] = variable(len(variables))
    marked = with_leaves(body, iter(leaves))
    return to_text(to_sympy(marked, [*variables, BLANK]))


def _place_of_named(model: Model, index: int, variables: Sequence[str], outputs: Sequence[str]) -> _Place:
    """Return the first place in which a named constant stands: a term of an equation, a lag, a start or a sigma."""
    equations = model.equations[-len(outputs) :]
    for output, equation in zip(outputs, equations, strict=True):
        for term in terms_of(equation):
            if index in parameters_of(term):
                return _Place(output, _named_term_text(model, index, term, variables))

    inputs = variables[len(model.equations) :]
    for k, lag in model.lags.items():
        if index in parameters_of(lag):
            return _Place(inputs[k], "lag")
    for state, formula in model.start_formulas.items():
        if index in parameters_of(formula):
            return _Place(variables[state], "start")
    for state, rest in model.rests.items():
        if any(index in parameters_of(part) for part in rest.parts):
            return _Place(variables[state], "start")
    columns = [*variables[: len(model.equations) - len(outputs)], *outputs]
    for column, formula in model.sigmas.items():
        if index in parameters_of(formula):
            return _Place(columns[column], "sigma")
    return _Place(variables[0], "start")


def _named_term_text(model: Model, index: int, term: Expr, variables: Sequence[str]) -> str:
    """Return a term as text: without the named constant if that is just a factor, and else with it as a blank."""
    without_factor = mul(term, power(parameter(index), -1))
    if index not in parameters_of(without_factor):
        term = without_factor
    names = [named.name for named in model.constants]
    names[index] = BLANK
    function_names = [hole.name for hole in model.holes]
    return to_text(to_sympy(term, variables, names, function_names))
