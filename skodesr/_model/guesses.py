"""The parameter `guesses`, read and checked. A guess is a whole model that competes with what the search finds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from skodesr._data.arguments import listed
from skodesr._expressions.tree import ZERO, holes_of, variables_of
from skodesr._model.building import build_model
from skodesr._model.catalogue.entries import Entry
from skodesr._model.catalogue.named import named_entry, named_models
from skodesr._model.catalogue.placing import PlacingContext
from skodesr._model.catalogue.selection import Selection
from skodesr._model.doses import refuse_misplaced_doses
from skodesr._model.model import Label, Model
from skodesr._model.statements import Statements, read_equations
from skodesr._model.text import Names, WrittenEquation, naming
from skodesr._model.units.conversions import checked_and_converted

MOST_GUESSES = 50


class StatedGuess(NamedTuple):
    """One item of `guesses`."""

    # What messages call it, such as "guesses[2]".
    parameter: str
    value: Any
    # The standard model that it names, or None if it is written out.
    entry: Entry | None


def listed_guesses(value: Any) -> list[Any]:
    """Return the items of `guesses`, which may also be one guess alone."""
    guesses = [value] if isinstance(value, Mapping) else listed(value)
    if len(guesses) > MOST_GUESSES:
        raise ValueError(f"guesses has {len(guesses):,} models, and the limit is {MOST_GUESSES}.")
    return guesses


def look_up_guesses(values: Sequence[Any], names: Names, selection: Selection) -> list[StatedGuess]:
    """Return each guess with the standard model that it names, if any."""
    guesses = []
    for k, value in enumerate(values):
        parameter = f"guesses[{k}]"
        guesses.append(StatedGuess(parameter, value, named_entry(parameter, value, names, selection)))
    return guesses


def guessed_models(guess: StatedGuess, statements: Statements, context: PlacingContext) -> list[Model]:
    """Return the models that a guess stands for. A standard model may fit the data's variables in several ways."""
    if guess.entry is not None:
        return named_models(guess.parameter, guess.entry, context)
    return [_written_model(guess, statements, context.hidden)]


def _written_model(guess: StatedGuess, statements: Statements, hidden: Sequence[str]) -> Model:
    """Return the model of a guess that is written out. It lacks those `hidden` states that it does not use."""
    outline = statements.outline
    equations = _equations_of(guess, statements)
    idle = _idle_states(equations, hidden, outline.variables)

    missing = [name for name in outline.equation_names if name not in equations and name not in idle]
    if missing:
        raise ValueError(f"{guess.parameter} lacks an equation for {missing}. A guess is a whole model.")
    if any(holes_of(equation.expression) for equation in equations.values()):
        raise ValueError(f"{guess.parameter} holds an unknown function. A guess is a whole model.")

    # The idle states first get the rate 0 and no start formula, so that the other variables keep their indices.
    idle_places = [outline.variables.index(name) for name in idle]
    formulas = {i: formula for i, formula in statements.starts.formulas.items() if i not in idle_places}
    starts = statements.starts._replace(formulas=formulas)
    idle_rates = dict.fromkeys(idle, WrittenEquation(ZERO, ""))
    model = build_model(statements._replace(starts=starts), idle_rates | equations)
    refuse_misplaced_doses(model, outline.doses, statements.names)
    with naming(guess.parameter):
        model = checked_and_converted(model, outline.variables, outline.units)
    if not outline.timed:
        return model

    texts = [text for i, text in enumerate(model.label.texts) if i not in idle_places]
    used_hidden = [name for name in hidden if name not in idle]
    if idle:
        model = model.without_states(idle_places, len(outline.variables))
    return replace(model, label=Label(texts=tuple(texts), hidden=tuple(used_hidden)))


def _equations_of(guess: StatedGuess, statements: Statements) -> dict[str, WrittenEquation]:
    """Return the equations of a guess, with those of `known` and `observe` where it has none of its own."""
    outline = statements.outline
    states = outline.without(statements.observed)
    value = guess.value
    # Beside hidden states, a bare text is the equation of the only measured state.
    if isinstance(value, str) and len(outline.likelihoods) == 1 and len(states) > 1:
        value = {states[0]: value}
    own = read_equations(guess.parameter, value, statements.names, outline, statements.observed)
    return statements.given | own


def _idle_states(
    equations: Mapping[str, WrittenEquation], hidden: Sequence[str], variables: Sequence[str]
) -> list[str]:
    """Return the `hidden` states that have no equation, and that no equation mentions."""
    mentioned = set(equations)
    for equation in equations.values():
        mentioned.update(variables[k] for k in variables_of(equation.expression))
    return [name for name in hidden if name not in mentioned]
