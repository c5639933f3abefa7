"""Tools that look inside a model: they run, compare, profile and draw it."""
