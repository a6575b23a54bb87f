"""How an answer is judged. docs/benchmarks.md defines each measure."""

from collections.abc import Hashable

import numpy as np
import sympy

from benchmarks.problems import Array, Flow, Problem, clean_table, generator, is_system, truth, values

_JUDGING_SEED = 10**6
_WAVES = (sympy.sin, sympy.cos)


def r2(true: Array, predicted: Array) -> float:
    """Variance-weighted over the cells that are not blank; minus infinity if a prediction is missing."""
    if not np.isfinite(predicted).all():
        return -np.inf
    with np.errstate(all="ignore"):
        return float(
            1 - np.nansum((true - predicted) ** 2) / np.nansum((true - np.nanmean(true, axis=0)) ** 2)
        )


def size(equations: list[sympy.Expr]) -> int:
    return sum(1 for equation in equations for _ in sympy.preorder_traversal(equation))


def numerical(problem: Problem, answer: list[sympy.Expr], runs: int, noise: float) -> dict[str, float]:
    if not is_system(problem):
        return _table_measures(problem, answer[0], noise) | {"size": size(answer)}
    t, true, found = np.linspace(*problem["times"]), Flow(truth(problem)), Flow(answer)

    def follows(start: list[float]) -> bool:
        return r2(true(start, t), found(start, t)) > 0.9

    return {
        "reconstruction": all(map(follows, problem["train"][:runs])),
        "generalization": follows(problem["test"]),
        "size": size(answer),
    }


def _table_measures(problem: Problem, formula: sympy.Expr, noise: float) -> dict[str, float]:
    rng = generator(problem, _JUDGING_SEED)
    (X, y), (wide_X, wide_y) = (clean_table(problem, 2000, rng, wider) for wider in (1, 2))
    typical = (np.median if "log" in problem else np.mean)(np.abs(wide_y))
    with np.errstate(all="ignore"):
        errors = np.abs(values(formula, wide_X) - wide_y) / (np.abs(wide_y) + typical / 1000)
        extrapolates = np.quantile(np.nan_to_num(errors, nan=1e9), 0.9) < max(noise, 1e-4)
    short = size([formula]) <= 4 + 1.5 * size(truth(problem))
    return {"solved": bool(extrapolates and short), "accurate": r2(y, values(formula, X)) > 0.999}


def exact_form(problem: Problem, answer: list[sympy.Expr]) -> bool:
    """Whether every equation has the true expanded terms, whatever their constants, signs and phases."""
    return all(_terms(true) == _terms(found) for true, found in zip(truth(problem), answer, strict=True))


def _terms(equation: sympy.Expr) -> set[Hashable]:
    return set(map(_shape, sympy.Add.make_args(sympy.expand(equation, log=False))))


def _shape(expr: sympy.Expr) -> Hashable:
    if expr.is_number or expr.is_Symbol:
        return None if expr.is_number else expr.name
    if expr.is_Pow and expr.exp.is_number:
        return _shape(expr.base), round(float(expr.exp), 1)
    called = expr.func in (*_WAVES, sympy.exp, sympy.log)
    parts = sympy.Add.make_args(expr.args[0]) if called else expr.args
    shapes = sorted((_shape(p) for p in parts if not (p.is_number and (called or expr.is_Mul))), key=str)
    if expr.is_Mul and len(shapes) == 1:
        return shapes[0]
    return "wave" if expr.func in _WAVES else expr.func.__name__, *shapes


def symbolic_solution(problem: Problem, answer: list[sympy.Expr]) -> bool:
    """The Graph-Eq paper's test: SymPy simplifies the difference from the truth to zero.

    Constants are first rounded to 3 significant digits, and variables with a positive range are positive.
    """
    positive = {
        sympy.Symbol(f"x{i}"): sympy.Symbol(f"x{i}", positive=True)
        for i, low in enumerate(problem.get("low", ()))
        if low >= 0
    }

    def rounded(expr: sympy.Expr) -> sympy.Expr:
        return expr.xreplace(
            positive | {f: sympy.Rational(f"{float(f):.3g}") for f in expr.atoms(sympy.Float)}
        )

    differences = [rounded(true) - rounded(found) for true, found in zip(truth(problem), answer, strict=True)]
    # Simplifying can take minutes, and a difference that is not zero at one point needs none.
    probe = (
        clean_table(problem, 50, generator(problem, 0))[0] if "low" in problem else np.array(problem["train"])
    )
    plain = {new: old for old, new in positive.items()}
    if any((np.abs(values(d.xreplace(plain), probe)) > 1e-6).mean() > 0.5 for d in differences):
        return False
    return all(sympy.simplify(difference) == 0 for difference in differences)
