"""Constraints, their targets and bounds, and the weights that enforce them."""
