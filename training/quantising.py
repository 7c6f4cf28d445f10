"""Measuring what the int8 engine needs of a model, and checking that the model bears it."""

import random
from collections.abc import Sequence
from pathlib import Path

from feedlabel.model import int8
from feedlabel.model.batch import Batch
from feedlabel.model.bundle import Bundle, amend_bundle
from feedlabel.model.device import Device
from feedlabel.model.encoded import Encoded, within_budget
from feedlabel.model.encoder import PackedEncoder
from feedlabel.model.engine import Plain, Streams
from feedlabel.model.text import Document
from feedlabel.terminal import note, step
from feedlabel.training.disk_cache import DiskCache

_TOKENS = 16_000  # to measure on, and as many again to check on
_MOST_SHIFT = 0.01  # a score's mean change, which is about the share of labels that change


def add_ranges(folder: Path, trained: Sequence[Document], unseen: Sequence[Document], device: Device) -> None:
    """Store the ranges in a staged bundle, unless int8 would move its scores too far from float32's."""
    bundle = Bundle.load(folder, device.where)
    network, encoder = bundle.network.to(device.where), bundle.network.encoder
    if not isinstance(encoder, PackedEncoder) or not int8.supports(encoder):
        return None
    with step("Measuring the model for int8"):
        sample = _sample(bundle, trained, 2 * _TOKENS)
        # A model is so sure of its training text that almost no rounding moves those scores.
        measured, checked = sample[::2], _sample(bundle, unseen, _TOKENS) or sample[1::2]
        groups = within_budget(measured, device.batch_tokens)
        with device.autocast():
            ranges = int8.measure_ranges(
                encoder, (Batch.pack([measured[index] for index in group], device.where) for group in groups)
            )
        # Where this CPU cannot run int8, the check that every start makes is the only one.
        if (cpu := Device.choose("cpu")).int8 and checked:
            expected = Plain(encoder, network.head, device.where, device.batch_tokens)(checked)
            network.cpu()
            found = Streams(int8.quantised(encoder, ranges, cpu.dtype), network.head)(checked)
            shift = float((found.softmax(1) - expected.softmax(1)).abs().sum(1).mean() / 2)
            note(f"int8 moves a score by {shift:.4f} on average; the limit is {_MOST_SHIFT}.")
            if not shift <= _MOST_SHIFT:
                return note("This model will be served in a wider type.", style="yellow")
    return amend_bundle(folder, {"ranges": {name: span.half() for name, span in ranges.items()}})


def _sample(bundle: Bundle, documents: Sequence[Document], most: int) -> list[Encoded]:
    sample: list[Encoded] = []
    tokens = 0
    for document in random.Random(0).sample(list(documents), len(documents)):
        sample += bundle.preprocessor.encode([document], DiskCache())
        if (tokens := tokens + sample[-1].tokens) >= most:
            break
    return sample
