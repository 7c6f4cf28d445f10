"""Three Kafka brokers and a Redis server, any of which may be killed."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from feedlabel.connections import open_admin
from feedlabel.local.kafka_server import KafkaServer, new_cluster_id
from feedlabel.local.redis_server import RedisServer
from feedlabel.local.server import HOST, free_ports
from feedlabel.settings import Settings


class Cluster:
    def __init__(self, folder):
        *ports, redis_port = free_ports(7)
        voters = ",".join(f"{node}@{HOST}:{ports[2 + node]}" for node in (1, 2, 3))
        shared = {
            "controller.quorum.voters": voters,
            "offsets.topic.replication.factor": 3,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": 3,
            "transaction.state.log.num.partitions": 3,
            "transaction.state.log.min.isr": 2,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 3000,
        }
        cluster_id = new_cluster_id()
        self.brokers = {
            node: KafkaServer(
                folder / f"kafka-{node}",
                ports[node - 1],
                ports[2 + node],
                shared | {"node.id": node},
                cluster_id,
            )
            for node in (1, 2, 3)
        }
        self.redis = RedisServer(folder / "redis", redis_port, ["--save", ""])
        addresses = ",".join(f"{HOST}:{port}" for port in ports[:3])
        self.settings = Settings(kafka=addresses, redis=f"redis://{HOST}:{redis_port}")

    def partitions(self, topics):
        with open_admin(self.settings) as admin:
            return [partition for topic in admin.describe_topics(topics) for partition in topic["partitions"]]


@contextmanager
def running_cluster(folder):
    cluster = Cluster(folder)
    servers = [*cluster.brokers.values(), cluster.redis]
    try:
        for server in servers:
            server.folder.mkdir(parents=True)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda server: server.command(), servers))  # formats the three at once
        for server in servers:
            server.start()
        for server in servers:
            server.wait_until_ready()
        yield cluster
    finally:
        for server in servers:
            server.stop(keep_data=False)
