"""Whether a second optimum says something new, or only restates another under a symmetry of the model.

The usual symmetries are a swap of two like terms, a change of signs, and a shift in the phase of a wave.
"""

from collections.abc import Sequence

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._expressions.operators import ADD, COS, SIN, TAN
from skodesr._expressions.program import evaluate
from skodesr._expressions.tree import parameters_of, variables_of, walk
from skodesr._model.catalogue.ordering import keeps_order

# Two constants, or two rates, are the same if they differ by less than this fraction.
_CLOSE = 0.02
# The first guesses rule out an optimum that lies this much further from them than the best one does.
_CLEARLY_FURTHER = 0.1
# The rates of two systems are compared at this many random points.
_PROBES = 8


def is_meant(answer: Answer, constants: Array, known: Sequence[Array], is_tied: bool) -> bool:
    """Return whether an optimum says something that the `known` ones do not, of which the first is the best.

    The catalogue's order rules out some optima. If this one `is_tied` with the best, the user's first guesses say
    which of the two is meant. And an optimum may only relabel another.
    """
    if not keeps_order(answer.model, constants):
        return False
    if is_tied:
        distance = _distance(constants, answer.first_guesses)
        distance_of_best = _distance(known[0], answer.first_guesses)
        if distance > distance_of_best + _CLEARLY_FURTHER:
            return False
    return not any(_relabels(answer, constants, other) for other in known)


def _distance(constants: Array, guesses: Array) -> float:
    """Return the Canberra distance between the named constants and those of their guesses that are not NaN."""
    named = constants[: len(guesses)]
    sizes = np.abs(named) + np.abs(guesses) + 1e-300
    return float(np.nansum(np.abs(named - guesses) / sizes))


def _relabels(answer: Answer, first: Array, second: Array) -> bool:
    """Return whether two sets of constants differ only in their signs, or give the same equations otherwise."""
    if _are_close(np.abs(first), np.abs(second)):
        return True
    phases = _phases(answer)
    others = [k for k in range(len(first)) if k not in phases]
    first_sizes = np.sort(np.abs(first[others]))
    second_sizes = np.sort(np.abs(second[others]))
    if not _are_close(first_sizes, second_sizes):
        return False
    is_table = not answer.sizes.size
    if is_table:
        # A formula that fits as well with the same numbers is the same formula.
        return True
    return _have_same_rates(answer, first, second)


def _phases(answer: Answer) -> set[int]:
    """Return the unknowns that stand in the argument of a wave, in a term that holds no variable."""
    nodes = [node for equation in answer.parametrised.equations for node in walk(equation)]
    waves = [node for node in nodes if node.op in (SIN, COS, TAN)]
    sums = [node for wave in waves for node in walk(wave) if node.op == ADD]
    phases: set[int] = set()
    for node in sums:
        for term in node.args:
            if not variables_of(term):
                phases.update(parameters_of(term))
    return phases


def _have_same_rates(answer: Answer, first: Array, second: Array) -> bool:
    """Return whether a system has the same rates with both sets of constants, at states of the usual size."""
    rng = np.random.default_rng(0)
    factors = rng.uniform(0.5, 1.5, (len(answer.sizes), _PROBES))
    points = answer.sizes[:, None] * factors
    first_rates = evaluate(answer.with_unknowns(first).dynamics.rates, points)
    second_rates = evaluate(answer.with_unknowns(second).dynamics.rates, points)
    tolerance = _CLOSE * np.abs(first_rates).max(axis=1, keepdims=True)
    return bool((np.abs(first_rates - second_rates) <= tolerance).all())


def _are_close(a: Array, b: Array) -> bool:
    return bool(np.allclose(a, b, rtol=_CLOSE, atol=0))
