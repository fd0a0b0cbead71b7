import re
import shlex
import tomllib
from pathlib import Path

import pytest

from docs.generate import pages
from liverecall.cli.main import cli
from liverecall.cli.options import GROUPS
from liverecall.events.settings import EventSettings
from liverecall.events.wire import EventDecoder
from tests.support import NOW

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text().replace("\\\n", " "), re.DOTALL)


def test_the_generated_pages_are_current():
    assert {path: path.read_text() for path in pages()} == pages(), "run python -m docs.generate"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_have_only_real_flags(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for line in "\n".join(blocks(page, "sh")).splitlines():
        if line.startswith("liverecall "):
            command, words = cli, shlex.split(line, comments=True)[1:]
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            flags = {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
            assert {word.split("=")[0] for word in words if word.startswith("--")} <= flags, line


def test_the_documented_event_and_its_segment_mapping_are_read():
    page = ROOT / "docs" / "events.md"
    assert EventDecoder(EventSettings()).decode(blocks(page, "json")[0].encode(), NOW, 0, 0).click.item == "sku-9"
    mapped = EventDecoder(EventSettings(field=tomllib.loads(blocks(page, "toml")[0])["field"]))
    segment = b'{"anonymousId": "a", "event": "Product Viewed", "properties": {"product_id": 9, "brand": "x"}}'
    click = mapped.decode(segment, NOW, 0, 0).click
    assert (click.item, click.type, click.attributes) == ("9", "product viewed", "brand=x")


def test_the_movielens_example_holds_only_settings():
    known = {name for group in GROUPS for name in group.model_fields}
    assert tomllib.loads((ROOT / "examples" / "movielens.toml").read_text()).keys() <= known
