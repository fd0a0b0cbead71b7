"""Benchmarks and the fault harness. Run each from the repository's root, as `python -m bench.NAME`."""
