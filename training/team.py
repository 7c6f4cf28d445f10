"""The processes that share one pre-training run: several under `torchrun`, and otherwise one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor, distributed, nn

from feedlabel.model.device import Device

Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    device: Device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def wrap(self, model: nn.Module) -> nn.Module:
        return nn.parallel.DistributedDataParallel(model) if self.size > 1 else model

    def total(self, value: Tensor) -> Tensor:
        if self.size > 1:
            distributed.all_reduce(value)
        return value

    def from_leader(self, value: Value) -> Value:
        """Also a barrier: nobody returns before the leader has called it."""
        held = [value]
        if self.size > 1:
            distributed.broadcast_object_list(held)
        return held[0]


@contextmanager
def join_team(device: Device) -> Iterator[Team]:
    if not distributed.is_torchelastic_launched():
        yield Team(device)
        return
    if device.where.type == "cuda":
        device = replace(device, where=torch.device("cuda", int(os.environ["LOCAL_RANK"])))
        torch.cuda.set_device(device.where)
    # The others wait while the leader reads the corpus.
    distributed.init_process_group(
        "nccl" if device.where.type == "cuda" else "gloo", timeout=timedelta(hours=2)
    )
    try:
        yield Team(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()
