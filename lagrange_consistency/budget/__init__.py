"""Constraints, their targets and confidence bounds, and the Lagrange multipliers that enforce them."""
