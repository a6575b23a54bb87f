"""`python docs/standard_models.py` writes standard-models.md from the catalogue."""

from pathlib import Path

import skodesr
from skodesr._model.catalogue.entries import entries

_INTRODUCTION = """\
# The catalogue of standard models

This page lists every standard model that skodesr knows, with its formula and its source. The
[user guide](guide/standard-models.md) says how to use them. In Python, `skodesr.standard_models()` returns the list.

<!-- docs/standard_models.py writes this page from the catalogue. Edit that script, and not this file. -->"""

_KINDS = {
    "curve": ("Curves", "In a curve, `x` is a column of the table, and `z` is a second column."),
    "system": (
        "Systems",
        "In a system, `u` is an input or a dose. A state that you did not measure is hidden, or is left out.",
    ),
    "family": (
        "Families",
        "A family has optional parts, from which the fit chooses. `x`, `z` and `w` may be any columns or states.",
    ),
}


_RULES = """\
## What the constants mean

- **Order of constants.** In some models, two constants can be exchanged without changing the fit. They are then
  reported in the order that the notes give, so that `alpha`, for example, is the faster rate. Your own bounds overrule
  that order, and so do your first guesses for those constants. The summary says if a fit is not in the usual order.
- **Order of columns.** Where two columns can be exchanged, as in `ping_pong` or `competition`, they are taken in the
  order that they have in your data.
- **Bounds.** Rates, sizes and capacities are positive, and fractions lie between 0 and 1. Bounds that you give in
  `constants` replace these default bounds. A first guess within the default bounds leaves them in force.
- **Scales.** Some formulas need a temperature in kelvin or in Celsius, or a logarithm to a certain base. The name of a
  column may show that it has another scale, as `T (°C)` and `lnN` can. The model is then refused in `known` and
  `guesses`, and is left out of a search. A temperature whose name shows no scale is taken to be in kelvin if all its
  values are above 150, and in Celsius otherwise.
- **Periods.** On evenly spaced rows, a wave fits exactly as well as its faster aliases. The fit reports the wave with
  at least two rows in each cycle, unless your bounds or first guesses ask for another.
- **On request.** This note marks special models, and other ways of writing a listed model. A search tries them only if
  `standard` names them. A few of them also join a search if the name of a column states the scale that they need, as
  `log10N` and `T (°C)` do."""

_FIELDS = """\
## Fields

A field includes the models that name it in the tables below, and all models that are marked *general*. Within a field,
each model is ranked as a staple, a usual model or a special one, which sets its [prior weight](method.md#the-prior).
These ranks are model-labelled: a language model assigned them from its memory of the following books and programs.

| Field | Sources |
|---|---|
| `pharmacology` | Gibaldi and Perrier 1982; Gabrielsson and Weiner 2016; Prism, drc and nlmixr2 |
| `biochemistry` | Cornish-Bowden 2012; Prism |
| `chemistry` | Levenspiel 1999; FOCUS 2006; mkin and pyGAPS |
| `microbiology` | nlsMicrobio and growthrates |
| `biology` | Ratkowsky 1983; Pinheiro and Bates 2000, with R's self-starting models |
| `ecology` | Bolker 2008; rTPC |
| `agronomy` | Archontoulis and Miguez 2015; nlraa, drc and mkin |
| `epidemiology` | Keeling and Rohani 2008 |
| `physics` | Ogata 2010; lmfit |"""


def _notes(name: str) -> str:
    entry = entries().get(name)
    if entry is None:
        return ""
    notes = [f"`{variable}` is in {scale}." for variable, scale in entry.scales.items()]
    if entry.order:
        notes.append(f"`{entry.order}`.")
    if entry.note:
        notes.append(entry.note)
    if entry.when_named:
        notes.append("On request, or if a column's name states that scale.")
    elif not entry.weights.without_field:
        notes.append(
            "Tried in its fields, or on request." if any(entry.weights.by_field.values()) else "On request."
        )
    return " ".join(notes)


def page() -> str:
    models = skodesr.standard_models()
    lines = [
        _INTRODUCTION,
        "",
        _RULES,
        "",
        _FIELDS,
    ]
    for kind, (title, key) in _KINDS.items():
        lines += [
            "",
            f"## {title}",
            "",
            key,
            "",
            "| Name | Formula | Fields | Notes | Reference |",
            "|---|---|---|---|---|",
        ]
        lines += [
            f"| `{one.name}` | `{one.formula}` | {one.fields} | {_notes(one.name)} | {one.reference} |"
            for one in models[models["kind"] == kind].itertuples()
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("standard-models.md").write_text(page(), "utf-8")
