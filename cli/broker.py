"""A real single-node Apache Kafka on loopback, for trials and tests."""

import base64
import shutil
import socket
import subprocess
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock
from platformdirs import user_cache_path

from liverecall.errors import BrokerError

KAFKA = "4.1.2"
HOST = "127.0.0.1"
_COPY = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_JAVA = ("-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def jars() -> Path:
    """The folder of Kafka's jars, which Maven fetches into the user's cache the first time."""
    if not shutil.which("java"):
        raise BrokerError("Java is not installed, and Kafka needs version 17 or later")
    cache = user_cache_path("liverecall", ensure_exists=True)
    folder, draft = cache / f"kafka-{KAFKA}", cache / "draft"
    with FileLock(cache / "lock"):
        if not folder.exists():
            if not (maven := shutil.which("mvn")):
                raise BrokerError("Maven is not installed, and is needed once to fetch Kafka")
            shutil.rmtree(draft, ignore_errors=True)
            pom = shutil.copy(Path(__file__).with_name("kafka.xml"), cache / "pom.xml")
            command = [maven, "-B", "-f", str(pom), _COPY, f"-Dkafka.version={KAFKA}", f"-DoutputDirectory={draft}"]
            with (cache / "maven.log").open("wb") as log:
                if subprocess.run(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL).returncode:
                    raise BrokerError(f"Maven could not fetch Kafka {KAFKA}: see {log.name}")
            draft.rename(folder)
    return folder


class Broker:
    """Runs inside a `with` block. Its data stay in `folder`, so it can be started there again."""

    def __init__(self, folder: Path, port: int | None = None, properties: dict[str, str] | None = None) -> None:
        self._folder, self.port, self._properties = folder.resolve(), port or free_port(), properties or {}
        self.address = f"{HOST}:{self.port}"
        self.process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        java = ["java", *_JAVA, "-cp", str(jars() / "*")]
        if self._answers():
            raise BrokerError(f"port {self.port} is in use: pass another --port")
        config, log_path = self._configure(), self._folder / "kafka.log"
        with log_path.open("ab") as log:
            if not (self._folder / "data" / "meta.properties").exists():
                cluster = base64.b64encode(uuid.uuid4().bytes, b"Az").decode().rstrip("=")
                formatting = [*java, "kafka.tools.StorageTool", "format", "-t", cluster, "-c", str(config)]
                if subprocess.run(formatting, stdout=log, stderr=log).returncode:
                    raise BrokerError(f"Kafka, which needs Java 17 or later, could not start: see {log_path}")
            self.process = subprocess.Popen([*java, "kafka.Kafka", str(config)], stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise BrokerError(f"Kafka did not start: see {log_path}")
            time.sleep(0.1)

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(20)
            self.process.kill()
            self.process.wait()

    def _answers(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def _configure(self) -> Path:
        controller, extra = f"{HOST}:{free_port()}", self._properties.get("listeners")
        listeners = ",".join(filter(None, (f"PLAINTEXT://{self.address}", extra)))
        properties = {
            "process.roles": "broker,controller",
            "node.id": "1",
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "advertised.listeners": listeners,
            "log.dirs": (self._folder / "data").as_posix(),
            "num.partitions": "8",
            "offsets.topic.replication.factor": "1",
            "offsets.topic.num.partitions": "2",
            "transaction.state.log.replication.factor": "1",
            "transaction.state.log.min.isr": "1",
            "transaction.state.log.num.partitions": "2",
            "group.initial.rebalance.delay.ms": "0",
            "group.min.session.timeout.ms": "1000",
            "log.cleaner.dedupe.buffer.size": str(32 << 20),
            **self._properties,
            "listeners": f"{listeners},CONTROLLER://{controller}",
        }
        self._folder.mkdir(parents=True, exist_ok=True)
        text = "".join(f"{key}={value}\n" for key, value in properties.items())
        escaped = "".join(char if char.isascii() else f"\\u{ord(char):04x}" for char in text)  # Java reads Latin-1
        (config := self._folder / "server.properties").write_text(escaped)
        return config
