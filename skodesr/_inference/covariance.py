"""The inverse of the information at a point, with the local unknowns integrated out."""

from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._inference.objective import Objective, Point, triangle
from skodesr._inference.quadratic import Quadratic

_WIDE = 1e8  # times an unknown's own error, within which damping has no say
_FAINTEST = 1e-6  # an unresolved direction counts as at least this strong, or rounding would spread it to all unknowns


class Covariance(NamedTuple):
    """A root L stands for the covariance L Lᵀ."""

    root: Array  # (P, rank): of the shared unknowns, in the directions that the data determine
    unresolved: Array  # (P, P - rank): the other directions, each as long as if the data just showed it
    local_root: Array  # (R, q, q): of each run's local unknowns, given the shared ones
    leaning: Array  # (R, q, P): the derivatives of their optimum by the shared ones

    @classmethod
    def at(cls, objective: Objective, point: Point, held: Array | None = None) -> "Covariance":
        """`held` marks the unknowns that are taken as known."""
        count = objective.unknowns.n_shared
        lengths = objective.lengths(point)
        scales = _WIDE / np.maximum(lengths, 1e-100 / np.clip(np.abs(point.z), 1.0, 1e190))
        if held is not None:
            scales = np.where(held, 0.0, scales)
        quadratic = Quadratic(point, scales, count)
        local_root = quadratic.local_scales[:, :, None] * quadratic.local_inverse
        free = np.flatnonzero(scales[:count])
        leaning = np.zeros(quadratic.links.shape)
        leaning[:, :, free] = -local_root @ quadratic.links[:, :, free] / scales[free]

        directions = np.zeros((count, len(free)))
        strengths = np.zeros(0)
        if len(free):
            _, strengths, axes = np.linalg.svd(triangle(quadratic.rest[:, free]) / _WIDE)
            directions[free] = axes.T * scales[free, None] / _WIDE
        resolution = objective.response.resolution
        seen = strengths > resolution
        unresolved = directions[:, ~seen] / max(resolution, _FAINTEST)
        return cls(directions[:, seen] / strengths[seen], unresolved, local_root, leaning)

    @classmethod
    def within_bounds(cls, objective: Objective, point: Point) -> "Covariance":
        """An unknown on a bound may have an error wider than its whole range, as a rate that is too fast to see has.

        It cannot move that far, so it must not lend such an error to the others. It is held, and counts as unresolved.
        But one that lies on a ridge with others stays free, since the bound is then only where the descent ended.
        """
        free, unknowns = cls.at(objective, point), objective.unknowns
        errors = np.linalg.norm(np.hstack([free.root, free.unresolved]), axis=1)
        held = (point.z <= unknowns.low) | (point.z >= unknowns.high)
        held[: len(errors)] &= errors > (unknowns.high - unknowns.low)[: len(errors)]
        held[len(errors) :] = False
        for k in np.flatnonzero(held).tolist():
            held[k] = not free._drags_others(k, unknowns.high[k] - unknowns.low[k])
        if not held.any():
            return free
        others = cls.at(objective, point, held)
        own = np.diag(errors)[:, held[: len(errors)]]
        return others._replace(unresolved=np.hstack([others.unresolved, own]))

    def _drags_others(self, k: int, distance: float) -> bool:
        """Whether unknown k is unresolved, and moves another by more than its error as it goes that `distance`."""
        errors = np.linalg.norm(self.root, axis=1)
        ridge = self.unresolved @ self.unresolved[k]
        if not ridge[k] > errors[k] ** 2:
            return False
        shifts = np.abs(ridge / ridge[k]) * distance
        return bool(np.delete(shifts > errors, k).any())

    def basis(self, objective: Objective, point: Point) -> Array:
        """`(values, q + rank)`. Within a run, the inner product of two rows is their entry of the hat matrix."""
        q = self.local_root.shape[1]
        shared = point.slopes[:, q:] @ self.root
        if not q:
            return np.asarray(shared)
        local = np.empty((len(shared), q))
        for part, root, leaning in zip(
            objective.parts, self.local_root, self.leaning @ self.root, strict=True
        ):
            local[part] = point.slopes[part, :q] @ root
            shared[part] += point.slopes[part, :q] @ leaning
        return np.hstack([local, shared])
