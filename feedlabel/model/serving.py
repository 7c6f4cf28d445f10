"""Choosing the fastest engine that, on this machine, agrees with the plain one in float32."""

import logging
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from feedlabel.model import int8
from feedlabel.model.device import Device
from feedlabel.model.encoded import Encoded
from feedlabel.model.encoder import PackedEncoder
from feedlabel.model.engine import Engine, Plain, Streams
from feedlabel.model.network import Network

log = logging.getLogger(__name__)

_LEAST_LIKENESS = 0.95  # the mean cosine between the two engines' vectors


def engine_for(
    network: Network, ranges: int8.Ranges | None, device: Device, probes: Sequence[Encoded], longest: int
) -> tuple[Engine, str]:
    """The engine and its description. It takes the network over, and changes its weights' type and place."""
    encoder, head, where = network.encoder, network.head, device.where
    network.to(where)

    def checked(name: str, build: Callable[[], Plain | Streams], expected: Tensor) -> Engine | None:
        try:
            engine = build()
            likeness = float(functional.cosine_similarity(engine(probes), expected).mean())
        except (RuntimeError, TypeError, AttributeError) as error:  # a kernel that this torch or chip lacks
            log.warning("Not using %s, which fails here: %s", name, str(error).partition("\n")[0])
            return None
        if not likeness >= _LEAST_LIKENESS:
            log.warning("Not using %s, which here differs from float32 (cosine %.3f).", name, likeness)
            return None
        engine.head = head
        return engine

    plain = Plain(encoder, head.pool, where, device.batch_tokens)
    if ranges and device.int8 and isinstance(encoder, PackedEncoder):
        expected = plain(probes)
        if engine := checked(
            "int8", lambda: Streams(int8.quantised(encoder, ranges, device.dtype), head.pool), expected
        ):
            int8.release_floats(encoder)
            return engine, f"{where}, int8"
    if where.type == "cuda" and device.dtype != torch.float32 and isinstance(encoder, PackedEncoder):
        from feedlabel.model.graphs import Graphs

        expected = plain(probes)
        network.place(where, device.dtype)
        build = partial(Graphs, encoder, head.pool, where, device.batch_tokens, longest, head.slots)
        if engine := checked("CUDA graphs", build, expected):
            return engine, f"{device}, graphs"
    network.place(where, device.dtype)
    if where.type == "cpu":
        return Streams(encoder, head), str(device)
    return Plain(encoder, head, where, device.batch_tokens), str(device)
