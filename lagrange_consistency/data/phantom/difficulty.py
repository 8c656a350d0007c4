"""The easy and the hard phantom differ only in the parameters that are named here."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Difficulty:
    """A difficulty says how plainly findings show, and which training labels the reports give.

    Every finding has a strength in every image, with a standard deviation of 1, and is present above 0.

    Attributes:
        contrast: Scales the brightness of all findings.
        reader_noise: The standard deviation of a reader's error in judging a strength.
        shared_severity: The share of a strength's variance that all findings of an image have in common.
        positive_mention: How many times likelier a report is to mention a finding that is present.
        graded_severity: How much sicker than average the graded training images are, in standard
            deviations of severity. The thesis graded only patients with heart failure.
        negated_severity: The same for the images whose reports call a finding absent. A report on a
            clear chest lists what is not there, while one on a sick chest describes what is.
    """

    contrast: float
    reader_noise: float
    shared_severity: float
    positive_mention: float
    graded_severity: float
    negated_severity: float


# Stored studies recognise their data by its fingerprint, so these values must not change.
EASY = Difficulty(
    contrast=1.0,
    reader_noise=0.2,
    shared_severity=0.45,
    positive_mention=1.5,
    graded_severity=0.0,
    negated_severity=0.0,
)

# The unconstrained default model is about as inconsistent here as that of Wang (2022) on MIMIC-CXR.
# It learns grades from sick patients and absent findings from clear chests, so it grades too low
# for the findings that it reports.
HARD = replace(
    EASY,
    contrast=0.8,
    reader_noise=0.4,
    shared_severity=0.5,
    positive_mention=3.0,
    graded_severity=0.5,
    negated_severity=-0.9,
)
