"""Short runs of the fault harness. Between them they have every kind of fault."""

import pytest
from faults.cluster import running_cluster
from faults.harness import Harness


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def test_no_fault_loses_doubles_or_reorders_a_record_or_misleads_redis(cluster, bundle, tmp_path):
    faults = [
        ("kill", "sent"),
        ("wipe_redis",),
        ("freeze", "offsets added"),
        ("out_of_memory",),
        ("fill_redis",),
        ("lose_leader",),
        ("slow_batch",),
        ("freeze_redis",),
        ("transaction_timeout", "sent"),
        ("restart_broker",),
        ("kill", "committed"),
        ("kill_redis",),
    ]
    found, facts = Harness(cluster, bundle, tmp_path / "log", per_second=100).run(faults)
    assert found == dict.fromkeys(found, 0)
    assert min(facts["results"], facts["dead letters"], facts["Redis values watched"]) > 0


def test_without_fencing_the_checker_finds_doubled_results(cluster, bundle, tmp_path):
    harness = Harness(cluster, bundle, tmp_path / "log", per_second=100, without="fencing")
    # Between transactions: one that was open during the freeze would time out, and so stop the stale batch.
    found, _ = harness.run([("freeze", "committing")])
    assert found["doubled"] > 0
