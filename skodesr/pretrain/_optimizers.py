"""The optimizers of pretraining."""

import math

import torch
from torch import Tensor


def optimizers_for(network: torch.nn.Module, plain_adam: bool) -> list[torch.optim.Optimizer]:
    """Muon for the hidden matrices, as it needs fewer steps than Adam; AdamW for the rest."""
    if plain_adam:
        return [torch.optim.Adam(network.parameters())]
    hidden = [p for p in network.parameters() if p.ndim == 2 and min(p.shape) >= 32]
    others = [p for p in network.parameters() if not any(p is matrix for matrix in hidden)]
    adam = torch.optim.AdamW(others, betas=(0.9, 0.98), weight_decay=0.0, fused=True)
    if not hidden:
        return [adam]
    muon = SinglePrecisionMuon if hidden[0].is_cpu else torch.optim.Muon
    return [adam, muon(hidden, weight_decay=0.03, adjust_lr_fn="match_rms_adamw")]


class SinglePrecisionMuon(torch.optim.Muon):
    """Torch's Muon with Nesterov momentum and "match_rms_adamw", and the same saved state.

    Torch's own step multiplies in bfloat16, which most CPUs emulate at a tenth of the speed.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            rate, momentum = group["lr"], group["momentum"]
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                average = self.state[weight].setdefault("momentum_buffer", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - momentum)
                direction = self._orthogonal(weight.grad.lerp(average, momentum))
                weight.mul_(1 - rate * group["weight_decay"])
                weight.add_(direction, alpha=-0.2 * rate * math.sqrt(max(weight.shape)))

    def _orthogonal(self, matrix: Tensor) -> Tensor:
        """Newton-Schulz iterations, which bring every singular value near 1."""
        if len(matrix) > matrix.shape[1]:
            return self._orthogonal(matrix.T).T
        linear, cubic, quintic = self.defaults["ns_coefficients"]
        matrix = matrix / matrix.norm().clamp(min=self.defaults["eps"])
        for _ in range(self.defaults["ns_steps"]):
            gram = matrix @ matrix.T
            matrix = matrix.addmm(gram.addmm(gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
        return matrix
