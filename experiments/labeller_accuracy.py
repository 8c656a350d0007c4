"""How well does the labeller agree with the tags that people gave to Open-i's chest X-ray reports?"""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import tyro
from tyro.conf import Positional

from lagrange_consistency.data.mimic import label_report


def labelled_reports(archive: Path) -> Iterator[dict[str, object]]:
    """Yield our labels beside the tags, for each report that has findings or an impression."""
    with tarfile.open(archive) as members:
        for member in members:
            if not member.name.endswith(".xml") or not (file := members.extractfile(member)):
                continue
            report = ElementTree.parse(file)
            parts = {part.get("Label"): part.text or "" for part in report.iter("AbstractText")}
            if parts["FINDINGS"] or parts["IMPRESSION"]:
                labels = label_report(f"FINDINGS: {parts['FINDINGS']}\n\nIMPRESSION: {parts['IMPRESSION']}")
                tags = {(tag.text or "").partition("/")[0].strip().lower() for tag in report.iter("major")}
                yield {
                    "half": "odd" if int(Path(member.name).stem) % 2 else "even",
                    "grade": labels.grade or "unknown",
                    "found": bool(labels.findings["vascular_congestion"]),
                    "congestion": "pulmonary congestion" in tags,
                    "edema": "pulmonary edema" in tags,
                    "normal": tags == {"normal"},
                }


def main(archive: Positional[Path]) -> None:
    """Score the labeller on NLMCXR_reports.tgz. Its rules were developed on the odd-numbered reports."""
    for half, reports in pd.DataFrame(labelled_reports(archive)).groupby("half"):
        right = (reports["found"] & reports["congestion"]).sum()
        print(f"{len(reports):,} {half}-numbered reports")
        print(f"  vascular_congestion: precision {right}/{reports['found'].sum()}", end=", ")
        print(f"recall {right}/{reports['congestion'].sum()}")
        for tag in ("normal", "congestion", "edema"):
            print(
                f"  grades where the tag is {tag}:", reports["grade"][reports[tag]].value_counts().to_dict()
            )


if __name__ == "__main__":
    tyro.cli(main)
