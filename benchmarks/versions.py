"""`python -m benchmarks.versions CHECKOUT [FOLDER ...]`: our times over those of another checkout of the package.

It times a new process's import and first fit, with the kernels cached and without; or else each measured file
in the folders, or a simulated study of infusions. The two take turns, since a shared machine's speed drifts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.process import Child, Failed, serve

_FIRST_FIT = "import skodesr as s; s.MIORegressor(random_state=0).fit(s.datasets.make_predator_prey())"


def _fit_seconds(problem: dict[str, Any]) -> float:
    """Return the time of a fit at the defaults, by the checkout that is first on the path."""
    import skodesr
    from benchmarks import infusions, measured

    warnings.simplefilter("ignore")
    if "design" in problem:
        runs = infusions.study(infusions.DESIGNS[problem["design"]])
        began = time.process_time()
        skodesr.MIORegressor(inputs={"amount": "dose"}, random_state=0, n_jobs=1).fit(runs)
        return time.process_time() - began
    model = skodesr.GraphEqRegressor() if "target" in problem else skodesr.MIORegressor()
    return float(measured.judged(model.set_params(random_state=0, n_jobs=1), problem)["seconds"])


def first_fit_seconds(checkout: Path, cached: bool) -> float:
    with tempfile.TemporaryDirectory() as empty:
        began, environment = time.perf_counter(), os.environ | ({} if cached else {"NUMBA_CACHE_DIR": empty})
        subprocess.run(
            [sys.executable, "-c", _FIRST_FIT], cwd=checkout, env=environment, check=True, capture_output=True
        )
        return time.perf_counter() - began


def _report(what: str, ours: float, theirs: float) -> None:
    print(f"{what}: {ours / theirs:.2f} ({ours:.2f} s against {theirs:.2f} s)", flush=True)


def _compare(checkouts: list[Path], what: str, problems: list[dict[str, Any]]) -> None:
    children = [Child("benchmarks.versions", "serve", str(checkout)) for checkout in checkouts]
    seconds = {}
    # A few problems are first fitted to load the kernels. Their second fits replace those times.
    for problem in [*problems[:: max(len(problems) // 4, 4)], *problems]:
        try:
            seconds[problem["name"]] = [(asked := child).ask(problem) for child in children]
        except Failed as error:
            print(
                f"{problem['name']} is left out, since {asked.command[-1]} fails on it: {error}", flush=True
            )
    for child in children:
        child.close()
    for name, summary in (("median", np.median), ("slowest", np.max)):
        _report(f"{what}, {name}", *summary(list(seconds.values()), axis=0))


def main() -> None:
    from benchmarks import infusions, measured

    parser = argparse.ArgumentParser("python -m benchmarks.versions", description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument(
        "folders", type=Path, nargs="*", help="of measured files; without any, first fits are timed"
    )
    parser.add_argument("--every", type=int, default=1, help="take every k-th file")
    parser.add_argument(
        "--infusions", action="store_true", help="time searches on 30 subjects with infusions"
    )
    args = parser.parse_args()
    if not (args.checkout / "skodesr").is_dir():
        parser.error(f"{args.checkout} is no checkout of skodesr.")
    checkouts = [Path(__file__).parents[1], args.checkout.resolve()]
    for folder in args.folders:
        _compare(checkouts, folder.name, measured.load(folder)[:: args.every])
    if args.infusions:
        _compare(checkouts, "infusions", [{"name": name, "design": name} for name in infusions.DESIGNS])
    if not args.folders and not args.infusions:
        for what, cached, repeats in (("kernels cached", True, 4), ("after installing", False, 1)):
            seconds = [[first_fit_seconds(one, cached) for one in checkouts] for _ in range(repeats)]
            _report(f"import and first fit, {what}", *np.min(seconds, axis=0))


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        sys.path.insert(0, sys.argv[2])
        serve(_fit_seconds)
    else:
        main()
