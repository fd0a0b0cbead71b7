"""The catalogue and counts of a store of format 1, from its weights, its refresh and its checkpoint."""

from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct

from liverecall.errors import ModelStoreError
from liverecall.events.attributes import Attributes, names_in, without
from liverecall.events.history import History
from liverecall.events.item_update import ItemUpdate
from liverecall.model.catalogue import (
    CONFIRMING_USERS,
    OLD_STORE,
    CatalogueChanges,
    ClickFacts,
    Statement,
    stated,
)
from liverecall.model.search.counts import CountsUpdate, counts_of
from liverecall.model.store.files import read_folder, reading
from liverecall.model.store.serialisation import read_names
from liverecall.model.version import Weights

_SAMPLED_HISTORIES = 5000


class _Checkpoint(Struct):
    records: dict[bytes, tuple[int, bytes]] = {}
    awaited: dict[str, Attributes] = {}  # described items that had no row
    listed: set[str] = set()  # some of the described items that had one


class _Refresh(Struct):
    items: list[str] = []  # those most in demand
    log_popularity: list[float] = []
    changed: dict[str, Attributes] = {}  # items that were new, or had other attributes than in the weights


def counts_of_format_1(weights: Weights, refresh: Path) -> list[CountsUpdate]:
    """Format 1 has popularity, and no neighbours."""
    told, known = _refresh(refresh), weights.log_popularity
    least = min(told.log_popularity, default=0.0)  # an item outside the refresh is less popular than all inside it
    popularity = dict.fromkeys(["", *told.changed], known.min(initial=least, where=np.isfinite(known)))
    popularity |= zip(weights.network.vocabularies.items.names, known.clip(max=least))
    popularity |= zip(told.items, told.log_popularity)
    shares = np.exp(np.array(list(popularity.values()), np.float64))
    return [counts_of(list(popularity), shares, weights.info.trained_until).take()]


def catalogue_of_format_1(weights: Path, refresh: Path, checkpoints: Path) -> list[CatalogueChanges]:
    """Format 1 did not say who a fact came from. Each is taken for the owner's, unless most clicks carry its name."""
    with reading(weights):
        names, checkpoint = read_names(read_folder(weights)[0]), _Checkpoint()
    attributes = dict(zip(names["items"], names["attributes"]))
    for folder in sorted(checkpoints.glob("[0-9]*"))[-1:]:
        with suppress(ModelStoreError), reading(folder):
            contents = read_folder(folder)[0]
            checkpoint = msgspec.msgpack.decode(contents["facts.msgpack"], type=_Checkpoint)
            names = read_names(contents)
    attributes |= checkpoint.awaited | dict(zip(names["items"], names["attributes"]))
    with suppress(ModelStoreError):
        attributes |= _refresh(refresh).changed
    unavailable, from_clicks = set(names["unavailable"]), _carried_names(checkpoint)

    updates, clicked = {}, CatalogueChanges()
    for item in filter(None, attributes.keys() | unavailable):
        known, described = attributes.get(item, ""), item in checkpoint.listed or item in checkpoint.awaited
        owned = known if described else without(known, from_clicks)
        if described or owned or item in unavailable:
            updates[item] = ItemUpdate(owned, available=False if item in unavailable else None)
        if owned != known or item not in updates:
            clicked.clicked[item] = ClickFacts(known, tuple(range(CONFIRMING_USERS)))
    # At time 0, so that whatever the owner says elsewhere wins.
    number = int(weights.name[1:])
    return [*stated((item, Statement(0, OLD_STORE, number, update)) for item, update in updates.items()), clicked]


def _refresh(folder: Path) -> _Refresh:
    with reading(folder):
        return msgspec.json.decode(read_folder(folder)[0]["refresh.json"], type=_Refresh)


def _carried_names(checkpoint: _Checkpoint) -> set[str]:
    records = islice(checkpoint.records.values(), _SAMPLED_HISTORIES)
    clicks = [click for _, record in records for click in History.decode(record).clicks]
    counts = Counter(name for click in clicks for name in names_in(click.attributes))
    return {name for name, count in counts.items() if count > len(clicks) / 2}
