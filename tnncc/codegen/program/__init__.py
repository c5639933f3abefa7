"""Puts the kernels together: the module, the stages of its forward pass, and its table of sizes."""
