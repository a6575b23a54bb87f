"""`python docs/standard_models.py` writes standard-models.md from the catalogue."""

from pathlib import Path

import skodesr

_KINDS = {
    "curve": ("Curves", "`x` is a column of the table, and `z` a second one."),
    "system": ("Systems", "`u` is an input or a dose. A state that was not measured is hidden, or left out."),
    "family": (
        "Families",
        "A member has some of the parts, for any choice of columns or states `x`, `z` and `w`.",
    ),
}


def page() -> str:
    models = skodesr.standard_models()
    lines = [
        "# Standard models",
        "",
        "The [API](api.md#standard-models) says how to use them. `standard_models.py` writes this page.",
    ]
    for kind, (title, key) in _KINDS.items():
        lines += ["", f"## {title}", "", key, "", "| Name | Formula | Reference |", "|---|---|---|"]
        lines += [
            f"| `{one.name}` | `{one.formula}` | {one.reference} |"
            for one in models[models["kind"] == kind].itertuples()
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("standard-models.md").write_text(page(), "utf-8")
