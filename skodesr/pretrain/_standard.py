"""Standard models as the prior draws them: by weight, sometimes with one more term, and with random constants."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate, to_program
from skodesr._expressions.tree import ZERO, Expr, System, add, constant, mul, substitute, variable
from skodesr._fitting.dormand_prince import FINISHED, plain_run
from skodesr._fitting.guessing import Guesses
from skodesr._model.catalogue.entries import Entry, entries, parsed
from skodesr._model.catalogue.families import Family, family_tables, placed_family
from skodesr._model.catalogue.placing import placements, plain_setting
from skodesr._model.catalogue.selection import Selection
from skodesr._model.model import Model
from skodesr._networks.mio.synthetic import AMPLITUDE_LIMIT
from skodesr.pretrain._designs import draw_column, draw_input, is_telling

_TERMS = (
    "a",
    "a*x",
    "a*x^2",
    "a*x^3",
    "a*sqrt(x)",
    "a/(b + x)",
    "a*exp(-b*x)",
    "a*x*exp(-b*x)",
    "a*sin(4*b*x)",
)
_EXTENDED = 1 / 6
_ATTEMPTS = 8  # at constants that suit a model, before another is drawn
_MOST_PARTS = 200


class Law(NamedTuple):
    model: Model
    guesses: Guesses

    @classmethod
    def of(cls, model: Model, points: Array, timed: bool) -> "Law":
        """For variables like the `points`. A system's rates are about 3."""
        return cls(model, Guesses.of(model, points, np.full(len(model.equations), 3.0 if timed else 1.0)))

    @np.errstate(all="ignore")
    def draw_constants(self, rng: np.random.Generator, negative: float = 0.25) -> Array:
        """Around their natural sizes. That share of those that may be `negative` are."""
        values = self.guesses.first * np.exp(rng.normal(0, 0.7, len(self.model.constants)))
        values *= np.where((self.guesses.limits[:, 0] < 0) & (rng.random(len(values)) < negative), -1, 1)
        return np.asarray(np.clip(values, *self.guesses.limits.T))

    def draw(self, n_variables: int, rng: np.random.Generator, negative: float = 0.25) -> System:
        values = self.draw_constants(rng, negative).tolist()
        equations = list(self.model.written_out((), list(map(constant, values))))
        if rng.random() < _EXTENDED:
            i = rng.integers(len(equations))
            equations[i] = add(equations[i], draw_term(n_variables, rng))
        return tuple(equations)


def draw_term(n_variables: int, rng: np.random.Generator) -> Expr:
    term, words = parsed(str(rng.choice(_TERMS)))
    leaves = {
        "a": constant(rng.choice([-1, 1]) * rng.uniform(0.2, 1)),
        "b": constant(rng.uniform(0.5, 4)),
        "x": variable(int(rng.integers(n_variables))),
    }
    return substitute(term, [leaves[word] for word in words])


def law_of(entry: Entry, points: Array) -> Law:
    """With every state measured."""
    timed = entry.kind == "system"
    return Law.of(placements(entry, plain_setting(len(entry.formulas), len(points), timed))[0], points, timed)


def _width(entry: Entry) -> int:
    return len(entry.arguments) + len(entry.formulas) * (entry.kind == "system")


@cache
def _usual_law(name: str) -> Law:
    entry = entries()[name]
    column = np.ones(1) if entry.kind == "system" else np.linspace(0.05, 1, 20)
    return law_of(entry, np.tile(column, (_width(entry), 1)))


@cache
def _systems(n_variables: int) -> list[Entry | Family]:
    setting = plain_setting(n_variables, n_variables, True)
    families = (placed_family(name, setting, _MOST_PARTS) for name in family_tables())
    fitting = (one for one in entries().values() if one.kind == "system" and _width(one) == n_variables)
    return [*fitting, *(family for family in families if family is not None)]


@cache
def _weights() -> dict[str, float]:
    return Selection.read("all", timed=True).weights()


def _by_weight(options: Sequence[Entry | Family], rng: np.random.Generator) -> int:
    weights = np.array([_weights().get(one.name, 0) for one in options], float)
    return int(rng.choice(len(options), p=weights / weights.sum()))


def followed(system: System, starts: Array, t: Array, inputs: Array) -> Array | None:
    """The runs `(runs, times, variables)` under `inputs`, which are their last variables. None if one diverges."""
    program, atol, runs = to_program(system), np.full(len(system), 1e-7), []
    for start, u in zip(starts, inputs, strict=True):
        u = np.ascontiguousarray(u)
        states, status = plain_run(program, start.copy(), t, u, 1e-4, atol, 500 + len(t), AMPLITUDE_LIMIT)
        if status != FINISHED:
            return None
        runs.append(np.hstack([states, u]))
    return np.array(runs)


def draw_standard_system(
    n_variables: int, n_runs: int, t: Array, rng: np.random.Generator
) -> tuple[System, Array]:
    """A system and its runs, of which the last variable may be an input. The times are in a unit that suits `t`."""
    while True:
        chosen = _systems(n_variables)[_by_weight(_systems(n_variables), rng)]
        if isinstance(chosen, Family):
            count = min(int(rng.integers(n_variables, 3 * n_variables + 1)), len(chosen.parts))
            member = chosen.member(rng.choice(len(chosen.parts), count, replace=False).tolist())
            if ZERO in member.equations:
                continue
            law, negative = Law.of(member, np.ones((n_variables, 1)), True), 0.6
        else:
            law, negative = _usual_law(chosen.name), 0.25
        for _ in range(_ATTEMPTS):
            speed = constant(np.exp(rng.uniform(-0.3, 1.6)) / t[-1])
            system = tuple(mul(speed, rate) for rate in law.draw(n_variables, rng, negative))
            inputs = draw_input(n_runs, t, rng)[..., None][..., : n_variables - len(system)]
            runs = followed(system, 10 ** rng.uniform(-1, 0.3, (n_runs, len(system))), t, inputs)
            if runs is not None and is_telling(runs.reshape(-1, n_variables)[:, : len(system)]):
                return system, runs


def draw_standard_curve(count: int, repeats: int, rng: np.random.Generator) -> tuple[Expr, Array, Array]:
    """A formula, inputs `(variables, rows)` and exact targets."""
    curves = [one for one in entries().values() if one.kind == "curve" and one.arguments]
    while True:
        entry = curves[_by_weight(curves, rng)]
        columns = [rng.permutation(draw_column(entry.design, count, rng)) for _ in entry.arguments]
        x = np.tile(columns, repeats)
        for _ in range(_ATTEMPTS):
            formula = _usual_law(entry.name).draw(len(x), rng)
            if is_telling((y := evaluate(formula, x)).T):
                return formula[0], x, y[0]
