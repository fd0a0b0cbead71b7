"""Examples, loss, fitting, validation and the periodic service."""
