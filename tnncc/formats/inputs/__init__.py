"""A model's inputs, from pictures, camera frames and array files."""
