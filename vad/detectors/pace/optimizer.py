"""Muon (Jordan and others, 2024) for the hidden convolutions, and AdamW for the other parameters.

`torch.optim.Muon` accepts only matrices, and computes in bfloat16, which many CPUs emulate.
"""

from typing import Any

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
UPDATE_RMS = 0.4  # in learning rates
NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)


def orthogonalize_matrix(matrix: Tensor) -> Tensor:
    """Keep the singular vectors, and move every singular value to about 1."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic), matrix, beta=linear)
    return matrix


class MuonAdamW(torch.optim.AdamW):
    def __init__(self, module: nn.Module, hidden_weights: list[Any], learning_rate: float, weight_decay: float) -> None:
        others = [parameter for parameter in module.parameters() if parameter not in set(hidden_weights)]
        groups: list[dict[str, Any]] = [
            {"params": others},
            {"params": hidden_weights, "weight_decay": 2 * weight_decay},
        ]
        super().__init__(groups, learning_rate, weight_decay=weight_decay, fused=True)
        for weight in hidden_weights:  # loading a checkpoint expects a `step`
            self.state[weight] = {"step": torch.zeros(()), "momentum": torch.zeros_like(weight)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        group = self.param_groups[1]
        for weight in group["params"]:
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            update = orthogonalize_matrix(weight.grad.lerp(momentum, MOMENTUM).flatten(1))
            weight.mul_(1 - group["lr"] * group["weight_decay"])
            weight.sub_(update.view(weight.shape), alpha=group["lr"] * UPDATE_RMS * max(update.shape) ** 0.5)
            weight.grad = None  # AdamW then skips it
        super().step()
