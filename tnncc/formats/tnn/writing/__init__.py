"""The steps of `writer`: `legalize` the graph, turn each op into a line of a `draft`, and give out `names`."""
