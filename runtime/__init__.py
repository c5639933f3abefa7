"""Loads and runs a compiled model. It needs only numpy, and every compiled package holds a copy of it."""
