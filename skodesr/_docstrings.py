"""Text that several docstrings share, so that it stands only once in the source."""

import re
import textwrap
from collections.abc import Callable, Mapping
from typing import TypeVar

Documented = TypeVar("Documented")

_PLACEHOLDER = re.compile(r"^(?P<indent> *)\{(?P<key>\w+)\}$", re.MULTILINE)


def with_shared_text(texts: Mapping[str, str]) -> Callable[[Documented], Documented]:
    """Return a decorator that replaces each line `{key}` of a docstring by `texts[key]`, at that line's indentation."""

    def replacement(placeholder: re.Match[str]) -> str:
        text = textwrap.dedent(texts[placeholder["key"]]).strip()
        return textwrap.indent(text, placeholder["indent"])

    def decorate(documented: Documented) -> Documented:
        if documented.__doc__ is not None:  # `python -OO` strips all docstrings.
            documented.__doc__ = _PLACEHOLDER.sub(replacement, documented.__doc__)
        return documented

    return decorate
