"""Benchmarks and the fault harness. Run each from the repository's root, as `python -m bench.NAME`."""

from liverecall.cli.process import limit_library_threads

limit_library_threads()
