"""From a graph, or two, to boxes and edges with their places."""
