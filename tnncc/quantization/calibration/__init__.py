"""Gathers statistics of activations, and chooses their quantization parameters."""
