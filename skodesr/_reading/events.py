"""Event tables in the layout of NONMEM and rxode2, as plain columns of values, doses and their marks.

    EVID, MDV    blank the values that are no measurements       CENS        DV_censored
    ADDL, II     further rows of doses                           RATE, DUR   AMT_duration
    CMT, DVID    a column for each output, and for each          SS, II      AMT_interval
                 further compartment that takes doses

A reset, or a later dose in a steady state, begins a new run. What else changes a meaning is refused by name.
"""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.events import DOSING, FLAGS
from skodesr._data.inputs import dosing_columns
from skodesr._data.labels import label_text, name_key
from skodesr._data.limits import SUFFIX
from skodesr._data.trajectories import MOST_POINTS
from skodesr._reading.columns import Cells
from skodesr._reading.messages import warn
from skodesr._reading.splitting import Run

_DOSES = ("amt", "amount", "dose")
_CHANNELS = ("dvid", "cmt")


class Events(NamedTuple):
    """The columns that a table has of those, by their names in lower case. Blanks are 0."""

    names: dict[str, Hashable]
    columns: pd.DataFrame
    dose: Hashable | None
    channels: pd.DataFrame  # DVID and CMT as text

    @classmethod
    def of(cls, cells: Cells, labels: Sequence[Hashable]) -> "Events | None":
        """None unless it is an event table. Columns among the `labels` say nothing of events."""
        every = {name_key(name): name for name in cells.names}
        names = {key: name for key, name in every.items() if name not in labels}
        dose = next((key for key in _DOSES if key in names), None)
        if not (keys := [key for key in (*FLAGS, *DOSING) if key in names]) and not {"amt", "dv"} <= {*names}:
            return None
        certain = bool({*FLAGS, "amt"} & {*names})
        keys += ["limit"] * ({"cens", "limit"} <= {*names})
        numbers = {
            key: cells.numbers(names[key], strict=key in FLAGS) for key in (*keys, *filter(None, [dose]))
        }
        columns = pd.DataFrame(numbers).fillna(0.0).rename(columns={dose: "amt"})
        if "evid" in columns:
            dosed = ~columns["evid"].isin([0, 2, 3])
        else:
            dosed = columns["amt"] != 0 if dose else pd.Series(False, columns.index)
        # A rate or a duration that has values where nothing is given is an ordinary column.
        ordinary = [
            k
            for k in keys
            if k in DOSING and columns[k][~dosed].any() and not (certain and k in ("ii", "ss"))
        ]
        keys = [key for key in keys if key not in ordinary]
        if not certain and (not keys or dosed.mean() > 0.5):
            return None
        found = {key: names[key] for key in (*keys, *_CHANNELS, "dv") if key in names}
        channels = pd.DataFrame(
            {key: _channel(cells.labels([every[key]]).iloc[:, 0]) for key in _CHANNELS if key in every},
            columns.index,
        )
        return cls(found, columns.drop(columns=ordinary).assign(dosed=dosed), names.get(dose or ""), channels)

    def flags(self) -> list[Hashable]:
        """The columns that are no states."""
        return [name for key, name in self.names.items() if key != "dv"]

    def column(self, key: str) -> pd.Series:
        return self.columns[key] if key in self.columns else pd.Series(0.0, self.columns.index)

    def _refuse(self, key: str, rows: pd.Series, meaning: str, remedy: str) -> None:
        if rows.any():
            line = rows.idxmax()
            raise ValueError(
                f"line {line}: {self.names[key]} = {self.columns[key][line]:g} {meaning}. {remedy}"
            )

    @property
    def compartments(self) -> list[str]:
        """Those that take doses, in order. The first keeps the column of amounts."""
        given = self.channels["cmt"][self.columns["dosed"]] if "cmt" in self.channels else ()
        return sorted(set(given) - {""}, key=lambda label: (len(label) * label.isdigit(), label))

    def restarts(self, runs: pd.Series) -> pd.Series:
        """For each row, how often its run has begun anew."""
        anew = self.column("evid").isin([3, 4]) | (self.columns["dosed"] & (self.column("ss") != 0))
        return (anew & runs.duplicated()).groupby(runs).cumsum()

    def applied(
        self, table: pd.DataFrame, runs: pd.Series, value: Hashable | None, long: bool
    ) -> pd.DataFrame:
        """The typed `table`, with time first, and blanks for what is no measurement or no dose."""
        evid, dosed = self.column("evid"), self.columns["dosed"]
        unmeasured = (evid != 0) | (self.column("mdv") != 0)
        if "evid" not in self.names and "mdv" not in self.names and self.names.get("dv") in table:
            unmeasured = dosed & (table[self.names["dv"]] == 0)
        values = self._values(table, runs, unmeasured, value)
        table = table.assign(**{str(name): table[name].mask(unmeasured) for name in values})
        measured = table[values].notna().any(axis=1) if values else ~dosed
        bolus = (evid % 100 == 1) & (evid < 10_000)  # rxode2 counts compartments so
        self._refuse(
            "evid", ~evid.isin(range(5)) & ~bolus, "is no dose, reset or measurement", "Write it as 0 to 4."
        )
        self._refuse(
            "evid",
            dosed & (evid != evid[dosed].min()) & (evid > 100),
            "names another compartment",
            "Write that as CMT.",
        )
        table = self._with_limits(table, values, measured)
        table = table if long else self._by_output(table, values, measured)
        if self.dose in table or self.dose is None:
            table = self._with_dosing(table)
        return table

    def _values(
        self, table: pd.DataFrame, runs: pd.Series, unmeasured: pd.Series, value: Hashable | None
    ) -> list[Hashable]:
        """The columns that the flags speak of. Doses and covariates count on every row."""
        if (value := self.names.get("dv") if value is None else value) in table:
            return [value]
        apart = [self.dose, *self.flags(), *(f"{name}{SUFFIX}" for name in table)]
        others = table.iloc[:, 1:].drop(columns=apart, errors="ignore")
        moving = [
            name
            for name, column in others.select_dtypes("number").items()
            if column[~unmeasured].fillna(0).any() and column.groupby(runs).nunique().max() > 1
        ]
        doubtful = [name for name in moving if table[name][unmeasured].fillna(0).any()]
        if len(moving) > 1 and doubtful:
            line = table[doubtful[0]][unmeasured].fillna(0).ne(0).idxmax()
            raise ValueError(
                f"line {line} is marked as no measurement by {self.names.get('evid', self.names.get('mdv'))}, "
                f"which could speak of any of the columns {moving}. Name the measured one with value=."
            )
        return moving

    def _with_limits(self, table: pd.DataFrame, values: list[Hashable], measured: pd.Series) -> pd.DataFrame:
        sides = self.column("cens") * measured
        self._refuse(
            "cens", ~sides.isin([-1, 0, 1]), "is no side of a limit", "Write 1 for below, and -1 for above."
        )
        second = (sides != 0) & self.column("limit").abs().between(0, np.inf, inclusive="neither")
        self._refuse(
            "limit", second, "bounds a value on both sides, which cannot be fitted", "Empty that cell."
        )
        self._refuse(
            "cens",
            (sides != 0) & (len(values) > 1),
            f"could speak of any of {values}",
            "Name one with value=.",
        )
        if not sides.any() or not values:
            return table
        marks = f"{values[0]}{SUFFIX}"
        return table.assign(**{marks: sides.where(sides != 0, table.get(marks, 0.0))})

    def _by_output(self, table: pd.DataFrame, values: list[Hashable], measured: pd.Series) -> pd.DataFrame:
        """With DV_1, DV_2, ... in the place of DV, if its values are of several kinds."""
        keys = (key for key in _CHANNELS if key in self.names and self.names[key] not in table)
        for key in (key for key in keys if self.channels[key][measured].replace("", None).nunique() > 1):
            kinds = self.channels[key]
            if (blank := measured & (kinds == "")).any() or len(values) != 1:
                raise ValueError(
                    f"line {(blank if blank.any() else measured).idxmax()}: the values have several {self.names[key]}, "
                    "so each needs one. Write them in one column, and name that with value=."
                )
            for kind in kinds[measured].unique():
                for suffix in (suffix for suffix in ("", SUFFIX) if f"{values[0]}{suffix}" in table):
                    own = table[f"{values[0]}{suffix}"].where(measured & (kinds == kind))
                    table = _with_column(table, f"{values[0]}_{kind}{suffix}", own)
            return table.drop(columns=[values[0], f"{values[0]}{SUFFIX}"], errors="ignore")
        return table

    def _with_dosing(self, table: pd.DataFrame) -> pd.DataFrame:
        dosed, amounts, intervals = self.columns["dosed"], self.column("amt"), self.column("ii")
        timed, durations = table.iloc[:, 0].dtype.kind in "iuf", 0.0 * amounts
        for key in ("rate", "dur", "duration", "tinf"):
            given = self.column(key) * dosed
            self._refuse(key, given < 0, "leaves the infusion's length to the model", "Give its value.")
            self._refuse(
                key,
                (given > 0) & ~((amounts > 0) & timed),
                "needs an amount, and times that are numbers",
                "Give both.",
            )
            own = (amounts / given if key == "rate" else given).where(given > 0, 0.0)
            self._refuse(
                key,
                (own * durations > 0) & ((own / durations - 1).abs() > 0.01),
                "contradicts the rate",
                "Leave out one.",
            )
            durations = durations.where(durations > 0, own)
        steady, repeatable = self.column("ss") * dosed, (intervals > 0) & (amounts != 0) & timed
        self._refuse(
            "ss", ~steady.isin([0, 1]), "adds a steady state to another", "Write out those doses with ADDL."
        )
        lacking = "without an amount, or an interval II in the unit of time"
        self._refuse("ss", (steady == 1) & ~repeatable, f"asks for a steady state {lacking}", "Give both.")
        self._refuse(
            "ss",
            (steady == 1) & (durations > intervals),
            "has infusions that overlap",
            "Write them out with ADDL.",
        )
        further = self.column("addl")
        counted = (further % 1 == 0) & (further > 0) & (further.sum() <= MOST_POINTS)
        self._refuse(
            "addl",
            (further != 0) & ~(counted & repeatable),
            f"repeats a dose without a count, or {lacking}",
            "Write a row for each dose.",
        )
        if self.dose is None:
            return table
        if name_key(self.dose) == "amt" and dosed.any():
            table = table.assign(**{str(self.dose): table[self.dose].mask(~dosed & (table[self.dose] != 0))})
        for name, rows in self._dose_columns().items():
            if name != self.dose:
                table = _with_column(table, str(name), table[self.dose].where(rows))
                table[self.dose] = table[self.dose].mask(rows)
            for column, own in zip(dosing_columns(str(name)), (durations, steady * intervals), strict=True):
                table = _with_column(table, column, own.where(rows & (own > 0))) if own[rows].any() else table
        if len(columns := list(self._dose_columns())) > 1:
            warn(
                f"the doses go into the compartments {self.compartments}, so they stand in the columns {columns}."
            )
        return table

    def _dose_columns(self) -> dict[Hashable, pd.Series]:
        """With the rows of each. A dose without a compartment goes into the first."""
        dosed = self.columns["dosed"]
        further: dict[Hashable, pd.Series] = {
            f"{self.dose}_{kind}": dosed & (self.channels["cmt"] == kind) for kind in self.compartments[1:]
        }
        return {self.dose: dosed & ~np.any([dosed & False, *further.values()], axis=0), **further}

    def with_further_doses(self, run: Run) -> Run:
        """A row for each dose that ADDL asks for, with the line -1. A measurement at its time comes before it."""
        frame, lines, _ = run
        counts = self.column("addl").loc[lines].to_numpy().astype(int)
        if not counts.any() or self.dose not in frame:
            return run
        rows = np.repeat(np.arange(len(frame)), counts)
        turns = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts) + 1
        times = frame.index.to_numpy(float)[rows] + turns * self.column("ii").loc[lines].to_numpy()[rows]
        # Rounded, so that 3 times 0.1 is the 0.3 of a measurement.
        index = pd.Index([float(f"{time:.12g}") for time in times], name=frame.index.name)
        repeated = [
            c for name in self._dose_columns() for c in (name, dosing_columns(str(name))[0]) if c in frame
        ]
        if self.names["addl"] in frame:
            frame = frame.assign(**{str(self.names["addl"]): 0.0})
        whole = pd.concat([frame, frame[repeated].iloc[rows].set_axis(index)])
        order = np.argsort(whole.index.to_numpy(), kind="stable")
        return Run(whole.iloc[order], np.append(lines, np.full(len(rows), -1))[order], run.label)


def in_occasions(run: Run, restarts: pd.Series) -> list[Run]:
    """A later one is labelled by the run and its number, as in "7 (2)". One with a reset alone is none."""
    numbers: Array = restarts.loc[run.lines].to_numpy()
    if not numbers.any():
        return [run]
    label = "" if run.label is None else label_text(run.label)
    parts = [numbers == number for number in np.unique(numbers)]
    parts = [rows for rows in parts if run.frame.index[rows].nunique() > 1] or parts
    return [
        Run(run.frame[rows], run.lines[rows], f"{label} ({k})".strip() if k > 1 else run.label)
        for k, rows in enumerate(parts, 1)
    ]


def _channel(labels: pd.Series) -> pd.Series:
    def text(label: Any) -> str:
        return "" if pd.isna(label) or label == "." else label_text(label).removesuffix(".0")

    return labels.astype(object).map(text)


def _with_column(table: pd.DataFrame, name: str, values: pd.Series) -> pd.DataFrame:
    if name in table:
        raise ValueError(f"its events need a column {name!r}, and it has one already. Rename that.")
    return table.assign(**{name: values})
