"""Events in, records and lists out. Nothing here knows of Kafka."""
