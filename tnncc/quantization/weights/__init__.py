"""Quantizes weights and biases."""
