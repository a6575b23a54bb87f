"""The event columns of a table, as numbers and labels."""

import re
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import pandas as pd

from skodesr._data.events import AMOUNTS, DOSING, event_key
from skodesr._reading.columns import Cells
from skodesr._reading.events.header import OUTPUTS, ROUTES, cell_texts, event_columns, is_event_table
from skodesr._reading.messages import first_of, warn

_CODES = ("evid", "mdv", "addl", "cens")
# What these columns do depends on the user's own model, so they are never applied.
_CUSTOMARY = ("blq", "bql", "bloq", "excl", "exclude", "cont", "l2")


class Events(NamedTuple):
    """All of its series are indexed by line. Columns go by NONMEM's names in lower case, and the doses by "amt"."""

    names: dict[str, Hashable]  # as the table spells them
    numbers: pd.DataFrame  # in which a blank is 0
    labels: pd.DataFrame  # as text, in which a blank is ""
    runs: pd.Series  # the number of each row's run
    dosed: pd.Series
    certain: bool  # or else only a rate or a duration beside the doses suggests an event table
    ordinary: list[Hashable]  # columns that are named as if they described the doses, and do not

    @classmethod
    def of(
        cls, cells: Cells, runs: pd.Series, labelling: Collection[Hashable], value: Hashable | None
    ) -> "Events | None":
        """None unless it is an event table. The `labelling` columns and the `value` hold no codes or doses."""
        free = [name for name in cells.names if name not in labelling]
        certain = is_event_table(free)
        found = {key: name for key, name in event_columns(free).items() if name != value or key == "dv"}
        if not certain and not any(key in found for key in DOSING):
            return None
        names = {key: found[key] for key in (*_CODES, "dv") if key in found}
        if "cens" in found and "limit" in found:
            names["limit"] = found["limit"]
        numbers = pd.DataFrame(index=cells.frame.index)
        for key in (key for key in names if key != "dv"):
            numbers[key] = cells.numbers(names[key], strict=True)
        if (dose := _dose_column(cells, found, runs)) is not None:
            names["amt"] = dose
            numbers["amt"] = cells.numbers(dose, strict=False)

        dosed = _dose_rows(numbers)
        if not certain and not 0 < dosed.mean() <= 0.5:
            return None
        if set(found) <= {"amt", "id"} and value is None and dosed.mean() > 0.5:
            return None  # that amount was measured
        ordinary = []
        for key in (key for key in DOSING if key in found):
            if (column := _dosing(cells, key, found[key], dosed, certain)) is None:
                ordinary.append(found[key])
            else:
                names[key] = found[key]
                numbers[key] = column

        every = event_columns(cells.names)
        keys = [key for key in dict.fromkeys((*OUTPUTS, *ROUTES, "id", "occ")) if key in every]
        labels = pd.DataFrame({key: cell_texts(cells.frame[every[key]]) for key in keys}, numbers.index)
        if "adm" in labels and not _repeats(labels["adm"], dosed, ["", "0", "1"]):
            labels = labels.drop(columns="adm")
        names |= {key: every[key] for key in labels}
        return cls(names, numbers.fillna(0.0), labels, runs, dosed, certain, ordinary)

    @property
    def dose(self) -> Hashable | None:
        return self.names.get("amt")

    @property
    def spent(self) -> list[Hashable]:
        """The columns that say nothing more once they have been applied."""
        return [name for key, name in self.names.items() if key not in ("dv", "amt", "id", "occ")]

    def column(self, key: str) -> pd.Series:
        if key in self.numbers:
            return self.numbers[key]
        return pd.Series(0.0, self.numbers.index)

    def cell(self, key: str, rows: pd.Series) -> str:
        """Such as "line 3: SS = 2", for the first of the `rows`."""
        line = rows.idxmax()
        shown = f"{self.numbers[key][line]:g}" if key in self.numbers else self.labels[key][line] or "."
        return f"line {line}: {self.names[key]} = {shown}"

    def refuse(self, key: str, rows: pd.Series, meaning: str, remedy: str) -> None:
        if rows.any():
            raise ValueError(f"{self.cell(key, rows)} {meaning}. {remedy}")

    def report(self, key: str, rows: pd.Series, meaning: str, remedy: str) -> None:
        if rows.any():
            warn(f"{self.cell(key, rows)} {meaning}{first_of(rows)}. {remedy}")

    def check_codes(self) -> None:
        """Refuse the events that change a state in another way than a dose or a reset does."""
        evid = self.column("evid")
        known = evid.isin(range(5)) | (classic_compartments(evid) > 0)
        self.refuse("evid", ~known, "is no dose, reset or measurement", "Write it as 0 to 4.")
        if "cmt" in self.labels:
            self.refuse(
                "cmt",
                self.labels["cmt"].str.startswith("-") & (evid != 3),
                "empties a compartment, which cannot be fitted",
                "Leave out that compartment's rows with where=, or sum its amounts and delete the rows that empty it.",
            )

    def report_unapplied(self, cells: Cells, read: Collection[Hashable], asked: Collection[Hashable]) -> None:
        """Name the columns that may change what a row means, and were not applied.

        `read` are those that the runs keep, and `asked` those that the caller has named.
        """
        for name in self.ordinary:
            if name not in asked and (self.certain or name not in read):
                warn(
                    f"the column {name!r} does not just hold one number for each dose, so it was not applied to "
                    "the doses. If it describes them, empty it on all other rows. Otherwise rename it."
                )
        settled = {*read, *cells.filtered, *self.ordinary, *self.names.values()}
        for name in (name for name in cells.names if name not in settled):
            without_unit = event_key(re.sub(r"[(\[].*", "", str(name)))
            telling = without_unit in (*_CUSTOMARY, *_CODES, *DOSING)
            if telling and not cell_texts(cells.frame[name]).isin(["", "0"]).all():
                warn(
                    f"the column {name!r} was left out, and what it says of the rows was not applied. Give it the "
                    "bare name of an event column, such as CENS, MDV or RATE, or choose the rows with where=."
                )


def classic_compartments(evid: pd.Series) -> pd.Series:
    """rxode2 may write a bolus into the compartment n as EVID = 100 n + 1. Other rows get 0."""
    bolus = (evid % 100 == 1) & evid.between(101, 9901)
    return (evid // 100).where(bolus, 0.0)


def channels(labels: pd.DataFrame) -> pd.Series:
    """One label for each row, from as few of those columns as tell all the rows apart that they do."""
    joined = pd.Series("", labels.index, object)
    for _, column in labels.items():
        finer = (joined + "_" + column).str.strip("_")
        if finer.nunique() > max(joined.nunique(), 1):
            joined = finer
    if (joined == "").all():
        return next((column for _, column in labels.items() if (column != "").any()), joined)
    return joined


def with_column(table: pd.DataFrame, name: str, values: pd.Series) -> pd.DataFrame:
    if name in table:
        raise ValueError(f"its events need a column {name!r}, and it has one already. Rename that.")
    return table.assign(**{name: values})


def _dose_column(cells: Cells, found: dict[str, Hashable], runs: pd.Series) -> Hashable | None:
    """Unless EVID tells when it was given, a DOSE that stands on every row only describes its run."""
    key = next((key for key in AMOUNTS if key in found), None)
    if key == "dose" and "evid" not in found:
        values = cells.numbers(found[key], strict=False).fillna(0.0)
        if values.groupby(runs).nunique().max() == 1:
            return None
    return None if key is None else found[key]


def _dose_rows(numbers: pd.DataFrame) -> pd.Series:
    if "evid" in numbers:
        return ~numbers["evid"].fillna(0.0).isin([0, 2, 3])
    if "amt" in numbers:
        return numbers["amt"].fillna(0.0) != 0
    return pd.Series(False, numbers.index)


def _dosing(cells: Cells, key: str, name: Hashable, dosed: pd.Series, certain: bool) -> pd.Series | None:
    """A column as numbers, if it describes the doses.

    Then it is empty on other rows. In a certain event table it may also repeat a dose's value there.
    """
    texts = cell_texts(cells.frame[name])
    if certain and key in ("ii", "ss", "tinf"):
        return cells.numbers(name, strict=True)
    column = cells.numbers(name, strict=False).fillna(0.0)
    if not column.any() and not texts.isin(["", "0"]).all():  # it holds text or durations
        only_at_doses = texts[~dosed].isin(["", "0"]).all()
        return cells.numbers(name, strict=True) if only_at_doses else None
    if not column[~dosed].any() or (certain and _repeats(column, dosed, [0.0])):
        return column
    return None


def _repeats(column: pd.Series, dosed: pd.Series, blanks: Sequence[object]) -> bool:
    """Whether the rows without a dose hold only what some dose has, or one of the `blanks`."""
    return bool(column[~dosed].isin([*column[dosed].unique(), *blanks]).all())
