"""The catalogue and its rules, towers, search and the model store."""
