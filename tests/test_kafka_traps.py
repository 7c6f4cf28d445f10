"""What kafka-python 3.0 does on a real broker, beside what feedlabel does instead.

If the first half of a test fails after an upgrade, the library has changed, and its guard may be needless.
"""

import threading
import time
import uuid
from contextlib import closing, contextmanager, suppress

import pytest
from kafka import JsonSerializer, KafkaProducer, OffsetAndMetadata, TopicPartition, errors
from kafka.structs import MemberState
from support import committed, eventually, frozen, send_raw

from feedlabel.connections import CheckedProducer, open_consumer, open_producer
from feedlabel.schemas import Origin, Result
from feedlabel.worker.intake import Batch, Intake
from feedlabel.worker.outcomes import Outcome
from feedlabel.worker.recovery import keep_trying
from feedlabel.worker.transaction import Committer


@pytest.fixture
def quick(settings):
    return settings.model_copy(update={"failover_seconds": 2, "poll_interval_seconds": 1})


@contextmanager
def in_transaction(settings, **options):
    producer = KafkaProducer(bootstrap_servers=settings.kafka, transactional_id=uuid.uuid4().hex, **options)
    try:
        producer.init_transactions()
        producer.begin_transaction()
        yield producer
    finally:
        CheckedProducer.abandon(producer)


def intake(settings):
    return closing(Intake(settings, settings.prefix, settings.names.input_topic("tweet"), 100))


def committed_offset(settings, partition):
    with closing(open_consumer(settings, group_id=settings.prefix)) as consumer:
        return consumer.committed(partition, timeout_ms=10_000)


def outcomes_of(batch):
    result = Result(id="1", kind="tweet", status="retracted")
    return [Outcome(Origin(each.topic, each.partition, each.offset), result) for each in batch.records]


def test_after_a_send_expires_flush_and_commit_still_succeed(settings, stack):
    topic = settings.names.labels_topic
    with in_transaction(settings, request_timeout_ms=300, delivery_timeout_ms=600) as producer:
        producer.send(topic, b"first", partition=0).get(10)
        with frozen(stack.kafka):
            time.sleep(0.1)
            sends = [producer.send(topic, b"second", partition=0)]
            time.sleep(0.45)
            sends.append(producer.send(topic, b"third", partition=0))
            producer.flush(10)
        assert sends[-1].failed()
        with pytest.raises(errors.KafkaTimeoutError):
            CheckedProducer.confirm(producer, sends, 1)
        CheckedProducer._await(producer, producer._transaction_manager.begin_commit(), 20)
    assert b"third" not in eventually(lambda: [message.value() for message in committed(settings, topic)])


def test_an_aborted_transactions_offsets_leak_into_the_next(settings):
    first, second = (TopicPartition(settings.names.input_topic("tweet"), number) for number in (0, 1))
    send_raw(settings, [(b"k", b"{}")])
    with intake(settings) as member, in_transaction(settings) as producer:
        membership = eventually(lambda: member.take(1)).membership
        with pytest.raises(errors.KafkaError):
            producer.send_offsets_to_transaction(
                {first: OffsetAndMetadata(7)}, membership._replace(generation_id=99)
            )
        producer.abort_transaction()
        producer.begin_transaction()
        producer.send_offsets_to_transaction({second: OffsetAndMetadata(1)}, membership)
        producer.commit_transaction()
    assert committed_offset(settings, first) == 7

    committers, stopping = [], threading.Event()

    def serve():
        with closing(Committer(settings, settings.prefix)) as committer:
            committers.append(committer.producer)
            if len(committers) == 1:
                raise errors.CommitFailedError
            stopping.set()

    keep_trying(serve, settings, stopping)
    assert committers[0] is not committers[1]


def test_a_commit_that_meets_a_dead_broker_never_returns(settings, stack):
    topic, ours = settings.names.labels_topic, open_producer(settings, transactional_id=uuid.uuid4().hex)
    ours.init_transactions()
    ours.begin_transaction()
    with in_transaction(settings, reconnect_backoff_max_ms=200) as stock:
        for producer in (stock, ours):
            producer.send(topic, b"value").get(10)
        stack.kafka.stop(keep_data=False)
        time.sleep(0.3)
        stuck = stock._transaction_manager.begin_commit()
        recovering = ours._transaction_manager.begin_commit()
        with pytest.raises(errors.KafkaTimeoutError):
            ours._await(recovering, 0.5)
        stack.kafka.start()
        stack.kafka.wait_until_ready()
        ours._await(recovering, 30)
        assert not stuck.wait(3000)
    ours.abandon()


def test_after_a_slow_batch_fresh_group_metadata_skips_fencing(quick):
    send_raw(quick, [(b"k", b"{}")])
    with intake(quick) as slow, intake(quick) as successor:
        batch = eventually(lambda: slow.take(1))
        eventually(lambda: slow.consumer.group_metadata().generation_id == -1)
        assert eventually(lambda: successor.take(1)).records[0].offset == batch.records[0].offset
        with closing(Committer(quick, "ours")) as committer, pytest.raises(errors.KafkaError):
            committer.commit(outcomes_of(batch), batch)
        with closing(Committer(quick, "ours")) as committer:
            assert committed(quick, quick.names.labels_topic) == []
            committer.commit(outcomes_of(batch), Batch(batch.records, 1, slow.consumer.group_metadata(), 0))
    assert len(eventually(lambda: committed(quick, quick.names.labels_topic))) == 1


def test_a_join_that_completes_between_short_polls_is_discarded(settings):
    with closing(open_consumer(settings, group_id=f"{settings.prefix}.stock")) as consumer:
        consumer.subscribe([settings.names.input_topic("tweet")])
        for _ in range(15):
            consumer.poll(0)
            time.sleep(0.1)
        assert consumer.group_metadata().state != MemberState.STABLE
    send_raw(settings, [(b"k", b"{}")])
    with intake(settings) as ours:
        ours.take(1)
        assert ours.joined


def test_after_a_deserializer_raises_poll_never_gets_past_the_record(settings):
    send_raw(settings, [(b"k", b"not json"), (b"k", b"{}")])
    with closing(open_consumer(settings, value_deserializer=JsonSerializer())) as consumer:
        consumer.assign([TopicPartition(settings.names.input_topic("tweet"), number) for number in range(3)])
        with pytest.raises(ValueError):
            consumer.poll(10_000)

        def poll_again():
            with suppress(ValueError, AttributeError):  # the second, if it is let go in mid-turn
                consumer.poll(200)

        thread = threading.Thread(target=poll_again, daemon=True)
        thread.start()
        thread.join(1.5)
        assert thread.is_alive()
        consumer._fetcher._next_partition_records = None  # lets the spinning thread go
        thread.join()
    with intake(settings) as ours:
        assert [record.value for record in eventually(lambda: ours.take(1000)).records] == [
            b"not json",
            b"{}",
        ]
