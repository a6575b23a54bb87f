"""The customary order of a standard model's constants.

A sum of two exponentials is the same curve if its terms change places, so no fit can say which rate is `alpha`. Custom
can: it is the faster one. An entry states that as its `order`, and its `mirrors` are the substitutions that leave the
curve as it is. Of all the *images* that they lead to, one is meant: within the bounds, it is the nearest to the user's
first guesses for the ranked constants, and among equals the one in order.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.program import evaluate
from skodesr._model.catalogue.entries import Entry, parsed, words_in
from skodesr._model.constants import Constant
from skodesr._model.model import Model

# An image holds a value for each constant, by the entry's own word for it.
Image = Mapping[str, float]


class _OrderedEntry(NamedTuple):
    """The entry of a model whose constants have a customary order."""

    entry: Entry
    # The index among the model's constants of each of the entry's.
    indices: dict[str, int]

    def image_of(self, constants: Sequence[float] | Array) -> Image:
        """Return the values of the model's constants by the entry's words."""
        return {word: constants[k] for word, k in self.indices.items()}


def in_order(model: Model, constants: Sequence[float] | Array) -> tuple[float, ...]:
    """Return the image of these values that is meant. They stay as they are unless another image is better."""
    ordered = _ordered_entry(model)
    if ordered is None:
        return tuple(constants)
    declared = {word: model.constants[k] for word, k in ordered.indices.items()}
    meant = _meant_image(ordered.entry, ordered.image_of(constants), declared)
    values = list(constants)
    for word, k in ordered.indices.items():
        values[k] = meant[word]
    return tuple(values)


def keeps_order(model: Model, constants: Sequence[float] | Array) -> bool:
    """Return whether the values have the customary order, or the one that the user's bounds and guesses ask for.

    Of several mirror images it is true for one. It is true for any model with no customary order.
    """
    ordered = _ordered_entry(model)
    if ordered is None:
        return True
    if in_order(model, constants) != tuple(constants):
        return False
    # If some image is in order and is not the one that is meant, then the user has overruled custom.
    images = _images(ordered.entry, ordered.image_of(constants))
    return any(_is_ascending(ordered.entry, image) for image in images)


def broken_order(model: Model, constants: Sequence[float]) -> str | None:
    """Return the customary order as text if the values break it, whether or not the user asked for that."""
    ordered = _ordered_entry(model)
    if ordered is None or _is_ascending(ordered.entry, ordered.image_of(constants)):
        return None
    return ordered.entry.order


def _ordered_entry(model: Model) -> _OrderedEntry | None:
    """Return the model's entry, or None unless it has one whose order applies."""
    entry = model.label.entry
    if entry is None or not entry.order:
        return None
    n_hidden = len(model.label.hidden or ())
    if len(model.equations) - n_hidden > entry.measured:
        return None  # A further measured state tells the images apart.

    # A constant has trailing underscores if a column has its name.
    names = [constant.name.rstrip("_") for constant in model.constants]
    words = [constant.name for constant in entry.constants]
    if not all(word in names for word in words):
        return None
    return _OrderedEntry(entry, {word: names.index(word) for word in words})


def _meant_image(entry: Entry, values: Image, declared: Mapping[str, Constant]) -> Image:
    """Return the image within the bounds that is nearest to the first guesses, and among equals the one in order."""
    given, *others = _images(entry, values)
    allowed = [given]
    allowed += [image for image in others if _is_within_bounds(image, declared)]
    distances = _distances_to_guesses(entry, allowed, declared)
    ranks = []
    for image, distance in zip(allowed, distances, strict=True):
        is_out_of_order = not _is_ascending(entry, image)
        ranks.append((distance, is_out_of_order))
    return allowed[ranks.index(min(ranks))]


def _value(text: str, values: Mapping[str, float]) -> float:
    """Return the value of one of the catalogue's texts, where its words have these `values`."""
    expression, words = parsed(text)
    point = np.array([[values[word]] for word in words], float)
    return float(evaluate([expression], point)[0, 0])


def _with_quantities(entry: Entry, values: Image) -> dict[str, float]:
    """Return the values of the constants, and of the quantities that the entry derives from them."""
    known = dict(values)
    for name, text in entry.where.items():
        known[name] = _value(text, known)
    return known


def _is_ascending(entry: Entry, values: Image) -> bool:
    """Return whether the values have the entry's order."""
    known = _with_quantities(entry, values)
    ranked = [_value(text, known) for text in entry.order.split("<")]
    return all(lower <= higher for lower, higher in pairwise(ranked))


def _images(entry: Entry, values: Image) -> list[Image]:
    """Return the values, and then all others that the mirrors lead to from them."""
    # The shortest way to an image takes no mirror twice in a row, since each undoes itself. Swaps of neighbours
    # reach every permutation of n + 1 terms within n(n + 1)/2 steps.
    n_mirrors = len(entry.mirrors)
    n_steps = n_mirrors * (n_mirrors + 1) // 2
    images = [values]
    newest: list[tuple[Image, int | None]] = [(values, None)]
    for _ in range(n_steps):
        reached: list[tuple[Image, int | None]] = []
        for image, last_mirror in newest:
            for k, mirror in enumerate(entry.mirrors):
                if k != last_mirror:
                    reached.append((_mirrored(entry, image, mirror), k))
        images += [image for image, _ in reached]
        newest = reached
    return images


def _mirrored(entry: Entry, values: Image, mirror: Mapping[str, str]) -> Image:
    """Return the image that one mirror makes of the values."""
    known = _with_quantities(entry, values)
    image = dict(values)
    for word, text in mirror.items():
        image[word] = _value(text, known)
    return image


def _is_within_bounds(values: Image, declared: Mapping[str, Constant]) -> bool:
    for word, constant in declared.items():
        value = values[word]
        if not (np.isfinite(value) and constant.low <= value <= constant.high):
            return False
    return True


def _distances_to_guesses(
    entry: Entry, images: Sequence[Image], declared: Mapping[str, Constant]
) -> list[float]:
    """Return the squared distance of each image from the first guesses of the constants that the order ranks.

    Squares make guesses that are in order prefer the image in order, however far off they are.
    """
    ranked = words_in([entry.order])
    guessed = [word for word, constant in declared.items() if word in ranked and constant.guess is not None]
    guesses = np.array([declared[word].guess for word in guessed], float)
    values = np.array([[image[word] for word in guessed] for image in images], float)
    if (guesses > 0).all() and (values > 0).all():
        guesses = np.log(guesses)
        values = np.log(values)
    # Sorted terms give exactly equal sums where the guesses are equal.
    squares = np.sort((values - guesses) ** 2, axis=1)
    return [float(total) for total in squares.sum(axis=1)]
