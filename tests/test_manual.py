"""The manual's links lead somewhere, and its tutorial agrees with the code."""

import functools
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tyro

from lagrange_consistency import cli
from lagrange_consistency.data.cohort import read_cohort

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"
EXAMPLE = ROOT / "examples/breast.yaml"
BREAST = ROOT.parent / "shared/data/breast"


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the anchors that GitHub makes of a page's headings."""
    headings = re.findall(r"(?m)^#+ +(.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for link in re.findall(r"\]\((?!https?://)([^)\s]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            yield link


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# `Our` page's top\n```\n# code\n```\n[1](#our-pages-top) [2](a.md#code) [3](b.md)")
    assert list(broken_links(page)) == ["a.md#code", "b.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_heading(page):
    assert list(broken_links(page)) == []


def test_the_tutorial_shows_the_example_task():
    (shown,) = blocks(TUTORIAL, "yaml")
    assert shown == re.sub(r"(?m)^#.*\n", "", EXAMPLE.read_text(encoding="utf-8"))


def test_the_tutorials_commands_parse():
    lines = "".join(blocks(TUTORIAL, "sh")).replace("\\\n", "").splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("lagrange-consistency ")]
    assert [name for name, *_ in commands] == ["init", "check", "budget", "predict", "export"]
    for name, *arguments in commands:
        function = getattr(cli, name)
        stand_in = functools.wraps(function)(lambda *args, **kwargs: "parsed")
        assert tyro.cli(stand_in, args=arguments) == "parsed"


@pytest.mark.skipif(not BREAST.exists(), reason="needs the data sets in ../shared")
def test_the_example_task_reads_the_published_workbook(tmp_path):
    for part in BREAST.glob("BrEaST*"):
        (tmp_path / part.name).symlink_to(part)
    cohort = read_cohort(Path(shutil.copy(EXAMPLE, tmp_path)))
    assert np.bincount(cohort.classes).tolist() == [154, 98]
    assert cohort.rules.broken_by(cohort.classes, cohort.findings).sum(axis=0).tolist() == [5, 2, 0, 6]
