"""Each task file in examples/ reads a small synthetic copy of its data set, and `init` drafts one from it."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lagrange_consistency.commands.tasks import check
from lagrange_consistency.data.cohort import read_cohort
from lagrange_consistency.data.draft import draft_task
from lagrange_consistency.data.yaml_text import read_yaml

ROOT = Path(__file__).parents[2]
ROWS = range(120)
HASHES = [hashlib.md5(bytes([row])).hexdigest() for row in ROWS]


def cycle(*values, each=1):
    return [values[row // each % len(values)] for row in ROWS]


def save(path, columns, rows=slice(None), **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame(columns)[rows].to_csv(path, **{"index": False} | options)


def chexpert(home):
    paths = [
        f"CheXpert-v1.0-small/{['train', 'valid'][row // 108]}/patient{row // 3:05}/study1/view{row % 3}.jpg"
        for row in ROWS
    ]
    table = {
        "Path": paths,
        "Sex": cycle("Male", "Female"),
        "Age": cycle(50, 61, 72),
        "Frontal/Lateral": cycle("Frontal", "Frontal", "Lateral"),
    }
    table |= {"No Finding": cycle(None, 1.0, None, None), "Edema": cycle(1.0, None, 0.0, -1.0)}
    table |= dict.fromkeys(["Cardiomegaly", "Lung Opacity", "Pleural Effusion"], cycle(1.0, None, -1.0, 0.0))
    save(home / "CheXpert-v1.0-small/train.csv", table, slice(108))
    save(home / "CheXpert-v1.0-small/valid.csv", table, slice(108, None))
    return paths, "CheXpert-v1.0-small/train.csv", None, [40, 20]


def nih_chestxray14(home):
    names = [f"{row // 2:08}_{row % 2:03}.png" for row in ROWS]
    tags = cycle("No Finding", "Edema|Mass", "Pleural_Thickening", "Mass", "No Finding")
    table = {
        "Image Index": names,
        "Finding Labels": tags,
        "Follow-up #": cycle(0, 1),
        "Patient ID": [row // 2 for row in ROWS],
    }
    save(
        home / "Data_Entry_2017_v2020.csv",
        table | {"Patient Gender": cycle("M", "F"), "View Position": cycle("PA", "AP")},
    )
    (home / "test_list.txt").write_text("\n".join(names[:20]))
    return (
        [f"images_00{row // 50}/images/{names[row]}" for row in ROWS],
        "Data_Entry_2017_v2020.csv",
        "Finding Labels",
        [48, 72],
    )


def ham10000(home):
    table = {
        "lesion_id": [f"HAM_{row // 2:07}" for row in ROWS],
        "image_id": [f"ISIC_{row:07}" for row in ROWS],
    }
    table |= {
        "dx": cycle("nv", "mel", "bkl", each=2),
        "dx_type": cycle("histo", "follow_up"),
        "localization": cycle("back", "face"),
    }
    save(home / "HAM10000_metadata.csv", table)
    return (
        [f"HAM10000_images_part_{1 + row // 60}/ISIC_{row:07}.jpg" for row in ROWS],
        "HAM10000_metadata.csv",
        "dx",
        [80, 40],
    )


def cbis_ddsm(home):
    series = [f"Mass-Training_P_{row // 4:05}_LEFT_{'CC' if row % 4 < 2 else 'MLO'}" for row in ROWS]
    table = {
        "patient_id": [name[14:21] for name in series],
        "abnormality id": cycle(1, 2),
        "mass shape": cycle("OVAL", "IRREGULAR-ARCHITECTURAL_DISTORTION", "N/A"),
    }
    table |= {"mass margins": cycle("CIRCUMSCRIBED", "ILL_DEFINED-SPICULATED"), "assessment": cycle(3, 4, 5)}
    table |= {
        "pathology": cycle("BENIGN", "MALIGNANT", "BENIGN", "BENIGN_WITHOUT_CALLBACK"),
        "subtlety": cycle(1, 2, 3),
    }
    table |= {
        f"{kind} file path": [f"{name}/1.3.6/1.3.7/000000.dcm" for name in series]
        for kind in ("image", "cropped image", "ROI mask")
    }
    save(home / "mass_case_description_train_set.csv", table, slice(100))
    save(home / "mass_case_description_test_set.csv", table, slice(100, None))
    files = [
        f"CBIS-DDSM/{name}/07-20-2016-DDSM-1/1.000000-full mammogram images-2/1-1.dcm" for name in series
    ]
    return files, "mass_case_description_train_set.csv", "pathology", [30, 30]


def skincon(home):
    concepts = dict.fromkeys(read_yaml(ROOT / "examples/skincon.yaml")["findings"], cycle(0, 1, 0))
    table = {
        "ImageID": [f"{name}.jpg" for name in HASHES],
        **concepts,
        "Do not consider this image": cycle(0, 0, 0, 1),
    }
    save(home / "annotations_fitzpatrick17k.csv", table, slice(60), index=True)
    table = {
        "md5hash": HASHES,
        "fitzpatrick_scale": cycle(1, 2, -1),
        "label": [f"disease {'abcdefghijklmnopqrstuvwx'[row % 24]}" for row in ROWS],
    }
    save(
        home / "fitzpatrick17k.csv",
        table | {"three_partition_label": cycle("non-neoplastic", "benign", "malignant")},
    )
    return (
        [f"images/{name}.jpg" for name in HASHES[1:]],
        "fitzpatrick17k.csv",
        "three_partition_label",
        [14, 15, 15],
    )


def ph2(home):
    names, classes = [f"IMD{row:03}" for row in ROWS], ["Common Nevus", "Atypical Nevus", "Melanoma"]
    table = {"Image Name": names, "Histological Diagnosis": cycle("", "", "", "Blue Nevus", "", "Melanoma")}
    table |= {name: ["X" * (row % 3 == index) for row in ROWS] for index, name in enumerate(classes)}
    table |= {
        "Asymmetry\n(0/1/2)": cycle(0, 1, 2),
        "Pigment Network\n(AT/T)": cycle("T", "AT"),
        "Dots/Globules\n(A/AT/T)": cycle("A", "T", "AT"),
    }
    table |= {
        f"{name}\n(A/P)": cycle("A", "A", "P")
        for name in ("Streaks", "Regression Areas", "Blue-Whitish Veil")
    }
    with pd.ExcelWriter(home / "PH2_dataset.xlsx") as book:
        pd.DataFrame({"Legends": ["A: absent"]}).to_excel(book, index=False)
        pd.DataFrame(table | {"White": cycle("X", "")}).to_excel(book, index=False, startrow=12)
    files = [f"PH2 Dataset images/{name}/{name}_Dermoscopic_Image/{name}.bmp" for name in names]
    return (
        files + [f"PH2 Dataset images/{name}/{name}_lesion/{name}_lesion.bmp" for name in names],
        "PH2_dataset.xlsx",
        classes,
        [40, 40, 40],
    )


def vindr_cxr(home):
    # One reader draws three boxes on a normal image, and two readers mark the heart on an abnormal one.
    seen = (
        ["Nodule/Mass"] * 3
        + ["No finding"] * 2
        + ["Cardiomegaly", "ILD", "ILD", "Cardiomegaly", "No finding"]
    )
    table = {
        "image_id": [HASHES[row // 5] for row in ROWS],
        "rad_id": cycle("R1", "R1", "R1", "R2", "R3"),
        "class_name": cycle(*seen),
    }
    save(home / "annotations/annotations_train.csv", table | {"x_min": [row * 1.5 for row in ROWS]})
    return (
        [f"train/{name}.dicom" for name in HASHES[:24]],
        "annotations/annotations_train.csv",
        "class_name",
        [12, 12],
    )


def cub_200(home):
    species = [
        "059.California_Gull",
        "067.Anna_Hummingbird",
        "118.House_Sparrow",
        "182.Yellow_Warbler",
        "017.Cardinal",
    ]
    ids, paths = (
        [row + 1 for row in ROWS],
        [f"{species[row // 24]}/Bird_{row % 24:04}_{row}.jpg" for row in ROWS],
    )
    text = {"sep": " ", "header": False}
    save(home / "images.txt", {"id": ids, "path": paths}, **text)
    save(home / "image_class_labels.txt", {"id": ids, "class": cycle(1, 2, 3, 4, 5, each=24)}, **text)
    save(home / "classes.txt", {"class": range(1, 6), "name": species}, **text)
    save(home / "train_test_split.txt", {"id": ids, "train": cycle(1, 1, 0)}, **text)
    lines = [
        f"{id} {at} {int(at in (id % 10, 11))} 3 {'0  ' * (id == 7)}1.5\n"
        for id in ids
        for at in range(1, 13)
    ]
    (home / "attributes").mkdir()
    (home / "attributes/image_attribute_labels.txt").write_text("".join(lines))
    return [f"images/{path}" for path in paths], None, None, [24] * 4


def derm7pt(home):
    table = {
        "case_num": [row + 1 for row in ROWS],
        "diagnosis": cycle("clark nevus", "melanoma (in situ)", "melanosis"),
    }
    table |= {
        "pigment_network": cycle("typical", "atypical", "absent"),
        "blue_whitish_veil": cycle("absent", "present"),
    }
    table |= dict.fromkeys(["streaks", "dots_and_globules"], cycle("absent", "irregular", "regular"))
    table |= {
        "pigmentation": cycle("absent", "diffuse irregular"),
        "regression_structures": cycle("absent", "blue areas"),
    }
    table |= {
        "vascular_structures": cycle("absent", "dotted", "comma"),
        "derm": [f"NEL/Nel{row:03}.jpg" for row in ROWS],
    }
    save(home / "meta/meta.csv", table)
    save(home / "meta/valid_indexes.csv", {"indexes": range(20)})
    save(home / "meta/test_indexes.csv", {"indexes": range(20, 50)})
    return [f"images/{name}" for name in table["derm"]], "meta/meta.csv", "diagnosis", [80, 40]


@pytest.mark.parametrize(
    "make", [chexpert, nih_chestxray14, ham10000, cbis_ddsm, skincon, ph2, vindr_cxr, cub_200, derm7pt]
)
def test_an_example_and_a_draft_read_the_published_layout(tmp_path, make):
    files, table, label, counts = make(tmp_path)
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).touch()
    example = Path(shutil.copy(ROOT / "examples" / f"{make.__name__.replace('_', '-')}.yaml", tmp_path))
    cohort = read_cohort(example)
    assert np.bincount(cohort.classes[cohort.classes >= 0]).tolist() == counts
    assert all(path.is_file() for path in cohort.paths) and (cohort.findings == 1).any()
    assert check(example, images=False) == 0
    if table:
        draft = tmp_path / "draft.yaml"
        draft.write_text(draft_task(tmp_path / table, draft), encoding="utf-8")
        assert read_yaml(draft)["label"] == label if label else "an unsure one" in draft.read_text()
        drafted = read_cohort(draft)
        assert len(set(drafted.groups)) < len(drafted.groups) or not cohort.group_ids
        assert make is cbis_ddsm or all(path.is_file() for path in drafted.paths)


SHARED = ROOT.parent / "shared/data"


@pytest.mark.skipif(not SHARED.exists(), reason="needs the data sets in ../shared")
def test_the_real_labels_nearly_always_keep_their_rules():
    cells = read_cohort(ROOT / "examples/wbcatt-categorical.yaml")
    assert len(cells.rules.categorical) == 11 and len(cells.rules.each) == 8
    assert cells.rules.broken_by(cells.classes, cells.findings)[cells.rows("train")].mean(axis=0).max() < 0.01
    breast = read_cohort(SHARED / "breast/task.yaml")
    assert breast.rules.broken_by(breast.classes, breast.findings).any(axis=1).sum() == 10
    assert breast.findings[:, breast.rules.findings.index("angular")].sum() == 42
