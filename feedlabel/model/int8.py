"""The encoder's dense steps in 8-bit whole numbers, on the oneDNN kernels that come with torch.

Every scale is fixed beforehand, from ranges measured on training text, so a score owes nothing to its batch.
"""

import copy
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from feedlabel.model.batch import Batch
from feedlabel.model.encoder import Block, Encoder, PackedEncoder

Ranges = Mapping[str, Tensor]  # for "layer.part", that part's input: (lowest, mean, highest) by channel

_MEASURED = ("key", "merge", "up", "down")
_HEADROOM = 1.1
_LEAST_GELU = -0.17
_WHOLE = 2.0**23  # from here up float32 has only whole numbers, and its last byte counts them
_ONEDNN: Any = torch.ops.onednn


def supports(encoder: Encoder) -> bool:
    if not isinstance(encoder, PackedEncoder):
        return False
    config = encoder.model.config
    return getattr(config, "hidden_act", getattr(config, "activation", None)) == "gelu"


@torch.no_grad()
def measure_ranges(encoder: PackedEncoder, batches: Iterable[Batch]) -> Ranges:
    seen: dict[str, list[Tensor]] = {}

    def watch(name: str, _: object, inputs: tuple[Tensor]) -> None:
        values = inputs[0].float()
        seen.setdefault(name, []).append(torch.stack([values.amin(0), values.mean(0), values.amax(0)]))

    with ExitStack() as hooks:
        for number, block in enumerate(encoder.blocks):
            for part in _MEASURED:
                hooks.enter_context(
                    block.part(part).register_forward_pre_hook(partial(watch, f"{number}.{part}"))
                )
        for batch in batches:
            encoder(batch)
    stacks = {name: torch.stack(each, 1).cpu() for name, each in seen.items()}
    return {
        name: torch.stack([low.amin(0), mean.mean(0), high.amax(0)])
        for name, (low, mean, high) in stacks.items()
    }


def quantised(encoder: PackedEncoder, ranges: Ranges, attention_type: torch.dtype) -> PackedEncoder:
    """A twin that shares the embeddings and the norms, which must stay in float32."""
    twin = copy.copy(encoder)
    twin.blocks = [
        _Int8Block(block, {part: ranges[f"{number}.{part}"].float() for part in _MEASURED}, attention_type)
        for number, block in enumerate(encoder.blocks)
    ]
    return twin


def release_floats(encoder: PackedEncoder) -> None:
    """Free the weights that a quantised twin has replaced. The encoder itself can no longer run."""
    for block in encoder.blocks:
        for layer in block.layer.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.weight.data = torch.empty(0)
    # What is left may be a view of the checkpoint's file, which would stay mapped as a whole.
    for parameter in encoder.model.parameters():
        parameter.data = parameter.data.clone()


class _Scale:
    """Maps each channel onto 0..255: a value is about `step * (code - zero)`."""

    def __init__(self, step: Tensor, zero: Tensor, mean: Tensor) -> None:
        self.step, self.zero, self.mean = step, zero, mean
        self._factor, self._offset = 1 / step, zero + _WHOLE

    @classmethod
    def by_channel(cls, span: Tensor) -> Self:
        low, mean, high = span
        width = ((high - low) * _HEADROOM).clamp(min=1e-6)
        # Fitting each channel exactly would only move the outliers into the weights, so the two share them.
        step = (width * width.max()).sqrt() / 255
        return cls(step, (127.5 - (high + low) / 2 / step).round(), mean)

    @classmethod
    def after_gelu(cls, span: Tensor) -> Self:
        """One step for all channels, which is all that a kernel can give its own output."""
        _, mean, high = span
        step = (high.max().clamp(min=0) - _LEAST_GELU) / 254
        return cls(step, (-_LEAST_GELU / step).ceil(), mean)

    def __call__(self, values: Tensor) -> Tensor:
        codes = torch.addcmul(self._offset, values.float(), self._factor).clamp_(_WHOLE, _WHOLE + 255)
        return codes.view(torch.int32).to(torch.uint8)


class _Dense:
    """A linear layer that takes the codes of a `_Scale`."""

    def __init__(self, scale: _Scale, weight: Tensor, bias: Tensor | float) -> None:
        scaled = weight * scale.step
        steps = torch.maximum(scaled.amax(1), -scaled.amin(1)).clamp(min=1e-12) / 127
        codes = scaled.div_(steps[:, None]).round_()
        # This makes the output exact at the mean input, whatever the rounding did to the weights.
        bias = bias + weight @ scale.mean - steps * (codes @ (scale.mean / scale.step + scale.zero))
        self._weights = (
            _ONEDNN.qlinear_prepack(codes.to(torch.int8), None),
            steps,
            steps.new_zeros(1).long(),
        )
        self._bias = bias

    def __call__(self, codes: Tensor, dtype: torch.dtype) -> Tensor:
        out: Tensor = _ONEDNN.qlinear_pointwise(
            codes, 1.0, 0, *self._weights, self._bias, 1.0, 0, dtype, "none", [], ""
        )
        return out

    def gelu_codes(self, codes: Tensor, scale: _Scale) -> Tensor:
        step, zero = float(scale.step), int(scale.zero)
        out: Tensor = _ONEDNN.qlinear_pointwise(
            codes, 1.0, 0, *self._weights, self._bias, step, zero, None, "gelu", [], "none"
        )
        return out

    def add_to(self, total: Tensor, codes: Tensor) -> Tensor:
        summing: tuple[object, ...] = (1.0, 0, torch.float32, 1.0, 0, "sum", 1.0, "none", [], "")
        out: Tensor = _ONEDNN.qlinear_pointwise.binary(
            codes, 1.0, 0, *self._weights, total, self._bias, *summing
        )
        return out


class _Int8Block(Block):
    def __init__(self, block: Block, ranges: Ranges, attention_type: torch.dtype) -> None:
        super().__init__(block.layer, block.parts)
        self.attention_type = attention_type
        self.scales = {part: _Scale.by_channel(ranges[part]) for part in ("key", "merge", "up")}
        self.query, self.key, self.value, self.merge = (
            _Dense(self.scales[scale], self.part(name).weight, self.part(name).bias)
            for name, scale in (("query", "key"), ("key", "key"), ("value", "key"), ("merge", "merge"))
        )
        # A few inner channels reach ten times as high as the rest, so they form a band with its own step.
        up, down, order = self.part("up"), self.part("down"), ranges["down"][2].argsort(stable=True)
        self.bands = []
        for band, bias in zip(order.tensor_split([len(order) * 47 // 48]), (down.bias, 0), strict=True):
            scale = _Scale.after_gelu(ranges["down"][:, band])
            widen = _Dense(self.scales["up"], up.weight[band], up.bias[band])
            self.bands.append((widen, scale, _Dense(scale, down.weight[:, band], bias)))

    def project(self, wanted: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scale, dtype = self.scales["key"], self.attention_type
        codes = scale(context)
        query = self.query(codes if wanted is context else scale(wanted), dtype)
        return query, self.key(codes, dtype), self.value(codes, dtype)

    def add_attention(self, hidden: Tensor, mixed: Tensor) -> Tensor:
        return self.merge.add_to(hidden, self.scales["merge"](mixed))

    def add_feed_forward(self, hidden: Tensor) -> Tensor:
        codes = self.scales["up"](hidden)
        for widen, scale, narrow in self.bands:
            hidden = narrow.add_to(hidden, widen.gelu_codes(codes, scale))
        return hidden
