"""A linear head over a frozen encoder, which on a few hundred examples beats fine-tuning."""

import copy
import hashlib
from collections.abc import Sequence

import torch
from pydantic import BaseModel
from torch import Tensor

from feedlabel.model.cache import through_cache
from feedlabel.model.device import Device
from feedlabel.model.encoded import Encoded
from feedlabel.model.engine import Plain
from feedlabel.model.network import Network
from feedlabel.terminal import progress
from feedlabel.training.disk_cache import DiskCache
from feedlabel.training.linear import Floats, fit_probe

_AT_ONCE = 32


class _Vector(BaseModel):
    values: list[float]


class Probe:
    """Each document's vector is kept on disk, so folds and runs over one encoder read it only once."""

    def __init__(self, network: Network, version: str, device: Device) -> None:
        self.network, self.device = network.eval(), device
        self.name = f"{version} {device.dtype}"
        self._engine: Plain | None = None

    def fit(self, documents: Sequence[Encoded], targets: Floats) -> None:
        weights, bias = fit_probe(self._vectors(documents).numpy(), targets)
        out = self.network.head.out
        out.weight.data, out.bias.data = torch.tensor(weights.T).contiguous(), torch.tensor(bias)
        self._engine = None

    def __call__(self, documents: Sequence[Encoded]) -> Tensor:
        """Logits, as an engine gives them."""
        out = self.network.head.out
        return torch.addmm(out.bias.data.cpu(), self._vectors(documents), out.weight.data.cpu().T)

    def _vectors(self, documents: Sequence[Encoded]) -> Tensor:
        digests = (hashlib.sha256(f"{self.name} {each}".encode()).hexdigest()[:32] for each in documents)
        keys = [f"vectors:{digest}" for digest in digests]
        found: dict[str, _Vector] = {}
        with progress("Encoding", len(keys)) as advance:
            for start in range(0, len(keys), _AT_ONCE):
                chunk = dict(zip(keys[start : start + _AT_ONCE], documents[start:], strict=False))
                found |= through_cache(DiskCache(), chunk, self._encode, _Vector)[0]
                advance(min(_AT_ONCE, len(keys) - start))
        return torch.tensor([found[key].values for key in keys])

    def _encode(self, documents: list[Encoded]) -> list[_Vector]:
        if self._engine is None:
            twin, device = copy.deepcopy(self.network), self.device
            twin.place(device.where, device.dtype)
            self._engine = Plain(twin.encoder, twin.head.pool, device.where, device.batch_tokens)
        return [_Vector(values=row) for row in self._engine(documents).tolist()]
