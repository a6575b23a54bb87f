"""All that the event columns say, applied to the columns that the caller reads."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import pandas as pd

from skodesr._reading.columns import Cells
from skodesr._reading.events.doses import Doses, with_doses
from skodesr._reading.events.header import OUTPUTS
from skodesr._reading.events.occasions import occasion_numbers, report_merged
from skodesr._reading.events.table import Events
from skodesr._reading.events.values import FlaggedValues, by_output, report_mixed, with_values
from skodesr._reading.splitting import measurements


class EventStudy(NamedTuple):
    table: pd.DataFrame
    occasions: pd.Series  # by line
    doses: Doses
    channels: dict[Hashable, str]  # for a column that kept its name, the compartment or output that it holds


def applied(
    events: Events,
    cells: Cells,
    table: pd.DataFrame,
    value: Hashable | None,
    labels: Collection[Hashable],
    variables: pd.Series | None,
    expected: Collection[Hashable],
) -> EventStudy:
    """The `table` has time first. `labels` name its runs, and `variables` are those of the long format."""
    events.check_codes()
    numeric = [name for name in table.columns[1:] if table[name].dtype.kind in "iuf"]
    table = table.astype(dict.fromkeys(numeric, float))  # a copy, in which every blank is NaN
    values = FlaggedValues.of(events, table, value)
    doses = Doses.of(events, expected)
    table = with_values(events, table, values)
    labelled_by_output = any(events.names.get(key) in labels for key in OUTPUTS)
    if variables is not None:
        report_mixed(events, values, variables)
    elif labelled_by_output:
        report_mixed(events, values, events.runs)
    else:
        table = by_output(events, table, values, expected)
    table = measurements(with_doses(events, table, doses, cells.filtered))

    times = table.iloc[:, 0]
    occasions = occasion_numbers(events, times, values.measured)
    # Without labels or resets, and in the long format, the times themselves are searched for further runs.
    if events.certain and variables is None and (labels or occasions.any()):
        kinds = ("dose " + doses.routes).combine_first(values.outputs)
        report_merged(events, cells, times, occasions, kinds)

    channels = {name: route for route, name in doses.columns.items() if route and name in table}
    if variables is None and not labelled_by_output and values.outputs.any():
        channels |= {name: values.outputs.max() for name in values.columns if name in table}
    return EventStudy(table, occasions, doses, channels)
