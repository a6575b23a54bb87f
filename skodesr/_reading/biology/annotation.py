"""What skodesr's own SBML files say beyond SBML, so that they read back as the model that was fitted.

It is one JSON object in the model's annotation, which other programs pass over.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_NAMESPACE = "urn:skodesr:fit:1"
_ELEMENT = "fit"
# JSON can spell these characters without troubling XML.
_ESCAPES = str.maketrans({char: f"\\u{ord(char):04x}" for char in "<>&'"})
_SETTINGS = ("time", "dt", "start_time", "autonomous", "noise", "sigma", "censored", "per_run")


class Annotation(NamedTuple):
    """Its keys and lists hold SBML ids, but its texts and `settings` use the user's names."""

    names: Mapping[str, str] = {}  # The user's name, wherever the id is another.
    inputs: Mapping[str, str] = {}  # The kind of each parameter that is an input.
    bounds: Mapping[str, Sequence[float | None]] = {}
    fitted_starts: Sequence[str] = ()  # The states whose initial value is only that of one run.
    rests: Mapping[str, str] = {}  # The text of each start at rest.
    first_time: str = ""  # The parameter that turns SBML's time into that of the data.
    settings: Mapping[str, Any] = {}  # Further parameters of the estimator.

    def xml(self) -> str:
        stated = {field: value for field, value in self._asdict().items() if value}
        text = json.dumps(stated).translate(_ESCAPES)
        return f'<skodesr:{_ELEMENT} xmlns:skodesr="{_NAMESPACE}">{text}</skodesr:{_ELEMENT}>'

    @classmethod
    def of(cls, model: Any) -> "Annotation":
        """Return the annotation of a libSBML model. It is empty if skodesr did not write that."""
        for element in _children(model.getAnnotation()):
            if element.getURI() == _NAMESPACE and element.getName() == _ELEMENT:
                return cls._parsed("".join(part.getCharacters() for part in _children(element)))
        return cls()

    @classmethod
    def _parsed(cls, text: str) -> "Annotation":
        refusal = ValueError("its skodesr annotation is damaged. Delete that to read the plain model.")
        try:
            annotation = cls(**json.loads(text))
            texts = [annotation.first_time, *annotation.fitted_starts]
            for by_id in (annotation.names, annotation.inputs, annotation.rests):
                texts += by_id.values()
            ends = [end for low, high in annotation.bounds.values() for end in (low, high)]
            has_known_settings = annotation.settings.keys() <= set(_SETTINGS)
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise refusal from None
        has_texts = all(isinstance(one, str) for one in texts)
        has_numbers = all(isinstance(end, int | float | None) for end in ends)
        if not (has_known_settings and has_texts and has_numbers):
            raise refusal
        return annotation


def _children(node: Any) -> list[Any]:
    if node is None:
        return []
    return [node.getChild(k) for k in range(node.getNumChildren())]
