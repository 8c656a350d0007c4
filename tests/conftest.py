import io
import os

import pytest
import torch
from rich.console import Console

from lagrange_consistency.data.phantom import write_phantom


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def scratch_environment(tmp_path_factory):
    """No test touches the user's cache or MLflow store."""
    folder = tmp_path_factory.mktemp("environment")
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
            patch.delenv(name)
        patch.setenv("LAGRANGE_CONSISTENCY_CACHE", str(folder / "cache"))
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder / 'mlflow.db'}")
        patch.chdir(folder)
        yield


@pytest.fixture(scope="session")
def small_phantom(tmp_path_factory):
    """The task file of 400 training images, and 200 each for validation and test."""
    return write_phantom(tmp_path_factory.mktemp("phantom"), train=400, held_out=200)


@pytest.fixture
def quiet():
    return Console(file=io.StringIO(), width=200)


class NoTracker:
    def __init__(self, *arguments):
        pass

    def __enter__(self):
        return None

    def __exit__(self, *error):
        pass


@pytest.fixture
def no_reporting(monkeypatch):
    """Skips MLflow and the page, which take seconds and have tests of their own."""
    monkeypatch.setattr("lagrange_consistency.studies.running.Tracker", NoTracker)
    monkeypatch.setattr("lagrange_consistency.report.page.write_report", lambda results: None)
