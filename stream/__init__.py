"""The engine, its state, and the Faust app around it."""
