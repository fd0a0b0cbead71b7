"""The one port that a process opens, when asked to: /metrics, /live and /ready."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from wsgiref.simple_server import WSGIRequestHandler, make_server
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, make_wsgi_app
from prometheus_client.core import CounterMetricFamily
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from liverecall.errors import SettingsError
from liverecall.settings import MonitoringSettings


class _Totals(Collector):
    def __init__(self, name: str, about: str, label: str) -> None:
        self.by_label, self._family = (
            defaultdict[str, float](float),
            partial(CounterMetricFamily, name, about, labels=[label]),
        )

    def collect(self) -> Iterable[CounterMetricFamily]:
        family = self._family()
        for key, total in self.by_label.copy().items():
            family.add_metric([key], total)
        return [family]


class Monitor:
    """Alive while its loop keeps coming round, and ready once the loop says so."""

    def __init__(self, patience: float) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.ready = False
        self._patience, self._last_heartbeat = patience, time.monotonic()

    def counter(self, name: str, about: str, *labels: str) -> Counter:
        return Counter(f"liverecall_{name}", about, labels, registry=self.registry)

    def totals(self, name: str, about: str, label: str) -> defaultdict[str, float]:
        """A counter by label that one thread adds to, without the lock that a Counter takes for each addition."""
        self.registry.register(totals := _Totals(f"liverecall_{name}", about, label))
        return totals.by_label

    def gauge(self, name: str, about: str, *labels: str) -> Gauge:
        return Gauge(f"liverecall_{name}", about, labels, registry=self.registry)

    def heartbeat(self) -> None:
        self._last_heartbeat = time.monotonic()

    @property
    def alive(self) -> bool:
        return time.monotonic() - self._last_heartbeat < self._patience

    def serve(self, settings: MonitoringSettings) -> None:
        if settings.metrics_port is None:
            return
        metrics = make_wsgi_app(self.registry)

        def answer(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
            if request["PATH_INFO"] == "/metrics":
                return list(metrics(request, respond))
            good = {"/live": self.alive, "/ready": self.alive and self.ready}.get(request["PATH_INFO"])
            status = "404 Not Found" if good is None else "200 OK" if good else "503 Service Unavailable"
            respond(status, [("Content-Type", "text/plain")])
            return [status.encode()]

        try:
            server = make_server(settings.metrics_host, settings.metrics_port, answer, ThreadingWSGIServer, _Silent)
        except OSError as error:
            raise SettingsError(f"metrics_port {settings.metrics_port} cannot be opened: {error.strerror}") from None
        threading.Thread(target=server.serve_forever, name="metrics", daemon=True).start()


class _Silent(WSGIRequestHandler):
    def log_message(self, format: str, *args: object) -> None:
        """Probes are not news."""
