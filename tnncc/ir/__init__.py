"""The intermediate representation: typed nodes in a networkx graph, their ops, and their text form."""
