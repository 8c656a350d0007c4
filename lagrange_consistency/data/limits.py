"""The limits on a table's size, past which it is refused before it fills the memory."""

from lagrange_consistency.errors import InputError

MAX_BYTES = 512 * 2**20  # after decompression
MAX_ROWS = 5_000_000
MAX_CELLS = 50_000_000


def check_size(size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Raise if a table of so many bytes, rows and columns is too large."""
    if size > MAX_BYTES:
        raise InputError(f"the table is over the limit of {MAX_BYTES >> 20} MB, uncompressed")
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        raise InputError(f"the table is over the limit of {MAX_ROWS:,} rows or {MAX_CELLS:,} cells")
