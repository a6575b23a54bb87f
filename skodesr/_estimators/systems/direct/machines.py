"""The search among the catalogue's machines, for a driven system with one measured output.

Engineers judge such a model by a free simulation of the record, and so does this search. It begins with the best linear
plant of each order. It then adds and removes one part at a time, and changes the order, while that lowers the cost.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations

import numpy as np

from skodesr._compiled import Array
from skodesr._estimators.answers import Answer
from skodesr._estimators.systems.direct.fitter import DirectFitter, Trial
from skodesr._estimators.systems.direct.ranking import effective_share, fitted_cost, prior_for
from skodesr._expressions.parsing import names_in
from skodesr._expressions.program import evaluate
from skodesr._fitting.linear_plants import LinearPlant, identified, records_of
from skodesr._inference.courses import Stepping
from skodesr._model.catalogue.machines import (
    INPUT,
    OUTPUT,
    Machine,
    Placed,
    gain_word,
    machine_families,
    machine_parts,
    placed,
)
from skodesr._model.constraints import needed_operators
from skodesr._model.model import Solution
from skodesr._model.text import Names
from skodesr._search.systems.prices import Preferences

_PART_PRICE = 1.5  # Each part costs so many nats beyond its constants, and so does each state.
_SEEDS = 4  # So many of the linear plants get a fit, beside the best of each other family.
_CLIMBS = 2  # So many of those are then improved,
_MARGIN = 0.15  # if they trail the best by less than so many nats for each effective value.
_MOST_ROUNDS = 20
# A parent that is better by so many nats, of those that count, gives a machine another try.
_CLEAR_GAIN = 3.0
_TOLERANCE = 0.3  # A descent ends when it gains less than so many nats, of those that count.
# Each change gets a few iterations, and the likeliest few of them get all.
_FIRST_ITERATIONS = 4
_REFINED = 3
_ITERATIONS = 25
# The states' sizes are known, so the tolerance is a share of those. It stays far below the best machine's residuals.
_STEPPING = Stepping(rtol=1e-4, depth=1e3, is_stiff=False)
_ACCURACY = 0.003
_NEAR_ZERO = 0.05  # An output may be folded if it goes below 0 by no more than this share of its range.
_ZEROS = ("first_zero", "second_zero", "third_zero")


class MachineSearch:
    """`drivers` are the inputs that change, and `most_hidden` bounds the states beyond the user's."""

    def __init__(
        self, fitter: DirectFitter, drivers: Sequence[int], most_hidden: int, preferences: Preferences
    ) -> None:
        self.fitter = fitter
        self._knowledge = fitter.runs.knowledge
        self._drivers = drivers
        self._most_hidden = most_hidden
        self._preferences = preferences
        self._records = records_of(fitter.data, drivers)
        self._plants: dict[tuple[int, bool, str | None, bool], LinearPlant] = {}
        self._placed: dict[Machine, Placed] = {}
        self._last_path: tuple[Machine | None, Array] = None, np.zeros(0)
        self.found: dict[Machine, Trial] = {}
        # For each machine that was fitted from another, this is the misfit which that other had.
        self._parents: dict[Machine, float] = {}
        self.share = 1.0
        self._stepping = _STEPPING

    def cost(self, machine: Machine, trial: Trial) -> float:
        count = trial.answer.n_unknowns
        price = prior_for(trial, self._preferences, 1, self.share).constants_price(count)
        price += self._preferences.parsimony * _PART_PRICE * (len(machine.parts) + machine.order)
        return fitted_cost(trial, count, self.share) + price

    def ranked(self) -> list[Machine]:
        return sorted(self.found, key=lambda machine: self.cost(machine, self.found[machine]))

    def run(self, drafts: Mapping[Machine, Answer] = {}) -> None:
        """Search from the plainest machines, and from any `drafts`."""
        with self.fitter.budget.stoppable():
            for machine, draft in drafts.items():
                self._keep(machine, draft, _ITERATIONS)
            for machine in self._seeds():
                self._fit_afresh(machine)
            leaders: dict[tuple[str, bool], Machine] = {}
            for machine in self.ranked():
                leaders.setdefault((machine.family, machine.curve("output") is None), machine)
            for machine in list(leaders.values())[:_CLIMBS]:
                lead = self._cost_of(machine) - self._cost_of(self.ranked()[0])
                if lead < _MARGIN * self.share * len(self.found[machine].residuals) + 10:
                    self._climb(machine)

    def _cost_of(self, machine: Machine) -> float:
        return self.cost(machine, self.found[machine]) if machine in self.found else np.inf

    # What may be tried.

    def placed(self, machine: Machine) -> Placed:
        if machine not in self._placed:
            knowledge = self._knowledge
            n_states = len(knowledge.model.equations)
            drivers = [n_states + k for k in self._drivers]
            fastest = 1 / min(record.step for record in self._records)
            self._placed[machine] = placed(machine, knowledge.model, knowledge.variables, drivers, fastest)
        return self._placed[machine]

    def _is_allowed(self, machine: Machine) -> bool:
        family = machine_families()[machine.family]
        if not 0 < machine.order <= len(family["orders"]):
            return False
        if machine.curve("input") and len(self._drivers) > 1:
            return False
        if machine.curve("lag") and (
            len(self._drivers) > 1 or self.fitter.runs.parameters["lags"] is not None
        ):
            return False
        has_curve = machine.curve("output") is not None
        if self._knowledge.model.velocities:
            # The user has asked for an equation of the second order in the output itself.
            if machine.order != 2 or has_curve or machine.equations[OUTPUT] != machine.states[1]:
                return False
        elif machine.order - 1 + has_curve > self._most_hidden:
            return False
        if self.fitter.runs.parameters["operators"] is None:
            return True
        equations = self.placed(machine).model.equations
        return all(needed_operators(equation) <= set(self._preferences.operators) for equation in equations)

    def _seeds(self) -> Iterator[Machine]:
        """Yield the likeliest linear plants, and each order of the other families that suit the data."""
        y = self.fitter.data.measured
        low, high = np.nanmin(y), np.nanmax(y)
        for name in self._knowledge.machines:
            family = machine_families()[name]
            usual = [
                Machine(name, order + 1, frozenset(family.get("usual", ())))
                for order in range(len(family["orders"]))
            ]
            if family.get("levels"):
                if low > -_NEAR_ZERO * high and self.fitter.data.u[:, self._drivers[0]].min() >= 0:
                    yield from filter(self._is_allowed, usual)
                continue
            variants = [
                *usual,
                *(one._replace(parts=one.parts | {*_ZEROS[: one.order - 1]}) for one in usual[1:]),
            ]
            late = [part for part, table in machine_parts().items() if "lag" in table]
            variants += [one.toggled(part) for one in usual for part in late]
            if abs(low) < _NEAR_ZERO * high:
                folding = [part for part, table in machine_parts().items() if table.get("folds")]
                variants += [one.toggled(part) for one in usual for part in folding]
            yield from sorted(filter(self._is_allowed, variants), key=self._first_cost)[:_SEEDS]

    def _first_cost(self, machine: Machine) -> float:
        """Return a rough cost from the linear plant, in which each constant must lower the error by a few percent."""
        return float(np.log(self._plant(machine).unexplained + 1e-12)) + 0.05 * (
            machine.order + len(machine.parts)
        )

    def _plant(self, machine: Machine) -> LinearPlant:
        curve = next((table["output"] for table in machine.tables if table.get("folds")), None)
        has_zeros = curve is None and not machine.parts.isdisjoint(_ZEROS)
        has_lag = machine.curve("lag") is not None
        key = machine.order, has_zeros, curve, has_lag
        if key not in self._plants:
            self.fitter.budget.count()
            folded = None if curve is None else Names([OUTPUT]).read(curve)
            function = None if folded is None else lambda x: evaluate([folded], x)
            self._plants[key] = identified(
                self._records, machine.order, self.fitter.rng, has_zeros, function, has_lag
            )
        return self._plants[key]

    # Fits.

    def _climb(self, machine: Machine) -> None:
        """Go on to the best change of one part, or else of the order, for as long as that lowers the cost."""
        for _ in range(_MOST_ROUNDS):
            best = self._with_best_change(machine, list(filter(machine.admits, machine_parts())))
            if best == machine:
                best = min([machine, *self._at_other_orders(machine)], key=self._cost_of)
            if best == machine:
                return
            machine = best

    def _with_best_change(self, machine: Machine, parts: Sequence[str]) -> Machine:
        """Try briefly to add or remove each of the `parts`, fit the likeliest closely, and return the best of all."""
        changed = [self._fit_from(machine, machine.toggled(part)) for part in parts]
        likeliest = [one for one in sorted(changed, key=self._cost_of)[:_REFINED] if one in self.found]
        for one in likeliest:
            self._keep(one, self.found[one].answer, _ITERATIONS)
        return min([machine, *likeliest], key=self._cost_of)

    def _at_other_orders(self, machine: Machine) -> Iterator[Machine]:
        """Yield the machine with fewer states or one more, and with the best part that only such an order admits."""
        orders = [order for order in range(1, machine.order + 2) if order != machine.order]
        others = [other for order in orders for other in machine.of_order(order)]
        for other in filter(self._is_allowed, others):
            if self._is_new(other, machine):
                self._fit_afresh(other, like=machine)
            if other in self.found:
                own = [part for part in machine_parts() if other.admits(part) and not machine.admits(part)]
                yield self._with_best_change(other, own)

    def _is_new(self, machine: Machine, parent: Machine) -> bool:
        """Return whether a machine is worth a fit from that parent, and if so, remember the parent.

        A machine that was last fitted from a far worse one may have failed only for its first values.
        """
        misfit = self.found[parent].misfit
        if machine in self.found:
            gain = min(self._parents.get(machine, np.inf), self.found[machine].misfit) - misfit
            if self.share * gain < _CLEAR_GAIN:
                return False
        self._parents[machine] = misfit
        return True

    def _fit_afresh(self, machine: Machine, like: Machine | None = None) -> None:
        """Fit a machine from the linear plant of its order. The constants of its curves may come from another."""
        plant = self._plant(machine)
        data = self.fitter.data
        y = data.measured[:, 0]
        last = plant.gains[-1]
        values = {f"a{k}": a for k, a in enumerate(plant.coefficients)} | {"b": last[0], "c": plant.offset}
        if lag := machine.curve("lag"):
            values[lag] = plant.lag
        values |= {f"b{k + 1}": gain for k, gain in enumerate(plant.gains[:-1, 0])}
        values |= {gain_word(k): gain / (last[0] or 1.0) for k, gain in enumerate(last)}
        paths = dict.fromkeys(machine.states, y[np.isfinite(y)])
        quantities = self._quantities(machine, paths, last[0])
        has_levels = machine.tables[0].get("levels")
        if has_levels:
            values = {word: value for word, value in values.items() if word.startswith("g") or word == lag}
        if like is not None:
            curves = f"{like.curve('input')} {like.curve('output')}"
            values |= {word: value for word, value in self._values(like).items() if word in names_in(curves)}

        # A linear plant does not tell in which order its lags come, but a cascade that is not linear does.
        speeds = [quantities[f"p{k + 1}"] for k in range(machine.order)]
        for order in dict.fromkeys(permutations(speeds) if has_levels else [tuple(speeds)]):
            quantities |= {f"p{k + 1}": speed for k, speed in enumerate(order)}
            draft = self._with_first_starts(
                machine, self._draft(machine, values, quantities), quantities["rate"]
            )
            self._keep(machine, draft, _FIRST_ITERATIONS)
        if machine in self.found:
            self._keep(machine, self.found[machine].answer, _ITERATIONS)

    def _with_first_starts(self, machine: Machine, answer: Answer, rate: float) -> Answer:
        """Return a draft whose levels begin at each run's first value, and whose other states begin at 0."""
        data = self.fitter.data
        sizes = answer.sizes.copy()
        starts = answer.runs.copy()
        firsts = np.array([x[np.isfinite(x[:, 0]), 0][0] for _, x in data])
        for k, index in enumerate(self.placed(machine).states.values()):
            is_level = k == 0 or machine.tables[0].get("levels")
            sizes[index] = sizes[0] if is_level else np.nanstd(data.measured) * rate**k
            starts[data.numbers, index] = firsts if is_level else 0.0
        return answer._replace(sizes=sizes, runs=starts)

    def _fit_from(self, parent: Machine, machine: Machine) -> Machine:
        """Fit a machine of the same states as a fitted one, unless that has been done or is not allowed."""
        is_refolded = any(table.get("folds") for table in parent.tables) != any(
            table.get("folds") for table in machine.tables
        )
        if is_refolded or not self._is_allowed(machine) or not self._is_new(machine, parent):
            return machine
        before = self.found[parent].answer
        old = self.placed(parent).states
        new = self.placed(machine).states
        values = self._values(parent)
        path = self._path(parent)
        quantities = self._quantities(
            machine, {state: path[:, index] for state, index in old.items()}, values["b"]
        )
        answer = self._draft(machine, values, quantities)
        sizes = answer.sizes.copy()
        starts = answer.runs.copy()
        for state, index in new.items():
            sizes[index] = (
                np.sqrt(np.mean(np.nan_to_num(path[:, old[state]]) ** 2)) or before.sizes[old[state]]
            )
            starts[:, index] = before.runs[:, old[state]]
        self._keep(machine, answer._replace(sizes=sizes, runs=starts), _FIRST_ITERATIONS)
        return machine

    def _path(self, machine: Machine) -> Array:
        if self._last_path[0] != machine:
            self._last_path = machine, self.fitter.path(self.found[machine].answer).x
        return self._last_path[1]

    def _values(self, machine: Machine) -> dict[str, float]:
        return dict(
            zip(self.placed(machine).words, self.found[machine].answer.solution.constants, strict=True)
        )

    def _quantities(self, machine: Machine, paths: Mapping[str, Array], gain: float) -> dict[str, float]:
        """Return what the catalogue's first values may speak of. A size is a standard deviation."""
        u = self.fitter.data.u[:, self._drivers[0]]
        speeds = np.sort(np.abs(self._plant(machine).poles))
        quantities = {f"p{k + 1}": speed for k, speed in enumerate(speeds)}
        quantities |= {
            "order": machine.order,
            "step": min(record.step for record in self._records),
            "rate": np.exp(np.log(speeds).mean()),
            "force": abs(gain) * u.std(),
            "level": np.abs(paths[OUTPUT]).mean(),
        }
        for name, values in {**paths, INPUT: u}.items():
            quantities |= {
                f"{name}_low": values.min(),
                f"{name}_high": values.max(),
                f"{name}_mean": values.mean(),
                f"{name}_size": values.std(),
                f"{name}_least": np.abs(values).min(),
                f"{name}_peak": np.abs(values).max(),
            }
        return quantities

    def _draft(
        self, machine: Machine, values: Mapping[str, float], quantities: Mapping[str, float]
    ) -> Answer:
        """Return a machine with those `values` of its constants, and with the catalogue's first ones for the others."""
        model, _, words = self.placed(machine)
        texts = {word: text for table in machine.tables for word, text in table.get("first", {}).items()}
        point = np.array(list(quantities.values()), float)[:, None]
        names = Names(list(quantities))
        first = [
            values[word] if word in values else evaluate([names.read(texts[word])], point).item()
            for word in words
        ]
        return self.fitter.draft(model, Solution((), tuple(np.nan_to_num(first).tolist())), "standard")

    def refitted(self, draft: Answer, fitter: DirectFitter, iterations: int = _ITERATIONS) -> Trial | None:
        """Return a draft after a descent on the data of any `fitter`, at this search's present accuracy."""
        return fitter.polished(draft, _TOLERANCE / self.share, iterations, self._stepping)

    def _keep(self, machine: Machine, draft: Answer, iterations: int) -> None:
        trial = self.refitted(draft, self.fitter, iterations)
        if trial is None or (machine in self.found and self.found[machine].misfit < trial.misfit):
            return
        if all(trial.misfit < other.misfit for other in self.found.values()):
            self.share = effective_share(trial.residuals)
            relative_error = trial.answer.findings.residuals[0] / np.nanstd(self.fitter.data.measured)
            self._stepping = _STEPPING._replace(
                rtol=float(np.clip(_ACCURACY * relative_error, 1e-8, _STEPPING.rtol))
            )
        self.found[machine] = trial
