"""Measures the error of a quantized model, and finds the layers that cause it."""
