"""A system as SBML Level 3 Version 2: a species with a rate rule for each state, in a compartment of size 1.

Only the units that the user has stated, and those that follow from them, are declared.
"""

from typing import Any

from skodesr._estimators.export.formulas import Printer
from skodesr._estimators.export.sbml_units import UnitDefinitions
from skodesr._estimators.export.subjects import TIME, Named, Subject
from skodesr._expressions.operators import ERF
from skodesr._expressions.tree import Expr, variables_of, walk

_CALLS = {"log": "ln({})", "sign": "piecewise(1, {0} > 0, -1, {0} < 0, 0 * ({0}))"}
_COMPARTMENT = "vessel"


def sbml(subject: Subject) -> str:
    """Return the SBML document of a system."""
    _refuse_inexpressible(subject)
    libsbml = _import_libsbml()
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()
    model.setId("model")
    printer = _printer(subject)
    _add_compartment(model)
    _add_states(model, subject, printer)
    _add_observed(model, subject, printer)
    _add_parameters(model, subject)
    if subject.units:
        _declare_units(model, subject, UnitDefinitions(libsbml, model))
    return str(libsbml.writeSBMLToString(document))


def _refuse_inexpressible(subject: Subject) -> None:
    if not subject.is_system:
        raise ValueError("SBML cannot express a formula for a table. Export it as 'python' or 'excel'.")
    if subject.doses:
        raise ValueError(
            f"SBML cannot express the dose {subject.doses[0]!r}, whose times are no part of the model. "
            "Export it as 'python'."
        )
    operators = {node.op for formula in subject.formulas for node in walk(formula)}
    if ERF in operators:
        raise ValueError("SBML cannot express the function 'erf'. Export it as 'python'.")


def _import_libsbml() -> Any:
    try:
        import libsbml
    except ImportError:
        raise ImportError("Exporting SBML needs python-libsbml: pip install 'skodesr[sbml]'") from None
    return libsbml


def _add_compartment(model: Any) -> None:
    compartment = model.createCompartment()
    compartment.setId(_COMPARTMENT)
    compartment.setSpatialDimensions(3)
    compartment.setSize(1.0)
    compartment.setConstant(True)


def _add_states(model: Any, subject: Subject, printer: Printer) -> None:
    """Add a species and a rate rule for each state, and an initial assignment for each start that is a formula."""
    for state, rate in zip(subject.x, subject.functions["rhs"], strict=True):
        species = model.createSpecies()
        _set_name(species, state)
        species.setCompartment(_COMPARTMENT)
        species.setInitialConcentration(state.values[0])
        species.setHasOnlySubstanceUnits(False)
        species.setBoundaryCondition(False)
        species.setConstant(False)
        rule = model.createRateRule()
        rule.setVariable(state.symbol)
        _set_math(rule, rate, printer)
    for i in subject.given_starts:
        assignment = model.createInitialAssignment()
        assignment.setSymbol(subject.x[i].symbol)
        _set_math(assignment, subject.functions["start"][i], printer)


def _add_observed(model: Any, subject: Subject, printer: Printer) -> None:
    """Add a parameter with an assignment rule for each measured column that is no state."""
    for k, formula in enumerate(subject.functions.get("observe", ())):
        observed = Named(subject.observed[k], f"observed{k}")
        parameter = model.createParameter()
        _set_name(parameter, observed)
        parameter.setConstant(False)
        rule = model.createAssignmentRule()
        rule.setVariable(observed.symbol)
        _set_math(rule, formula, printer)


def _add_parameters(model: Any, subject: Subject) -> None:
    """Add a parameter for each input and each constant, and one for the first time if that is needed."""
    named = [*subject.u, *subject.constants]
    if _needs_first_time(subject):
        named.append(Named("first time", "first_time", (subject.first_time,)))
    for one in named:
        parameter = model.createParameter()
        _set_name(parameter, one)
        parameter.setValue(one.values[0])
        parameter.setConstant(one not in subject.u)


def _declare_units(model: Any, subject: Subject, definitions: UnitDefinitions) -> None:
    """Declare the units of time, species and parameters. The compartment's size is the pure number 1."""
    labels = {one.symbol: one.label for one in (*subject.x, *subject.u, *subject.constants)}
    labels |= {f"observed{k}": label for k, label in enumerate(subject.observed)} | {"first_time": TIME}
    model.getCompartment(_COMPARTMENT).setUnits("dimensionless")
    model.setTimeUnits(definitions.id_of(subject.units[TIME]))
    for species in model.getListOfSpecies():
        species.setSubstanceUnits(definitions.id_of(subject.units.get(labels[species.getId()])))
    for parameter in model.getListOfParameters():
        parameter.setUnits(definitions.id_of(subject.units.get(labels[parameter.getId()])))


def _set_name(element: Any, one: Named) -> None:
    element.setId(one.symbol)
    printable = [char if char.isprintable() else " " for char in one.label]
    element.setName("".join(printable))


def _set_math(element: Any, formula: Expr, printer: Printer) -> None:
    element.setMath(_import_libsbml().parseL3Formula(printer.text(formula)))


def _needs_first_time(subject: Subject) -> bool:
    """Return whether the model holds time, and the data's clock does not start at 0 as SBML's does."""
    time = len(subject.x) + len(subject.u)
    holds_time = any(time in variables_of(formula) for formula in subject.formulas)
    return holds_time and subject.first_time != 0


def _printer(subject: Subject) -> Printer:
    """Return a printer that writes an input that acts late as a delay, and time on the clock of the data."""
    states = [one.symbol for one in subject.x]
    inputs = [one.symbol for one in subject.u]
    constants = [one.symbol for one in subject.constants]
    for k, lag in subject.lag_formulas.items():
        delay = Printer(_CALLS, (), constants).text(lag)
        inputs[k] = f"delay({inputs[k]}, {delay})"
    time = "(time + first_time)" if _needs_first_time(subject) else "time"
    return Printer(_CALLS, [*states, *inputs, time], constants)
