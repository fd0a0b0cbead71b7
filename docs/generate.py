"""Write the pages that are made from the code: `python -m docs.generate`. A test checks that they are current."""

from pathlib import Path
from typing import Any

import msgspec

from liverecall.cli.options import GROUPS, format_default
from liverecall.events.wire import ClickMessage, Description, Recall

DOCS = Path(__file__).parent
_INTRODUCTION = """# Settings

A setting comes from its flag (`--top-n 20`), or else its variable (`LIVERECALL_TOP_N=20`), or else the TOML file
given by `--config` (`top_n = 20`). One file can serve all commands, and can also hold their own options, such as
`models` and `state`. An unknown key or variable is an error. `liverecall COMMAND --help` shows what a command takes.

- A duration has a unit: `500ms`, `30s`, `10m`, `6h`, `7d`.
- A setting with several values takes a repeated flag, commas, or a TOML array.
- `NAME=VALUE` settings can be TOML tables: `[deny]`, then `brand = ["a", "b"]`.
- Give `train`, the trainer and all workers the same settings for sessions and histories.
- A tower's settings are stored with its weights, so workers need none of them.
"""
_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_ATTRIBUTES = {
    "type": ["object", "null"],
    "additionalProperties": {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]},
}


def settings_page() -> str:
    lines = [_INTRODUCTION]
    for group in GROUPS:
        lines += [f"## {group.__doc__}\n", "| setting | default | meaning |", "|---|---|---|"]
        for name, field in group.model_fields.items():
            choices = group.model_json_schema()["properties"][name].get("enum")
            default = format_default(field)
            meaning = f"{field.description}{' One of ' + ', '.join(choices) + '.' if choices else ''}"
            lines.append(f"| `{name}` | {default and f'`{default}`'} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


def _default(field: msgspec.structs.FieldInfo) -> list[object]:
    return [] if field.required else [msgspec.field(default=field.default, default_factory=field.default_factory)]


def schema(message: type) -> str:
    fields = [
        (f.name, Any, None) if f.type is msgspec.Raw else (f.name, f.type, *_default(f))
        for f in msgspec.structs.fields(message)
    ]
    plain = msgspec.defstruct(message.__name__, fields, namespace={"__doc__": message.__doc__})  # Raw has no schema
    described = msgspec.json.schema(plain)
    properties = described["$defs"][message.__name__]["properties"]
    properties |= dict.fromkeys(sorted(properties.keys() & {"item", "user", "attributes"}), _ATTRIBUTES)
    return msgspec.json.format(msgspec.json.encode(described)).decode() + "\n"


def pages() -> dict[Path, str]:
    messages = {"event": ClickMessage, "description": Description, "list": Recall}
    schemas = {DOCS / "schemas" / f"{name}.json": schema(message) for name, message in messages.items()}
    return {DOCS / "settings.md": settings_page(), **schemas}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
