"""What the user knows, read into models. Contradictions are refused here, before any fitting."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._data.arguments import by_name, is_auto, listed
from skodesr._expressions.operators import HOLE, PARAMETER, VARIABLE
from skodesr._expressions.tree import (
    ZERO,
    Expr,
    System,
    hole,
    holes_of,
    parameter,
    parameters_of,
    variable,
    variables_of,
)
from skodesr._model.catalogue.choice import Catalogue, checked_names, hint, misplaced_dose, rate_laws
from skodesr._model.catalogue.entries import Entry, entries
from skodesr._model.catalogue.families import family_fields
from skodesr._model.catalogue.placing import MOST_PLACEMENTS, Setting, placements, places_in
from skodesr._model.constraints import read_laws, read_rule, with_laws
from skodesr._model.likelihood import LIKELIHOODS, Likelihood
from skodesr._model.model import Hole, Label, Model
from skodesr._model.observing import read_lags, read_observed, refuse_observed
from skodesr._model.rules import Rule
from skodesr._model.text import Names, naming

MOST_GUESSES = 50


class Knowledge(NamedTuple):
    """In the user's units."""

    model: Model
    guesses: list[Model]
    conserves: bool  # whether totals were given
    catalogue: Catalogue | None = None  # where standard models compete with the search

    def amended(self, **changes: Any) -> "Knowledge":
        """With those fields of every model changed."""
        model, catalogue = replace(self.model, **changes), self.catalogue
        if catalogue is not None:
            catalogue = catalogue._replace(setting=catalogue.setting._replace(model=model))
        guesses = [replace(guess, **changes) for guess in self.guesses]
        return self._replace(model=model, guesses=guesses, catalogue=catalogue)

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
        drivers: Collection[int] = (),
        whole: bool = True,
        observe: Mapping[str, str] | None = None,
        inputs: Sequence[str] = (),
        lowest: Mapping[int, float] | None = None,
    ) -> "Knowledge":
        """`settings` are an estimator's parameters, and `outputs` name the equations that they may speak of.

        The `leading` equations stand before those. `doses` and `drivers` are variables. A `known` standard model may
        fit the data's variables in several ways. The first is then the model, and the others are guesses. Unless the
        settings are `whole`, they may name constants that only their guesses had. `lowest` is the lowest value of
        each column or input, by variable.
        """
        timed, texts = what == "states", settings.get("guesses")
        texts = [texts] if isinstance(texts, Mapping) else listed(texts)
        if len(texts) > MOST_GUESSES:
            raise ValueError(f"guesses has {len(texts):,} models, and the limit is {MOST_GUESSES}.")
        names = Names.checked(variables, settings.get("constants"), settings.get("functions"))
        named = _standard("known", settings.get("known"), names)
        guessed = [_standard(f"guesses[{k}]", text, names) for k, text in enumerate(texts)]
        further = [one.name for entry in (named, *guessed) if entry for one in entry.constants]
        varying = settings.get(key := "per_run" if timed else "per_group")
        names = names.varying(key, varying, further if whole else listed(varying))
        names, lags = read_lags(settings.get("lags"), names, list(inputs))
        observed = read_observed(observe or {}, names, len(outputs), doses)
        if observed and (entry := next(filter(None, (named, *guessed)), None)):
            raise ValueError(
                f"observe needs equations that are written out. Those of {entry.name!r} are {entry.text}."
            )
        states = [name for name in outputs if name not in observed]
        start_formulas = _start_formulas(starts or {}, names, len(leading) + len(outputs), doses)
        fixed = {
            i: start_formulas.pop(i).value for i in list(start_formulas) if start_formulas[i].is_scalar
        }  # such as "0" or "1/3"
        numbers = {i: 0.0 if isinstance(start, str) else start for i, start in (starts or {}).items()} | fixed
        given = _equations("known", None if named else settings.get("known"), names, states, what, observed)
        require, forbid = (_by_output(key, settings.get(key), states, what) for key in ("require", "forbid"))
        known = {name: equation for name, (equation, _) in given.items()}
        rules = [
            read_rule(name, require.get(name), forbid.get(name), known.get(name), names, operators)
            for name in outputs
        ]
        apart = frozenset(outputs.index(name) for name in observed)
        rules = [
            rule._replace(banned_variables=rule.banned_variables | apart) if name in states else rule
            for name, rule in zip(outputs, rules, strict=True)
        ]
        given |= observed
        if (most := settings.get("max_size")) is not None:  # each other equation has a node at least
            rules = [rule._replace(largest=max(most - len(outputs) + 1, 1)) for rule in rules]
        roles: dict[str, Any] = {
            "starts": numbers,
            "outputs": tuple(sorted(apart)),
            "doses": tuple(k - len(leading) - len(outputs) for k in doses),
        }
        model = replace(
            _model(names, outputs, given, rules, leading, likelihoods, start_formulas, lags), **roles
        )
        with naming("conserve"):
            laws = read_laws(listed(settings.get("conserve")), names, outputs, bool(leading))
            if laws[:, sorted(apart)].any():
                raise ValueError("a column of observe is no state, so it cannot stand in a total.")
        model = with_laws(model, laws, rules, names)

        declared = {one.name: one for one in names.constants}
        setting = Setting(
            model, variables, timed, declared, [] if is_auto(varying) else listed(varying), doses
        )
        setting = setting._replace(lowest=lowest or {}, target=outputs[0])
        restricted = None if settings.get("operators") is None else operators
        catalogue = Catalogue(
            checked_names(settings.get("standard"), timed, [*variables, *outputs]),
            setting._replace(drivers=drivers),
            restricted,
            rules,
        )
        guesses = []
        if named:
            placed = _placed("known", named, setting)
            if not (
                placed := [
                    one for one in placed if catalogue._replace(setting=setting, operators=None).allows(one)
                ]
            ):
                raise ValueError(
                    f"known: {named.name!r} contradicts require, forbid or conserve, or omits a dose."
                )
            model, *guesses = placed
        for k, (text, entry) in enumerate(zip(texts, guessed, strict=True)):
            if entry:
                guesses += _placed(f"guesses[{k}]", entry, setting)
                continue
            bare = (
                {states[0]: text} if isinstance(text, str) and len(likelihoods) == 1 < len(states) else text
            )
            own = given | _equations(f"guesses[{k}]", bare, names, states, what, observed)
            mentioned = {variables[i] for equation, _ in own.values() for i in variables_of(equation)}
            idle = [name for name in setting.hidden if name not in own and name not in mentioned]
            if missing := [name for name in outputs if name not in own and name not in idle]:
                raise ValueError(f"guesses[{k}] lacks an equation for {missing}. A guess is a whole model.")
            if any(holes_of(equation) for equation, _ in own.values()):
                raise ValueError(f"guesses[{k}] holds an unknown function. A guess is a whole model.")
            begun = {i: formula for i, formula in start_formulas.items() if variables[i] not in idle}
            guess = _model(
                names,
                outputs,
                dict.fromkeys(idle, (ZERO, "")) | own,
                rules,
                leading,
                likelihoods,
                begun,
                lags,
            )
            _check_doses(guess, doses, names)
            guesses.append(_without(replace(guess, **roles), idle, setting))

        used = {one.name for each in (model, *guesses) for one in each.constants}
        if unused := [name for name in declared if name not in used and whole]:
            raise ValueError(f"constants has {unused}, which stand in no equation of known or guesses.")
        if unused := [
            name
            for k, name in enumerate(names.functions)
            if not any(k in holes_of(e) for e in known.values())
        ]:
            raise ValueError(f"functions has {unused}, which stand in no equation of known.")
        if not named:
            _check_doses(model, doses, names)
        if model.holes and (given or (not timed and len(outputs) > 1)):
            model = _with_rate_laws(model, settings.get("standard"), timed)
        competes = catalogue.names and len(model.holes) == len(outputs) and not given
        return cls(model, guesses, bool(len(laws)), catalogue if competes else None)


def _with_rate_laws(model: Model, standard: Any, timed: bool) -> Model:
    """Where whole standard models cannot compete, the usual curves may still fill a function of one argument."""
    everything = isinstance(standard, str) and standard == "all"
    names = [name for name, one in entries().items() if one.weight > 1] if everything else listed(standard)
    holes = (
        one._replace(curves=rate_laws(tuple(names)))
        if len(one.arguments) == 1 and (one.equation is None or not timed)
        else one
        for one in model.holes
    )
    return replace(model, holes=tuple(holes))


def _standard(parameter: str, text: Any, names: Names) -> Entry | None:
    """The standard model that a text names, unless the user has given that name to something else."""
    own = [*names.variables, *(one.name for one in names.constants), "pi"]
    if not isinstance(text, str) or not (name := text.strip()).isidentifier() or name in own:
        return None
    if name in family_fields():
        raise ValueError(
            f"{parameter}: {name!r} is a family of models. Pass standard=[{name!r}] to try its members."
        )
    if name not in entries():
        raise ValueError(
            f"{parameter}: {name[:80]!r} is not among the names {own[:-1]}, and is no standard model. {hint(name)}"
        )
    return entries()[name]


def _placed(parameter: str, entry: Entry, setting: Setting) -> list[Model]:
    objections: list[str] = []
    models = placements(entry, setting, customary=True, objections=objections)
    if objections and not models:
        raise ValueError(
            f"{parameter}: {entry.name!r} is {entry.text}. {' '.join(dict.fromkeys(objections))}"
        )
    models = [
        m
        for m in models
        if not any(misplaced_dose(e, places_in(m, setting, setting.doses)) for e in m.equations)
    ]
    if not 0 < len(models) <= MOST_PLACEMENTS:
        need = f"{len(entry.arguments)} column(s) and one target"
        if entry.kind == "system":
            count = " to ".join(map(str, dict.fromkeys([entry.measured, len(entry.formulas)])))
            need = f"runs with {count} measured state(s), {len(entry.arguments)} input(s), and no other hidden states"
        raise ValueError(f"{parameter}: {entry.name!r} is {entry.text}, so it needs {need}.")
    return models


def _without(guess: Model, idle: Sequence[str], setting: Setting) -> Model:
    """The hidden states that a guess does not use."""
    if not setting.timed:
        return guess
    places = [setting.variables.index(name) for name in idle]
    texts = tuple(text for i, text in enumerate(guess.label.texts) if i not in places)
    label = Label(texts=texts, hidden=tuple(name for name in setting.hidden if name not in idle))
    return replace(guess.without_states(places, len(setting.variables)) if idle else guess, label=label)


def _start_formulas(
    starts: Mapping[int, float | str], names: Names, n_states: int, doses: Collection[int]
) -> dict[int, Expr]:
    """The starts that are given as text."""
    start_formulas = {}
    for i, text in starts.items():
        if isinstance(text, str):
            with naming(f"starts[{names.variables[i]!r}]"):
                start_formulas[i] = names.read(text)
                if holes_of(start_formulas[i]) or any(
                    k < n_states or k in doses for k in variables_of(start_formulas[i])
                ):
                    raise ValueError(
                        "a start may use constants and inputs, but no state, dose or unknown function."
                    )
    return start_formulas


def _check_doses(model: Model, doses: Collection[int], names: Names) -> None:
    for i, equation in enumerate(model.equations):
        if not model.is_whole(i) and (term := misplaced_dose(equation, doses)):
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
    parameter: str, value: Any, names: Names, outputs: Sequence[str], what: str, observed: Collection[str]
) -> dict[str, tuple[Expr, str]]:
    """Each with its text. One output's equation may be given bare."""
    bare = isinstance(value, str) and len(outputs) == 1
    equations = {}
    for name, text in _by_output(parameter, {outputs[0]: value} if bare else value, outputs, what).items():
        with naming(parameter if bare else f"{parameter}[{name!r}]"):
            equations[name] = names.read(text), " ".join(str(text).split())
            refuse_observed(equations[name][0], observed, names)
    return equations


def _model(
    names: Names,
    outputs: Sequence[str],
    given: Mapping[str, tuple[Expr, str]],
    rules: Sequence[Rule],
    leading: System,
    likelihoods: Sequence[Likelihood],
    start_formulas: Mapping[int, Expr],
    lags: Mapping[int, Expr],
) -> Model:
    """With a hole for each equation that is not `given`, and only the constants and functions that it uses."""
    variables = tuple(names.variables)
    holes = [
        Hole(name, variables, len(leading) + i, rules[i])
        for i, name in enumerate(outputs)
        if name not in given
    ]
    wholes = {one.name: hole(k, map(variable, range(len(variables)))) for k, one in enumerate(holes)}
    draft = Model(
        (*(equation for equation, _ in given.values()), *start_formulas.values(), *lags.values()), ()
    )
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
    begun = dict(zip(start_formulas, written[len(given) :], strict=False))
    late = dict(zip(lags, written[len(given) + len(start_formulas) :], strict=True))
    constants = tuple(names.constants[k] for k in used)
    texts = (*[None] * len(leading), *(given[name][1] if name in given else None for name in outputs))
    return Model(
        system,
        tuple(likelihoods),
        constants,
        tuple(holes),
        start_formulas=begun,
        lags=late,
        label=Label(texts=texts),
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
        if LIKELIHOODS[kind].highest < np.inf and what == "states":
            raise ValueError(f"noise={kind!r} is for tables, whose sample_weight holds the trials.")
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
