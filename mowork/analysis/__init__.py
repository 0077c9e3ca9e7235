"""What changed between two snapshots: in the graph, and in the numbers."""
