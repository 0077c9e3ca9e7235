"""What a model costs: FLOPs, weights, activation memory and time."""
