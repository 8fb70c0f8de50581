"""The maths on plain arrays. NumPy only."""
