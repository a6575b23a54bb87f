"""What the experimenter behind a table can change: the range of its columns, and the number of replicates."""

from collections.abc import Collection, Sequence

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.design import Design, any_of
from skodesr._expressions.tree import Expr, variables_of


def table_design(
    answer: Answer,
    rivals: Sequence[Answer],
    variables: Sequence[str],
    used: Collection[int],
    ranges: Array | None,
    *,
    n_groups: int,
    has_sigma: bool,
) -> Design:
    """Return the design of a table. `used` are the variables that the answer or its rivals depend on."""
    extendable = []
    # Advice names only the first few columns, so those that can tell the rivals apart come first.
    for column in sorted(used, key=lambda column: (-_count_differing(answer, rivals, column), column)):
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


def _count_differing(answer: Answer, rivals: Sequence[Answer], column: int) -> int:
    """Return how many of the rivals depend on a column in another way than the answer does."""
    own = _parts_in(answer.system, column)
    return sum(_parts_in(rival.system, column) != own for rival in rivals)


def _parts_in(expressions: Sequence[Expr], column: int) -> set[str]:
    """Return the forms of the largest parts of the expressions that depend on that column alone."""
    forms = set()
    for expression in expressions:
        used = set(variables_of(expression))
        if used == {column}:
            forms.add(expression.form)
        elif column in used:
            forms |= _parts_in(expression.args, column)
    return forms
