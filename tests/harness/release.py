"""The first release, from git's history."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

RELEASE = "6502932"


def unpack(source: Path) -> dict[str, str]:
    """Returns the environment in which `liverecall` is that release."""
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=Path(__file__).parents[2], check=True, stdout=subprocess.PIPE
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(source, filter="data")
    package = (source / "package").rename(source / "liverecall")
    for folder in ("events", "model", "stream", "trainer", "replay", "cli"):
        (source / folder).rename(package / folder)
    return os.environ | {"PYTHONPATH": str(source)}


def become(environment: dict[str, str]) -> None:
    """In a service's process, before its command starts."""
    os.execve(sys.executable, [sys.executable, "-m", "liverecall", *sys.argv[1:]], environment)
