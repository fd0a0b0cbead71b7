"""Settings for the engine."""

from typing import Literal

from pydantic import Field

from liverecall.settings import Settings


class EngineSettings(Settings):
    """The engine"""

    publish: Literal["latest", "every"] = "latest"
    """One list per user per batch, or one for every click."""
    cache_mb: int = Field(default=512, ge=1)
    """The most memory that the tensor cache takes."""
