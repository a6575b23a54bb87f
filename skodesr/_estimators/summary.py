"""An answer in words, as a paper would give it: the model, its constants, its rivals and the reasons to doubt it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from skodesr._compiled import Array
from skodesr._data.layout import TIME
from skodesr._data.units import PURE, Unit, is_conversion
from skodesr._estimators.answer_tables import coefficients_of_variation, varying_constants
from skodesr._estimators.answers import Answer
from skodesr._estimators.differences import rival_text
from skodesr._estimators.estimates import intervals
from skodesr._estimators.printing import NamedAnswer
from skodesr._estimators.thresholds import Verdicts
from skodesr._estimators.twins import is_twin
from skodesr._expressions.symbolic import quoted
from skodesr._model.catalogue.ordering import broken_order
from skodesr._model.catalogue.selection import reference_of
from skodesr._model.constants import Constant
from skodesr._model.likelihood import Automatic, Likelihood, LogNormal

# A summary or a plot shows at most this many rivals.
MOST_RIVALS = 4
# Standard errors that were widened by more than this factor get a note.
_NOTABLE_WIDENING = 1.05
# Two descents to one optimum end within this share of a standard error, which costs the 0.02 nats of `optima.SAME`.
_SAME_VALUE = 0.2
_SOURCES = {"given": "as given", "standard": "from the catalogue"}


@dataclass(frozen=True, kw_only=True)
class Summary:
    """All that a fitted estimator says of its model."""

    verdict: str
    model: NamedAnswer
    row: int  # The model's row among the candidates.
    n_candidates: int
    chance_of_none: float  # The probability that none of them is right.
    rivals: Mapping[int, NamedAnswer]  # The other likely candidates, by row.
    left_sides: Sequence[str]  # What each equation equals.
    constants: pd.DataFrame  # As `constants_` holds them.
    constant_units: Sequence[Unit | None]
    unit_texts: Mapping[str, str]  # The units that the user has stated.
    notes: Sequence[str]  # Those of the whole fit, and not of one answer.
    stop_reason: str
    # Each kind of estimator writes these lines itself.
    start_lines: Sequence[str]
    data_lines: Sequence[str]
    advice_lines: Sequence[str]

    def text(self) -> str:
        pairs = zip(self.left_sides, self.model.equation_texts(), strict=True)
        lines = [self.verdict, "", *(f"{left} = {text}" for left, text in pairs), *self.further_model_lines()]
        if len(self.constants):
            lines += ["", self.constants_table().to_string(index=False)]
        return "\n".join([*lines, "", self.details()])

    def further_model_lines(self) -> list[str]:
        """Return what the model says beyond its equations."""
        model = self.model
        return [
            *model.definition_lines(),
            *self.start_lines,
            *model.lag_lines(),
            *model.function_lines(),
            *model.sigma_lines(),
        ]

    def constants_table(self, always_named: bool = False) -> pd.DataFrame:
        """Return the constants and their intervals as text. One that the equations name needs no term."""
        answer = self.model.answer
        constants = self.constants
        errors = constants["std_error"]
        ends = intervals(answer, answer.region, range(len(constants)))
        has_spread = constants["spread"].any()

        columns = {}
        if always_named or self._shows_names:
            columns["name"] = constants["name"]
        if self._n_named < len(constants):
            columns["equation"] = constants["equation"]
            columns["term"] = constants["term"]
            if answer.model.label.definitions:
                # A term has its definitions written out, which is long, and a named constant needs none.
                is_named = np.arange(len(constants)) < self._n_named
                columns["term"] = constants["term"].mask(is_named, "")
        columns["value"] = list(map(warranted, constants["value"], errors))
        columns["std_error"] = errors.map("{:.2g}".format)
        columns["95% interval"] = list(map(interval_text, ends[:, 0], ends[:, 1], errors))
        if has_spread:
            columns["spread"] = [warranted(spread, spread) for spread in constants["spread"]]
            variations = coefficients_of_variation(answer)
            if np.isfinite(variations).any():
                columns["CV"] = [_percent(share) if np.isfinite(share) else "" for share in variations]
        if any(self.constant_units):
            columns["unit"] = constants["unit"]
        return pd.DataFrame(columns)

    @property
    def _shows_names(self) -> bool:
        """Whether the table of constants has a column of names."""
        return bool(self._n_named or self.constants["spread"].any())

    @property
    def _n_named(self) -> int:
        """The number of constants that stand in the equations by name. They are the first ones."""
        return len(self.constants) if self.model.names_constants else len(self.model.answer.model.constants)

    def details(self) -> str:
        """Return all that follows the model and its constants."""
        lines = list(self.data_lines)
        if self.unit_texts:
            units = [f"{quoted(name)} [{text}]" for name, text in self.unit_texts.items()]
            lines.insert(1, f"Units: {', '.join(units)}")
        lines += self._goodness_lines()
        lines += self._candidate_lines()
        lines += [f"Note: {note}" for note in self._all_notes()]
        lines += self.advice_lines
        return "\n".join(lines)

    def _goodness_lines(self) -> Iterator[str]:
        answer = self.model.answer
        if answer.leaves_residuals:
            yield from self._proportional_noise_lines()
        yield from self._r_squared_lines()
        if answer.leaves_residuals:
            yield from self._error_lines()
        # The likelihood of a fit in segments is not that of the printed model.
        has_likelihood = np.isfinite(answer.aic) and not answer.findings.in_segments
        if answer.leaves_residuals and has_likelihood:
            yield f"Log likelihood: {answer.log_likelihood:.2f}; AIC: {answer.aic:.2f}"
        if answer.chi_square:
            value, freedom = answer.chi_square
            yield f"Chi-square: {value:.4g} on {freedom} degrees of freedom"

    def _proportional_noise_lines(self) -> Iterator[str]:
        """Yield the fitted parts of each column's noise, if that grows in proportion to the value."""
        answer = self.model.answer
        findings = answer.findings
        if findings.known_noise or findings.uneven_noise or answer.model.sigmas:
            return
        for name, kind, terms in zip(self.model.outputs, findings.likelihoods, findings.noise, strict=False):
            additive, linear, relative = terms
            if linear or not relative > 0:
                continue
            line = f"Noise of {quoted(name)}: proportional {_percent(math.sqrt(relative))}"
            if kind == LogNormal.name:
                yield f"{line} (the standard deviation of the logarithm)"
            elif kind in (Likelihood.name, Automatic.name):
                size = f"{math.sqrt(additive):.3g}{self._unit_suffix(name)}"
                yield f"{line} and additive {size} (standard deviations, whose squares add)"

    def _unit_suffix(self, name: str) -> str:
        """Return what follows a value of that column."""
        unit = self.unit_texts.get(name, PURE)
        return "" if unit == PURE else f" {unit}"

    def _r_squared_lines(self) -> Iterator[str]:
        """Yield the score and each column's R², and say how each is computed unless they are one number."""
        answer = self.model.answer
        score = f"{answer.score:z.4f}"
        values = [f"{r_squared:z.4f}" for r_squared in answer.findings.explained]
        line = f"R² on these data: {score}"
        pairs = zip(self.model.outputs, values, strict=False)
        by_column = ", ".join(f"{quoted(name)} {value}" for name, value in pairs)
        is_system = bool(answer.sizes.size)
        if len(values) <= 1 and (not is_system or values in ([], [score])):
            yield line
        elif is_system:
            weights = ", with states weighted by their variances" if len(values) > 1 else ""
            yield f"{line} (the mean of each run's own R²{weights})"
            yield f"R² of all runs pooled: {by_column}"
        else:
            yield f"{line} (the mean of {by_column})"

    def _error_lines(self) -> Iterator[str]:
        """Yield the errors of each of a table's targets, in its unit."""
        findings = self.model.answer.findings
        way = "by cv" if findings.in_folds else "one at a time"
        for k, (inside, outside) in enumerate(zip(findings.residuals, findings.held_out, strict=False)):
            name = self.model.outputs[k]
            suffix = self._unit_suffix(name)
            rows = (
                "these data without the outliers"
                if findings.outliers and findings.outliers[k]
                else "these data"
            )
            line = f"RMS error of {quoted(name)}: {inside:.3g}{suffix} on {rows}"
            if np.isfinite(outside):
                yield f"{line}, and {outside:.3g}{suffix} on rows held out {way}"
            else:
                yield f"{line}. It is unknown on rows held out {way}, since some constants depend on those rows."

    def _candidate_lines(self) -> Iterator[str]:
        answer = self.model.answer
        if self.n_candidates > 1:
            yield f"Candidate {self.row} of {self.n_candidates} (counting from 0), {_origin(answer)}"
        else:
            yield f"Model {_origin(answer)}"
        has_probabilities = not math.isnan(answer.probability)
        if has_probabilities and (self.n_candidates > 1 or self.chance_of_none):
            yield f"Probability: {answer.probability:.2f}"
        for row, rival in self.rivals.items():
            text = rival_text(rival, self.model, self.left_sides)
            name = rival.answer.model.label.title
            if name:
                text = f"{name}, {text}"
            if self.row == 0 and is_twin(rival.answer, answer):
                text += " (the same form, with its round numbers fitted as constants)"
            varying = varying_constants(rival.answer)
            if varying != varying_constants(answer):
                owners = "runs" if answer.sizes.size else "groups"
                text += f" (varying between {owners}: {', '.join(varying) or 'nothing'})"
            odds = f", probability {rival.answer.probability:.2f}" if has_probabilities else ""
            yield f"Rival in row {row}{odds}: {text}"
        if has_probabilities and self.chance_of_none:
            yield f"Probability that none of these candidates is right: {self.chance_of_none:.2f}"

    def _all_notes(self) -> Iterator[str]:
        yield from self.notes
        yield from self.model.answer.findings.remarks
        yield from _doubts_on_constants(self.model.answer, self.constants, self._shows_names)
        yield from self._open_units()
        yield from self._pure_values()
        if self.stop_reason != "converged":
            yield f"The search ended early ({self.stop_reason}), so a better model may exist."

    def _open_units(self) -> Iterator[str]:
        """Yield a note on the constants whose units stay open although every variable has one."""
        needed = {*self.model.variables, *self.model.outputs}
        if self.model.answer.sizes.size:
            needed.add(TIME)
        if not needed <= set(self.unit_texts):
            return
        pairs = zip(self.constants["name"], self.constant_units, strict=True)
        names = [quoted(name) for name, unit in pairs if unit is None]
        if names and self._shows_names:
            yield (
                f"The stated units leave the unit of {', '.join(names)} open. A number in the equations, such as "
                "a reference value, may carry a unit of its own, or only a product of constants may have a fixed unit."
            )

    def _pure_values(self) -> Iterator[str]:
        """Yield a note for each constant whose unit, such as mm/m, is only a conversion of the user's units."""
        rows = self.constants.itertuples()
        for row, unit in zip(rows, self.constant_units, strict=True):
            if unit is not None and is_conversion(unit, self.unit_texts.values()):
                value = warranted(unit.factor * row.value, unit.factor * row.std_error)
                yield f"{quoted(row.name)} is the pure number {value} once the conversion of units is taken out."


def warranted(value: float, error: float) -> str:
    """Return a value as text, rounded at the second digit of its standard error."""
    has_error = 0 < error < math.inf
    if not has_error or not math.isfinite(value) or value == 0:
        return f"{value:.5g}"
    value_exponent = math.floor(math.log10(abs(value)))
    error_exponent = math.floor(math.log10(error))
    digits = min(max(value_exponent - error_exponent + 2, 2), 8)
    # The format keeps trailing zeros, and with them a point that no digit follows.
    text = f"{value:#.{digits}g}".replace(".e", "e").rstrip(".")
    if "e+0" in text and abs(value) < 1e6:
        return f"{float(text):.0f}"
    return text


def _percent(share: float) -> str:
    """Return a share as a percentage with two digits."""
    return f"{warranted(100 * share, 100 * share)}%"


def interval_text(lower: float, upper: float, error: float) -> str:
    return f"{warranted(lower, error)} to {warranted(upper, error)}"


def _origin(answer: Answer) -> str:
    """Return where an answer came from. A standard model also has its reference, and the roles of hidden states."""
    source = _SOURCES.get(answer.source, f"proposed by the {answer.source}")
    label = answer.model.label
    if not label.name:
        return source
    if answer.source == "standard" and label.entry is not None and label.entry.own_table is not None:
        source = "from your own models"
    reference = reference_of(label)
    parts = [f"{source}: {label.title} ({reference})" if reference else f"{source}: {label.title}"]
    for state, role in zip(label.hidden or (), label.roles, strict=False):
        if state != role:
            parts.append(f"{quoted(state)} is its {role}")
    return "; ".join(parts)


def _doubts_on_constants(answer: Answer, constants: pd.DataFrame, shows_names: bool) -> Iterator[str]:
    """Yield a note for each reason why the constants or their standard errors may mislead."""
    if shows_names:
        labels = [quoted(name) for name in constants["name"]]
    else:
        labels = [f"a constant in {term}" for term in constants["term"]]

    undetermined = [labels[k] for k in np.flatnonzero(np.isinf(answer.errors))]
    if undetermined:
        yield f"The data cannot determine {', '.join(undetermined)}. Other values fit equally well."
    for optimum in answer.optima[1:]:
        if _is_swap(answer, optimum.values):
            yield "Some constants can change places without changing the fit, and the intervals cover both orders."
            continue
        values = _differing_values(answer, list(constants["name"]), optimum.values)
        yield f"Another optimum fits about as well, at {values}. The standard errors hold only for the reported one."
    widening = math.sqrt(answer.findings.widening)
    if widening > _NOTABLE_WIDENING and answer.n_unknowns:
        yield f"Neighbouring residuals are correlated, so the standard errors were widened {widening:.2g} times."
    if answer.chi_square and answer.n_unknowns:
        value, freedom = answer.chi_square
        if chdtrc(freedom, value) < Verdicts.EXCESS:
            excess = math.sqrt(value / freedom)
            yield (
                "The standard errors and intervals hold only if both the model and sigma are right, but the "
                f"residuals are {excess:.3g} times as large as sigma allows."
            )
    loose = [labels[k] for k in answer.findings.loose]
    if loose:
        yield f"The data hardly determine {', '.join(loose)}: the 95% interval is unbounded or reaches about 0."
    order = broken_order(answer.model, answer.solution.constants)
    if order:
        yield f"By custom {order}, but the fitted constants are not in that order, so their meanings may be swapped."
    for k, named in enumerate(answer.model.constants):
        if _is_at_bound(named, answer.solution.constants[k], answer.errors[k]):
            yield f"{quoted(named.name)} is at its bound, so its standard error is only a rough guide."


def _is_swap(answer: Answer, values: Array) -> bool:
    """Return whether another optimum of a formula has the answer's own numbers in another order.

    In a system such an optimum means something else, since it moves the hidden states.
    """
    is_table = not answer.sizes.size
    if not is_table:
        return False
    best = answer.solution.unknowns
    order = np.argsort(best)
    other = values[: len(best)]
    if np.array_equal(order, np.argsort(other)):
        return False
    gaps = np.abs(np.sort(other) - best[order])
    tolerances = _SAME_VALUE * answer.errors[order]
    return bool(np.isfinite(tolerances).all() and (gaps <= tolerances).all())


def _differing_values(answer: Answer, names: Sequence[str], values: Array) -> str:
    """Return those of another optimum's `values` that differ from the answer's by more than a standard error."""
    best = answer.solution.unknowns
    texts = []
    for k, name in enumerate(names):
        if abs(values[k] - best[k]) > answer.errors[k]:
            texts.append(f"{quoted(name)} = {values[k]:.3g}")
    return ", ".join(texts)


def _is_at_bound(named: Constant, value: float, error: float) -> bool:
    """Return whether a constant's distance from a bound is tiny beside its error, its range and its value."""
    if not error < np.inf:
        return False
    distance = min(value - named.low, named.high - value)
    beside_error = 0.01 * error
    beside_range = 1e-3 * (named.high - named.low)
    beside_value = 1e-3 * (abs(value) + 1e-3 * error)
    return distance <= min(beside_error, beside_range, beside_value)
