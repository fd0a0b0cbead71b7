"""The logic that both peers share: a JSON history per user, and the whole tower on every click.

They use the worker's own weights and index. Histories from before the benchmark come from memory, which spares
them the restore that the worker goes through.
"""

import gc
import json
import os
import time
from pathlib import Path
from typing import Any

import faiss
import numpy as np
import torch

from liverecall.engine.live_model import LiveModel
from liverecall.events.attributes import pack
from liverecall.events.history import HistoryPolicy
from liverecall.events.settings import HistorySettings
from liverecall.model.script import Scripted, serving
from liverecall.model.search.topk import Seen
from liverecall.model.settings import ListSettings
from liverecall.model.store.model_store import ModelStore
from liverecall.model.towers.base import Past, Step
from liverecall.model.vocabulary import USER

CONFIG = json.loads(os.environ["PEER"])
GAP, WINDOW, SESSION_MAX, HISTORY_MAX = 600_000, 7 * 86_400_000, 50, 256

State = dict[str, list[list[Any]]]  # "long" and "session": clicks as [time, item, session id, profile]


class Recommender:
    def __init__(self) -> None:
        torch.set_num_threads(1)
        faiss.omp_set_num_threads(1)
        torch.set_flush_denormal(True)
        self.earlier: dict[str, State] = json.loads(Path(CONFIG["earlier"]).read_text())
        self.store = ModelStore(Path(CONFIG["models"]))
        self.version, self.checked = self.store.require(), 0.0
        self.tower = Scripted(self.version.weights.network.tower)
        self.model = LiveModel(HistoryPolicy(HistorySettings()), ListSettings(), cache_mb=1)
        self._index()
        gc.freeze()

    def click(self, state: State | None, event: dict[str, Any]) -> tuple[State, dict[str, Any]]:
        self._reload()
        state = state or self.earlier.pop(event["user_id"], None) or {"long": [], "session": []}
        long, session, now = state["long"], state["session"], event["timestamp"]
        linked = bool(session) and (now - session[-1][0] < GAP or session[-1][2] == event.get("session_id", ""))
        if not linked or len(session) >= SESSION_MAX:
            long, session = [click for click in long + session if click[0] >= now - WINDOW][-HISTORY_MAX:], []
        network = self.version.weights.network
        profile = network.vocabularies.find_tokens(USER, pack(event.get("user", {})))
        session.append([now, event["item_id"], event.get("session_id", ""), profile])

        rows = self.index.rows(click[1] for click in long[::-1] + session)
        known = np.append(0, rows)
        width = max(len(click[3]) for click in session)
        tokens = torch.tensor([click[3] + [0] * (width - len(click[3])) for click in session], dtype=torch.long)
        with serving():
            vectors, profiles = (
                torch.from_numpy(self.index.table.vectors[known]),
                network.token_table[tokens].sum(1),
            )
            past = torch.arange(1, len(long) + 1)[None] if long else torch.zeros(1, 1, dtype=torch.long)
            carry = self.tower.begin(Past(vectors, past, past, past, vectors, profiles[:1], torch.zeros(1)))
            memory, last = (
                torch.zeros(1, 0, network.tower.memory_size),
                torch.arange(len(session)) == len(session) - 1,
            )
            start = torch.zeros(1, dtype=torch.long)
            step = Step(vectors[None, len(long) + 1 :], profiles[None], carry, memory, start, last[None])
            interests = self.tower.advance(step).interests.numpy()
        top = self.index.search(interests, Seen(rows, np.array([0]), np.array([len(rows)])), 50)
        return {"long": long, "session": session}, {
            "user_id": event["user_id"],
            "item_ids": self.index.table.names[top.rows[0]].tolist(),
            "scores": top.scores[0].astype(np.float64).round(3).tolist(),
            "interests": top.interests[0].tolist(),
            "model_version": self.version.name,
            "event": {"item_id": event["item_id"], "timestamp": now},
        }

    def _index(self) -> None:
        self.model.load(self.version)
        assert self.model.recommender
        self.index = self.model.recommender.index

    def _reload(self) -> None:
        if time.monotonic() - self.checked > 0.2:
            self.checked, pointer = time.monotonic(), self.store.required_pointer()
            if pointer.name != self.version.name:
                self.version = self.store.load(pointer, self.version)
                self.tower.load(self.version.weights.network.tower)
                self._index()
