"""What commands show: notes, progress, tables and log lines."""

import json
import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeRemainingColumn
from rich.table import Table

# Ids come from users, so nothing that is printed is read as markup.
out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def printable(text: object) -> str:
    """Without the control characters by which a user's text could steer the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in str(text))


def note(*lines: str) -> None:
    for line in lines:
        err.print(printable(line))


def table(title: str | None, header: Iterable[str], rows: Iterable[Iterable[object]]) -> Table:
    shown = Table(*header, title=title, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in shown.columns:
        column.overflow = "fold"
    for row in rows:
        shown.add_row(*map(printable, row))
    return shown


@contextmanager
def progress() -> Iterator[Callable[[str, float, float], None]]:
    """A bar for each task, with the time left. Off a terminal, a line for each quarter."""
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    tasks: dict[str, TaskID] = {}
    quarters: dict[str, int] = {}
    with Progress(*columns, console=err, disable=not err.is_terminal, refresh_per_second=2) as bars:

        def report(task: str, done: float, total: float) -> None:
            if task not in tasks:
                tasks[task] = bars.add_task(task)
            bars.update(tasks[task], completed=done, total=total)
            if not err.is_terminal and (quarter := int(4 * done / max(total, 1))) > quarters.get(task, 0):
                quarters[task], left = quarter, bars.tasks[tasks[task]].time_remaining
                note(f"{task}: {25 * quarter}%" + (f", about {left:.0f} s left" if left else ""))

        yield report


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": record.created,
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        return json.dumps(line | ({"error": self.formatException(record.exc_info)} if record.exc_info else {}))


def start_logging(style: str) -> None:
    """The Kafka clients' own logs are off: they are chatty, and their errors reach this program as exceptions."""
    handler = logging.StreamHandler(sys.stderr)
    layout = "liverecall: %(message)s" if style == "plain" else "%(asctime)s %(levelname)s %(message)s"
    handler.setFormatter(_Json() if style == "json" else logging.Formatter(layout))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("liverecall").setLevel(logging.INFO)
    for client in ("kafka", "aiokafka", "asyncio", "liverecall.stream.faust_app"):
        logging.getLogger(client).setLevel(logging.CRITICAL)
