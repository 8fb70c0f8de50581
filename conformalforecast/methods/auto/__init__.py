"""The methods that learn where errors will fall. They run on NumPy alone."""
