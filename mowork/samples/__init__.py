"""Pictures, arrays and random inputs, and the steps that a caller takes them through."""
