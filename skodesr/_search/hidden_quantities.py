"""What the units of a hole's arguments say of its forms, by Buckingham's theorem (1914, Phys. Rev. 4).

A constant with a dimension stands for a physical quantity that the table does not list. A form *hides* as many of those
as its constants have independent dimensions. One that hides none is *complete*.

Let r of the arguments, the *repeating* ones, have independent dimensions that span those of all others. Each further
argument, times powers of those, makes a dimensionless *group* π. A complete form is then

    y = m × f(π₁, π₂, ...)

where m is the one product of powers of the repeating arguments that has the dimension of y. So the units dictate all
of it but f, which is what remains if each repeating argument is set to 1.
"""

import math
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.units import Unit
from skodesr._expressions.dimensions import Degree, DimensionalAnalysis, Path, raised, rank, substituted
from skodesr._expressions.operators import VARIABLE
from skodesr._expressions.tree import ONE, Expr, mul, power, substitute, variable
from skodesr._search.coincidences import TARGET, Claim

# At most so many choices of the repeating arguments are compared.
_MOST_CHOICES = 300
# In that choice, an exponent that is no whole number counts as so many more factors.
_FRACTION_WEIGHT = 1.5
_SCALE = "scale"  # In a degree, the logarithm of a unit's factor stands under this symbol.


class Groups(NamedTuple):
    """The dimensionless groups of some arguments."""

    repeating: tuple[int, ...]
    groups: list[Expr]  # There is one for each other argument, in their order.
    scale: Expr  # This is m in the formula above.


class Dimensions:
    """The units of a hole's `arguments` and of its `result`. Any may be None, and then counts as a pure number."""

    def __init__(self, arguments: Sequence[Unit | None], result: Unit | None) -> None:
        self.arguments = arguments
        self.result = result
        units = {**dict(enumerate(arguments)), TARGET: result}
        known = {k: unit for k, unit in units.items() if unit is not None}
        self._dimensions: dict[Hashable, Degree] = {k: unit.dimension for k, unit in known.items()}
        self._with_scales: dict[Hashable, Degree] = {
            k: {**unit.dimension, _SCALE: math.log(unit.factor)} for k, unit in known.items()
        }
        self.most_hidden = rank(self._dimensions.values())
        self._hidden: dict[str, int] = {}

    def holds(self, claim: Claim) -> bool | None:
        """Return whether a claim is true of these units, or None if it speaks of a variable without one."""
        if any(k not in self._dimensions for k, _ in claim):
            return None
        excess = substituted(dict(claim), self._with_scales)
        return all(abs(exponent) < 1e-4 for exponent in excess.values())

    def hidden(self, equation: Expr) -> int:
        """Return how many quantities a form hides. They are the conditions that fail if its constants are numbers."""
        if equation.form not in self._hidden:
            analysis = _WithPureConstants(self._dimensions)
            if self.result is None:
                analysis.degree_of(equation)
            else:
                analysis.require(equation, self.result.dimension)
            self._hidden[equation.form] = rank(excess for excess, _ in analysis.conditions)
        return self._hidden[equation.form]

    def is_complete(self, equation: Expr) -> bool:
        return self.groups is not None and self.hidden(equation) == 0

    def free_part(self, equation: Expr) -> Expr:
        """Return what the units leave open of a complete form."""
        assert self.groups is not None
        replacements = [variable(k) for k in range(len(self.arguments))]
        for k in self.groups.repeating:
            replacements[k] = ONE
        return substitute(equation, replacements)

    @cached_property
    def groups(self) -> Groups | None:
        """The simplest groups. There are none if no form can be complete, or if no argument has a dimension."""
        dimensions = [self._dimensions.get(k, {}) for k in range(len(self.arguments))]
        count = rank(dimensions)
        if self.result is None or not count or count < self.most_hidden:
            return None
        bases = sorted({base for dimension in dimensions for base in dimension}, key=str)
        matrix = np.array(
            [
                [dimension.get(base, 0.0) for dimension in [*dimensions, self.result.dimension]]
                for base in bases
            ]
        )
        with_dimension = [k for k, dimension in enumerate(dimensions) if dimension]
        choices = combinations(with_dimension, count)
        independent = (chosen for chosen in choices if rank(dimensions[k] for k in chosen) == count)
        exponents = {
            chosen: np.linalg.lstsq(matrix[:, chosen], matrix)[0].T.round(9)
            for chosen in islice(independent, _MOST_CHOICES)
        }
        repeating = min(exponents, key=lambda chosen: _awkwardness(exponents[chosen]))
        *of_arguments, of_result = exponents[repeating]
        groups = [
            mul(variable(k), _monomial(repeating, -own))
            for k, own in enumerate(of_arguments)
            if k not in repeating
        ]
        return Groups(repeating, groups, _monomial(repeating, of_result))


def _awkwardness(exponents: Array) -> float:
    """Return a measure of how long the products with these exponents are."""
    n_fractions = np.count_nonzero(exponents % 1)
    return float(np.sqrt(np.abs(exponents)).sum() + _FRACTION_WEIGHT * n_fractions)


def _monomial(variables: Sequence[int], exponents: Array) -> Expr:
    return mul(*map(power, map(variable, variables), exponents.tolist()))


class _WithPureConstants(DimensionalAnalysis):
    def __init__(self, dimensions: dict[Hashable, Degree]) -> None:
        super().__init__()
        self._dimensions = dimensions
        self._n_exponents = 0

    def of_leaf(self, leaf: Expr) -> Degree:
        return self._dimensions.get(int(leaf.value), {}) if leaf.op == VARIABLE else {}

    def of_fitted_power(self, node: Expr, path: Path) -> Degree:
        base, exponent = node.args
        if exponent.args:
            return self.of_function(node, path)
        # Each fitted exponent gets another odd value, so that no dimensions cancel by chance.
        self._n_exponents += 1
        return raised(self.degree_of(base, (*path, 0)), math.log(1.7 + self._n_exponents))
