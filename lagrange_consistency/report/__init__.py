"""This package turns finished results into tables, figures, terminal output and the page."""
