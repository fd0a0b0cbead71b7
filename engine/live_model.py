"""The catalogue, and the recommender of the newest version, kept up to date while lists are being made."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from liverecall.engine.recommender import Recommender
from liverecall.engine.session_cache import Request
from liverecall.engine.session_encoder import SessionEncoder
from liverecall.events.event import Click
from liverecall.events.history import HistoryPolicy
from liverecall.model.catalogue import Catalogue, CatalogueChanges
from liverecall.model.features import UserSequence
from liverecall.model.item_filter import ItemFilter
from liverecall.model.item_table import ItemTable
from liverecall.model.search.blend import Blend
from liverecall.model.search.calibration import calibrate, suits
from liverecall.model.search.counts import counts_from
from liverecall.model.search.index import Index, SearchPlan
from liverecall.model.search.sources import CountSources
from liverecall.model.settings import ListSettings
from liverecall.model.version import Version, Weights


class ServingStep(NamedTuple):
    versions: list[Version]  # that come into service
    requests: list[Request]  # that are made after that


class LiveModel:
    """One thread may change it while others use `recommender` under `lock`. Slow work is done outside the lock."""

    def __init__(
        self, policy: HistoryPolicy, lists: ListSettings, cache_mb: int, catalogue: Catalogue | None = None
    ) -> None:
        self.catalogue, self.lock = catalogue or Catalogue(), threading.Lock()
        self.recommender: Recommender | None = None
        self._policy, self._lists, self._cache_bytes = policy, lists, cache_mb << 20

    def merge(self, changes: Iterable[CatalogueChanges]) -> list[str]:
        """Take facts of items, which hold from the next list on. Returns the items that changed."""
        changed: list[str] = []
        for chunk in changes:
            with self.lock:
                changed += (items := self.catalogue.merge(chunk))
                if items and self.recommender:
                    self.recommender.index.update(self.recommender.index.table.update(items))
        return changed

    def load(self, version: Version) -> list[str]:
        """Serve this version from the next list on. Only new weights empty the cache. Returns as `merge` does."""
        changed, old, weights = self.merge(version.catalogue), self.recommender, version.weights
        if old and not any(update.whole for update in version.counts):
            counts, updates = old.sources.counts, version.counts
        else:
            counts, updates = counts_from(version.counts), []
        if same_weights := old if old and old.version.weights is weights else None:
            sources, plan, encoder = same_weights.sources, same_weights.index.plan, same_weights.encoder
            sources = sources if sources.counts is counts else CountSources(sources.table, counts)
        else:
            sources = CountSources(ItemTable(weights.network, self.catalogue, ItemFilter(self._lists)), counts)
            plan, encoder = weights.info.plan, self._encoder(weights)
            if sources.table.filter.has_rules:  # the trainer's plan was tried without them
                plan = calibrate(_index(sources, version, SearchPlan()), weights.queries)
        for update in updates:
            sources.table.add(update.names)  # a large import takes a while
        if not old:
            self._prepare_first(version, sources, encoder, plan)
        with self.lock:
            for update in updates:
                sources.apply(update)
            if not same_weights:
                encoder.load(sources.table)
            index = _index(sources, version, plan)
            self.recommender = Recommender(version, index, sources, encoder, self._policy, self._lists)
        self.recalibrate()
        return changed

    def in_turn(self, steps: Sequence[ServingStep]) -> Iterator[Recommender | None]:
        """Load each step's versions, and yield what is to answer its requests.

        On a quiet log a refresh answers a click or two, and the tower costs much the same for one as for fifty. So it
        is run for all steps that have the same weights at once.
        """
        for place, (versions, requests) in enumerate(steps):
            if versions:
                catalogue = [changes for version in versions for changes in version.catalogue]
                counts = [update for version in versions for update in version.counts]
                self.load(replace(versions[-1], catalogue=catalogue, counts=counts))
            if (current := self.recommender) and requests and requests[0].interests is None:
                ahead = list(requests)
                for later in steps[place + 1 :]:
                    if any(version.weights is not current.version.weights for version in later.versions):
                        break
                    ahead += later.requests
                current.precompute(ahead)
            yield current

    def recalibrate(self) -> None:
        """Search anew as far as needed, if stock or rules have left quite other items than before."""
        if (current := self.recommender) and not suits(current.index.plan, current.index):
            calibrate(index := _index(current.sources, current.version, SearchPlan()), current.version.weights.queries)
            self.recommender = replace(current, index=index)

    def _prepare_first(
        self, version: Version, sources: CountSources, encoder: SessionEncoder, plan: SearchPlan
    ) -> None:
        """Warn of rules that match nothing, and make a list, since no click should wait for the search to compile."""
        table, items = sources.table, self.catalogue.items
        table.filter.warn_of_unmatched([*table.names, *items], items.values())
        encoder.load(table)
        blended = replace(version, weights=replace(version.weights, blend=Blend.prior()))
        index = _index(sources, version, plan._replace(margin=1e9))
        trial = Recommender(blended, index, sources, encoder, self._policy, self._lists)
        trial.recommend([Request("", UserSequence([], [Click(0, "")]), 0, 0)])

    def _encoder(self, weights: Weights) -> SessionEncoder:
        """Compiling a tower is slow, so one of the same shape is used again."""
        if self.recommender and self.recommender.encoder.settings == weights.network.settings:
            return self.recommender.encoder
        return SessionEncoder(weights.network, self._policy.session_max, self._cache_bytes)


def _index(sources: CountSources, version: Version, plan: SearchPlan) -> Index:
    return Index(
        sources.table, version.weights.faiss_index, sources.log_popularity(), version.refresh.described_share, plan
    )
