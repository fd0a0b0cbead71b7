"""Ranks into figures and plain words: what metrics.json, the terminal and the report all show."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from liverecall.events.attributes import Attributes, unpack
from liverecall.model.ranking import METRICS, Estimate, estimate, gains, ranks_of
from liverecall.model.search.blend import Source
from liverecall.model.vocabulary import MAX_TOKENS, Floats, Ints

HEADLINE = ("hr@20", "ndcg@20")
ALONE = "-alone"  # after a tower's name: its lists without the blend
SHOWN = 20  # the depth at which coverage and diversity are measured
_SAMPLE = 16  # every so many lists are looked at for their variety

Slices = dict[str, NDArray[np.bool_]]


def _kinds(attributes: list[Attributes]) -> NDArray[np.int32]:
    """[items, the first attributes]: a number for each item's values, and 0 where it has none."""
    distinct = {packed: place for place, packed in enumerate(dict.fromkeys(attributes))}
    held = [unpack(packed) for packed in distinct]
    names = list(dict.fromkeys(name for values in held for name in values))[:MAX_TOKENS]
    numbers: dict[tuple[str, ...], int] = {(): 0}
    table = [[numbers.setdefault(tuple(values.get(name, ())), len(numbers)) for name in names] for values in held]
    return np.array(table, np.int32)[[distinct[packed] for packed in attributes]]


class Scorer:
    """One recommender's results, gathered some lists at a time."""

    def __init__(self, name: str, attributes: list[Attributes], is_tower: bool) -> None:
        self.name, self.is_tower = name, is_tower
        self.facts: dict[str, Any] = {}
        self._kinds = _kinds(attributes)
        self._listed = np.zeros(len(attributes), np.int64)
        self._ranks: list[NDArray[np.int16]] = [np.zeros(0, np.int16)]
        self._waiting: list[tuple[Ints, NDArray[Any], NDArray[np.int8]]] = []
        self._hit_sources: list[NDArray[np.int8]] = [np.zeros(0, np.int8)]
        self._listed_sources = np.zeros(1 << len(Source), np.int64)  # by flags
        self._lists = self._compared = self._differing = 0
        self._cosines: list[float] = []
        self._found_by = np.zeros(16, np.int64)

    @property
    def ranks(self) -> NDArray[np.int16]:
        self._score_waiting()
        return np.concatenate(self._ranks)

    def add(self, targets: Ints, lists: NDArray[Any], sources: NDArray[np.int8] | None = None) -> None:
        """Lists of rows, the item that was clicked after each, and for a blend each listed item's Source flags."""
        self._waiting.append((targets, lists, np.zeros(lists.shape, np.int8) if sources is None else sources))
        if len(self._waiting) > 500 or len(targets) > 500:  # on a quiet log they come one by one
            self._score_waiting()

    def add_interests(self, interests: Floats, found_by: NDArray[np.int32]) -> None:
        if (count := interests.shape[1]) > 1:
            some = interests[::_SAMPLE]
            unit = some / np.linalg.norm(some, axis=2, keepdims=True).clip(1e-9)
            self._cosines += ((np.square(unit.sum(axis=1)).sum(axis=1) - count) / (count * (count - 1))).tolist()
            self._found_by += np.bincount(found_by.ravel(), minlength=16)

    def sources(self, scored: NDArray[np.bool_]) -> dict[str, dict[str, float]]:
        """For each source of a blend, the shares of listed items and of hits that it found, and that only it did."""
        hit = scored & (self.ranks < SHOWN)
        hits = np.concatenate(self._hit_sources)[hit]
        flags, listed = np.arange(len(self._listed_sources)), self._listed_sources
        return {
            str(source): {
                "listed": float(listed[flags & source > 0].sum() / listed[1:].sum()),
                "hits": float(np.count_nonzero(hits & source) / max(len(hits), 1)),
                "hits_alone": float(np.count_nonzero(hits == source) / max(len(hits), 1)),
            }
            for source in (Source if listed[1:].any() else ())
        }

    def _score_waiting(self) -> None:
        if not self._waiting:
            return
        (targets, lists, sources), self._waiting = map(np.concatenate, zip(*self._waiting)), []
        self._ranks.append(ranks := ranks_of(targets, lists))
        self._hit_sources.append(sources[np.arange(len(ranks)), ranks.clip(max=lists.shape[1] - 1)])
        self._listed_sources += np.bincount(sources[:, :SHOWN].ravel(), minlength=len(self._listed_sources))
        lists = lists[lists[:, 0] > 0, :SHOWN]
        np.add.at(self._listed, lists.ravel(), 1)
        self._lists += len(lists)
        kinds = self._kinds[lists[::_SAMPLE]]  # [lists, places, attributes]
        known = (kinds[:, :, None] > 0) & (kinds[:, None] > 0)
        self._compared += int(known.sum() - np.count_nonzero(kinds))  # no item is compared with itself
        self._differing += int((known & (kinds[:, :, None] != kinds[:, None])).sum())

    def spread(self) -> dict[str, float]:
        self._score_waiting()
        listed = self._listed[1:] / max(self._lists, 1)
        figures = {
            f"coverage@{SHOWN}": float((listed > 0).mean()),
            f"personalisation@{SHOWN}": 1 - float(np.square(listed).sum() / max(listed.sum(), 1e-9)),
        }
        if self._compared:
            figures[f"diversity@{SHOWN}"] = self._differing / self._compared
        if self._cosines:
            figures["interest_similarity"] = float(np.mean(self._cosines))
            figures["busiest_interest_share"] = float(self._found_by.max() / max(self._found_by.sum(), 1))
        return figures


@dataclass
class Results:
    title: str
    about: list[str]
    scorers: list[Scorer]
    users: Ints  # one for each rank
    scored: NDArray[np.bool_]
    breakdowns: dict[str, Slices] = field(default_factory=dict)  # parts of the scored
    apart: Slices = field(default_factory=dict)  # not scored, but reported
    shares: dict[str, float] = field(default_factory=dict)  # facts about the test

    def __post_init__(self) -> None:
        self._ranks = {scorer.name: scorer.ranks for scorer in self.scorers}
        self.figures = {name: {m: self.measure(name, m, self.scored) for m in METRICS} for name in self._ranks}
        baselines = (scorer.name for scorer in self.scorers if not scorer.is_tower)
        self.best_baseline = max(baselines, key=lambda name: self.figures[name]["ndcg@20"].mean)

    def measure(self, name: str, metric: str, chosen: NDArray[np.bool_]) -> Estimate:
        return estimate(gains(self._ranks[name][chosen], metric), self.users[chosen])

    def lead(self, name: str, metric: str, rival: str | None = None) -> Estimate:
        """The paired difference to a baseline, by default the best."""
        mine, theirs = (gains(self._ranks[who][self.scored], metric) for who in (name, rival or self.best_baseline))
        return estimate(mine - theirs, self.users[self.scored])

    def verdicts(self) -> list[tuple[bool, str]]:
        """What a team should know, each marked as good news or not."""
        said = [verdict for scorer in self.scorers if scorer.is_tower for verdict in self._verdicts_on(scorer)]
        if (empty := self.shares.get("without_long_term", 0)) > 0.5:
            said.append((False, f"Long-term history is empty for {empty:.0%} of the test. A longer window may help."))
        if (lost := self.shares.get("lost_to_exclude_seen", 0)) > 0.1:
            advice = "If repeats matter to you, set exclude_seen to session or none."
            said.append((False, f"exclude_seen rules out {lost:.0%} of next clicks, as they repeat an item. {advice}"))
        if (tied := self.shares.get("same_timestamp", 0)) > 0.5:
            said.append((False, f"{tied:.0%} of the pairs share one timestamp, so their order is that of the file."))
        if (count := int(self.scored.sum())) < 1000:
            said.append((False, f"Only {count} targets were scored, so the intervals are wide."))
        return said

    def _verdicts_on(self, scorer: Scorer) -> list[tuple[bool, str]]:
        name, said = scorer.name, []
        for rival in (other.name for other in self.scorers if not other.is_tower and not name.endswith(ALONE)):
            leads = [self.lead(name, metric, rival) for metric in HEADLINE]
            figures = ", ".join(f"{m.upper()} {lead.mean:+.3f} ± {lead.error:.3f}" for m, lead in zip(HEADLINE, leads))
            beats = all(lead.mean > lead.error for lead in leads)
            loses = any(lead.mean < -lead.error for lead in leads)
            verb = "beats" if beats else "does not beat" if loses else "ties with"
            said.append((beats, f"{name} {verb} {rival}: {figures}."))
        spread = scorer.spread()
        similarity, busiest = spread.get("interest_similarity", 0), spread.get("busiest_interest_share", 0)
        if similarity > 0.95 or busiest > 0.95:
            evidence = f"their mean cosine is {similarity:.2f}, and one finds {busiest:.0%} of the listed items"
            said.append((False, f"The interests of {name} have collapsed: {evidence}. Compare with --interests 1."))
        return said

    def as_json(self) -> dict[str, Any]:
        return {scorer.name: self._json_of(scorer) for scorer in self.scorers}

    def _json_of(self, scorer: Scorer) -> dict[str, Any]:
        name = scorer.name

        def part(chosen: NDArray[np.bool_]) -> dict[str, float]:
            return {"count": int(chosen.sum()), **{m: self.measure(name, m, chosen).mean for m in HEADLINE}}

        return {
            **{metric: figure.mean for metric, figure in self.figures[name].items()},
            "pairs": int(self.scored.sum()),
            **scorer.spread(),
            "interval": {metric: figure.error for metric, figure in self.figures[name].items()},
            "against": {"baseline": self.best_baseline, **{m: self.lead(name, m)._asdict() for m in METRICS}},
            "by": {title: {label: part(c) for label, c in cut.items()} for title, cut in self.breakdowns.items()},
            "apart": {label: part(chosen) for label, chosen in self.apart.items()},
            "test": self.shares,
            **({"sources": sources} if (sources := scorer.sources(self.scored)) else {}),
            **scorer.facts,
        }


def bands(values: NDArray[Any], starts: dict[str, float], among: NDArray[np.bool_]) -> Slices:
    """Slices by where each value falls, given each band's label and lowest value. Empty bands are left out."""
    band = np.searchsorted(list(starts.values()), values, side="right") - 1
    return {label: chosen for place, label in enumerate(starts) if (chosen := among & (band == place)).any()}
