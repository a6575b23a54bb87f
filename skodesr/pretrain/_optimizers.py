"""The optimizers of pretraining."""

import math
from typing import cast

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
    return [adam, StackedMuon(hidden, weight_decay=0.03, adjust_lr_fn="match_rms_adamw")]


class StackedMuon(torch.optim.Muon):
    """Torch's Muon with Nesterov momentum and "match_rms_adamw", and the same saved state.

    Torch's own step takes one matrix at a time, which leaves a GPU idle, and multiplies in bfloat16,
    which most CPUs emulate at a tenth of the speed.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike: dict[torch.Size, list[Tensor]] = {}
            for weight in group["params"]:
                if weight.grad is not None:
                    alike.setdefault(weight.shape, []).append(weight)
            for weights in alike.values():
                self._descend(weights, group["lr"], group["momentum"], group["weight_decay"])

    def _descend(self, weights: list[Tensor], rate: float, momentum: float, decay: float) -> None:
        for weight in weights:
            if "momentum_buffer" not in self.state[weight]:
                self.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        averages = [self.state[weight]["momentum_buffer"] for weight in weights]
        gradients = [cast(Tensor, weight.grad) for weight in weights]
        torch._foreach_lerp_(averages, gradients, 1 - momentum)
        ahead = torch.stack(gradients).lerp(torch.stack(averages), momentum)
        directions = self._orthogonal(ahead if ahead.is_cpu else ahead.bfloat16()).float().contiguous()
        torch._foreach_mul_(weights, 1 - rate * decay)
        torch._foreach_add_(
            weights, directions.unbind(), alpha=-0.2 * rate * math.sqrt(max(weights[0].shape))
        )

    def _orthogonal(self, matrices: Tensor) -> Tensor:
        """Newton-Schulz iterations, which bring every singular value near 1."""
        if matrices.shape[1] > matrices.shape[2]:
            return self._orthogonal(matrices.mT).mT
        linear, cubic, quintic = self.defaults["ns_coefficients"]
        matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=self.defaults["eps"])
        for _ in range(self.defaults["ns_steps"]):
            gram = matrices @ matrices.mT
            polynomial = gram.baddbmm(gram, gram, beta=cubic, alpha=quintic)
            matrices = matrices.baddbmm(polynomial, matrices, beta=linear)
        return matrices
