"""Results as tables of rates, with confidence intervals."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import gmean, norm

from benchmarks.measured import WORST
from skodesr._commands.outputs import spreadsheet_safe
from skodesr._data.files import write_atomically

MEASURED = ("curves", "courses")
RATES = {
    "systems": ["generalization", "reconstruction", "form", "symbolic"],
    "tables": ["solved", "accurate", "form", "symbolic"],
    "experiments": ["forecast"],
    "contests": ["plain"],
    **{task: ["as_good", "not_wild"] for task in MEASURED},
}
SETTINGS = {
    "systems": ["suite", "noise", "runs", "drop", "points"],
    "tables": ["suite", "noise", "rows"],
    "experiments": ["suite", "noise", "points"],
    "contests": ["suite"],
    **{task: ["suite"] for task in MEASURED},
}
# These figures stand beside the rates, each with so many digits. By default that is the size.
_FIGURES = {"contests": {"r2": 3, "size": 0}, **{task: {"ratio": 2} for task in MEASURED}}


def wilson(share: float, n: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `n` problems."""
    weight = norm.ppf(0.975) ** 2 / n
    reach = np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    return (share + weight / 2 - reach) / (1 + weight), (share + weight / 2 + reach) / (1 + weight)


def summarise(results: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Rates in percent for one task. Seeds of one problem are not independent, so intervals count problems."""
    rows = []
    for values, group in results.groupby(list(by), sort=False):
        n = len(group.groupby(["suite", "problem"]))
        row = dict(zip(by, values, strict=True)) | {"problems": n}
        for rate in RATES[group["task"].iloc[0]]:
            share = group[rate].astype(float).mean()
            low, high = wilson(share, n)
            row |= {rate: 100 * share, f"{rate}_low": 100 * low, f"{rate}_high": 100 * high}
        medians = group.reindex(columns=["size", "seconds"]).median().to_dict()
        if group["task"].iloc[0] in MEASURED:
            row["ratio"] = gmean(group.reindex(columns=["ratio"])["ratio"].fillna(WORST))
        if group["task"].iloc[0] == "contests":
            row["r2"] = group["r2"].mean()
        rows.append(row | medians | {"failed": int((group["status"] != "ok").sum())})
    return pd.DataFrame(rows)


def markdown(results: pd.DataFrame) -> str:
    """One table for each suite and setting."""
    blocks = []
    for task, rows in results.groupby("task", sort=False):
        rates, settings = RATES[task], SETTINGS[task]
        figures = _FIGURES.get(task, {"size": 0}) | {"seconds": 2}
        for values, table in summarise(rows, [*settings, "method"]).groupby(settings, sort=False):
            named = zip(settings[1:], values[1:], strict=True)
            title = [values[0], *(f"{name} {v:g}" for name, v in named if v or name != "points")]
            cells = [["method", "problems", *rates, *figures, "failed"]]
            for row in table.to_dict("records"):
                shares = [f"{row[r]:.0f} ({abs(row[r + '_low']):.0f}–{row[r + '_high']:.0f})" for r in rates]
                medians = [f"{row[figure]:.{digits}f}" for figure, digits in figures.items()]
                cells.append([row["method"], str(row["problems"]), *shares, *medians, str(row["failed"])])
            blocks.append(f"{', '.join(title)}\n\n{aligned(cells)}")
            if task == "contests":
                blocks.append(_quoted(rows[rows["suite"] == values[0]]))
    return "\n\n".join(blocks)


def _quoted(results: pd.DataFrame) -> str:
    """Return a line with the mean of each peer's published R² on the problems of those results."""
    means = pd.DataFrame(list(results.drop_duplicates("problem")["quoted"])).mean()
    return "Published r2: " + (", ".join(f"{peer} {mean:.3f}" for peer, mean in means.items()) or "none")


def aligned(cells: list[list[str]]) -> str:
    """A Markdown table, whose first row is the header."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    write_atomically(path, table.map(spreadsheet_safe).to_csv(index=False).encode())
