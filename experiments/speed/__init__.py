"""How fast is it, beside what one would write oneself? `python -m experiments.speed` prints the tables."""
