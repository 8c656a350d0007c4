"""Running a contestant in a fresh process, so that none inherits another's imports, caches or allocator."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import psutil

from lagrange_consistency import Results

Result = TypeVar("Result")
Table = list[dict[str, str]]
CHECKOUT = Path(__file__).parents[2]
COMMAND = "import sys; from lagrange_consistency.cli import main; sys.exit(main())"


class Timed(NamedTuple):
    seconds: float
    home: Path  # where it ran
    started: float  # by the clock of files
    output: str
    gigabytes: float  # the most memory of their own that it and its workers held; 0 off Linux

    @property
    def results(self) -> Results:
        return Results(self.home / "out")


@dataclass(frozen=True)
class Bench:
    task: Path
    device: str
    rounds: int
    grid: bool
    scratch: Path
    backbone: str | None = None
    image_size: int | None = None
    source: Path = CHECKOUT  # the folder that holds the package to time

    def python(self, code: str, *arguments: object, home: Path | None = None) -> Timed:
        """`home` holds the image cache and the MLflow store. By default it is new, so both start empty."""
        home = home or Path(tempfile.mkdtemp(dir=self.scratch))
        own = {
            "LAGRANGE_CONSISTENCY_CACHE": str(home / "cache"),
            "MLFLOW_TRACKING_URI": f"sqlite:///{home / 'mlflow.db'}",
            "PYTHONPATH": str(self.source),
        }
        own |= {"CUDA_VISIBLE_DEVICES": ""} if self.device == "cpu" else {}
        command, log, most = [sys.executable, "-c", code, *map(str, arguments)], home / "log", 0.0
        started = time.time()
        with log.open("w") as file:
            process = subprocess.Popen(command, cwd=home, env=os.environ | own, stdout=file, stderr=file)
        while process.poll() is None:
            most = max(most, _own_gigabytes(process.pid))
            time.sleep(0.05 if time.time() - started < 10 else 0.25)
        if process.returncode not in (0, 3):  # a budget that is missed on test still has a time
            raise RuntimeError(log.read_text())
        return Timed(time.time() - started, home, started, log.read_text(), most)

    def budget(self, *options: object) -> Timed:
        """The command, from files to its report and its MLflow runs."""
        common = "budget", "--data", self.task, "--device", self.device, "--no-pretrained", "--out", "out"
        given = {"--backbone": self.backbone, "--image-size": self.image_size}
        return self.python(
            COMMAND, *common, *options, *(f"{key}={value}" for key, value in given.items() if value)
        )


def apart(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_as_a_script, function, *arguments).result()


def _as_a_script(function: Callable[..., Result], *arguments: Any) -> Result:
    """A `DataLoader` starts its workers in the platform's usual way, and not as this process was started."""
    multiprocessing.set_start_method(None, force=True)
    return function(*arguments)


def _own_gigabytes(pid: int) -> float:
    """Add up a process and its children, without mapped files, whose pages the system can drop."""
    try:
        family = [pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))]
        statuses = (Path(f"/proc/{each}/status").read_text() for each in family)
        return sum(int(status.split("RssAnon:")[1].split()[0]) for status in statuses) * 1024 / 1e9
    except (OSError, IndexError, psutil.Error):
        return 0.0
