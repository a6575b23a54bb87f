"""How long the steps take that `max_time` cannot cut short. A fit that has no time for one leaves it out."""


class Clock:
    """All times are in seconds, on a slow core."""

    IMPORTING_TORCH = 6.0
    # The search for outliers in runs takes this for each value.
    OUTLIERS_PER_VALUE = 3e-5
    # Laying out all runs and fitting one model to them takes this for each value.
    REFIT_PER_VALUE = 3e-5
    # Sorting a table and refitting the finalists to it takes this for each row, and the next for each cell.
    TABLE_PER_ROW = 2e-5
    TABLE_PER_CELL = 1e-6
    # Ranking the columns of a wide table takes this for each cell.
    FOREST_PER_CELL = 5e-6
    # Choosing the columns of a straight line takes this for each cell.
    LINE_PER_CELL = 3e-6
    # The scoring of what has been found may go on for so long past the deadline.
    GRACE = 0.3
