"""How hard a formula is to read: its length, and its *ornaments*, which are what an engineer would not write.

Sums and products of powers, exponentials, logarithms and saturating fractions are plain. These are ornaments:

- a function within another function, or more than two functions and powers of sums within each other;
- a tangent, an arcsine or an absolute value;
- a power of a switch, or an exponent beyond any that is met in practice;
- a wave of anything but a low polynomial.

Even a wave of a plain argument needs evidence, which probes.py weighs.
"""

from collections.abc import Set

from skodesr._expressions.operators import ABS, ADD, ASIN, COS, FUNCTIONS, POW, PRICES, SIN, TAN
from skodesr._expressions.tree import Expr, by_form, is_whole, operators_in, variables_of, walk
from skodesr._search.tables.settings import Tables

_DEEPEST = 2
_HIGHEST_EXPONENT = 12
_HIGHEST_DEGREE_IN_WAVE = 2


def reading_length(equation: Expr, settings: Tables) -> float:
    """Return the count of a formula's nodes, plus a share of the grammar's prices of its functions."""
    size, _, functions_price = _measures(equation)
    return size + settings.nodes_per_nat * functions_price


def unreadable_nodes(equation: Expr, settings: Tables) -> int:
    """Return by how many nodes a formula exceeds the readable size, which grows with the number of its columns."""
    size, n_columns, _ = _measures(equation)
    usual, longest = settings.readable_size
    line_size = 3 * n_columns + 2
    readable_size = min(max(line_size + settings.beyond_line, usual), longest)
    return max(size - readable_size, 0)


@by_form
def _measures(equation: Expr) -> tuple[int, int, float]:
    """Return the count of nodes, the count of different columns, and the sum of the prices of the operators."""
    nodes = list(walk(equation))
    functions_price = sum(PRICES[name] for node in nodes for name in operators_in(node))
    return len(nodes), len(variables_of(equation)), functions_price


def count_ornaments(equation: Expr, switches: Set[int]) -> int:
    count = _ornaments_of_form(equation)
    if "pow(" not in equation.form:
        return count
    for node in walk(equation):
        if node.op == POW:
            base, exponent = node.args
            is_steep = exponent.is_scalar and abs(exponent.value) > _HIGHEST_EXPONENT
            if is_steep or (switches and variables_of(base) <= switches):
                count += 1
    return count


@by_form
def _ornaments_of_form(equation: Expr) -> int:
    return sum(map(_is_ornament, walk(equation)))


def _is_ornament(node: Expr) -> bool:
    if node.op in (TAN, ASIN, ABS):
        return True
    below = [inner for argument in node.args for inner in walk(argument)]
    if node.op in FUNCTIONS and any(inner.op in FUNCTIONS for inner in below):
        return True
    if node.op in (SIN, COS):
        exponents = [inner.args[1] for inner in below if inner.op == POW]
        return not all(is_whole(one) and abs(one.value) <= _HIGHEST_DEGREE_IN_WAVE for one in exponents)
    return _is_layer(node) and _depth(node) == _DEEPEST + 1


def _is_layer(node: Expr) -> bool:
    """Return whether a node is a function or a power of a sum. A power of a column is read at a glance."""
    return node.op in FUNCTIONS or (node.op == POW and node.args[0].op == ADD)


def _depth(node: Expr) -> int:
    return _is_layer(node) + max(map(_depth, node.args), default=0)
