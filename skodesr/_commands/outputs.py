"""What the commands write."""

import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from skodesr._data.cells import spreadsheet_safe
from skodesr._data.files import write_atomically


def check_outputs(outputs: Sequence[Path | None], sources: Sequence[Path]) -> None:
    """Before the fit, so that none is wasted."""
    taken = [source.resolve() for source in sources]
    for path in filter(None, outputs):
        if not path.parent.is_dir() or path.is_dir():
            raise ValueError(
                f"Cannot write {path}: {'it is a folder' if path.is_dir() else 'no such folder'}."
            )
        if path.resolve() in taken:
            raise ValueError(f"Writing {path} would replace another file of this command.")
        taken.append(path.resolve())


def write(path: Path | None, text: str) -> None:
    if path:
        write_atomically(path, text.encode())
    else:
        sys.stdout.write(text)


def write_table(path: Path | None, table: pd.DataFrame) -> None:
    table = table.apply(
        lambda column: column if column.dtype.kind in "iufb" else column.map(spreadsheet_safe)
    )
    write(path, table.rename(columns=spreadsheet_safe).to_csv(index=False, lineterminator="\n"))
