"""Raw records to outcomes: each ends as one result or one dead letter, whatever its neighbours do."""

from collections.abc import Sequence
from typing import Any

from feedlabel.errors import InputError
from feedlabel.model import Classifier
from feedlabel.model.cache import Cache
from feedlabel.schemas import DeadLetter, Item, Kind, Origin, Result
from feedlabel.worker.audit import Audit
from feedlabel.worker.metrics import LaneMetrics
from feedlabel.worker.outcomes import Forward, Outcome, dead_letter
from feedlabel.worker.priority import RightOfWay


class Labeller:
    def __init__(
        self, kind: Kind, classifier: Classifier, cache: Cache, way: RightOfWay, metrics: LaneMetrics
    ) -> None:
        self.audit = Audit(classifier, cache, metrics) if classifier.bundle.stages else None
        self.kind, self.classifier, self.cache, self.way = kind, classifier, cache, way
        self.batch_tokens = classifier.device.batch_tokens
        self.record_tokens = classifier.bundle.preprocessor.recipe.most_tokens
        # Kept until a commit succeeds. A batch that was too slow to commit is then quick the second time.
        self._uncommitted: dict[Origin, Result | DeadLetter | Forward] = {}

    def warm_up(self) -> None:
        self.classifier.check()

    def process(self, records: Sequence[Any]) -> list[Outcome]:
        """In the records' order. Raises ModelError if the fault is the model's and not a record's."""
        by_origin = {Origin(record.topic, record.partition, record.offset): record for record in records}
        items: dict[Origin, Item] = {}
        for origin, record in by_origin.items():
            try:
                if record.value is None:
                    self._uncommitted[origin] = self._retraction(record.key)
                elif origin not in self._uncommitted:
                    items[origin] = Item.from_bytes(record.value)
            except InputError as error:
                self._uncommitted[origin] = dead_letter(record, str(error))
        contending = self.classifier.models if self.classifier.device.where.type == "cpu" else []
        with self.way.taken() if self.kind == "tweet" else self.way.yielded_by(contending):
            answers = self._classify(list(items.values()))
        for origin, answer in zip(items, answers, strict=True):
            self._uncommitted[origin] = (
                answer if isinstance(answer, Result) else dead_letter(by_origin[origin], answer)
            )
        return [Outcome(origin, self._uncommitted[origin]) for origin in by_origin]

    def committed(self, but: Sequence[Outcome]) -> None:
        self._uncommitted = dict(but)

    def _classify(self, items: list[Item]) -> Sequence[Result | str]:
        """A result or the reason for none. A batch that fails, as by running out of memory, is halved."""
        try:
            return self.classifier.classify(items, self.kind, self.cache, self.audit) if items else []
        except Exception as error:
            # The name alone: the message might quote the text, and the traceback would pin its tensors.
            failure = type(error).__name__
        if len(items) > 1:
            half = len(items) // 2
            return [*self._classify(items[:half]), *self._classify(items[half:])]
        self.classifier.check()  # a broken model must not drain the feed into dead letters
        return [f"the model failed on this record alone ({failure})"]

    def _retraction(self, key: bytes | None) -> Result:
        try:
            item = Item.from_fields({"id": (key or b"").decode(), "text": ""})
        except (InputError, UnicodeDecodeError):
            raise InputError("a deletion needs the item's id, in UTF-8, as its key") from None
        return Result(id=item.id, kind=self.kind, status="retracted")
