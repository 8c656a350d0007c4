"""This package turns finished studies into the tables and figures of a paper."""
