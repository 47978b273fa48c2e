"""Images on another scale than the model's are errors, but a dark or cloudy one among ordinary images is not."""

import numpy as np
import pytest
from PIL import Image
from tiny import COLOURS

import domainclip
from domainclip.commands import main

RANDOM = np.random.default_rng(0)


def chips(colour, count):
    return list((16 * np.clip(colour + RANDOM.normal(0, 10, (count, 24, 24, 3)), 0, 255)).astype("uint16"))


@pytest.fixture(scope="module")
def fit(backbone):
    def run(colours, **named):
        images = [chip for colour in colours.values() for chip in chips(colour, 4)]
        settings = {"TRAINER.BLEND.STATISTICS": "mean", **named}  # the deviation of a flat chip is only its noise
        return domainclip.fit(images, np.repeat(list(colours), 4), backbone=backbone, settings=settings)

    return run


@pytest.fixture(scope="module")
def model(fit):
    return fit(COLOURS)


def errors(model, images):
    return [prediction.error for prediction in model.predict(images)]


@pytest.mark.parametrize("count", [1, 3, 400])
@pytest.mark.parametrize("factor", [1 / 4080, 16.0])
def test_images_on_another_scale_are_errors(count, factor, model):
    for error in errors(model, [chip * factor for chip in chips(COLOURS["sand"], count)]):
        assert "its values run from" in error
        assert f"{model.reader.value_range[1]:g} as black to white. Give the range of these images in INPUT." in error


@pytest.mark.parametrize("place", [0, 5, 120])
def test_a_dark_or_cloudy_image_among_ordinary_ones_is_classified(place, model):
    for odd in (np.full((24, 24, 3), 3, "uint16"), np.full((24, 24, 3), 9000, "uint16")):
        ordinary = chips(COLOURS["sand"], max(place, 1))
        assert not any(errors(model, [*ordinary[:place], odd, *ordinary[place:]]))


def test_in_a_mix_of_two_scales_only_the_strangers_are_errors(model):
    ordinary = chips(COLOURS["sand"], 6)
    predictions = model.predict([*ordinary, *(chip / 4080 for chip in ordinary)])
    assert [prediction.label for prediction in predictions] == ["sand"] * 6 + [None] * 6


def test_a_class_that_was_outside_the_range_in_training_is_no_error(fit):
    model = fit({"forest": (10, 60, 20), "cloud": (245, 245, 245)}, **{"INPUT.VALUE_RANGE": (0, 2000)})
    assert {prediction.label for prediction in model.predict(chips((245, 245, 245), 5))} == {"cloud"}
    assert all(errors(model, [chip * 16.0 for chip in chips((245, 245, 245), 5)]))


def test_tiny_values_are_errors_in_a_range_that_spans_zero(fit):
    model = fit(COLOURS, **{"INPUT.VALUE_RANGE": (-4000, 4000)})
    assert all(errors(model, [chip / 4080 for chip in chips(COLOURS["sand"], 5)]))


def test_a_range_that_blanks_every_training_image_is_refused(fit):
    with pytest.raises(domainclip.DomainClipError, match="its values run from"):
        fit(COLOURS, **{"INPUT.VALUE_RANGE": (0, 1)})


def test_the_commands_name_the_cause_once(model, tmp_path, capsys):
    model.save(tmp_path / "model")
    for label in ("sand", "snow"):
        (tmp_path / "new" / label).mkdir(parents=True)
        for number, chip in enumerate(chips(COLOURS[label], 15)):
            Image.fromarray((chip[..., 0] / 4080).astype("float32")).save(tmp_path / f"new/{label}/{number}.tif")
    with pytest.raises(SystemExit, match="No image could be read"):
        main(["predict", str(tmp_path / "model"), str(tmp_path / "new"), "--out", str(tmp_path / "out.csv")])
    (line,) = capsys.readouterr().out.splitlines()
    assert "--set KEY VALUE. The same goes for 29 more" in line
    with pytest.raises(SystemExit, match="its values run from"):
        main(["explain", str(tmp_path / "model"), str(tmp_path / "new/sand/0.tif"), "--out", str(tmp_path / "a.png")])
    evaluate = ["train", "--eval-only", "--model-dir", tmp_path / "model", "--output-dir", tmp_path / "run"]
    with pytest.raises(SystemExit, match="its values run from"):
        main([*map(str, [*evaluate, "DATASET.PATH", tmp_path / "new", "DATASET.TEST_ON_ALL", True])])
