"""The machinery that runs the stages: the graph, plans, shards and publishing."""
