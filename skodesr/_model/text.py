"""A user's names and equations, read and checked. Text is parsed, and never evaluated."""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from skodesr._data.arguments import is_auto, listed
from skodesr._expressions.operators import ADD, HOLE, POW, WHEN
from skodesr._expressions.parsing import RESERVED, names_in, parse
from skodesr._expressions.symbolic import from_sympy, quoted, to_sympy, to_text
from skodesr._expressions.tree import Expr, holes_of, substitute, variable, walk
from skodesr._model.constants import Constant

# The most nodes of one text, which is also the most terms that it may have when it is multiplied out.
MOST_PARTS = 300
# The same in a model with definitions, which count as written out.
MOST_WRITTEN_OUT = 3000
MOST_CONSTANTS = 100
MOST_FUNCTIONS = 12


@contextmanager
def naming(parameter: str) -> Iterator[None]:
    """Turn a ValueError or TypeError of the block into a ValueError that begins with the name of a parameter."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(f"{parameter}: {error}") from error


class WrittenEquation(NamedTuple):
    """An equation that the user wrote, with its text on one line."""

    expression: Expr
    text: str

    @classmethod
    def of(cls, expression: Expr, given: Any) -> "WrittenEquation":
        """Return the equation for an `expression` that was read from the `given` text or number."""
        return cls(expression, " ".join(str(given).split()))


class Names(NamedTuple):
    """All that an equation may mention. An expression refers to each by its index here."""

    variables: Sequence[str]
    constants: tuple[Constant, ...] = ()
    # The unknown functions, which become holes.
    functions: tuple[str, ...] = ()
    # The named parts, each after those that it needs. An expression holds them written out.
    definitions: Mapping[str, WrittenEquation] = {}

    @classmethod
    def checked(cls, variables: Sequence[str], constants: Any, functions: Any) -> "Names":
        """Return the names of the `variables` and of the parameters `constants` and `functions`. None may clash."""
        constant_names = list(constants) if isinstance(constants, Mapping) else listed(constants)
        function_names = listed(functions)

        taken = dict.fromkeys(variables, "a variable")
        check_new_names("constants", constant_names, MOST_CONSTANTS, taken)
        taken |= dict.fromkeys(constant_names, "among the constants")
        reserved = dict.fromkeys(RESERVED, "a function")
        check_new_names("functions", function_names, MOST_FUNCTIONS, reserved | taken)

        if isinstance(constants, Mapping):
            declared = [_read_constant(name, given) for name, given in constants.items()]
        else:
            declared = [Constant(name) for name in constant_names]
        return cls(variables, tuple(declared), tuple(function_names))

    @property
    def constant_names(self) -> list[str]:
        return [constant.name for constant in self.constants]

    @property
    def all(self) -> list[str]:
        """Every name that stands for a value."""
        return [*self.variables, *self.constant_names, *self.definitions]

    def varying(self, parameter: str, value: Any, further: Sequence[str] = ()) -> "Names":
        """Return these names, with those constants marked that the `value` of `per_run` or `per_group` lists.

        It may also list `further` constants, which standard models declare.
        """
        chosen = [] if is_auto(value) else listed(value)
        declared = list(dict.fromkeys([*self.constant_names, *further]))
        unknown = [name for name in chosen if not isinstance(name, str) or name not in declared]
        if unknown:
            raise ValueError(
                f"{parameter} must be 'auto' or names among the constants {declared}, unlike {unknown}."
            )
        marked = [constant._replace(per_run=constant.name in chosen) for constant in self.constants]
        return self._replace(constants=tuple(marked))

    def read(self, text: Any, is_start: bool = False) -> Expr:
        """Return the expression that a text or a number stands for.

        A text that is one whole name needs no backticks, whatever characters that name holds. A start is never
        multiplied out, so only its length is limited.
        """
        if np.isscalar(text):
            text = str(text)
        names = self.all
        if isinstance(text, str) and text in names and "`" not in text:
            text = quoted(text)
        # Whoever names the parts of a model may have a large one.
        most = MOST_WRITTEN_OUT if self.definitions else MOST_PARTS
        parsed = parse(text, names, functions=self.functions, most=2 * most)
        defined = sorted(names_in(text) & self.definitions.keys())
        expr = from_sympy(parsed, [*defined, *self.variables], self.constant_names, self.functions)
        if defined:
            parts = [self.definitions[name].expression for name in defined]
            expr = substitute(expr, [*parts, *map(variable, range(len(self.variables)))])
        _check_size(expr, most, is_start)
        _refuse_nested_holes(expr)
        return expr

    def shown(self, expr: Expr) -> str:
        """Return an expression as text, for a message."""
        return to_text(to_sympy(expr, self.variables, self.constant_names, self.functions))


def check_new_names(parameter: str, names: Sequence[Any], most: int, taken: Mapping[str, str]) -> None:
    """Refuse names that are too many, malformed, repeated or taken. `taken` says what each taken name already is."""
    if len(names) > most:
        raise ValueError(f"{parameter} has {len(names):,} names, and the limit is {most}.")
    meanings = dict(taken)
    for name in names:
        if not isinstance(name, str) or not name or "`" in name:
            raise ValueError(f"{parameter} must hold names, such as 'k', not {name!r}.")
        if name in meanings:
            raise ValueError(f"{parameter} has {name!r}, which is already {meanings[name]}.")
        meanings[name] = f"among the {parameter}"


def _read_constant(name: str, given: Any) -> Constant:
    """Return the constant that an item of the dict `constants` declares."""
    low, guess, high = _bounds_and_guess(name, given)
    if low is None:
        low = -math.inf
    if high is None:
        high = math.inf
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


def _bounds_and_guess(name: str, given: Any) -> list[float | None]:
    """Return the lower bound, the first guess and the upper bound of a constant, each None if it is not given."""
    is_sequence = isinstance(given, tuple | list | np.ndarray)
    parts = list(given) if is_sequence else [None, given, None]
    if len(parts) == 2:
        low, high = parts
        parts = [low, None, high]
    if len(parts) != 3 or not all(part is None or _is_number(part) for part in parts):
        raise ValueError(
            f"constants[{name!r}] must be None, a first guess, (low, high) or (low, guess, high), not {given!r}."
        )
    return [None if part is None else float(part) for part in parts]


def _is_number(value: Any) -> bool:
    """Return whether a value is a real number, and neither a bool nor NaN."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return False
    is_nan = value != value
    return not is_nan


def _check_size(expr: Expr, most: int, is_start: bool) -> None:
    is_too_long = next(islice(walk(expr), most, None), None) is not None
    if is_too_long or (not is_start and _most_expanded_terms(expr) > most):
        raise ValueError(
            f"the text has more than {most} parts, as written or when multiplied out, and that is the limit."
        )


def _most_expanded_terms(expr: Expr) -> float:
    """Return an upper bound on the number of terms that an expression has when it is multiplied out."""
    if not expr.args:
        return 1.0
    counts = [_most_expanded_terms(arg) for arg in expr.args]
    if expr.op == ADD:
        return sum(counts)
    if expr.op == POW:
        exponent = expr.args[1].value
        if exponent in (2, 3, 4):
            return float(min(counts[0], 1e6) ** exponent)
    return float(np.prod(counts)) if expr.op != WHEN else 1.0


def _refuse_nested_holes(expr: Expr) -> None:
    for node in walk(expr):
        if node.op >= HOLE and any(holes_of(arg) for arg in node.args):
            raise ValueError(
                "an unknown function stands inside another, and the search cannot tell them apart."
            )
