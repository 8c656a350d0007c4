"""Progress bars and messages while a study runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from lagrange_consistency.report.text import plain
from lagrange_consistency.settings import Limits
from lagrange_consistency.training import ranks


class Display(Progress):
    def __init__(self, console: Console | None) -> None:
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
        self._done = 0

    def say(self, text: str) -> None:
        self.console.print(plain(text), soft_wrap=True)

    @contextmanager
    def bar(self, description: str) -> Iterator[Callable[[int, int], None]]:
        task = self.add_task(description, total=None)
        try:
            yield lambda done, total: self.update(task, completed=done, total=total)
        finally:
            self.remove_task(task)

    def expect(self, trainings: int) -> None:
        self._total, self._started = trainings, self.get_time()
        self._all = self.add_task("All trainings", total=trainings)
        self._one = self.add_task("", total=None)

    def on_step(self, description: str, step: int, steps: int) -> None:
        if step % 4 == 0:
            self.update(self._one, description=description, completed=step, total=steps + 1)
            self.update(self._all, completed=self._done + step / (steps + 1))

    def on_finish(self, description: str) -> None:
        self._done += 1
        self._total = max(self._total, self._done)
        self.reset(self._one)
        if not self.console.is_terminal:  # a log has no bars
            left = (self.get_time() - self._started) * (self._total / self._done - 1)
            self.say(f"  trained {self._done}/{self._total}: {description}; about {left:.0f} s left")

    def on_row(self, row: dict[str, Any], limits: Limits) -> None:
        shown = [*limits.by_rate(), "balanced_accuracy"]
        figures = ", ".join(f"{name.replace('_', ' ')} {row[name]:.3f}" for name in shown)
        self.say("{method} at eps {eps:g}, seed {seed}: {verdict}. On test, ".format(**row) + figures)
