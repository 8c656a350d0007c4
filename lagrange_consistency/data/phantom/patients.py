"""This module samples the phantom's patients, their findings, and the labels that their reports give."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from lagrange_consistency.data.phantom.difficulty import EASY, Difficulty
from lagrange_consistency.logic.rules import EDEMA

LABELLED_SHARE = 0.15  # About this share of training images has the grade, and likewise each finding.
PATIENT_SEVERITY = 0.4  # Share of the severity's variance that a patient's images have in common.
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
    """These arrays describe the patient in each image. A patient's images are adjacent."""

    patient: np.ndarray  # int [N], from 0
    split: np.ndarray  # str [N]
    portable: np.ndarray  # bool [N]: a bedside AP view, not PA
    severity: np.ndarray  # float [N], standard normal: how sick the patient is on that day
    strength: np.ndarray  # float [N, K]: positive where the finding is above its threshold


def sample_patients(
    sizes: Mapping[str, int], rng: np.random.Generator, difficulty: Difficulty = EASY
) -> Patients:
    """Sample patients with 2 to 6 images each, and exactly `sizes[split]` images in each split."""
    visits = [count for size in sizes.values() for count in _visits(size, rng)]
    patient = np.repeat(np.arange(len(visits)), visits)
    severity = _mix(rng.normal(size=len(visits))[patient], PATIENT_SEVERITY, rng)
    shared = np.broadcast_to(severity[:, None], (len(patient), len(_PREVALENCE)))
    return Patients(
        patient=patient,
        split=np.repeat(list(sizes), list(sizes.values())),
        portable=rng.random(len(patient)) < expit(0.5 * severity),
        severity=severity,
        strength=_mix(shared, difficulty.shared_severity, rng) + ndtri(_PREVALENCE),
    )


def label_table(patients: Patients, rng: np.random.Generator, difficulty: Difficulty = EASY) -> pd.DataFrame:
    """Build the task's table, in which only training images lack labels.

    The grade is that of the most severe finding, so the labels obey the rules.
    """
    present = patients.strength + rng.normal(0, difficulty.reader_noise, patients.strength.shape) > 0
    grade = (present * EDEMA.supports.argmax(axis=0)).max(axis=1)

    graded, mentioned = _reported(patients.severity, present, rng, difficulty)
    held_out = patients.split != "train"
    graded, mentioned = graded | held_out, mentioned | held_out[:, None]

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


def _reported(
    severity: np.ndarray, present: np.ndarray, rng: np.random.Generator, difficulty: Difficulty
) -> tuple[np.ndarray, np.ndarray]:
    """Return which grades [N] and which findings [N, K] can be read from the images' reports."""
    affirmed, negated = difficulty.positive_mention, _selection(severity, difficulty.negated_severity)
    average = 1 + (affirmed - 1) * _PREVALENCE
    mention = np.where(present, affirmed, negated[:, None]) / average
    mentioned = rng.random(present.shape) < LABELLED_SHARE * mention
    grading = LABELLED_SHARE * _selection(severity, difficulty.graded_severity)
    return rng.random(len(severity)) < grading, mentioned


def _selection(severity: np.ndarray, mean: float) -> np.ndarray:
    """Return relative chances, 1 on average, that pick images whose severity averages `mean`."""
    return np.exp(mean * severity - mean**2 / 2)


def _visits(images: int, rng: np.random.Generator) -> list[int]:
    """Return numbers of images per patient, each from 2 to 6, that add up to `images`."""
    counts = []
    while images > 6:
        counts.append(int(rng.integers(2, min(6, images - 2), endpoint=True)))
        images -= counts[-1]
    return [*counts, images]


def _mix(common: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Return standard normal values that take `share` of their variance from `common`."""
    return np.sqrt(share) * common + np.sqrt(1 - share) * rng.normal(size=common.shape)
