"""RecTools' SASRec on a leave-one-out split, until it reaches a hit rate or runs out of CPU seconds.

RecTools needs numpy 1, so this runs in an environment of its own. Its default settings (width 256, batches of 128)
are meant for a GPU; these are small enough for a CPU.
"""

import json
import sys
import time

import pandas as pd
import torch
from pytorch_lightning import Trainer
from rectools.dataset import Dataset
from rectools.models import SASRecModel


def main(path: str, length: int, goal: float, limit: float) -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    clicks = pd.read_csv(path).assign(weight=1, datetime=lambda rows: pd.to_datetime(rows.index, unit="s"))
    back = clicks.groupby("user_id").cumcount(ascending=False)
    training, known = (Dataset.construct(clicks[back >= held_out]) for held_out in (2, 1))
    targets = clicks[back == 0]
    model = SASRecModel(
        n_factors=64,
        n_heads=2,
        session_max_len=length,
        dropout_rate=0.1,
        batch_size=32,
        lr=0.003,
        get_trainer_func=lambda: Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False),
    )
    seconds = best = 0.0
    while best < goal and seconds < limit:
        began = time.process_time()
        model.fit_partial(training, 2, 2)
        seconds += time.process_time() - began
        lists = model.recommend(targets["user_id"], known, k=10, filter_viewed=True)
        best = max(best, len(lists.merge(targets, on=["user_id", "item_id"])) / len(targets))
        print(f"SASRec: HR@10 {best:.3f} after {seconds:.0f} s", file=sys.stderr)
    print(json.dumps({"hr@10": best, "train_cpu_seconds": seconds}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), *map(float, sys.argv[3:]))
