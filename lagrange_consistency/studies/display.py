"""The display shows progress bars and messages while a study runs."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from rich.console import Console, RenderableType
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from lagrange_consistency.report.text import plain
from lagrange_consistency.training import ranks


class Display(Progress):
    """A display has a bar for all trainings and one for each that runs. In a log it prints lines instead."""

    def __init__(self, console: Console | None) -> None:
        self._running: dict[str, tuple[TaskID, Path]] = {}
        console = Console(quiet=True) if ranks.own() else console or Console()
        columns = BarColumn(), TaskProgressColumn(), TimeRemainingColumn(), TextColumn("left")
        super().__init__(
            TextColumn("{task.description}", markup=False),
            *columns,
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not console.is_terminal,
        )

    def say(self, text: str) -> None:
        self.console.print(plain(text), soft_wrap=True)

    @contextmanager
    def bar(self, description: str) -> Iterator[Callable[[int, int], None]]:
        """Show a bar during the block, which calls what it yields with the work done and the total."""
        task = self.add_task(description, total=None)
        try:
            yield lambda done, total: self.update(task, completed=done, total=total)
        finally:
            self.remove_task(task)

    def expect(self, trainings: int) -> None:
        """Show the bar of all trainings."""
        self._done, self._trained, self._total, self._started = 0, 0, trainings, self.get_time()
        self._all = self.add_task("All trainings", total=trainings)

    def follow(self, name: str, description: str, steps: int, file: Path) -> None:
        """Show a bar for a job, which writes its step to `file` from whichever process runs it."""
        self.unfollow(name)
        self._running[name] = self.add_task(description, total=steps + 1), file

    def unfollow(self, name: str) -> None:
        if name in self._running:
            self.remove_task(self._running.pop(name)[0])

    def on_training(self, description: str, is_new: bool) -> None:
        """Count a training as done. One that is not new was on disk already."""
        self._done, self._trained = self._done + 1, self._trained + is_new
        self._total = max(self._total, self._done)
        self.update(self._all, completed=self._done, total=self._total)
        if is_new and not self.console.is_terminal:
            left = (self.get_time() - self._started) * (self._total - self._done) / self._trained
            self.say(f"  trained {self._done}/{self._total}: {description}; about {left:.0f} s left")

    def on_row(self, row: dict[str, Any], budgets: list[dict[str, Any]]) -> None:
        """Say how a finished row did, on test if it was scored there."""
        start = "{method} at eps {eps:g}, seed {seed}: ".format(**row)
        if "met" not in row:
            state = "within" if row["within_target"] else "over"
            self.say(
                f"{start}{state} its targets on validation, with accuracy {row['validation_accuracy']:.3f}"
            )
            return
        overall = [each for each in budgets if not each["subgroup"] and each["rate"] is not None]
        figures = [f"{each['name']} {each['rate']:.3f}" for each in overall[:4]]
        figures.append(f"balanced accuracy {row['balanced_accuracy']:.3f}")
        self.say(f"{start}{row['verdict']}. On test, {', '.join(figures)}")

    def get_renderables(self) -> Iterable[RenderableType]:
        for task, file in list(self._running.values()):
            with suppress(OSError, ValueError, KeyError):  # the job has not written yet, or has just ended
                self.update(task, completed=int(file.read_text()))
        return super().get_renderables()
