"""Bayesian optimisation of 1 / (1 + MSE) in the latent space."""

from collections.abc import Collection
from typing import Protocol

import numpy as np
import torch
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from skodesr._compiled import Array
from skodesr._data.tables import Table
from skodesr._expressions.tree import Expr
from skodesr._networks.grapheq.decoding import allowed_kinds, beam_search, decode
from skodesr._networks.grapheq.features import ROWS, describe, familiar
from skodesr._networks.grapheq.graphs import NONE, to_equation
from skodesr._networks.grapheq.network import GraphEqNetwork
from skodesr._networks.grapheq.scoring import graph_errors

_SCORED_ROWS = 64
_BEAM_WIDTH = 5000
FIRST_POINTS = 16  # of each trial
_CANDIDATES = 100  # that expected improvement chooses among, per trial and iteration
BATCH = 16  # that it chooses
_REMEMBERED = 64  # points that the Gaussian process of a trial is fitted to


class Allowance(Protocol):
    """What the optimisation needs of a fit's budget."""

    def scaled(self, amount: float) -> int:
        """Return an amount of work times the effort."""

    def count(self) -> None:
        """Count one step of work, and raise if time is up."""


class LatentSpace:
    """The latent space as one table conditions it, and the error of every graph decoded so far."""

    @torch.inference_mode()
    def __init__(
        self, network: GraphEqNetwork, table: Table, operators: Collection[str], fit_constants: bool
    ) -> None:
        self.network, self.kinds, self.fit_constants = network, allowed_kinds(operators), fit_constants
        self.table, self.n_variables = table.head(_SCORED_ROWS), len(table.x)
        x, y, _ = table.head(ROWS)
        inputs = (*describe(x, familiar(y) if fit_constants else y), np.array(self.n_variables))
        self.condition, self.start = network.read(
            *(torch.from_numpy(a)[None].to(network.device) for a in inputs)
        )
        self.errors: dict[bytes, float] = {}
        self.spread = float(np.var(self.table.y)) or float(np.mean(self.table.y**2)) or 1.0

    def errors_of(self, graphs: Array) -> Array:
        """Mean squared errors, as a share of the target's variance."""
        keys = [graph.tobytes() for graph in graphs.astype(np.int8)]
        new = list({key: k for k, key in enumerate(keys) if key not in self.errors}.values())
        errors = graph_errors(graphs[new], *self.table, self.fit_constants) / self.spread
        self.errors.update(zip((keys[k] for k in new), errors.tolist(), strict=True))
        return np.array([self.errors[key] for key in keys])

    def likeliest(self, width: int) -> Array:
        """Graphs around the starting point that the network predicts, the likeliest first."""
        graphs, scores = beam_search(
            self.network, self.start, self.condition, self.n_variables, self.kinds, width
        )
        return np.asarray(graphs[np.argsort(-scores, kind="stable")])

    @torch.inference_mode()
    def encode(self, graphs: Array) -> Array:
        tensor = torch.from_numpy(graphs).to(self.network.device)
        return np.asarray(
            self.network.encode(tensor, self.condition.expand(len(graphs), -1))[0].cpu().numpy(), float
        )

    def decode(self, points: Array, rng: np.random.Generator | None = None) -> Array:
        latent = torch.from_numpy(points).float().to(self.network.device)
        return decode(self.network, latent, self.condition, self.n_variables, self.kinds, rng)

    def best_graphs(self, count: int) -> Array:
        """The best graphs so far, with smaller ones ahead of others as good, and one for each function."""
        graphs = np.frombuffer(b"".join(self.errors), np.int8).reshape(len(self.errors), -1, 3)
        logs = np.log(np.array(list(self.errors.values())) + 1e-20)
        order = np.argsort(logs + 0.25 * (graphs[:, :, 0] != NONE).sum(axis=1), kind="stable")
        order = order[np.isfinite(logs[order])]
        # Equal errors mark one function. Exact fits are all kept, since their sizes as formulas differ.
        keys = np.where(logs[order] < -40, np.arange(len(order)) + 1000.0, logs[order].round(7))
        return graphs[order[np.sort(np.unique(keys, return_index=True)[1])[:count]]].astype(np.int64)

    def equations(self, count: int, variables: list[int]) -> list[Expr]:
        forms = (to_equation(graph, variables) for graph in self.best_graphs(count))
        return list({equation.form: equation for equation in forms}.values())

    @property
    def exact(self) -> bool:
        return min(self.errors.values()) < 1e-18


def score_likeliest(space: LatentSpace, budget: Allowance) -> None:
    """Fill `space` with the few likeliest graphs, which is enough for an easy table."""
    space.errors_of(space.likeliest(budget.scaled(_BEAM_WIDTH // 25)))


def optimise(
    space: LatentSpace, n_trials: int, n_iter: int, budget: Allowance, rng: np.random.Generator
) -> None:
    """Fill `space` with good graphs. The trials run side by side, so that each iteration decodes one batch."""
    space.errors_of(space.likeliest(budget.scaled(_BEAM_WIDTH)))
    budget.count()
    if space.exact:
        return
    first = space.best_graphs(n_trials * FIRST_POINTS)
    if len(first):
        climb(space, space.encode(first), space.errors_of(first), n_trials, n_iter, budget, rng)


def climb(
    space: LatentSpace,
    points: Array,
    errors: Array,
    n_trials: int,
    n_iter: int,
    budget: Allowance,
    rng: np.random.Generator,
) -> None:
    """Bayesian optimisation from `points`, which are dealt out to the trials."""
    unit = errors.min()  # y is scaled so that the best start scores 1/2; otherwise every score is near 1
    scores = 1 / (1 + errors / unit)
    reach = points.std(axis=0) + 1e-3
    trials = [(points[k::n_trials], scores[k::n_trials]) for k in range(min(n_trials, len(points)))]
    for _ in range(n_iter):
        budget.count()
        asked = np.stack([_ask(*trial, reach, rng) for trial in trials])
        errors = space.errors_of(space.decode(asked.reshape(-1, asked.shape[-1]), rng)).reshape(
            len(trials), -1
        )
        trials = [
            (np.vstack([points, new]), np.append(scores, 1 / (1 + error / unit)))
            for (points, scores), new, error in zip(trials, asked, errors, strict=True)
        ]
        if space.exact:
            return


def _ask(points: Array, scores: Array, reach: Array, rng: np.random.Generator) -> Array:
    """The points of highest expected improvement, among steps from good points toward other ones."""
    order = np.argsort(-scores, kind="stable")
    good = order[np.sort(np.unique(scores[order].round(9), return_index=True)[1])][:6]
    parents, partners = (
        points[rng.choice(good, _CANDIDATES)],
        points[rng.integers(len(points), size=_CANDIDATES)],
    )
    shares, sizes = rng.uniform(0, 0.5, (_CANDIDATES, 1)), rng.uniform(0.4, 1.2, (_CANDIDATES, 1))
    candidates = parents + shares * (partners - parents) + sizes * reach * rng.standard_normal(parents.shape)

    known = np.union1d(good, np.arange(len(points))[-_REMEMBERED:])
    mean, deviation = _gaussian_process(points[known], scores[known], candidates)
    lead = (mean - scores.max()) / (deviation + 1e-12)
    improvement = deviation * (lead * ndtr(lead) + np.exp(-0.5 * lead**2) / np.sqrt(2 * np.pi))
    return np.asarray(candidates[np.argsort(-improvement, kind="stable")[:BATCH]])


def _gaussian_process(points: Array, scores: Array, candidates: Array) -> tuple[Array, Array]:
    """The mean and the deviation at `candidates`. scikit-learn's regressor is slow on so many tiny fits."""
    distances = cdist(points, np.vstack([points, candidates]))
    length = 0.7 * np.median(distances[np.triu_indices(len(points), 1)]) if len(points) > 1 else 1.0
    own, cross = np.hsplit(np.exp(-0.5 * (distances / (length + 1e-6)) ** 2), [len(points)])
    weights = np.linalg.solve(own + 0.05 * np.eye(len(points)), cross)
    left = np.maximum(1 - (weights * cross).sum(axis=0), 0)
    return scores.mean() + (scores - scores.mean()) @ weights, (scores.std() or 1.0) * np.sqrt(left)
