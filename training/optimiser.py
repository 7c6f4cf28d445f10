"""One training step, shared by fine-tuning and pre-training."""

from typing import Any

import torch
from torch import Tensor, nn

from feedlabel.model.recipe import Optimising


class Optimiser:
    """AdamW. The rate is a function of the step's number, so a resumed run needs no scheduler state."""

    def __init__(self, model: nn.Module, options: Optimising, steps: int) -> None:
        self.options, self.steps = options, steps
        self.warmup = int(options.warmup if options.warmup >= 1 else options.warmup * steps)
        self.parameters = {name: each for name, each in model.named_parameters() if each.requires_grad}
        groups: list[dict[str, Any]] = [
            {"params": [each for each in self.parameters.values() if each.ndim > 1]},
            {"params": [each for each in self.parameters.values() if each.ndim == 1], "weight_decay": 0.0},
        ]
        self.adamw = torch.optim.AdamW(groups, weight_decay=options.weight_decay, fused=True)

    def step(self, number: int, loss: Tensor) -> None:
        if number < self.warmup:
            share = (number + 1) / self.warmup
        else:
            share = (
                1
                if self.options.schedule == "constant"
                else (self.steps - number) / (self.steps - self.warmup)
            )
        for group in self.adamw.param_groups:
            group["lr"] = self.options.learning_rate * share
        loss.backward()
        if self.options.max_grad_norm:
            nn.utils.clip_grad_norm_(self.parameters.values(), self.options.max_grad_norm)
        self.adamw.step()
        self.adamw.zero_grad()

    def state(self) -> dict[str, Tensor]:
        """The trained weights and their moments, flat, for a safetensors file."""
        return {
            f"{name}/{part}": tensor.detach().contiguous()
            for name, parameter in self.parameters.items()
            for part, tensor in {"weight": parameter, **self.adamw.state[parameter]}.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        for key, tensor in state.items():
            name, part = key.split("/")
            parameter = self.parameters[name]
            if part == "weight":
                parameter.data.copy_(tensor)
            else:
                self.adamw.state[parameter][part] = tensor.to(parameter.device, copy=True)


class _QuickDropout(nn.Dropout):
    """On a CPU torch draws a random number for each value. Four values can share one 64-bit draw."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or not 0 < self.p < 1 or input.is_cuda or input.numel() % 4:
            return super().forward(input)
        draws = torch.empty(input.numel() // 4, dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16).view(input.shape) >= round(self.p * 2**16) - 2**15
        return (input * kept.to(input.dtype)).mul_(1 / (1 - self.p))


def quicken_dropout(model: nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, _QuickDropout(module.p))
