"""Build the wheel through the sdist, install it, and fit both estimators with it from another folder."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

FIT = """
import sys
import numpy as np
import skodesr

assert skodesr.__file__.startswith(sys.argv[1]), skodesr.__file__
assert "torch" not in sys.modules
assert len(skodesr.standard_models()) > 100

model = skodesr.MIORegressor(proposals="network", random_state=0).fit(skodesr.datasets.make_predator_prey())
assert model.candidates_["score"][0] > 0.95, model.summary()
X = np.random.default_rng(0).uniform(1, 2, (100, 2))
model = skodesr.GraphEqRegressor(proposals="network", random_state=0).fit(X, X[:, 0] / X[:, 1])
assert str(model.equations_) == "[x0/x1]", model.summary()
"""


def python(*arguments: object, **options: object) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=True, **options)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name).resolve()
    python(
        "-m",
        "build",
        "--no-isolation",
        "--outdir",
        folder,
        Path(__file__).parents[1],
        stdout=subprocess.DEVNULL,
    )
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target", folder / "site", *folder.glob("*.whl"))
    python("-c", FIT, folder / "site", cwd=folder, env=os.environ | {"PYTHONPATH": str(folder / "site")})
print("The wheel carries its weights and its catalogue, and fits from another folder.")
