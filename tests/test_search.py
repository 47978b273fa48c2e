"""A researcher's loop: from a trainer of one's own, through a search on validation images, to a table."""

import json
from pathlib import Path

import pytest
import torch
from tiny import results, values, write_examples

from domainclip.commands import main
from domainclip.engine.learner import Learner
from domainclip.experiments import workers

GRID = """
title: Mine
protocol: base2new
datasets: [custom]
shots: [2]
seeds: [1, 2]
settings: {OPTIM.MAX_EPOCH: 4, OPTIM.WARMUP_EPOCH: 0, OPTIM.NAME: adam, TRAINER.COOP.N_CTX: 2}
methods:
  CoOp: {trainer: CoOp}
"""
SEARCHED = "  Ours: {trainer: GatedPrompt, search: {OPTIM.LR: [0, 0.05, 1e30]}}\n"


@pytest.fixture
def sweep(backbone, data_root, tmp_path, monkeypatch, forget):
    """Runs the sweep in this process, with the docs' example trainer."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOMAINCLIP_EXTENSIONS", ",".join(map(str, write_examples(tmp_path))))
    monkeypatch.setattr(
        workers, "on_this_machine", lambda todo, _: (own for chain in todo for own in workers.run_chain(chain))
    )

    def run(grid, *words):
        Path("mine.yaml").write_text(grid)
        main(["sweep", "mine.yaml", "--root", str(data_root), *words, "MODEL.BACKBONE.NAME", backbone])

    return run


def test_only_the_winner_on_the_base_classes_validation_images_is_tested(sweep, monkeypatch, capsys):
    evaluated, evaluate = [], Learner.evaluate

    def recording(learner, part, *more):
        evaluated.append((learner.cfg.SEED, learner.cfg.OPTIM.LR, part, learner.cfg.DATASET.SUBSAMPLE_CLASSES))
        return evaluate(learner, part, *more)

    monkeypatch.setattr(Learner, "evaluate", recording)
    grid = GRID.replace(", TRAINER.COOP.N_CTX: 2", "") + SEARCHED
    sweep(grid, "--methods", "Ours")
    steps = [(0, "val", "base"), (0.05, "val", "base"), (0.05, "test", "base"), (0.05, "test", "new")]
    assert evaluated == [(seed, *step) for seed in (1, 2) for step in steps]
    assert {results(path.parent)["part"] for path in Path("output/search").rglob("results.json")} == {"val"}
    for path in Path("output/base2new").rglob("search.json"):
        search = json.loads(path.read_text())
        untrained, best, diverged = (own["validation_accuracy"] for own in search["candidates"])
        assert (search["chosen"], untrained < best, diverged) == ({"OPTIM.LR": "0.05"}, True, None)
        torch.testing.assert_close(values(path.parent), values(search["candidates"][1]["folder"]), atol=0, rtol=0)

    sweep(grid)
    assert len(evaluated) == 8 + 4
    markdown, latex = (Path(f"output/reports/mine.{kind}").read_text() for kind in ("md", "tex"))
    assert [line.split()[0] for line in latex.splitlines() if line.endswith(r"\\")] == ["Method", "CoOp", "Ours"]
    assert "For Ours, each run chose on validation images: OPTIM.LR among 0, 0.05, 1e30." in latex
    assert "Ours chose OPTIM.LR 0.05 in 2 run(s)." in markdown
    assert "Ours minus CoOp" in markdown
    capsys.readouterr()
    sweep(grid, "--dry-run")
    assert "0 to do" in capsys.readouterr().out


def test_any_trainer_runs_under_a_grids_protocol(sweep):
    sweep(GRID, "--methods", "gatedprompt", "--seeds", "1")
    (novel,) = Path("output/base2new/test_new").rglob("results.json")
    assert (results(novel.parent)["trainer"], results(novel.parent)["training"]["epoch"]) == ("GatedPrompt", 4)
    assert "| GatedPrompt |" in Path("output/reports/mine.md").read_text()


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ("{OPTIM.LR: 0.1}", "needs a list"),
        ("{TEST.SPLIT: [val, test]}", "cannot search TEST.SPLIT"),
        ("{SEED: [1, 2]}", "cannot search SEED"),
        ("{OPTIM.LR: [0.1, fast]}", "must be a number"),
    ],
)
def test_a_wrong_search_fails_before_any_run(search, message, sweep):
    with pytest.raises(SystemExit, match=message):
        sweep(f"{GRID}  Other: {{trainer: CoOp, search: {search}}}")
    assert not Path("output").exists()
