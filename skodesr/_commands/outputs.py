"""What the commands write."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from skodesr._data.files import write_atomically

_HARMLESS = re.compile(r"[-+][0-9.,]*([eE][-+]?[0-9]+)?")  # a signed number, or a dash for a blank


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
    """As UTF-8, also to standard output, whose own encoding may lack a label's characters."""
    if path:
        write_atomically(path, text.encode())
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()
    else:
        sys.stdout.write(text)


def spreadsheet_safe(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    runs = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if runs and not _HARMLESS.fullmatch(cell) else cell


def write_table(path: Path | None, table: pd.DataFrame) -> None:
    table = table.apply(
        lambda column: column if column.dtype.kind in "iufb" else column.map(spreadsheet_safe)
    )
    write(path, table.rename(columns=spreadsheet_safe).to_csv(index=False, lineterminator="\n"))


def free_name(name: str, table: pd.DataFrame) -> str:
    """For a new column, with underscores if the table has that name."""
    return free_name(f"{name}_", table) if name in table else name
