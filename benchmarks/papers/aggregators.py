"""MIO's first experiment: the four aggregators at equal compute on polynomial systems, by states and runs."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import pandas as pd

from benchmarks import suites
from benchmarks.papers.common import jobs_for, losses, parser_for, publish, small_mio, table
from benchmarks.sweep import sweep
from skodesr._networks.mio.aggregators import AGGREGATORS
from skodesr.pretrain._systems import Mix

_SIZES = (1, 2, 3, 4)  # of states, and of runs
_BUNDLED = {name: f"mio-{name}" for name in AGGREGATORS} | {"default weights": "mio"}


def _train(minutes: float, folder: Path) -> dict[str, Path]:
    mix = Mix.even(["polynomial"], _SIZES, _SIZES)
    models = {name: small_mio(mix, minutes, folder / name, aggregator=name) for name in AGGREGATORS}
    return models | {"mean, with evidence": small_mio(mix, minutes, folder / "evidence", evidence=True)}


def main(argv: Sequence[str] | None = None) -> None:
    parser = parser_for("aggregators", __doc__, count=6)
    parser.add_argument("--minutes", type=float, default=3, help="of training each (default: %(default)s)")
    parser.add_argument("--bundled", action="store_true", help="test the bundled weights, and train nothing")
    args = parser.parse_args(argv)
    models = _BUNDLED if args.bundled else _train(args.minutes, args.out)

    held_out = pd.DataFrame(
        row
        for states, runs in product(_SIZES, _SIZES)
        for row in losses(
            models,
            Mix.even(["polynomial"], [states], [runs], 0.05),
            50 * args.count,
            states=states,
            runs=runs,
        )
    )
    problems = suites.load("polynomial", _SIZES, args.count)
    fits = pd.DataFrame(
        row | {"method": name, "states": row["width"]}
        for name, weights in models.items()
        for row in sweep(
            jobs_for("skodesr-network", [{"weights": str(weights)}], problems, _SIZES, [0.05]),
            args.out / "results.jsonl",
        )
    )
    shown = ((held_out, "loss"), (fits, "generalization"), (fits, "reconstruction"))
    publish((table(rows, value, by) for rows, value in shown for by in ("states", "runs")), args.out)


if __name__ == "__main__":
    main()
