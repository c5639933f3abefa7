"""Cython headers that generated modules include."""
