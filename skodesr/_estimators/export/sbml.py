"""A system as SBML Level 3 Version 2: a species with a rate rule for each state, in a compartment of size 1."""

from typing import Any

from skodesr._estimators.export.formulas import Printer
from skodesr._estimators.export.subjects import Named, Subject

_CALLS = {"log": "ln({})", "sign": "piecewise(1, {0} > 0, -1, {0} < 0, 0 * ({0}))"}


def sbml(subject: Subject) -> str:
    if not subject.is_system:
        raise ValueError("SBML cannot express a formula for a table. Export it as 'python' or 'excel'.")
    if subject.doses:
        raise ValueError(
            f"SBML cannot express the dose {subject.doses[0]!r}, whose times are no part of the model. "
            "Export it as 'python'."
        )
    if any("erf(" in formula.form for formulas in subject.functions.values() for formula in formulas):
        raise ValueError("SBML cannot express the function 'erf'. Export it as 'python'.")
    try:
        import libsbml
    except ImportError:
        raise ImportError("Exporting SBML needs python-libsbml: pip install 'skodesr[sbml]'") from None

    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()
    model.setId("model")
    compartment = model.createCompartment()
    compartment.initDefaults()
    compartment.setId("vessel")
    compartment.setSize(1.0)

    def named(element: Any, one: Named) -> Any:
        element.setId(one.symbol)
        element.setName("".join(char if char.isprintable() else " " for char in one.label))
        return element

    variables = [*(one.symbol for one in (*subject.x, *subject.u)), "time"]
    for k, lag in subject.lags.items():
        variables[len(subject.x) + k] = f"delay({subject.u[k].symbol}, {lag!r})"
    printer = Printer(_CALLS, variables, [one.symbol for one in subject.constants])
    for state, rate in zip(subject.x, subject.functions["rhs"], strict=True):
        species = named(model.createSpecies(), state)
        species.initDefaults()
        species.setCompartment("vessel")
        species.setInitialConcentration(state.values[0])
        rule = model.createRateRule()
        rule.setVariable(state.symbol)
        rule.setMath(libsbml.parseL3Formula(printer.text(rate)))
    for i in subject.given_starts:
        assignment = model.createInitialAssignment()
        assignment.setSymbol(subject.x[i].symbol)
        assignment.setMath(libsbml.parseL3Formula(printer.text(subject.functions["start"][i])))
    for k, (label, value) in enumerate(
        zip(subject.observed, subject.functions.get("observe", ()), strict=True)
    ):
        named(model.createParameter(), Named(label, f"observed{k}")).setConstant(False)
        rule = model.createAssignmentRule()
        rule.setVariable(f"observed{k}")
        rule.setMath(libsbml.parseL3Formula(printer.text(value)))
    for one in (*subject.u, *subject.constants):
        parameter = named(model.createParameter(), one)
        parameter.setValue(one.values[0])
        parameter.setConstant(one in subject.constants)
    return str(libsbml.writeSBMLToString(document))
