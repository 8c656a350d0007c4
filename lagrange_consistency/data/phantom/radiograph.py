"""This module combines a patient's anatomy and findings into a noisy radiograph."""

from collections.abc import Iterator

import numpy as np
from PIL import Image
from scipy.special import expit

from lagrange_consistency.data.phantom.anatomy import SIZE, draw_chests
from lagrange_consistency.data.phantom.difficulty import EASY, Difficulty
from lagrange_consistency.data.phantom.markings import draw_lung
from lagrange_consistency.data.phantom.patients import Patients

BORDERLINE_WIDTH = 0.45  # How gradually a finding fades in as its strength passes 0.
NOISE = 0.018  # Standard deviation of a pixel's noise in a PA view, where white is 1.
POSE = 1.0  # Scales the rotation and the shift.
EXPOSURE = 1.0  # Scales the changes in gain and haze.

_LUNGS = 128  # Drawn once. Each patient has two of them, because strokes are slow to draw.
_BATCH = 16  # Patients whose anatomy is drawn together.
_MARGIN = 12


def radiographs(
    patients: Patients, rng: np.random.Generator, difficulty: Difficulty = EASY
) -> Iterator[Image.Image]:
    """Yield a grey image for each entry of `patients`, in order."""
    visits = np.split(np.arange(len(patients.patient)), np.flatnonzero(np.diff(patients.patient)) + 1)
    lungs = [draw_lung(rng) for _ in range(min(_LUNGS, 2 * len(visits)))]
    grain = rng.standard_normal(64 * SIZE * SIZE, dtype=np.float32)
    visibility = difficulty.contrast * expit(patients.strength / BORDERLINE_WIDTH)
    weights = np.insert(visibility.astype(np.float32), 0, 1, axis=1)  # The normal vessels always show.
    for first in range(0, len(visits), _BATCH):
        batch = visits[first : first + _BATCH]
        chests = draw_chests(len(batch), rng)
        for rows, body, visible in zip(batch, chests.body, chests.lungs, strict=True):
            right, left = rng.integers(len(lungs), size=2)
            layers = np.concatenate([lungs[right][..., ::-1], lungs[left]], axis=-1)
            added = np.einsum("nk,kyx->nyx", weights[rows], layers) * visible
            build = rng.uniform(0.94, 1.05, 2)
            # Dense tissue has little light left to stop, so overlapping findings do not burn out.
            for image, portable in zip(
                1 - (1 - body) * np.exp(-1.4 * added), patients.portable[rows], strict=True
            ):
                yield _expose(_pose(image, build, portable, rng), portable, grain, rng)


def _pose(image: np.ndarray, build: np.ndarray, portable: bool, rng: np.random.Generator) -> np.ndarray:
    """Stretch the chest to the patient's width and height, then turn and shift it."""
    spread = POSE * (1.5 if portable else 1)
    angle, zoom, breath, right, down = rng.uniform(-1, 1, 5)
    cos, sin = np.cos(0.05 * spread * angle), np.sin(0.05 * spread * angle)
    scale = build * (1 + 0.03 * zoom + 0.03 * portable) * (1, 1 + 0.03 * breath)
    matrix = np.array([[cos, sin], [-sin, cos]]) / scale[:, None]
    offset = SIZE / 2 + _MARGIN - matrix @ (SIZE / 2 + 2 * spread * np.array([right, down]))
    edges = np.clip(np.arange(-_MARGIN, SIZE + _MARGIN), 0, SIZE - 1)
    padded = Image.fromarray(image.take(edges, axis=0).take(edges, axis=1))
    affine = (*matrix[0], offset[0], *matrix[1], offset[1])
    return np.asarray(
        padded.transform((SIZE, SIZE), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    )


def _expose(image: np.ndarray, portable: bool, grain: np.ndarray, rng: np.random.Generator) -> Image.Image:
    """Vary the exposure and add noise cut from `grain`. Bedside films are hazier and noisier."""
    gain = 1.1 + EXPOSURE * rng.uniform(-0.15, 0.15)
    haze = EXPOSURE * rng.uniform(-0.05, 0.05) + 0.02 * float(portable)
    start = rng.integers(len(grain) - image.size)
    noise = NOISE * (1.3 if portable else 1) * grain[start : start + image.size].reshape(image.shape)
    return Image.fromarray(
        np.clip(255 * (gain * (image - 0.4) + (0.42 + haze) + noise), 0, 255).astype(np.uint8)
    )
