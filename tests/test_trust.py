"""What `fit` and `evaluate` say about a model, in their files and in `predict`."""

import csv
import io
import re
import shutil
from base64 import b64decode
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import COLOURS, results, write_images

import domainclip
from domainclip.clip.image import ImageTower
from domainclip.commands import main
from domainclip.engine.model_file import find_model

THREE = {name: COLOURS[name] for name in ("green", "sand", "snow")}


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def section(folder, heading):
    return (folder / "report.html").read_text(encoding="utf-8").partition(heading)[2].partition("<h2>")[0]


@pytest.fixture
def data(tmp_path):
    return write_images(tmp_path / "data", 8, THREE)


@pytest.fixture
def new(tmp_path):
    return write_images(tmp_path / "new", 4, THREE, seed=1)


@pytest.fixture
def fit(backbone, tmp_path):
    return lambda *data, **named: domainclip.fit(*data, **{"backbone": backbone, "out": tmp_path / "model", **named})


@pytest.fixture
def passes(monkeypatch):
    """The sizes of the batches that go through the image tower."""
    sizes, run = [], ImageTower.first_stream
    monkeypatch.setattr(
        ImageTower, "first_stream", lambda own, images, *more: sizes.append(len(images)) or run(own, images, *more)
    )
    return sizes


def test_every_image_is_scored_and_then_trained_on(fit, tmp_path):
    model = fit(write_images(tmp_path / "data", 40, THREE))
    figures, table = results(tmp_path / "model"), rows(tmp_path / "model/predictions.csv")
    assert (figures["total"], figures["shots"]["images"], len({row["path"] for row in table})) == (120, 120, 120)
    assert (figures["part"], figures["folds"], figures["balanced_accuracy"]) == ("cross-validation", 8, 100)
    assert 90 < figures["accuracy_interval"][0] < figures["accuracy_interval"][1] == 100
    assert figures["sensitivity"] == figures["specificity"] == dict.fromkeys(THREE, 100)
    assert (figures["auroc"], figures["calibration_error"]) == (1, pytest.approx(0, abs=0.05))
    for row in table:
        assert sum(float(row[f"p_{label}"]) for label in THREE) == pytest.approx(1, abs=1e-5)
        assert row[f"p_{row['prediction']}"] == row["probability"]
    assert "Accuracy on 120 images, by 8-fold cross-validation: 100.0%" in model.summary


def test_an_out_of_fold_score_is_that_of_a_model_fitted_without_the_fold(fit, data, tmp_path):
    paths = [data / f"{label}/{number}.png" for number in (0, 1) for label in THREE]
    labels, exact = [*THREE, *THREE], {"TRAINER.BLEND.PREC": "fp32", "TRAINER.BLEND.DOMAIN": "other"}
    temperature = fit(paths, labels, [0, 0, 0, 1, 1, 1], settings=exact).temperature
    (row,) = (row for row in rows(tmp_path / "model/predictions.csv") if row["path"].endswith("sand/1.png"))
    (alone,) = fit(paths[:3], labels[:3], out=None, settings=exact).predict(paths[4])
    expected = (torch.tensor([dict(alone.ranking)[label] for label in THREE]).log() / temperature).softmax(dim=0)
    assert [float(row[f"p_{label}"]) for label in THREE] == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize("linked_by", ["patients", "copies"])
def test_labels_that_say_nothing_of_the_content_give_chance(linked_by, fit):
    random = np.random.default_rng(0)
    patients = random.integers(40, 215, (30, 6, 6, 3)).repeat(10, axis=1).repeat(10, axis=2).repeat(4, axis=0)
    noise = 25 if linked_by == "patients" else 1
    images = np.clip(patients + random.normal(0, noise, patients.shape), 0, 255).astype(np.uint8)
    labels, groups = random.permutation(["ill", "well"] * 15).repeat(4), np.arange(30).repeat(4)
    model = fit(images, labels, groups if linked_by == "patients" else None, out=None)
    low, high = model.results["accuracy_interval"]
    assert (low < 50 < high, model.results["groups"]) == (True, 30)
    assert "does not show that the model beats" in model.summary
    assert fit(images, labels, out=None, settings={"DATASET.SPLIT_BY": "file"}).results["accuracy_interval"][0] > 60


@pytest.mark.parametrize("trainer", ["Blend", "CoOp"])
def test_one_image_a_class_gives_no_estimate_and_two_do(trainer, fit, tmp_path):
    short = {"trainer": trainer, "settings": {"OPTIM.MAX_EPOCH": 1}}
    model = fit(write_images(tmp_path / "one", 1, THREE), **short)
    assert (model.accuracy, model.temperature) == (None, 1)
    assert "There is no estimate" in section(tmp_path / "model", "<h1>")
    assert fit(write_images(tmp_path / "two", 2, THREE), out=None, **short).results["total"] >= 3


def test_a_class_of_one_image_is_trained_on_and_named(fit, data):
    write_images(data, 1, {"red_roof": COLOURS["red_roof"]})
    model = fit(data)
    assert (model.results["total"], model.results["sensitivity"]["red_roof"]) == (24, None)
    assert "There is no estimate for: red_roof" in model.summary
    assert model.predict(data / "red_roof/0.png")[0].label == "red_roof"


def test_few_images_beyond_the_shots_join_the_cross_validation(fit, data):
    assert [fit(data, shots=shots, out=None).results["total"] for shots in (2, 7)] == [12, 24]


@pytest.mark.parametrize("trainer", ["Blend", "CoOp"])
def test_a_given_test_part_is_scored_and_does_not_shape_the_model(trainer, fit, tmp_path):
    write_images(tmp_path / "parts/train", 6, THREE)
    for seed, count in ((1, 2), (2, 3)):
        shutil.rmtree(tmp_path / "parts/test", ignore_errors=True)
        write_images(tmp_path / "parts/test", count, THREE, seed)
        model = fit(tmp_path / "parts", trainer=trainer, out=tmp_path / str(seed), settings={"OPTIM.MAX_EPOCH": 1})
        assert (model.results["total"], model.results["part"], model.results["folds"]) == (3 * count, "test", 0)
    first, second = (find_model(tmp_path / seed).trust for seed in "12")
    assert (first.temperature, first.limit) == (second.temperature, second.limit)
    assert (first.temperature == 1) == (trainer == "CoOp")


def test_predict_is_calibrated_and_says_what_is_familiar(fit, data, new, tmp_path, capsys):
    temperature = fit(data).temperature
    Image.new("RGB", (40, 40), (200, 0, 200)).save(new / "other.png")
    main(["predict", str(tmp_path / "model"), str(new), "--out", str(tmp_path / "out.csv")])
    stranger, *own = rows(tmp_path / "out.csv")
    assert (list(stranger)[-1], stranger["familiar"], stranger["label"] in THREE) == ("familiar", "no", True)
    assert sum(row["familiar"] == "yes" for row in own) >= 11
    assert "unlike the training images" in capsys.readouterr().out
    model = domainclip.load(tmp_path / "model")
    with torch.no_grad():
        pixels = model.trainer.clip.image.normalize(model.transform(Image.open(new / "other.png"))[None])
        expected = (model.trainer.logits(pixels) / temperature).softmax(dim=-1).max().item()
    assert (temperature < 1, float(stranger["probability"])) == (True, pytest.approx(expected, abs=0.02))


def test_a_model_that_fit_did_not_make_cannot_tell_what_is_familiar(train, new, tmp_path):
    main(["predict", str(train("CoOp", tmp_path / "run")), str(new), "--out", str(tmp_path / "out.csv")])
    assert {row["familiar"] for row in rows(tmp_path / "out.csv")} == {""}


@pytest.mark.parametrize("trainer", ["MaPLe", "OTAT", "APPLeNet"])
def test_telling_what_is_familiar_takes_no_further_pass(trainer, fit, data, new, passes):
    model = fit(data, trainer=trainer, settings={"OPTIM.MAX_EPOCH": 1})
    passes.clear()
    assert None not in {prediction.familiar for prediction in model.predict(new)}
    assert sum(passes) <= 12


def test_predict_and_evaluate_share_the_feature_cache(fit, data, tmp_path, passes):
    model, fresh = fit(data), write_images(tmp_path / "fresh", 2, THREE, seed=77)
    Image.open(fresh / "sand/0.png").rotate(180).save(tiff := tmp_path / "a.tif")
    first = model.predict([fresh, tiff])
    passes.clear()
    assert model.predict([fresh, tiff]) == first
    model.predict(data), model.evaluate(fresh)
    assert not passes
    shutil.copy(fresh / "green/0.png", fresh / "sand/0.png")
    assert model.predict(fresh / "sand/0.png")[0].label == "green"


def test_the_report_shows_a_wrong_label_and_the_images_as_the_model_sees_them(fit, data, tmp_path):
    write_images(tmp_path / "more", 1, THREE, seed=5)
    shutil.copy(tmp_path / "more/green/0.png", data / "snow/misfiled.png")
    fit(data, settings={"INPUT.BANDS": (2, 1, 3)})
    assert "snow/misfiled.png" in section(tmp_path / "model", "Labels to check")
    assert re.search(r'snow, predicted as green"[^>]*>1<', section(tmp_path / "model", "Confusion matrix"))
    first = re.search(r'base64,([^"]+)', section(tmp_path / "model", "as the model sees them"))[1]
    picture = np.asarray(Image.open(io.BytesIO(b64decode(first))))
    assert (picture.shape, picture.mean(axis=(0, 1)).argmax()) == ((32, 32, 3), 0)
    assert "shows training images" in section(tmp_path / "model", "<h1>")
    domainclip.load(tmp_path / "model").save(tmp_path / "shared")
    assert [path.name for path in (tmp_path / "shared").glob("[!.]*")] == ["model.safetensors"]


@pytest.mark.parametrize("classes", [3, 61])
def test_labels_stay_text_and_the_page_loads_nothing(classes, fit, tmp_path):
    names = ['<script>alert(1)</script>"', "=1+1 {{ 7 * 7 }}", *(f"<img src=//{n}>" for n in range(classes - 2))]
    fit(np.random.default_rng(0).integers(256, size=(2 * classes, 16, 16, 3), dtype=np.uint8), names * 2)
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, given: tags.append((tag, dict(given))), texts.append
    parser.feed((tmp_path / "model/report.html").read_text(encoding="utf-8"))
    assert set(names) <= set(texts)
    assert ("Confusion matrix" in texts) == (classes == 3)
    assert not {"script", "link", "a"} & {tag for tag, _ in tags}
    assert all(given["src"].startswith("data:image/jpeg") for _, given in tags if "src" in given)


def test_evaluate_scores_new_images_under_any_spelling_of_some_classes(fit, data, new, tmp_path, capsys):
    model = fit(data)
    shutil.rmtree(new / "green")
    (new / "snow").rename(new / "Snow")
    (new / "sand/0.png").rename(new / "Snow/misfiled.png")
    main(["evaluate", str(tmp_path / "model"), str(new), "--out", str(out := tmp_path / "out")])
    assert "Accuracy on 8 new images: 87.5%" in capsys.readouterr().out
    assert results(out)["sensitivity"] == {"green": None, "sand": 100, "snow": 80}
    assert "Snow/misfiled.png" in (out / "report.html").read_text(encoding="utf-8")
    for row in rows(out / "predictions.csv"):
        assert float(row["probability"]) == pytest.approx(model.predict(new / row["path"])[0].probability, abs=1e-5)
    arrays = [np.asarray(Image.open(path)) for path in (new / "sand").iterdir()]
    assert model.evaluate(arrays, ["sand"] * 3).accuracy == 100
    assert domainclip.load(tmp_path / "model", ["snow", "sand"]).evaluate(new).accuracy == 87.5


def test_evaluate_leaves_out_training_images_their_copies_and_their_patients(fit, data, new, tmp_path):
    paths = sorted(data.glob("*/*"))
    model = fit(paths, [path.parent.name for path in paths], [f"old{path.stem}" for path in paths])
    Image.open(paths[1]).save(copy := tmp_path / "copy.tif")
    listed = [(paths[0], "a"), (copy, "b"), (new / "green/0.png", "old3"), (new / "green/1.png", "c")]
    lines = ["path,finding,who,label", *(f"{path},green,{patient},x" for path, patient in listed)]
    (table := tmp_path / "new.csv").write_text("\n".join(lines))
    flags = ["--label-column", "finding", "--group-column", "who", "--out", str(tmp_path / "out")]
    main(["evaluate", str(tmp_path / "model"), str(table), *flags])
    assert results(tmp_path / "out")["left_out"] == {"near_copies": 2, "same_group": 1}
    with pytest.raises(domainclip.DomainClipError, match="No test image is left to score"):
        model.evaluate(data)


def test_evaluate_takes_the_test_part_of_data_that_has_one(fit, data, new, tmp_path):
    write_images(tmp_path / "parts/val", 2, THREE, seed=3)
    new.rename(tmp_path / "parts/test")
    assert fit(data).evaluate(tmp_path / "parts").results["total"] == 12


def test_evaluate_names_what_is_wrong_and_loses_nothing(fit, data, new, tmp_path):
    model, before = fit(data), results(tmp_path / "model")
    for named, message in (
        ({"out": tmp_path / "model"}, "holds a model"),
        ({"out": new / "out"}, "is inside"),
        ({"settings": {"INPUT.BANDS": 1}}, "INPUT.BANDS does not"),
    ):
        with pytest.raises(domainclip.DomainClipError, match=message):
            model.evaluate(new, **named)
    (new / "sand/0.png").write_bytes(b"\x89PNG")
    with pytest.raises(domainclip.DomainClipError, match=r"Cannot read .*sand/0\.png"):
        model.evaluate(new)
    (new / "sand").rename(new / "dune")
    with pytest.raises(domainclip.DomainClipError, match="labels that the model lacks: dune"):
        model.evaluate(new)
    assert results(tmp_path / "model") == before
