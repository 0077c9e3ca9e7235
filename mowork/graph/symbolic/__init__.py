"""Shapes, and the values of small shape tensors, as formulas in the inputs' free sizes."""
