"""The subcommands that draft and check a task file."""

from pathlib import Path

from tyro.conf import Positional

from lagrange_consistency.commands.output import DONE, say
from lagrange_consistency.settings import check_confidence


def check(task: Positional[Path], confidence: float = 0.95, images: bool = True) -> int:
    """Show how a task is read, and what its splits can certify.

    Args:
        task: The task file.
        confidence: The level of the bounds.
        images: Also decode every image, and look for copies of one in two splits.
    """
    from rich.console import Console

    from lagrange_consistency.budget.bounds import smallest_eps
    from lagrange_consistency.data.cohort import read_cohort
    from lagrange_consistency.data.copies import check_leaks
    from lagrange_consistency.data.loading import load_dataset
    from lagrange_consistency.data.splits import check_splits, require_rules
    from lagrange_consistency.logic.analysis import analyse
    from lagrange_consistency.report.check import print_check
    from lagrange_consistency.settings import SMALL_SIZE

    check_confidence(confidence)
    cohort = read_cohort(task, require=())
    try:
        if images:
            dataset = load_dataset(cohort, SMALL_SIZE)
            cohort = dataset.cohort
            check_leaks(dataset)
    finally:  # the tables help even when an image does not open
        print_check(cohort, Console(), lambda groups: smallest_eps(groups, confidence))
    if images:
        say(f"All {len(cohort.names):,} images can be read, and none is in two splits.")
    for note in check_splits(cohort):
        say(note)
    for remark in analyse(cohort.rules):
        say(f"{remark[0].upper()}{remark[1:]}.")
    if cohort.mask_paths is None:  # masks give a budget on shortcuts, which needs no rule
        require_rules(cohort)
    return DONE


def init(
    table: Positional[Path],
    out: Path | None = None,
    sheet: str = "",
    encoding: str = "",
    image: str = "",
    label: tuple[str, ...] = (),
    group: str = "",
) -> int:
    """Draft a task file from a table.

    Args:
        table: The table of images and labels.
        out: The file to write. Default: the table's name, ending in .yaml.
        sheet: The workbook's sheet.
        encoding: That of a text table which is not UTF-8, such as cp1252 or utf-16.
        image: The column of image files. Default: a guess.
        label: The column of classes, or several columns of which each row marks one. Default: a guess.
        group: The column of patients, or `none`. Default: a guess.
    """
    from lagrange_consistency.data.draft import GUESS, draft_task
    from lagrange_consistency.storage import refuse_existing, write_bytes

    out = out or table.with_name(table.name.removesuffix(".gz")).with_suffix(".yaml")
    refuse_existing(out)
    draft = draft_task(table, out, sheet, encoding, image, label, group)
    write_bytes(out, draft.encode())
    for line in draft.splitlines():
        if GUESS in line and not line.startswith("findings:"):
            say(line)
    say(f"Wrote {out}. Check its guesses, fill in the rules, then run: lagrange-consistency check {out}")
    return DONE
