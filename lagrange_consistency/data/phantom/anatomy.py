"""This module draws healthy chests, as brightness from 0 to 1.

Coordinates are in pixels from the top of the midline.
"""

from dataclasses import dataclass

import numpy as np

SIZE = 96
HILUM = (13.0, 44.0)  # distance from the midline, and from the top

X = (np.arange(SIZE, dtype=np.float32) - (SIZE - 1) / 2)[None, :]
Y = np.arange(SIZE, dtype=np.float32)[:, None]
SIDE = np.abs(X)


@dataclass(frozen=True)
class Chest:
    """These are the healthy chests of several patients, as float32 arrays [patients, SIZE, SIZE]."""

    body: np.ndarray  # The brightness, without vessels or findings.
    lungs: np.ndarray  # How far a marking in the lung shows: 1 in clear lung, less behind the heart.


def step(distance: np.ndarray) -> np.ndarray:
    """Return a soft edge, from 0 at a `distance` of -1 to 1 at +1."""
    return np.clip(0.5 * distance + 0.5, 0, 1)


def blob(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return a Gaussian spot, from offsets in units of its radius."""
    return np.exp(-np.minimum(x * x, 20)) * np.exp(-np.minimum(y * y, 20))


def chest_wall(y: np.ndarray) -> np.ndarray:
    """Return how far the lung reaches from the midline at height `y`."""
    return 12 + 27 * np.clip(1 - (np.maximum(70 - y, 0) / 61) ** 2.4, 0, 1) ** 0.55


def draw_chests(count: int, rng: np.random.Generator) -> Chest:
    """Draw chests that differ in heart size, diaphragm, ribs and build."""

    def vary(low: float, high: float) -> np.ndarray:
        return rng.uniform(low, high, (count, 1, 1)).astype(np.float32)

    wall = chest_wall(Y)
    apex = step((Y - 9 - 0.06 * (SIDE - 14) ** 2 * (SIDE < 14)) / 2.5)
    thorax = step((wall - SIDE) / 2.5) * apex
    dome = vary(70, 77) + vary(1, 4) * (X > 0) + vary(0.016, 0.028) * (SIDE - 18) ** 2
    above_diaphragm = step((dome - Y) / 1.6)

    heart_x, heart_y = (X - vary(4, 7) - 0.16 * (Y - 65)) / vary(15, 21), (Y - 68) / vary(19, 23)
    heart = step(9 * (1 - np.sqrt(heart_x**2 + heart_y**2)))
    aortic_knob = vary(2, 4.5) * (X > 0) * np.exp(-np.minimum(((Y - 31) / 5) ** 2, 20))
    mediastinum = step((vary(4.5, 6.5) + 0.05 * Y + aortic_knob - SIDE) / 2)
    clear = 1 - np.maximum(heart, mediastinum)
    lungs = thorax * above_diaphragm * (0.15 + 0.85 * clear)

    shoulders = step((Y - 7 + 9 * np.exp(-((SIDE / 11) ** 2)) - 0.1 * SIDE) / 3)
    torso = shoulders * step((44.5 + 0.5 * np.maximum(36 - Y, 0) - SIDE) / 3)
    tissue = torso * (vary(0.36, 0.46) + 0.002 * Y + 0.2 * np.exp(-((SIDE / 26) ** 2)) * step((Y - 20) / 40))
    air = vary(0.12, 0.19) + 0.0008 * Y + 0.1 * (SIDE / wall) ** 4 * thorax
    body = tissue + lungs * (air - tissue) + 0.07 * heart * above_diaphragm

    spacing, offset, reach = vary(7.6, 9), vary(0, 6.3), np.minimum(SIDE / wall, 1.1)
    posterior = np.cos((Y - 22 * (reach - 0.35) ** 2 - 3 * reach**6) * (2 * np.pi) / spacing + offset)
    anterior = np.cos((Y + 16 * reach**2) * (2 * np.pi / 1.35) / spacing + offset)
    cage = step((wall + 3 - SIDE) / 1.5) * apex * step((SIDE - 5) / 3)
    ribs = step(2 * posterior - 0.4) + 0.4 * step((reach - 0.55) * 4) * step(2 * anterior - 0.6)
    body += vary(0.06, 0.1) * cage * ribs * (0.25 + 0.75 * above_diaphragm * clear)

    clavicles = step(1.6 - np.abs(Y - vary(21, 25) + vary(0.2, 0.35) * SIDE)) * step((SIDE - 5) / 2)
    spine = step((4.5 - SIDE) / 1.5) * (0.06 + 0.015 * np.cos(Y * 1.1))
    trachea = step(1.8 - SIDE) * step((37 - Y) / 4)
    body += 0.1 * clavicles * torso + spine - 0.15 * trachea
    body += 0.14 * lungs * blob((SIDE - HILUM[0]) / 3.5, (Y - HILUM[1]) / 7)
    body -= vary(0, 0.22) * blob((X - vary(17, 24)) / 6, (Y - 86) / 3.5)  # gas in the stomach
    return Chest(body.astype(np.float32), lungs.astype(np.float32))
