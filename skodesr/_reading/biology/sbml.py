"""An SBML model as the parameters of `MIORegressor`.

A species stands for its concentration, or for its amount if it has only substance units. A reaction's rate v is an
amount per time. So a concentration x in a compartment of the size V has the rate

    x' = (Σ stoichiometry · v - x V') / V
"""

import os
import warnings
from collections.abc import Collection, Mapping
from functools import reduce
from typing import Any

from skodesr._data.arguments import some_of
from skodesr._data.times import TIME_NAMES
from skodesr._expressions.symbolic import quoted
from skodesr._model.text import naming
from skodesr._reading.biology.annotation import Annotation
from skodesr._reading.biology.mathematics import ONE, TIME, ZERO, Text, import_libsbml, translated

MOST_BYTES = 20_000_000
_LONGEST_START = 20_000  # A start may have so many characters, once all that it refers to is written out.
# These packages only describe a model, and change none of its mathematics.
_DESCRIPTIVE = ("layout", "render", "groups", "l3v2extendedmath")


def read_document(path: str | os.PathLike[str]) -> Any:
    """Return an SBML document without function definitions or local parameters, or refuse what it cannot honour."""
    libsbml = import_libsbml()
    size = os.stat(path).st_size
    if size > MOST_BYTES:
        raise ValueError(f"{os.fspath(path)} has {size:,} bytes, and the limit is {MOST_BYTES:,}.")
    document = libsbml.readSBMLFromFile(os.fspath(path))
    with naming(os.fspath(path)):
        for error in map(document.getError, range(document.getNumErrors())):
            if error.isError() or error.isFatal():
                raise ValueError(
                    f"this is no valid SBML. Line {error.getLine()}: {' '.join(error.getMessage().split())}"
                )
        if document.getModel() is None:
            raise ValueError("it holds no model.")
        _refuse_unsupported(document)
        for conversion in ("expandFunctionDefinitions", "promoteLocalParameters"):
            options = libsbml.ConversionProperties()
            options.addOption(conversion, True)
            # A function that libSBML cannot expand stays in its formulas, and is refused there.
            document.convert(options)
    return document


def _refuse_unsupported(document: Any) -> None:
    model = document.getModel()
    packages = [document.getPlugin(k).getPackageName() for k in range(document.getNumPlugins())]
    packages += [document.getUnknownPackagePrefix(k) for k in range(document.getNumUnknownPackages())]
    unsupported = {
        "events": [event.getId() or "unnamed" for event in model.getListOfEvents()],
        "algebraic rules": [rule.getFormula() for rule in model.getListOfRules() if rule.isAlgebraic()],
        "fast reactions": [
            one.getId() for one in model.getListOfReactions() if one.isSetFast() and one.getFast()
        ],
        "packages": [name for name in packages if name not in _DESCRIPTIVE],
    }
    for kind, names in unsupported.items():
        if names:
            raise ValueError(f"{kind} are not supported, and it has {some_of(list(map(repr, names)))}.")
    if model.getNumConstraints():
        warnings.warn("The model's constraints are not checked.", stacklevel=4)


def _has_fixed_amount(species: Any) -> bool:
    """Return whether no reaction changes a species. Its concentration still follows its compartment's size."""
    return bool(species.getConstant() or species.getBoundaryCondition())


class Network:
    """The equations of a document. `values` has the text of any quantity whose first value is to be replaced.

    A parameter among the `free` ones keeps its name, and has no value here. Every other fixed quantity is a definition.
    """

    def __init__(self, document: Any) -> None:
        self.document = document  # The model lives only as long as this does.
        self.model = model = document.getModel()
        rules = list(model.getListOfRules())
        self.assigned = {rule.getVariable(): rule.getMath() for rule in rules if rule.isAssignment()}
        self.rate_rules = {rule.getVariable(): rule.getMath() for rule in rules if rule.isRate()}
        self.initial = {one.getSymbol(): one.getMath() for one in model.getListOfInitialAssignments()}
        self.species = {one.getId(): one for one in model.getListOfSpecies()}
        self.compartments = {one.getId(): one for one in model.getListOfCompartments()}
        self.parameters = {one.getId(): one for one in model.getListOfParameters()}
        self.reactions = {one.getId(): one for one in model.getListOfReactions()}
        self.references = {
            one.getId(): one
            for reaction in self.reactions.values()
            for one in (*reaction.getListOfReactants(), *reaction.getListOfProducts())
            if one.isSetId()
        }
        self.quantities = [*self.species, *self.compartments, *self.parameters, *self.references]
        self.taken = {*self.quantities, *self.reactions}
        # These would be mistaken for time.
        self._renamed = {name: self.new_name(name + "_") for name in TIME_NAMES if name in self.taken}

        self.states = [name for name in self.quantities if self._is_state(name)]
        self.values: dict[str, Text] = {}
        self.free: set[str] = set()
        self.time = Text("t")
        self.first_time = ZERO
        self.uses_time = False
        self._starts: dict[str, Text | None] = {}

    def new_name(self, wanted: str) -> str:
        """Return a name that nothing else has, and reserve it."""
        while wanted in self.taken:
            wanted += "_"
        self.taken.add(wanted)
        return wanted

    def rename(self, names: Mapping[str, str]) -> None:
        """Give those identifiers other names in all texts."""
        self._renamed |= names

    def name(self, identifier: str) -> str:
        return self._renamed.get(identifier, identifier)

    def _is_state(self, name: str) -> bool:
        if name in self.rate_rules:
            return True
        species = self.species.get(name)
        if species is None or name in self.assigned:
            return False
        return not _has_fixed_amount(species) or self._is_diluted(species)

    def _is_diluted(self, species: Any) -> bool:
        """Return whether a species is a concentration in a compartment that has a rate."""
        return not species.getHasOnlySubstanceUnits() and species.getCompartment() in self.rate_rules

    # The texts that hold at any time.

    def text_of(self, identifier: str) -> Text:
        if identifier == TIME:
            self.uses_time = True
            return self.time
        if identifier not in self.taken:
            raise ValueError(f"{identifier!r} is not defined.")
        return Text(quoted(self.name(identifier)))

    def _formula(self, identifier: str) -> Any:
        """Return the tree of an assignment rule or of a reaction's rate."""
        if identifier in self.assigned:
            return self.assigned[identifier]
        law = self.reactions[identifier].getKineticLaw()
        return None if law is None else law.getMath()

    def definitions(self) -> dict[str, str]:
        """Return the text of each quantity that is neither a state nor free, and of each reaction's rate."""
        texts = {}
        for identifier in (*self.quantities, *self.reactions):
            if identifier in self.assigned or identifier in self.reactions:
                with naming(repr(identifier)):
                    texts[self.name(identifier)] = translated(self._formula(identifier), self.text_of).text
            elif identifier not in self.states and identifier not in self.free:
                if identifier in self.species:
                    with naming(repr(identifier)):
                        self._refuse_assigned_volume(self.species[identifier])
                texts[self.name(identifier)] = self.first_value(identifier).text
        return texts

    def rates(self) -> dict[str, str]:
        texts = {}
        for state in self.states:
            with naming(repr(state)):
                texts[self.name(state)] = self._rate(state).text
        return texts

    def _rate(self, state: str) -> Text:
        if state in self.rate_rules:
            return translated(self.rate_rules[state], self.text_of)
        species = self.species[state]
        change = ZERO if _has_fixed_amount(species) else self._turnover(species)
        if species.getHasOnlySubstanceUnits():
            return change
        compartment = species.getCompartment()
        self._refuse_assigned_volume(species)
        if self._is_diluted(species):
            change = change.minus(self.text_of(state).times(self._rate(compartment)))
        return change if change == ZERO else change.over(self.text_of(compartment))

    def _refuse_assigned_volume(self, species: Any) -> None:
        compartment = species.getCompartment()
        if (
            compartment in self.assigned
            and not species.getHasOnlySubstanceUnits()
            and self._changes(compartment)
        ):
            raise ValueError(
                f"its compartment {compartment!r} changes by an assignment rule, which is not supported."
            )

    def _turnover(self, species: Any) -> Text:
        """Return the amount of a species that all reactions make in unit time."""
        total = ZERO
        for identifier, reaction in self.reactions.items():
            for references, join in (
                (reaction.getListOfProducts(), Text.plus),
                (reaction.getListOfReactants(), Text.minus),
            ):
                own = [one for one in references if one.getSpecies() == species.getId()]
                total = reduce(
                    join, [self._stoichiometry(one).times(self.text_of(identifier)) for one in own], total
                )
        factor = species.getConversionFactor() or self.model.getConversionFactor()
        return self.text_of(factor).times(total) if factor else total

    def _stoichiometry(self, reference: Any) -> Text:
        if reference.isSetStoichiometryMath():
            return translated(reference.getStoichiometryMath().getMath(), self.text_of)
        if reference.getId() in (*self.assigned, *self.rate_rules, *self.initial):
            return self.text_of(reference.getId())
        return Text.of_number(reference.getStoichiometry())

    def _changes(self, identifier: str) -> bool:
        """Return whether a quantity depends on a state or on time."""
        needed = [identifier]
        for name in needed:
            if name in self.assigned or name in self.reactions:

                def noted(other: str) -> Text:
                    if other not in needed:
                        needed.append(other)
                    return ONE

                translated(self._formula(name), noted)
        return any(name == TIME or name in self.states for name in needed)

    # The texts that hold at time 0.

    def first_value(self, identifier: str) -> Text:
        """Return the value of a quantity at time 0, in terms of those that never change."""
        if identifier in self.values:
            return self.values[identifier]
        return self.stated_first_value(identifier)

    def stated_first_value(self, identifier: str) -> Text:
        """Return that value as the document has it, whatever `values` holds for this quantity itself."""
        if identifier not in self._starts:
            self._starts[identifier] = None
            with naming(repr(identifier)):
                self._starts[identifier] = self._computed_first_value(identifier)
        text = self._starts[identifier]
        if text is None:
            raise ValueError(f"the first value of {identifier!r} depends on itself.")
        if len(text.text) > _LONGEST_START:
            raise ValueError(
                f"the first value of {identifier!r} has more than {_LONGEST_START:,} characters."
            )
        return text

    def _computed_first_value(self, identifier: str) -> Text:
        if identifier in self.initial:
            return translated(self.initial[identifier], self._at_start)
        if identifier in self.assigned or identifier in self.reactions:
            return translated(self._formula(identifier), self._at_start)
        if identifier in self.references:
            return Text.of_number(self.references[identifier].getStoichiometry())
        if identifier in self.compartments:
            compartment = self.compartments[identifier]
            return Text.of_number(compartment.getSize()) if compartment.isSetSize() else ONE
        if identifier in self.species:
            return self._first_quantity(self.species[identifier])
        if not self.parameters[identifier].isSetValue():
            raise ValueError("it has no value.")
        return Text.of_number(self.parameters[identifier].getValue())

    def _first_quantity(self, species: Any) -> Text:
        is_amount = species.getHasOnlySubstanceUnits()
        if species.isSetInitialAmount():
            value = Text.of_number(species.getInitialAmount())
            return (
                value if is_amount or value == ZERO else value.over(self._at_start(species.getCompartment()))
            )
        if not species.isSetInitialConcentration():
            raise ValueError("it has no initial amount or concentration.")
        value = Text.of_number(species.getInitialConcentration())
        return value.times(self._at_start(species.getCompartment())) if is_amount else value

    def _at_start(self, identifier: str) -> Text:
        if identifier == TIME:
            return self.first_time
        if identifier in self.states or identifier in self.assigned or identifier in self.reactions:
            return self.first_value(identifier)
        return self.text_of(identifier)


def sbml_parameters(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    """Return the parameters of the estimator for an SBML file."""
    document = read_document(path)
    with naming(os.fspath(path)):
        annotation = Annotation.of(document.getModel())
        lags = _without_delays(document.getModel(), annotation.inputs)
        network = Network(document)
        if not network.states:
            raise ValueError("nothing in it has a rate, so it is no ODE model.")
        network.rename(annotation.names)
        is_own = annotation != Annotation()
        if is_own:
            # Our own export counts time from the start of one run, but a fit keeps the clock of the data.
            network.first_time = network.time
            network.values[annotation.first_time] = ZERO
        not_free = (*network.states, *network.assigned, *network.initial, annotation.first_time)
        network.free = {name for name in network.parameters if name not in not_free}
        parameters = {
            "known": network.rates(),
            "define": network.definitions(),
            "constants": _constants(network, annotation),
            "starts": _starts(network, annotation),
            "start_time": None if is_own else 0.0,
            **annotation.settings,
        }
    inputs = {network.name(name): kind for name, kind in annotation.inputs.items() if name in network.free}
    if inputs:
        parameters["inputs"] = inputs
    if lags:
        parameters["lags"] = {
            network.name(name): network.name(lag) if isinstance(lag, str) else lag
            for name, lag in lags.items()
        }
    parameters["autonomous"] = parameters.get("autonomous", True) and not network.uses_time
    return parameters


def _constants(network: Network, annotation: Annotation) -> dict[str, Any]:
    """Return each free parameter that is no input, with its value as the first guess, and with any bounds."""
    constants: dict[str, Any] = {}
    for identifier, parameter in network.parameters.items():
        if identifier not in network.free or identifier in annotation.inputs:
            continue
        name = network.name(identifier)
        guess = parameter.getValue() if parameter.isSetValue() else None
        constants[name] = guess
        if identifier in annotation.bounds:
            low, high = annotation.bounds[identifier]
            constants[name] = (low, within(guess, low, high), high)
    return constants


def within(guess: float | None, low: float | None, high: float | None) -> float | None:
    """Return the value nearest to a guess that its bounds allow. None stands for no guess, or no bound."""
    if guess is not None and low is not None:
        guess = max(guess, low)
    if guess is not None and high is not None:
        guess = min(guess, high)
    return guess


def _starts(network: Network, annotation: Annotation) -> dict[str, float | str]:
    starts: dict[str, float | str] = {}
    for state in network.states:
        if state in annotation.rests:
            starts[network.name(state)] = annotation.rests[state]
        elif state not in annotation.fitted_starts:
            starts[network.name(state)] = as_start(network.first_value(state))
    return starts


def _without_delays(model: Any, inputs: Collection[str]) -> dict[str, float | str]:
    """Put each of the `inputs` in the place of its delay, and return its lag: a number, or a parameter's id.

    Any other delay stays, and is refused later.
    """
    libsbml = import_libsbml()
    lags: dict[str, float | str] = {}
    formulas = [*model.getListOfRules(), *model.getListOfInitialAssignments()] if inputs else []
    nodes = [one.getMath() for one in formulas if one.isSetMath()]
    while nodes:
        node = nodes.pop()
        children = [node.getChild(k) for k in range(node.getNumChildren())]
        is_delay = node.getType() == libsbml.AST_FUNCTION_DELAY and len(children) == 2
        if not is_delay or children[0].getName() not in inputs or children[1].getNumChildren():
            nodes += children
            continue
        name = children[0].getName()
        lag = children[1].getValue() if children[1].isNumber() else children[1].getName()
        if lags.setdefault(name, lag) != lag:
            raise ValueError(f"the input {name!r} has several delays, which is not supported.")
        node.removeChild(1)
        node.removeChild(0)
        node.setType(libsbml.AST_NAME)
        node.setName(name)
    return lags


def as_start(text: Text) -> float | str:
    """Return a start as a number if it is one."""
    is_number = text.text.lstrip("-")[:1].isdigit()
    try:
        return float(text.text) if is_number else text.text
    except ValueError:
        return text.text
