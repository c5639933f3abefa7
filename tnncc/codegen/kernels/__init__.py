"""One generator for each kernel. Each serves every instruction set."""
