"""One candidate as users see it: its equations, forms, functions and constants, and how it is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import sympy
from scipy.stats import chi2

from skodesr._compiled import Array
from skodesr._expressions.marks import with_lags
from skodesr._expressions.operators import OBSERVED
from skodesr._expressions.storage import from_plain, to_plain
from skodesr._expressions.symbolic import BLANK, to_sympy, to_text
from skodesr._expressions.tree import (
    Expr,
    System,
    constant,
    constants_of,
    hole,
    mul,
    parameter,
    parameters_of,
    power,
    split,
    terms_of,
    variable,
    with_leaves,
)
from skodesr._fitting.uncertainty import Uncertainty, draws
from skodesr._model.model import Constant, Hole, Label, Model, Solution
from skodesr._model.population import Population

Item = TypeVar("Item")
_ADDED = (
    "probability",
    "sizes",
    "own_links",
    "unresolved",
    "log_likelihood",
    "aic",
)  # fields that are stored as they are


class Findings(NamedTuple):
    """How an answer fits. A model that was stored without them has the defaults."""

    explained: tuple[float, ...] = ()  # R² of each state or target
    residuals: tuple[float, ...] = ()  # their root mean square
    fraction: float = 1.0  # of the residuals that counts as independent
    spare: float = np.inf  # degrees of freedom
    known_noise: bool = False  # so that those do not widen intervals
    too_large: bool = False  # whether the residuals are, for a known sigma
    streak: bool = False  # whether they keep one sign for longer than noise would
    loose: tuple[int, ...] = ()  # the unknowns that the data hardly determine
    twin: bool = False  # whether it is the first answer with its simple numbers set free
    doubt: str = ""  # any further reason why it is ambiguous
    remarks: tuple[str, ...] = ()  # notes that hold for this answer alone
    # Of each measured column: its variance as a polynomial in |mean|.
    noise: tuple[tuple[float, ...], ...] = ()
    likelihoods: tuple[str, ...] = ()  # and the name of its kind
    bent: bool = False  # whether a table's bands are linearised; see bands.py


class Answer(NamedTuple):
    """One row of `candidates_`, in the user's units."""

    model: Model
    solution: Solution
    covariance: Array  # of the unknowns, in the directions that the data determine
    errors: Array  # their standard errors
    cost: float
    source: str
    score: float = np.nan
    chi_square: tuple[float, int] | None = None  # and its degrees of freedom, where sigma is known
    findings: Findings = Findings()
    population: Population | None = None  # if runs have hidden states, doses, or constants of their own
    runs: Array = np.zeros((0, 0))  # each run's fitted start, and then its effects; or each group's effects
    own_covariances: Array = np.zeros((0, 0, 0))  # of each group's or run's own unknowns
    own_links: Array = np.zeros((0, 0, 0))  # the covariance between those and the typical ones
    unresolved: Array = np.zeros((0, 0))  # as `Uncertainty` has it, if the data leave any direction open
    log_likelihood: float = np.nan
    aic: float = np.nan
    probability: float = 1.0
    sizes: Array = np.zeros(0)  # of a system's variables
    next_run: Mapping[str, Array] = {}  # and the fields of its `Experiment`

    @classmethod
    def of(
        cls, model: Model, solution: Solution, uncertainty: Uncertainty, cost: float, source: str
    ) -> "Answer":
        answer = cls(model, solution, uncertainty.covariance, uncertainty.errors, cost, source)
        return answer._replace(unresolved=uncertainty.unresolved) if np.isinf(answer.errors).any() else answer

    def with_likelihood(self, value: float, parameters: int) -> "Answer":
        return self._replace(log_likelihood=value, aic=2 * (parameters - value))

    def found(self, **findings: Any) -> "Answer":
        return self._replace(findings=self.findings._replace(**findings))

    def with_chi_square(self, value: float, spare: int, everywhere: bool) -> "Answer":
        """`everywhere` says whether every column has a known sigma."""
        too_large = bool(chi2.sf(value, spare) < 1e-3)
        return self._replace(chi_square=(value, spare)).found(too_large=too_large, known_noise=everywhere)

    @property
    def system(self) -> System:
        """Every equation of the model, with numbers only."""
        values, n = list(map(constant, self.solution.constants)), len(self.model.equations)
        lags = {n + k: constant(lag) for k, lag in self.lags.items()}
        return with_lags(self.model.written_out(self.solution.fillings, values), lags)

    def of_states(self, items: Sequence[Item]) -> list[Item]:
        """Of one item for each equation, those of the columns that are not observed."""
        return [item for i, item in enumerate(items) if i not in self.model.observed]

    @property
    def lags(self) -> dict[int, float]:
        """By the place of each input."""
        if not self.model.lags:
            return {}
        written = Model(tuple(self.model.lags.values()), ()).written_out(
            (), list(map(constant, self.solution.constants))
        )
        return {k: lag.value for k, lag in zip(self.model.lags, written, strict=True)}

    def own_values(self, effects: Array) -> Array:
        """The unknowns `(runs, unknowns)` of runs with these `effects`."""
        if self.population is None:
            return np.tile(self.solution.unknowns, (len(effects), 1))
        return self.population.own_values(self.model, self.solution.unknowns, effects)

    @property
    def effects(self) -> Array:
        """Of each group or run."""
        return self.runs[:, self.runs.shape[1] - (len(self.population.spreads) if self.population else 0) :]

    def own_table(self, names: Sequence[str]) -> dict[str, Array]:
        """The constants that differ by group or run, and then their standard errors, which older files lack."""
        varying: list[int] = (
            np.flatnonzero(self.population.loadings.any(axis=1)).tolist() if self.population else []
        )
        values = self.own_values(self.effects)
        errors = np.sqrt(np.abs(self.own_covariances.diagonal(axis1=1, axis2=2)))
        errors = np.where(np.isinf(self.errors), np.inf, errors if errors.size else np.nan * values)
        own = {names[k]: values[:, k] for k in varying}
        return own | {key: errors[:, k] for k in varying if (key := f"{names[k]}_std_error") not in own}

    def own_system(self, effects: Array) -> System:
        return self.with_unknowns(self.own_values(effects[None])[0]).system

    def of_group(self, group: int, scattered: bool = False) -> "Answer":
        """With that group's constants and their covariance. -1 is a new one, whose own may be `scattered`."""
        if self.population is None:
            return self
        if group < 0:
            spreads = self.population.loadings * self.population.spreads
            return self._replace(covariance=self.covariance + scattered * spreads @ spreads.T)
        own = self.solution.unknowns + self.population.loadings @ self.runs[group]
        return self.with_unknowns(own)._replace(covariance=self.own_covariances[group])

    def with_unknowns(self, unknowns: Array) -> "Answer":
        return self._replace(solution=self.solution.with_unknowns(unknowns))

    @property
    def spreads(self) -> Array:
        """The standard deviation of each unknown between runs."""
        if self.population is None or not len(spreads := self.population.spreads):
            return np.zeros(len(self.errors))
        values = self.own_values(draws(np.zeros(len(spreads)), np.diag(spreads**2)))
        return np.asarray(values.std(axis=0) * self.population.loadings.any(axis=1))

    @property
    def parametrised(self) -> Model:
        """With every unknown as a named constant, and no holes."""
        symbols = iter(map(parameter, range(len(self.errors))))
        named = [next(symbols) for _ in self.model.constants]
        fillings = tuple(with_leaves(filling, symbols) for filling in self.solution.fillings)
        constants = (*self.model.constants, *[Constant("")] * (len(self.errors) - len(named)))
        equations = self.model.written_out(fillings, named)
        return replace(self.model, equations=equations, constants=constants, holes=(), laws=None)

    @property
    def is_written(self) -> bool:
        return any(text is not None for text in self.model.label.texts)

    @property
    def written(self) -> System:
        """With its named constants as symbols, in the equations that somebody wrote down."""
        named = list(map(parameter, range(len(self.model.constants))))
        return self.model.written_out(self.solution.fillings, named) if self.is_written else self.system

    def drawn_unknowns(self, bounded: bool = True) -> Array:
        """Rows from their distribution, within the bounds of the named ones if `bounded`."""
        rows = draws(
            self.solution.unknowns,
            self.covariance,
            np.inf if self.findings.known_noise else self.findings.spare,
        )
        for k, named in enumerate(self.model.constants if bounded else ()):
            rows[:, k] = np.clip(rows[:, k], named.low, named.high)
        return rows

    def names(self, taken: Sequence[str]) -> list[str]:
        """Of the unknowns. A discovered one is c0, c1, ... by its row, with underscores if that name is `taken`."""
        names = [named.name for named in self.model.constants]
        used = {*taken, *names, *(one.name for one in self.model.holes)}
        for row in range(len(names), len(self.errors)):
            names.append(f"c{row}")
            while names[-1] in used:
                names[-1] += "_"
        return names

    def forms(self, variables: Sequence[str]) -> list[sympy.Expr]:
        return [to_sympy(form, variables, self.names(variables)) for form in self.parametrised.equations]

    def functions(self) -> dict[str, sympy.Lambda]:
        return {
            one.name: sympy.Lambda(tuple(map(sympy.Symbol, one.arguments)), to_sympy(filling, one.arguments))
            for one, filling in zip(self.model.holes, self.solution.fillings, strict=True)
            if one.equation is None
        }

    def constants(self, variables: Sequence[str], outputs: Sequence[str]) -> pd.DataFrame:
        """`outputs` name the last equations."""
        rows = [
            (*self._place(k, variables, outputs), value) for k, value in enumerate(self.solution.constants)
        ]
        for one, filling in zip(self.model.holes, self.solution.fillings, strict=True):
            for coefficient, body in map(split, terms_of(filling)):
                rows += [
                    (one.name, _term_text(body, one.arguments), value) for value in constants_of(coefficient)
                ]
                rows += [
                    (one.name, _term_text(body, one.arguments, k), v)
                    for k, v in enumerate(constants_of(body))
                ]
        table = pd.DataFrame(rows, columns=["equation", "term", "value"]).astype({"value": float})
        return table.assign(std_error=self.errors, name=self.names(variables), spread=self.spreads)

    def covariances(self, variables: Sequence[str]) -> pd.DataFrame:
        names, unknown = self.names(variables), np.isinf(self.errors)
        matrix = np.where(unknown | unknown[:, None], np.nan, self.covariance)
        matrix[unknown, unknown] = np.inf
        return pd.DataFrame(matrix, names, names)

    def _place(self, index: int, variables: Sequence[str], outputs: Sequence[str]) -> tuple[str, str]:
        """The first equation and term in which a named constant stands."""
        names = [BLANK if k == index else named.name for k, named in enumerate(self.model.constants)]
        for output, equation in zip(outputs, self.model.equations[-len(outputs) :], strict=True):
            for term in terms_of(equation.args[0] if equation.op == OBSERVED else equation):
                if index in parameters_of(term):
                    bare = mul(term, power(parameter(index), -1))
                    shown = term if index in parameters_of(bare) else bare
                    return output, to_text(
                        to_sympy(shown, variables, names, [one.name for one in self.model.holes])
                    )
        if late := [k for k, lag in self.model.lags.items() if index in parameters_of(lag)]:
            return variables[len(self.model.equations) + late[0]], "lag"
        starts = (i for i, onset in self.model.onsets.items() if index in parameters_of(onset))
        return variables[next(starts, 0)], "start"

    def stored(self) -> dict[str, Any]:
        holes = zip(self.model.holes, self.solution.fillings, strict=True)
        constants = zip(self.model.constants, self.solution.constants, strict=True)
        return {
            "equations": [
                None if self.model.is_whole(i) else to_plain(e) for i, e in enumerate(self.model.equations)
            ],
            "constants": [
                {"name": c.name, "low": c.low, "high": c.high, "value": value} for c, value in constants
            ],
            "holes": [
                {
                    "name": one.name,
                    "equation": one.equation,
                    "arguments": list(one.arguments) if one.equation is None else None,
                    "filling": to_plain(filling),
                }
                for one, filling in holes
            ],
            "covariance": self.covariance,
            "errors": self.errors,
            "cost": self.cost,
            "source": self.source,
            "score": self.score,
            "chi_square": self.chi_square,
            "findings": self.findings._asdict(),
            "starts": dict(self.model.starts),
            "onsets": {i: to_plain(onset) for i, onset in self.model.onsets.items()},
            "lags": {k: to_plain(lag) for k, lag in self.model.lags.items()},
            "population": self.population and self.population.stored(),
            "runs": self.runs,
            "own_covariances": self.own_covariances,
            "label": self.model.label._asdict(),
            **{key: getattr(self, key) for key in _ADDED},
            "next_run": dict(self.next_run),
        }

    @classmethod
    def restored(cls, stored: dict[str, Any], variables: Sequence[str]) -> "Answer":
        """A whole equation that is a hole is stored as None, and takes all the `variables`."""
        holes = tuple(
            Hole(h["name"], tuple(h["arguments"] or variables), h["equation"]) for h in stored["holes"]
        )
        wholes = {one.equation: hole(k, map(variable, range(len(variables)))) for k, one in enumerate(holes)}
        equations = tuple(
            wholes[i] if e is None else from_plain(e) for i, e in enumerate(stored["equations"])
        )
        constants = tuple(Constant(c["name"], c["low"], None, c["high"]) for c in stored["constants"])
        fillings = tuple(from_plain(one["filling"]) for one in stored["holes"])
        solution = Solution(fillings, tuple(named["value"] for named in stored["constants"]))
        findings, label = Findings(**stored["findings"]), Label(**stored["label"])
        rest = (stored[key] for key in ("covariance", "errors", "cost", "source", "score", "chi_square"))
        onsets, lags = (
            {i: from_plain(e) for i, e in stored.get(key, {}).items()} for key in ("onsets", "lags")
        )
        model = Model(
            equations, (), constants, holes, None, stored.get("starts", {}), onsets, lags, label=label
        )
        population = Population.restored(stored["population"]) if stored.get("population") else None
        runs = stored.get("runs", np.zeros((0, 0)))
        own = stored.get("own_covariances", np.zeros((0, 0, 0)))
        answer = cls(model, solution, *rest)._replace(
            findings=findings, population=population, runs=runs, own_covariances=own
        )
        return answer._replace(**{key: stored[key] for key in (*_ADDED, "next_run") if key in stored})


def _term_text(body: Expr, variables: Sequence[str], blank: int | None = None) -> str:
    """With a question mark in the place of the constant numbered `blank`."""
    leaves = [variable(len(variables)) if k == blank else None for k in range(body.n_constants)]
    return to_text(to_sympy(with_leaves(body, iter(leaves)), [*variables, BLANK]))
