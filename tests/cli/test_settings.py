from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from liverecall.cli.options import option, settings
from liverecall.errors import SettingsError
from liverecall.events.settings import HistorySettings, LogSettings
from liverecall.model.settings import ListSettings


def run(*arguments, toml=None, **variables):
    taken = {}

    @click.command()
    @option("--models")
    @settings(ListSettings, HistorySettings, LogSettings)
    def probe(chosen, models):
        for group in (ListSettings, HistorySettings, LogSettings):
            taken.update(chosen(group).model_dump(), models=models)

    with (runner := CliRunner()).isolated_filesystem() as folder:
        (Path(folder) / "a.toml").write_text(toml or "")
        result = runner.invoke(probe, [*arguments, "--config=a.toml"], env=variables, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return taken


def test_flags_outrank_variables_which_outrank_the_file():
    toml = 'top_n = 1\nsession_max = 1\nwindow = "1h"\nmodels = "m"\ninterests = 2\nanonymous = false'
    taken = run("--top-n=3", toml=toml, LIVERECALL_TOP_N="2", LIVERECALL_SESSION_MAX="2")
    assert [taken[name] for name in ("top_n", "session_max", "window", "models", "anonymous")] == [
        3,
        2,
        3_600_000,
        "m",
        False,
    ]


def test_lists_and_pairs_can_be_written_every_way():
    meant = (("brand", "New Balance"), ("brand", "b"))
    assert run("--deny=brand=New Balance", "--deny=brand=b")["deny"] == meant
    assert run(LIVERECALL_DENY="brand=New Balance,brand=b")["deny"] == meant
    assert run(toml='[deny]\nbrand = ["New Balance", "b"]')["deny"] == meant


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"toml": "topn = 5"}, "did you mean top_n"),
        ({"LIVERECALL_TOPN": "5"}, "did you mean top_n"),
        ({"toml": "window = 7"}, "window: write a positive duration with its unit"),
        ({"toml": "top_n = 0"}, "top_n: .* greater than"),
        ({"toml": 'cap = "brand"'}, "brand=5"),
        ({"toml": "top_n: 5"}, "TOML.*line 1"),
    ],
)
def test_a_wrong_setting_is_named(given, message):
    with pytest.raises(SettingsError, match=message):
        run(**given)


def test_kubernetes_service_variables_are_not_taken_for_settings():
    assert run(LIVERECALL_WORKER_SERVICE_HOST="x", LIVERECALL_WORKER_PORT_9100_TCP="x")["top_n"] == 50
