"""The columns of a NONMEM or rxode2 event table that change what a dose or a value means."""

from collections.abc import Hashable, Iterable

from skodesr._data.labels import name_key

# Only event tables have these.
FLAGS = ("evid", "mdv", "addl", "cens")
# These say how a dose is given, but only beside one: a rate is as often what was measured.
DOSING = ("ii", "ss", "rate", "dur", "duration", "tinf")


def check_states(states: Iterable[Hashable], dosed: bool) -> None:
    """Refuse to fit such a column as a state, which would also ignore what it says."""
    for name in states:
        if name_key(name) in FLAGS or (dosed and name_key(name) in DOSING):
            raise ValueError(
                f"The column {name!r} belongs to an event table, and is no state. Pass the table through "
                "skodesr.read_trajectories, and leave that column out of columns=. If it is a state, rename it."
            )
