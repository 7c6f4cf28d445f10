"""The worker's Prometheus metrics. docs/monitoring.md describes each."""

import logging
import time
from collections import Counter as Tally
from collections.abc import Sequence
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from feedlabel.schemas import DeadLetter, Result
from feedlabel.worker.intake import Batch
from feedlabel.worker.outcomes import Outcome

log = logging.getLogger(__name__)

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800)


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        own: dict[str, Any] = {"namespace": "feedlabel", "registry": self.registry}
        self.records = Counter("records", "Input records committed.", ["lane"], **own)
        self.results = Counter("results", "Results committed.", ["lane", "status", "label"], **own)
        self.cache_hits = Counter("cache_hits", "Results that skipped the model.", ["lane"], **own)
        self.dead_letters = Counter("dead_letters", "Dead letters committed.", ["lane"], **own)
        self.passed_over = Counter("passed_over", "Raw records that held no post.", ["lane"], **own)
        self.failures = Counter("kafka_failures", "Restarts from the last commit.", ["lane"], **own)
        self.lag_records = Gauge("lag_records", "Offsets not yet committed.", ["lane"], **own)
        self.lag_seconds = Gauge("lag_seconds", "Age of the oldest record in hand.", ["lane"], **own)
        self.stage = Histogram(
            "stage_seconds", "A batch's time in a stage.", ["lane", "stage"], buckets=_SECONDS, **own
        )
        self.latency = Histogram(
            "latency_seconds", "From a record's timestamp to its commit.", ["lane"], buckets=_SECONDS, **own
        )
        self.fill = Histogram(
            "batch_fill", "A batch's share of its budget.", ["lane"], buckets=(0.1, 0.25, 0.5, 0.75, 1), **own
        )
        self.decided = Counter("decided", "Results by the stage that gave them.", ["lane", "stage"], **own)
        self.audits = Counter("audits", "Settled items scored again.", ["lane", "stage", "outcome"], **own)
        self.agreement = Gauge("audit_agreement", "Over a stage's latest audits.", ["lane", "stage"], **own)
        self.stage_used = Gauge("cheap_stage_used", "0 once an audit turns it off.", ["lane", "stage"], **own)
        self.redis_up = Gauge("redis_up", "Whether the last request to copy results to Redis worked.", **own)
        self.redis_lag = Gauge("redis_lag_records", "Offsets of the labels topic not yet in Redis.", **own)
        self.model = Gauge("model_info", "The model that a lane serves.", ["lane", "model"], **own)

    def lane(self, name: str) -> "LaneMetrics":
        return LaneMetrics(self, name)


class LaneMetrics:
    def __init__(self, metrics: Metrics, lane: str) -> None:
        self.all, self.lane = metrics, lane
        self.failures = metrics.failures.labels(lane)
        self._oldest: float | None = None
        metrics.lag_seconds.labels(lane).set_function(
            lambda: max(time.time() - self._oldest, 0) if self._oldest else 0
        )
        for series in (metrics.records, metrics.cache_hits, metrics.dead_letters, metrics.lag_records):
            series.labels(lane)  # a series that starts at zero has a rate from its first event

    def waiting(self, lag: int, batch: Batch | None) -> None:
        self.all.lag_records.labels(self.lane).set(lag + len(batch.records) if batch else lag)
        if batch or not lag:
            self._oldest = min(record.timestamp for record in batch.records) / 1000 if batch else None

    def stage_in_use(self, stage: str, used: bool) -> None:
        self.all.stage_used.labels(self.lane, stage).set(used)

    def audited(self, stage: str, missed: Sequence[bool], agreement: float) -> None:
        self.all.audits.labels(self.lane, stage, "agreed").inc(len(missed) - sum(missed))
        self.all.audits.labels(self.lane, stage, "differed").inc(sum(missed))
        self.all.agreement.labels(self.lane, stage).set(agreement)

    def committed(
        self, batch: Batch, outcomes: Sequence[Outcome], budget: int, started: float, processed: float
    ) -> None:
        metrics, lane, now = self.all, self.lane, time.time()
        stages = {
            "gather": started - batch.begun,
            "label": processed - started,
            "commit": time.monotonic() - processed,
        }
        for stage, seconds in stages.items():
            metrics.stage.labels(lane, stage).observe(seconds)
        metrics.fill.labels(lane).observe(min(batch.tokens / budget, 1))
        metrics.records.labels(lane).inc(len(batch.records))
        metrics.passed_over.labels(lane).inc(len(batch.records) - len({each.origin for each in outcomes}))
        latency = metrics.latency.labels(lane)
        for record in batch.records:
            latency.observe(max(now - record.timestamp / 1000, 0))
        results = [each.message for each in outcomes if isinstance(each.message, Result)]
        for (status, label), count in Tally((each.status, each.label or "") for each in results).items():
            metrics.results.labels(lane, status, label).inc(count)
        for decider, count in Tally(each.decided_by for each in results if each.decided_by).items():
            metrics.decided.labels(lane, decider).inc(count)
        metrics.cache_hits.labels(lane).inc(sum(each.cached for each in results))
        if dead := [each.message for each in outcomes if isinstance(each.message, DeadLetter)]:
            metrics.dead_letters.labels(lane).inc(len(dead))
            fields = {"lane": lane, "count": len(dead), "origin": str(dead[0].origin)}
            log.warning("Dead letters: %d, the first because %s", len(dead), dead[0].reason, extra=fields)
