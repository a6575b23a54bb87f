"""One formula for several groups of rows, with some constants that differ: a nonlinear mixed-effects model.

Group g has the constants θ + η, with η ~ N(0, σ² Λ²) and Λ diagonal. Linearised, with the slopes J and the working
residual z of that group, the effects integrate out (Lindstrom and Bates 1990, Biometrics 46):

    A = I + Λ JᵀJ Λ,    P = Λ A⁻¹ Λ,    S = Σ [J z]ᵀ (I - J P Jᵀ) [J z],    η = P Jᵀ (z - J δθ)

S holds the normal equations of δθ and the error E that they leave. The misfit is ½ n log E + ½ Σ log det A.
Each spread is updated by MacKay's rule: the squared effects, over how many of them the data determine.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skodesr._compiled import Array
from skodesr._expressions.operators import ADD, CONSTANT
from skodesr._expressions.program import run_with_slopes, to_program
from skodesr._expressions.tree import Expr, variable
from skodesr._fitting.curves import RESOLUTION, CurveFit, Rows, weighed
from skodesr._fitting.uncertainty import Uncertainty
from skodesr._model.model import Model, Solution

_ITERATIONS, _UPDATES, _HALVINGS = 25, 8, 8


class _Solved(NamedTuple):
    misfit: float
    level: float  # σ²
    ratios: Array  # Λ
    step: Array
    effects: Array  # (groups, unknowns)
    information: Array  # of θ, at a level of 1
    own: Array  # (groups, unknowns, unknowns): the covariance of θ + η, likewise


class GroupFit(NamedTuple):
    curve: CurveFit  # with the typical constants, and each group's own means
    effects: Array
    solved: _Solved

    @property
    def spreads(self) -> Array:
        return np.asarray(self.solved.ratios * np.sqrt(self.solved.level))

    @property
    def uncertainty(self) -> Uncertainty:
        return Uncertainty.of(self.solved.information / self.solved.level)


class GroupedCurve:
    """`groups` numbers the group of each row, from 0 to `count` - 1."""

    def __init__(self, model: Model, solution: Solution, rows: Rows, groups: Array, count: int) -> None:
        self.model, self.solution, self.rows, self.groups = model, solution, rows, groups
        system, self.slots = model.assembled(solution)

        def shifted(node: Expr, slots: Iterator[int]) -> Expr:
            if node.op == CONSTANT:
                return Expr(ADD, (node, variable(len(rows.x) + next(slots))))
            return (
                Expr(node.op, tuple(shifted(arg, slots) for arg in node.args)) if node.n_constants else node
            )

        slots = iter(self.slots.tolist())
        self.program = to_program([shifted(equation, slots) for equation in system])
        self.parts = np.split(np.argsort(groups), np.cumsum(np.bincount(groups, minlength=count))[:-1])
        self.low, self.high = model.limits(solution.fillings).T
        self.absolute = all(likelihood.absolute for likelihood in model.likelihoods)

    def _at(self, unknowns: Array, effects: Array) -> tuple[Array, Array]:
        points = np.ascontiguousarray(np.vstack([self.rows.x, effects[self.groups].T]))
        values, slopes = run_with_slopes(self.program, points, self.slots, unknowns[None].copy())
        return values[0], np.nan_to_num(slopes[0], posinf=0, neginf=0)

    def _grams(self, curve: CurveFit, effects: Array) -> Array:
        """[J z]ᵀ [J z] of each group."""
        slopes = self._at(curve.solution.unknowns, effects)[1]
        working = curve.targets - curve.means + np.einsum("ktr,rk->tr", slopes, effects[self.groups])
        columns = np.concatenate([slopes, working[None]]) * np.sqrt(curve.precision)
        flat = (columns[..., part].reshape(len(columns), -1) for part in self.parts)
        return np.array([block @ block.T for block in flat])

    def _solved(self, curve: CurveFit, grams: Array, ratios: Array) -> _Solved:
        k, n = len(ratios), curve.targets.size
        gram, floor = grams[:, :k, :k], RESOLUTION**2 * (curve.precision * curve.targets**2).sum() + 1e-300
        sizes = np.sqrt(np.einsum("gii->i", gram)) + 1e-150
        for update in range(_UPDATES + 1):
            inner = np.eye(k) + ratios[:, None] * gram * ratios
            shrunk = ratios[:, None] * np.linalg.inv(inner) * ratios
            gains = shrunk @ grams[:, :k]
            total = (grams - grams[:, :, :k] @ gains).sum(axis=0)
            covariance = (
                np.linalg.pinv(total[:k, :k] / sizes / sizes[:, None], 1e-13) / sizes / sizes[:, None]
            )
            step = covariance @ total[:k, k]
            error = max(total[k, k] - total[k, :k] @ step, 0.0) + floor
            level = 1.0 if self.absolute else error / max(n - k, 1)
            effects, taken = gains[:, :, k] - gains[:, :, :k] @ step, gains[:, :, :k]
            if update < _UPDATES and (free := ratios > 0).any():
                unknown = np.einsum("gii->i", shrunk + taken @ covariance @ taken.transpose(0, 2, 1))[free]
                determined = np.maximum(len(grams) - unknown / ratios[free] ** 2, 1e-9)
                ratios = ratios.copy()
                wanted = np.sqrt((effects[:, free] ** 2).sum(axis=0) / determined / level)
                ratios[free] = np.clip(wanted, 1e-3 / sizes[free], 1e6 / sizes[free])
        left = np.eye(k) - taken
        misfit = error if self.absolute else n * (np.log(error / n) + 1)
        misfit += np.linalg.slogdet(inner)[1].sum() - np.log(curve.precision).sum()
        own = shrunk + left @ covariance @ left.transpose(0, 2, 1)
        return _Solved(0.5 * float(misfit), level, ratios, step, effects, total[:k, :k], own)

    def _weighed(self, unknowns: Array, effects: Array) -> CurveFit | None:
        means = self._at(unknowns, effects)[0]
        if not np.abs(means).max() < 1e150:
            return None
        return weighed(self.model, self.rows, self.solution.with_unknowns(unknowns), means)

    def _settled(self, curve: CurveFit, effects: Array, ratios: Array) -> GroupFit:
        """Gauss-Newton steps, halved until the penalised error falls."""
        for _ in range(_ITERATIONS):
            solved = self._solved(curve, self._grams(curve, effects), ratios)
            ratios, free = solved.ratios, solved.ratios > 0

            def penalised(
                means: Array, effects: Array, curve: CurveFit = curve, ratios: Array = ratios
            ) -> float:
                prior = (effects / np.where(ratios > 0, ratios, np.inf)) ** 2
                return float((curve.precision * (curve.targets - means) ** 2).sum() + prior.sum())

            before = penalised(curve.means, effects)
            for share in 0.5 ** np.arange(_HALVINGS):
                unknowns = np.clip(curve.solution.unknowns + share * solved.step, self.low, self.high)
                moved = unknowns + effects + share * (solved.effects - effects)
                moved = (np.clip(moved, self.low, self.high) - unknowns) * free
                if (after := penalised(self._at(unknowns, moved)[0], moved)) < before:
                    break
            if not after < before or (other := self._weighed(unknowns, moved)) is None:
                break
            ratios = ratios * np.sqrt(curve.precision.mean() / other.precision.mean())
            curve, effects = other, moved
            if before - after < 1e-3 * solved.level:
                break
        solved = self._solved(curve, self._grams(curve, effects), ratios)
        # What a further step promises was out of reach.
        lost = 0.5 * float(solved.step @ solved.information @ solved.step) / solved.level
        return GroupFit(
            curve, effects, solved._replace(misfit=solved.misfit + min(lost, 0.5 * curve.means.size))
        )

    def fit(self, varying: Array, chosen: bool, price: float) -> GroupFit | None:
        """With effects on the `varying` unknowns, or on those that are `chosen` for gaining more than a `price`."""
        unknowns = self.solution.unknowns
        if (curve := self._weighed(unknowns, effects := np.zeros((len(self.parts), len(unknowns))))) is None:
            return None
        best = self._settled(curve, effects, np.zeros(len(unknowns)))
        for _ in range(2 * len(unknowns) if chosen else int(varying.any())):
            grams, ratios = self._grams(best.curve, best.effects), best.solved.ratios
            wide = 3 / np.sqrt(np.einsum("gii->i", grams)[:-1] / len(grams) + 1e-300)
            if not chosen:
                return self._settled(best.curve, best.effects, wide * varying)
            options = [
                np.where(flip, wide * (ratios == 0), ratios) for flip in np.eye(len(unknowns), dtype=bool)
            ]

            def cost(solved: _Solved) -> float:
                return solved.misfit + price * np.count_nonzero(solved.ratios)

            ratios = min((self._solved(best.curve, grams, option) for option in options), key=cost).ratios
            effects = best.effects * (ratios > 0)
            if (curve := self._weighed(best.curve.solution.unknowns, effects)) is None:
                break
            if not cost((other := self._settled(curve, effects, ratios)).solved) < cost(best.solved):
                break
            best = other
        return best
