"""Comparisons at equal budget, searches and tracking."""
