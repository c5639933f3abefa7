"""Turns a fully lowered graph into a Cython module, with one kernel for each distinct layer."""
