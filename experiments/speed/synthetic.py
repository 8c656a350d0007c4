"""Synthetic inputs of any size. They are for timing, and nothing can be learnt from them."""

import io
import os
import random
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from experiments.labeller_speed import made_up_report
from lagrange_consistency import Rules
from lagrange_consistency.data.mimic import build_task

RADIOGRAPH = (2544, 3056)  # the usual size in MIMIC-CXR-JPG
METADATA = "mimic-cxr-2.0.0-metadata.csv.gz"


def mimic_like(folder: Path, count: int) -> Path:
    """MIMIC-CXR's layout with `count` tiny, distinct JPEGs and made-up reports. Returns its task file.

    `folder` gets jpg/, reports.zip, reports.csv and task/. Patients are split 60/20/20.
    """
    if not (folder / "task").exists():
        rng, words = np.random.default_rng(0), random.Random(0)
        edema = [f"There is {grade} pulmonary edema.\n" for grade in ("no", "mild", "interstitial", "severe")]
        texts = [made_up_report(words) for _ in range(500)] + edema * 100
        table = pd.DataFrame({"subject_id": 10**7 + 150 * (np.arange(count) // 4), "ViewPosition": "AP"})
        table["study_id"], table["report"] = 5 * 10**7 + table.index, words.choices(texts, k=count)
        table["dicom_id"] = [rng.bytes(20).hex("-", 4) for _ in table.index]
        folder.mkdir(parents=True)
        with zipfile.ZipFile(folder / "reports.zip", "w") as reports:
            for row in table.itertuples():
                study = f"files/p{str(row.subject_id)[:2]}/p{row.subject_id}/s{row.study_id}"
                reports.writestr(f"{study}.txt", row.report)
                (folder / "jpg" / study).mkdir(parents=True)
                _noise(rng, 16, 16).save(folder / "jpg" / study / f"{row.dicom_id}.jpg")
        table[["study_id", "report"]].to_csv(folder / "reports.csv", index=False)
        table.drop(columns="report").to_csv(folder / "jpg" / METADATA, index=False)
        build_task(folder / "jpg", folder / "reports.zip", folder / "task")
    return folder / "task" / "task.yaml"


def large_jpegs(folder: Path, count: int) -> list[Path]:
    """Of a radiograph's size, about 1.5 MB each: smooth shapes under grain. They are links to 20 files."""
    rng, paths = np.random.default_rng(0), [folder / f"{index}.jpg" for index in range(count)]
    folder.mkdir(parents=True)
    for path in paths[:20]:
        shapes = np.asarray(_noise(rng, 24, 20).resize(RADIOGRAPH, Image.Resampling.BICUBIC))
        grainy, buffer = 0.9 * shapes + rng.normal(12, 1.8, shapes.shape), io.BytesIO()
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(buffer, "JPEG", quality=95)
        path.write_bytes(buffer.getvalue())
    for index, path in enumerate(paths[20:]):
        os.link(paths[index % 20], path)
    return paths


def many_rules(classes: int = 200, findings: int = 312) -> Rules:
    """Each class has a tenth of the findings in support, and two thirds against."""
    rng, names = np.random.default_rng(0), [f"finding {index}" for index in range(findings)]
    orders = {f"class {index}": rng.permutation(names).tolist() for index in range(classes)}
    rules = {
        name: {"supported_by": order[: findings // 10], "incompatible_with": order[findings // 3 :]}
        for name, order in orders.items()
    }
    return Rules.from_names(names, rules)


def _noise(rng: np.random.Generator, height: int, width: int) -> Image.Image:
    return Image.fromarray(rng.integers(0, 256, (height, width), dtype=np.uint8))
