"""This package copies results folders to MLflow."""

from lagrange_consistency.studies.tracking.tracker import Tracker

__all__ = ["Tracker"]
