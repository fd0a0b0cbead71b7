"""The catalogue, and the recommender of the newest version, kept up to date while lists are being made."""

import threading
from collections.abc import Iterable

from liverecall.engine.recommender import Recommender
from liverecall.engine.session_encoder import SessionEncoder
from liverecall.events.history import HistoryPolicy
from liverecall.model.catalogue import Catalogue, CatalogueChanges
from liverecall.model.item_filter import ItemFilter
from liverecall.model.item_table import ItemTable
from liverecall.model.search.calibration import calibrate, suits
from liverecall.model.search.index import Index, SearchPlan
from liverecall.model.settings import ListSettings
from liverecall.model.version import Version


class LiveModel:
    """One thread may change it while others use `recommender` under `lock`. Slow work is done outside the lock."""

    def __init__(self, policy: HistoryPolicy, lists: ListSettings, cache_mb: int) -> None:
        self.catalogue, self.lock = Catalogue(), threading.Lock()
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
        changed = self.merge(version.catalogue)
        self._switch(version)
        return changed

    def recalibrate(self) -> None:
        """Search anew as far as needed, if stock or rules have left quite other items than before."""
        if (current := self.recommender) and not suits(current.index.plan, current.index):
            self._switch(current.version)

    def _switch(self, version: Version) -> None:
        old, weights, info = self.recommender, version.weights, version.weights.info
        if old and old.version.weights is weights:
            table, plan = old.index.table, old.index.plan
        else:
            table = ItemTable(weights.network, self.catalogue, ItemFilter(self._lists))
            # The trainer's plan was tried without this deployment's rules.
            plan = SearchPlan(info.margin, info.probes, info.index_recall, info.eligible)
            plan = SearchPlan() if table.filter.has_rules else plan
        index = Index(table, weights, version.refresh, plan)
        if not suits(plan, index):
            calibrate(index, weights.queries)
        if old and old.encoder.settings == weights.network.settings:
            encoder = old.encoder
        else:
            encoder = SessionEncoder(weights.network, self._policy.session_max, self._cache_bytes)
        if not old:
            table.filter.warn_of_unmatched([*table.names, *self.catalogue.items], self.catalogue.items.values())
        with self.lock:
            if not old or old.index.table is not table:
                encoder.load(table)
            self.recommender = Recommender(version, index, encoder, self._policy, self._lists.top_n)
