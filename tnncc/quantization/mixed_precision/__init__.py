"""Chooses the layers that need more than 8 bits."""
