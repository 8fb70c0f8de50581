"""Engines: the fitted state of a method, and the maths that turns it into thresholds."""
