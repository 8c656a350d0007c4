"""What every subcommand gives back: lines of text and an exit status."""

from typing import TextIO

DONE, FAILED, BAD_INPUT, MISSED, INTERRUPTED = 0, 1, 2, 3, 130


def say(text: str, file: TextIO | None = None) -> None:
    """Print one line, in which a user's text cannot act as markup or as a control character."""
    from lagrange_consistency.report.text import plain

    print(plain(text), file=file)
