"""A PEtab problem as the parameters of `MIORegressor`, and its runs.

Each pair of a pre-equilibration and a condition is a run, and each observable an observed column. An observable whose
rows override its parameters in different ways becomes one column for each way.
"""

import math
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from skodesr._data.arguments import listed, some_of
from skodesr._model.text import naming
from skodesr._reading.biology.mathematics import TIME, Text, import_libsbml, translated
from skodesr._reading.biology.petab_conditions import FAR_TIME, Conditions, Experiment
from skodesr._reading.biology.petab_tables import Problem, number_in, read_problem
from skodesr._reading.biology.sbml import Network

_PLACEHOLDER = re.compile(r"(observable|noise)Parameter(\d+)_(\w+)")
# In a formula of the noise, this stands for the observable. No identifier can look like it.
_OWN_COLUMN = "<own>"
# For each transformation, this is the kind of noise, and the factor from PEtab's σ to that of this noise.
_TRANSFORMATIONS = {"lin": ("additive", 1.0), "log": ("relative", 1.0), "log10": ("relative", math.log(10))}


def petab_parameters(
    path: str | os.PathLike[str], estimate: Iterable[str] | None
) -> tuple[Mapping[str, Any], list[pd.DataFrame]]:
    """Return the parameters of the estimator, and its runs."""
    problem = read_problem(path)
    network = Network(problem.document)
    constants = _read_parameters(problem.parameters, estimate, network)
    rows = _with_numbers(problem.measurements)
    experiments = list(dict.fromkeys(rows["experiment"]))

    def parameter(identifier: str) -> Text:
        if identifier not in problem.parameters.index:
            raise ValueError(f"{identifier!r} is neither a number nor in the parameter table.")
        return Text(network.name(identifier)) if identifier in network.free else network.values[identifier]

    outside = {name: text.text for name, text in network.values.items() if name not in network.quantities}
    conditions = Conditions(problem.conditions, experiments, network, parameter)
    columns = _Columns(problem, rows, network)
    known = network.rates()
    define = outside | conditions.definitions | network.definitions()
    starts = {network.name(state): conditions.start(state) for state in network.states}
    conditions.finish()
    _refuse_strangers(problem, network)
    runs = [_run(columns, conditions, k, experiment) for k, experiment in enumerate(experiments)]
    parameters = {
        "known": known,
        "define": define,
        "constants": constants,
        "starts": starts,
        "hidden": list(known),
        "observe": columns.observe,
        "noise": columns.noise,
        "sigma": columns.sigma,
        "inputs": list(conditions.inputs),
        "time": "time",
        "autonomous": not network.uses_time,
    }
    return parameters, runs


def _read_parameters(table: pd.DataFrame, estimate: Iterable[str] | None, network: Network) -> dict[str, Any]:
    """Return the estimated parameters as `constants`, and put the values of all others into the network."""
    chosen = listed(estimate)
    if estimate is None:
        marks = table["estimate"].map(number_in)
        if not marks.isin([0, 1]).all():
            raise ValueError(
                f"The parameter {marks.index[~marks.isin([0, 1])][0]!r} needs 0 or 1 under estimate."
            )
        chosen = table.index[marks == 1].tolist()
    unknown = [name for name in chosen if name not in table.index]
    if unknown:
        raise ValueError(f"estimate has {unknown}, which are not in the parameter table.")
    _refuse_priors(table.loc[chosen])

    constants = {}
    for identifier, row in table.iterrows():
        with naming(f"The parameter {identifier!r}"):
            if identifier in (*network.states, *network.assigned, *network.reactions):
                raise ValueError("the model computes it, so the parameter table cannot set it.")
            network.taken.add(identifier)
            low, nominal, high = (
                _number_or_none(row[name]) for name in ("lowerBound", "nominalValue", "upperBound")
            )
            if identifier in chosen:
                network.free.add(identifier)
                guess = None if nominal is None else float(np.clip(nominal, low, high))
                constants[network.name(identifier)] = (low, guess, high)
            elif nominal is None:
                raise ValueError("it is not estimated, and has no nominalValue.")
            else:
                network.values[identifier] = Text.of_number(nominal)
    return constants


def _refuse_strangers(problem: Problem, network: Network) -> None:
    """Refuse an entry of the parameter table that nothing else mentions, since its name is likely mistyped."""
    texts = [
        problem.conditions,
        problem.observables[["observableFormula", "noiseFormula"]],
        problem.measurements[["observableParameters", "noiseParameters"]],
    ]
    cells = {cell for table in texts for cell in table.to_numpy().ravel()}
    mentioned = {*network.quantities, *(word for cell in cells for word in re.findall(r"\w+", cell))}
    strangers = [repr(name) for name in problem.parameters.index if name not in mentioned]
    if strangers:
        raise ValueError(
            f"The parameter table has {some_of(strangers)}, which neither the model nor a table uses."
        )


def _number_or_none(cell: str) -> float | None:
    if cell and number_in(cell) is None:
        raise ValueError(f"{cell!r} is not a number.")
    return number_in(cell)


def _refuse_priors(table: pd.DataFrame) -> None:
    """Refuse any prior but the default, which is uniform within the bounds."""
    is_default = table["objectivePriorType"].isin(["", "parameterScaleUniform"]) & (
        table["objectivePriorParameters"] == ""
    )
    if not is_default.all():
        names = some_of(list(map(repr, table.index[~is_default])))
        raise ValueError(
            f"Priors are not supported, and {names} has an objective prior. Clear those cells to fit without."
        )
    if (table["initializationPriorType"] != "").any():
        warnings.warn(
            "Initialization priors are not used. First values are drawn within the bounds.", stacklevel=5
        )


def _with_numbers(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the measurements with numbers for their times and values, and with each one's `Experiment`."""
    times = rows["time"].map(number_in).astype(float)
    values = rows["measurement"].map(number_in).astype(float)
    for column, is_valid in (("time", times >= 0), ("measurement", np.isfinite(values))):
        if not is_valid.all():
            row = int(np.argmin(is_valid))
            raise ValueError(
                f"Measurement {row + 1} has {rows[column].iloc[row]!r} under {column}, which is no valid number."
            )
    before = rows["preequilibrationConditionId"]
    is_endless = np.isinf(times)
    experiments = list(map(Experiment, before, rows["simulationConditionId"], is_endless.tolist()))
    times = times.mask(is_endless, np.where(before == "", 0.0, FAR_TIME))
    return rows.assign(
        time=times, measurement=values, experiment=pd.Series(experiments, rows.index, dtype=object)
    )


class _Columns:
    """The observed columns. `cells` has the experiment, the time, the column and the value of each cell of the runs."""

    def __init__(self, problem: Problem, rows: pd.DataFrame, network: Network) -> None:
        self._network = network
        self._observables = problem.observables
        self.observe: dict[str, str] = {}
        self.noise: dict[str, str] = {}
        self.sigma: dict[str, float | str] = {}
        self._cells: list[pd.DataFrame] = []
        for identifier, own in rows.groupby("observableId", sort=False):
            with naming(f"The observable {identifier!r}"):
                self._add_observable(identifier, own)
        self.cells = pd.concat(self._cells)

    def _add_observable(self, identifier: str, rows: pd.DataFrame) -> None:
        observable = self._observables.loc[identifier]
        if observable["noiseDistribution"] not in ("", "normal"):
            raise ValueError(f"the noise distribution {observable['noiseDistribution']!r} is not supported.")
        transformation = observable["observableTransformation"] or "lin"
        if transformation not in _TRANSFORMATIONS:
            raise ValueError(f"the transformation {transformation!r} is not among {list(_TRANSFORMATIONS)}.")
        noise, factor = _TRANSFORMATIONS[transformation]

        for kind in ("observable", "noise"):
            _refuse_surplus(kind, observable[f"{kind}Formula"], rows[f"{kind}Parameters"])

        value_tree = _parsed(observable["observableFormula"], self._network)
        noise_tree = _parsed(observable["noiseFormula"], self._network)
        _put_name(_OWN_COLUMN, value_tree, within=noise_tree)

        # A standard deviation that is one number for each row needs no column of its own for each value.
        is_listed = (
            bool(_PLACEHOLDER.fullmatch(observable["noiseFormula"]))
            and "noise" in observable["noiseFormula"][:5]
        )
        deviations = rows["noiseParameters"].map(number_in).astype(float)
        noise_parameters = rows["noiseParameters"].mask(is_listed & deviations.notna(), "")
        ways = rows.groupby([rows["observableParameters"], noise_parameters], sort=False)
        for number, ((of_observable, of_noise), own) in enumerate(ways, 1):
            column = self._network.new_name(identifier if ways.ngroups == 1 else f"{identifier}_{number}")
            overrides = {"observable": _split(of_observable), "noise": _split(of_noise)}
            self.observe[column] = self._text(value_tree, identifier, column, overrides).text
            self.noise[column] = noise
            self._add_cells(column, own, own["measurement"])
            if is_listed and deviations[own.index].notna().all():
                self.sigma[column] = self._network.new_name(f"{column}_sigma")
                self._add_cells(str(self.sigma[column]), own, factor * deviations[own.index])
                continue
            sigma = self._text(noise_tree, identifier, column, overrides)
            value = number_in(sigma.text)
            self.sigma[column] = Text.of_number(factor).times(sigma).text if value is None else factor * value

    def _add_cells(self, column: str, rows: pd.DataFrame, values: pd.Series) -> None:
        replicates = rows.groupby(["experiment", "time"], sort=False).cumcount()
        self._cells.append(
            rows[["experiment", "time"]].assign(replicate=replicates, column=column, value=values)
        )

    def _text(self, formula: Any, observable: str, column: str, overrides: Mapping[str, list[str]]) -> Text:
        """Return the syntax tree of a formula as text, with the overrides in its placeholders."""

        def text_of(name: str) -> Text:
            placeholder = _PLACEHOLDER.fullmatch(name)
            if placeholder is None or placeholder[3] != observable:
                is_column = name == observable and name not in self._network.quantities
                return Text(column) if is_column or name == _OWN_COLUMN else self._network.text_of(name)
            cells = overrides[placeholder[1]]
            if not 0 < int(placeholder[2]) <= len(cells):
                raise ValueError(f"some measurements give no value for {name}.")
            cell = cells[int(placeholder[2]) - 1]
            number = number_in(cell)
            return self._network.text_of(cell) if number is None else Text.of_number(number)

        return translated(formula, lambda name: text_of(TIME if name == "time" else name))


def _refuse_surplus(kind: str, formula: str, cells: pd.Series) -> None:
    """Refuse overrides for which a formula has no placeholder."""
    count = max((int(number) for own, number, _ in _PLACEHOLDER.findall(formula) if own == kind), default=0)
    for cell in cells.unique():
        if len(_split(cell)) > count:
            raise ValueError(
                f"a measurement has {cell!r} under {kind}Parameters, but its formula takes {count}."
            )


def _split(cell: str) -> list[str]:
    return [part.strip() for part in cell.split(";") if part.strip()]


def _parsed(formula: str, network: Network) -> Any:
    """Return the syntax tree of a PEtab formula. libSBML's parser reads it, but for the power and the logarithm."""
    libsbml = import_libsbml()
    settings = libsbml.L3ParserSettings()
    settings.setModel(network.model)
    settings.setParseLog(libsbml.L3P_PARSE_LOG_AS_LN)
    settings.setParseUnits(False)
    settings.setComparisonCaseSensitivity(libsbml.L3P_COMPARE_BUILTINS_CASE_SENSITIVE)
    # In PEtab, the base of a logarithm is its second argument. `translated` knows it so under this name.
    text = re.sub(r"\blog\s*\(", "log_to_base(", formula.replace("**", "^"))
    tree = libsbml.parseL3FormulaWithSettings(text, settings)
    if tree is None:
        raise ValueError(f"cannot read the formula {formula!r}.")
    return tree


def _put_name(name: str, part: Any, within: Any) -> None:
    """Put a name wherever a syntax tree holds that `part`. So noise that repeats its observable follows its column."""
    libsbml = import_libsbml()
    text = libsbml.formulaToL3String(part)
    nodes = [within]
    while nodes:
        node = nodes.pop()
        if node.isNumber() or libsbml.formulaToL3String(node) != text:
            nodes += map(node.getChild, range(node.getNumChildren()))
            continue
        while node.getNumChildren():
            node.removeChild(0)
        node.setType(libsbml.AST_NAME)
        node.setName(name)


def _run(columns: _Columns, conditions: Conditions, number: int, experiment: Experiment) -> pd.DataFrame:
    """Return the run of one experiment. It begins with a blank row at time 0, or with two if its inputs step."""
    cells = columns.cells
    own = cells[[one == experiment for one in cells["experiment"]]]
    measured = own.pivot(index=["time", "replicate"], columns="column", values="value")
    measured = measured.reindex(columns=cells["column"].unique()).droplevel("replicate").reset_index()

    values = np.reshape([pairs[number] for pairs in conditions.inputs.values()], (-1, 2)).T
    steps = bool((values[0] != values[1]).any())
    n_blank = steps + bool(measured["time"].iloc[0] > 0)
    run = pd.concat([pd.DataFrame({"time": np.zeros(n_blank)}), measured], ignore_index=True)
    inputs = pd.DataFrame(values[np.minimum(np.arange(len(run)), 1)], columns=list(conditions.inputs))
    run = pd.concat([run, inputs], axis=1).rename_axis(columns=None)
    run.attrs["run"] = experiment.label
    return run
