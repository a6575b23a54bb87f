"""How flags amend the model of an SBML file or a PEtab problem.

A flag that goes by name replaces only the entries that it names. Any other replaces the whole parameter.
"""

from collections.abc import Mapping
from typing import Any

from skodesr._data.inputs import checked_kinds
from skodesr._expressions.parsing import names_in
from skodesr._model.refinements import STEADY
from skodesr._reading.biology.sbml import within

# A name is one of these, so a flag that gives it one role takes it out of the others.
_ROLES = ("constants", "define", "inputs")


def amended(stated: Mapping[str, Any], flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the parameters that a file has `stated`, with those that the `flags` give."""
    parameters = dict(stated)
    parameters["inputs"] = checked_kinds(stated["inputs"])
    changes = dict(flags)
    if "inputs" in flags:
        changes["inputs"] = checked_kinds(flags["inputs"])
    if "constants" in flags:
        changes["constants"] = _with_stated_guesses(flags["constants"], stated["constants"])
    if "starts" in flags:
        changes["starts"] = _with_stated_origins(flags["starts"], stated)

    for role in _ROLES:
        moved = {name for other in _ROLES if other != role for name in changes.get(other, ())}
        parameters[role] = {name: value for name, value in parameters[role].items() if name not in moved}
    for name, change in changes.items():
        old = parameters[name]
        is_by_name = isinstance(old, Mapping) and isinstance(change, Mapping) and change
        parameters[name] = {**old, **change} if is_by_name else change
    return parameters


def _with_stated_guesses(constants: Mapping[str, Any], stated: Mapping[str, Any]) -> dict[str, Any]:
    """Return the constants of the flag, with the file's first guess or bounds where the flag gives none."""
    completed: dict[str, Any] = {}
    for name, given in constants.items():
        old = stated.get(name)
        low, guess, high = old if isinstance(old, tuple) else (None, old, None)
        is_bounds = isinstance(given, tuple) and len(given) == 2
        if is_bounds and not any(isinstance(end, str) for end in given):
            low, high = given
            completed[name] = (low, within(guess, low, high), high)
        elif isinstance(given, float):
            completed[name] = (low, given, high)
        else:
            completed[name] = old if given is None else given
    return completed


def _with_stated_origins(starts: str | Mapping[str, Any], stated: Mapping[str, Any]) -> dict[str, Any]:
    """Return the starts of the flag. A state settles from the file's initial value, so that totals are kept."""
    completed: dict[str, Any] = (
        dict.fromkeys(stated["known"], starts) if isinstance(starts, str) else dict(starts)
    )
    for state, start in completed.items():
        origin = stated["starts"].get(state)
        if start == STEADY and origin is not None:
            is_at_rest = STEADY in names_in(str(origin))
            completed[state] = origin if is_at_rest else f"{STEADY}({origin})"
    return completed
