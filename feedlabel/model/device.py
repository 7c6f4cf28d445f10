"""Where the network runs, and in which number type."""

from dataclasses import dataclass
from typing import Self

import torch

from feedlabel.errors import ModelError
from feedlabel.settings import Precision

# Elsewhere bfloat16 is emulated, and slower than float32.
_CPU_BFLOAT16_FEATURES = ("avx512_bf16", "amx_bf16")
# Without one of these, sums of 8-bit products overflow.
_CPU_INT8_FEATURES = ("avx512_vnni", "avx_vnni", "amx_int8")


@dataclass(frozen=True)
class Device:
    where: torch.device
    dtype: torch.dtype
    int8: bool = False  # for serving, where the bundle allows it

    @classmethod
    def choose(cls, name: str = "auto", precision: Precision = "auto") -> Self:
        """CUDA when present, and the narrowest numbers that the hardware has."""
        where = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        if where.type == "cuda" and (where.index or 0) >= torch.cuda.device_count():
            raise ModelError(
                f"No device {name}: torch sees {torch.cuda.device_count()} CUDA devices. Try --device cpu."
            )
        narrow = _has_bfloat16(where) if precision == "auto" else precision == "bfloat16"
        int8 = precision == "auto" and where.type == "cpu" and _cpu_has(_CPU_INT8_FEATURES)
        return cls(where, torch.bfloat16 if narrow else torch.float32, int8)

    @property
    def batch_tokens(self) -> int:
        """A CPU is fastest while a batch's activations stay in its cache; a GPU needs far more to fill it."""
        return 32_768 if self.where.type == "cuda" else 2048

    def autocast(self) -> torch.autocast:
        """For training, where the weights themselves stay in float32."""
        return torch.autocast(self.where.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def __str__(self) -> str:
        return f"{self.where}, {str(self.dtype).removeprefix('torch.')}"


def _has_bfloat16(where: torch.device) -> bool:
    if where.type == "cuda":
        return torch.cuda.get_device_capability(where)[0] >= 8
    return _cpu_has(_CPU_BFLOAT16_FEATURES)


def _cpu_has(features: tuple[str, ...]) -> bool:
    return any(map(torch.cpu.get_capabilities().get, features))
