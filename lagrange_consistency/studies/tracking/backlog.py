"""The backlog lists on disk the studies that a store still lacks, so that a later study logs them."""

from contextlib import suppress
from pathlib import Path

from lagrange_consistency import storage
from lagrange_consistency.results.reader import Results
from lagrange_consistency.studies.tracking.folder import TOKEN, is_complete, log_folder, token
from lagrange_consistency.studies.tracking.store import Store, experiment_name


def remember(store: Store, experiment: str, folder: Path, log_images: bool) -> Path:
    """Write a reminder to log `folder` and return its file, which the caller removes once that is done."""
    about = {"folder": str(folder.resolve()), "token": token(folder), "experiment": experiment}
    reminder = _folder(store) / f"{storage.digest(about)}.json"
    with suppress(OSError):  # without it, the same command still logs the study
        storage.write_json(reminder, about | {"log_images": log_images})
    return reminder


def catch_up(store: Store) -> None:
    """Log each remembered study that is complete. One that fails is kept for the next time."""
    for reminder in sorted(_folder(store).glob("[!.]*.json")):
        with suppress(Exception):
            about = storage.read_json(reminder)
            folder = Path(about["folder"])
            if not (folder / TOKEN).exists() or token(folder) != about["token"]:
                reminder.unlink()
            elif is_complete(folder):
                # A name that the store refused has since been corrected, or this study was not logged.
                experiment = about["experiment"] if store.accepts(about["experiment"]) else experiment_name()
                log_folder(store, experiment, Results(folder), about["log_images"], "FINISHED")
                reminder.unlink()


def _folder(store: Store) -> Path:
    return storage.cache_folder() / "unlogged" / storage.digest(store.file or store.uri)
