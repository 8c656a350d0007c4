"""Input past a stated limit is refused quickly, in little memory."""

import gzip
import os
import struct
import subprocess
import sys
import zlib

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

SCRIPT = """
import pathlib, resource, sys
from lagrange_consistency.data.dataset import Preprocessing
from lagrange_consistency.data.images import read_images
from lagrange_consistency.data.table import read_table
from lagrange_consistency.data.task import read_task
from lagrange_consistency.errors import InputError

resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
readers = {".yaml": read_task, ".png": lambda path: read_images([path], Preprocessing(16, 1))}
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        readers.get(path.suffix, read_table)(path)
    except InputError as error:
        print(error)
"""


def png(side):
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0), b"IDAT", b"IEND"]
    framed = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")
def test_limits(tmp_path, request):
    (tmp_path / "large.png").write_bytes(png(10_000))
    (tmp_path / "huge.png").write_bytes(png(100_000))
    (tmp_path / "long.csv.gz").write_bytes(gzip.compress(b"a,b\n" * 2**18) * 4000)
    (tmp_path / "wide.csv.gz").write_bytes(gzip.compress(b"," * 2**20) * 4000)
    (tmp_path / "ragged.csv").write_text("a," * 50_000 + "\n" + "a\n" * 50_000)
    (tmp_path / "big.csv").touch()
    os.truncate(tmp_path / "big.csv", 2**30)
    pq.write_table(pa.table({"a": pa.nulls(6_000_000)}), tmp_path / "long.parquet")
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "a", "b"
    book.save(tmp_path / "far.xlsx")
    (tmp_path / "big.yaml").write_text("#" * 2**21)
    levels = [f"a{level + 1}: &a{level + 1} [{f'*a{level}, ' * 9}]\n" for level in range(12)]
    (tmp_path / "aliases.yaml").write_text("a0: &a0 x\n" + "".join(levels))
    (tmp_path / "loop.yaml").write_text("&a [*a]")

    command = [sys.executable, "-c", SCRIPT, tmp_path]
    env = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        command, cwd=request.config.rootpath, env=env, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr) == (0, "")
    for path, line in zip(sorted(tmp_path.iterdir()), done.stdout.splitlines(), strict=True):
        assert path.name in line and ("the limit of" in line or "nested too deeply" in line)
