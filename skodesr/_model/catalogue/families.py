"""Families of standard models, for several columns or states. families.toml holds them.

    data        "table" or "system"
    base        for a table: any constant that every member has
    parts       what a member may add, or with `product` multiply by, each with one `constant` that switches it off
                at 0. A part stands once for every choice of different columns or states x, z and w, and an input u.
                In a system its keys say which states' rates it enters.

The other fields are as in entries.py. Within a family, each count of parts is as likely as any other, and so is
each choice of that many.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations, product
from typing import Any, NamedTuple

from skodesr._expressions.operators import PARAMETER
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import Expr, add, map_leaves, mul, parameter, substitute, variable
from skodesr._model.catalogue.entries import INPUT, constant_of, parsed, read_file, reworded, words_in
from skodesr._model.catalogue.placing import Setting
from skodesr._model.model import Constant, Label, Model

_ROLES = ("x", "z", "w")


class Part(NamedTuple):
    constant: Constant
    terms: Mapping[int, Expr]  # by equation, with the constant as parameter 0
    texts: Mapping[int, str]


class Family(NamedTuple):
    name: str
    weight: float
    setting: Setting
    base: Constant | None
    multiplies: bool
    parts: Sequence[Part]

    def price(self, count: int) -> float:
        """Of a member with so many parts."""
        return math.log(len(self.parts) * math.comb(len(self.parts), count) / self.weight)

    def member(self, chosen: Sequence[int]) -> Model:
        """Its constants are any base, and then those of the `chosen` parts."""
        model, constants = self.setting.model, [self.base] if self.base else []
        terms = [[parameter(0)] * len(constants) for _ in model.equations]
        texts = [[quoted(one.name) for one in constants] for _ in model.equations]
        for part in (self.parts[k] for k in chosen):
            own = parameter(len(constants))
            constants.append(part.constant)
            for i, term in part.terms.items():
                terms[i].append(map_leaves(term, lambda leaf, own=own: own if leaf.op == PARAMETER else leaf))  # type: ignore[misc]
                texts[i].append(part.texts[i])
        joint, join = ("*", mul) if self.multiplies else (" + ", add)
        written = (joint.join(own).replace("*1/(", "/(").replace(" + -", " - ") or "0" for own in texts)
        label = Label(self.name, self.price(len(chosen)), tuple(written), () if self.setting.timed else None)
        equations = tuple(join(*own) for own in terms)
        return replace(
            model, equations=equations, constants=tuple(constants), holes=(), laws=None, label=label
        )


@cache
def family_fields() -> dict[str, Any]:
    return read_file("families")


def family_text(fields: Mapping[str, Any]) -> str:
    """For the catalogue's table."""
    mark = "" if fields["data"] == "table" else "'"
    parts = (
        ", ".join(
            f"{key}{mark} {'*=' if fields.get('product') else '+='} {text}" for key, text in _rates(part)
        )
        for part in fields["parts"]
    )
    return (f"y = {fields['base']}, with " if "base" in fields else "") + f"some of: {'; '.join(parts)}"


def _rates(part: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(key, text) for key, text in part.items() if key != "constant"]


def placed_family(name: str, setting: Setting, most: int) -> Family | None:
    """None unless the data have several variables and no unmeasured ones, and give it at `most` so many parts."""
    fields, model = family_fields()[name], setting.model
    plain = len(model.equations) == setting.n_measured and not model.start_formulas and not model.constants
    if (fields["data"] == "system") != setting.timed or not plain or len(setting.variables) < 2:
        return None
    if not setting.timed and setting.n_measured > 1:
        return None
    parts: dict[object, Part] = {}
    for part in (one for template in fields["parts"] for one in _parts(template, fields, setting)):
        parts.setdefault(frozenset((i, term.form) for i, term in part.terms.items()), part)
        if len(parts) > most:
            return None
    base = setting.constant(constant_of(fields["base"], fields)) if "base" in fields else None
    return Family(name, fields["weight"], setting, base, fields.get("product", False), list(parts.values()))


def _parts(template: Mapping[str, str], fields: Mapping[str, Any], setting: Setting) -> Iterator[Part]:
    names, rates, letter = setting.variables, _rates(template), template["constant"]
    words = words_in(text for pair in rates for text in pair)
    roles = [role for role in _ROLES if role in words]
    inputs = range(setting.n_states, len(names)) if INPUT in words else [None]
    for chosen, driver in product(permutations(range(setting.n_states or len(names)), len(roles)), inputs):
        places = dict(zip(roles, chosen, strict=True)) | ({} if driver is None else {INPUT: driver})
        suffix = "_".join(names[k] if names[k].isidentifier() else str(k) for k in places.values())
        constant = setting.constant(constant_of(letter, fields)._replace(name=f"{letter}_{suffix}"))
        leaves = {role: variable(k) for role, k in places.items()} | {letter: parameter(0)}
        shown = {role: quoted(names[k]) for role, k in places.items()} | {letter: constant.name}
        terms, texts = {}, {}
        for key, text in rates:
            expression, used = parsed(text)
            terms[places.get(key, 0)] = substitute(expression, [leaves[word] for word in used])
            texts[places.get(key, 0)] = reworded(text, shown)
        yield Part(constant, terms, texts)
