"""The `liverecall` command. Heavy libraries are imported inside the commands, so that --help is quick."""

import gc
import logging

import click

from liverecall.cli import live, local, offline, versions
from liverecall.cli.process import exit_now, limit_library_threads
from liverecall.cli.terminal import printable, start_logging
from liverecall.errors import LiverecallError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="liverecall")
def cli() -> None:
    """Recommendations that follow a user click by click. Start with `liverecall demo`."""


for command in (
    *(local.demo, local.broker),
    *(offline.train, offline.replay, offline.evaluate),
    *(live.worker, live.trainer, live.produce, live.subscribe, live.migrate),
    *(versions.models, versions.inspect),
):
    cli.add_command(command)


def main() -> None:
    limit_library_threads()
    start_logging("plain")
    gc.set_threshold(200_000, 20, 100)  # events make many objects and no cycles
    try:
        cli(prog_name="liverecall")
    except SystemExit as stop:
        exit_now(int(stop.code or 0))
    except (LiverecallError, OSError) as error:
        logging.getLogger("liverecall").error("%s", printable(error))
    except Exception:
        logging.getLogger("liverecall").exception("Stopping on an unexpected error")
    exit_now(1)
