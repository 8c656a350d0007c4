"""What a workshop asks of the other workers that run its study."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


class Busy(Exception):
    """Another worker is at this job. Do others, and ask again."""


class Exchange:
    """That of a worker alone. A job makes some files, the last of which names it and is written last."""

    def fetch(self, files: Sequence[Path]) -> bool:
        """Whether the job is done. If so, its files are here."""
        return files[-1].exists()

    @contextmanager
    def claim(self, files: Sequence[Path], checkpoint: Path) -> Iterator[Callable[[], None]]:
        """Do the job in this block, from `checkpoint` if it exists. Yields what to call after saving that."""
        yield lambda: None


def every(calls: Iterable[Callable[[], Result]]) -> list[Result]:
    """The result of each call. One that is `Busy` holds up none of the others."""
    results, busy = [], False
    for call in calls:
        try:
            results.append(call())
        except Busy:
            busy = True
    if busy:
        raise Busy
    return results
