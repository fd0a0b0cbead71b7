"""Finding the best items for a user."""
