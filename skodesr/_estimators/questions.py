"""The texts that users pass to `estimate`, such as "log(2)/k" or "EC50[A]/EC50[B]"."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from skodesr._data.arguments import some_of
from skodesr._data.labels import label_finder
from skodesr._estimators.answers import Answer
from skodesr._estimators.estimates import Estimate, estimated
from skodesr._estimators.quantities import FormulaQuantity, View, divisors_in
from skodesr._expressions.parsing import names_in
from skodesr._expressions.tree import Expr
from skodesr._model.constants import Constant
from skodesr._model.text import Names

_QUOTES = "'\"`"
_NAME_WITH_LABEL = re.compile(
    r"""
    (?P<name> `[^`]*` | \w+ )
    (?:
        \s* \[ \s*
        (?P<label> '[^']*' | "[^"]*" | `[^`]*` | [^\]]*? )
        \s* \]
    )?
    """,
    re.VERBOSE,
)


class Question(NamedTuple):
    """A user's text as an expression. Its parameters are the typical unknowns, and then those of each owner."""

    expr: Expr
    owners: list[int]

    @classmethod
    def read(
        cls, text: Any, answer: Answer, names: Sequence[str], labels: Sequence[Any], owner_word: str
    ) -> "Question":
        """Return the question that a text asks of an answer.

        The unknowns have those `names`, and the owners those `labels`. Messages call an owner by the `owner_word`,
        which is "group" or "run".
        """
        if not isinstance(text, str):
            raise TypeError(f"expected text such as 'log(2)/k', not {text!r}.")
        resolver = _LabelResolver(answer, names, labels, owner_word)
        if text not in names:
            text = _NAME_WITH_LABEL.sub(resolver.resolved, text)
        resolver.check_owners()

        all_names = list(names)
        for owner in resolver.owners:
            all_names.extend(f"{name}[{labels[owner]}]" for name in names)
        constants = tuple(Constant(name) for name in all_names)
        return cls(Names((), constants).read(text), resolver.owners)

    def estimate(self, answer: Answer, level: float) -> Estimate:
        """Return the estimate from the shape of the likelihood that the answer has kept."""
        view = View.of(answer, self.owners)
        return estimated(answer, view.region, FormulaQuantity(self.expr, view.places), level)

    def crosses_pole(self, answer: Answer, level: float) -> bool:
        """Return whether the data allow a divisor either sign. Fieller's set then has a piece beyond that pole."""
        for divisor in divisors_in(self.expr):
            estimate = self._replace(expr=divisor).estimate(answer, level)
            if estimate.lower < 0 < estimate.upper:
                return True
        return False


def check_only_constants(
    text: str, constants: Sequence[str], variables: Mapping[str, str], definitions: Mapping[str, str]
) -> None:
    """Refuse a text that names a part of the model other than a constant. `variables` says what each of those is."""
    if text in constants:
        return
    without_labels = _NAME_WITH_LABEL.sub(lambda match: match["name"], text)
    for name in sorted(names_in(without_labels) - set(constants)):
        is_called = re.search(rf"\b{re.escape(name)}\s*\(", without_labels)
        if name in definitions:
            formula = definitions[name]
            remedy = "Write out its formula"
            if needed := [variable for variable in variables if variable in names_in(formula)]:
                remedy += f", with a number in place of {' and '.join(needed)}"
            raise ValueError(f"{name!r} is not a constant, but is defined as {formula!r}. {remedy}.")
        if name in variables and not is_called:
            raise ValueError(
                f"{name!r} is {variables[name]}, and a formula can use only the constants {some_of(list(constants))}. "
                f"Put a number in place of {name}."
            )


class _LabelResolver:
    """Rewrites each `name[label]` of one text as a quoted name, and collects the `owners` that those refer to."""

    def __init__(self, answer: Answer, names: Sequence[str], labels: Sequence[Any], owner_word: str) -> None:
        self._answer = answer
        self._names = names
        self._labels = labels
        self._owner_word = owner_word
        self._find = label_finder(labels)
        # For each constant that all owners share: the first owner for which the text asked it.
        self._first_owner: dict[str, int] = {}
        self.owners: list[int] = []

    def resolved(self, match: re.Match[str]) -> str:
        """Return the text that replaces one match of a name, which is itself unless it has a label."""
        name = match["name"].strip("`")
        if match["label"] is None or name not in self._names:
            return match[0]
        owner = self._owner_of(_unquoted(match["label"]))
        if not self._answer.varies[self._names.index(name)]:
            self._refuse_comparison(name, owner)
            return f"`{name}`"
        if owner not in self.owners:
            self.owners.append(owner)
        return f"`{name}[{self._labels[owner]}]`"

    def _owner_of(self, label: str) -> int:
        owner = self._find(label)
        if owner < 0:
            word = self._owner_word
            known = some_of(list(map(repr, self._labels))) if self._labels else "none"
            raise ValueError(f"the fit has no {word} {label!r}. Its {word}s are: {known}.")
        return owner

    def _refuse_comparison(self, name: str, owner: int) -> None:
        """Refuse a text that asks for a shared constant of two owners, whose difference is 0 by assumption."""
        first = self._first_owner.setdefault(name, owner)
        if first != owner:
            word = self._owner_word
            raise ValueError(
                f"all {word}s share one value of {name} in this model, so it cannot be compared between them. "
                f"Fit again with per_{word}=[{name!r}]."
            )

    def check_owners(self) -> None:
        """Refuse owners for whose constants the answer has no covariance."""
        answer = self._answer
        word = self._owner_word
        lacks_covariances = len(self.owners) > 0 and not answer.own_covariances.size
        lacks_links = len(self.owners) > 1 and not answer.own_links.size
        if lacks_covariances or lacks_links:
            raise ValueError(
                f"this model was stored without the covariance of the constants of each {word}. Fit it again."
            )
        for owner in self.owners:
            if np.isnan(answer.own_covariances[owner]).all():
                raise ValueError(f"the {word} {self._labels[owner]!r} took no part in the fit.")


def _unquoted(label: str) -> str:
    if len(label) > 1 and label[0] == label[-1] and label[0] in _QUOTES:
        return label[1:-1]
    return label
