"""What the user knows, read into models. Contradictions are refused here, before any fitting."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import by_name, listed
from skodesr._expressions.operators import HOLE, PARAMETER, VARIABLE
from skodesr._expressions.rewriting import expand
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    System,
    factors_of,
    hole,
    holes_of,
    parameter,
    parameters_of,
    terms_of,
    variable,
    variables_of,
)
from skodesr._model.constraints import read_laws, read_rule, with_laws
from skodesr._model.likelihood import LIKELIHOODS, Likelihood
from skodesr._model.model import Hole, Model
from skodesr._model.rules import Rule
from skodesr._model.text import Names, naming

MOST_GUESSES = 50


class Knowledge(NamedTuple):
    """In the user's units."""

    model: Model
    guesses: list[Model]
    conserves: bool  # whether totals were given

    @classmethod
    def read(
        cls,
        settings: Mapping[str, Any],
        variables: Sequence[str],
        outputs: Sequence[str],
        likelihoods: Sequence[Likelihood],
        operators: Collection[str],
        leading: System = (),
        what: str = "states",
        starts: Mapping[int, float | str] | None = None,
        doses: Collection[int] = (),
        found: Collection[str] = (),
    ) -> "Knowledge":
        """`settings` are an estimator's parameters, and `outputs` name the equations that they may speak of.

        The `leading` equations stand before those. `doses` are variables. A guess has none of the `found` states.
        """
        names = Names.checked(variables, settings.get("constants"), settings.get("functions"))
        names = names.varying(key := "per_run" if what == "states" else "per_group", settings.get(key))
        n_states = len(leading) + len(outputs)
        onsets = _onsets(starts or {}, names, n_states, doses)
        fixed = {i: onsets.pop(i).value for i in list(onsets) if onsets[i].is_scalar}  # such as "0" or "1/3"
        given = _equations("known", settings.get("known"), names, outputs, what)
        require, forbid = (_by_output(key, settings.get(key), outputs, what) for key in ("require", "forbid"))
        rules = [
            read_rule(name, require.get(name), forbid.get(name), given.get(name), names, operators)
            for name in outputs
        ]
        if (most := settings.get("max_size")) is not None:  # each other equation has a node at least
            rules = [rule._replace(largest=max(most - len(outputs) + 1, 1)) for rule in rules]
        model = _model(names, outputs, given, rules, leading, likelihoods, onsets)
        with naming("conserve"):
            laws = read_laws(listed(settings.get("conserve")), names, outputs, bool(leading))
        model = with_laws(model, laws, rules, names)

        texts = settings.get("guesses")
        texts = [texts] if isinstance(texts, Mapping) else listed(texts)
        if len(texts) > MOST_GUESSES:
            raise ValueError(f"guesses has {len(texts):,} models, and the limit is {MOST_GUESSES}.")
        guesses = []
        for k, text in enumerate(texts):
            whole = given | _equations(f"guesses[{k}]", text, names, outputs, what)
            whole = dict.fromkeys(found, ZERO) | whole
            if missing := [name for name in outputs if name not in whole]:
                raise ValueError(f"guesses[{k}] lacks an equation for {missing}. A guess is a whole model.")
            if any(map(holes_of, whole.values())):
                raise ValueError(f"guesses[{k}] holds an unknown function. A guess is a whole model.")
            guesses.append(_model(names, outputs, whole, rules, leading, likelihoods, onsets))

        used = {named.name for one in (model, *guesses) for named in one.constants}
        if unused := [named.name for named in names.constants if named.name not in used]:
            raise ValueError(f"constants has {unused}, which stand in no equation of known or guesses.")
        if unused := [
            name
            for k, name in enumerate(names.functions)
            if not any(k in holes_of(e) for e in given.values())
        ]:
            raise ValueError(f"functions has {unused}, which stand in no equation of known.")
        for one in (model, *guesses):
            _check_doses(one, doses, names)
        numbers = {i: 0.0 if isinstance(start, str) else start for i, start in (starts or {}).items()} | fixed
        model, *guesses = (replace(one, starts=numbers) for one in (model, *guesses))
        return cls(model, guesses, bool(len(laws)))


def _onsets(
    starts: Mapping[int, float | str], names: Names, n_states: int, doses: Collection[int]
) -> dict[int, Expr]:
    """The starts that are given as text."""
    onsets = {}
    for i, text in starts.items():
        if isinstance(text, str):
            with naming(f"starts[{names.variables[i]!r}]"):
                onsets[i] = names.read(text)
                if holes_of(onsets[i]) or any(k < n_states or k in doses for k in variables_of(onsets[i])):
                    raise ValueError(
                        "a start may use constants and inputs, but no state, dose or unknown function."
                    )
    return onsets


def _check_doses(model: Model, doses: Collection[int], names: Names) -> None:
    """An impulse has no square, and no function of it has a meaning."""
    for i, equation in enumerate(model.equations):
        if model.is_whole(i) or not variables_of(equation) & set(doses):
            continue
        for term in terms_of(expand(equation)):
            dosed = [factor for factor in factors_of(term) if variables_of(factor) & set(doses)]
            if len(dosed) > 1 or any(factor.op != VARIABLE for factor in dosed):
                raise ValueError(
                    f"A dose must stand in a term of its own, as in 'dose/V', and not as in {names.shown(term)!r}."
                )


def _by_output(parameter: str, value: Any, outputs: Sequence[str], what: str) -> dict[str, Any]:
    if what == "targets" and parameter in ("require", "forbid") and not isinstance(value, Mapping | None):
        value = dict.fromkeys(outputs, listed(value))
    if not isinstance(value, Mapping | None):
        raise ValueError(f"{parameter} must be a dict from the names of the {what} to text, not {value!r}.")
    return by_name(parameter, value, outputs, what)


def _equations(
    parameter: str, value: Any, names: Names, outputs: Sequence[str], what: str
) -> dict[str, Expr]:
    """One output's equation may be given bare."""
    bare = isinstance(value, str) and len(outputs) == 1
    equations = {}
    for name, text in _by_output(parameter, {outputs[0]: value} if bare else value, outputs, what).items():
        with naming(parameter if bare else f"{parameter}[{name!r}]"):
            equations[name] = names.read(text)
    return equations


def _model(
    names: Names,
    outputs: Sequence[str],
    given: Mapping[str, Expr],
    rules: Sequence[Rule],
    leading: System,
    likelihoods: Sequence[Likelihood],
    onsets: Mapping[int, Expr],
) -> Model:
    """With a hole for each equation that is not `given`, and only the constants and functions that it uses."""
    variables = tuple(names.variables)
    holes = [
        Hole(name, variables, len(leading) + i, rules[i])
        for i, name in enumerate(outputs)
        if name not in given
    ]
    wholes = {one.name: hole(k, map(variable, range(len(variables)))) for k, one in enumerate(holes)}
    draft = Model((*given.values(), *onsets.values()), ())
    used = sorted({k for equation in draft.equations for k in parameters_of(equation)})
    places = {}
    for k, name in enumerate(names.functions):
        if calls := draft.calls(k):
            places[k] = len(holes)
            holes.append(Hole(name, _argument_names(name, calls, names)))

    def renumbered(node: Expr) -> Expr:
        if node.op >= HOLE:
            return hole(places[node.op - HOLE], node.args)
        return parameter(used.index(int(node.value))) if node.op == PARAMETER else node

    written = draft.rewritten(renumbered)
    equations = wholes | dict(zip(given, written, strict=False))
    system = (*leading, *(equations[name] for name in outputs))
    begun = dict(zip(onsets, written[len(given) :], strict=True))
    return Model(
        system, tuple(likelihoods), tuple(names.constants[k] for k in used), tuple(holes), onsets=begun
    )


def _argument_names(function: str, calls: list[Expr], names: Names) -> tuple[str, ...]:
    """Those of the variables that it takes, if they are always the same."""
    if len(counts := {len(call.args) for call in calls}) > 1:
        raise ValueError(
            f"known: the function {function!r} takes {min(counts)} argument(s), but also {max(counts)}."
        )
    arguments = calls[0].args
    if len(arguments) > 12:
        raise ValueError(
            f"known: the function {function!r} takes {len(arguments)} arguments, and the limit is 12."
        )
    if len(calls) == 1 and len({arg.form for arg in arguments if arg.op == VARIABLE}) == len(arguments):
        return tuple(names.variables[int(arg.value)] for arg in arguments)
    return ("z",) if len(arguments) == 1 else tuple(f"z{k}" for k in range(len(arguments)))


def read_likelihoods(
    noise: Any, absolute: Collection[str], outputs: Sequence[str], values: Array, what: str
) -> list[Likelihood]:
    """`values` are `(points, outputs)`, and `absolute` names the outputs whose standard deviation is known."""
    kinds, likelihoods = by_name("noise", noise, outputs, what), []
    for name, column in zip(outputs, values.T, strict=True):
        kind = kinds.get(name, "auto")
        if not isinstance(kind, str) or kind not in LIKELIHOODS:
            raise ValueError(f"noise must be one of {list(LIKELIHOODS)}, not {kind!r}.")
        with naming(repr(name)):
            likelihoods.append(LIKELIHOODS[kind].of(column, name in absolute))
    return likelihoods


def impossible(
    likelihood: Likelihood, values: Array, sigma: Array, starts: Array | bool = False
) -> tuple[Array, str]:
    """The values that a likelihood rules out, and why. A run may have a zero among its `starts`."""
    seen = np.isfinite(values)
    if likelihood.absolute and (wrong := seen & ~((sigma > 0) & np.isfinite(sigma))).any():
        return wrong, "has no sigma above 0"
    return likelihood.impossible(values, starts)
