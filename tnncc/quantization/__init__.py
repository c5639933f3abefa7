"""The maths of int8: which values to round, what was seen in them, and the scales and weights that follow."""
