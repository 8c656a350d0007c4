"""Whether a cell is near a listed value without being it: misspelt, cut short, negated, or one of several."""

import re
from functools import lru_cache

_WORD = re.compile(r"[^\W_]+(?:\.\d+)?")
_NUMBER = re.compile(r"[+-]?\d*[.]?\d+")
_NEGATING_PREFIX = r"\b(non|un|ir|in|im|ab|a|dis|fe)"
_NEGATING_WORDS = r"\b(no|not|non|without|absent|negative for|absence of|no (evidence|signs?) of)[ -]+"
_NEGATION = re.compile(rf"({_NEGATING_WORDS}|{_NEGATING_PREFIX})$")
_OPPOSITES = ({"hypo", "hype"}, {"micr", "macr"}, {"intr", "extr"}, {"exop", "endo"}, {"asce", "desc"})


def holds(cell: str, value: str) -> bool:
    """Whether `value` is a word of the cell, or a part of one that no prefix negates. Both are loose."""
    if _NUMBER.fullmatch(cell):
        return False
    words, wanted = (f" {' '.join(_WORD.findall(text))} " for text in (cell, value))
    if not wanted.strip() or wanted in words:
        return bool(wanted.strip())
    if len(value) < 4 or len(wanted.split()[-1]) < 4 or value[-1].isdigit():
        return False
    return value in re.sub(_NEGATING_PREFIX + re.escape(value), "", cell)


def resembles(cell: str, value: str) -> bool:
    """Whether the cell, or a run of its words, is `value` with a slip of the hand. Both are loose."""
    words, wanted = _WORD.findall(cell), _WORD.findall(value)
    if not wanted or _NUMBER.fullmatch(cell):
        return False
    joined, whole = "".join(words), "".join(wanted)
    if joined == whole or (
        len(joined) >= 3 and joined.isalpha() and len(words) == 1 and whole.startswith(joined)
    ):
        return True
    runs = (words[start : start + len(wanted)] for start in range(len(words) - len(wanted) + 1))
    return any(all(map(_same_word, run, wanted)) for run in runs)


def mentions(cell: str, value: str) -> list[bool]:
    """For each place at which `value` is in the cell, whether it is affirmed there. Both are loose."""
    starts = (hit.start() for hit in re.finditer(re.escape(value), cell))
    return [not _NEGATION.search(cell, max(start - 20, 0), start) for start in starts]


@lru_cache(maxsize=2**16)
def _same_word(word: str, wanted: str) -> bool:
    """Short words and numbers must be equal, since `type a` and `grade 2` are values of their own."""
    if word == wanted or max(len(word), len(wanted)) < 4 or not (word + wanted).isalpha():
        return word == wanted
    if {word[:4], wanted[:4]} in _OPPOSITES or re.fullmatch(
        _NEGATING_PREFIX + min(word, wanted, key=len), max(word, wanted, key=len)
    ):
        return False
    return _within(word[:100], wanted[:100], 1 if len(wanted) < 8 else 2)


def _within(left: str, right: str, edits: int) -> bool:
    """Whether so many letters, added, dropped, changed or swapped, turn one word into the other."""
    while left and right and left[0] == right[0]:
        left, right = left[1:], right[1:]
    if not left or not right or not edits:
        return max(len(left), len(right)) <= edits
    rests = [(left[1:], right), (left, right[1:]), (left[1:], right[1:])]
    rests += [(left[2:], right[2:])] * (left[:2] == right[:2][::-1])
    return any(_within(*rest, edits - 1) for rest in rests)
