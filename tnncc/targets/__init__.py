"""The machines that we compile for: instruction sets as data, their cost model, and their C toolchains."""
