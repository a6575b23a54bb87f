"""What the user knows, read from an estimator's parameters into models.

Contradictions are refused here, before any fitting. `Knowledge.read` takes three steps.

1. It parses the parameters into `Statements`.
2. It builds the model from them, with a hole for all that they leave open, and makes it conserve the totals.
3. It adds the models that compete with a search: the user's guesses, and the catalogue of standard models.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from skodesr._compiled import Array
from skodesr._data.arguments import is_auto, listed, some_of
from skodesr._expressions.symbolic import quoted
from skodesr._expressions.tree import System, holes_of
from skodesr._model.building import build_model
from skodesr._model.catalogue.choice import Catalogue, with_shares
from skodesr._model.catalogue.entries import Entry
from skodesr._model.catalogue.named import known_models, named_entry
from skodesr._model.catalogue.placing import PlacingContext
from skodesr._model.catalogue.rate_laws import with_rate_laws
from skodesr._model.catalogue.selection import Selection
from skodesr._model.definitions import with_definitions
from skodesr._model.doses import refuse_misplaced_doses
from skodesr._model.guesses import guessed_models, listed_guesses, look_up_guesses
from skodesr._model.lags import read_lags
from skodesr._model.likelihood import Likelihood
from skodesr._model.model import Model
from skodesr._model.observing import read_observed
from skodesr._model.refinements import Refinements, speaks_of_rest
from skodesr._model.statements import Outline, Statements, read_equations, read_rules, read_starts
from skodesr._model.text import Names, naming
from skodesr._model.totals import read_laws, with_laws
from skodesr._model.units.conversions import checked_and_converted, conversion_notes
from skodesr._model.units.stated import StatedUnits, with_units_of_holes


class Knowledge(NamedTuple):
    """The model that is to be fitted or searched, and the models that compete with it, all in the user's units."""

    model: Model
    guesses: list[Model]
    # Whether the user gave totals to conserve.
    conserves: bool
    # The standard models that compete with the search, or None if none do.
    catalogue: Catalogue | None = None
    # The names of the states and inputs, or of a table's columns.
    variables: Sequence[str] = ()
    # These say how the user's own equations were read.
    remarks: Sequence[str] = ()
    refinements: Refinements = Refinements()
    # The catalogue's families of machines that may compete.
    machines: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        """What users should know of how their equations were read, and of the standard models that compete."""
        return [*self.remarks, *(() if self.catalogue is None else self.catalogue.notes())]

    def amended(self, **changes: Any) -> "Knowledge":
        """Return the knowledge with those fields changed in every model."""
        model = replace(self.model, **changes)
        guesses = [replace(guess, **changes) for guess in self.guesses]
        catalogue = self.catalogue
        if catalogue is not None:
            catalogue = catalogue._replace(setting=catalogue.setting._replace(model=model))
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
        *,
        what: str = "states",
        starts: Mapping[int, float | str] | None = None,
        doses: Collection[int] = (),
        drivers: Collection[int] = (),
        whole: bool = True,
        observe: Mapping[str, str] | None = None,
        inputs: Sequence[str] = (),
        lowest: Mapping[int, float] | None = None,
        units: Mapping[str, str] | None = None,
        sigma: Mapping[str, str] | None = None,
    ) -> "Knowledge":
        """Return the knowledge in an estimator's parameters, which are the `settings`.

        `outputs` names the equations that the settings may speak of, and `what` says whether those belong to "states"
        or to "targets". `Outline` describes `variables`, `likelihoods`, `leading`, `doses`, `drivers` and `lowest`.
        `starts` is by state and `observe` by column, and `inputs` names the inputs, which may have lags.
        `units` has the checked text of each stated unit, and `sigma` the formula of each column whose noise has one.

        The settings are not `whole` if their guesses were taken out. They may then name constants that nothing uses.
        """
        outline = Outline(
            variables=variables,
            equation_names=outputs,
            timed=what == "states",
            likelihoods=likelihoods,
            leading=leading,
            doses=doses,
            drivers=drivers,
            lowest=lowest or {},
            units=StatedUnits(units or {}, () if what == "states" else outputs),
        )
        reader = _Reader(settings, outline, operators, whole, list(observe or {}))
        starts = starts or {}
        resting = {
            state: str(start) for state, start in starts.items() if speaks_of_rest(start, reader.names)
        }
        others = {state: start for state, start in starts.items() if state not in resting}
        statements = reader.statements(others, observe or {}, inputs)
        refinements = Refinements.read(resting, sigma or {}, statements.names, outline)
        return reader.knowledge(
            statements, refinements._replace(all_rest=isinstance(settings.get("starts"), str))
        )


class _Reader:
    """Reads one estimator's settings.

    It first finds out which standard models they name, since those declare constants that other settings may use.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        outline: Outline,
        operators: Collection[str],
        whole: bool,
        observed: Sequence[str],
    ) -> None:
        self.settings = settings
        self.outline = outline
        self.operators = operators
        self.whole = whole
        self.varying_parameter = "per_run" if outline.timed else "per_group"

        guesses = listed_guesses(settings.get("guesses"))
        self.names = Names.checked(outline.variables, settings.get("constants"), settings.get("functions"))
        self.names = with_definitions(self.names, settings.get("define"), observed)
        self.selection = Selection.read(settings.get("standard"), outline.timed)
        if outline.doses:
            self.selection = self.selection.for_doses()
        self.known_entry = named_entry("known", settings.get("known"), self.names, self.selection)
        self.guesses = look_up_guesses(guesses, self.names, self.selection)

    @property
    def named_entries(self) -> list[Entry]:
        """The standard models that `known` and `guesses` name."""
        entries = [self.known_entry, *(guess.entry for guess in self.guesses)]
        return [entry for entry in entries if entry is not None]

    def statements(
        self, starts: Mapping[int, float | str], observe: Mapping[str, str], inputs: Sequence[str]
    ) -> Statements:
        """Return all that the settings and these arguments state of the equations."""
        outline = self.outline
        names = self._names_with_varying()
        names, lags = read_lags(self.settings.get("lags"), names, inputs)

        observed = read_observed(observe, names, len(outline.equation_names), outline.doses)
        if observed and self.named_entries:
            entry = self.named_entries[0]
            raise ValueError(
                f"observe needs equations that are written out. Those of {entry.name!r} are {entry.text}."
            )

        given_starts = read_starts(starts, names, outline)
        known = {}
        if self.known_entry is None:
            known = read_equations("known", self.settings.get("known"), names, outline, observed)
        statements = Statements(outline, names, known, observed, rules=[], starts=given_starts, lags=lags)
        return statements._replace(rules=read_rules(self.settings, statements, self.operators))

    def _names_with_varying(self) -> Names:
        """Return the names, with those constants marked that differ by run or by group."""
        varying = self.settings.get(self.varying_parameter)
        if not self.whole:
            return self.names.varying(self.varying_parameter, varying, further=listed(varying))
        of_standard_models = []
        for entry in self.named_entries:
            of_standard_models += [constant.name for constant in entry.constants]
        return self.names.varying(self.varying_parameter, varying, further=of_standard_models)

    def knowledge(self, statements: Statements, refinements: Refinements) -> Knowledge:
        """Return the model that the statements describe, with the guesses and the catalogue that compete with it.

        A `known` standard model may fit the data's variables in several ways. The first is then the model, and the
        others are guesses.
        """
        written = build_model(statements, statements.given)
        with naming("known"):
            model = checked_and_converted(written, self.outline.variables, self.outline.units)
        remarks = list(conversion_notes(written, model, self.outline.units))
        model = with_units_of_holes(model, self.outline.variables, self.outline.units)
        laws = self._laws(statements)
        model = with_laws(model, laws, statements.rules, statements.names)
        context = self._context(model, statements.names)
        catalogue = self._catalogue(context, statements)
        context = context._replace(shares=catalogue.setting.shares)

        guesses: list[Model] = []
        if self.known_entry is not None:
            model, *guesses = known_models(self.known_entry, context, catalogue)
        for guess in self.guesses:
            guesses += guessed_models(guess, statements, context)

        if self.whole:
            remarks += _on_unused_constants(statements.names, [model, *guesses], refinements)
        _refuse_unused_functions(statements)
        if self.known_entry is None:
            refuse_misplaced_doses(model, self.outline.doses, statements.names)

        # A standard model stands for all equations at once, so it can compete only where all of them are sought.
        n_equations = len(self.outline.equation_names)
        has_several_targets = not self.outline.timed and n_equations > 1
        if model.holes and (statements.given or has_several_targets):
            model = with_rate_laws(model, self.selection, self.outline.timed)
        seeks_all = len(model.holes) == n_equations and not statements.given
        competing = catalogue if seeks_all and (context.shares or self.selection.own) else None
        has_rules = bool(len(laws) or self.settings.get("require") or self.settings.get("forbid"))
        machines = self.selection.machines() if seeks_all and not has_rules else []
        return Knowledge(
            model, guesses, len(laws) > 0, competing, self.outline.variables, remarks, refinements, machines
        )

    def _laws(self, statements: Statements) -> Array:
        """Return the weights `(totals, states)` of the totals in `conserve`."""
        texts = listed(self.settings.get("conserve"))
        second_order = bool(self.outline.leading)
        with naming("conserve"):
            laws = read_laws(texts, statements.names, self.outline.equation_names, second_order)
            if laws[:, statements.observed_places].any():
                raise ValueError("a column of observe is no state, so it cannot stand in a total.")
        return laws

    def _context(self, model: Model, names: Names) -> PlacingContext:
        """Return what a standard model must fit into, if the user names it. It then need not use any driver."""
        varying = self.settings.get(self.varying_parameter)
        return PlacingContext(
            model=model,
            variables=self.outline.variables,
            timed=self.outline.timed,
            declared={constant.name: constant for constant in names.constants},
            varying=[] if is_auto(varying) else listed(varying),
            doses=self.outline.doses,
            lowest=self.outline.lowest,
            target=self.outline.equation_names[0],
            units=self.outline.units,
        )

    def _catalogue(self, context: PlacingContext, statements: Statements) -> Catalogue:
        """Return the standard models that `standard` asks for, with all that restricts them."""
        outline = self.outline
        columns = [*outline.variables, *outline.equation_names]
        setting = with_shares(context._replace(drivers=outline.drivers), self.selection, columns)
        # Only operators that the user chose restrict the standard models. The default ones do not.
        operators = None if self.settings.get("operators") is None else self.operators
        return Catalogue(self.selection, setting, operators, statements.rules)


def _on_unused_constants(names: Names, models: Sequence[Model], refinements: Refinements) -> list[str]:
    """Refuse constants that nothing uses. With definitions, of which one may have been replaced, return a note."""
    used = {constant.name for constant in refinements.used_constants}
    for model in models:
        used.update(constant.name for constant in model.constants)
    unused = [name for name in names.constant_names if name not in used]
    if not unused:
        return []
    if not names.definitions:
        raise ValueError(f"constants has {unused}, which stand in no equation of known or guesses.")
    return [f"No equation uses the constants {some_of(list(map(quoted, unused)))}, so they were left out."]


def _refuse_unused_functions(statements: Statements) -> None:
    used: set[int] = set()
    for equation in statements.known.values():
        used |= holes_of(equation.expression)
    unused = [name for k, name in enumerate(statements.names.functions) if k not in used]
    if unused:
        raise ValueError(f"functions has {unused}, which stand in no equation of known.")
