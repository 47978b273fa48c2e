"""fit, predict, explain and `domainclip.load`."""

import csv
import shutil
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tiny import COLOURS, results, write_images

import domainclip
from domainclip.commands import main
from domainclip.errors import DomainClipError
from domainclip.inference.explanation import matches
from domainclip.registry import TRAINERS


@pytest.fixture(scope="module")
def fit(backbone):
    def run(data, out, *words):
        main(["fit", str(data), "--out", str(out), *map(str, words), "MODEL.BACKBONE.NAME", backbone])
        return out

    return run


@pytest.fixture(scope="module")
def folder(fit, data_root, tmp_path_factory):
    """A model that has been moved, and whose training images are gone."""
    place = tmp_path_factory.mktemp("fit")
    fit(shutil.copytree(data_root / "custom", place / "images"), place / "first")
    shutil.rmtree(place / "images")
    return (place / "first").rename(place / "moved")


@pytest.fixture(scope="module")
def model(folder):
    return domainclip.load(folder)


def rows(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def test_fit_reports_its_accuracy_beside_zero_shot(folder):
    about = (folder / "about.txt").read_text()
    assert f"fitted to 72 images.\nDomain: {results(folder)['domain']}" in about
    assert "Accuracy on 72 images, by 8-fold cross-validation: 100.0%" in about
    assert "\nZero-shot CLIP on the same images: " in about


@pytest.mark.parametrize(
    ("per_class", "words", "trained", "tested"),
    [(1, [], 1, 0), (5, [], 5, 5), (5, ["--shots", 5], 5, 5), (5, ["--shots", 3], 3, 5), (12, ["--shots", 1], 1, 6)],
)
def test_fit_trains_on_the_shots_and_scores_what_it_can(per_class, words, trained, tested, fit, tmp_path, capsys):
    out = fit(write_images(tmp_path / "images", per_class), tmp_path / "model", *words)
    printed = capsys.readouterr().out
    assert f"fitted to {6 * trained} images" in printed
    assert results(out)["total"] == 6 * tested if tested else "There is no estimate" in printed


def test_one_small_class_does_not_stop_the_others_from_being_tested(fit, tmp_path, capsys):
    images = write_images(tmp_path / "images", 20, {"sand": COLOURS["sand"], "snow": COLOURS["snow"]})
    write_images(images, 1, {"green": COLOURS["green"]})
    result = results(fit(images, tmp_path / "model", "--trainer", "CoOp", "OPTIM.MAX_EPOCH", 1))
    assert (result["total"], result["shots"]["least"], result["shots"]["most"]) == (12, 1, 14)
    assert "There is no estimate for: green" in capsys.readouterr().out


def test_fit_leaves_nothing_in_the_way_of_the_next_try(fit, tmp_path):
    images = write_images(tmp_path / "images", 10)
    with pytest.raises(SystemExit, match="would be taken for a class"):
        fit(images, images / "model")
    for part in ("train", "test"):
        write_images(tmp_path / "parts" / part, 1)
    (tmp_path / "parts/test/sand/0.png").write_bytes(b"damaged")
    with pytest.raises(SystemExit, match=r"Cannot read .*test/sand/0\.png"):
        fit(tmp_path / "parts", tmp_path / "model", "DATASET.SPLIT_BY", "file")
    assert not (tmp_path / "model").exists()


def test_fit_keeps_a_patient_whole_even_if_that_leaves_nothing_to_test(fit, data_root, tmp_path, capsys):
    lines = [f"{path},={path.parent.name},{path.parent.name}" for path in data_root.glob("custom/s*/*")]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,patient", *lines]))
    out = fit(tmp_path / "labels.csv", tmp_path / "model")
    assert "it needs at least two patients, scenes or separate places of a class" in capsys.readouterr().out
    main(["predict", str(out), str(data_root / "custom/sand/0.png"), "--out", str(tmp_path / "out.csv")])
    assert [(row["label"], row["label_2"]) for row in rows(tmp_path / "out.csv")] == [("'=sand", "'=snow")]


def test_fit_again_gives_the_same_model_and_spares_other_folders(fit, data_root, tmp_path):
    first = (fit(data_root / "custom", tmp_path / "model") / "predictions.csv").read_text()
    assert (fit(data_root / "custom", tmp_path / "model") / "predictions.csv").read_text() == first
    with pytest.raises(SystemExit, match="holds another run: SEED is 1"):
        fit(data_root / "custom", tmp_path / "model", "--seed", 1)
    with pytest.raises(SystemExit, match="holds other files"):
        fit(data_root / "custom", tmp_path)


def test_fit_leaves_validation_images_to_a_method_that_needs_them(fit, data_root, tmp_path):
    assert results(fit(data_root / "custom", tmp_path / "probe", "--trainer", "LinearProbe"))["accuracy"] == 100
    assert (
        fit(data_root / "custom", tmp_path / "tight", "--trainer", "LinearProbe", "--shots", 11) / "about.txt"
    ).exists()
    with pytest.raises(SystemExit, match="none are left for that"):
        fit(data_root / "custom", tmp_path / "other", "--trainer", "LinearProbe", "--shots", 12)


@pytest.mark.parametrize("name", [trainer.__name__ for trainer in TRAINERS])
def test_any_run_is_a_model_that_predicts_as_it_was_tested(name, train, data_root, tmp_path):
    tested = rows(train(name, tmp_path, **{"OPTIM.MAX_EPOCH": 1}) / "predictions.csv")
    predictions = domainclip.load(tmp_path).predict([data_root / "custom" / row["path"] for row in tested])
    assert [prediction.label for prediction in predictions] == [row["prediction"] for row in tested]
    expected = [float(row["probability"]) for row in tested]
    assert [prediction.probability for prediction in predictions] == pytest.approx(expected, abs=1e-4)


def test_predict_goes_on_past_unreadable_files(folder, data_root, tmp_path, capsys):
    images = shutil.copytree(data_root / "custom/red_roof", tmp_path / "images")
    (images / "1.png").write_bytes((images / "1.png").read_bytes()[:200])
    (tmp_path / "empty").mkdir()
    paths = [images, tmp_path / "absent.jpg", tmp_path / "empty", data_root / "custom/snow/0.png"]
    with pytest.raises(SystemExit, match=r"3 file\(s\) could not be read"):
        main(["predict", str(folder), *map(str, paths), "--out", str(tmp_path / "out.csv")])
    printed, table = capsys.readouterr().out, rows(tmp_path / "out.csv")
    for cause in ("1.png: image file is truncated", "absent.jpg: No such file", "empty: the folder holds no images"):
        assert cause in printed
    assert list(table[0]) == [
        "path",
        "label",
        "probability",
        "label_2",
        "probability_2",
        "label_3",
        "probability_3",
        "familiar",
    ]
    assert [row["label"] for row in table] == ["red_roof"] * 11 + ["snow"]


def test_predict_skips_nothing_in_a_folder_silently(folder, data_root, tmp_path, capsys):
    (images := tmp_path / "images").mkdir()
    shutil.copy(data_root / "custom/snow/0.png", images / "download.image")
    frames = [Image.open(data_root / f"custom/{label}/0.png") for label in ("snow", "sand")]
    frames[0].save(images / "film.gif", save_all=True, append_images=frames[1:])
    for name in ("phone.heic", "notes.docx"):
        (images / name).write_text("content")
    with pytest.raises(SystemExit, match=r"2 file\(s\) could not be read"):
        main(["predict", str(folder), str(images), "--out", str(tmp_path / "out.csv")])
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("film.gif: it is an animation", "phone.heic: HEIC", "notes.docx"))
    assert [row["label"] for row in rows(tmp_path / "out.csv")] == ["snow"]


def test_predict_replaces_only_its_own_files(folder, data_root, tmp_path):
    def predict(image, out):
        main(["predict", str(folder), str(data_root / "custom" / image), "--out", str(tmp_path / out)])

    (tmp_path / "labels.csv").write_text("path,label\na.png,sand\n")
    with pytest.raises(SystemExit, match=r"labels\.csv is not a file that domainclip recorded"):
        predict("sand", "labels.csv")
    predict("sand", "out.csv")
    predict("snow", "out.csv")
    with pytest.raises(SystemExit, match="No image could be read"):
        predict("typo", "out.csv")
    assert {row["label"] for row in rows(tmp_path / "out.csv")} == {"snow"}


def test_paths_pictures_and_arrays_agree(model, tmp_path):
    path = write_images(tmp_path, 1, seed=8) / "green/0.png"
    picture = Image.open(path)
    array = np.asarray(picture)
    given = [path, str(path), picture, picture.convert("RGBA"), array, np.asarray(picture.convert("RGBA"))]
    rankings = [model.predict(image)[0].ranking for image in [*given, torch.tensor(array), array[None]]]
    assert len(set(rankings)) == 1
    assert [prediction.path for prediction in model.predict(given[1:3])] == [str(path), None]
    errors = [prediction.error for prediction in model.predict([array / 255, array.transpose(2, 0, 1), array])]
    assert ("INPUT.VALUE_RANGE" in errors[0], "height x width x bands" in errors[1], errors[2]) == (True, True, None)


def test_a_stream_reads_little_ahead(model):
    taken = count()
    endless = (np.full((9, 9, 3), next(taken) % 256, np.uint8) for _ in count())
    assert len(list(islice(model.stream(endless), 150))) == 150
    assert next(taken) <= 300


def test_other_classes(folder, model, train, data_root, tmp_path):
    image = data_root / "custom/snow/0.png"
    own = dict(model.predict(image, top=6)[0].ranking)
    (fewer,) = domainclip.load(folder, ["Snow", "red roof"]).predict(image)
    assert (fewer.label, fewer.probability) == ("Snow", pytest.approx(own["snow"] / (own["snow"] + own["red_roof"])))
    more = dict(domainclip.load(folder, ["ice", *COLOURS]).predict(image, top=7)[0].ranking)
    assert [more[label] / (1 - more["ice"]) for label in own] == pytest.approx(list(own.values()), abs=1e-4)
    main(["predict", str(folder), "--classes", "ice, golf course", str(image), "--out", str(tmp_path / "out.csv")])
    assert {rows(tmp_path / "out.csv")[0][key] for key in ("label", "label_2")} == {"ice", "golf course"}
    with pytest.raises(DomainClipError, match="cannot score other classes"):
        domainclip.load(train("LinearProbe", tmp_path / "probe"), ["ice", "snow"])
    with pytest.raises(DomainClipError, match="two or more different names"):
        domainclip.load(folder, ["ice", "Ice"])


def test_transductive_prediction_keeps_the_order_and_the_errors(model, data_root):
    predictions = model.predict(["absent.png", data_root / "custom"], transductive=True)
    assert [prediction.label for prediction in predictions] == [None, *(label for label in COLOURS for _ in range(12))]
    assert predictions[1].probability != model.predict(predictions[1].path)[0].probability
    assert model.predict([], transductive=True) == []


def test_explain_finds_the_matching_half(model, folder, data_root, tmp_path, monkeypatch):
    halves = [
        np.asarray(Image.open(data_root / f"custom/{label}/0.png"))[:, :40] for label in ("red_roof", "blue_lake")
    ]
    picture = Image.fromarray(np.hstack([np.vstack([half, half]) for half in halves]))
    heat = matches(model, picture, "red_roof")
    assert heat[:, :2].min() > 3 * heat[:, -2:].max()
    monkeypatch.chdir(tmp_path)
    picture.save("a $x^$.png")
    for _ in range(2):
        main(["explain", str(folder), "a $x^$.png"])
    assert Image.open("a $x^$_explained.png").width > 1000
    with pytest.raises(SystemExit, match="is not a file that domainclip recorded"):
        main(["explain", str(folder), "a $x^$.png", "--out", "a $x^$.png"])


def test_explain_picks_the_bands_once(folder, data_root, tmp_path, capsys):
    words = [folder, data_root / "custom/red_roof/0.png", "--set", "INPUT.BANDS", "3,2,1", "--out", tmp_path / "a.pdf"]
    main(["explain", *map(str, words)])
    assert capsys.readouterr().out.split()[1] == "blue_lake"
