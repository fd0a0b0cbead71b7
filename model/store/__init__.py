"""Versions and the catalogue on disk."""
