"""`python -m benchmarks.rate_laws PROBLEM.yaml ...`: finding again the rate laws of published models.

Each PEtab problem is simulated at its nominal values and its own times, with relative noise. One nonlinear rate law at
a time then becomes an unknown function of the variables that it holds, and all else stays as published. A law is found
if its true form comes first, or is a close rival: one with at least a tenth of the highest probability.
"""

import argparse
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import sympy
from sklearn.base import clone

import skodesr
from skodesr._expressions.parsing import names_in
from skodesr._expressions.symbolic import to_sympy
from skodesr._model.definitions import with_definitions
from skodesr._model.text import Names

_RIVAL = 0.1
_FLOOR = 0.01  # Below this share of its column's largest value, a value's noise shrinks no further.
_FUNCTION = "unknown_law"


class Law(NamedTuple):
    name: str
    arguments: list[str]
    formula: sympy.Expr  # It holds the published numbers.


def form(formula: sympy.Expr) -> tuple[frozenset[str], ...]:
    """Return the terms above and below a formula's fraction bar, without their coefficients.

    A whole power counts as it is, and any other only as a power.
    """
    positive = {symbol: sympy.Symbol(symbol.name, positive=True) for symbol in formula.free_symbols}
    formula = sympy.expand_power_base(formula.xreplace(positive))
    marks = {}
    for power in formula.atoms(sympy.Pow):
        exponent = float(power.exp) if power.exp.is_number else 0.5
        if exponent == round(exponent):
            marks[power] = power.base ** round(exponent)
        else:
            marks[power] = sympy.Symbol(f"({power.base})^?") ** int(np.sign(exponent))
    marks |= {call: sympy.Symbol(f"{call.func}{call.free_symbols}") for call in formula.atoms(sympy.Function)}
    parts = sympy.fraction(sympy.together(formula.replace(marks.__contains__, marks.get)))
    return tuple(
        frozenset(str(term.as_coeff_Mul()[1]) for term in sympy.Add.make_args(sympy.expand(part)))
        for part in parts
    )


def nonlinear_laws(model: skodesr.MIORegressor) -> Iterator[Law]:
    """Yield each definition in the model's equations that is not linear in the states.

    Its arguments are its states, its inputs, and any *signal*: a definition that follows only inputs and time.
    """
    known, define, inputs = map(model.get_params().__getitem__, ["known", "define", "inputs"])
    variables = [*known, *inputs, "t"]
    states = set(sympy.symbols(list(known)))

    def formulas(variables: list[str], define: Mapping[str, str]) -> dict[str, sympy.Expr]:
        names = with_definitions(Names(variables), define)
        return {name: to_sympy(names.read(name), variables) for name in define}

    written_out = formulas(variables, define)
    signals = [name for name, one in written_out.items() if one.free_symbols and not one.has(*states)]
    others = {name: text for name, text in define.items() if name not in signals}
    in_signals = formulas([*variables, *signals], others)
    used = {name for text in known.values() for name in names_in(text)}
    for name in filter(used.__contains__, others):
        formula = in_signals[name]
        if any(formula.diff(state).has(*states) for state in formula.free_symbols & states):
            yield Law(name, sorted(map(str, formula.free_symbols)), formula)


def simulated(
    model: skodesr.MIORegressor, runs: list[pd.DataFrame], noise: float, seed: int
) -> tuple[list[pd.DataFrame], dict[str, str]]:
    """Return the runs with simulated values in the place of the measured ones, and the formula of each one's noise."""
    rng = np.random.default_rng(seed)
    columns = list(model.get_params()["observe"])
    truths = [
        predicted[columns].mask(run[columns].isna())
        for run, predicted in zip(runs, clone(model).fit(runs).predict(runs), strict=True)
    ]
    floors = _FLOOR * pd.concat(truths).abs().max()
    kept = ["time", *model.get_params()["inputs"]]
    noisy = [
        run[kept].join(truth + noise * np.sqrt(truth**2 + floors**2) * rng.normal(size=truth.shape))
        for run, truth in zip(runs, truths, strict=True)
    ]
    return noisy, {column: f"{noise}*sqrt({column}^2 + {floors[column] ** 2})" for column in columns}


def place_of_truth(fitted: skodesr.MIORegressor, law: Law) -> int | None:
    """Return the row of the true form among the first candidate and its close rivals, or None."""
    probabilities = fitted.candidates_["probability"].to_numpy()
    for row in np.flatnonzero(~(probabilities < _RIVAL * probabilities[0])).tolist():
        found = fitted.select(row).functions_[_FUNCTION](*sympy.symbols(law.arguments))
        if form(found) == form(law.formula):
            return row
    return None


def trials(path: Path, noise: float, seed: int, most: int | None) -> Iterator[dict[str, object]]:
    """Yield the outcome for each law of one problem, or for so many that are evenly spread over its list."""
    model, measured = skodesr.read_petab(path, estimate=[])
    laws = list(nonlinear_laws(model))
    if not laws:
        return
    if most is not None and len(laws) > most:
        laws = [laws[k] for k in np.linspace(0, len(laws) - 1, most).round().astype(int)]
    runs, sigma = simulated(model, measured, noise, seed)
    for law in laws:
        define = model.get_params()["define"] | {law.name: f"{_FUNCTION}({', '.join(law.arguments)})"}
        search = clone(model).set_params(
            define=define, functions=[_FUNCTION], sigma=sigma, noise="additive", random_state=seed
        )
        began = time.process_time()
        search.fit(runs)
        yield {
            "problem": path.parent.name,
            "law": law.name,
            "truth": sympy.N(law.formula, 3),
            "answer": sympy.N(search.functions_[_FUNCTION](*sympy.symbols(law.arguments)), 3),
            "seconds": round(time.process_time() - began, 1),
            "verdict": search.verdict_,
            "row": place_of_truth(search, law),
        }


def main(arguments: list[str] | None = None) -> pd.DataFrame:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", type=Path, help="the YAML files of PEtab problems")
    parser.add_argument("--noise", type=float, default=0.02)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--most", type=int, help="the most laws to take from each problem")
    options = parser.parse_args(arguments)

    rows = []
    with warnings.catch_warnings(action="ignore"):
        for path in options.problems:
            for row in trials(path, options.noise, options.seed, options.most):
                print(*(f"{key}: {value}" for key, value in row.items()), sep="; ", flush=True)
                rows.append(row)
    table = pd.DataFrame(rows, columns=["problem", "law", "truth", "answer", "seconds", "verdict", "row"])
    first, found = (table["row"] == 0).sum(), table["row"].notna().sum()
    print(
        f"Of {len(table)} laws, the true form is first for {first}, and first or a close rival for {found}."
    )
    return table


if __name__ == "__main__":
    main()
