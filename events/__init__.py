"""What a click is, how logs are read, and what is remembered of a user."""
