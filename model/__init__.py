"""Vocabularies, towers, the item index and the model store."""
