"""The notes that tables and systems share."""


def note_on_censored(count: int) -> str:
    return (
        f"{count:,} value(s) are censored. The fit does not take them as measurements, "
        "and uses only that the true values lie beyond their limits of detection."
    )
