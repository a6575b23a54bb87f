"""Checks of single arguments."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from skodesr._compiled import Array


def listed(value: Any) -> list[Any]:
    """None, one name or several, as a list."""
    if value is None:
        return []
    return [value] if isinstance(value, str) or not isinstance(value, Iterable) else list(value)


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def some_of(items: Sequence[Any], most: int = 10) -> str:
    """For a message."""
    return ", ".join(map(str, items[:most])) + (
        f" and {len(items) - most:,} more" if len(items) > most else ""
    )


def by_name(parameter: str, value: Any, names: Sequence[str], what: str) -> dict[str, Any]:
    """A mapping from some of `names`, which are `what`; or one value for all of them."""
    if not isinstance(value, Mapping):
        return {} if value is None else dict.fromkeys(names, value)
    if unknown := [key for key in value if key not in names]:
        raise ValueError(f"{parameter} has {unknown}, which are not among the {what} {list(names)}.")
    return {name: item for name, item in value.items() if item is not None}


def checked_sigma(sigma: Any, outputs: Sequence[str], columns: Sequence[str]) -> dict[str, float | str]:
    """For each of the `outputs` that has one, its standard deviation or the name of the column that holds it.

    Any other text is a formula, which is read with the equations.
    """
    known: dict[str, float | str] = {}
    for name, value in by_name("sigma", sigma, outputs, "measured columns").items():
        if not isinstance(value, str):
            check_number("sigma", value, 0, above=True)
            known[name] = float(value)
        elif value in columns:
            known[name] = value
    return known


def check_number(name: str, value: Any, least: float, *, whole: bool = False, above: bool = False) -> None:
    kind = numbers.Integral if whole else numbers.Real
    valid = isinstance(value, kind) and not isinstance(value, bool) and np.isfinite(float(value))
    if not valid or (float(value) <= least if above else float(value) < least):
        wanted = f"a {'whole' if whole else 'finite'} number {'above' if above else 'of at least'} {least:g}"
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")


def check_weights(sample_weight: Any, count: int, samples: str) -> Array:
    """One weight for each of `count` `samples`, from None, one number, or an array."""
    weights = np.asarray(1.0 if sample_weight is None else sample_weight, np.float64)
    weights = np.full(count, weights) if weights.ndim == 0 else weights
    if weights.shape != (count,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but there are {count} {samples}.")
    if not np.isfinite(weights).all() or weights.min() < 0:
        raise ValueError("sample_weight must be finite and not negative.")
    if not weights.any():
        raise ValueError("sample_weight is zero everywhere. At least one weight must be non-zero.")
    return weights
