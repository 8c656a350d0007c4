"""The subcommand that applies a saved model to new images."""

from collections import Counter
from pathlib import Path

from tyro.conf import FlagCreatePairsOff, Positional

from lagrange_consistency.commands.output import DONE, say


def predict(
    model: Positional[Path],
    images: Positional[list[Path]],
    out: Path,
    repair: FlagCreatePairsOff[bool] = False,
    column: str | None = None,
    sheet: str = "",
    grey_range: tuple[float, float] | None = None,
    grey: FlagCreatePairsOff[bool] = False,
    masks: list[Path] | None = None,
    cropped: FlagCreatePairsOff[bool] = False,
    device: str | None = None,
) -> int:
    """Write a saved model's predictions.

    Args:
        model: A file from the `model` column of results.csv.
        images: Image files, folders of them or tables that list them; or one task file.
        out: The CSV file to write.
        repair: Replace each prediction that breaks a rule by the most probable one that does not.
        column: The tables' column of images.
        sheet: The workbooks' sheet.
        grey_range: The values of black and of white in images of more than 8 bits, such as 0 4095.
        grey: Accept colour images for a model of grey ones, and the reverse.
        masks: For a model that crops: a table's column of masks, a folder, or a file for each image.
        cropped: The images are such crops already.
        device: `cpu`, `cuda` or `cuda:N`.
    """
    from lagrange_consistency import load_model
    from lagrange_consistency.spreadsheets import write_csv
    from lagrange_consistency.storage import refuse_existing

    refuse_existing(out)
    table = load_model(model, device).predict(
        images, repair, column, sheet=sheet, grey_range=grey_range, grey=grey, masks=masks, cropped=cropped
    )
    write_csv(out, table)
    say(f"Wrote {len(table):,} predictions to {out}; {(table['broken_rule'] != '').sum():,} break a rule.")
    skipped = table.attrs["skipped"]
    for reason, count in Counter(skipped.values()).items():
        example = next(file for file in skipped if skipped[file] == reason)
        say(f"Skipped {count:,} of the files, such as {example!r} ({reason}).")
    return DONE
