"""Laws and measurements of them, on which `benchmarks.calibration` tests the probabilities.

Two thirds of the laws are standard models, drawn by their weights where no field is named. A sixth are such a model
with one more term. The last sixth are new: random trees of operators, which know nothing of the search's grammar.

Designs are those of a laboratory: 8 to 60 values, replicates, 2 to 20% noise that is additive, log-normal or both,
and random units. A system's states share theirs, as its flows presume.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sympy

from benchmarks.problems import Array, Flow
from skodesr import GraphEqRegressor, MIORegressor
from skodesr._expressions.parsing import parse
from skodesr._expressions.symbolic import to_sympy
from skodesr._model.catalogue.entries import Entry, entries
from skodesr.pretrain._designs import draw_column, draw_counts, is_telling, with_noise
from skodesr.pretrain._standard import draw_term, law_of

ORIGINS = {"standard": 2 / 3, "extended": 1 / 6, "new": 1 / 6}
_FUNCTIONS = (
    lambda u: sympy.exp(-u),
    lambda u: sympy.log(1 + u),
    lambda u: sympy.sqrt(1 + u),
    lambda u: 1 / (1 + u),
    lambda u: sympy.sin(u) + 1,
    sympy.tanh,
)
_N_POINTS = 100


class Truth(NamedTuple):
    equations: list[sympy.Expr]  # They are in x0, x1, ...
    n_constants: int
    kind: str  # It is one of the `ORIGINS`.


class Case(NamedTuple):
    """A law, measurements of it, and its true values or rates at some `points` beyond them, in the data's units."""

    truth: Truth
    estimator: Any
    data: tuple[Any, ...]
    points: Array
    expected: Array

    def fit(self) -> Any:
        return self.estimator.fit(*self.data)


def draw_case(kind: str, rng: np.random.Generator) -> Case:
    """Return a case of a "curve" or a "system". Its origin is drawn once, so that hard ones keep their share."""
    origin = str(rng.choice(list(ORIGINS), p=list(ORIGINS.values())))
    # These are the curves of one column, or the systems that have no input.
    chosen = [
        one for one in entries().values() if one.kind == kind and len(one.arguments) == (kind == "curve")
    ]
    weights = np.array([one.weights.without_field for one in chosen])
    measure = _measured_curve if kind == "curve" else _measured_system
    while True:
        entry = chosen[rng.choice(len(chosen), p=weights / weights.sum())]
        with np.errstate(all="ignore"):
            case = measure(entry, origin, rng)
        if case is not None:
            return case


def _measured_curve(entry: Entry, origin: str, rng: np.random.Generator) -> Case | None:
    count, repeats = draw_counts(rng)
    x_unit, y_unit = 10 ** rng.uniform(-3, 3, 2)
    if "kelvin" in entry.scales.values():
        x_unit = rng.uniform(320, 1000)
    if entry.proportion:
        y_unit = 1.0
    x = np.repeat(draw_column(entry.design, count, rng), repeats)[None]
    truth = draw_truth(entry, origin, x, rng)
    clean = values_at(truth.equations, x).T
    if not is_telling(clean):
        return None
    data = (x_unit * x.T, y_unit * with_noise(clean, rng)[:, 0])
    points = np.geomspace(x.min(), 2 * x.max(), _N_POINTS)[None]
    expected = y_unit * values_at(truth.equations, points)
    return Case(truth, GraphEqRegressor(random_state=0), data, x_unit * points, expected)


def _measured_system(entry: Entry, origin: str, rng: np.random.Generator) -> Case | None:
    count, repeats = draw_counts(rng)
    n = len(entry.formulas)
    state_unit, time_unit = 10 ** rng.uniform(-3, 3, 2)
    if entry.scales:
        state_unit = 1.0
    truth = draw_truth(entry, origin, np.ones((n, 1)), rng)
    t = np.linspace(0, rng.uniform(1, 3), count)
    runs = [Flow(truth.equations)(10 ** rng.uniform(-1, 0.3, n), t) for _ in range(repeats)]
    if not all(map(is_telling, runs)):
        return None
    data = ([(time_unit * t, state_unit * with_noise(run, rng)) for run in runs],)
    visited = np.vstack(runs).T[:, rng.integers(count * repeats, size=_N_POINTS)]
    points = visited * rng.uniform(0.5, 2, visited.shape)
    expected = state_unit / time_unit * values_at(truth.equations, points)
    return Case(truth, MIORegressor(random_state=0), data, state_unit * points, expected)


def draw_truth(entry: Entry, origin: str, points: Array, rng: np.random.Generator) -> Truth:
    """Return a law of as many variables as the `points` have. A new one takes only that number from the entry."""
    variables = sympy.symbols(f"x:{len(points)}")
    if origin == "new":
        return _new_law(variables, entry.is_system, rng)

    law = law_of(entry, points)
    names = [one.name for one in law.model.constants]
    own_variables = list(entry.formulas) if entry.is_system else ["x"]
    words = [*own_variables, *names]
    meanings = dict(zip(sympy.symbols(words), [*variables, *law.draw_constants(rng).tolist()], strict=True))
    equations = [parse(text, words).xreplace(meanings) for text in entry.formulas.values()]
    if origin == "standard":
        return Truth(equations, len(names), origin)
    term = draw_term(len(variables), rng)
    equations[rng.integers(len(equations))] += to_sympy(term, list(map(str, variables)))
    return Truth(equations, len(names) + term.n_constants, origin)


def _new_law(variables: Sequence[sympy.Symbol], is_system: bool, rng: np.random.Generator) -> Truth:
    """Return one tree for a curve. A rate is a gain, less a loss that ends when its state runs out."""
    if not is_system:
        equations = [_size(rng) * _tree(variables, int(rng.integers(2, 4)), rng)]
    else:
        equations = []
        for state in variables:
            gain, loss = (_size(rng) * _tree(variables, int(rng.integers(2)), rng) for _ in range(2))
            equations.append(gain - state * loss)
    n_constants = sum(len(equation.atoms(sympy.Float)) for equation in equations)
    return Truth(equations, n_constants, "new")


def _tree(variables: Sequence[sympy.Symbol], n_operators: int, rng: np.random.Generator) -> sympy.Expr:
    """Return a random expression of so many operators, which is positive where the variables are."""
    if not n_operators:
        return variables[int(rng.integers(len(variables)))]
    if rng.random() < 0.6:
        function = _FUNCTIONS[rng.integers(len(_FUNCTIONS))]
        return function(_size(rng) * _tree(variables, n_operators - 1, rng))
    n_left = int(rng.integers(n_operators))
    left = _tree(variables, n_left, rng)
    right = _tree(variables, n_operators - 1 - n_left, rng)
    if rng.random() < 0.5:
        return left * right
    return left + _size(rng) / 3 * right


def _size(rng: np.random.Generator) -> float:
    return float(rng.lognormal(1.0, 0.6))


def values_at(equations: Sequence[sympy.Expr], points: Array) -> Array:
    function = sympy.lambdify(sympy.symbols(f"x:{len(points)}"), list(equations))
    return np.array([row + 0 * points[0] for row in function(*points)], float)
