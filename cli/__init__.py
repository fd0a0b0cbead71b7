"""Commands, the demo and the local broker."""
