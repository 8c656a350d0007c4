"""Every report here is made up."""

import csv
import random
import textwrap
from pathlib import Path

import numpy as np
import pytest

from lagrange_consistency.cli import main
from lagrange_consistency.data.mimic import label_report, label_table
from lagrange_consistency.errors import InputError
from lagrange_consistency.logic.rules import EDEMA

VASCULAR, HILAR, CUFFING, SEPTAL, INTERSTITIAL, BRONCHOGRAMS, OPACITY = EDEMA.findings

TERMS = {
    VASCULAR: "vascular congestion, vascular enlargement, vascular plethora, vascular engorgement, "
    "vascular prominence, cephalization, cephalisation, engorgement of the pulmonary vessels",
    HILAR: "hilar congestion, hilar engorgement, hilar prominence, hilar infiltrates, prominence of the hila",
    CUFFING: "bronchial cuffing, peri-bronchial cuffing, bronchial wall thickening",
    SEPTAL: "septal lines, septal thickening, Kerley B lines, B-lines, thickening of the interlobular septa",
    INTERSTITIAL: "interstitial abnormality, interstitial markings, interstitial process, "
    "interstitial thickening, interstitial infiltrates, interstitial oedema, interstitial pulmonary edema",
    BRONCHOGRAMS: "air bronchograms, air-bronchogram",
    OPACITY: "parenchymal opacity, air space opacities, alveolar opacification, parenchymal infiltrates",
}
AFFIRMED = [
    "No change in the X.",
    "There has been no significant interval change in X.",
    "No improvement in X.",
    "Not much change in X.",
    "X has not resolved.",
    "X has almost completely resolved.",
    "Near-complete resolution of X.",
    "Resolving X.",
    "X is not significantly changed.",
    "No effusion, but there is X.",
    "No pneumothorax; X.",
    "No pneumothorax, mild X.",
    "No pneumothorax is seen and X persists.",
    "No pneumothorax, and there is X.",
    "No pneumothorax, X is unchanged.",
    "X without effusion.",
    "X persists and the effusion has resolved.",
    "Mild X, effusion has resolved.",
    "X with resolved effusion.",
    "Resolution of the effusion with persistent X.",
    "X, possibly from fluid overload.",
    "X, and the heart is normal.",
    "X is likely due to heart failure.",
    "X, although pneumonia cannot be excluded.",
    "Findings are consistent with X.",
    "Possible small effusion and mild X.",
    "X was not present on the prior study.",
    "There has been some clearing of the X.",
    "No cavity within the X.",
    "Cardiomegaly (no effusion) and X.",
    "X for which pneumonia cannot be excluded.",
    "Right middle or lower lobe X.",
    "Limited evaluation of the bases due to X.",
    "Since May 3 X has increased.",
    "No pneumothorax - X unchanged.",
    "No pneumothorax\nMild X",
    "1. No pneumothorax\n2. X",
    "Pneumothorax: no\nLungs: X",
]
NEGATED = [
    "No X.",
    "NO EVIDENCE OF X.",
    "No definite X.",
    "No effusion, pneumothorax, X or consolidation.",
    "There is no focal consolidation, large effusion, or X.",
    "No consolidation, X, or effusion is seen.",
    "No effusion larger than 1.5 cm or X.",
    "The lungs are clear without X.",
    "Neither effusion nor X is present.",
    "No opacity to suggest X.",
    "X has resolved.",
    "The previously seen X has now completely resolved.",
    "X and the effusions have resolved.",
    "The X, seen on ___, has resolved.",
    "Interval resolution of X.",
    "X is no longer seen.",
    "X is not present.",
    "I don't see X.",
    "X: none.",
    "X - none.",
    "X has not recurred.",
    "Complete clearing of X.",
    "No interval change or X.",
    "No changes of X.",
    "Interval clearing of X.",
]
HEDGED = [
    "Cannot exclude X.",
    "X cannot be excluded.",
    "X is not entirely excluded.",
    "It is difficult to rule out X.",
    "Possible X.",
    "There may be mild X.",
    "X may be present.",
    "X is suspected.",
    "Haziness could reflect atelectasis, infection or X.",
    "Atelectasis vs. X.",
    "X versus atelectasis.",
    "Atelectasis or X.",
    "Appearance is concerning for X.",
    "? X",
    "No new X.",
    "No newly appeared X.",
    "X would be difficult to exclude.",
    "X is also possible in this setting.",
    "X can have this appearance.",
    "X, if any, is minimal.",
    "X: not assessed",
    "No effusion, possible X.",
    "Evaluate for X.",
    "History of X.",
    "The differential is long; it includes X.",
]


@pytest.mark.parametrize("finding", TERMS)
def test_terms_give_their_finding_and_its_grade(finding):
    grade = EDEMA.classes[EDEMA.supports[:, EDEMA.findings.index(finding)].argmax()]
    for term in TERMS[finding].split(", "):
        labels = label_report(f"There is {term}.")
        assert (labels.grade, labels.stated) == (grade, {finding: True}), term


@pytest.mark.parametrize(
    ("sentence", "expected"),
    [(s, known) for group, known in ((AFFIRMED, True), (NEGATED, False), (HEDGED, None)) for s in group],
)
def test_scope(sentence, expected):
    for finding, terms in TERMS.items():
        term = terms.split(", ")[0]
        assert label_report(sentence.replace("X", term)).findings[finding] is expected, term


@pytest.mark.parametrize(
    ("text", "grade", "stated"),
    [
        ("The pulmonary vasculature is engorged.", "mild", {VASCULAR: True}),
        ("The pulmonary vasculature is not engorged.", "none", {VASCULAR: False}),
        ("No effusion and the hila are mildly prominent.", "mild", {HILAR: True}),
        ("Hilar and vascular congestion.", "mild", {HILAR: True, VASCULAR: True}),
        ("Interstitial and alveolar opacities.", "severe", {INTERSTITIAL: True, OPACITY: True}),
        ("Kerley lines and cephalization.", "moderate", {SEPTAL: True, VASCULAR: True}),
        ("Vascular congestion without pulmonary edema.", "mild", {VASCULAR: True}),
        ("Severe pulmonary oedema.", "severe", {}),
        ("No pulmonary edema.", "none", {}),
        ("No fluid overload.", "none", {}),
        ("No acute cardiopulmonary process.", "none", {}),
        ("No severe pulmonary edema.", None, {}),
        ("No interstitial edema.", None, {INTERSTITIAL: False}),
        ("The interstitial markings are normal.", None, {INTERSTITIAL: False}),
        ("Interstitial and alveolar edema.", "severe", {INTERSTITIAL: True}),
        ("No soft tissue edema.", None, {}),
        ("Moderate pulmonary edema.", None, {}),
        ("Possible pulmonary edema. No acute cardiopulmonary process.", None, {}),
        ("", None, {}),
        # Conflicts
        ("Vascular congestion. No vascular congestion.", None, {VASCULAR: None}),
        ("Mild pulmonary edema. No vascular congestion.", None, {VASCULAR: False}),
        ("Septal lines. No septal lines. Hilar congestion.", "mild", {SEPTAL: None, HILAR: True}),
        ("Possible interstitial edema. IMPRESSION: Interstitial edema.", "moderate", {INTERSTITIAL: True}),
    ],
)
def test_grades(text, grade, stated):
    labels = label_report(text)
    assert (labels.grade, labels.stated) == (grade, stated)


SENTENCES = [
    line.split("|")
    for line in Path(__file__).with_name("labeller_sentences.txt").read_text().splitlines()
    if not line.startswith("#")
]


@pytest.mark.parametrize("kind", dict.fromkeys(kind for kind, *_ in SENTENCES))
def test_each_kind_of_sentence(kind):
    for _, text, grades, expected in (row for row in SENTENCES if row[0] == kind):
        grade, *cells = (cell or "-" for cell in label_report(text).cells())
        assert grade in grades.split(","), text
        if expected:
            start, values = expected.split("=")
            index = next(index for index, name in enumerate(EDEMA.findings) if name.startswith(start))
            assert cells[index] in values.split(","), text


def test_any_report_keeps_the_rules_whatever_its_case_and_wet_read():
    rng = random.Random(0)
    for _ in range(200):
        text, wet_read = (" ".join(row[1] for row in rng.sample(SENTENCES, 3)) for _ in range(2))
        labels = label_report(text)
        assert label_report(f"WET READ: {wet_read}\nFINAL REPORT\n{text.upper()}") == labels, text
        if labels.grade:
            findings = [[int(cell or -1) for cell in labels.cells()[1:-1]]]
            assert not EDEMA.broken_by(
                np.array([EDEMA.classes.index(labels.grade)]), np.array(findings)
            ).any()


@pytest.mark.parametrize(
    ("text", "edema"),
    [
        ("Mild pulmonary edema persists.", True),
        ("Interstitial edema, with no alveolar edema.", True),
        ("Congestion without edema.", False),
        ("Edema cannot be excluded.", None),
        ("Edema. No edema.", None),
        ("Soft tissue edema.", None),
    ],
)
def test_edema_is_marked_even_where_it_has_no_grade(text, edema):
    assert label_report(text).edema_stated is edema


def test_findings_above_the_grade_are_absent_unless_hedged():
    assert label_report("No pulmonary edema.").cells() == ["none", "0", "0", "0", "", "0", "", "0", "0"]
    assert label_report("Hilar congestion.").cells() == ["mild", "", "1", "", "0", "0", "0", "0", ""]
    hedged = label_report("Hilar congestion. Cannot exclude interstitial edema.")
    assert hedged.cells() == ["mild", "", "1", "", "0", "", "0", "0", ""]


@pytest.mark.parametrize("grade", EDEMA.classes)
@pytest.mark.parametrize(
    "text", ["Air bronchograms. Kerley lines.", "No septal lines or interstitial edema."]
)
def test_a_grade_from_elsewhere_never_breaks_the_rules(text, grade):
    findings = [int(cell or -1) for cell in label_report(text).with_grade(grade).cells()[1:-1]]
    assert not EDEMA.broken_by(np.array([EDEMA.classes.index(grade)]), np.array([findings])).any()


@pytest.mark.parametrize("newline", ["\n ", "\r\n"])
def test_lines_may_wrap_anywhere(newline):
    text = "FINDINGS: No effusion, air bronchograms or Kerley B lines. Mild pulmonary vascular congestion."
    for width in range(15, 80):
        stated = label_report(newline.join(textwrap.wrap(text, width))).stated
        assert stated == {VASCULAR: True, SEPTAL: False, BRONCHOGRAMS: False}, width


@pytest.mark.parametrize(
    "text",
    [
        "INDICATION: Kerley lines.\nFINDINGS: Hilar congestion.",
        "Clinical history: CHF. Kerley lines. Impression: hilar congestion.",
        "HISTORY\nDyspnea.\n\nKerley lines last week.\n\nFINDINGS\nHilar congestion.",
        " REASON FOR EXAM:\n \n Kerley lines.\n \n Hilar congestion.\n \n IMPRESSION: As above.",
        "INDICATION: Kerley lines\nPORTABLE CHEST: Hilar congestion.",
        "COMPARISON: CT with Kerley lines. Hilar congestion is new.",
        "FINDINGS: Hilar congestion.\nTECHNIQUE: Chosen to show Kerley lines.",
        "WET READ: Kerley lines.\n______\n FINAL REPORT\n Hilar congestion.",
        "WET READ: ___\n Wires.\n\n Kerley lines.\n\n FINAL REPORT\n Hilar congestion.",
        "WET READ: ___\n IMPRESSION: Kerley lines, see final report.\n FINAL REPORT\n Hilar congestion.",
        "WET READ: Wires.\n WET READ VERSION #2 ___\n Kerley lines.\n FINAL REPORT\n Hilar congestion.",
        "PROVISIONAL FINDINGS IMPRESSION (PFI): ___\n Kerley lines.\n FINAL REPORT\n Hilar congestion.",
        "Preliminary report\nFindings: Kerley lines.\nFinal report:\nHilar congestion.",
        "WET READ: Kerley lines.\n FINAL ADDENDUM\n Hilar congestion.\n FINAL REPORT\n Wires.",
        "IMPRESSION: Hilar congestion.\n WET READ: ___\n\n IMPRESSION: Kerley lines.",
        "WET READ VERSION #1: Kerley lines.\n FINDINGS: Hilar congestion.",
    ],
)
def test_only_sections_about_the_image_count(text):
    assert label_report(text).stated == {HILAR: True}


def test_table_keeps_its_columns_and_runs_no_formula(tmp_path):
    table = tmp_path / "reports.csv"
    table.write_text(
        'id;=note;Report\n007;=1+1;"No pulmonary\nedema."\n-2.5;@é;- Kerley lines\n9;;\n', "utf-8"
    )
    with label_table(table, tmp_path / "out.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["id", "'=note", "Report", "grade", *EDEMA.findings, "edema_stated"]
    assert [row[:4] for row in rows] == [
        ["007", "'=1+1", "No pulmonary\nedema.", "none"],
        ["-2.5", "'@é", "'- Kerley lines", "moderate"],
        ["9", "", "", ""],
    ]


@pytest.mark.parametrize(
    ("text", "options", "grades"),
    [
        ('"Septal lines, as before."\nNo edema.\n', "", ["moderate", "none"]),
        ("Lungs clear\nCephalization\n", "", ["none", "mild"]),
        ("Cardiomegaly.\nCephalization.\n", "", ["", "mild"]),
        ("Befund\nCephalization.\n", "", ["mild"]),
        ("n,text\n1,Wires; clips; a pacemaker; cephalization\n2,No edema\n", "", ["mild", "none"]),
        (
            "Findings,n,report_impression\nKerley lines,1,Wires\nHistory: cough,2,No edema\n",
            "",
            ["moderate", "none"],
        ),
        ("a,b,c\nNo edema,Cephalization,Kerley lines\n", "--column a --column b", ["mild"]),
        ("n,report\n1,Cephalization (café)\n", "--encoding cp1252", ["mild"]),
    ],
)
def test_tables_as_people_save_them(tmp_path, text, options, grades):
    table, out = tmp_path / "in.csv", tmp_path / "out.csv"
    table.write_text(text, "cp1252")
    assert main(["label", str(table), "--out", str(out), *options.split()]) == 0
    assert [row["grade"] for row in csv.DictReader(out.read_text("utf-8").splitlines())] == grades


@pytest.mark.parametrize(
    ("header", "column", "out", "message"),
    [
        ("id,body", None, "out.csv", "name the column"),
        ("report,impression", None, "out.csv", "name the column"),
        ("1,Kerley lines are new.", None, "out.csv", "has no header"),
        ("id,body", "bodi", "out.csv", "did you mean 'body'"),
        ("Grade,report", None, "out.csv", "already has the column 'Grade'"),
        ("id,report", None, "in.csv", "already exists"),
        ("id,report", None, "out.xlsx", "must end in .csv"),
    ],
)
def test_bad_tables_are_refused(tmp_path, header, column, out, message):
    (tmp_path / "in.csv").write_text(f"{header}\n1,No edema.\n")
    with pytest.raises(InputError, match=message):
        label_table(tmp_path / "in.csv", tmp_path / out, column)
