"""The arithmetic and the labels of tables, on results that are made up for the purpose."""

import csv
import json
import runpy
import shutil
from pathlib import Path
from statistics import harmonic_mean, stdev

import pytest

from domainclip.commands import main
from domainclip.config import SHIPPED, flatten, read_yaml
from domainclip.experiments.grid import read_grid
from domainclip.experiments.staleness import Staleness
from domainclip.reports import formats
from domainclip.reports.table import collect

CHECKOUT = Path(__file__).parents[1]


def finish(output, grid, method, dataset, accuracies, overrides=None, **more):
    """`accuracies` are in the order of the entries: by seed, base before novel."""
    entries = read_grid(grid).narrowed([dataset], [method]).entries("data", output, overrides)
    for entry, accuracy in zip(entries, accuracies, strict=False):
        entry.job.folder.mkdir(parents=True)
        content = {"format": 1, "accuracy": accuracy, "settings": flatten(entry.job.cfg), "split_fingerprint": "a"}
        content |= {"frozen": {"backbone": "b"}, "precision": "bfloat16", "total": 2, "per_class_accuracy": {}, **more}
        (entry.job.folder / "results.json").write_text(json.dumps(content))


def report(output, grid, *flags):
    main(["report", grid, "--output-dir", str(output), *map(str, flags)])
    (path,) = output.glob("reports/*.csv")
    records = csv.DictReader(path.read_text().splitlines())
    return {(record["method"], record["remark"], record["dataset"], record["column"]): record for record in records}


def figures(record):
    return [float(record[key]) for key in ("mean", "deviation", "seeds", "published", "difference")]


def test_means_deviations_and_averages(tmp_path):
    finish(tmp_path, "dcpl/table1", "MaPLe", "ucm", [90, 60, 94, 70, 98, 80])
    finish(tmp_path, "dcpl/table1", "MaPLe", "aid", [80, 40, 100, 50, 60])  # the last novel run is missing
    cells = report(tmp_path, "dcpl/table1", "--datasets", "ucm,aid")
    assert figures(cells["MaPLe", "", "ucm", "base"]) == pytest.approx([94, 4, 3, 97.7, -3.7])
    of_seeds = [harmonic_mean(pair) for pair in ((90, 60), (94, 70), (98, 80))]
    ucm = harmonic_mean((94, 70))
    assert figures(cells["MaPLe", "", "ucm", "HM"]) == pytest.approx(
        [ucm, stdev(of_seeds), 3, 82.17, ucm - 82.17], abs=1e-4
    )
    mean, _, seeds, published, _ = figures(cells["MaPLe", "", "average", "HM"])
    assert (mean, seeds) == (pytest.approx((harmonic_mean((92, 65)) + harmonic_mean((90, 45))) / 2, abs=1e-4), 2)
    assert published == pytest.approx((82.17 + 82.66) / 2)
    assert [cells["CoOp", "", "ucm", "HM"][key] for key in ("status", "mean", "published")] == ["missing", "", "82.98"]

    whole = report(tmp_path, "dcpl/table1")["MaPLe", "", "average", "HM"]
    assert (whole["status"], whole["published"]) == ("missing", "80.42")


def test_other_settings_are_labelled_and_never_averaged(tmp_path):
    own, other, third = tmp_path / "own", tmp_path / "other", tmp_path / "third"
    finish(own, "dcpl/table5", "DCPL", "ucm", [10, 10], {"TRAINER.DCPL.ENCODER": "vit"})
    finish(own, "dcpl/table5", "DCPL", "ucm", [20, 20], {"TRAINER.DCPL.ENCODER": "dinov2"})
    finish(own, "dcpl/table5", "Baseline+VC", "ucm", [30, 30], {"TRAINER.DCPL.ENCODER": "dinov2"})
    finish(own, "dcpl/table5", "Baseline", "ucm", [40, 40])
    finish(
        other,
        "dcpl/table5",
        "DCPL",
        "ucm",
        [50] * 4,
        {"TRAINER.DCPL.ENCODER": "vit", "MODEL.BACKBONE.NAME": "ViT-B/32", "OPTIM.LR": "0.1"},
    )
    finish(third, "dcpl/table5", "Baseline", "ucm", [60] * 4, frozen={"backbone": "c"})
    cells = report(own, "dcpl/table5", "--also", other, "--also", third)
    assert {key[:2]: float(cell["mean"]) for key, cell in cells.items() if cell["mean"] and key[3] == "HM"} == {
        ("DCPL", ""): 10,
        ("DCPL", "encoder dinov2, CONTROL_NETS gentle"): 20,
        ("Baseline+VC", "encoder dinov2, CONTROL_NETS gentle"): 30,
        ("Baseline", "backbone weights b"): 40,
        ("DCPL", "backbone ViT-B/32, OPTIM.LR 0.1"): 50,
        ("Baseline", "backbone weights c"): 60,
    }


def test_runs_in_two_precisions_are_labelled_with_that_alone(tmp_path):
    finish(tmp_path / "own", "dcpl/table5", "Baseline", "ucm", [40, 40])
    finish(tmp_path / "other", "dcpl/table5", "Baseline", "ucm", [60, 60], precision="float32")
    cells = report(tmp_path / "own", "dcpl/table5", "--also", tmp_path / "other")
    measured = {key[1]: float(cell["mean"]) for key, cell in cells.items() if cell["mean"] and key[3] == "HM"}
    assert measured == {"bfloat16": 40, "float32": 60}


@pytest.mark.parametrize("difference", [{"precision": "int8"}, {"frozen": {"backbone": "c"}}])
def test_a_run_is_missing_once_among_rows_with_the_same_settings(difference, tmp_path):
    own, other, tuned = outputs = [tmp_path / name for name in ("own", "other", "tuned")]
    finish(own, "baselines", "CoOp", "ucm", [10])
    finish(other, "baselines", "CoOp", "ucm", [20] * 4, **difference)
    shutil.rmtree(other / "fewshot/ucm/shots_1")
    finish(tuned, "baselines", "CoOp", "ucm", [30], {"OPTIM.LR": "0.1"})
    (block,) = formats.blocks(table := collect(read_grid("baselines").narrowed(["ucm"], ["CoOp"]), outputs))
    assert [line[2:] for line in block.lines if line[1] == "here"] == [
        ["10.00 (1)", "", "missing"],
        ["", "20.00 (1)", ""],
        ["30.00 (1)", "missing", "missing"],
    ]
    assert sum("missing" in record for record in formats.as_records(table)) == 3


def test_a_difference_that_rounds_to_zero_has_no_minus_sign(tmp_path):
    finish(tmp_path, "dcpl/table5", "Baseline", "ucm", [97.699])
    (block,) = formats.blocks(collect(read_grid("dcpl/table5").narrowed(["ucm"], ["Baseline"]), [tmp_path]))
    assert [line[2] for line in block.lines] == ["97.70 (1)", "97.70", "+0.00"]


def test_other_files_are_labelled_and_other_data_is_refused(tmp_path):
    finish(tmp_path, "dcpl/table5", "Baseline", "ucm", [40, 40], {"MODEL.BACKBONE.WEIGHTS": "tuned.pt"})
    measured = {key[1] for key, cell in report(tmp_path, "dcpl/table5").items() if cell["mean"]}
    assert measured == {"MODEL.BACKBONE.WEIGHTS tuned.pt"}
    finish(tmp_path, "dcpl/table5", "DCPL", "ucm", [10] * 4)
    path = next(tmp_path.glob("base2new/test_new/*/*/DCPL/*/seed2/results.json"))
    path.write_text(path.read_text().replace('"total": 2', '"total": 3'))
    with pytest.raises(SystemExit, match="were tested on different data"):
        report(tmp_path, "dcpl/table5")


@pytest.mark.parametrize(
    ("root", "overrides", "is_finished"),
    [
        ("./data", {"DATASET.PATH": "a", "MODEL.BACKBONE.NAME": "local-dir:a", "TRAIN.PRINT_FREQ": "1"}, True),
        ("other", {"DATASET.PATH": "a", "MODEL.BACKBONE.NAME": "local-dir:a"}, False),
        ("data", {"DATASET.PATH": "b", "MODEL.BACKBONE.NAME": "local-dir:a"}, False),
        ("data", {"DATASET.PATH": "a", "MODEL.BACKBONE.NAME": "local-dir:b"}, False),
    ],
)
def test_a_run_on_other_files_is_not_taken_for_finished(root, overrides, is_finished, tmp_path):
    finish(tmp_path, "dcpl/table5", "Baseline", "ucm", [1], {"DATASET.PATH": "a", "MODEL.BACKBONE.NAME": "local-dir:a"})
    assert next(read_grid("dcpl/table5").entries(root, tmp_path, overrides)).job.is_finished(Staleness()) == is_finished


def test_other_shots_stand_beside_no_published_figure(tmp_path):
    assert {cell["published"] for cell in report(tmp_path, "otat/table3", "--shots", "1").values()} == {""}
    assert {cell["published"] for cell in report(tmp_path, "otat/table3").values()} >= {"91.52", "90.12"}


def test_rows_that_the_paper_quotes_stay_quoted(tmp_path):
    cells = report(tmp_path, "otat/table1")
    quoted = {key[0] for key, cell in cells.items() if cell["status"] == "quoted"}
    assert quoted == {"SCL-MLNet", "TSC", "MPCL-Net", "TDNet", "TeAW", "ACL-Net", "RemoteCLIP"}


def test_a_users_text_stays_text(tmp_path):
    grid, label = tmp_path / "mine.yaml", "=A|B_1 & \\input{x} <b>"
    grid.write_text(f"like: dcpl/table5\ntitle: '50% $x'\nmethods:\n  '{label}': {{trainer: MaPLe}}")
    finish(tmp_path, str(grid), label, "ucm", [1, 2])
    assert {key[0] for key in report(tmp_path, str(grid))} == {f"'{label}"}
    assert r"| =A\|B\_1 \& \\input{x} \<b\> |" in (tmp_path / "reports/mine.md").read_text()
    latex = (tmp_path / "reports/mine.tex").read_text()
    assert r"=A\textbar{}B\_1 \& \textbackslash{}input\{x\} \textless{}b\textgreater{} & 1.00 &" in latex
    assert r"\caption{50\% \$x" in latex


def test_a_table_for_a_paper(tmp_path):
    other = {"MODEL.BACKBONE.NAME": "ViT-B/32"}
    for dataset, gain in (("ucm", 0), ("aid", 10)):
        finish(tmp_path, "dcpl/table1", "CoOp", dataset, [80, 60, 84, 60, 88, 60], other)
        finish(
            tmp_path,
            "dcpl/table1",
            "MaPLe",
            dataset,
            [81, 50 + gain, 86, 50 + gain, 91, 50 + gain][: 6 - gain // 10],
            other,
        )
    report(tmp_path, "dcpl/table1")
    latex, markdown = ((tmp_path / f"reports/dcpl_table1.{kind}").read_text() for kind in ("tex", "md"))
    groups, _, coop, maple = (
        [cell.strip() for cell in line[:-2].split("&")] for line in latex.splitlines() if line.endswith("\\\\")
    )
    assert groups[1:] == [rf"\multicolumn{{3}}{{c}}{{{name}}}" for name in ("AID", "UCM", "Average")]
    assert (coop[:2], maple[:2]) == (
        ["CoOp", r"84.00\,{\scriptsize$\pm$4.00}"],
        ["MaPLe", r"\textbf{86.00}\,{\scriptsize$\pm$5.00}"],
    )
    assert maple[8] == r"55.00\,{\scriptsize$\pm$0.00}\textsuperscript{2}"
    assert "(16 shots, backbone ViT-B/32), as the mean $\\pm$ standard deviation of 3 seeds" in latex
    assert r"\label{tab:dcpl-table1}" in latex
    # The differences are 1, 2 and 3, so the interval is 2 ± 4.303 / sqrt(3).
    assert "| MaPLe minus CoOp | +2.00 (-0.48 to +4.48) |" in markdown
    assert "| paper | 97.70 |" in (tmp_path / "reports/dcpl_table1_published.md").read_text()


def test_runs_on_different_images_are_not_paired(tmp_path):
    finish(tmp_path, "dcpl/table1", "CoOp", "ucm", [80] * 6, fingerprint_before_shots="a")
    finish(tmp_path, "dcpl/table1", "MaPLe", "ucm", [90] * 6, fingerprint_before_shots="b")
    report(tmp_path, "dcpl/table1")
    assert "minus" not in (tmp_path / "reports/dcpl_table1.md").read_text()


@pytest.mark.parametrize(("name", "parts"), read_yaml(SHIPPED / "published.yaml").items())
def test_every_published_figure_has_its_cell(name, parts):
    listed = [text for part in parts for row in part["rows"].values() for texts in row.values() for text in texts]
    table = collect(read_grid(name), [])
    shown = [figure for row in table.rows for figure in row.published.values()]
    assert sorted(shown) == sorted(float(text) for text in listed if text != "~")
    for row in table.rows:  # a slip in copying would break the papers' own arithmetic
        for dataset in {dataset for dataset, column in row.published if column == "HM"} - {"average"}:
            halves = [row.published[dataset, column] for column in ("base", "novel")]
            assert harmonic_mean(halves) == pytest.approx(row.published[dataset, "HM"], abs=0.011)


def test_the_reproduction_page_is_what_the_results_give():
    page = runpy.run_path(str(CHECKOUT / "tools/reproduction.py"))["page"]()
    assert page == (CHECKOUT / "docs/reproduction.md").read_text(encoding="utf-8")
