"""What a team would otherwise build: the same job, one event at a time."""
