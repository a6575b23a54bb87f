"""`python -m benchmarks.ablation`: what each row of a search's plan, each refusal and each price is worth.

Every case is first fitted with all rules, and the search reports those that changed its leader. Any other rule is
taken to have no effect on that case. Each such *decisive* rule is then switched off in turn, and the case is fitted
again to the same data. A price of the grammar, such as "prices.nesting", is set to 0, and counts as decisive in every
case.

With the score d that a case loses without the rule, the rule's gain is Σ d, and its standard error is √(Σ d²). Where
a rule is decisive in more cases than can be afforded, a random sample of them is paired.
"""

import argparse
import json
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from joblib import Parallel, delayed

from benchmarks.cases import Case, cases_of, outcome_of
from skodesr._search.equations import PROBE_SWITCH
from skodesr._search.settings import Settings
from skodesr._search.systems import plan as system_plan
from skodesr._search.systems.attempt import STRETCHES_SWITCH
from skodesr._search.systems.refusals import REFUSALS
from skodesr._search.tables import plan as table_plan
from skodesr._search.tables.prices import FAULTS

USUAL_SUITES = (
    "systems",
    "mechanisms:points=10",
    "experiments",
    "laws",
    "responses:rows=8",
)
Record = dict[str, Any]


class Effect(NamedTuple):
    kind: str  # "systems" or "tables"
    rule: str
    decisive: int  # cases
    paired: int  # those of them that were fitted again
    gain: float  # in problems, over the paired cases
    error: float
    time: float  # of the paired fits with the rule, over their time without it


def numeric_settings() -> list[str]:
    """Their names, as "group.field"."""
    settings = Settings()
    groups = [
        group.name
        for group in fields(settings)
        if hasattr(getattr(settings, group.name), "__dataclass_fields__")
    ]
    return [f"{group}.{field.name}" for group in groups for field in fields(getattr(settings, group))]


def switches(kind: str) -> list[str]:
    """The rules of the search for "systems" or "tables" that can be left out. Its essential rows cannot."""
    if kind == "systems":
        rows = [row for table in system_plan.PLAN for row in table]
        others = [*(refusal.name for refusal in REFUSALS), STRETCHES_SWITCH]
    else:
        one_hole = table_plan.ONE_HOLE
        rows = [*table_plan.WHOLE_MODEL, *one_hole.proposing, *table_plan.WIDER_LINES, *one_hole.finishing]
        others = [*FAULTS, PROBE_SWITCH]
    return list(dict.fromkeys([*(row.name for row in rows if not row.essential), *others]))


def settings_without(rule: str) -> Settings:
    settings = Settings()
    if rule not in numeric_settings():
        return replace(settings, without=frozenset({rule}))
    group, field = rule.split(".")
    return replace(settings, **{group: replace(getattr(settings, group), **{field: 0.0})})


@cache
def _warm_up(is_table: bool) -> None:
    """Load the kernels and the network, so that no case pays for that."""
    outcome_of(next(cases_of("laws:rows=20" if is_table else "mechanisms:points=10", [0])), Settings())


def _fitted(case: Case, rule: str) -> Record:
    """Without that rule, or with all if it is empty."""
    _warm_up(case.is_table)
    decisive: set[str] = set()
    outcome = outcome_of(case, replace(settings_without(rule), on_decisive=decisive.add))
    return {"case": case.name, "without": rule, "decisive": sorted(decisive), **outcome._asdict()}


class Fits:
    """The records of fits by case and rule. Those in the `log` are not made again, and new ones are added to it."""

    def __init__(self, log: Path | None, jobs: int) -> None:
        self.log = log
        self.jobs = jobs
        lines = log.read_text().splitlines() if log and log.exists() else []
        self.records = {(record["case"], record["without"]): record for record in map(json.loads, lines)}

    def make(self, wanted: Iterable[tuple[Case, str]]) -> None:
        missing = [(case, rule) for case, rule in wanted if (case.name, rule) not in self.records]
        parallel = Parallel(self.jobs, return_as="generator_unordered", batch_size=1)
        for record in parallel(delayed(_fitted)(case, rule) for case, rule in missing):
            self.records[record["case"], record["without"]] = record
            if self.log:
                with self.log.open("a") as out:
                    print(json.dumps(record), file=out)

    def of(self, case: Case, rule: str = "") -> Record:
        return self.records[case.name, rule]


def _decisive_cases(
    cases: Sequence[Case], fits: Fits, rules: Sequence[str]
) -> Iterator[tuple[str, str, list[Case]]]:
    """For each kind of search and each rule, in a random order that is the same in every run."""
    for kind in ("systems", "tables"):
        own = [case for case in cases if case.is_table == (kind == "tables")]
        random.Random(0).shuffle(own)
        for rule in rules or switches(kind) if own else ():
            if rule in numeric_settings():
                yield kind, rule, own
            elif rule in switches(kind):
                yield kind, rule, [case for case in own if rule in fits.of(case)["decisive"]]


def effect_of(losses: Sequence[float]) -> tuple[float, float]:
    """The gain and its standard error, from what each paired case loses without the rule."""
    return sum(losses), math.sqrt(sum(loss**2 for loss in losses))


def effects(
    cases: Sequence[Case], fits: Fits, rules: Sequence[str], most: int, slowest: float = math.inf
) -> list[Effect]:
    """Of those `rules`, or else of all switches. Each is paired on at `most` so many cases below `slowest` seconds."""
    fits.make((case, "") for case in cases)
    found = []
    for kind, rule, own in _decisive_cases(cases, fits, rules):
        sample = [case for case in own if fits.of(case)["seconds"] < slowest][:most]
        fits.make((case, rule) for case in sample)
        pairs = [(fits.of(case), fits.of(case, rule)) for case in sample]
        losses = [with_rule["score"] - without["score"] for with_rule, without in pairs]
        seconds_with = sum(with_rule["seconds"] for with_rule, _ in pairs)
        seconds_without = sum(without["seconds"] for _, without in pairs)
        time = seconds_with / seconds_without if pairs else math.nan
        found.append(Effect(kind, rule, len(own), len(pairs), *effect_of(losses), time))
    return found


def main(argv: Sequence[str] | None = None) -> list[Effect]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rules", nargs="*", help="by default, all rows and refusals")
    parser.add_argument(
        "--suite", nargs="+", default=USUAL_SUITES, help='each as "systems:points=10,every=2"'
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--most", type=int, default=30, help="the most cases on which one rule is paired")
    parser.add_argument("--slowest", type=float, default=math.inf, help="slower cases are not paired")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--log", type=Path, help="a file of JSON lines, from which a later run goes on")
    options = parser.parse_args(argv)
    if unknown := set(options.rules) - {*switches("systems"), *switches("tables"), *numeric_settings()}:
        parser.error(f"{min(unknown)!r} is no setting, no refusal, and no row that can be left out.")
    cases = [case for suite in options.suite for case in cases_of(suite, options.seeds)]
    found = effects(cases, Fits(options.log, options.jobs), options.rules, options.most, options.slowest)
    print(
        f"Over {len(cases)} cases:\n\n| Search | Rule | Decisive in | Paired | Problems gained | Time |\n|{'---|' * 6}"
    )
    for one in found:
        gain = f"{one.gain:.1f} ± {one.error:.1f}"
        print(f"| {one.kind} | {one.rule} | {one.decisive} | {one.paired} | {gain} | {one.time:.2f} |")
    return found


if __name__ == "__main__":
    main()
