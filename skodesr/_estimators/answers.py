"""One candidate as users see it: its equations, forms, functions and constants, and how it is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import sympy

from skodesr._compiled import Array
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
from skodesr._fitting.uncertainty import draws, root_of
from skodesr._inference.regions import Region
from skodesr._inference.traces import Optimum, Trace
from skodesr._model.dynamics import Dynamics
from skodesr._model.model import Constant, Hole, Label, Model, Solution
from skodesr._model.population import Population

Item = TypeVar("Item")
_OUTPUT = "observed"  # The stored equation of an output is wrapped in a list that begins with this word.
# The fields that are stored as they are.
_PLAIN = (
    "probability",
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


class Adequacy(StrEnum):
    """What the residuals say of a model."""

    NOISE = "noise"  # they are the stated or fitted noise
    WEAK = "weak"  # so it seems, but the model explains too little to be sure of that
    PATTERN = "pattern"  # neighbours hang together
    EXCESS = "excess"  # they are larger than a known sigma allows
    STRETCHES = "stretches"  # the model follows only short stretches of its runs
    NO_LAW = "no law"  # every short law left a pattern, so this is an approximation
    LOST = "lost"  # the model does not follow the data
    TOO_FEW = "too few"  # to tell


class Findings(NamedTuple):
    """How an answer fits. A model that was stored without them has the defaults."""

    explained: tuple[float, ...] = ()  # R² of each state or target
    residuals: tuple[float, ...] = ()  # their root mean square
    adequacy: str = Adequacy.NOISE.value
    column: int = 0  # the state or target that decides it
    spare: float = np.inf  # degrees of freedom
    known_noise: bool = False  # so that those do not widen intervals
    may_widen: bool = False  # whether the noise was left to the data, so that it may hang together
    widening: float = 1.0  # the factor on each variance for that
    loose: tuple[int, ...] = ()  # the unknowns that the data hardly determine
    twin: bool = False  # whether it is the first answer with its simple numbers set free
    doubt: str = ""  # any further reason why it is ambiguous
    remarks: tuple[str, ...] = ()  # notes that hold for this answer alone
    # Of each measured column: its variance as a polynomial in |mean|.
    noise: tuple[tuple[float, ...], ...] = ()
    likelihoods: tuple[str, ...] = ()  # and the name of its kind
    uneven_noise: bool = False  # whether that is only the mean of sigmas or weights that differ widely
    outliers: tuple[int, ...] = ()  # how many values of each column were left out
    in_segments: bool = False  # whether its numbers come from segments, since it cannot follow whole runs
    between_leaps: bool = False  # whether the runs were cut where an input leaps
    bent: bool = False  # whether a table's bands are linearised; see bands.py


class Starts(NamedTuple):
    """How a system's starts are fitted, state by state."""

    spreads: Array  # between runs: 0 for one start in all, and infinite for each run's own
    fitted: Array  # whether the typical one is
    lowest: Array
    # For each measured state of a study with doses: the size up to which a value before the first dose counts as 0.
    detection_limits: Array = np.zeros(0)


class Answer(NamedTuple):
    """One row of `candidates_`, in the user's units.

    The search gives a *draft*: a model with its values, cost and kind of noise. The last step adds all the rest.
    """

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
    starts: Starts | None = None
    owners: tuple[int, ...] = ()  # the rows of `runs` that took part in the fit
    own_constants: tuple[int, ...] = ()  # the unknowns of which each owner has an estimate of its own
    own_covariances: Array = np.zeros((0, 0, 0))  # of each group's or run's own unknowns
    own_links: Array = np.zeros((0, 0, 0))  # the covariance between those and the typical ones
    ties: Array = np.zeros((0, 0))  # (unknowns, directions), unless all may move freely
    arbitrary: Array = np.zeros((0, 0))  # (unknowns, scales): the directions that only rescale a hidden state
    # The shape of the likelihood, over the constants that final/parameters.py reports.
    optima: tuple[Optimum, ...] = ()
    unresolved: Array = np.zeros((0, 0))  # as a `Region` has it
    log_likelihood: float = np.nan
    aic: float = np.nan
    probability: float = 1.0
    sizes: Array = np.zeros(0)  # of a system's variables
    next_run: Mapping[str, Array] = {}  # and the fields of its `Experiment`

    @classmethod
    def draft(cls, model: Model, solution: Solution, cost: float, source: str) -> "Answer":
        count = len(solution.unknowns)
        return cls(model, solution, np.zeros((count, count)), np.zeros(count), cost, source)

    def found(self, **findings: Any) -> "Answer":
        return self._replace(findings=self.findings._replace(**findings))

    @property
    def limits(self) -> Array:
        """The bounds of the unknowns, `(unknowns, 2)`."""
        limits = np.full((len(self.errors), 2), (-np.inf, np.inf))
        for k, named in enumerate(self.model.constants):
            limits[k] = named.low, named.high
        return limits

    @property
    def region(self) -> Region:
        """Its first constants are the unknowns. Without optima of its own, the model is taken to be linear in them."""
        optima = self.optima or (Optimum(0.0, self.solution.unknowns, root_of(self.covariance)),)
        count = len(optima[0].values)
        own = np.tile(self.limits[list(self.own_constants)], (len(self.owners), 1))
        starts = np.full((count - len(self.errors) - len(own), 2), (-np.inf, np.inf))
        unresolved = self.unresolved if self.unresolved.size else np.zeros((count, 0))
        return Region(optima, unresolved, np.vstack([self.limits, starts, own]), np.zeros(count, bool))

    @property
    def system(self) -> System:
        """Every equation of the model, with numbers only."""
        return self.model.written_out(self.solution.fillings, list(map(constant, self.solution.constants)))

    @property
    def dynamics(self) -> Dynamics:
        return self.model.dynamics(self.solution)

    def of_states(self, items: Sequence[Item]) -> list[Item]:
        """Of one item for each equation, those of the columns that are not observed."""
        return [item for i, item in enumerate(items) if i not in self.model.outputs]

    @property
    def lags(self) -> dict[int, float]:
        """By the place of each input."""
        return {k: lag.value for k, lag in self.dynamics.lags.items()}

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

    def own_dynamics(self, effects: Array) -> Dynamics:
        return self.with_unknowns(self.own_values(effects[None])[0]).dynamics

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
        found = values.std(axis=0) * self.population.loadings.any(axis=1)
        if own := list(self.own_constants):
            found[own] = self.own_values(self.effects[list(self.owners)])[:, own].std(axis=0, ddof=1)
        return np.asarray(found)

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
            for term in terms_of(equation):
                if index in parameters_of(term):
                    bare = mul(term, power(parameter(index), -1))
                    shown = term if index in parameters_of(bare) else bare
                    return output, to_text(
                        to_sympy(shown, variables, names, [one.name for one in self.model.holes])
                    )
        if late := [k for k, lag in self.model.lags.items() if index in parameters_of(lag)]:
            return variables[len(self.model.equations) + late[0]], "lag"
        starts = (i for i, formula in self.model.start_formulas.items() if index in parameters_of(formula))
        return variables[next(starts, 0)], "start"

    def stored(self) -> dict[str, Any]:
        holes = zip(self.model.holes, self.solution.fillings, strict=True)
        constants = zip(self.model.constants, self.solution.constants, strict=True)
        return {
            "equations": [self._stored_equation(i) for i in range(len(self.model.equations))],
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
            "onsets": {i: to_plain(formula) for i, formula in self.model.start_formulas.items()},
            "lags": {k: to_plain(lag) for k, lag in self.model.lags.items()},
            "population": self.population and self.population.stored(),
            "runs": self.runs,
            "own_covariances": self.own_covariances,
            "label": self.model.label._asdict(),
            **{key: getattr(self, key) for key in _PLAIN},
            "next_run": dict(self.next_run),
            "fitted_starts": self.starts and self.starts._asdict(),
            "optima": [
                optimum._asdict() | {"traces": [trace._asdict() for trace in optimum.traces]}
                for optimum in self.optima
            ],
        }

    def _stored_equation(self, i: int) -> list[Any] | None:
        if self.model.is_whole(i):
            return None
        plain = to_plain(self.model.equations[i])
        return [_OUTPUT, plain] if i in self.model.outputs else plain

    @classmethod
    def restored(cls, stored: dict[str, Any], variables: Sequence[str], doses: Sequence[int]) -> "Answer":
        """A whole equation that is a hole is stored as None, and takes all the `variables`.

        `doses` are the places of those among the inputs.
        """
        holes = tuple(
            Hole(h["name"], tuple(h["arguments"] or variables), h["equation"]) for h in stored["holes"]
        )
        wholes = {one.equation: hole(k, map(variable, range(len(variables)))) for k, one in enumerate(holes)}
        plain = stored["equations"]
        outputs = tuple(i for i, equation in enumerate(plain) if equation and equation[0] == _OUTPUT)
        equations = tuple(
            wholes[i] if equation is None else from_plain(equation[1] if i in outputs else equation)
            for i, equation in enumerate(plain)
        )
        constants = tuple(Constant(c["name"], c["low"], None, c["high"]) for c in stored["constants"])
        fillings = tuple(from_plain(one["filling"]) for one in stored["holes"])
        solution = Solution(fillings, tuple(named["value"] for named in stored["constants"]))
        findings, label = Findings(**stored["findings"]), Label(**stored["label"])
        rest = (stored[key] for key in ("covariance", "errors", "cost", "source", "score", "chi_square"))
        start_formulas, lags = (
            {i: from_plain(e) for i, e in stored.get(key, {}).items()} for key in ("onsets", "lags")
        )
        model = Model(
            equations,
            (),
            constants,
            holes,
            None,
            stored.get("starts", {}),
            start_formulas,
            outputs,
            tuple(doses),
            lags,
            label=label,
        )
        population = Population.restored(stored["population"]) if stored.get("population") else None
        runs = stored.get("runs", np.zeros((0, 0)))
        own = stored.get("own_covariances", np.zeros((0, 0, 0)))
        answer = cls(model, solution, *rest)._replace(
            findings=findings,
            population=population,
            runs=runs,
            own_covariances=own,
            starts=Starts(**stored["fitted_starts"]) if stored.get("fitted_starts") else None,
            optima=tuple(
                Optimum(**one | {"traces": [Trace(**trace) for trace in one["traces"]]})
                for one in stored.get("optima", ())
            ),
        )
        return answer._replace(**{key: stored[key] for key in (*_PLAIN, "next_run") if key in stored})


def _term_text(body: Expr, variables: Sequence[str], blank: int | None = None) -> str:
    """With a question mark in the place of the constant numbered `blank`."""
    leaves = [variable(len(variables)) if k == blank else None for k in range(body.n_constants)]
    return to_text(to_sympy(with_leaves(body, iter(leaves)), [*variables, BLANK]))
