from collections.abc import Callable
from pathlib import Path

import pytest

from lagrange_consistency.errors import InputError

TABLE = """\
image,patient,split,grade,lines,opacity
scans/a.png,p1,train,mild,1,0
scans/b.png,p1,train,none,0,
scans/c.png,p2,val,severe,1,1
scans/d.png,p3,test,,0,1
"""
KEYS = {
    "table": "labels.csv",
    "image": "image",
    "label": "grade",
    "group": "patient",
    "split": "split",
    "findings": "[lines, opacity]",
    "classes": "{none: , mild: {supported_by: [lines], incompatible_with: [opacity]}, severe: }",
}


@pytest.fixture
def clean() -> str:
    return TABLE


@pytest.fixture
def task(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Callable[..., Path]:
    """Writes a table and a task file, whose keys are given as YAML text, or as None to drop them."""
    monkeypatch.setenv("LAGRANGE_CONSISTENCY_CACHE", str(tmp_path / "cache"))

    def write(content: str | bytes = TABLE, **keys: str | None) -> Path:
        (tmp_path / "labels.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        lines = [f"{key}: {value}\n" for key, value in (KEYS | keys).items() if value is not None]
        (tmp_path / "task.yaml").write_text("".join(lines), encoding="utf-8")
        return tmp_path / "task.yaml"

    return write


@pytest.fixture
def refusal() -> Callable[..., str]:
    """Calls a function that must raise an InputError of one line, and returns that line."""

    def call(function: Callable[..., object], *args: object) -> str:
        with pytest.raises(InputError) as caught:
            function(*args)
        assert str(caught.value).isprintable()
        return str(caught.value)

    return call
