"""This simulation of synthetic patients asks whether test bounds cover the true rate as often as they say."""

import itertools

import numpy as np
import tyro

from lagrange_consistency.budget.bounds import upper_bound


def coverage(rate: float, patients: int, images: float, alike: float, draws: int, confidence: float) -> float:
    """Return the share of simulated test splits whose bound is at or above `rate`.

    Patients have `images` images on average, and two of one patient are correlated by `alike`.
    """
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(draws):
        groups = np.repeat(np.arange(patients), rng.geometric(1 / images, patients))
        risks = np.full(patients, rate)
        if alike == 1:
            risks = rng.binomial(1, risks).astype(float)
        elif alike:
            risks = rng.beta(risks * (1 / alike - 1), (1 - risks) * (1 / alike - 1))
        covered += upper_bound(rng.random(len(groups)) < risks[groups], groups, confidence) >= rate
    return covered / draws


def main(draws: int = 4000, confidence: float = 0.95) -> None:
    """Print the lowest and highest coverage over rates of 0.005 to 0.3 and 50 to 1,000 patients."""
    print("| Images a patient | Correlation | Lowest coverage | Highest |\n|---|---|---|---|")
    for images, alike in ((1, 0), (3, 0), (3, 0.3), (3, 1), (10, 0.3), (10, 1)):
        cases = itertools.product((0.005, 0.02, 0.05, 0.3), (50, 250, 1000))
        found = [coverage(rate, patients, images, alike, draws, confidence) for rate, patients in cases]
        print(f"| {images} | {alike} | {min(found):.3f} | {max(found):.3f} |")


if __name__ == "__main__":
    tyro.cli(main)
