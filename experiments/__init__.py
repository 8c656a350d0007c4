"""One script for each question."""
