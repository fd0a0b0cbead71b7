"""What a part of the trainer hands to a checkpoint, and gets back from it."""

from typing import Any

# Arrays come back as arrays. Anything else comes back as MessagePack's plain types, for `msgspec.convert`.
State = dict[str, Any]
