"""What changed in the graph."""
