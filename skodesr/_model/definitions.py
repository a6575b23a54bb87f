"""The parameter `define`: named parts that any text may use, other definitions too.

A model's expressions hold each definition written out. Its label keeps the texts, so that they can be shown by name.
"""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from skodesr._expressions.parsing import names_in
from skodesr._model.text import Names, WrittenEquation, check_new_names, naming

MOST_DEFINITIONS = 1000


def checked_definitions(given: Any) -> dict[str, Any]:
    """Return the parameter `define` as a dict, whose texts have not yet been read."""
    if not isinstance(given, Mapping | None):
        raise ValueError(f"define must be a dict from names to text, as in {{'v': 'k*x'}}, not {given!r}.")
    return dict(given or {})


def with_definitions(names: Names, given: Any, observed: Sequence[str] = ()) -> Names:
    """Return the names with those definitions. One of them may give an `observed` column its value."""
    texts = checked_definitions(given)
    taken = dict.fromkeys((name for name in names.variables if name not in observed), "a variable")
    taken |= dict.fromkeys(names.constant_names, "among the constants")
    taken |= dict.fromkeys(names.functions, "among the functions")
    check_new_names("define", list(texts), MOST_DEFINITIONS, taken)

    needs = {name: sorted(names_in(str(text)) & texts.keys()) for name, text in texts.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        _, circle = error.args
        raise ValueError(f"define goes in a circle: {' needs '.join(map(repr, reversed(circle)))}.") from None

    definitions: dict[str, WrittenEquation] = {}
    names = names._replace(definitions=definitions)
    for name in order:
        with naming(f"define[{name!r}]"):
            definitions[name] = WrittenEquation.of(names.read(texts[name]), texts[name])
    return names


def definitions_in(texts: Iterable[str | None], definitions: Mapping[str, str]) -> dict[str, str]:
    """Return those of the definitions that the texts need, directly or not. Each must follow those that it needs."""
    needed = {name for text in texts if text for name in names_in(text)}
    for name, text in reversed(list(definitions.items())):
        if name in needed:
            needed |= names_in(text)
    return {name: text for name, text in definitions.items() if name in needed}
