"""Families of standard models, for several columns or states. families.toml holds them, with these keys:

    data        "table" or "system"
    base        for a table, any constant that every member has
    outer       for a table, any function of the sum s of those, as the logistic one is in logistic regression
    parts       what a member may add, or with `product` multiply by. Each part has one `constant`, which switches it
                off at 0. A part stands once for every choice of different columns or states x, z and w, and of an
                input u. In a system, its keys say which states' rates it enters.

The other keys are as in entries.py. A *member* is the model with some of the parts. Within a family, each count of
parts is as likely as any other, and so is each choice of that many.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations
from typing import Any, NamedTuple

from skodesr._expressions.operators import PARAMETER
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import Expr, add, map_leaves, mul, parameter, variable
from skodesr._model.catalogue.entries import INPUT, constant_of, expression_of, read_file, reworded, words_in
from skodesr._model.catalogue.placing import PlacingContext
from skodesr._model.constants import Constant
from skodesr._model.model import Label, Model

# The words of a part that stand for any column or state.
_PLACEHOLDERS = ("x", "z", "w")
# The word of an outer function that stands for the sum of the parts.
_SUM = "s"


class Part(NamedTuple):
    """One optional part of a family, in the user's variables."""

    constant: Constant
    # What the part puts into each equation that it enters, with its constant as parameter 0; and the same as text.
    terms: Mapping[int, Expr]
    texts: Mapping[int, str]


class Family(NamedTuple):
    """A family of the catalogue, with its parts in the user's variables."""

    name: str
    context: PlacingContext
    base: Constant | None
    # Whether the parts of a member are multiplied, and not added.
    multiplies: bool
    outer: str
    proportion: bool
    parts: Sequence[Part]

    def price(self, count: int) -> float:
        """Return minus the log of the share that a member with `count` parts has among all standard models."""
        n_counts = len(self.parts)
        n_choices = math.comb(len(self.parts), count)
        return math.log(n_counts * n_choices / self.context.share_of(self.name))

    def member(self, chosen: Sequence[int]) -> Model:
        """Return the model with the `chosen` parts. Its constants are any base, and then those of the parts."""
        model = self.context.model
        parts = [self.parts[k] for k in chosen]
        if self.base is not None:
            parts.insert(0, _base_part(self.base, len(model.equations)))

        equations = []
        texts = []
        for i in range(len(model.equations)):
            terms = [_with_parameter(part.terms[i], k) for k, part in enumerate(parts) if i in part.terms]
            equation = mul(*terms) if self.multiplies else add(*terms)
            text = self._joined([part.texts[i] for part in parts if i in part.texts])
            if self.outer:
                equation = expression_of(self.outer, {_SUM: equation})
                text = reworded(self.outer, {_SUM: f"({text})"})
            equations.append(equation)
            texts.append(text)

        hidden = () if self.context.timed else None
        return replace(
            model,
            equations=tuple(equations),
            constants=tuple(part.constant for part in parts),
            holes=(),
            laws=None,
            label=Label(self.name, self.price(len(chosen)), tuple(texts), hidden),
        )

    def _joined(self, texts: Sequence[str]) -> str:
        """Return the product or the sum of some parts as text, as people would write it."""
        if not texts:
            return "0"
        operator = "*" if self.multiplies else " + "
        return operator.join(texts).replace("*1/(", "/(").replace(" + -", " - ")


def _base_part(base: Constant, n_equations: int) -> Part:
    """Return a family's base as a part that enters every equation."""
    terms = dict.fromkeys(range(n_equations), parameter(0))
    texts = dict.fromkeys(range(n_equations), quoted(base.name))
    return Part(base, terms, texts)


def _with_parameter(term: Expr, index: int) -> Expr:
    """Return the term of a part, with its constant as the member's named constant of that `index`."""

    def renumbered(leaf: Expr) -> Expr:
        if leaf.op == PARAMETER:
            return parameter(index)
        return leaf

    return map_leaves(term, renumbered)


@cache
def family_tables() -> dict[str, Any]:
    """Return each family's table in families.toml, by the family's name."""
    return read_file("families")


def is_of_systems(table: Mapping[str, Any]) -> bool:
    """Return whether the members of the family with this `table` are systems, and not formulas for a table."""
    return bool(table["data"] == "system")


def family_text(table: Mapping[str, Any]) -> str:
    """Return a family on one line, for the table of standard models."""
    prime = "'" if is_of_systems(table) else ""
    operator = "*=" if table.get("product") else "+="
    parts = []
    for template in table["parts"]:
        changes = [f"{key}{prime} {operator} {text}" for key, text in _formulas_of(template).items()]
        parts.append(", ".join(changes))
    text = f"some of: {'; '.join(parts)}"
    if "outer" in table:
        in_sum = text.replace("y +=", f"{_SUM} +=")
        return f"y = {table['outer']}, where {_SUM} = {table['base']}, with {in_sum}"
    if "base" in table:
        return f"y = {table['base']}, with {text}"
    return text


def _formulas_of(template: Mapping[str, str]) -> dict[str, str]:
    """Return the text that a part of families.toml puts into each equation, by the word for its state or target."""
    return {key: text for key, text in template.items() if key != "constant"}


def placed_family(name: str, context: PlacingContext, most: int) -> Family | None:
    """Return a family in the user's variables, or None if it does not suit the data or has more than `most` parts."""
    table = family_tables()[name]
    if not family_suits_data(table, context):
        return None

    # Different choices of variables may give the same part, as x*z and z*x do. The first one is kept.
    distinct: dict[object, Part] = {}
    for template in table["parts"]:
        for indices in _choices_of_variables(template, context):
            part = _placed_part(template, indices, table, context)
            forms = frozenset((i, term.form) for i, term in part.terms.items())
            distinct.setdefault(forms, part)
            if len(distinct) > most:
                return None

    base = None
    if "base" in table:
        base = context.constant(constant_of(table["base"], table))
    return Family(
        name=name,
        context=context,
        base=base,
        multiplies=table.get("product", False),
        outer=table.get("outer", ""),
        proportion=table.get("proportion", False),
        parts=list(distinct.values()),
    )


def family_suits_data(table: Mapping[str, Any], context: PlacingContext) -> bool:
    """Return whether the data are of the family's kind, with several variables and nothing unmeasured."""
    model = context.model
    if is_of_systems(table) != context.timed or len(context.variables) < 2:
        return False
    if len(model.equations) != context.n_measured or model.start_formulas or model.constants:
        return False
    return context.timed or context.n_measured <= 1


def _choices_of_variables(template: Mapping[str, str], context: PlacingContext) -> Iterator[dict[str, int]]:
    """Yield each way of giving the words of a part to different variables, as the index of each word's variable."""
    formulas = _formulas_of(template)
    words = words_in([*formulas, *formulas.values()])
    placeholders = [word for word in _PLACEHOLDERS if word in words]
    n_variables = len(context.variables)
    n_candidates = context.n_states if context.timed else n_variables

    for chosen in permutations(range(n_candidates), len(placeholders)):
        indices = dict(zip(placeholders, chosen, strict=True))
        if INPUT not in words:
            yield indices
            continue
        for k in range(context.n_states, n_variables):
            yield indices | {INPUT: k}


def _placed_part(
    template: Mapping[str, str],
    indices: Mapping[str, int],
    table: Mapping[str, Any],
    context: PlacingContext,
) -> Part:
    """Return a part for one choice of variables. Its constant is named after them, as in b_prey_predator."""
    letter = template["constant"]
    name_pieces = []
    for k in indices.values():
        name = context.variables[k]
        name_pieces.append(name if name.isidentifier() else str(k))
    default = constant_of(letter, table)._replace(name=f"{letter}_{'_'.join(name_pieces)}")
    constant = context.constant(default)

    leaves = {word: variable(k) for word, k in indices.items()}
    leaves[letter] = parameter(0)
    names = {word: quoted(context.variables[k]) for word, k in indices.items()}
    names[letter] = constant.name

    terms = {}
    texts = {}
    for key, text in _formulas_of(template).items():
        # The key of a table's part is no variable, and means the only equation.
        equation = indices.get(key, 0)
        terms[equation] = expression_of(text, leaves)
        texts[equation] = reworded(text, names)
    return Part(constant, terms, texts)
