"""An answer as plain values, and back. The keys are part of the stored format, so they must never change."""

from collections.abc import Sequence
from typing import Any

from skodesr._estimators.answers import Answer, Findings, Starts
from skodesr._expressions.storage import from_plain, to_plain
from skodesr._expressions.tree import Expr, hole, variable
from skodesr._inference.traces import Optimum, Trace
from skodesr._model.catalogue.entries import entries
from skodesr._model.catalogue.files import own_entry
from skodesr._model.constants import Constant
from skodesr._model.model import EXTENSION_TITLE, Hole, Label, Model, Rest, Solution
from skodesr._model.population import Population

Stored = dict[str, Any]

# The stored equation of an output is wrapped in a list that begins with this tag.
_OUTPUT = "observed"
# These fields of an answer are stored as they are, and every version of the format has them.
_REQUIRED = ("covariance", "errors", "cost", "source", "score", "chi_square")
# These are stored as they are too, but an older file may lack them.
_OPTIONAL = (
    "runs",
    "own_covariances",
    "probability",
    "own_share",
    "stand_in_share",
    "sizes",
    "own_links",
    "own_constants",
    "owners",
    "ties",
    "arbitrary",
    "unresolved",
    "log_likelihood",
    "aic",
)


def stored_answer(answer: Answer) -> Stored:
    """Return the answer as plain values."""
    stored = _stored_model(answer.model, answer.solution)
    for field in (*_REQUIRED, *_OPTIONAL):
        stored[field] = getattr(answer, field)
    stored["findings"] = answer.findings._asdict()
    stored["population"] = None if answer.population is None else answer.population.stored()
    stored["fitted_starts"] = None if answer.starts is None else answer.starts._asdict()
    stored["next_run"] = dict(answer.next_run)
    stored["optima"] = [_stored_optimum(optimum) for optimum in answer.optima]
    return stored


def _stored_model(model: Model, solution: Solution) -> Stored:
    constants = []
    for named, value in zip(model.constants, solution.constants, strict=True):
        constants.append(
            {"name": named.name, "low": named.low, "high": named.high, "pure": named.is_pure, "value": value}
        )
    holes = []
    for one, filling in zip(model.holes, solution.fillings, strict=True):
        holes.append(_stored_hole(one, filling))
    return {
        "equations": [_stored_equation(model, i) for i in range(len(model.equations))],
        "constants": constants,
        "holes": holes,
        "starts": dict(model.starts),
        "onsets": {state: to_plain(formula) for state, formula in model.start_formulas.items()},
        "lags": {k: to_plain(lag) for k, lag in model.lags.items()},
        "rests": {state: [to_plain(part) for part in rest.parts] for state, rest in model.rests.items()},
        "sigmas": {column: to_plain(formula) for column, formula in model.sigmas.items()},
        "label": stored_label(model.label),
    }


def _stored_hole(one: Hole, filling: Expr) -> Stored:
    """Return a hole with its filling. One that is a whole equation takes all variables, and stores no arguments."""
    is_function = one.equation is None
    return {
        "name": one.name,
        "equation": one.equation,
        "arguments": list(one.arguments) if is_function else None,
        "filling": to_plain(filling),
    }


def _stored_equation(model: Model, i: int) -> list[Any] | None:
    """Return equation i as nested lists, or None if it is one whole hole."""
    if model.is_whole(i):
        return None
    plain = to_plain(model.equations[i])
    if i in model.outputs:
        return [_OUTPUT, plain]
    return plain


def _stored_optimum(optimum: Optimum) -> Stored:
    stored = optimum._asdict()
    stored["traces"] = [trace._asdict() for trace in optimum.traces]
    return stored


def restored_answer(stored: Stored, variables: Sequence[str], doses: Sequence[int]) -> Answer:
    """Return the answer that was stored. `doses` are the places of the doses among the inputs."""
    fields = {field: stored[field] for field in _REQUIRED}
    for field in (*_OPTIONAL, "next_run"):
        if field in stored:
            fields[field] = stored[field]
    if stored.get("population"):
        fields["population"] = Population.restored(stored["population"])
    if stored.get("fitted_starts"):
        fields["starts"] = Starts(**stored["fitted_starts"])

    fillings = tuple(from_plain(one["filling"]) for one in stored["holes"])
    values = tuple(named["value"] for named in stored["constants"])
    return Answer(
        model=_restored_model(stored, variables, doses),
        solution=Solution(fillings, values),
        findings=Findings(**stored["findings"]),
        optima=tuple(_restored_optimum(optimum) for optimum in stored.get("optima", ())),
        **fields,
    )


def _restored_model(stored: Stored, variables: Sequence[str], doses: Sequence[int]) -> Model:
    holes = []
    for one in stored["holes"]:
        arguments = tuple(one["arguments"] or variables)
        holes.append(Hole(one["name"], arguments, one["equation"]))
    constants = [
        Constant(named["name"], low=named["low"], high=named["high"], is_pure=named.get("pure", False))
        for named in stored["constants"]
    ]

    hole_of_equation = {one.equation: k for k, one in enumerate(holes)}
    all_variables = [variable(k) for k in range(len(variables))]
    equations = []
    outputs = []
    for i, plain in enumerate(stored["equations"]):
        if plain is None:
            equations.append(hole(hole_of_equation[i], all_variables))
        elif plain[0] == _OUTPUT:
            equations.append(from_plain(plain[1]))
            outputs.append(i)
        else:
            equations.append(from_plain(plain))

    return Model(
        equations=tuple(equations),
        likelihoods=(),
        constants=tuple(constants),
        holes=tuple(holes),
        starts=stored.get("starts", {}),
        start_formulas=_restored_formulas(stored.get("onsets", {})),
        outputs=tuple(outputs),
        doses=tuple(doses),
        lags=_restored_formulas(stored.get("lags", {})),
        rests={state: _restored_rest(parts) for state, parts in stored.get("rests", {}).items()},
        sigmas=_restored_formulas(stored.get("sigmas", {})),
        label=_loaded_label(stored["label"]),
    )


def _restored_formulas(stored: dict[int, Any]) -> dict[int, Expr]:
    return {place: from_plain(plain) for place, plain in stored.items()}


def _restored_rest(parts: list[Any]) -> Rest:
    """Return a rest from its origin, if it has one, and its start."""
    *origins, start = map(from_plain, parts)
    return Rest(origins[0] if origins else None, start)


def _restored_optimum(stored: Stored) -> Optimum:
    traces = [Trace(**trace) for trace in stored["traces"]]
    return Optimum(**stored)._replace(traces=traces)


def stored_label(label: Label) -> dict[str, Any]:
    """Return a label's plain values. The format holds the title in place of the name and the mark of an added term.

    The user's own entry is stored whole, so that a model does not need its file. The catalogue's is found by name.
    """
    return {
        "name": label.title,
        "price": label.price,
        "texts": label.texts,
        "hidden": label.hidden,
        "roles": label.roles,
        "own_entry": None if label.entry is None else label.entry.own_table,
        "definitions": [[name, text] for name, text in label.definitions.items()],
    }


def _loaded_label(stored: dict[str, Any]) -> Label:
    title = stored["name"]
    name = title.removesuffix(EXTENSION_TITLE)
    own_table = stored.get("own_entry")
    return Label(
        name=name,
        price=stored["price"],
        texts=stored["texts"],
        hidden=stored["hidden"],
        roles=stored["roles"],
        definitions=dict(stored.get("definitions", ())),
        is_extended=title.endswith(EXTENSION_TITLE),
        entry=entries().get(name) if own_table is None else own_entry(name, own_table),
    )
