"""Who is imaged, how strong each finding is, and which labels are known."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from lagrange_consistency.logic.rules import EDEMA

# The task's difficulty. Strengths have a standard deviation of 1.
BORDERLINE_WIDTH = 0.45  # How slowly a finding fades in around its threshold. Larger is harder.
READER_NOISE = 0.2  # Added to a strength before it is thresholded into a label. Larger is harder.
SHARED_SEVERITY = 0.45  # Share of a strength's variance common to all findings. Smaller is harder.
LABELLED_SHARE = 0.15  # Of training images, for the grade and for each finding.

PATIENT_SEVERITY = 0.4  # Share of the severity's variance that a patient's images have in common.
POSITIVE_MENTION = 1.5  # How much likelier a finding is to be labelled where it is present.
PREVALENCE = {
    "vascular_congestion": 0.45,
    "hilar_congestion": 0.35,
    "peribronchial_cuffing": 0.28,
    "septal_lines": 0.20,
    "interstitial_abnormality": 0.27,
    "air_bronchograms": 0.10,
    "parenchymal_opacity": 0.15,
}
_PREVALENCE = np.array([PREVALENCE[name] for name in EDEMA.findings])


@dataclass(frozen=True)
class Patients:
    """One entry for each image. A patient's images are adjacent."""

    patient: np.ndarray  # int [N], from 0
    split: np.ndarray  # str [N]
    portable: np.ndarray  # bool [N]: a bedside AP view, not PA
    strength: np.ndarray  # float [N, K]: positive where the finding is above its threshold

    @property
    def visibility(self) -> np.ndarray:
        """Float32 [N, K], from 0 to 1: how strongly each finding is drawn."""
        return expit(self.strength / BORDERLINE_WIDTH).astype(np.float32)


def sample_patients(sizes: Mapping[str, int], rng: np.random.Generator) -> Patients:
    """Patients with 2 to 6 images each, and exactly `sizes[split]` images in each split."""
    visits = [count for size in sizes.values() for count in _visits(size, rng)]
    patient = np.repeat(np.arange(len(visits)), visits)
    severity = _mix(rng.normal(size=len(visits))[patient], PATIENT_SEVERITY, rng)
    shared = np.broadcast_to(severity[:, None], (len(patient), len(_PREVALENCE)))
    return Patients(
        patient=patient,
        split=np.repeat(list(sizes), list(sizes.values())),
        portable=rng.random(len(patient)) < expit(0.5 * severity),
        strength=_mix(shared, SHARED_SEVERITY, rng) + ndtri(_PREVALENCE),
    )


def label_table(patients: Patients, rng: np.random.Generator) -> pd.DataFrame:
    """The task's table. The grade is that of the most severe finding, so labels obey the rules."""
    present = patients.strength + rng.normal(0, READER_NOISE, patients.strength.shape) > 0
    grade = (present * EDEMA.supports.argmax(axis=0)).max(axis=1)

    held_out = patients.split != "train"
    mention = np.where(present, POSITIVE_MENTION, 1) / (1 + (POSITIVE_MENTION - 1) * _PREVALENCE)
    mentioned = held_out[:, None] | (rng.random(present.shape) < LABELLED_SHARE * mention)
    graded = held_out | (rng.random(len(grade)) < LABELLED_SHARE)

    table = pd.DataFrame(
        {
            "image": [f"images/{row:05d}.png" for row in range(len(grade))],
            "patient": [f"p{patient:04d}" for patient in patients.patient],
            "split": patients.split,
            "view": np.where(patients.portable, "AP", "PA"),
            "grade": np.where(graded, np.array(EDEMA.classes)[grade], ""),
        }
    )
    table[list(EDEMA.findings)] = np.where(mentioned, present.astype(int).astype(str), "")
    return table


def _visits(images: int, rng: np.random.Generator) -> list[int]:
    """Counts from 2 to 6 that add up to `images`."""
    counts = []
    while images > 6:
        counts.append(int(rng.integers(2, min(6, images - 2), endpoint=True)))
        images -= counts[-1]
    return [*counts, images]


def _mix(common: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Standard normal values that take `share` of their variance from `common`."""
    return np.sqrt(share) * common + np.sqrt(1 - share) * rng.normal(size=common.shape)
