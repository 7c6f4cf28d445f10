"""Low-rank adapters (Hu et al. 2021): a fine-tuned model stored as a small change to its base."""

import math

import torch
from torch import Tensor, nn

_STEP = "/step"
_LEAST_SHRUNK = 10_000  # values in a tensor


class _Adapted(nn.Module):
    """`linear(x) + x @ down.T @ up.T`, which starts out equal to `linear(x)`."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        self.linear = linear
        self.down = nn.Parameter(torch.randn(rank, linear.in_features) / math.sqrt(linear.in_features))
        self.up = nn.Parameter(torch.zeros(linear.out_features, rank))

    def forward(self, hidden: Tensor) -> Tensor:
        change = nn.functional.linear(nn.functional.linear(hidden, self.down), self.up)
        adapted: Tensor = self.linear(hidden) + change
        return adapted


def attach_adapters(model: nn.Module, rank: int) -> None:
    """Freeze the model, and give each of its linear layers a trainable adapter."""
    model.requires_grad_(False)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear):
            model.set_submodule(name, _Adapted(module, rank))


def merge_adapters(model: nn.Module) -> None:
    """Fold each adapter into its layer, so that serving pays nothing for it."""
    for name, module in list(model.named_modules()):
        if isinstance(module, _Adapted):
            weight = module.linear.weight
            weight.data = torch.addmm(weight.data, module.up.data, module.down.data)
            model.set_submodule(name, module.linear)


def shrunk(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """For storing: each large tensor in 8 bits, with its step. A small change to a base needs no more."""
    large = {key: value.detach() for key, value in weights.items() if value.numel() >= _LEAST_SHRUNK}
    steps = {key + _STEP: value.abs().max().clamp(min=1e-12) / 127 for key, value in large.items()}
    codes = {key: (value / steps[key + _STEP]).round().to(torch.int8) for key, value in large.items()}
    return weights | steps | codes


def restored(stored: dict[str, Tensor]) -> dict[str, Tensor]:
    return {
        key: value * stored.get(key + _STEP, 1) for key, value in stored.items() if not key.endswith(_STEP)
    }
