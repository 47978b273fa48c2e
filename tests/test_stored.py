"""What version 0.2.0 stored, in format 1, still opens and gives what it gave then.

The archive holds a tiny CLIP, a tiny encoder and 24 images; a finished run of every trainer; two runs that were
stopped after three of their six steps; and a folder of `domainclip fit`. A second archive has a finished and a
half-finished run on 16-bit images, one of them with a cloud. Neither may ever be made again.
"""

import csv
import json
import os
import shutil
import tarfile
from pathlib import Path

import open_clip
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file
from tiny import results, values

import domainclip
from domainclip.commands import main
from domainclip.engine.folder import RunFolder
from domainclip.engine.launch import launch
from domainclip.engine.spec import RunSpec
from domainclip.experiments.job import Job
from domainclip.experiments.staleness import Staleness
from domainclip.registry import TRAINERS

ARCHIVE = Path(__file__).parent / "stored/format1.tar.xz"
with tarfile.open(ARCHIVE) as archive:
    MODELS = sorted(str(Path(name).parent) for name in archive.getnames() if name.endswith("/results.json"))


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    for path in ARCHIVE.parent.glob("format1*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(tmp_path / "stored", filter="data")
    monkeypatch.chdir(tmp_path / "stored")


def predictions(folder):
    rows = csv.DictReader(Path(folder, "predictions.csv").read_text().splitlines())
    return [(row["path"], row["prediction"], pytest.approx(float(row["probability"]), abs=1e-4)) for row in rows]


def assert_has_values_of(folder, stored):
    """A later version may save further values."""
    expected = values(stored)
    torch.testing.assert_close({key: values(folder)[key] for key in expected}, expected, atol=2e-3, rtol=1e-2)


def spec_of(finished, folder):
    settings = results(finished)["settings"]
    recipe = "OTAT/vit_b16_ep50_all_blocks" if settings["TRAINER.NAME"] == "OTAT" else ""  # its default then
    return RunSpec({**settings, "OUTPUT_DIR": folder}, config=recipe)


def test_the_archive_has_every_trainer_of_its_time():
    assert len(MODELS) == 16


@pytest.mark.parametrize("folder", MODELS)
def test_a_model_predicts_what_it_did(folder):
    expected, model = predictions(folder), domainclip.load(folder)
    actual = [(path, *model.predict(Path("data/custom", path))[0].ranking[0]) for path, _, _ in expected]
    assert actual == expected


@pytest.mark.parametrize("folder", [folder for folder in MODELS if folder != "fitted"])
def test_training_again_gives_the_stored_model(folder):
    """If a change makes this fail on purpose, raise the trainer's `revision`, and skip it here."""
    launch(spec_of(folder, "again"))
    assert_has_values_of("again", folder)
    assert [row[:2] for row in predictions("again")] == [row[:2] for row in predictions(folder)]


@pytest.mark.parametrize("name", ["DCPL", "OTAT"])
def test_a_half_finished_run_ends_as_the_finished_one(name):
    launch(spec_of(f"runs/{name}", folder := f"half_finished/{name}"))
    assert "Resuming after step 3 of 6" in Path(folder, "log.txt").read_text()
    assert_has_values_of(folder, f"runs/{name}")


@pytest.mark.parametrize("folder", ["deep/finished", "deep/half_finished"])
def test_a_run_goes_on_with_the_value_range_that_it_began_with(folder):
    expected, reader = predictions("deep/finished"), domainclip.load("deep/finished").reader
    run = launch(spec_of("deep/finished", folder))
    assert run.learner.batches.reader == reader
    assert [(path, label, share.expected) for path, label, share in predictions(folder)] == expected
    assert launch(spec_of("deep/finished", "new")).learner.batches.reader.value_range[1] < reader.value_range[1] / 2


def test_a_finished_run_stays_finished_and_can_be_evaluated_again():
    spec, before = spec_of("runs/DCPL", "runs/DCPL"), RunFolder("runs/DCPL").read_results()
    assert Job(Path("runs/DCPL"), spec).is_finished(Staleness())
    assert launch(spec).results["accuracy"] == before["accuracy"]
    assert "Training has already finished" in Path("runs/DCPL/log.txt").read_text()
    settings = {"MODEL.BACKBONE.NAME": "local-dir:clip", "TRAINER.BLEND.PREC": "fp32"}
    with pytest.raises(domainclip.DomainClipError, match=r"fitted holds another run: TRAINER\.BLEND"):
        domainclip.fit("data/custom", shots=3, out="fitted", settings=settings)  # its recipe is no longer the default
    recipe = {key: setting.default for key, setting in TRAINERS.get("Blend").settings().items()}
    domainclip.fit("data/custom", shots=3, out="fitted", settings=recipe | settings)
    assert results("fitted")["format"] == 2


def test_a_table_that_was_edited_since_is_kept():
    os.utime("runs/CoOp/predictions.csv")
    os.utime("runs/CoOp/results.json", (0, 0))
    with pytest.raises(domainclip.DomainClipError, match=r"predictions\.csv is not a file that domainclip recorded"):
        launch(spec_of("runs/CoOp", "runs/CoOp"))


def test_relative_paths_start_where_the_model_was_trained(tmp_path, monkeypatch):
    expected = predictions("runs/DCPL")
    shutil.copytree("data/custom/sand", tmp_path / "data/custom/sand")
    monkeypatch.chdir(tmp_path)
    main(["train", "--eval-only", "--model-dir", "stored/runs/DCPL", "--output-dir", "tested"])
    assert [row[:2] for row in predictions("tested")] == [row[:2] for row in expected]


def test_a_model_keeps_the_activation_and_preprocessing_that_a_bare_architecture_had(monkeypatch):
    config = json.loads(Path("clip/open_clip_config.json").read_text())["model_cfg"]
    monkeypatch.setitem(open_clip.factory._MODEL_CONFIGS, name := "ViT-L-14", config | {"quick_gelu": False})
    file, weights = Path("runs/CoOp/model.safetensors"), str(Path("clip/open_clip_model.safetensors").absolute())
    with safe_open(file, "pt") as stored:
        header = json.loads(stored.metadata()["domainclip"])
    header["settings"] |= {"MODEL.BACKBONE.NAME": name, "MODEL.BACKBONE.WEIGHTS": weights}
    save_file(values("runs/CoOp"), Path("model.safetensors"), {"domainclip": json.dumps(header)})
    image = domainclip.load("model.safetensors").trainer.clip.image
    assert (image.mean, image.resize_mode) == (pytest.approx(open_clip.OPENAI_DATASET_MEAN, abs=1e-6), "shortest")
