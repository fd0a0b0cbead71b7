"""The commands and examples, run as a user would."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

from liverecall.cli.broker import free_port
from liverecall.cli.terminal import printable
from tests.harness.deployment import wait_for
from tests.support import command, succeeds
from tests.test_docs import ROOT, blocks


def test_the_readmes_commands_go_from_a_csv_to_a_report_and_to_live_lists(files, tmp_path):
    """Only the port differs from the README. Commands that do not end by themselves are stopped afterwards."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    port = str(free_port())
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    options = {"cwd": tmp_path, "env": os.environ | {"PATH": path, "LIVERECALL_BROKER": f"127.0.0.1:{port}"}}
    lines = "".join(blocks(ROOT / "README.md", "sh")[1:]).replace("9092", port).splitlines()
    with ExitStack() as stack:
        readers = []
        for words in (shlex.split(line, comments=True) for line in lines):
            if words[-1] == "&" or "subscribe" in " ".join(words):
                process = stack.enter_context(
                    subprocess.Popen([w for w in words if w != "&"], stdout=subprocess.PIPE, **options)
                )
                stack.callback(process.terminate)
                readers += [process.stdout] * (words[-1] != "&")
            else:
                subprocess.run(words, check=True, **options)
        assert len(readers) == 2
        for reader in readers:
            assert any(b"u42" in line for line in reader)
    assert (tmp_path / "report" / "report.html").exists()


@pytest.mark.parametrize("name", ["replay", "evaluate"])
def test_evaluation_needs_only_a_log_and_a_folder(name, files, tmp_path):
    assert "HR@20" in succeeds(name, *files, "--out", tmp_path / "out", "--tower=hybrid,sdm", "--epochs=1")
    figures = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert all(0 < figures[tower]["ndcg@100"] < figures[tower]["hr@100"] for tower in ("hybrid", "sdm", "popularity"))
    assert "<svg" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("has_java", [True, False])
def test_the_demo_turns_the_list_shows_a_new_item_and_leaves_no_process(has_java, tmp_path):
    shown = succeeds("demo", env=os.environ | {"TMPDIR": str(tmp_path)} | ({} if has_java else {"PATH": ""}))
    assert ("Apache Kafka" if has_java else "Java is not installed") in shown
    steps = shown.split("The shopper clicks")
    assert "generated" in steps[0]
    assert steps[3].count("running") > 5 > steps[3].count("coffee")
    assert steps[6].count("coffee") > 5
    assert "The trainer has published it" in steps[6]
    wait_for(lambda: not any(str(tmp_path) in str(p.info["cmdline"]) for p in psutil.process_iter(["cmdline"])), 5)
    assert not list(tmp_path.glob("liverecall*"))


def test_an_expected_failure_is_one_line(tmp_path):
    result = command("train", tmp_path / "absent.csv", "--models", tmp_path)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert "no such file" in result.stderr


def test_ids_cannot_steer_the_terminal():
    assert printable("é\x1b[2J") == "é\\x1b[2J"


def test_every_thread_keeps_to_the_cores_that_were_asked_for():
    script = """
from concurrent.futures import ThreadPoolExecutor
from liverecall.cli.process import configure_threads
configure_threads(1)
import faiss, torch
print(ThreadPoolExecutor().submit(lambda: (faiss.omp_get_max_threads(), torch.get_num_threads())).result())
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": "8"})
        == b"(1, 1)\n"
    )


def test_listing_and_pinning_models_loads_no_torch(store):
    for action in (["list"], ["rollback", "w000001"], ["release"]):
        line = [sys.executable, "-X", "importtime", "-m", "liverecall", "models", *action, f"--models={store.folder}"]
        imports = subprocess.run(line, check=True, capture_output=True, text=True).stderr
        assert " liverecall.model.store.folder" in imports
        assert " torch" not in imports
