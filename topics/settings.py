"""Settings for Kafka."""

from pathlib import Path
from typing import Literal

from pydantic import Field, SecretStr

from liverecall.settings import Duration, Settings

_NAME = r"^[\w.-]{1,200}$"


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
