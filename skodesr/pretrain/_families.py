"""A user's own family of equations, from a JSON file. docs/pretraining.md describes it."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.parsing import parse
from skodesr._expressions.program import evaluate
from skodesr._expressions.symbolic import from_sympy
from skodesr._expressions.tree import System, constant, substitute, variable
from skodesr._fitting.dormand_prince import FINISHED
from skodesr._fitting.integrator import integrate
from skodesr._model.dynamics import Dynamics

Range = tuple[float, float]
_ATTEMPTS = 200


class Member(NamedTuple):
    """Equations over the variables, followed by the constants."""

    place: str  # for messages
    equations: System
    variables: list[Range]  # of the starts, or of the columns
    constants: list[Range]
    duration: float

    def instances(self, rng: np.random.Generator) -> Iterator[System]:
        """With drawn constants, for as long as there is hope of usable data."""
        for _ in range(_ATTEMPTS):
            values = [
                math.exp(rng.uniform(math.log(low), math.log(high))) if low > 0 else rng.uniform(low, high)
                for low, high in self.constants
            ]
            leaves = [*map(variable, range(len(self.variables))), *map(constant, values)]
            yield tuple(substitute(equation, leaves) for equation in self.equations)

    def points(self, count: int, rng: np.random.Generator) -> Array:
        low, high = np.array(self.variables).T
        return rng.uniform(low, high, (count, len(low)))

    def draw_system(self, n_runs: int, t: Array, rng: np.random.Generator) -> tuple[System, Array]:
        """A system, and its runs `(runs, times, states)`."""
        sizes = np.abs(self.variables).max(axis=1) + 1e-30
        for system in self.instances(rng):
            runs = [
                integrate(Dynamics(system), start, t, sizes, 1e-5, 0.02) for start in self.points(n_runs, rng)
            ]
            if all(status == FINISHED for _, status in runs):
                return system, np.array([states for states, _ in runs])
        raise ValueError(
            f"{self.place} diverges or is undefined. Narrow its ranges, or shorten its duration."
        )

    def draw_table(self, n_rows: int, rng: np.random.Generator) -> tuple[System, Array, Array]:
        """A formula, inputs `(variables, rows)` and targets."""
        for system in self.instances(rng):
            x = self.points(n_rows, rng).T
            y = evaluate(system, x)[0]
            if np.isfinite(y).all() and np.ptp(y) > 0:
                return system, x, y
        raise ValueError(f"{self.place} is constant or undefined within its ranges.")


class SystemFamily(NamedTuple):
    members: list[Member]
    share: float  # of the examples. The others come from the usual generator, so that less is forgotten.

    def pick(self, rng: np.random.Generator) -> Member | None:
        return self.members[rng.integers(len(self.members))] if rng.random() < self.share else None


def read_members(path: Path, systems: bool, most_variables: int) -> list[Member]:
    """ODE systems, or else formulas. Their text goes through the restricted parser."""
    try:
        entries = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read as JSON: {error}") from error
    if not isinstance(entries, list) or not entries:
        raise ValueError(f"{path} must hold a list of one or more models.")
    members = []
    for k, entry in enumerate(entries, 1):
        place = f"Model {k} of {path}"
        try:
            members.append(_member(place, entry, systems, most_variables))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{place}: {error}") from error
    return members


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if repeated := [key for key, count in Counter(key for key, _ in pairs).items() if count > 1]:
        raise ValueError(f"{repeated[0]!r} is given twice.")
    return dict(pairs)


def _member(place: str, entry: Any, systems: bool, most_variables: int) -> Member:
    needed = ["equations", "variables", "duration"] if systems else ["formula", "variables"]
    if not isinstance(entry, dict) or set(entry) - {"constants"} != set(needed):
        raise ValueError(f"It must have the keys {needed}, and no other but 'constants'.")
    variables, constants = _ranges(entry["variables"]), _ranges(entry.get("constants", {}))
    if not 1 <= len(variables) <= most_variables:
        raise ValueError(f"The network takes 1 to {most_variables} variables, not {len(variables)}.")
    if both := sorted(variables.keys() & constants.keys()):
        raise ValueError(f"{both[0]!r} is both a variable and a constant.")
    duration = entry.get("duration", 1.0)
    if not _is_number(duration) or duration <= 0:
        raise ValueError(f"The duration must be a number above zero, not {duration!r}.")
    if systems and not (
        isinstance(entry["equations"], dict) and entry["equations"].keys() == variables.keys()
    ):
        raise ValueError(f"'equations' must map each of the variables {list(variables)} to its derivative.")
    names = [*variables, *constants]
    texts = [entry["equations"][name] for name in variables] if systems else [entry["formula"]]
    equations = tuple(from_sympy(parse(text, names), names) for text in texts)
    return Member(place, equations, list(variables.values()), list(constants.values()), duration)


def _ranges(given: Any) -> dict[str, Range]:
    if not isinstance(given, dict):
        raise ValueError("'variables' and 'constants' must map names to ranges [low, high].")
    for name, ends in given.items():
        if not (
            isinstance(ends, list) and len(ends) == 2 and all(map(_is_number, ends)) and ends[0] <= ends[1]
        ):
            raise ValueError(f"The range of {name!r} must be two numbers [low, high], not {ends!r}.")
    return {name: (float(low), float(high)) for name, (low, high) in given.items()}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300
