"""Whether the numbers changed, and where."""
