"""No result is taken for current once the code, the data or the model behind it has changed."""

import csv
import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from PIL import Image
from tiny import results, values, write_clip, write_images

import domainclip
from domainclip import files
from domainclip.commands import main
from domainclip.engine.identity import MODEL
from domainclip.experiments import workers
from domainclip.trainers.maple import MaPLe

TRAINER = '''
import torch
from torch.nn import functional as F
from domainclip.engine import Role, Setting, cached_in_eval
from domainclip.registry import TRAINERS
from domainclip.trainers.coop import CoOp

SIGN = {"of the loss": 1}
UNUSED = 1

def penalty(values, power=2):
    return values.pow(power).mean()

class Base(CoOp):
    @cached_in_eval
    def text_features(self):
        return super().text_features() * 1.0

@TRAINERS.register
class Mine(Base):
    """A docstring."""
    defaults = {"CLASS_WEIGHTS": (1, 1), "PRIOR": Setting("", "A file.", Role.LOCATION)}

    def loss(self, batch):
        """Another."""
        entropy = F.cross_entropy(self.logits(batch.images), batch.labels)  # a comment
        return SIGN["of the loss"] * entropy + penalty(self.ctx)
'''


@pytest.fixture
def define(forget, tmp_path, monkeypatch):
    """Puts a trainer's source into the extension file, as if for a new process."""

    def run(source):
        forget()
        shutil.rmtree(tmp_path / "__pycache__", ignore_errors=True)
        (tmp_path / "mine.py").write_text(source)
        monkeypatch.setenv("DOMAINCLIP_EXTENSIONS", str(tmp_path / "mine.py"))

    return run


@pytest.fixture
def sweep(backbone, tmp_path, monkeypatch, capsys):
    """Sweeps one trainer in this process. Returns what was printed, and the table's figures by column."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(workers, "on_this_machine", lambda todo, _: sum(map(workers.run_chain, todo), []))  # noqa: RUF017
    write_images(tmp_path / "data/custom")

    def run(trainer, *words, command="sweep"):
        row = f"{{trainer: {trainer}, settings: {{OPTIM.MAX_EPOCH: 1}}}}"
        Path("grid.yaml").write_text(f"protocol: base2new\ndatasets: custom\nshots: 2\nseeds: 1\nmethods: {{A: {row}}}")
        shutil.rmtree("output/reports", ignore_errors=True)
        overrides = ["MODEL.BACKBONE.NAME", backbone] if command == "sweep" else []
        try:
            main([command, "grid.yaml", *overrides, *words])
        except SystemExit as stop:
            print(stop)
        table = Path("output/reports/grid.csv")
        records = csv.DictReader(table.read_text().splitlines() if table.exists() else [])
        figures = {record["column"].partition(",")[0]: record["seeds"] for record in records if record["mean"]}
        return capsys.readouterr().out, figures

    return run


ALL = {"base": "1", "novel": "1", "HM": "1"}


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("# a comment", "\n\n", True),
        ('"""A docstring."""', "", True),
        ('"""Another."""', '"""A longer one,\n\nof three lines."""', True),
        ("(self.logits(batch.images), batch.labels)", "(\nself.logits( batch.images ),\n(batch.labels),\n)", True),
        ("UNUSED = 1", "UNUSED = 2\ndef unused(): ...", True),
        ("import torch\n", "import os\nimport torch\n", True),
        ("penalty(self.ctx)\n", "penalty(self.ctx)\nclass Another(Base): ...\n", True),
        ("UNUSED = 1", "entropy = 'a name that the loss uses for a local variable'", True),
        ("A file.", "Other help.", True),
        ("return SIGN", "return -SIGN", False),
        ('loss": 1}', 'loss": 1}\nSIGN["of the loss"] = -1', False),
        ("UNUSED = 1", "SIGN.update(more=1)", False),
        ("import functional as F", "import init as F", False),
        ("penalty(self.ctx)\n", "penalty(self.ctx)\nMine.loss = Base.loss\n", False),
        ("power=2", "power=4", False),
        (".mean()", ".sum()", False),
        ("* 1.0", "* 2.0", False),
        ("    def loss", "    scores_unseen_classes = False\n    def loss", False),
    ],
)
def test_the_digest_follows_the_code_and_not_its_looks(old, new, is_same, tmp_path):
    def digest(name, source):
        (tmp_path / name).write_text(source.replace("@TRAINERS.register", ""))
        return runpy.run_path(str(tmp_path / name), run_name="mine")["Mine"].source_digest

    assert old in TRAINER
    assert (digest("before.py", TRAINER) == digest("after.py", TRAINER.replace(old, new))) == is_same


@pytest.mark.parametrize(
    ("top", "call"),
    [
        ("import own_losses", "return own_losses.focal()"),
        ("from own_losses import focal as f", "return f()"),
        ("from own_losses import *", "return focal()"),
        ("", "from own_losses import focal; return focal()"),
    ],
)
def test_the_digest_follows_imports_into_the_users_other_modules(top, call, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    source = f"{top}\nfrom domainclip.engine import Trainer\nclass Mine(Trainer):\n    def loss(self): {call}"
    (tmp_path / "mine.py").write_text(source)

    def digest(losses):
        (tmp_path / "own_losses.py").write_text(losses)
        monkeypatch.delitem(sys.modules, "own_losses", raising=False)
        return runpy.run_path(str(tmp_path / "mine.py"), run_name="mine")["Mine"].source_digest

    assert digest("focal = lambda: 1") == digest("focal = lambda: 1\nother = 2") != digest("focal = lambda: -1")


def test_a_trainer_without_a_source_file_has_a_digest_too():
    def digest(sign):
        source = f"def sign(): return {sign}\nclass Mine(Trainer):\n    def loss(self, batch): return sign()"
        exec(source, variables := {"__name__": "prompt", "Trainer": MaPLe})
        return variables["Mine"].source_digest

    assert digest(1) == digest(1) != digest(-1)


def test_an_edited_trainer_is_refused_until_it_is_overwritten(define, train, tmp_path):
    define(TRAINER)
    before = values(folder := train("Mine", tmp_path / "run"))
    define(TRAINER.replace("return SIGN", "return -SIGN"))
    with pytest.raises(SystemExit, match=r"the trainer's code is '\w+' now and was '\w+'.*--overwrite"):
        train("Mine", folder)
    assert domainclip.load(folder).labels
    assert not values(train("Mine", folder, "--overwrite"))["ctx"].equal(before["ctx"])


def test_a_key_is_compared_by_its_role_and_not_its_name(define, train, tmp_path):
    define(TRAINER)
    (prior := tmp_path / "prior.txt").write_text("1")
    folder = train("Mine", tmp_path / "run", **{"TRAINER.MINE.PRIOR": prior})
    train("Mine", folder, **{"TRAINER.MINE.PRIOR": (prior := prior.rename(tmp_path / "moved.txt"))})
    with pytest.raises(SystemExit, match=r"CLASS_WEIGHTS is \(1, 5\) now"):
        train("Mine", folder, **{"TRAINER.MINE.PRIOR": prior, "TRAINER.MINE.CLASS_WEIGHTS": "1,5"})
    prior.write_text("2")
    for other in (prior, ""):
        with pytest.raises(SystemExit, match=r"the content of TRAINER\.MINE\.PRIOR"):
            train("Mine", folder, **{"TRAINER.MINE.PRIOR": other})


def test_a_setting_that_a_trainer_has_dropped_blocks_nothing(define, sweep):
    define(TRAINER)
    sweep("Mine")
    define(TRAINER.replace('"CLASS_WEIGHTS": (1, 1), ', ""))
    assert sweep("Mine", command="report")[1] == ALL
    assert domainclip.load(next(Path("output").rglob("model.safetensors"))).labels


def test_new_class_names_make_a_run_stale(sweep, monkeypatch):
    sweep("CoOp")
    monkeypatch.setattr("domainclip.data.own.readable", lambda label: f"aerial {label}")
    assert "class names in the prompts have changed" in sweep("CoOp", command="report")[0]
    assert "class names in the prompts is" in sweep("CoOp")[0]


def test_a_new_revision_of_a_base_makes_a_run_stale(train, tmp_path, monkeypatch):
    train("DCPL", tmp_path)
    monkeypatch.setattr(MaPLe, "revision", 1, raising=False)
    with pytest.raises(SystemExit, match="revision is 1 now and was 0"):
        train("DCPL", tmp_path)
    assert domainclip.load(tmp_path).labels


def test_a_sweep_and_a_report_notice_edited_code(define, sweep):
    define(TRAINER)
    assert sweep("Mine")[1] == ALL
    define(TRAINER.replace("# a comment", ""))
    assert "2 finished, 0 to do" in sweep("Mine")[0]
    define(TRAINER.replace("return SIGN", "return -SIGN"))
    printed, figures = sweep("Mine", command="report")
    assert ("is stale: the fingerprint of the trainer's code" in printed, figures) == (True, {})
    printed, figures = sweep("Mine")
    assert ("--overwrite" in printed, "2 of 2 runs failed" in printed, figures) == (True, True, {})
    assert sweep("Mine", "--overwrite")[1] == ALL


def test_relabelled_images_are_noticed_and_never_averaged(sweep):
    sweep("CoOp")
    for number in range(6):
        Path(f"data/custom/green/{number}.png").rename(f"data/custom/blue_lake/was_green_{number}.png")
    printed, figures = sweep("CoOp", "--seeds", "1,2")
    assert ("the data's fingerprint is" in printed, figures) == (True, ALL)
    assert sweep("CoOp", "--seeds", "1,2", command="report")[1] == ALL
    shutil.move("data", "elsewhere")
    assert "were tested on different data" in sweep("CoOp", "--seeds", "1,2", command="report")[0]
    assert sweep("CoOp", "--seeds", "1,2", "--root", "elsewhere", command="report")[1] == ALL


def test_a_score_of_format_1_that_includes_near_copies_is_taken_again(sweep):
    for path in list(Path("data/custom").glob("*/*.png")):
        Image.open(path).save(path.with_suffix(".bmp"))
    assert "A run left up to" in sweep("CoOp")[0]
    file = next(Path("output/base2new/train_base").rglob("results.json"))
    files.write_json(file, json.loads(file.read_text()) | {"format": 1})
    assert "its score includes near-copies" in sweep("CoOp", command="report")[0]
    novel = next(Path("output/base2new/test_new").rglob("log.txt"))
    assert sweep("CoOp")[1] == ALL
    assert novel.read_text().count("=> result") == 1


def test_a_retrained_model_gets_a_new_novel_result(sweep, monkeypatch):
    sweep("CoOp")
    base, novel = (next(Path("output/base2new", stage).rglob("seed1")) for stage in ("train_base", "test_new"))
    before = results(novel)["fingerprints"][MODEL]
    shutil.rmtree(base)
    monkeypatch.setattr("domainclip.engine.learner.learning_rate", lambda *_: 0.5)
    domainclip.train(
        "CoOp", settings={**results(novel)["settings"], "OUTPUT_DIR": base, "DATASET.SUBSAMPLE_CLASSES": "base"}
    )
    printed, figures = sweep("CoOp", command="report")
    assert ("has been trained again" in printed, figures) == (True, {"base": "1"})
    assert sweep("CoOp")[1] == ALL
    assert results(novel)["fingerprints"][MODEL] != before


def test_weights_that_changed_in_place_are_noticed(sweep, tmp_path):
    sweep("CoOp", "MODEL.BACKBONE.NAME", clip := write_clip(tmp_path / "clip"))
    write_clip(tmp_path / "clip", seed=1)
    printed, figures = sweep("CoOp", "MODEL.BACKBONE.NAME", clip)
    assert ("the backbone's fingerprint is" in printed, figures) == (True, {})


def test_a_failed_sweep_shows_no_figure_of_other_settings(sweep):
    sweep("CoOp")
    printed, figures = sweep("CoOp", "OPTIM.LR", "0.5")
    assert ("OPTIM.LR is 0.5 now" in printed, figures) == (True, {})


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("model_cfg", {"quick_gelu": False}, "activation is 'GELU' now and was 'QuickGELU'"),
        ("preprocess_cfg", {"mean": [0.5] * 3}, "pixel mean"),
        ("preprocess_cfg", {"std": [0.5] * 3}, "pixel standard deviation"),
    ],
)
def test_the_same_weights_used_in_another_way_are_refused(section, change, message, train, tmp_path):
    folder = train("CoOp", tmp_path / "run", "--backbone", clip := write_clip(tmp_path / "clip"))
    config = json.loads((file := tmp_path / "clip/open_clip_config.json").read_text())
    file.write_text(json.dumps(config | {section: config.get(section, {}) | change}))
    with pytest.raises(domainclip.DomainClipError, match=message):
        domainclip.load(folder)
    with pytest.raises(SystemExit, match=message):
        train("CoOp", folder, "--backbone", clip)


def test_a_models_relative_paths_hold_in_another_working_folder(train, tmp_path, monkeypatch):
    write_images(tmp_path / "first/images"), write_clip(tmp_path / "first/clip")
    write_images(tmp_path / "second/images", colours={"day": (200, 200, 0), "night": (0, 0, 30)})
    monkeypatch.chdir(tmp_path / "first")
    folder = train("CoOp", tmp_path / "run", "--backbone", "local-dir:clip", **{"DATASET.PATH": "images"})
    monkeypatch.chdir(tmp_path / "second")
    main(["train", "--eval-only", "--model-dir", str(folder), "--output-dir", "tested"])
    assert results("tested")["split_fingerprint"] == results(folder)["split_fingerprint"]
