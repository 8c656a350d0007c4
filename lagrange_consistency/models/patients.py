"""A saved model knows its patients by salted hashes of their ids."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lagrange_consistency import storage


@dataclass(frozen=True, eq=False)
class PatientHashes:
    """A set of patients that can be asked about an id, but holds none as text."""

    salt: str
    hashes: np.ndarray  # uint64, sorted

    @classmethod
    def of(cls, ids: Iterable[object]) -> "PatientHashes":
        """Hash the ids. The salt derives from all of them, so the same patients give the same file."""
        distinct = sorted(set(map(_text, ids)) - {""})
        salt = storage.digest(distinct)
        return cls(salt, np.unique(_hashes(distinct, salt)))

    def contains(self, ids: Iterable[object]) -> np.ndarray:
        """Return for each id whether it is in the set. Ids are compared as text."""
        return np.isin(_hashes(ids, self.salt), self.hashes)


def _text(patient: object) -> str:
    return str(patient).strip()


def _hashes(ids: Iterable[object], salt: str) -> np.ndarray:
    key = salt.encode()
    digests = (hashlib.blake2b(_text(each).encode(), digest_size=8, key=key).digest() for each in ids)
    return np.frombuffer(b"".join(digests), dtype="<u8")
