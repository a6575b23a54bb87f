"""`python docs/standard_models.py` writes standard-models.md from the catalogue."""

from pathlib import Path

import skodesr
from skodesr._model.catalogue.entries import entries

_KINDS = {
    "curve": ("Curves", "`x` is a column of the table, and `z` a second one."),
    "system": ("Systems", "`u` is an input or a dose. A state that was not measured is hidden, or left out."),
    "family": (
        "Families",
        "A member has some of the parts, for any choice of columns or states `x`, `z` and `w`.",
    ),
}


_RULES = """\
## What the constants mean

- **Order.** Where constants can change places without changing the fit, they come in the order that the notes give:
  `alpha` is the faster rate. Your own bounds overrule that, and so do first guesses for the ranked constants. The
  summary says when a fit is not in that order.
- **Columns** that can change places, as in `ping_pong` or `competition`, are taken in the order of yours.
- **Bounds.** Rates, sizes and capacities are positive, and fractions lie between 0 and 1. Bounds in `constants` replace
  those. A first guess within them leaves them in force.
- **Scale.** Some formulas need kelvin, Celsius or a certain logarithm. If a column's name shows another scale, as
  `T (°C)` or `lnN` do, `known` and `guesses` refuse it, and a search leaves the model out. A temperature whose name
  shows no scale counts as kelvin if all its values are above 150, and otherwise as Celsius.
- **Periods.** On evenly spaced rows a wave fits as well as its faster aliases. You get the one with at least two rows
  a cycle, unless your bounds or first guesses ask for another.
- **On request** marks other spellings and special models. A search tries them only if `standard` names them. A few
  also join a search when a column's name states their scale, as `log10N` or `T (°C)` do."""

_FIELDS = """\
## Fields

A [field](api.md#fields) holds the models that name it below, and those that are *general*. Within it, a model is a
staple, a usual one or a special one. Those ranks are model-labelled, from memory of these books and programs.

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
            "In its fields, or on request." if any(entry.weights.by_field.values()) else "On request."
        )
    return " ".join(notes)


def page() -> str:
    models = skodesr.standard_models()
    lines = [
        "# Standard models",
        "",
        "The [API](api.md#standard-models) says how to use them. `standard_models.py` writes this page.",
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
