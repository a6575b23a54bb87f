"""A system as SBML Level 3 Version 2: a species with a rate rule for each state, in a compartment of size 1.

Definitions and observed columns are parameters with assignment rules. Only the units that the user has stated, and
those that follow from them, are declared. An annotation holds what `read_sbml` needs to fit the same runs again.
"""

import math
from html import escape
from typing import Any

from skodesr._estimators.export import resting
from skodesr._estimators.export.formulas import Printer
from skodesr._estimators.export.sbml_ids import Ids
from skodesr._estimators.export.sbml_units import UnitDefinitions
from skodesr._estimators.export.subjects import TIME, Named, Subject
from skodesr._expressions.operators import ERF
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import Expr, variables_of, walk
from skodesr._reading.biology.annotation import Annotation

_CALLS = {
    "log": "ln({})",
    "sign": "piecewise(1, {0} > 0, -1, {0} < 0, 0 * ({0}))",
    "where": "piecewise({1}, {0}, {2})",
    "and": "({} && {})",
    "or": "({} || {})",
}
# These write skodesr's own equation text.
_OWN_CALLS = {"pow": "(({})^({}))", "where": "where({0}, {1}, {2})", "and": "({} and {})", "or": "({} or {})"}
# Unlike the symbol of a user's name, this ends in no underscore.
_FIRST_TIME = "first_time"


def sbml(subject: Subject) -> str:
    """Return the SBML document of a system."""
    _refuse_inexpressible(subject)
    return _Writer(subject).text()


def _refuse_inexpressible(subject: Subject) -> None:
    if not subject.is_system:
        raise ValueError("SBML cannot express a formula for a table.")
    if subject.doses:
        raise ValueError(
            f"SBML cannot express the dose {subject.doses[0]!r}, whose times are no part of the model."
        )
    operators = {node.op for formula in subject.formulas for node in walk(formula)}
    if ERF in operators:
        raise ValueError("SBML cannot express the function 'erf'.")


def _import_libsbml() -> Any:
    try:
        import libsbml
    except ImportError:
        raise ImportError("Exporting SBML needs python-libsbml: pip install 'skodesr[sbml]'") from None
    return libsbml


class _Writer:
    """Formulas are printed and parsed with the subject's safe symbols, which are then replaced by their ids."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.libsbml = _import_libsbml()
        self.document = self.libsbml.SBMLDocument(3, 2)
        self.model = self.document.createModel()
        self.printer = _printer(subject)
        self.rules = _assignment_rules(subject)
        self.parameters = [*subject.u, *subject.constants]

        self.named = [*subject.x, *self.parameters, *self.rules]
        ids = Ids(one.label for one in self.named)
        self.ids = {one.symbol: ids.of_label(one.label) for one in self.named}
        if _needs_first_time(subject):
            self.ids[_FIRST_TIME] = ids.new(_FIRST_TIME)
            self.parameters.append(Named("first time", _FIRST_TIME, (subject.first_time,)))
        self.compartment = ids.new("vessel")
        self.model.setId(ids.new("model"))

    def text(self) -> str:
        self._add_compartment()
        self._add_states()
        self._add_assignment_rules()
        self._add_parameters()
        if self.subject.units:
            self._declare_units()
        self._add_notes()
        self.model.setAnnotation(self._annotation().xml())
        return str(self.libsbml.writeSBMLToString(self.document))

    def _add_compartment(self) -> None:
        compartment = self.model.createCompartment()
        compartment.setId(self.compartment)
        compartment.setSpatialDimensions(3)
        compartment.setSize(1.0)
        compartment.setConstant(True)

    def _add_states(self) -> None:
        """Add a species and a rate rule for each state, and an initial assignment for each start that is a formula."""
        subject = self.subject
        for state, rate in zip(subject.x, subject.functions["rhs"], strict=True):
            species = self.model.createSpecies()
            self._set_name(species, state)
            species.setCompartment(self.compartment)
            species.setInitialConcentration(state.values[0])
            species.setHasOnlySubstanceUnits(False)
            species.setBoundaryCondition(False)
            species.setConstant(False)
            rule = self.model.createRateRule()
            rule.setVariable(species.getId())
            self._set_math(rule, rate)
        for i in subject.given_starts:
            assignment = self.model.createInitialAssignment()
            assignment.setSymbol(self.ids[subject.x[i].symbol])
            self._set_math(assignment, subject.functions["start"][i])

    def _add_assignment_rules(self) -> None:
        for one, formula in self.rules.items():
            parameter = self.model.createParameter()
            self._set_name(parameter, one)
            parameter.setConstant(False)
            rule = self.model.createAssignmentRule()
            rule.setVariable(parameter.getId())
            self._set_math(rule, formula)

    def _add_parameters(self) -> None:
        """Add a parameter for each input and each constant, and one for the first time if that is needed."""
        for one in self.parameters:
            parameter = self.model.createParameter()
            self._set_name(parameter, one)
            parameter.setValue(one.values[0])
            parameter.setConstant(one not in self.subject.u)

    def _declare_units(self) -> None:
        """Declare the units of time, species and parameters. The compartment's size is the pure number 1."""
        model = self.model
        units = self.subject.units
        definitions = UnitDefinitions(self.libsbml, model)
        labels = {one.symbol: one.label for one in self.named} | {_FIRST_TIME: TIME}
        by_id = {identifier: units.get(labels[symbol]) for symbol, identifier in self.ids.items()}
        model.getCompartment(self.compartment).setUnits("dimensionless")
        model.setTimeUnits(definitions.id_of(units[TIME]))
        for species in model.getListOfSpecies():
            species.setSubstanceUnits(definitions.id_of(by_id[species.getId()]))
        for parameter in model.getListOfParameters():
            parameter.setUnits(definitions.id_of(by_id[parameter.getId()]))

    def _add_notes(self) -> None:
        """Tell people what SBML cannot state: the starts at rest, and the formulas of the noise."""
        lines = []
        if self.subject.rests:
            lines.append(resting.statement(self.subject))
            lines.append(
                "Their initial values are those of the longest run. They do not follow other parameters."
            )
        for label, text in self._sigma_texts().items():
            lines.append(_printable(f"sigma of {quoted(label)} = {text}"))
        if lines:
            paragraphs = "".join(f"<p>{escape(line, quote=False)}</p>" for line in lines)
            self.model.setNotes(f'<body xmlns="http://www.w3.org/1999/xhtml">{paragraphs}</body>')

    def _annotation(self) -> Annotation:
        subject = self.subject
        ids = self.ids

        # Of two things with one label, the first keeps that.
        by_label: dict[str, str] = {}
        for one in self.named:
            by_label.setdefault(one.label, ids[one.symbol])

        bounds = {}
        for one, ends in zip(subject.constants, subject.bounds, strict=True):
            if any(map(math.isfinite, ends)):
                bounds[ids[one.symbol]] = [end if math.isfinite(end) else None for end in ends]

        rests = {}
        for state, rest in subject.rests.items():
            steady = "steady"
            if rest.origin is not None:
                steady = f"steady({self._own_text(rest.origin, '')})"
            rests[ids[subject.x[state].symbol]] = self._own_text(rest.start, steady)

        settings = dict(subject.settings)
        settings["sigma"] = {**settings["sigma"], **self._sigma_texts()}
        return Annotation(
            names={identifier: label for label, identifier in by_label.items() if identifier != label},
            inputs={ids[one.symbol]: kind for one, kind in zip(subject.u, subject.kinds, strict=True)},
            bounds=bounds,
            fitted_starts=[ids[subject.x[state].symbol] for state in subject.fitted_starts],
            rests=rests,
            first_time=ids.get(_FIRST_TIME, ""),
            settings={name: value for name, value in settings.items() if value not in (None, {}, [])},
        )

    def _sigma_texts(self) -> dict[str, str]:
        return {
            label: self._own_text(formula, quoted(label)) for label, formula in self.subject.sigmas.items()
        }

    def _own_text(self, formula: Expr, own: str) -> str:
        """Return a formula of a rest or of the noise as equation text, with `own` for its variable 0."""
        inputs = [quoted(one.label) for one in self.subject.u]
        constants = [quoted(one.label) for one in self.subject.constants]
        return Printer(_OWN_CALLS, [own, *inputs, TIME], constants).text(formula)

    def _set_name(self, element: Any, one: Named) -> None:
        element.setId(self.ids[one.symbol])
        element.setName(_printable(one.label))

    def _set_math(self, element: Any, formula: Expr) -> None:
        tree = self.libsbml.parseL3Formula(self.printer.text(formula))
        nodes = [tree]
        for node in nodes:
            nodes += [node.getChild(k) for k in range(node.getNumChildren())]
            if node.getType() == self.libsbml.AST_NAME:
                node.setName(self.ids[node.getName()])
        element.setMath(tree)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _assignment_rules(subject: Subject) -> dict[Named, Expr]:
    """Return the formula of each observed column and each definition. A column that measures a definition is that."""
    definitions = subject.definitions_for(subject.formulas)
    by_label = {one.label: formula.form for one, formula in definitions.items()}
    observed = {}
    for k, formula in enumerate(subject.functions.get("observe", ())):
        label = subject.observed[k]
        if by_label.get(label) != formula.form:
            observed[Named(label, f"observed{k}")] = formula
    return observed | definitions


def _needs_first_time(subject: Subject) -> bool:
    """Return whether the model holds time, and the data's clock does not start at 0 as SBML's does."""
    time = len(subject.x) + len(subject.u)
    holds_time = any(time in variables_of(formula) for formula in subject.formulas)
    return holds_time and subject.first_time != 0


def _printer(subject: Subject) -> Printer:
    """Return a printer that writes an input that acts late as a delay, and time on the clock of the data."""
    states = [one.symbol for one in subject.x]
    inputs = [one.symbol for one in subject.u]
    definitions = [one.symbol for one in subject.definitions]
    constants = [one.symbol for one in subject.constants]
    for k, lag in subject.lag_formulas.items():
        delay = Printer(_CALLS, (), constants).text(lag)
        inputs[k] = f"delay({inputs[k]}, {delay})"
    time = f"(time + {_FIRST_TIME})" if _needs_first_time(subject) else "time"
    return Printer(_CALLS, [*states, *inputs, time, *definitions], constants)
