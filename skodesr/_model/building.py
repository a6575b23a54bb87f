"""Building a `Model` from what the user has stated."""

from collections.abc import Mapping, Sequence

from skodesr._expressions.operators import HOLE, PARAMETER, VARIABLE
from skodesr._expressions.tree import Expr, hole, parameter, parameters_of, variable
from skodesr._model.assembly import calls_of, rewrite
from skodesr._model.definitions import definitions_in
from skodesr._model.model import Hole, Label, Model
from skodesr._model.statements import Statements
from skodesr._model.text import Names, WrittenEquation

# The most arguments of an unknown function.
_MOST_ARGUMENTS = 12


def build_model(statements: Statements, given: Mapping[str, WrittenEquation]) -> Model:
    """Return the model with the `given` equations, and with a hole for each other equation.

    It has only those of the declared constants and functions that it uses.
    """
    outline = statements.outline
    whole_holes = _whole_holes(statements, given)
    expressions = [equation.expression for equation in given.values()]
    expressions += statements.starts.formulas.values()
    expressions += statements.lags.values()
    used = _UsedNames(statements.names, expressions, first_hole=len(whole_holes))

    equations = list(outline.leading)
    texts: list[str | None] = [None] * len(outline.leading)
    searched = [one.name for one in whole_holes]
    all_variables = [variable(k) for k in range(len(outline.variables))]
    for name in outline.equation_names:
        if name in given:
            equations.append(used.renumbered(given[name].expression))
            texts.append(given[name].text)
        else:
            equations.append(hole(searched.index(name), all_variables))
            texts.append(None)

    defined = {name: part.text for name, part in statements.names.definitions.items()}
    return Model(
        equations=tuple(equations),
        likelihoods=tuple(outline.likelihoods),
        constants=used.constants,
        holes=(*whole_holes, *used.holes),
        starts=statements.starts.values,
        start_formulas={i: used.renumbered(formula) for i, formula in statements.starts.formulas.items()},
        outputs=tuple(statements.observed_places),
        doses=tuple(k - outline.n_equations for k in outline.doses),
        lags={k: used.renumbered(lag) for k, lag in statements.lags.items()},
        label=Label(texts=tuple(texts), definitions=definitions_in(texts, defined)),
    )


def _whole_holes(statements: Statements, given: Mapping[str, WrittenEquation]) -> list[Hole]:
    """Return a hole for each equation that is not `given`."""
    outline = statements.outline
    holes = []
    for i, name in enumerate(outline.equation_names):
        if name not in given:
            equation = len(outline.leading) + i
            holes.append(Hole(name, tuple(outline.variables), equation, statements.rules[i]))
    return holes


class _UsedNames:
    """The declared constants and functions that some expressions use, and the indices that they get in a model."""

    def __init__(self, names: Names, expressions: Sequence[Expr], first_hole: int) -> None:
        declared_indices: set[int] = set()
        for expression in expressions:
            declared_indices |= parameters_of(expression)
        used = sorted(declared_indices)
        self.constants = tuple(names.constants[k] for k in used)
        self._constant_indices = {old: new for new, old in enumerate(used)}

        self.holes: list[Hole] = []
        self._hole_indices = {}
        for k, function in enumerate(names.functions):
            calls = calls_of(expressions, k)
            if calls:
                _check_arguments(function, calls)
                self._hole_indices[k] = first_hole + len(self.holes)
                self.holes.append(Hole(function, _argument_names(calls, names)))

    def renumbered(self, expression: Expr) -> Expr:
        """Return one of the expressions, with the model's indices for its constants and functions."""
        return rewrite(expression, self._renumbered_node)

    def _renumbered_node(self, node: Expr) -> Expr:
        if node.op >= HOLE:
            return hole(self._hole_indices[node.op - HOLE], node.args)
        if node.op == PARAMETER:
            return parameter(self._constant_indices[int(node.value)])
        return node


def _check_arguments(function: str, calls: Sequence[Expr]) -> None:
    """Refuse an unknown function whose calls differ in their number of arguments, or have too many."""
    counts = [len(call.args) for call in calls]
    fewest = min(counts)
    most = max(counts)
    if fewest != most:
        raise ValueError(f"known: the function {function!r} takes {fewest} argument(s), but also {most}.")
    if most > _MOST_ARGUMENTS:
        raise ValueError(
            f"known: the function {function!r} takes {most} arguments, and the limit is {_MOST_ARGUMENTS}."
        )


def _argument_names(calls: Sequence[Expr], names: Names) -> tuple[str, ...]:
    """Return the names under which the arguments of an unknown function are shown.

    If it always takes the same distinct variables, those are their names. Otherwise they are z, or z0, z1 and so on.
    """
    arguments = calls[0].args
    distinct_variables = {argument.form for argument in arguments if argument.op == VARIABLE}
    if len(calls) == 1 and len(distinct_variables) == len(arguments):
        return tuple(names.variables[int(argument.value)] for argument in arguments)
    if len(arguments) == 1:
        return ("z",)
    return tuple(f"z{k}" for k in range(len(arguments)))
