"""Check deploy/ without a container engine. Needs prometheus, promtool and docker-compose on the PATH.

The Kubernetes manifests' own arguments and variables run against a local broker, a real Prometheus scrapes the two
processes, and every dashboard and alert query must get an answer.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlencode

import yaml

from liverecall.cli.broker import Broker, free_port
from liverecall.cli.shop import Shop
from liverecall.events.times import now_ms
from tests.harness.deployment import Deployment, fetch, wait_for

DEPLOY = Path(__file__).parents[1] / "deploy"


def start(stack: ExitStack, command: list[str], variables: dict[str, str]) -> None:
    process = stack.enter_context(subprocess.Popen(command, env=os.environ | variables))
    stack.callback(process.terminate)


def run_manifests(stack: ExitStack, broker: str, folder: Path) -> list[int]:
    """Only addresses, ports, mount points and the trainer's periods differ from the manifests."""
    documents = list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))
    variables = next(document["data"] for document in documents if document["kind"] == "ConfigMap")
    variables |= {"LIVERECALL_BROKER": broker, "LIVERECALL_METRICS_HOST": "127.0.0.1"}
    variables |= {"LIVERECALL_REFRESH_INDEX_EVERY": "1s", "LIVERECALL_RETRAIN_EVERY": "3s"}
    ports = []
    for document in documents:
        for container in document.get("spec", {}).get("template", {}).get("spec", {}).get("containers", ()):
            mounts = {mount["mountPath"]: f"{folder}{mount['mountPath']}" for mount in container["volumeMounts"]}
            ports.append(port := free_port())
            local = {name: mounts.get(value, value) for name, value in variables.items()}
            arguments = [mounts.get(argument, argument) for argument in container["args"]]
            start(
                stack, [sys.executable, "-m", "liverecall", *arguments], local | {"LIVERECALL_METRICS_PORT": str(port)}
            )
            wait_for(lambda: fetch(port, container["livenessProbe"]["httpGet"]["path"]))  # noqa: B023
    return ports


def queries() -> list[str]:
    """An alert's thresholds are taken off, so that it answers while all is well."""
    panels = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())["panels"]
    rules = yaml.safe_load((DEPLOY / "alerts.yaml").read_text())["groups"][0]["rules"]
    alerts = [re.sub(r" (>|<|==) [\d.]+", "", rule["expr"]) for rule in rules]
    return alerts + [target["expr"] for panel in panels for target in panel["targets"]]


def main() -> None:
    subprocess.run(["docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--quiet"], check=True)
    subprocess.run(["promtool", "check", "config", DEPLOY / "prometheus.yaml"], check=True)
    subprocess.run(["promtool", "test", "rules", DEPLOY / "alerts.test.yaml"], check=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        broker = stack.enter_context(Broker(folder / "kafka"))
        ports, prometheus = run_manifests(stack, broker.address, folder), free_port()
        job = {"job_name": "liverecall", "static_configs": [{"targets": [f"127.0.0.1:{port}" for port in ports]}]}
        (config := folder / "prometheus.yaml").write_text(
            yaml.safe_dump({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
        )
        flags = [f"--config.file={config}", f"--storage.tsdb.path={folder / 'tsdb'}", "--log.level=error"]
        start(stack, ["prometheus", *flags, f"--web.listen-address=127.0.0.1:{prometheus}"], {})
        deployment = Deployment(broker.address, folder, clicks_topic="clicks")
        events, unanswered = Shop().events(5000, now_ms(), days=0.1), set(queries())

        def all_answered() -> bool:
            deployment.send(events[:200])
            del events[:200]
            for query in sorted(unanswered):
                answer = json.loads(fetch(prometheus, f"/api/v1/query?{urlencode({'query': query})}") or "{}")
                if any(sample["value"][1] != "NaN" for sample in answer.get("data", {}).get("result", ())):
                    unanswered.remove(query)
            return not unanswered and all(fetch(port, "/ready") for port in ports)

        with suppress(TimeoutError):
            wait_for(all_answered, 120, pause=0.5)
    print(f"{len(queries()) - len(unanswered)} of {len(queries())} queries answered", *unanswered, sep="\n")
    raise SystemExit(bool(unanswered))


if __name__ == "__main__":
    main()
