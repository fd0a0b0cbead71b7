"""What the settings of all parts have in common. Each part declares its own beside its code."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}


def milliseconds(value: object) -> int:
    """Read a duration such as `90s`, `10m` or `7d`."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|s|m|h|d)", str(value).strip().lower())
    if not match or float(match[1]) * _UNITS[match[2]] < 1:
        raise ValueError("write a positive duration with its unit, such as 30s, 10m, 6h or 7d")
    return round(float(match[1]) * _UNITS[match[2]])


def _milliseconds_or_zero(value: object) -> int:
    return 0 if re.fullmatch(r"0+ *(ms|s|m|h|d)?", str(value).strip().lower()) else milliseconds(value)


def format_duration(span: float) -> str:
    unit = next((unit for unit, size in _UNITS.items() if span >= size), "ms")
    return f"{span / _UNITS[unit]:.3g}{unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _names(value: object) -> object:
    parts = [value] if isinstance(value, str) else value
    if not isinstance(parts, list | tuple):
        return value
    return tuple(name.strip() for part in parts for name in str(part).split(",") if name.strip())


def _pairs(value: object) -> object:
    if isinstance(value, dict):
        return tuple((key, str(name)) for key, names in value.items() for name in _listed(names))
    entries = _listed(_names(value))
    if not all("=" in str(entry) for entry in entries):
        raise ValueError("write NAME=VALUE; a comma starts another pair, so a value that has one goes in a TOML table")
    return tuple(tuple(side.strip() for side in str(entry).split("=", 1)) for entry in entries)


def _listed(value: object) -> list[object]:
    return list(value) if isinstance(value, list | tuple) else [value]


Duration = Annotated[int, BeforeValidator(milliseconds)]
DurationOrZero = Annotated[int, BeforeValidator(_milliseconds_or_zero)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Pairs = Annotated[tuple[tuple[str, str], ...], BeforeValidator(_pairs)]


def _frozen(value: object) -> object:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


class Settings(BaseModel):
    """A group of settings. A field's docstring is its help text and its entry in the manual."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", validate_default=True, use_attribute_docstrings=True, hide_input_in_errors=True
    )

    def with_defaults(self, dumped: dict[str, Any]) -> Self:
        """These settings, with whatever they leave unset taken from a stored `model_dump`."""
        unset = type(self).model_fields.keys() - self.model_fields_set
        return self.model_copy(update={name: _frozen(value) for name, value in dumped.items() if name in unset})


class MonitoringSettings(Settings):
    """Monitoring"""

    metrics_port: int | None = Field(default=None, ge=1, le=65535)
    """Serve /metrics, /live and /ready on this port."""
    metrics_host: str = "127.0.0.1"
    """The address that this port listens on."""
    log_format: Literal["text", "json"] = "text"
    """How log lines are written."""
