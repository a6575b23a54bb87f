"""The ids of an SBML export. Each is the user's own name, wherever that is a valid id and means nothing else."""

import re
from collections.abc import Iterable

_VALID = re.compile("[A-Za-z_][A-Za-z0-9_]*")
# Programs that read SBML take these for time or for numbers.
_AMBIGUOUS = ("t", "time", "pi", "avogadro", "exponentiale", "true", "false", "inf", "infinity", "nan")


class Ids:
    """It hands out distinct ids. Those that equal one of the user's `labels` are kept for that label."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._reserved = set(labels)
        self._taken = set(_AMBIGUOUS)

    def of_label(self, label: str) -> str:
        if _VALID.fullmatch(label) and label not in self._taken:
            self._taken.add(label)
            return label
        return self.new(label)

    def new(self, wanted: str) -> str:
        """Return an id like the `wanted` one, which none of the user's labels equals."""
        identifier = "_".join(re.findall("[A-Za-z0-9]+", wanted))
        if not identifier[:1].isalpha():
            identifier = f"v{identifier}"
        while identifier in self._taken or identifier in self._reserved:
            identifier += "_"
        self._taken.add(identifier)
        return identifier
