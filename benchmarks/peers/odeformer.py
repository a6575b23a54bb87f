"""ODEFormer, which reads one trajectory at a time."""

import re
import warnings
from functools import cache
from typing import Any
from unittest.mock import patch

import numpy as np
import sympy

from benchmarks.peers.base import SystemPeer, closest
from benchmarks.problems import Run, read


@cache
def _load(path: str) -> Any:
    import torch

    return torch.load(path, map_location="cpu", weights_only=False).eval()


class ODEFormer(SystemPeer):
    """`weights` is the path of the authors' odeformer.pt. It is a pickle, so **loading it can run any code**.

    `per_run_` holds the answer for each run, and `equations_` the one that follows all runs best.
    """

    def __init__(
        self, weights: str | None = None, beam_size: int = 20, temperature: float = 0.1, random_state: int = 0
    ) -> None:
        self.weights, self.beam_size = weights, beam_size
        self.temperature, self.random_state = temperature, random_state

    def _discover(self, runs: list[Run]) -> list[sympy.Expr]:
        import torch
        from odeformer.model import SymbolicTransformerRegressor

        if self.weights is None:
            raise ValueError("ODEFormer needs weights=, the path of its odeformer.pt.")
        sampling = {
            "beam_type": "sampling",
            "beam_size": self.beam_size,
            "beam_temperature": self.temperature,
        }
        model = SymbolicTransformerRegressor(_load(self.weights), model_kwargs=sampling)
        # It was written for NumPy 1, and for a torch that took bytes as masks. It draws from global generators.
        torch.manual_seed(self.random_state)
        np.random.seed(self.random_state)  # noqa: NPY002
        with (
            patch.object(np, "infty", np.inf, create=True),
            patch.object(torch.Tensor, "byte", torch.Tensor.bool),
            warnings.catch_warnings(action="ignore"),
        ):
            self.per_run_ = [_first_valid(model.fit(t, x)[0], x.shape[1]) for t, x in runs]
        return closest(self.per_run_, runs, [x[0] for _, x in runs])


def _first_valid(candidates: list[Any], n_states: int) -> list[sympy.Expr]:
    """The best candidate that is a system of the right size; the one that stands still, if none is."""
    for candidate in candidates:
        texts = [] if candidate is None else re.sub(r"x_(\d)", r"x\1", candidate.infix()).split("|")
        try:
            if len(texts) == n_states:
                return [read(text, n_states) for text in texts]
        except ValueError:
            continue
    return [sympy.Integer(0)] * n_states
