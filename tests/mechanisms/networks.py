"""Small SBML models and PEtab problems, written with libSBML and pandas."""

import libsbml
import pandas as pd


def document(species, reactions, parameters, compartments=None):
    """`species` has each one's compartment and concentration, and `reactions` each one's sides and rate."""
    made = libsbml.SBMLDocument(3, 1)
    model = made.createModel()
    for name, size in (compartments or {"cell": 1.0}).items():
        _filled(model.createCompartment(), Id=name, Size=size, Constant=True)
    for name, (compartment, value) in species.items():
        one = _filled(model.createSpecies(), Id=name, Compartment=compartment, InitialConcentration=value)
        _filled(one, HasOnlySubstanceUnits=False, BoundaryCondition=False, Constant=False)
    for name, value in parameters.items():
        _filled(model.createParameter(), Id=name, Value=value, Constant=False)
    for name, (reactants, products, rate) in reactions.items():
        reaction = _filled(model.createReaction(), Id=name, Reversible=False, Fast=False)
        for side, create in ((reactants, reaction.createReactant), (products, reaction.createProduct)):
            for one, count in side.items():
                _filled(create(), Species=one, Stoichiometry=count, Constant=True)
        with_formula(reaction.createKineticLaw(), rate)
    return made


def _filled(element, **attributes):
    for name, value in attributes.items():
        getattr(element, f"set{name}")(value)
    return element


def with_formula(element, formula, **attributes):
    return _filled(element, Math=libsbml.parseL3Formula(formula), **attributes)


def written(made, folder):
    libsbml.writeSBMLToFile(made, str(folder / "model.xml"))
    return folder / "model.xml"


def problem(made, folder, **tables):
    """Write the tables `condition`, `measurement`, `observable` and `parameter`, and return the YAML file."""
    for kind, columns in tables.items():
        pd.DataFrame(columns).to_csv(folder / f"{kind}.tsv", sep="\t", index=False)
    files = "".join(f"  {kind}_files: [{kind}.tsv]\n" for kind in tables if kind != "parameter")
    model = written(made, folder).name
    text = f"format_version: 1\nparameter_file: parameter.tsv\nproblems:\n- sbml_files: [{model}]\n{files}"
    (folder / "problem.yaml").write_text(text)
    return folder / "problem.yaml"
