"""`python -m skodesr.demo` finds the equations of a built-in example, and saves a plot of them."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from skodesr import MIORegressor
from skodesr._data.files import write_figure
from skodesr.datasets import make_predator_prey


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m skodesr.demo", description=__doc__)
    parser.add_argument("--plot", default="demo.png", help="where the plot goes (default: %(default)s)")
    path = parser.parse_args(argv).plot

    print("Three runs with 5% noise, simulated from")
    print("prey' = prey - 0.5*predator*prey\npredator' = 0.3*predator*prey - 0.8*predator\n", flush=True)
    runs = make_predator_prey()
    model = MIORegressor(random_state=0).fit(runs)
    print(f"Found from the measurements alone:\n{model.summary()}\n")
    write_figure(Path(path), model.plot(runs), dpi=150)
    print(f"The plot is in {path}.")


if __name__ == "__main__":
    main()
