"""TLS, mutual TLS and SASL against a real broker, and TLS with a password against real Redis."""

from types import SimpleNamespace

import pytest
import trustme
from kafka import errors
from kafka.admin import UserScramCredentialUpsertion
from support import assert_one_clear_error, cli, eventually

from feedlabel import connections
from feedlabel.client import Client
from feedlabel.connections import open_admin
from feedlabel.errors import FeedlabelError, ServerError
from feedlabel.local.kafka_server import KafkaServer
from feedlabel.local.redis_server import RedisServer
from feedlabel.local.server import HOST, free_ports
from feedlabel.producer import Producer
from feedlabel.schemas import Item
from feedlabel.settings import Settings
from feedlabel.topics import create_topics, missing_topics
from feedlabel.worker import Worker

PASSWORD = "correct horse"
MODULES = "org.apache.kafka.common.security"
LOGINS = {
    "plain": f'{MODULES}.plain.PlainLoginModule required user_sam="{PASSWORD}";',
    "scram-sha-256": f"{MODULES}.scram.ScramLoginModule required;",
    "scram-sha-512": f"{MODULES}.scram.ScramLoginModule required;",
}


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """Settings, as keywords, for each way in."""
    folder, authority = tmp_path_factory.mktemp("secured"), trustme.CA()
    ca, server, client, secret = (folder / name for name in ("ca.pem", "server.pem", "client.pem", "secret"))
    authority.cert_pem.write_to_path(ca)
    for path in (server, client):
        write_pkcs8(authority.issue_cert(HOST), path)
    secret.write_text(f"{PASSWORD}\n")
    plain, controller, sasl, mutual, redis_port, redis_plain = free_ports(6)
    ports = {"PLAINTEXT": plain, "CONTROLLER": controller, "SASL_SSL": sasl, "SSL": mutual}
    properties = {
        "listeners": ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items()),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": server,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": ca,
        "listener.name.ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,"
        "SASL_SSL:SASL_SSL,SSL:SSL",
        **{f"listener.name.sasl_ssl.{name}.sasl.jaas.config": login for name, login in LOGINS.items()},
    }
    tls = ["--port", "0", "--tls-port", str(redis_port), "--tls-cert-file", server, "--tls-key-file", server]
    servers = [
        KafkaServer(folder / "kafka", plain, controller, properties),
        RedisServer(
            folder / "redis", redis_plain, [*tls, "--tls-auth-clients", "no", "--requirepass", PASSWORD]
        ),
    ]
    try:
        for each in servers:
            each.start()
            each.wait_until_ready()
        inside = Settings(kafka=f"{HOST}:{plain}")
        with open_admin(inside) as admin:
            for bits in (256, 512):
                admin.alter_user_scram_credentials(
                    [UserScramCredentialUpsertion("sam", f"SCRAM-SHA-{bits}", PASSWORD)]
                )
        create_topics(inside, partitions=1)
        redis = {"redis": f"rediss://{HOST}:{redis_port}", "redis_ca_file": ca, "redis_password_file": secret}
        login = {"kafka": f"{HOST}:{sasl}", "kafka_ca_file": ca, "kafka_username": "sam", **redis}
        yield {
            "PLAIN": login | {"kafka_sasl": "PLAIN", "kafka_password": PASSWORD},
            "SCRAM-SHA-256": login | {"kafka_sasl": "SCRAM-SHA-256", "kafka_password": PASSWORD},
            "SCRAM-SHA-512": login | {"kafka_sasl": "SCRAM-SHA-512", "kafka_password_file": secret},
            "mutual TLS": {
                "kafka": f"{HOST}:{mutual}",
                "kafka_ca_file": ca,
                "kafka_cert_file": client,
                **redis,
            },
        }
    finally:
        for each in servers:
            each.stop(keep_data=False)


def write_pkcs8(certificate, path):
    """The only form of key that Kafka reads from a PEM file."""
    from cryptography.hazmat.primitives import serialization as forms

    key = forms.load_pem_private_key(certificate.private_key_pem.bytes(), None)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    path.write_bytes(pem + certificate.cert_chain_pems[0].bytes())


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(connections, "CONNECT_MS", 1500)


@pytest.mark.parametrize("way", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "mutual TLS"])
def test_an_item_is_labelled_over_each_kind_of_secured_connection(secured, classifier, way):
    settings = Settings(**secured[way])
    with Producer(settings) as producer:
        producer.send(Item(id=way, text="rain and snow " * 3000), "tweet")  # several TLS records long
    with Worker(settings, {"tweet": classifier}):
        assert Client(settings).wait(way).label == "weather"


def test_a_wrong_password_is_one_clear_error_that_does_not_print_it(secured):
    done = cli("tail", settings=Settings(**secured["SCRAM-SHA-256"] | {"kafka_password": "hunter2"}))
    assert_one_clear_error(done, "refused the SCRAM-SHA-256 login of 'sam'")
    assert "hunter2" not in done.stderr + done.stdout


def test_a_wrong_redis_password_is_named_and_not_printed(secured):
    settings = Settings(**secured["PLAIN"] | {"redis_password_file": None, "redis_password": "hunter2"})
    with pytest.raises(ServerError, match="password") as raised:
        Client(settings).lookup("1")
    assert "hunter2" not in str(raised.value) + repr(settings)


def test_servers_with_untrusted_or_misnamed_certificates_are_refused(secured, impatient):
    trusting_nobody = Settings(**secured["PLAIN"] | {"kafka_ca_file": None, "redis_ca_file": None})
    with pytest.raises(ServerError, match=r"TLS with Kafka.*CERTIFICATE_VERIFY_FAILED"):
        missing_topics(trusting_nobody, [])
    with pytest.raises(ServerError, match="CERTIFICATE_VERIFY_FAILED"):
        Client(trusting_nobody).lookup("1")
    by_another_name = {name: secured["PLAIN"][name].replace(HOST, "localhost") for name in ("kafka", "redis")}
    with pytest.raises(ServerError, match="mismatch"):
        Client(Settings(**secured["PLAIN"] | by_another_name)).lookup("1")

    def refused():  # "localhost" may be tried first as ::1, where nothing listens
        with pytest.raises(ServerError) as raised:
            missing_topics(Settings(**secured["PLAIN"] | by_another_name), [])
        return "mismatch" in str(raised.value)

    eventually(refused, 10)


def test_mutual_tls_refuses_a_client_with_no_certificate(secured, impatient):
    with pytest.raises(ServerError, match="TLS"):
        missing_topics(Settings(**secured["mutual TLS"] | {"kafka_cert_file": None}), [])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"kafka_password": "hunter2"}, "go together"),
        ({"kafka_tls": False, "kafka_ca_file": __file__}, "kafka_tls is false"),
        ({"redis_ca_file": __file__}, "rediss://"),
        ({"kafka_ca_file": "absent.pem"}, "kafka_ca_file"),
    ],
)
def test_a_security_setting_is_never_silently_ignored(given, message):
    with pytest.raises(FeedlabelError, match=message) as raised:
        Settings.load(**given)
    assert "hunter2" not in str(raised.value)


def test_a_last_attempt_that_is_cut_short_does_not_hide_a_refused_login():
    network, refusal = SimpleNamespace(failure=None), errors.SaslAuthenticationFailedError()
    for error in (refusal, errors.KafkaConnectionError("Handshake failed: timed out")):
        connections._Network._note(network, error)
    assert network.failure is refusal
