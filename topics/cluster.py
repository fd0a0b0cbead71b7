"""Connecting to Kafka, and creating and checking the topics."""

import logging
import ssl
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from kafka import KafkaAdminClient
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import (
    AuthorizationError,
    KafkaError,
    SaslAuthenticationFailedError,
    TopicAlreadyExistsError,
    UnsupportedSaslMechanismError,
)

from liverecall.errors import BrokerError, SettingsError
from liverecall.settings import DAY
from liverecall.topics.settings import KafkaSettings

log = logging.getLogger(__name__)

MAX_RECORD_BYTES = 4 << 20  # above the largest user record that the limits on events allow
BATCH_BYTES = 900_000  # of what a worker sends at once; under a topic's default limit
TOMBSTONE_LIFE = DAY
RETRY_BACKOFF = 0.1  # seconds
_AT_LEAST = ("max.message.bytes", "delete.retention.ms")
_LOGIN_ERRORS = (SaslAuthenticationFailedError, UnsupportedSaslMechanismError)


@dataclass(frozen=True)
class Topic:
    name: str
    partitions: int
    id: str  # differs once a topic has been made anew, or in another cluster


def changelog_topic(settings: KafkaSettings) -> str:
    return f"{settings.app_id}-users-changelog"


def catalogue_topic(settings: KafkaSettings) -> str:
    return f"{settings.app_id}-catalogue"


def forward_topic(settings: KafkaSettings) -> str:
    return f"{settings.app_id}-forwarded"


def connection(settings: KafkaSettings) -> dict[str, Any]:
    """Keyword arguments that kafka-python's and aiokafka's clients both take."""
    options: dict[str, Any] = {
        "bootstrap_servers": settings.broker.split(","),
        "client_id": settings.app_id,
        "security_protocol": settings.security_protocol,
    }
    if settings.security_protocol.endswith("SSL"):
        try:
            options["ssl_context"] = context = ssl.create_default_context(cafile=settings.ssl_cafile)
            if settings.ssl_certfile:
                context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile)
        except OSError as error:
            raise SettingsError(f"ssl_cafile, ssl_certfile or ssl_keyfile cannot be read: {error}") from None
    if settings.security_protocol.startswith("SASL"):
        if not settings.sasl_username or not settings.sasl_password:
            raise SettingsError(f"{settings.security_protocol} needs sasl_username and sasl_password")
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = settings.sasl_password.get_secret_value()
    return options


@contextmanager
def kafka_errors(settings: KafkaSettings) -> Iterator[None]:
    """Report kafka-python's errors as one line."""
    try:
        yield
    except _LOGIN_ERRORS:
        raise BrokerError(f"{settings.broker} refused the login: check the sasl_ settings") from None
    except AuthorizationError as error:
        raise BrokerError(f"Kafka denied access ({type(error).__name__}): see the ACLs in docs/operations.md") from None
    except KafkaError as error:
        raise BrokerError(f"Kafka at {settings.broker} failed: {str(error)[:300]}") from None


def connect(settings: KafkaSettings) -> KafkaAdminClient:
    deadline, waited = time.monotonic() + settings.broker_wait / 1000, False
    while True:
        with _bootstrap_failures() as failures, suppress(KafkaError):
            return KafkaAdminClient(**connection(settings), bootstrap_timeout_ms=min(5000, settings.broker_wait))
        for failure in failures:
            if isinstance(failure, _LOGIN_ERRORS):
                raise failure
        if time.monotonic() > deadline:
            raise BrokerError(
                f"no Kafka broker answers at {settings.broker} over {settings.security_protocol}"
                + "".join(f" ({str(failure)[:200]})" for failure in failures[:1])
                + f": check the address and the security settings{' and login' * bool(settings.sasl_username)}"
                + ", or start one with `liverecall broker`"
            )
        if not waited:
            log.warning("Waiting for Kafka at %s", settings.broker)
        waited = True
        time.sleep(0.5)


@contextmanager
def _bootstrap_failures() -> Iterator[list[Exception]]:
    """kafka-python retries its first connection until it times out, and tells only its log what went wrong."""
    failures: list[Exception] = []

    def keep(record: logging.LogRecord) -> bool:
        failures.extend(argument for argument in record.args or () if isinstance(argument, Exception))
        return False

    logger = logging.getLogger("kafka.net.manager")
    logger.setLevel(logging.WARNING)
    logger.addFilter(keep)
    try:
        yield failures
    finally:
        logger.removeFilter(keep)
        logger.setLevel(logging.NOTSET)


def ensure_topics(settings: KafkaSettings, names: Iterable[str], window: int = 7 * DAY) -> dict[str, Topic]:
    """Create those of these topics that are missing, and check those that exist. `clicks` comes first."""
    compact = {"cleanup.policy": "compact", "max.compaction.lag.ms": str(DAY), "segment.ms": str(DAY // 4)}
    # Compaction keeps only an item's last change, so it leaves a day for the earlier ones to be read. The broker's
    # clock stamps them, so that no producer's can put one before or after an items file.
    patient = {"min.compaction.lag.ms": str(DAY), "max.compaction.lag.ms": str(2 * DAY)}
    patient["message.timestamp.type"] = "LogAppendTime"
    private = {"max.message.bytes": str(MAX_RECORD_BYTES), "compression.type": "lz4"}
    changelog, forward, catalogue = changelog_topic(settings), forward_topic(settings), catalogue_topic(settings)
    roles: list[tuple[str | None, dict[str, str]]] = [
        (settings.items_topic, compact | patient),
        (settings.users_topic, compact),
        (settings.recalls_topic, compact),
        (settings.interests_topic, compact),
        (settings.fallback_topic, compact),
        (changelog, compact | private | {"delete.retention.ms": str(TOMBSTONE_LIFE)}),
        (catalogue, compact | private),
        (forward, {"cleanup.policy": "delete", "retention.ms": str(window)}),
        (settings.rejected_topic, {"cleanup.policy": "delete"}),
        (settings.clicks_topic, {"cleanup.policy": "delete", "retention.ms": str(min(window + DAY, 365 * DAY))}),
    ]
    if len(configs := dict(roles)) < len(roles):
        raise SettingsError("two topics have the same name")
    single = (settings.items_topic, settings.fallback_topic, settings.rejected_topic, catalogue)
    outputs = (settings.recalls_topic, settings.interests_topic, settings.rejected_topic, forward)
    topics: dict[str, Topic] = {}
    with kafka_errors(settings), closing(connect(settings)) as admin:
        existing = set(admin.list_topics())
        for name in sorted(names, key=lambda name: name != settings.clicks_topic):
            clicks = topics.get(settings.clicks_topic)
            partitions = 1 if name in single else clicks.partitions if clicks else settings.partitions
            if name not in existing:
                with suppress(TopicAlreadyExistsError):
                    admin.create_topics({name: {"num_partitions": partitions, "configs": configs[name]}})
            topics[name] = _metadata(admin, name)
            if name in (changelog, forward) and topics[name].partitions != partitions:
                raise repartitioned(settings, partitions, topics[name].partitions)
            if name in existing:
                _check_config(admin, name, configs[name], name in (changelog, catalogue), name in outputs)
    return topics


def existing_topics(settings: KafkaSettings, names: list[str]) -> dict[str, Topic]:
    with kafka_errors(settings), closing(connect(settings)) as admin:
        if missing := set(names) - set(admin.list_topics()):
            raise BrokerError(f"there is no topic {min(missing)}: start a worker first, or check --app-id")
        return {name: _metadata(admin, name) for name in names}


def repartitioned(settings: KafkaSettings, now: int, before: int) -> BrokerError:
    return BrokerError(
        f"{settings.clicks_topic} has {now} partitions but the private topics of {settings.app_id} have {before}, "
        "which would split users' state: run `liverecall migrate` to a new --app-id, and start the workers with that"
    )


def _metadata(admin: KafkaAdminClient, name: str) -> Topic:
    for _ in range(300):  # a new topic takes a moment to get its leaders
        described = admin.describe_topics([name])[0]
        partitions = described["partitions"]
        if partitions and all(partition["leader_id"] >= 0 for partition in partitions):
            return Topic(name, len(partitions), str(described["topic_id"]))
        time.sleep(0.1)
    raise BrokerError(f"topic {name} has partitions without a leader: check the cluster and this client's ACLs")


def _check_config(admin: KafkaAdminClient, name: str, wanted: dict[str, str], exactly: bool, written: bool) -> None:
    described = admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, name)], config_filter="all")
    config = {key: entry["value"] for key, entry in described["topic"][name].items()}
    policy, found = wanted["cleanup.policy"], config["cleanup.policy"]
    faults = {"cleanup.policy": found != policy if exactly or policy == "delete" else policy not in found}
    if exactly:
        faults |= {key: int(config[key]) < int(wanted[key]) for key in wanted.keys() & _AT_LEAST}
    if written:
        wanted = wanted | {"max.message.bytes": str(BATCH_BYTES + 100_000)}
        faults["max.message.bytes"] = int(config["max.message.bytes"]) < int(wanted["max.message.bytes"])
    for key, fault in faults.items():
        if fault:
            raise BrokerError(
                f"topic {name} has {key}={config[key]}, which would lose data: run "
                f"kafka-configs.sh --alter --topic {name} --add-config {key}={wanted[key]}"
                ", or delete it if it is empty"
            )
