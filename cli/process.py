"""Setting a process up for numeric work, and ending it."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn


def limit_library_threads() -> None:
    """Call before numpy is imported. Small batches gain nothing from threads, and lose much by their spinning."""
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def configure_threads(threads: int) -> None:
    """Call before the work starts."""
    os.environ["OMP_NUM_THREADS"] = str(threads)  # the calls below hold only for this thread
    import faiss
    import torch

    torch.set_num_threads(threads)
    faiss.omp_set_num_threads(threads)
    torch.set_flush_denormal(True)
    gc.freeze()


def training_threads() -> int:
    return int(os.environ.get("OMP_NUM_THREADS") or min(max((os.cpu_count() or 1) // 2, 1), 4))


def exit_now(status: int) -> NoReturn:
    """Exit without waiting for the libraries' background threads."""
    atexit._run_exitfuncs()  # temporary folders and log handlers
    with suppress(BrokenPipeError):
        sys.stdout.flush()
    os._exit(status)
