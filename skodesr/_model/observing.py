"""The parameter `observe`, read and checked. It gives the formula of each measured column that is no state."""

from collections.abc import Collection, Mapping

from skodesr._expressions.operators import HOLE, INCREASE
from skodesr._expressions.tree import Expr, holes_of, replaced, variables_of, walk
from skodesr._model.text import Names, WrittenEquation, naming


def read_observed(
    texts: Mapping[str, str], names: Names, n_states: int, doses: Collection[int]
) -> dict[str, WrittenEquation]:
    """Return the equation of each observed column. `doses` are indices among the variables."""
    equations = {}
    for column, text in texts.items():
        with naming(f"observe[{column!r}]"):
            formula = _read_formula(text, names)
            refuse_observed(formula, texts, names)
            used = variables_of(formula)
            used_doses = used & set(doses)
            if used_doses:
                dose = names.variables[min(used_doses)]
                raise ValueError(f"{dose!r} is a dose, which has no value between its times.")
            if not any(k < n_states for k in used) and not names.definitions:
                raise ValueError(f"{text!r} holds no state.")
        equations[column] = WrittenEquation.of(formula, text)
    return equations


def refuse_observed(expr: Expr, observed: Collection[str], names: Names) -> None:
    """Refuse an expression that uses an observed column as if it were a state."""
    for k in sorted(variables_of(expr)):
        name = names.variables[k]
        if name in observed:
            raise ValueError(
                f"{name!r} is in observe, so it is no state. Write its expression over the states in its place."
            )


def _read_formula(text: str, names: Names) -> Expr:
    """Return the expression of a text that may call `increase`, but no unknown function."""
    # The parser does not know `increase`, so it is read as one more unknown function, which is then replaced.
    increase = len(names.functions)
    formula = names._replace(functions=(*names.functions, "increase")).read(text)
    others = holes_of(formula) - {increase}
    if others:
        raise ValueError(
            f"the unknown function {names.functions[min(others)]!r} may stand in an equation, but not here."
        )
    if any(node.op >= HOLE and len(node.args) > 1 for node in walk(formula)):
        raise ValueError("increase takes one argument.")
    return replaced(formula, _as_increase)


def _as_increase(node: Expr) -> Expr | None:
    if node.op >= HOLE:
        return Expr(INCREASE, node.args)
    return None
