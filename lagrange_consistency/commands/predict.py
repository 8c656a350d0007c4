"""The subcommand that applies a saved model to new images."""

from pathlib import Path
from typing import TYPE_CHECKING

from tyro.conf import FlagCreatePairsOff, Positional

if TYPE_CHECKING:
    pass

from lagrange_consistency.commands.output import DONE, say


def predict(
    model: Positional[Path],
    images: Positional[list[Path]],
    out: Path,
    repair: FlagCreatePairsOff[bool] = False,
    column: str | None = None,
    device: str | None = None,
) -> int:
    """Write a saved model's predictions.

    Args:
        model: A file from the `model` column of results.csv.
        images: Image files, folders of them, or tables that list them.
        out: The CSV file to write.
        repair: Replace each prediction that breaks a rule by the most probable one that does not.
        column: The tables' column of images.
        device: `cpu`, `cuda` or `cuda:N`.
    """
    from lagrange_consistency import load_model
    from lagrange_consistency.spreadsheets import write_csv
    from lagrange_consistency.storage import refuse_existing

    refuse_existing(out)
    table = load_model(model, device).predict(images, repair, column)
    write_csv(out, table)
    say(f"Wrote {len(table):,} predictions to {out}; {(table['broken_rule'] != '').sum():,} break a rule.")
    return DONE
