"""The machines that we compile for: instruction sets and cores as data, and the cost model that reads them."""
