"""Builds the image files and tasks that the tests of pixels read."""

import numpy as np
import pydicom
from PIL import Image

from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.inputs import read_inputs
from lagrange_consistency.data.loading import load_dataset


def save(path, pixels, **options):
    Image.fromarray(pixels).save(path, **options)
    return path


def dicom(path, pixels, kind="MONOCHROME2", bits=12, **tags):
    data = pydicom.Dataset()
    data.SOPClassUID, data.SOPInstanceUID = pydicom.uid.SecondaryCaptureImageStorage, "1.2.3"
    data.set_pixel_data(pixels, kind, bits, generate_instance_uid=False)
    data.update(tags)
    data.save_as(path, enforce_file_format=True)
    return path


def scene(seed, shape=(32, 32)):
    """Smooth shapes under a little grain, as uint8 from about 20 to 235."""
    rng = np.random.default_rng(seed)
    smooth = np.asarray(Image.fromarray(rng.random((5, 5), np.float32)).resize(shape[::-1], Image.BICUBIC))
    smooth = (smooth - smooth.min()) / np.ptp(smooth)
    return (25 + 205 * smooth + rng.normal(0, 2, shape)).round().astype(np.uint8)


def deepen(pixels, white=4095):
    return np.rint(pixels * (white / 255)).astype(np.uint16)


def cohort_of(task, train, test=(), columns=None, **keys):
    """The cohort of a task on these files, with further `columns` of the table."""
    columns = {"image": [*train, *test], "split": ["train"] * len(train) + ["test"] * len(test)} | (
        columns or {}
    )
    columns["grade"] = ["xy"[row % 2] for row in range(len(columns["image"]))]
    table = "".join(",".join(map(str, row)) + "\n" for row in [columns, *zip(*columns.values(), strict=True)])
    return read_cohort(task(table, classes="{x: , y: }", findings=None, group="none", **keys), ())


def dataset_of(*arguments, size=32, **keys):
    return load_dataset(cohort_of(*arguments, **keys), size)


def predicted(images, preprocessing, **options):
    """The pixels that a model with this preprocessing is given."""
    return np.concatenate(list(read_inputs(images, preprocessing, **options).batches()))
