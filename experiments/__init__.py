"""Each of these scripts answers one question, and is run as `python -m experiments.NAME`."""
