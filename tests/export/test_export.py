import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from sklearn.metrics import cohen_kappa_score, recall_score, roc_auc_score

from lagrange_consistency import Comparison, InputError, Recipe, Results, cli, compare, storage
from lagrange_consistency.data.phantom import write_phantom
from lagrange_consistency.export import captions, detection, files, markup, tables
from lagrange_consistency.export.paper import export_results
from lagrange_consistency.export.pooling import Pooled
from lagrange_consistency.report.wording import Cell, Table

FINDING = r"50% of $x$ | <b> ≥ 水_#{"
needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    """Two folders of one recipe, with a seed each."""
    root = tmp_path_factory.mktemp("export")
    task = write_phantom(root / "phantom", 120, 60)
    for file in (task, task.with_name("labels.csv")):
        file.write_text(file.read_text().replace("septal_lines", f'"{FINDING}"'))
    if "ordinal" not in task.read_text():
        task.write_text(task.read_text() + "ordinal: true\n")
    recipe = Recipe(steps=8, image_size=24, finish=False)
    settings = Comparison(task, methods=("lagrangian", "repair"), recipe=recipe, mlflow=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lagrange_consistency.report.page.write_report", lambda results: None)
        each = [replace(settings, seeds=(seed,), out=root / str(seed)) for seed in (0, 1)]
        return [compare(own, Console(quiet=True)) for own in each]


@pytest.fixture(scope="module")
def exported(studies, tmp_path_factory):
    out = tmp_path_factory.mktemp("paper")
    assert cli.main(["export", *(str(each.folder) for each in studies), "--out", str(out)]) == 0
    return out


def changed(study, folder, **manifest):
    shutil.copytree(study.folder, folder)
    storage.write_json(folder / "study.json", study.manifest | manifest)
    return Results(folder)


def compiled(folder):
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-no-shell-escape", "main.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


def test_every_table_and_figure_is_in_the_document_and_names_its_source(exported):
    main, stems = (
        (exported / "main.tex").read_text(),
        {file.stem for file in exported.glob("*.tex")} - {"main"},
    )
    assert {
        "comparison",
        "differences",
        "budgets",
        "classes",
        "findings",
        "frontier",
        "roc",
        "reliability",
    } <= stems
    for stem in stems:
        text = (exported / f"{stem}.tex").read_text()
        assert rf"\input{{{stem}.tex}}" in main
        assert "the test split" in text and "The images are synthetic." in text
    assert b"/Type3" not in (exported / "roc.pdf").read_bytes()


def test_folds_are_named_as_folds(studies):
    text = captions.source(studies[0].manifest | {"task": "breast", "settings": {"folds": 3}})
    assert "3-fold cross-validation" in text and "synthetic" not in text


def test_pooled_figures_are_the_means_of_scikit_learns(studies):
    pooled, truth = Pooled(studies), studies[0].truth["classes"]
    table = tables.comparison(pooled)
    line = {head.text: cell for head, cell in zip(table.header, table.rows[0], strict=True)}
    aucs, kappas, recalls = [], [], []
    for each in studies:
        file = each.rows["predictions"][0]
        said, probabilities = each.decisions(file)[0], each.probabilities(file)[0]
        aucs += [roc_auc_score(truth == index, probabilities[:, index]) for index in range(4)]
        kappas.append(cohen_kappa_score(truth, said, weights="quadratic"))
        recalls.append(recall_score(truth == 0, said == 0))
    assert line["AUC"].text == f"{np.mean(aucs):.3f}" and " to " in line["AUC"].below
    assert line["Kappa"].text == f"{np.mean(kappas):.3f}"
    assert line["Met"].text.endswith("/2")
    first = detection.classes(pooled, 0.05).rows[0]
    assert first[3].text.startswith(f"{np.mean(recalls):.1%}")
    assert first[5].text.startswith(f"{np.mean(aucs[::4]):.3f}")


def test_other_recipes_and_other_code_stay_apart_and_a_repeat_counts_once(studies, tmp_path):
    first, second = studies
    longer = changed(second, tmp_path / "longer", plan=second.manifest["plan"] | {"steps": 9})
    rows = Pooled([first, longer, first]).rows
    assert list(rows["method"]) == [
        f"{name} (steps {n})" for name in ("lagrangian", "repair") for n in (8, 9)
    ]
    edited = changed(second, tmp_path / "edited")
    edited.rows.assign(code="other").to_csv(edited.folder / "results.csv", index=False)
    assert Pooled([first, edited]).rows["method"].nunique() == 4


def test_a_table_in_another_order_gives_the_same_figures(studies, tmp_path):
    moved = changed(studies[1], tmp_path / "moved")
    for file in (moved.folder / "predictions").iterdir():
        header, *lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join([header, *np.random.default_rng(0).permutation(lines)]))
    assert tables.differences(Pooled([studies[0], moved])) == tables.differences(Pooled(studies))


def test_what_cannot_be_exported_is_refused_and_nothing_is_overwritten(studies, tmp_path):
    first, out = studies[0], tmp_path / "out"
    settings = first.manifest["settings"]
    for cause, manifest in {
        "different images": {"fingerprint": "other"},
        "different --folds": {"settings": settings | {"folds": 3}},
        "no test figures": {"settings": settings | {"score_test": False}},
    }.items():
        with pytest.raises(InputError, match=cause):
            export_results([first, changed(first, tmp_path / cause, **manifest)], out)
    with pytest.raises(InputError, match="not a results folder"):
        export_results(tmp_path, out)
    with pytest.raises(InputError, match="is a results folder"):
        export_results(first, first.folder)
    assert not out.exists()
    storage.write_bytes(out / "b.csv", b"mine")
    with pytest.raises(InputError, match="already exists"):
        files.write({"a": pd.DataFrame(), "b": pd.DataFrame()}, out)
    assert [file.read_bytes() for file in out.iterdir()] == [b"mine"]


def test_names_stay_text():
    table = Table(
        "a_b #1", [Cell("x"), Cell("y")], [[Cell(r"[1] \input{a} 5% & $b$"), Cell("<b>|*c* _d_ e_f\n")]]
    )
    assert r"| \[1\] \\input{a} 5% \& \$b\$ | \<b\>\|\*c\* \_d\_ e_f\\n |" in markup.markdown_table(table)
    latex = markup.latex_table(table, "a")
    assert r"{[}1{]} \textbackslash{}input\{a\} 5\% \& \$b\$ & \textless{}b\textgreater{}\textbar{}" in latex
    assert r"\caption{a\_b \#1.}" in latex


@needs_latex
def test_the_document_compiles(exported):
    assert "Overfull" not in compiled(exported)


@needs_latex
def test_random_names_in_a_table_of_many_pages_compile(tmp_path):
    alphabet = [*map(chr, range(0x250)), *"αΩ≥水ж😀\u0301\u202e", *r"\{}[]$%&#^_~*" * 30]
    names = ["".join(each) for each in np.random.default_rng(0).choice(alphabet, (200, 12))]
    rows = [[Cell(name), Cell("1.0", name)] for name in names]
    files.write({"names": Table(names[0], [Cell(names[1]), Cell(names[2])], rows, names[3])}, tmp_path)
    assert "too large" not in compiled(tmp_path)
