"""The standard models that a user names in `known` or `guesses`. One that does not suit the data is an error."""

from typing import Any

from skodesr._model.catalogue.choice import Catalogue, has_misplaced_dose
from skodesr._model.catalogue.entries import Entry
from skodesr._model.catalogue.families import family_tables
from skodesr._model.catalogue.placing import MOST_PLACEMENTS, PlacingContext, placements, scale_objections
from skodesr._model.catalogue.selection import Selection, hint
from skodesr._model.model import Model
from skodesr._model.text import Names


def named_entry(parameter: str, text: Any, names: Names, selection: Selection) -> Entry | None:
    """Return the standard model that a text names, or None if the text is an equation.

    One of the user's own `names` is an equation, even if a standard model has that name too.
    """
    if not isinstance(text, str):
        return None
    name = text.strip()
    own_names = [*names.variables, *names.constant_names, *names.definitions]
    if not name.isidentifier() or name in own_names or name == "pi":
        return None
    if name in family_tables():
        raise ValueError(
            f"{parameter}: {name!r} is a family of models. Pass standard=[{name!r}] to try its members."
        )
    entry = selection.entry(name)
    if entry is None:
        raise ValueError(
            f"{parameter}: {name[:80]!r} is not among the names {own_names}, and is no standard model. "
            f"{hint(name, selection.own)}"
        )
    return entry


def named_models(parameter: str, entry: Entry, context: PlacingContext) -> list[Model]:
    """Return a model for each way in which an entry fits the user's variables. There is at least one."""
    models = placements(entry, context, customary=True)
    if not models:
        objections = scale_objections(entry, context)
        if objections:
            raise ValueError(f"{parameter}: {entry.name!r} is {entry.text}. {' '.join(objections)}")
    models = [model for model in models if not has_misplaced_dose(model, context)]
    if not 0 < len(models) <= MOST_PLACEMENTS:
        raise ValueError(f"{parameter}: {entry.name!r} is {entry.text}, so it needs {_needed_data(entry)}.")
    return models


def known_models(entry: Entry, context: PlacingContext, catalogue: Catalogue) -> list[Model]:
    """Return those models of the entry that `known` names which keep the rules and totals, and use every dose."""
    restrictions = catalogue._replace(setting=context, operators=None)
    models = [model for model in named_models("known", entry, context) if restrictions.allows(model)]
    if not models:
        raise ValueError(f"known: {entry.name!r} contradicts require, forbid or conserve, or omits a dose.")
    return models


def _needed_data(entry: Entry) -> str:
    """Return the words for the data that an entry needs."""
    n_arguments = len(entry.arguments)
    if not entry.is_system:
        return f"{n_arguments} column(s) and one target"
    n_measured = str(entry.measured)
    if len(entry.formulas) != entry.measured:
        n_measured += f" to {len(entry.formulas)}"
    return f"runs with {n_measured} measured state(s), {n_arguments} input(s), and no other hidden states"
