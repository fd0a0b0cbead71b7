"""Clicks as numbers. Serving, training and `inspect` all come through here."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, count

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from liverecall.events.attributes import Attributes, overlay
from liverecall.events.event import Click
from liverecall.events.history import History, HistoryPolicy
from liverecall.model.catalogue import Catalogue
from liverecall.model.vocabulary import ITEM, TYPE, USER, Ints, Vocabularies, padded_tokens

Key = str | tuple[str, Attributes, str]  # an item, with the attributes and type that its click carried


class UserSequence(Struct, array_like=True):
    """What a tower reads: a session, or the rest of one, and the clicks before it."""

    long: list[Click]
    session: list[Click]
    profile: Attributes = ""  # the stored profile, which each click's own overrides
    resumed: bool = False  # the session only began because the one before was full

    @staticmethod
    def of(history: History, policy: HistoryPolicy, profile: Attributes) -> "UserSequence":
        clicks, start = history.clicks, history.start
        return UserSequence(clicks[:start], clicks[start:], profile, policy.resumed(history))


@dataclass
class Ragged:
    """Lists of different lengths, end to end."""

    values: NDArray[np.int32]
    lengths: Ints

    def __post_init__(self) -> None:
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.values = np.append(self.values, np.int32(0))  # what padding reads

    def padded(self, lists: Ints) -> Ints:
        """[len(lists), the longest], with 0 past each list's end."""
        lengths = self.lengths[lists]
        places = np.arange(lengths.max(initial=1))
        inside = places < lengths[:, None]
        return self.values[np.where(inside, self.starts[lists, None] + places, -1)].astype(np.int64)


@dataclass
class Features:
    """Sequences as indices into two small tables: of distinct clicks, and of distinct profiles."""

    rows: Ints  # [clicks] item rows; entry 0 is padding
    tokens: NDArray[np.int32]  # [clicks, tokens]
    profiles: NDArray[np.int32]  # [profiles, tokens]
    long: Ragged  # into rows and tokens, newest first
    session: Ragged  # into rows and tokens, oldest first
    context: Ragged  # into profiles, one for each click of the session
    resumed: NDArray[np.bool_]


class FeatureExtractor:
    """`item_tokens`, by default the vocabularies' own, must be kept up with the catalogue."""

    def __init__(
        self, vocabularies: Vocabularies, catalogue: Catalogue, item_tokens: NDArray[np.int32] | None = None
    ) -> None:
        self._items, self._catalogue = vocabularies.items, catalogue
        self.item_tokens = vocabularies.item_tokens if item_tokens is None else item_tokens
        self._tokens = lru_cache(maxsize=50_000)(partial(_tokens, vocabularies))

    def extract(self, sequences: Sequence[UserSequence], extra: Sequence[Key] = ()) -> tuple[Features, list[Key]]:
        """The features, and the distinct clicks, which begin with padding and then `extra`."""
        index: dict[Key, int] = defaultdict(count(len(extra) + 1).__next__, zip(("", *extra), count()))
        profiles: dict[tuple[str, str], int] = defaultdict(count(1).__next__, {("", ""): 0})

        def indices(lists: list[list[Click]]) -> Ragged:
            found = map(index.__getitem__, keys_of(chain.from_iterable(lists)))
            return Ragged(np.fromiter(found, np.int32), np.fromiter(map(len, lists), np.int64))

        long = indices([sequence.long[::-1] for sequence in sequences])
        session = indices([sequence.session for sequence in sequences])
        context = [profiles[sequence.profile, click.profile] for sequence in sequences for click in sequence.session]
        keys = list(index)
        features = Features(
            *self.look_up(keys),
            _trimmed(self.profile_tokens(profiles)),
            long,
            session,
            Ragged(np.array(context, np.int32), session.lengths),
            np.array([sequence.resumed for sequence in sequences]),
        )
        return features, keys

    def profile_tokens(self, profiles: Iterable[tuple[Attributes, Attributes]]) -> NDArray[np.int32]:
        """Of stored profiles, each with the one that a click carried."""
        return np.array([self._tokens(USER, overlay(stored, carried), "") for stored, carried in profiles])

    def look_up(self, keys: Sequence[Key]) -> tuple[Ints, NDArray[np.int32]]:
        """Each click's item row and tokens. An item that the weights do not know still has its attributes."""
        rows = self._items.find(map(item_of, keys))
        tokens, attributes = self.item_tokens[rows], self._catalogue.attributes_at_click
        for place, (key, row) in enumerate(zip(keys, rows.tolist())):
            if isinstance(key, tuple):
                tokens[place] = self._tokens(ITEM, attributes(key[0], key[1]), key[2])
            elif key and not row:
                tokens[place] = self._tokens(ITEM, attributes(key, ""), "")
        return rows, _trimmed(tokens)


def _tokens(vocabularies: Vocabularies, kind: str, attributes: Attributes, event_type: str) -> NDArray[np.int32]:
    found = vocabularies.find_tokens(TYPE, event_type) + vocabularies.find_tokens(kind, attributes)
    return np.array(padded_tokens(found), np.int32)


def keys_of(clicks: Iterable[Click]) -> list[Key]:
    return [(one.item, one.attributes, one.type) if one.attributes or one.type else one.item for one in clicks]


def item_of(key: Key) -> str:
    return key if isinstance(key, str) else key[0]


def _trimmed(tokens: NDArray[np.int32]) -> NDArray[np.int32]:
    return np.ascontiguousarray(tokens[:, : np.count_nonzero(tokens.any(axis=0))])
