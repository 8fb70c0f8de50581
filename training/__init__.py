"""Pretraining of the network that `AutoConformal` ships with."""
