"""A user's own TOML file of entries, read and checked. entries.py describes the keys.

Its texts go through the restricted parser of equations, and are never evaluated.
"""

import math
import tomllib
from collections.abc import Callable, Collection, Mapping
from difflib import get_close_matches
from typing import Any

from skodesr._expressions.parsing import RESERVED
from skodesr._expressions.tree import variables_of
from skodesr._model.catalogue.designs import DESIGNS
from skodesr._model.catalogue.entries import (
    COLUMNS,
    FIELDS,
    INPUT,
    TARGET,
    Entry,
    entries,
    entry_of,
    parsed,
    words_in,
)
from skodesr._model.catalogue.families import family_tables
from skodesr._model.catalogue.scales import SCALES
from skodesr._model.text import naming

MOST_BYTES = 1_000_000
MOST_ENTRIES = 200
MOST_STATES = 12
MOST_CONSTANTS = 20
MOST_MIRRORS = 3
_LARGEST_WEIGHT = 1e6
# Users would take these words for the time, which no entry can hold.
_TIMES = ("t", "time")


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def _is_number(value: Any) -> bool:
    """Return whether a value is a number that a float can hold, or is infinite."""
    if isinstance(value, float):
        return not math.isnan(value)
    return type(value) is int and abs(value) < 10**300


def _is_weight(value: Any) -> bool:
    return _is_number(value) and 0 <= value <= _LARGEST_WEIGHT


def _is_range(value: Any) -> bool:
    return isinstance(value, list) and len(value) == 2 and all(map(_is_number, value)) and value[0] < value[1]


def _list_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list) and all(map(is_item, value))


def _table_of(is_item: Callable[[Any], bool]) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, dict) and all(map(is_item, value.values()))


_is_table_of_texts = _table_of(_is_text)

# For each key, this is the test of its value and the words for what passes it.
_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "formula": (
        lambda value: _is_text(value) or (_is_table_of_texts(value) and bool(value)),
        'a text such as "a*x", or for a system one text for each state, as in formula.N = "r*N"',
    ),
    "signed": (_list_of(_is_text), 'a list of names, such as ["a", "b"]'),
    "bounds": (_table_of(_is_range), "a lower and a higher number for each constant, as in { f = [0, 1] }"),
    "measured": (lambda value: type(value) is int, "a whole number"),
    "starts": (
        _table_of(lambda value: _is_text(value) or _is_number(value)),
        'a number or a text for each state, as in { gut = 0, S = "S0" }',
    ),
    "design": (lambda value: value in DESIGNS, f"one of {list(DESIGNS)}"),
    "proportion": (_is_flag, "true or false"),
    "scales": (_table_of(lambda value: value in list(SCALES)), f"one of {list(SCALES)} for each variable"),
    "order": (lambda value: _is_text(value) and "<" in value, 'a text such as "k2 < k1"'),
    "mirrors": (_list_of(_is_table_of_texts), 'a list of substitutions, such as [{ k1 = "k2", k2 = "k1" }]'),
    "where": (_is_table_of_texts, 'a text for each quantity, as in { total = "k1 + k2" }'),
    "symmetric": (_is_flag, "true or false"),
    "weight": (_is_weight, f"a number from 0 to {_LARGEST_WEIGHT:g}"),
    "fields": (_table_of(_is_weight), "a weight for each field, as in { chemistry = 25 }"),
    "note": (_is_text, "a text"),
    "reference": (_is_text, "a text"),
}


def read_entries(path: str) -> dict[str, Entry]:
    """Return the entries of a file, by name. A fault is a ValueError that names the entry and the cause."""
    tables = _tables_in(path)
    if not tables:
        raise ValueError('it holds no entry. One is a [name] with a line such as formula = "a*x^b" below it.')
    if len(tables) > MOST_ENTRIES:
        raise ValueError(f"it has {len(tables):,} entries, and the limit is {MOST_ENTRIES}.")
    by_name = {}
    for name, table in tables.items():
        if not isinstance(table, dict):
            raise ValueError(f"{name[:80]!r} belongs to no entry. Begin each entry with one line [name].")
        with naming(f"[{name[:80]}]"):
            _check_name(name)
            by_name[name] = own_entry(name, table)
    return by_name


def _tables_in(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise ValueError(f"it cannot be read ({error.strerror}).") from error
    if len(content) > MOST_BYTES:
        raise ValueError(f"it is larger than {MOST_BYTES:,} bytes, which is the limit.")
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text, as TOML must be. Save it with that encoding.") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid TOML: {error}.") from error


def _check_name(name: str) -> None:
    if not name.isidentifier():
        raise ValueError("a name must be one word of letters, digits and underscores.")
    if name in entries() or name in family_tables():
        raise ValueError("the catalogue has a model of that name. Give yours another.")
    if name in FIELDS or name == "all":
        raise ValueError("standard gives that word a meaning of its own. Give the model another name.")


def own_entry(name: str, table: Mapping[str, Any]) -> Entry:
    """Return the entry for one of the user's tables, or raise a ValueError that says what is wrong with it."""
    _check_keys(table)
    entry = entry_of(name, _completed(table), is_own=True)
    for key, text in entry.formulas.items():
        with naming(f"formula.{key}" if entry.is_system else "formula"):
            _check_text(text)
    if entry.is_system:
        _check_system(entry)
    else:
        _check_curve(entry, table)
    _check_constants(entry, table)
    _check_order(entry)
    _check_among("fields", entry.weights.by_field, FIELDS, "fields")
    return entry


def _check_keys(table: Mapping[str, Any]) -> None:
    for key, value in table.items():
        if key not in _KEYS:
            close = get_close_matches(key[:80].lower(), _KEYS, n=1)
            advice = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(_KEYS)}."
            raise ValueError(f"{key[:80]!r} is not a key of an entry. {advice}")
        is_valid, wanted = _KEYS[key]
        if not is_valid(value):
            raise ValueError(f"{key} must be {wanted}, not {str(value)[:80]}.")
    if "formula" not in table:
        raise ValueError("it has no formula.")


def _completed(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the table with each text on one line, and with starts that are numbers as texts."""
    completed = dict(table)
    for key in ("formula", "starts", "reference"):
        if isinstance(table.get(key), str):
            completed[key] = _one_line(table[key])
        elif key in table:
            completed[key] = {word: _one_line(text) for word, text in table[key].items()}
    return completed


def _one_line(value: Any) -> str:
    if _is_number(value) and value == 0:
        return "0"
    return " ".join(str(value).split())


def _check_text(text: str) -> None:
    """Refuse a text that the parser cannot read, or in which a word has no effect."""
    if "=" in text:
        raise ValueError("write only what stands to the right of the equals sign.")
    if "`" in text:
        raise ValueError("an entry has its own plain names, and takes no backticks.")
    expression, words = parsed(text)
    idle = [word for k, word in enumerate(words) if k not in variables_of(expression)]
    if idle:
        raise ValueError(f"{idle} cancel out.")


def _check_curve(entry: Entry, table: Mapping[str, Any]) -> None:
    first, second = COLUMNS
    if first not in entry.arguments:
        raise ValueError(f"a curve must call its column {first}, and a second one {second}.")
    if TARGET in words_in(entry.formulas.values()):
        raise ValueError(f"{TARGET} is the target, so it cannot stand in the formula.")
    for key in ("starts", "measured"):
        if key in table:
            raise ValueError(f"{key} is for systems, and this is a curve.")
    _check_among("scales", entry.scales, [*entry.arguments, TARGET], "variables")


def _check_system(entry: Entry) -> None:
    states = list(entry.formulas)
    if len(states) > MOST_STATES:
        raise ValueError(f"it has {len(states)} states, and the limit is {MOST_STATES}.")
    for state in states:
        if not state.isidentifier() or state in (*RESERVED, "pi", INPUT):
            raise ValueError(f"{state[:80]!r} cannot be the name of a state.")
    if not 1 <= entry.measured <= len(states):
        raise ValueError(f"measured must be from 1 to its {len(states)} state(s), not {entry.measured}.")
    for constant in entry.constants:
        if constant.name in _TIMES:
            raise ValueError(
                f"{constant.name} would be a constant. For the time, add a state with the rate 1 and the start 0."
            )
    _check_among("starts", entry.starts, states[entry.measured :], "states that may be hidden")
    for state, text in entry.starts.items():
        with naming(f"starts.{state}"):
            _check_text(text)
            unmeasured = set(words_in([text])) & {INPUT, *states[entry.measured :]}
            if unmeasured:
                raise ValueError(f"it may hold constants and measured states, but not {sorted(unmeasured)}.")
    _check_among("scales", entry.scales, [*states, *entry.arguments], "variables")


def _check_constants(entry: Entry, table: Mapping[str, Any]) -> None:
    names = [constant.name for constant in entry.constants]
    if len(names) > MOST_CONSTANTS:
        raise ValueError(f"it has {len(names)} constants, and the limit is {MOST_CONSTANTS}.")
    for key in ("signed", "bounds"):
        _check_among(key, table.get(key, ()), names, "constants")


def _check_order(entry: Entry) -> None:
    """Refuse an order, mirrors or their quantities that speak of anything but the constants."""
    if len(entry.mirrors) > MOST_MIRRORS:
        raise ValueError(f"it has {len(entry.mirrors)} mirrors, and the limit is {MOST_MIRRORS}.")
    if (entry.mirrors or entry.where) and not entry.order:
        raise ValueError(
            "mirrors and where serve an order of the constants, but the entry has none. Add the key order."
        )
    constants = [constant.name for constant in entry.constants]
    known = list(constants)
    for name, text in entry.where.items():
        _check_text_over(f"where.{name}", text, known)
        known.append(name)
    for text in entry.order.split("<") if entry.order else ():
        _check_text_over("order", text, known)
    for mirror in entry.mirrors:
        _check_among("mirrors", mirror, constants, "constants")
        for text in mirror.values():
            _check_text_over("mirrors", text, known)


def _check_text_over(key: str, text: str, known: Collection[str]) -> None:
    with naming(key):
        _check_text(text)
    _check_among(key, words_in([text]), known, "constants")


def _check_among(key: str, names: Collection[str], allowed: Collection[str], what: str) -> None:
    unknown = [name[:80] for name in names if name not in allowed]
    if unknown:
        raise ValueError(f"{key} has {unknown[:10]}, which are not among the {what} {list(allowed)}.")
