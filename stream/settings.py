"""Settings for the engine, for Kafka and for the worker."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr

from liverecall.settings import Duration, Settings

_NAME = r"^[\w.-]{1,200}$"


class EngineSettings(Settings):
    """The engine"""

    publish: Literal["latest", "every"] = "latest"
    """One list per user per batch, or one for every click."""
    cache_mb: int = Field(default=512, ge=1)
    """The most memory that the tensor cache takes."""


class KafkaSettings(Settings):
    """Kafka"""

    broker: str = Field(default="127.0.0.1:9092", pattern=r"^[^\s,/]+:\d+(,[^\s,/]+:\d+)*$")
    """HOST:PORT of a broker, or several with commas between."""
    app_id: str = Field(default="liverecall", pattern=_NAME)
    """Names the consumer group and the private topics."""
    clicks_topic: str = Field(default="clicks", pattern=_NAME)
    """Events in."""
    items_topic: str = Field(default="items", pattern=_NAME)
    """Item attributes and availability in."""
    users_topic: str = Field(default="users", pattern=_NAME)
    """Profiles in."""
    recalls_topic: str = Field(default="recalls", pattern=_NAME)
    """Lists out."""
    fallback_topic: str = Field(default="recalls-fallback", pattern=_NAME)
    """The list for someone with no clicks, out."""
    rejected_topic: str = Field(default="clicks-rejected", pattern=_NAME)
    """Unreadable events out."""
    interests_topic: str | None = Field(default=None, pattern=_NAME)
    """Interest vectors out, if set."""
    partitions: int = Field(default=8, ge=1)
    """Partitions of the clicks topic, if it has to be created. The most workers that can share the load."""
    broker_wait: Duration = Field(default="1m")
    """How long to wait for a broker that does not answer at start."""
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    """How to connect."""
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    """How to log in, with a SASL protocol."""
    sasl_username: str | None = None
    """Whom to log in as."""
    sasl_password: SecretStr | None = None
    """Best given as LIVERECALL_SASL_PASSWORD, since other users of a machine can see flags."""
    ssl_cafile: Path | None = None
    """The authority that signed the broker's certificate, if the system does not trust it."""
    ssl_certfile: Path | None = None
    """A client certificate."""
    ssl_keyfile: Path | None = None
    """Its key, if that is a separate file."""


class WorkerSettings(Settings):
    """The worker"""

    state_cache_mb: int = Field(default=128, ge=8)
    """Memory for RocksDB's block cache, indexes included."""
    standbys: int = Field(default=1, ge=0)
    """How many other workers keep a copy of each partition's state."""
    session_timeout: Duration = Field(default="10s")
    """How long a silent worker keeps its partitions."""


class MonitoringSettings(Settings):
    """Monitoring"""

    metrics_port: int | None = Field(default=None, ge=1, le=65535)
    """Serve /metrics, /live and /ready on this port."""
    metrics_host: str = "127.0.0.1"
    """The address that this port listens on."""
    log_format: Literal["text", "json"] = "text"
    """How log lines are written."""
