"""A model is never scored on near-copies of its training images, nor on their patients."""

import shutil

import pytest
from PIL import Image
from tiny import results, write_images

import domainclip
from domainclip.engine.learner import Learner
from domainclip.engine.model_file import find_model

TWO = {"sand": (230, 210, 130), "snow": (245, 245, 245)}


@pytest.fixture
def parts(tmp_path):
    """Four training and four test images of each of two classes."""
    for path in write_images(tmp_path / "all", 8, TWO).glob("*/*"):
        folder = tmp_path / "parts" / ("train" if int(path.stem) < 4 else "test") / path.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder)
    return tmp_path / "parts"


def copy_into_test(parts, *names):
    for name in names:
        Image.open(parts / f"train/{name}.png").save(parts / f"test/{name}_copy.tif")


def test_copies_of_trained_images_are_left_out_and_counted(parts, train, tmp_path):
    copy_into_test(parts, "sand/0", "snow/1")
    data = {"DATASET.PATH": parts, "DATASET.NUM_SHOTS": -1}
    folder = train("CoOp", tmp_path / "run", **data)
    assert (results(folder)["total"], results(folder)["left_out"]) == (8, {"near_copies": 2, "same_group": 0})
    assert "_copy" not in (folder / "predictions.csv").read_text()
    assert "* left_out_near_copies: 2" in (folder / "log.txt").read_text()
    assert results(train("CoOp", tmp_path / "papers", **data, **{"DATASET.SPLIT_BY": "file"}))["total"] == 10
    assert results(train("ZeroshotCLIP", tmp_path / "untrained", **data))["total"] == 10


def test_a_model_knows_copies_after_its_training_images_are_gone(parts, train, tmp_path):
    model = train("CoOp", tmp_path / "run", **{"DATASET.PATH": parts, "DATASET.NUM_SHOTS": -1})
    copy_into_test(parts, "sand/0", "sand/2", "snow/1")
    shutil.rmtree(parts / "train")
    later = {"DATASET.PATH": parts / "test", "DATASET.TEST_ON_ALL": True}
    assert results(train("CoOp", tmp_path / "a", "--eval-only", "--model-dir", model, **later))["total"] == 8
    for path in list(parts.rglob("*.png")):
        path.unlink()
    with pytest.raises(SystemExit, match="No test image is left to score, as they are near-copies"):
        train("CoOp", tmp_path / "b", "--eval-only", "--model-dir", model, **later)


def test_a_model_knows_its_patients_without_their_names(parts, train, tmp_path):
    def table(part, patient):
        rows = [f"{path},{path.parent.name},{patient(path)}" for path in parts.glob(f"{part}/*/*")]
        (tmp_path / f"{part}.csv").write_text("\n".join(["path,label,patient", *rows]))
        return {"DATASET.PATH": tmp_path / f"{part}.csv"}

    first = table("train", lambda path: f"smith{path.stem}") | {"DATASET.SPLIT": "1,0,0", "DATASET.NUM_SHOTS": -1}
    model = train("CoOp", tmp_path / "run", **first, **{"TEST.NO_TEST": True})
    assert b"smith" not in (model / "model.safetensors").read_bytes()
    assert len(find_model(model).seen.groups) == 4
    later = table("test", lambda path: f"smith{int(path.stem) - 1}") | {"DATASET.TEST_ON_ALL": True}
    tested = results(train("CoOp", tmp_path / "later", "--eval-only", "--model-dir", model, **later))
    assert (tested["total"], tested["left_out"]["same_group"]) == (6, 2)


def test_fit_scores_both_its_figures_without_the_copies(parts, backbone):
    copy_into_test(parts, "sand/0")
    model = domainclip.fit(parts, settings={"MODEL.BACKBONE.NAME": backbone})
    assert "Accuracy on 8 held-out images" in model.summary
    assert "1 further image(s) are not scored, as they are near-copies" in model.summary
    assert model.zero_shot_accuracy % 12.5 == 0


def test_fit_says_so_if_only_copies_were_held_out(parts, backbone):
    for path in list(parts.glob("test/*/*")):
        path.unlink()
    copy_into_test(parts, "sand/0", "snow/0")
    assert domainclip.fit(parts, backbone=backbone).results["part"] == "cross-validation"
    model = domainclip.fit(parts, backbone=backbone, trainer="CoOp", settings={"OPTIM.MAX_EPOCH": 1})
    assert (model.accuracy, "every held-out image is a near-copy" in model.summary) == (None, True)


def test_a_damaged_test_image_is_found_before_training(parts, train, tmp_path, monkeypatch):
    (parts / "test/sand/5.png").write_bytes((parts / "test/sand/5.png").read_bytes()[:300])
    monkeypatch.delattr(Learner, "step")
    with pytest.raises(SystemExit, match=r"Cannot read .*test/sand/5\.png"):
        train("CoOp", tmp_path / "run", **{"DATASET.PATH": parts})
    assert not (tmp_path / "run").exists()


def test_a_training_stays_valid_when_a_test_image_is_deleted(parts, train, tmp_path, monkeypatch):
    folder = train("CoOp", tmp_path / "run", **{"DATASET.PATH": parts})
    (parts / "test/sand/5.png").unlink()
    monkeypatch.delattr(Learner, "step")
    assert results(train("CoOp", folder, **{"DATASET.PATH": parts}))["total"] == 7
