"""Raw platform records to items, which then go through the input topics like any others.

Keying each post by its id there keeps its edits and deletion in order, however the raw topic is keyed.
"""

from collections.abc import Sequence
from typing import Any

from feedlabel.producer import BadRow, Deletion, Row, read_record
from feedlabel.schemas import KINDS, Origin
from feedlabel.worker.outcomes import Forward, Outcome, dead_letter


class Unpacker:
    batch_tokens = 65_536
    record_tokens = 2048

    def warm_up(self) -> None:
        pass

    def process(self, records: Sequence[Any]) -> list[Outcome]:
        outcomes = []
        for record in records:
            origin, faults = Origin(record.topic, record.partition, record.offset), []
            # The topic's keys need not be ids, so a null value there deletes nothing.
            for entry in [] if record.value is None else read_record(str(origin), record.value):
                if isinstance(entry, Row):
                    kind = entry.kind or entry.item.kind
                    outcomes.append(Outcome(origin, Forward(kind, entry.item.id, entry.item.to_bytes())))
                elif isinstance(entry, Deletion):
                    kinds = [entry.kind] if entry.kind else KINDS
                    outcomes += (Outcome(origin, Forward(kind, entry.id, None)) for kind in kinds)
                elif isinstance(entry, BadRow):
                    faults.append(entry.cause.partition(" Name it with --")[0])  # a worker has no such flags
            if faults:
                outcomes.append(Outcome(origin, dead_letter(record, faults[0])))
        return outcomes

    def committed(self, but: Sequence[Outcome]) -> None:
        pass
