"""The studies that a store still lacks, so that any later study can log them."""

from contextlib import suppress
from pathlib import Path

from lagrange_consistency import storage
from lagrange_consistency.results.reader import Results
from lagrange_consistency.studies.tracking.folder import TOKEN, is_complete, log_folder, token
from lagrange_consistency.studies.tracking.store import Store


def remember(store: Store, experiment: str, folder: Path, log_images: bool) -> Path:
    """Returns the reminder, to be removed once the study is logged in full."""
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
                log_folder(store, about["experiment"], Results(folder), about["log_images"], "FINISHED")
                reminder.unlink()


def _folder(store: Store) -> Path:
    return storage.cache_folder() / "unlogged" / storage.digest(store.file or store.uri)
