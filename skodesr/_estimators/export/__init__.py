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
    try:
        return _written(subject, format)
    except ValueError as refusal:
        others = [other for other in FORMATS if _can_express(subject, other)]
        if not others:
            raise
        raise ValueError(f"{refusal} Export it in one of the formats {others}.") from None


def _can_express(subject: Subject, format: str) -> bool:
    try:
        _written(subject, format)
    except ValueError:
        return False
    return True


def _written(subject: Subject, format: str) -> str:
    if format == "excel":
        return spreadsheet(subject)
    if format == "sbml":
        return sbml(subject)
    return program(subject, format)
