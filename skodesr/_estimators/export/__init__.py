"""A fitted model as text that runs elsewhere."""

from skodesr._estimators.export.languages import LANGUAGES
from skodesr._estimators.export.programs import program
from skodesr._estimators.export.sbml import sbml
from skodesr._estimators.export.spreadsheet import spreadsheet
from skodesr._estimators.export.subjects import Subject

FORMATS = (*LANGUAGES, "excel", "sbml")


def exported(subject: Subject, format: str) -> str:
    if not isinstance(format, str) or (format := format.lower()) not in FORMATS:
        raise ValueError(f"format must be one of {list(FORMATS)}, not {format!r}.")
    if format in LANGUAGES:
        return program(subject, format)
    return sbml(subject) if format == "sbml" else spreadsheet(subject)
