"""Settings as flags, LIVERECALL_* variables and TOML keys, in that order of precedence."""

import difflib
import os
import re
import tomllib
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import click
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from liverecall.engine.settings import EngineSettings
from liverecall.errors import SettingsError
from liverecall.events.settings import EventSettings, HistorySettings, LogSettings
from liverecall.model.settings import ListSettings, TowerSettings
from liverecall.settings import MonitoringSettings, Settings
from liverecall.stream.settings import WorkerSettings
from liverecall.topics.settings import KafkaSettings
from liverecall.trainer.settings import ScheduleSettings, TrainingSettings

PREFIX = "LIVERECALL_"
GROUPS: tuple[type[Settings], ...] = (
    LogSettings,
    HistorySettings,
    ListSettings,
    TowerSettings,
    TrainingSettings,
    ScheduleSettings,
    EngineSettings,
    WorkerSettings,
    KafkaSettings,
    EventSettings,
    MonitoringSettings,
)
_SERVICE_LINK = re.compile(r"(^|_)(SERVICE_(HOST|PORT)|PORT$|PORT_\d)")  # Kubernetes sets these for each Service

Group = TypeVar("Group", bound=Settings)
Command = Callable[..., None]


class Chosen:
    """What the user set, to be read group by group."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def __call__(self, group: type[Group], **overrides: object) -> Group:
        given = {name: value for name, value in self.values.items() if name in group.model_fields}
        try:
            return group(**given | overrides)
        except ValidationError as error:
            fault = error.errors()[0]
            name, reason = str(fault["loc"][0]), fault["msg"].removeprefix("Value error, ")
            if fault["type"] == "string_pattern_mismatch":
                reason = f"not of the right form. {group.model_fields[name].description}"
            raise SettingsError(f"{name}: {reason}") from None


class _Setting(click.Option):
    group = ""


class _Text(click.types.StringParamType):
    envvar_list_splitter = ","  # not white space, which a value may hold


class GroupedCommand(click.Command):
    """Lists its options under their groups' headings."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                sections.setdefault(getattr(parameter, "group", "Options"), []).append(record)
        for title in sorted(sections, key=lambda title: title != "Options"):
            with formatter.section(title):
                formatter.write_dl(sections[title])


def format_default(field: FieldInfo) -> str:
    default = field.default
    if isinstance(default, tuple):
        return ", ".join(default)
    return str(default).lower() if isinstance(default, bool) else "" if default is None else str(default)


def settings(*groups: type[Settings], without: Iterable[str] = ()) -> Callable[[Command], Command]:
    """Give a command a flag for each of these groups' settings, and pass it what was chosen."""
    fields = {name: (group, field) for group in groups for name, field in group.model_fields.items()}
    for name in without:
        del fields[name]

    def decorate(function: Command) -> Command:
        @wraps(function)
        def command(config: dict[str, Any], **arguments: Any) -> None:
            flagged = {name: value for name in fields if (value := arguments.pop(name)) not in (None, ())}
            chosen = Chosen({name: value for name, value in config.items() if name in fields} | flagged)
            for group in groups:
                chosen(group)
            function(chosen, **arguments)

        for name, (group, field) in reversed(fields.items()):
            command = _option(name, group, field)(command)
        about = "A TOML file of settings. Flags and LIVERECALL_* variables override it."
        return click.option(
            "--config", envvar=f"{PREFIX}CONFIG", is_eager=True, callback=_read, metavar="FILE", help=about
        )(command)

    return decorate


def _option(name: str, group: type[Settings], field: FieldInfo) -> Callable[[Any], Any]:
    flag, kind, default = "--" + name.replace("_", "-"), field.annotation, format_default(field)
    details: dict[str, Any] = {"metavar": "|".join(get_args(kind)) if get_origin(kind) is Literal else "VALUE"}
    if kind is bool:
        flag, details = f"{flag}/--no-{flag[2:]}", {"default": None}
    elif get_origin(kind) is tuple:
        details |= {"multiple": True, "type": _Text()}
    about = f"{field.description}  [default: {default}]" if default else field.description
    heading = type("Setting", (_Setting,), {"group": group.__doc__})
    return click.option(flag, name, cls=heading, envvar=PREFIX + name.upper(), help=about, **details)


def _read(ctx: click.Context, _: click.Parameter, path: str | None) -> dict[str, Any]:
    """One file serves all commands: each takes its own keys, and a key that none knows is an error."""
    known = {name for group in GROUPS for name in group.model_fields} | set(_own_options(ctx.find_root().command))
    variables = (name.removeprefix(PREFIX) for name in os.environ if name.startswith(PREFIX))
    _check([name.lower() for name in variables if not _SERVICE_LINK.search(name)], known, f"{PREFIX}* variables")
    if path is None:
        return {}
    try:
        written = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise SettingsError(f"{path} is not a readable TOML file in UTF-8: {error}") from None
    config = {key.lower().replace("-", "_"): value for key, value in written.items()}
    _check(config, known, path)
    own = {name: config[name] for name in _own_options(ctx.command) if name in config}
    ctx.default_map = {
        name: [value] if name == "tower" and isinstance(value, str) else value for name, value in own.items()
    }
    return config


def _own_options(command: click.Command) -> Iterable[str]:
    for inner in getattr(command, "commands", {}).values():
        yield from _own_options(inner)
    yield from (str(p.name) for p in command.params if isinstance(p, click.Option) and not isinstance(p, _Setting))


def _check(names: Iterable[str], known: set[str], where: str) -> None:
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, 1)
            hint = f"did you mean {near[0]}?" if near else "see docs/settings.md"
            raise SettingsError(f"unknown setting {name!r} in {where}: {hint}")


def option(*names: str, **details: Any) -> Callable[[Any], Any]:
    """A command's own option, which can also come from a variable or the TOML file."""
    return click.option(*names, envvar=PREFIX + names[0][2:].upper().replace("-", "_"), **details)
