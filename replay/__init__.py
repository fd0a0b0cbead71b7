"""Evaluation on old logs: replay, leave-one-out, baselines and the report."""
