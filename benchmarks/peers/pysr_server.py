"""The process that runs PySR. Its interpreter needs PySR, and nothing of skodesr."""

from typing import Any

from benchmarks.process import serve

_DEFINED = {"inv": "inv(x) = 1/x", "asin": "arcsine(x::T) where {T} = abs(x) <= 1 ? asin(x) : T(NaN)"}


def fit(request: dict[str, Any]) -> str:
    import numpy as np
    import pysr
    import sympy

    old = pysr.__version__.startswith("0.")
    serial = {"procs": 0, "multithreading": False, "update": False} if old else {"parallelism": "serial"}
    model = pysr.PySRRegressor(
        binary_operators=request["binary"],
        unary_operators=[_DEFINED.get(name, name) for name in request["unary"]],
        extra_sympy_mappings={"inv": lambda x: 1 / x, "arcsine": sympy.asin},
        maxsize=30,
        niterations=10**6,
        timeout_in_seconds=request["seconds"],
        random_state=request["random_state"],
        deterministic=request["random_state"] is not None,
        temp_equation_file=True,
        progress=False,
        verbosity=0,
        **serial,
    )
    return str(model.fit(np.array(request["X"]), np.array(request["y"])).sympy())


if __name__ == "__main__":
    serve(fit)
