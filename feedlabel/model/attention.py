"""Attention over windows of one length: (windows, heads, length, size) in and out, with no mask."""

import math

import torch
from torch import Tensor
from torch.nn import functional

# oneDNN compiles a kernel for each shape that it meets, so windows go through so many at a time, or singly.
_TOGETHER = 4
_SAFE_TOTALS = 1e-30, 1e30


def attention(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
    if query.is_cuda or query.dtype != torch.bfloat16 or query.shape[2] == 1:
        return functional.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
    # In bfloat16 on a CPU, plain products are two to five times as fast as torch's fused kernel.
    windows, heads = query.shape[:2]
    sizes = [_TOGETHER * heads] * (windows // _TOGETHER) + [heads] * (windows % _TOGETHER)
    parts = zip(*(each.contiguous().flatten(0, 1).split(sizes) for each in (query, key, value)), strict=True)
    learning = torch.is_grad_enabled()
    mixed = [_plain(q, k, v, dropout) if learning else _unshifted(q, k, v) for q, k, v in parts]
    return (torch.cat(mixed) if len(mixed) > 1 else mixed[0]).view(query.shape)


def _scores(query: Tensor, key: Tensor, factor: float) -> Tensor:
    return torch.baddbmm(query.new_empty(()), query, key.mT, beta=0, alpha=factor / math.sqrt(key.shape[-1]))


def _plain(query: Tensor, key: Tensor, value: Tensor, dropout: float) -> Tensor:
    return torch.bmm(functional.dropout(_scores(query, key, 1).softmax(-1), dropout), value)


def _unshifted(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Softmax spends half its time on each row's maximum, which only matters for scores beyond about 70."""
    weights = _scores(query, key, math.log2(math.e)).exp2_()
    totals = weights.sum(-1, keepdim=True)
    mixed = torch.bmm(weights, value).div_(totals)
    if torch.equal(totals, clamped := totals.clamp(*_SAFE_TOTALS)):
        return mixed
    return torch.where(totals == clamped, mixed, _plain(query, key, value, 0))
