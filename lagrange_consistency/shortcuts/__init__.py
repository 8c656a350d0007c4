"""Penalties on what a marked region contributes to the class."""
