"""The worker's metrics, counted once a batch, with labels from fixed sets."""

import collections
import math

from msgspec import Struct, msgpack
from prometheus_client import Histogram, Info

from liverecall.engine.engine import Result
from liverecall.engine.recommender import Recommender
from liverecall.events.event import Click
from liverecall.events.history import Outcome
from liverecall.model.item_table import ItemTable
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
        self._events = self.totals("events", "Events by what became of them.", "outcome")
        self._stages = self.totals("stage_seconds", "Wall time by stage of a batch.", "stage")
        self._cache = self.totals("cache", "Lists that took one step (hit) or a rebuild (miss).", "result")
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
        self._recall = gauge(
            "index_recall", "The share of exact search's lists that is found under this worker's rules."
        )
        self._recall.set(math.nan)
        self.refused = counter("refused_versions", "Model versions that could not be loaded.")
        self.fenced = counter("fenced", "Times that a newer owner of a partition stopped this worker's writes.")
        self.expired = counter("expired_records", "Records removed after a window without writes.")
        self.lag = gauge("lag_events", "Clicks that wait in this worker's partitions.")
        self.recovery = gauge("recovery_records", "Changelog records still to restore.")
        self.partitions = gauge("partitions", "Partitions being served.")
        self.state_bytes = gauge("state_bytes", "The size of RocksDB's files and write buffers.")
        for outcome in (*(outcome.value for outcome in Outcome), "rejected", "forwarded"):
            self._events[outcome] = 0
        self._previous: collections.OrderedDict[str, _Shown] = collections.OrderedDict()

    def serving(self, recommender: Recommender) -> None:
        version, recall = recommender.version, recommender.index.plan.recall
        self._version.info({"version": version.name})
        self._published.labels("weights").set(version.weights.info.created)
        self._published.labels("index").set(version.refresh.created)
        self._recall.set(math.nan if recall is None else recall)

    def spent(self, seconds: dict[str, float]) -> None:
        for stage, taken in seconds.items():
            self._stages[stage] += taken

    def count(self, batch: RoutedBatch, result: Result, latency: float) -> None:
        events = self._events
        for outcome in result.applied.outcomes:
            events[outcome._value_] += 1
        events["rejected"] += batch.rejected
        events["forwarded"] += batch.forwarded
        self.spent(result.seconds)
        for user in result.applied.forgotten:
            self._previous.pop(user, None)
        if not result.recalls or not result.recommender:
            return
        encoder = result.recommender.encoder
        self._lists.inc(len(result.recalls))
        self._latency.observe(latency)
        self._cache["hit"] += encoder.hits
        self._cache["miss"] += encoder.misses
        encoder.hits = encoder.misses = 0
        self._count_unknown([event.click for event in result.answered], result.recommender.index.table)
        self._count_hits(result)

    def _count_unknown(self, clicks: list[Click], table: ItemTable) -> None:
        known = table.network.vocabularies.items.rows
        if unknown := [click for click in clicks if click.item not in known]:
            self._unknown.inc(len(unknown))
        if bare := [click for click in clicks if not (click.attributes or table.catalogue[click.item].attributes)]:
            self._bare.inc(len(bare))

    def _count_hits(self, result: Result) -> None:
        """Each pair is scored on the list made at its first click, if that was made and is still remembered."""
        previous, pairs, hits = self._previous, 0, 0
        made = {id(event): recall for event, recall in zip(result.answered, result.recalls)}
        for event, before in result.applied.pairs:
            held = previous.pop(event.user, None)
            if held and before and held.time == before.time and held.item == before.item:
                pairs += 1
                hits += event.click.item in msgpack.decode(held.items)
            if recall := made.get(id(event)):
                items = msgpack.encode(recall.item_ids[:LIVE_DEPTH])
                previous[event.user] = _Shown(event.click.time, event.click.item, items)
        while len(previous) > _REMEMBERED_LISTS:
            previous.popitem(last=False)
        if pairs:
            self._pairs.inc(pairs)
            self._hits.inc(hits)
