"""The worker's metrics, counted once a batch, with labels from fixed sets."""

import collections
from collections.abc import Iterable

from msgspec import Struct, msgpack
from prometheus_client import Histogram, Info

from liverecall.engine.engine import Engine, LoadedModel, Result
from liverecall.events.event import Click
from liverecall.events.history import Outcome
from liverecall.monitoring import Monitor
from liverecall.stream.router import RoutedBatch

LIVE_DEPTH = 20
_REMEMBERED_LISTS = 50_000
_LATENCIES = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600)


class _Shown(Struct, gc=False):
    """A click and the top of its list, packed: going through this many lists would stall the garbage collector."""

    time: int
    item: str
    items: bytes


class WorkerMetrics(Monitor):
    def __init__(self) -> None:
        super().__init__(patience=120)
        counter, gauge = self.counter, self.gauge
        self._events = counter("events", "Events by what became of them.", "outcome")
        self._stages = counter("stage_seconds", "Wall time by stage of a batch.", "stage")
        self._cache = counter("cache", "Lists that took one step (hit) or a rebuild (miss).", "result")
        self._lists = counter("lists", "Lists published.")
        self._unknown = counter("unknown_items", "Lists made for a click on an item that the weights do not know.")
        self._bare = counter("missing_attributes", "Lists made for a click on an item without attributes.")
        self._pairs = counter("pairs", "Clicks that followed a list, as replay counts pairs.")
        self._hits = counter("hits", f"Pairs whose item was in that list's first {LIVE_DEPTH}.")
        self._latency = Histogram(
            "liverecall_latency_seconds",
            "From the Kafka time of each batch's oldest click until its lists are acknowledged.",
            buckets=_LATENCIES,
            registry=self.registry,
        )
        self._version = Info("liverecall_model", "The version being served.", registry=self.registry)
        self._published = gauge("model_timestamp_seconds", "When each part of it was published.", "part")
        self.refused = counter("refused_versions", "Model versions that could not be loaded.")
        self.fenced = counter("fenced", "Times that a newer owner of a partition stopped this worker's writes.")
        self.expired = counter("expired_records", "Records removed after a window without writes.")
        self.lag = gauge("lag_events", "Clicks that wait in this worker's partitions.")
        self.recovery = gauge("recovery_records", "Changelog records still to restore.")
        self.partitions = gauge("partitions", "Partitions being served.")
        self.state_bytes = gauge("state_bytes", "The size of RocksDB's files and write buffers.")
        for outcome in (*(outcome.value for outcome in Outcome), "rejected", "forwarded"):
            self._events.labels(outcome)
        self._previous: collections.OrderedDict[str, _Shown] = collections.OrderedDict()

    def serving(self, served: LoadedModel) -> None:
        self._version.info({"version": served.name})
        self._published.labels("weights").set(served.index.weights.info.created)
        self._published.labels("index").set(served.index.created)

    def spent(self, seconds: dict[str, float]) -> None:
        for stage, taken in seconds.items():
            self._stages.labels(stage).inc(taken)

    def count(self, batch: RoutedBatch, result: Result, engine: Engine, latency: float) -> None:
        outcomes = {outcome.value: count for outcome, count in collections.Counter(result.outcomes).items()}
        for outcome, count in (outcomes | {"rejected": batch.rejected, "forwarded": batch.forwarded}).items():
            if count:
                self._events.labels(outcome).inc(count)
        self.spent(result.seconds)
        for user in result.forgotten:
            self._previous.pop(user, None)
        if not result.recalls or not engine.encoder or not engine.served:
            return
        self._lists.inc(len(result.recalls))
        self._latency.observe(latency)
        self._cache.labels("hit").inc(engine.encoder.hits)
        self._cache.labels("miss").inc(engine.encoder.misses)
        engine.encoder.hits = engine.encoder.misses = 0
        self._count_unknown([event.click for event in result.answered], engine.served)
        self._count_hits(result)

    def _count_unknown(self, clicks: Iterable[Click], served: LoadedModel) -> None:
        vocabularies = served.index.weights.network.vocabularies
        rows = [(vocabularies.items.rows.get(click.item, 0), click.attributes) for click in clicks]
        self._unknown.inc(sum([not row for row, _ in rows]))
        self._bare.inc(sum([not (carried or vocabularies.attributes[row]) for row, carried in rows]))

    def _count_hits(self, result: Result) -> None:
        """Each pair is scored on the list made at its first click, if that was made and is still remembered."""
        previous, pairs, hits = self._previous, 0, 0
        made = {id(event): recall for event, recall in zip(result.answered, result.recalls)}
        for event, before in result.applied:
            held = previous.pop(event.user, None)
            if held and before and held.time == before.time and held.item == before.item:
                pairs += 1
                hits += event.click.item in msgpack.decode(held.items)
            if recall := made.get(id(event)):
                items = msgpack.encode(recall.item_ids[:LIVE_DEPTH])
                previous[event.user] = _Shown(event.click.time, event.click.item, items)
        while len(previous) > _REMEMBERED_LISTS:
            previous.popitem(last=False)
        self._pairs.inc(pairs)
        self._hits.inc(hits)
