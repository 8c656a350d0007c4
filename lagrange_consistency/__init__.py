"""Train image classifiers whose class and findings agree, within a stated budget."""
