"""Event tables in the layout of NONMEM and rxode2. A column that changes what a dose or a value means is honoured,
or refused by name.

Honoured are `EVID` 0 to 2, `MDV`, and `ADDL` with `II`. Steady states, infusions, resets and censoring are refused.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from skodesr._compiled import Array
from skodesr._data.events import DOSING, FLAGS
from skodesr._data.labels import name_key
from skodesr._data.trajectories import MOST_POINTS
from skodesr._reading.columns import Cells

_DOSES = ("amt", "amount", "dose")
_CHANNELS = ("dvid", "cmt")
_BRIEF = 0.02  # of the time to the next measurement: an infusion that ends so soon acts as a bolus


class Events(NamedTuple):
    """The columns that a table has of those, by their names in lower case. Blanks are 0."""

    names: dict[str, Hashable]
    columns: pd.DataFrame
    dose: Hashable | None

    @classmethod
    def of(cls, cells: Cells, labels: Sequence[Hashable]) -> "Events | None":
        """None unless it is an event table. Columns among the `labels` say nothing of events."""
        names = {name_key(name): name for name in cells.names if name not in labels}
        dose = next((key for key in _DOSES if key in names), None)
        if not (keys := [key for key in (*FLAGS, *DOSING) if key in names]) and not {"amt", "dv"} <= {*names}:
            return None
        certain = bool({*FLAGS, "amt"} & {*names})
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
        return cls(found, columns.drop(columns=ordinary).assign(dosed=dosed), names.get(dose or ""))

    def flags(self) -> list[Hashable]:
        """The columns that are no states."""
        return [name for key, name in self.names.items() if key != "dv"]

    def column(self, key: str) -> pd.Series:
        return self.columns[key] if key in self.columns else pd.Series(0.0, self.columns.index)

    def _refuse(self, key: str, rows: pd.Series, meaning: str, remedy: str) -> None:
        if rows.any():
            line = rows.idxmax()
            raise ValueError(
                f"line {line}: {self.names[key]} = {self.columns[key][line]:g} {meaning}, which cannot be fitted "
                f"yet. {remedy}"
            )

    def applied(
        self, cells: Cells, table: pd.DataFrame, runs: pd.Series, value: Hashable | None, long: bool
    ) -> pd.DataFrame:
        """The typed `table`, with time first, and blanks for what is no measurement or no dose."""
        times, evid = table.iloc[:, 0], self.column("evid")
        dosed = self.columns["dosed"]
        unmeasured = (evid != 0) | (self.column("mdv") != 0)
        if "evid" not in self.names and "mdv" not in self.names and self.names.get("dv") in table:
            unmeasured = dosed & (table[self.names["dv"]] == 0)
        values = self._values(table, runs, unmeasured, value)
        table = table.assign(**{str(name): table[name].mask(unmeasured) for name in values})
        measured = table[values].notna().any(axis=1) if values else ~dosed

        bolus = evid.isin([0, 1, 2]) | ((evid % 100 == 1) & (evid < 10_000))  # rxode2 counts compartments so
        reset = evid.isin([3, 4]) & ~runs.duplicated()  # which changes nothing at a run's start
        self._refuse(
            "evid",
            ~bolus & ~reset,
            "is no plain dose or measurement",
            "Make what follows a reset a run of its own.",
        )
        self._refuse(
            "ss",
            dosed & (self.column("ss") != 0),
            "asks for a steady state",
            "Write out the earlier doses, as with ADDL and II.",
        )
        self._refuse(
            "cens",
            measured & (self.column("cens") != 0),
            "marks a value as beyond a limit",
            "To leave such values out, empty them.",
        )
        if self.dose in table or self.dose is None:
            self._refuse_infusions(times, runs, measured)
        self._refuse(
            "addl",
            (self.column("addl") != 0) & ~self._can_repeat(times),
            "repeats a dose without a count, an amount, or an interval II in the unit of time",
            "Write a row for each dose.",
        )
        if not long:
            self._refuse_mixed(cells, measured, "values", _CHANNELS, table)
            self._refuse_mixed(cells, dosed & (self.dose in table), "doses", ("cmt",), table)
        if name_key(self.dose) == "amt" and self.dose in table and dosed.any():
            table[self.dose] = table[self.dose].mask(~dosed & (table[self.dose] != 0))
        return table

    def _values(
        self, table: pd.DataFrame, runs: pd.Series, unmeasured: pd.Series, value: Hashable | None
    ) -> list[Hashable]:
        """The columns that the flags speak of. Doses and covariates count on every row."""
        if (value := self.names.get("dv") if value is None else value) in table:
            return [value]
        others = table.iloc[:, 1:].drop(columns=[self.dose, *self.flags()], errors="ignore")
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

    def _refuse_infusions(self, times: pd.Series, runs: pd.Series, measured: pd.Series) -> None:
        wait = np.zeros(len(times))
        if times.dtype.kind in "iuf":
            wait = (times.where(measured).groupby(runs).bfill() - times).fillna(np.inf)
        for key in ("rate", "dur", "duration", "tinf"):
            given = self.column(key)
            length = self.column("amt") / given if key == "rate" else given
            brief = (length > 0) & (length <= _BRIEF * wait)
            self._refuse(
                key,
                self.columns["dosed"] & (given != 0) & ~brief,
                "makes the dose an infusion",
                "Write its rate as a column of its own, which is 0 from its end on, and pass that as a 'hold' input.",
            )

    def _can_repeat(self, times: pd.Series) -> pd.Series:
        further = self.column("addl")
        counted = (further % 1 == 0) & (further > 0) & (further.sum() <= MOST_POINTS)
        return counted & (self.column("ii") > 0) & (self.column("amt") != 0) & (times.dtype.kind in "iuf")

    def _refuse_mixed(
        self, cells: Cells, rows: pd.Series, what: str, keys: Sequence[str], table: pd.DataFrame
    ) -> None:
        """One column cannot hold the values of several outputs, or the doses of several compartments."""
        for name in (self.names[key] for key in keys if key in self.names and self.names[key] not in table):
            channels = cells.labels([name]).iloc[:, 0][rows]
            channels = channels[channels.notna() & ~channels.isin(["", "."])]
            if channels.nunique() > 1:
                raise ValueError(
                    f"line {channels.ne(channels.iloc[0]).idxmax()}: the {what} have several {name}. Choose one "
                    "with where=, or give each a column of its own, as variable= does for values."
                )

    def with_further_doses(self, run: pd.DataFrame, lines: Array) -> tuple[pd.DataFrame, Array]:
        """A row for each dose that ADDL asks for, with the line -1. A measurement at its time comes before it."""
        counts = self.column("addl").loc[lines].to_numpy().astype(int)
        if not counts.any() or self.dose not in run:
            return run, lines
        rows = np.repeat(np.arange(len(run)), counts)
        turns = np.arange(len(rows)) - np.repeat(np.cumsum(counts) - counts, counts) + 1
        times = run.index.to_numpy(float)[rows] + turns * self.column("ii").loc[lines].to_numpy()[rows]
        # Rounded, so that 3 times 0.1 is the 0.3 of a measurement.
        index = pd.Index([float(f"{time:.12g}") for time in times], name=run.index.name)
        further = pd.DataFrame({self.dose: run[self.dose].to_numpy()[rows]}, index)
        if self.names["addl"] in run:
            run = run.assign(**{str(self.names["addl"]): 0.0})
        whole = pd.concat([run, further])
        order = np.argsort(whole.index.to_numpy(), kind="stable")
        return whole.iloc[order], np.append(lines, np.full(len(rows), -1))[order]
