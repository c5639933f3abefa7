"""A model of the cycles that any engine's arm64 code takes. `arm_cycles.py` gives the method."""
