"""This module shows users' names as plain text."""

import unicodedata

from rich.text import Text

_REORDERING = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def plain(text: object) -> Text:
    """Return `text` as it is written: markup has no effect, and control characters show as escapes."""
    if (written := str(text)).isprintable():  # nearly always, and much quicker to tell
        return Text(written)
    return Text("".join(ascii(char)[1:-1] if _is_control(char) else char for char in written))


def _is_control(char: str) -> bool:
    return (
        unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp")
        or unicodedata.bidirectional(char) in _REORDERING
    )
