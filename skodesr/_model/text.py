"""A user's names and equations, read and checked. Text is parsed, and never evaluated."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from skodesr._data.arguments import is_auto, listed
from skodesr._expressions.operators import ADD, HOLE, POW
from skodesr._expressions.parsing import RESERVED, parse
from skodesr._expressions.symbolic import from_sympy, quoted, to_sympy, to_text
from skodesr._expressions.tree import Expr, holes_of, walk
from skodesr._model.model import Constant

MOST_PARTS = 300
MOST_CONSTANTS = 100
MOST_FUNCTIONS = 12


@contextmanager
def naming(parameter: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{parameter}: {error}") from error


class Names(NamedTuple):
    """All that an equation may mention."""

    variables: Sequence[str]
    constants: tuple[Constant, ...] = ()
    functions: tuple[str, ...] = ()

    @classmethod
    def checked(cls, variables: Sequence[str], constants: Any, functions: Any) -> "Names":
        given = (
            constants.items() if isinstance(constants, Mapping) else [(n, None) for n in listed(constants)]
        )
        taken = dict.fromkeys(variables, "a variable")
        for parameter, names, most in (
            ("constants", [name for name, _ in given], MOST_CONSTANTS),
            ("functions", listed(functions), MOST_FUNCTIONS),
        ):
            if len(names) > most:
                raise ValueError(f"{parameter} has {len(names):,} names, and the limit is {most}.")
            for name in names:
                if not isinstance(name, str) or not name or "`" in name:
                    raise ValueError(f"{parameter} must hold names, such as 'k', not {name!r}.")
                if name in taken or (parameter == "functions" and name in RESERVED):
                    raise ValueError(
                        f"{parameter} has {name!r}, which is already {taken.get(name, 'a function')}."
                    )
                taken[name] = f"among the {parameter}"
        return cls(variables, tuple(_constant(*item) for item in given), tuple(listed(functions)))

    def varying(self, parameter: str, value: Any, further: Sequence[str] = ()) -> "Names":
        """With the constants that are said to differ by run or group. Standard models declare `further` ones."""
        chosen = [] if is_auto(value) else listed(value)
        declared = list(dict.fromkeys([*(constant.name for constant in self.constants), *further]))
        if unknown := [name for name in chosen if not isinstance(name, str) or name not in declared]:
            raise ValueError(
                f"{parameter} must be 'auto' or names among the constants {declared}, unlike {unknown}."
            )
        return self._replace(constants=tuple(c._replace(per_run=c.name in chosen) for c in self.constants))

    def read(self, text: Any) -> Expr:
        """A number is its own text, and a column's whole name needs no backticks."""
        text = str(text) if np.isscalar(text) else text
        constants = [constant.name for constant in self.constants]
        names = [*self.variables, *constants]
        whole = isinstance(text, str) and text in names and "`" not in text
        parsed = parse(quoted(text) if whole else text, names, functions=self.functions, most=2 * MOST_PARTS)
        expr = from_sympy(parsed, self.variables, constants, self.functions)
        if sum(1 for _ in walk(expr)) > MOST_PARTS or _expanded_terms(expr) > MOST_PARTS:
            raise ValueError(
                f"the text has more than {MOST_PARTS} parts, or multiplies out to more, and that is the limit."
            )
        if any(holes_of(arg) for node in walk(expr) if node.op >= HOLE for arg in node.args):
            raise ValueError(
                "an unknown function stands inside another, and the search cannot tell them apart."
            )
        return expr

    def shown(self, expr: Expr) -> str:
        return to_text(to_sympy(expr, self.variables, [c.name for c in self.constants], self.functions))


def _constant(name: str, given: Any) -> Constant:
    parts = list(given) if isinstance(given, tuple | list | np.ndarray) else [None, given, None]
    parts = [parts[0], None, parts[1]] if len(parts) == 2 else parts
    numeric = all(
        p is None or (isinstance(p, numbers.Real) and not isinstance(p, bool) and p == p) for p in parts
    )
    if len(parts) != 3 or not numeric:
        raise ValueError(
            f"constants[{name!r}] must be None, a first guess, (low, high) or (low, guess, high), not {given!r}."
        )
    low, guess, high = (None if part is None else float(part) for part in parts)
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    if low >= high:
        raise ValueError(
            f"constants[{name!r}]: the lower bound {low:g} is not below the upper bound {high:g}. "
            "To fix a value, write it into the equation."
        )
    if guess is not None and not (low <= guess <= high and math.isfinite(guess)):
        raise ValueError(
            f"constants[{name!r}]: the guess {guess:g} is not within the bounds {low:g} and {high:g}."
        )
    return Constant(name, low, guess, high)


def _expanded_terms(expr: Expr) -> float:
    """An upper bound."""
    counts = [_expanded_terms(arg) for arg in expr.args] or [1.0]
    if expr.op == POW and expr.args[1].value in (2, 3, 4):
        return min(counts[0], 1e6) ** expr.args[1].value
    return sum(counts) if expr.op == ADD else float(np.prod(counts))
