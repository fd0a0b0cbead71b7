"""Kafka for every service: connecting, checking topics, reading, fenced writing, and local copies."""
