"""The stored format of a study's results."""
