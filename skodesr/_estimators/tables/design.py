"""What the experimenter behind a table can change: the range of its columns, and the number of replicates."""

from collections.abc import Collection, Sequence

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.design import Design, any_of


def table_design(
    answer: Answer,
    variables: Sequence[str],
    used: Collection[int],
    ranges: Array | None,
    *,
    n_groups: int,
    has_sigma: bool,
) -> Design:
    """Return the design of a table. `used` are the variables that the answer or its rivals depend on."""
    extendable = []
    for column in sorted(used):
        # A column that runs from 0 to 1 is a switch or a fraction, and has no wider range.
        is_full = ranges is not None and tuple(ranges[column]) == (0, 1)
        if not is_full:
            extendable.append(variables[column])
    conditions = []
    if extendable:
        conditions.append(f"over a wider range of {any_of(extendable)}")

    may_lack = ["a term", "a variable that is not among the columns"]
    if n_groups > 1 and not answer.varies.any():
        may_lack.append("a constant that differs by group")
    return Design(
        conditions=conditions,
        further="under other conditions",
        denser="of more groups" if answer.varies.any() else "as replicates",
        unmeasured=[],
        may_lack=may_lack,
        can_search=True,
        takes_sigma=not has_sigma and not answer.findings.holds_counts,
    )
