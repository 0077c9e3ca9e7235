"""The search for inputs that break an edit which the samples let pass."""
