"""MIO's second experiment: training on one run against several, tested on 1 to 4 and across noise, beside peers."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from benchmarks import suites
from benchmarks.methods import METHODS, why_not
from benchmarks.papers.common import jobs_for, losses, parser_for, publish, small_mio, table
from benchmarks.sweep import sweep
from skodesr.pretrain._systems import Mix

_STATES, _RUNS, _NOISES = (2, 3), (1, 2, 3, 4), (0.0, 0.05, 0.1)


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for("runs", __doc__, count=8)
    add = parser.add_argument
    add("--minutes", type=float, default=4, help="of training each (default: %(default)s)")
    add("--peers", nargs="*", choices=list(METHODS["systems"]), default=["sindy", "sindy-tuned", "ffx"])
    add("--peer-seconds", type=int, default=30, help="what PySR gets per equation (default: %(default)s)")
    add("--pysr-python", metavar="PATH", help="an interpreter that has PySR")
    add("--odeformer-weights", metavar="PATH", help="a pickle: loading it can run code")
    args = parser.parse_args(argv)
    models = {
        f"trained on {name}": small_mio(Mix.even(["trees"], _STATES, runs), args.minutes, args.out / name)
        for name, runs in (("one", [1]), ("several", _RUNS))
    }
    held_out = pd.DataFrame(
        row
        for runs in _RUNS
        for row in losses(models, Mix.even(["trees"], _STATES, [runs], 0.05), 150 * args.count, runs=runs)
    )

    rows: dict[str, tuple[str, list[Any]]] = {
        name: ("skodesr-network", [{"weights": str(weights)}]) for name, weights in models.items()
    }
    options: dict[str, Any] = vars(args) | {"set": {}}
    absent = []
    for name in args.peers:
        if reason := why_not(METHODS["systems"][name], options):
            absent.append(f"{name}: not run: {reason}")
        else:
            rows[name] = (name, [options[option] for option in METHODS["systems"][name].options])
    problems = suites.load("trees", _STATES, args.count)

    def fits(runs: Sequence[int], noises: Sequence[float]) -> pd.DataFrame:
        return pd.DataFrame(
            row | {"method": name}
            for name, method in rows.items()
            for row in sweep(jobs_for(*method, problems, runs, noises), args.out / "results.jsonl")
        )

    by_runs, by_noise = fits(_RUNS, [0.05]), fits([4], _NOISES)
    tables = [table(by_runs, rate, "runs") for rate in ("generalization", "reconstruction")]
    publish(
        [table(held_out, "loss", "runs"), *tables, table(by_noise, "generalization", "noise"), *absent],
        args.out,
    )


if __name__ == "__main__":
    main()
