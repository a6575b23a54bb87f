"""A fitted model as text that runs elsewhere."""

from skodesr._estimators.export.languages import LANGUAGES
from skodesr._estimators.export.programs import program
from skodesr._estimators.export.sbml import sbml
from skodesr._estimators.export.spreadsheet import spreadsheet
from skodesr._estimators.export.subjects import Subject

FORMATS = (*LANGUAGES, "excel", "sbml")


def exported(subject: Subject, format: str) -> str:
    """Return the model as text in one of the `FORMATS`, whose name may be in any letter case."""
    if isinstance(format, str):
        format = format.lower()
    if not isinstance(format, str) or format not in FORMATS:
        raise ValueError(f"format must be one of {list(FORMATS)}, not {format!r}.")
    if format == "excel":
        return spreadsheet(subject)
    if format == "sbml":
        return sbml(subject)
    return program(subject, format)
